"""Which values of a categorical target occur beside each value of another column.

The paper uses these counts to prune a cell's domain. They also vote: a zip code seen twice settles its city long
before a gradient would.
"""

from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array

_COLUMNS = 3
_VALUES = 8
_PROBE_ROWS = 20_000


@dataclass
class Cooccurrence:
    feature: int
    # Both are [the feature's categories + 1, _VALUES], commonest first. The last row, for an unknown cell, is empty.
    values: Array
    counts: Array
    totals: Array

    @classmethod
    def count(cls, codes: Array, target: int, feature: int, size: int) -> "Cooccurrence":
        given, value, count = _pairs(codes[:, feature], codes[:, target])
        place = np.arange(len(given)) - np.searchsorted(given, given)
        kept = place < _VALUES
        values, counts = np.zeros((2, size + 1, _VALUES), np.int32)
        values[given[kept], place[kept]] = value[kept]
        counts[given[kept], place[kept]] = count[kept]
        return cls(feature, values, counts, np.bincount(given, count, size + 1).astype(np.int32))

    def lookup(self, codes: Array) -> tuple[Array, Array]:
        """For each row, values and their votes. A vote is a share, discounted where it rests on few rows."""
        given = codes[:, self.feature]
        return self.values[given], self.counts[given] / (self.totals[given, None] + 1.0)


def _pairs(given: Array, target: Array) -> tuple[Array, Array, Array]:
    """Distinct pairs and their counts, ordered by the given value and then commonest first."""
    both = (given >= 0) & (target >= 0)
    pairs, counts = np.unique(given[both] << 32 | target[both], return_counts=True)
    order = np.lexsort((-counts, pairs >> 32))
    return pairs[order] >> 32, pairs[order] & 0xFFFFFFFF, counts[order]


def best_features(codes: Array, target: int, others: Array) -> list[int]:
    """The few features whose value most often tells the target's value in another row."""
    probe = codes[:_PROBE_ROWS]
    rows = (probe[:, target] >= 0).sum()

    def agreement(given: Array) -> float:
        group, _, counts = _pairs(given, probe[:, target])
        return float((counts * (counts - 1) / np.maximum(np.bincount(group, counts)[group] - 1, 1)).sum())

    scores = {int(i): agreement(probe[:, i]) / max(rows, 1) for i in others}
    chance = agreement(np.zeros(len(probe), np.int64)) / max(rows, 1)
    return sorted((i for i in scores if scores[i] > 1.5 * chance), key=lambda i: -scores[i])[:_COLUMNS]
