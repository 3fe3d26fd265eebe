"""One column never exceeds another, as the emails opened never exceed those sent."""

from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.rules.base import Bounds, Values, complete_rows, reliability

_PROBE_ROWS = 200
_MAX_SEARCHED, _MAX_RULES = 100, 60
# If the columns were unrelated, this many rows and this share would break the order. Else their ranges explain it.
_BY_CHANCE_ROWS, _BY_CHANCE_SHARE = 20, 0.03
_STRAYS = 0.02  # of those
# A bound that no rows come near is only a tendency. This share must lie within so many deviations, or a factor of two.
_NEAR_SHARE, _NEAR = 0.01, 0.5


@dataclass
class Order:
    smaller: Label
    larger: Label

    @property
    def columns(self) -> list[Label]:
        return [self.smaller, self.larger]

    def bounds(self, column: Label, values: Values) -> Bounds:
        endless = np.full(len(values[column]), np.inf)
        return (
            Bounds(-endless, values[self.larger], 0.0)
            if column == self.smaller
            else Bounds(values[self.smaller], endless, 0.0)
        )

    def broken(self, values: Values) -> Array:
        return values[self.smaller] > values[self.larger]

    def describe(self) -> str:
        return f'"{self.smaller}" <= "{self.larger}"'


def find_orders(values: Values, names: list[Label], searched: list[Label]) -> list[Order]:
    """Among the quantities `names`, the orders that hold one of the `searched` columns. The clearest come first."""
    if len(names) < 2:
        return []
    probe = np.array([values[name][:: len(values[name]) // _PROBE_ROWS + 1] for name in names])
    shuffled = probe[:, np.random.default_rng(0).permutation(probe.shape[1])]
    suspected = set()
    for i in map(names.index, searched[:_MAX_SEARCHED]):
        for compare, flip in ((np.greater, 1), (np.less, -1)):
            fits = (compare(probe[i], probe).sum(1) <= 2) & (compare(probe[i], shuffled).sum(1) > 2)
            suspected |= {(i, j)[::flip] for j in np.flatnonzero(fits).tolist() if j != i}
    found = []
    for i, j in sorted(suspected):
        rule = Order(names[i], names[j])
        complete, broken = complete_rows(values, rule.columns), rule.broken(values)
        smaller, larger = values[rule.smaller][complete], values[rule.larger][complete]
        if not reliability(broken, complete) or (smaller == larger).mean() > 0.99:
            continue
        by_chance = np.searchsorted(np.sort(larger), np.sort(smaller)).mean()
        if by_chance >= max(_BY_CHANCE_ROWS, _BY_CHANCE_SHARE * len(smaller), broken.sum() / _STRAYS) and _is_neared(
            smaller, larger
        ):
            found.append((by_chance / len(smaller), rule))
    return [rule for _, rule in sorted(found, key=lambda pair: -pair[0])[:_MAX_RULES]]


def _is_neared(smaller: Array, larger: Array) -> bool:
    room = larger - smaller
    return bool(
        ((room <= _NEAR * room.std()) & (room <= np.maximum(np.abs(smaller), np.abs(larger)) / 2)).mean() >= _NEAR_SHARE
    )
