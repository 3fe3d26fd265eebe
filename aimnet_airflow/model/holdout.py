"""Set questions from rows that training never saw, as hard as the table's real gaps are."""

from typing import NamedTuple

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.encoding import Cells, Encoding

_MAX_ROUNDS = 20
_CELLS = 150_000
_CELLS_PER_COLUMN = 600, 2_000
_HARDER = 400  # questions a column
_PATTERN_ROWS = 20_000


def held_out_rows(n_rows: int) -> int:
    """A small table holds out a larger share, since calibration needs a few hundred cells a column."""
    return int(min(max(0.15 * n_rows, min(0.3 * n_rows, 300)), 3_000))


class Questions(NamedTuple):
    """One entry a copy of a held-out row.

    The first asks for every target and is not to be marked. It gives opinions even where no cell is held out.
    """

    cells: Cells  # with some hidden
    asked: Array  # [copies, targets]
    source: Array  # the row that it copies
    typical: Array  # false if it was made harder than the table's own gaps


def questions(table: Cells, n_taught: int, encoding: Encoding, rng: np.random.Generator) -> Questions:
    """Questions from the rows past `n_taught`.

    If `total` and `net` go missing together, a confidence in `total` measured with `net` in view is false. So each
    question also hides what a real row that lacks this column lacks, as far as that goes beyond chance. And some are
    asked again with more hidden, since the rows to be filled may have more gaps than the rows learnt from.
    """
    known, gaps = table[n_taught:].known(), ~table[:_PATTERN_ROWS].known()
    features = np.array(encoding.target_features)
    rounds = min(len(features), _MAX_ROUNDS)
    first_row, everything = np.zeros(1, int), np.ones((1, known.shape[1]), bool)
    parts = [(first_row, everything[:, features], everything, first_row > 0)]
    for first in range(rounds):
        # A wide table asks several columns at once, a small share of the row.
        targets = np.arange(first, len(features), rounds)
        answerable = known[:, features[targets]]
        answerable &= answerable.cumsum(0) <= np.clip(_CELLS // len(features), *_CELLS_PER_COLUMN)
        rows = np.flatnonzero(answerable.any(1))
        rate = np.append(np.zeros(len(rows)), rng.uniform(0, 0.8, min(len(rows) // 3, _HARDER)))
        rows = np.resize(rows, len(rate))
        asked = np.zeros((len(rows), len(features)), bool)
        asked[:, targets] = answerable[rows]
        hidden = (rng.random((len(rows), known.shape[1])) < rate[:, None])[:, encoding.column_of]
        for target in targets:
            hidden |= encoding.own_features[target]
            hidden |= _missing_along(gaps, features[target], len(rows), rng)[:, _first_feature(encoding)]
        parts.append((n_taught + rows, asked, hidden, rate == 0))
    rows, asked, hidden, typical = (np.concatenate(part) for part in zip(*parts, strict=True))
    return Questions(table[rows].hide(hidden), asked, rows, typical)


def _first_feature(encoding: Encoding) -> Array:
    """For each feature, the first feature of its column, so that a column is hidden as a whole."""
    return np.unique(encoding.column_of, return_index=True)[1][encoding.column_of]


def _missing_along(gaps: Array, feature: int, n: int, rng: np.random.Generator) -> Array:
    lacking = gaps[:, feature]
    if not lacking.any() or lacking.all():
        return np.zeros((n, gaps.shape[1]), bool)
    donors = gaps[lacking]
    along, otherwise = donors.mean(0), gaps[~lacking].mean(0)
    # Held-out rows already lack cells at the rate `otherwise`; hide just enough more to reach `along`.
    excess = (along - otherwise) / np.maximum((1 - otherwise) * along, 1e-9)
    beyond_chance = along - otherwise > 2 * np.sqrt(otherwise * (1 - otherwise) / len(donors))
    return donors[rng.integers(len(donors), size=n)] & (rng.random((n, 1)) < excess * beyond_chance)
