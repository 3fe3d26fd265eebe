"""Which values of a categorical target occur beside each value of another column.

The paper uses these counts to prune a cell's domain. They also vote: a zip code seen twice settles its city long
before a gradient would. A number that recurs exactly, as a price or a tariff does, counts as a value too.
"""

from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.encoding import Cells, Encoding

_COLUMNS = 3
_VALUES = 8
_PROBE_ROWS = 10_000
_PROBE_COLUMNS = 24
_WORTH_COUNTING = 0.05, 0.5


@dataclass
class Cooccurrence:
    feature: int
    keys: Array  # the feature's codes or numbers, sorted
    # Both are [keys + 1, _VALUES], commonest first. The last row, for any other cell, is empty.
    values: Array
    counts: Array
    totals: Array
    told: float  # how much the feature tells: 0 is nothing, and 1 settles the target

    @classmethod
    def count(cls, cells: Cells, target: int, feature: int, keys: Array, told: float) -> "Cooccurrence":
        given, value, count = _pairs(_positions(cells, feature, keys), cells.codes[:, target])
        place = np.arange(len(given)) - np.searchsorted(given, given)
        kept = place < _VALUES
        values, counts = np.zeros((2, len(keys) + 1, _VALUES), np.int32)
        values[given[kept], place[kept]] = value[kept]
        counts[given[kept], place[kept]] = count[kept]
        return cls(feature, keys, values, counts, np.bincount(given, count, len(keys) + 1).astype(np.int32), told)

    def lookup(self, cells: Cells, counted: Array) -> tuple[Array, Array]:
        """For each row, values and their votes. A vote is a share, discounted where it rests on few rows.

        `counted` is the value that the row itself added to the counts, or -1. It is taken out again.
        """
        given, own = _positions(cells, self.feature, self.keys), counted[:, None]
        counts = np.maximum(self.counts[given] - (self.values[given] == own), 0)
        return self.values[given], counts / np.maximum(self.totals[given, None] + (own < 0), 1)


def count_pairs(cells: Cells, encoding: Encoding) -> list[list[Cooccurrence]]:
    """For each categorical target, its counts beside the few features that tell most about it."""
    if not encoding.n_category_targets:
        return []
    keys = [np.arange(size) if size else _recurring(cells.feature(i)) for i, size in enumerate(encoding.sizes)]
    largest = sorted((i for i in range(len(keys)) if len(keys[i])), key=lambda i: -len(keys[i]))[:_PROBE_COLUMNS]
    probe, found = cells[:_PROBE_ROWS], []
    needed = np.clip(5 / np.sqrt(len(probe)), *_WORTH_COUNTING)  # In few rows, some feature tells a little by chance.
    given = {i: _positions(probe, i, keys[i]) for i in largest}
    for target in range(encoding.n_category_targets):
        told = {i: _told(given[i], probe.codes[:, target]) for i in largest if not encoding.own_features[target, i]}
        best = sorted((i for i in told if told[i] > needed), key=lambda i: -told[i])[:_COLUMNS]
        found.append([Cooccurrence.count(cells, target, i, keys[i], told[i]) for i in best])
    return found


def _recurring(numbers: Array) -> Array:
    """The distinct numbers, if most cells repeat another. Those seen once stay, or a held-out row could tell."""
    seen = numbers[~np.isnan(numbers)]
    distinct = np.unique(seen)
    return distinct if len(distinct) < len(seen) / 2 else distinct[:0]


def _positions(cells: Cells, feature: int, keys: Array) -> Array:
    column = cells.feature(feature)
    if feature < cells.codes.shape[1]:
        return column
    positions = np.searchsorted(keys[:-1], column)
    return np.where(keys[positions] == column, positions, -1)


def _pairs(given: Array, target: Array) -> tuple[Array, Array, Array]:
    """Distinct pairs and their counts, ordered by the given value and then commonest first."""
    both = (given >= 0) & (target >= 0)
    pairs, counts = np.unique(given[both] << 32 | target[both], return_counts=True)
    order = np.lexsort((-counts, pairs >> 32))
    return pairs[order] >> 32, pairs[order] & 0xFFFFFFFF, counts[order]


def _told(given: Array, target: Array) -> float:
    """How often two rows that share the given value agree on the target: 0 is chance, and 1 is always."""
    counts = np.bincount(target + 1)[1:]
    chance = np.square(counts / max(counts.sum(), 1)).sum()
    group, _, pairs = _pairs(given, target)
    partners = np.bincount(group, pairs)[group] - 1
    excess = pairs @ np.where(partners > 0, (pairs - 1) / np.maximum(partners, 1) - chance, 0)
    return float(excess / max((1 - chance) * counts.sum(), 1))
