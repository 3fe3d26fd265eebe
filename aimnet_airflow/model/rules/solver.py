"""Fill the gaps of some rows together, so that the row rules hold."""

from typing import NamedTuple

import numpy as np

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.features.encoding import Cells, Encoding
from aimnet_airflow.model.rules.base import Bounds, Rule, Values
from aimnet_airflow.model.rules.ruleset import Reader, RuleSet


class Implied(NamedTuple):
    values: Array  # NaN where the rules leave a choice
    confidence: Array
    exact: Array  # as in `Bounds`


class Solver:
    """It holds the rows' cells, and takes each value that it settles as given for the next.

    To its caller a value is a number or a category's code, as it is to the model.
    """

    def __init__(self, rules: RuleSet, encoding: Encoding, cells: Cells) -> None:
        self._rules, self._encoding, self._cells, self._reader = rules, encoding, cells, Reader(encoding)
        self._values = self._reader.read(cells, list(rules.by_column))

    def binds(self, target: int) -> bool:
        return self._encoding.targets[target] in self._values

    def implied(self, target: int, rows: Array) -> Implied:
        """The values that follow from the rows' other cells. Of two rules, the more reliable one decides."""
        (found, confidence), exact = np.full((2, len(rows)), np.nan), np.zeros(len(rows), bool)
        for bounds in self._bounds(target, rows):
            better = (bounds.low == bounds.high) & ~(confidence >= bounds.confidence)
            found, confidence = np.where(better, bounds.low, found), np.where(better, bounds.confidence, confidence)
            exact = np.where(better, bounds.exact, exact)
        return Implied(self._nearest(target, rows, found) if self.binds(target) else found, confidence, exact)

    def limits(self, target: int, rows: Array) -> tuple[Array, Array]:
        low, high = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        for bounds in self._bounds(target, rows):
            low = np.where(bounds.exact, np.fmax(low, bounds.low), low)
            high = np.where(bounds.exact, np.fmin(high, bounds.high), high)
        return low, high

    def settle(self, target: int, rows: Array, choices: Array) -> tuple[Array, Array]:
        """Each row's first allowed value among its `choices` ([rows, any number]), and whether there was none.

        A number is moved as little as the rules ask.
        """
        name, implied = self._encoding.targets[target], self.implied(target, rows).values
        if feature := self._encoding.number_of(target):
            scale, (low, high), own = feature.scale_of(self._cells[rows]), self.limits(target, rows), choices[:, 0]
            moved = scale.on_grid(scale.within_range(np.clip(own, low, high), np.array(True)))
            moved = scale.on_grid(moved + scale.step * (1.0 * (moved < low) - (moved > high)))
            choices = np.where((own < low) | (own > high), scale.within_range(moved, np.array(True)), own)[:, None]
        choices = np.where(np.isnan(implied)[:, None], choices, implied[:, None])
        values, pending = choices[:, 0].copy(), np.arange(len(rows))
        for choice in choices.T:
            if not len(pending):
                break
            self._values[name][rows[pending]] = self.as_read(target, choice[pending])
            allowed = ~self._broken(name, rows[pending])
            values[pending[allowed]], pending = choice[pending[allowed]], pending[~allowed]
        self._values[name][rows[pending]] = np.nan
        return values, np.isin(np.arange(len(rows)), pending)

    def as_read(self, target: int, values: Array) -> Array:
        """The target's values as the rules read them."""
        if self._encoding.number_of(target):
            return values
        return self._reader.levels[self._encoding.targets[target]][values.astype(int)]

    def view(self, rule: Rule, rows: Array) -> Values:
        return {name: self._values[name][rows] for name in rule.columns}

    def _bounds(self, target: int, rows: Array) -> list[Bounds]:
        name = self._encoding.targets[target]
        return [rule.bounds(name, self.view(rule, rows)) for rule in self._rules.by_column.get(name, [])]

    def _broken(self, name: Label, rows: Array) -> Array:
        return np.any([rule.broken(self.view(rule, rows)) for rule in self._rules.by_column[name]], 0)

    def _nearest(self, target: int, rows: Array, read: Array) -> Array:
        """What the column can hold that is nearest to these values of the rules'. NaN stays."""
        if feature := self._encoding.number_of(target):
            scale = feature.scale_of(self._cells[rows])
            return scale.on_grid(scale.within_range(read, np.array(True)))
        order = np.argsort(levels := self._reader.levels[self._encoding.targets[target]])
        nearest = order[np.searchsorted((levels[order][1:] + levels[order][:-1]) / 2, read).clip(0, len(order) - 1)]
        return np.where(np.isnan(read), np.nan, nearest)
