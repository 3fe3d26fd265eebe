"""Sums and products: a total and its parts, shares of a whole, a quantity times a price."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.formulas import find_identity
from aimnet_airflow.model.rules.base import Bounds, Values, complete_rows, reliability

_MAX_SEARCHED = 40  # columns. An equation is found from any one of its own.
_SEARCH_ROWS = 400
_PROBE_ROWS, _MAX_PAIRED, _NEAR = (
    60,
    100,
    0.01,
)  # Every pair of terms is tried on so many rows, to this share of a deviation.
_UNIT_WEIGHT = 0.05  # A fitted weight this near 1 or -1 is tried as that.
_FLOAT_NOISE = 1e-6  # of a value; enough for single precision
_STRAY_SIGNS = 0.01  # A column with fewer negative values cannot be any lower than it has been.
_SHARP = 0.1  # Rounding may blur an equation by at most this share of each column's deviation.


@dataclass
class Sum:
    """The columns, each with its sign, add up to a constant."""

    columns: list[Label]
    signs: list[int]
    constant: float
    slack: float  # what rounding may leave over
    floors: list[float]  # the least that each column can be
    reliability: float = 0.0

    def bounds(self, column: Label, values: Values) -> Bounds:
        own, n = self.signs[self.columns.index(column)], len(values[column])
        low, high = np.full((2, n), own * self.constant, float)
        for name, sign, floor in zip(self.columns, self.signs, self.floors, strict=True):
            if name != column:
                least, most = (np.where(np.isnan(values[name]), end, values[name]) for end in (floor, np.inf))
                low, high = (low - most, high - least) if sign == own else (low + least, high + most)
        return Bounds(low, high, self.reliability)

    def broken(self, values: Values) -> Array:
        terms = np.array([sign * values[name] for name, sign in zip(self.columns, self.signs, strict=True)])
        return np.abs(terms.sum(0) - self.constant) > self.slack + _FLOAT_NOISE * np.abs(terms).sum(0)

    def describe(self) -> str:
        left, right = (
            " + ".join(f'"{n}"' for n, s in zip(self.columns, self.signs, strict=True) if s == side) for side in (1, -1)
        )
        constant = f"{self.constant:g}" if self.constant in (1, 100) else "a constant"
        return f"{left} = {' + '.join(filter(None, [right, constant if self.constant else '']))}"


@dataclass
class Product:
    """The first column is the product of the others and a constant."""

    columns: list[Label]
    constant: float
    steps: list[float]  # to which each column may have been rounded; 0 if it was not
    reliability: float = 0.0

    def bounds(self, column: Label, values: Values) -> Bounds:
        others = self.constant * np.prod([values[name] for name in self.columns[1:] if name != column], 0)
        value = others if column == self.columns[0] else values[self.columns[0]] / np.where(others == 0, np.nan, others)
        return Bounds(value, value, self.reliability)

    def broken(self, values: Values) -> Array:
        result, *factors = (values[name] for name in self.columns)
        product = self.constant * np.prod(factors, 0)
        widest = abs(self.constant) * np.prod(
            [np.abs(f) + step / 2 for f, step in zip(factors, self.steps[1:], strict=True)], 0
        )
        return np.abs(result - product) > widest - np.abs(product) + self.steps[0] / 2 + _FLOAT_NOISE * np.abs(product)

    def describe(self) -> str:
        factors = [f'"{name}"' for name in self.columns[1:]] + ([] if self.constant == 1 else ["a constant"])
        return f'"{self.columns[0]}" = {" * ".join(factors)}'


def find_equations(values: Values, steps: dict[Label, float], searched: list[Label]) -> list[Sum | Product]:
    """Among the quantities in `steps`, the equations that hold one of the `searched` columns."""
    names = list(steps)
    found: dict[frozenset[Label], Sum | Product] = {}
    if len(names) < 2:
        return []
    sample = np.column_stack([values[name][:: len(values[name]) // (4 * _SEARCH_ROWS) + 1] for name in names])
    logs = np.log(np.where(sample == 0, np.nan, np.abs(sample)))
    for make, numbers in ((_sums, sample), (_products, logs)):
        for name in searched[:_MAX_SEARCHED]:
            for terms, signs in _candidates(numbers, names.index(name)):
                columns = [name, *(names[i] for i in terms)]
                if frozenset(columns) not in found and (rule := _first_that_holds(make, columns, signs, values, steps)):
                    found[frozenset(columns)] = rule
    return list(found.values())


def _candidates(numbers: Array, target: int) -> Iterator[tuple[list[int], list[int]]]:
    """Other columns, and the signs with which the target and they add up to a constant."""
    if (identity := find_identity(numbers, target, _SEARCH_ROWS)) is None:
        return
    terms, weights = identity
    if np.abs(np.abs(weights) - 1).max() <= _UNIT_WEIGHT:
        yield terms.tolist(), [1, *(-int(sign) for sign in np.sign(weights))]
    # Among columns that are multiples of each other, as net, tax and gross are, regression cannot tell the true terms.
    probe = numbers[~np.isnan(numbers[:, target])][:_PROBE_ROWS]
    for first, second in ((-1, -1), (1, -1)) if numbers.shape[1] <= _MAX_PAIRED else ():
        left = np.abs(probe[:, [target], None] + first * probe[:, :, None] + second * probe[:, None, :])
        fits = (left <= _NEAR * np.nanstd(probe[:, target])).sum(0) >= np.maximum(0.9 * (left >= 0).sum(0), 5)
        yield from (([i, j], [1, first, second]) for i, j in np.argwhere(fits).tolist() if len({i, j, target}) == 3)


def _first_that_holds(
    make: Callable[..., Iterator[Sum | Product]],
    columns: list[Label],
    signs: list[int],
    values: Values,
    steps: dict[Label, float],
) -> Sum | Product | None:
    complete = complete_rows(values, columns)
    for rule in (
        make(columns, signs, {name: values[name][complete] for name in columns}, steps) if complete.any() else ()
    ):
        if share := reliability(rule.broken(values), complete):
            return replace(rule, reliability=share)
    return None


def _sums(columns: list[Label], signs: list[int], values: Values, steps: dict[Label, float]) -> Iterator[Sum]:
    """The exact sum, and then the one of rounded terms."""
    if signs.count(-1) == 1 and len(signs) > 2:  # A total reads best on the left.
        signs = [-sign for sign in signs]
    totals = sum(sign * values[name] for name, sign in zip(columns, signs, strict=True))
    constant = float(np.round(np.median(totals), 6)) + 0.0
    floors = [
        float(min(values[name].min(), 0)) if (values[name] < 0).mean() < _STRAY_SIGNS else -np.inf for name in columns
    ]
    rounding = sum(steps[name] for name in columns) / 2
    for slack in (0.0, rounding):
        if slack < _SHARP * min(values[name].std() for name in columns):
            yield Sum(columns, signs, constant, slack, floors)


def _products(columns: list[Label], signs: list[int], values: Values, steps: dict[Label, float]) -> Iterator[Product]:
    """With the result alone rounded; then with one factor or all of them rounded too, as a unit price may be."""
    lone = [name for name, sign in zip(columns, signs, strict=True) if signs.count(sign) == 1]
    if not lone:
        return
    factors = [name for name in columns if name != lone[0]]
    product = np.prod([values[name] for name in factors], 0)
    ratio = float(np.median(values[lone[0]][product != 0] / product[product != 0])) if product.any() else 0.0
    fine = [name for name in factors if steps[name] < _SHARP * values[name].std()]
    for constant in dict.fromkeys(float(f"{ratio:.{digits}g}") for digits in (2, 3, 4, 6)):
        for rounded in ([], *([name] for name in fine), fine):
            yield Product(
                [lone[0], *factors], constant, [steps[lone[0]], *(steps[n] * (n in rounded) for n in factors)]
            )
