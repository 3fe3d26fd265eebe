"""Find the rows in which a column is NULL far more often than in the others, as a few conditions that all hold."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import xlogy

from aimnet_airflow.model.arrays import Array, Category, Label
from aimnet_airflow.model.missingness.conditions import Compares, Condition, InGroups, IsNull
from aimnet_airflow.model.missingness.context import Context

_BINS = 32  # of each feature. The last holds the rows that no condition on it selects.
_MAX_CONDITIONS = 3
_REFINEMENT = 0.1  # A further condition must add this share to the evidence, or the rule would be hard to read.


@dataclass
class Region:
    conditions: list[Condition]
    inside: Array  # of the rows that were searched
    null_share: float
    null_share_elsewhere: float
    coverage: float  # the share of the NULLs that lie inside


@dataclass
class _Feature:
    column: Label
    kind: Literal["number", "category", "presence"]
    bins: Array  # each row's
    edges: list[float] | list[Category]  # a number's bins end at these, inclusive; a category's bins are these
    template: Condition

    def condition(self, chosen: Array, numbers: Array | None) -> Condition:
        """The condition that selects these bins."""
        if isinstance(self.template, InGroups):
            return InGroups(
                self.column, list(self.edges), np.append(np.isin(np.arange(len(self.edges)), chosen), [False, False])
            )
        if isinstance(self.template, Compares) and numbers is not None:
            outside = numbers[~np.isin(self.bins, chosen) & ~np.isnan(numbers)]
            lower = bool(outside.min() > numbers[np.isin(self.bins, chosen)].max())
            return Compares(
                self.column,
                "<" if lower else ">",
                float(outside.min() if lower else outside.max()),
                self.template.is_date,
            )
        return self.template


class Regions:
    """A search over some of a frame's rows."""

    def __init__(self, context: Context, rows: Array, features: list[_Feature]) -> None:
        self.rows, self._context, self._features = rows, context, features
        self._cells = (
            np.array([f.bins + i * _BINS for i, f in enumerate(features)], np.int32).reshape(-1, len(rows)).T.copy()
        )
        self._is_category = np.array([[feature.kind == "category"] for feature in features], bool).reshape(-1, 1)
        self._is_number = np.array([[feature.kind == "number"] for feature in features], bool).reshape(-1, 1)
        self._all = self._histogram(np.ones(len(rows), bool))

    @classmethod
    def by_absence(cls, context: Context, rows: Array) -> "Regions":
        """Conditions of the form "another column is NULL"."""
        return cls(context, rows, [_presence(context, name, rows, null=True) for name in context.gappy])

    @classmethod
    def by_values(cls, context: Context, rows: Array) -> "Regions":
        features = [_presence(context, name, rows, null=False) for name in context.gappy]
        for name, numbers in context.numbers.items():
            if len(seen := np.sort(numbers[rows][~np.isnan(numbers[rows])])):
                edges = np.unique(seen[np.linspace(0, len(seen) - 1, _BINS - 1).astype(int)])
                bins = np.where(np.isnan(numbers[rows]), _BINS - 1, np.searchsorted(edges, numbers[rows]))
                features.append(
                    _Feature(
                        name,
                        "number",
                        bins,
                        edges.tolist(),
                        Compares(name, "<", 0, context.roles[name].kind == "datetime"),
                    )
                )
        for grouping, groups, _ in context.groupings:
            if grouping.column not in context.numbers:
                common = grouping.groups[: _BINS - 1]
                features.append(
                    _Feature(
                        grouping.column,
                        "category",
                        np.where(groups[rows] < len(common), groups[rows], _BINS - 1),
                        common,
                        grouping,
                    )
                )
        return cls(context, rows, features)

    def find(self, nulls: Array, open_rows: Array, ignored: Collection[Label]) -> Region | None:
        """The strongest region among the `open_rows`, unless chance explains it. Masks are of the searched rows."""
        n_rows, n_nulls = int(open_rows.sum()), int((nulls & open_rows).sum())
        usable = np.array([feature.column not in ignored for feature in self._features], bool)
        conditions: list[Condition] = []
        inside, evidence = open_rows, 0.0
        while 0 < n_nulls < n_rows and usable.any() and len(conditions) < _MAX_CONDITIONS:
            feature, chosen, found, cost = self._best_split(nulls, inside, usable, n_rows, n_nulls)
            if found - evidence - cost < max(self._context.evidence_needed, _REFINEMENT * evidence):
                break
            numbers = self._context.numbers[feature.column][self.rows] if feature.kind == "number" else None
            conditions.append(feature.condition(chosen, numbers))
            inside, evidence = inside & np.isin(feature.bins, chosen), found
        if not conditions:
            return None
        within, size = np.count_nonzero(nulls & inside), np.count_nonzero(inside)
        return Region(conditions, inside, within / size, (n_nulls - within) / (n_rows - size), within / n_nulls)

    def _histogram(self, rows: Array) -> Array:
        counts = np.bincount(self._cells[rows].ravel(), minlength=len(self._features) * _BINS)
        return counts.reshape(-1, _BINS)[:, :-1]

    def _best_split(
        self, nulls: Array, inside: Array, usable: Array, n_rows: int, n_nulls: int
    ) -> tuple[_Feature, Array, float, float]:
        """A feature, the bins to keep, the evidence for the region that results, and how much of it may be luck."""
        rows, hits = self._all if inside.all() else self._histogram(inside), self._histogram(inside & nulls)
        # A category's bins are taken emptiest first; a number's from either end.
        rising = np.where(
            self._is_category, np.argsort(-hits / np.maximum(rows, 1), 1, kind="stable"), np.arange(_BINS - 1)
        )
        orders = np.stack([rising, np.where(self._is_number, rising[:, ::-1], rising)])
        size, within = (np.take_along_axis(counts[None], orders, 2).cumsum(2) for counts in (rows, hits))
        evidence = (
            _log_likelihood(within, size)
            + _log_likelihood(n_nulls - within, n_rows - size)
            - _log_likelihood(n_nulls, n_rows)
        )
        cost = np.where(
            self._is_category, 0.7 * np.count_nonzero(rows, 1, keepdims=True), np.log(_BINS) * self._is_number
        )
        proper = ~self._is_number | (
            size < size[..., -1:]
        )  # Taking all of a number's bins would ask whether it is present.
        worth = np.where(usable[:, None] & proper & (within * n_rows > size * n_nulls), evidence - cost, -np.inf)
        side, feature, last = np.unravel_index(worth.argmax(), worth.shape)
        found = evidence[side, feature, last] if np.isfinite(worth.max()) else 0.0
        return self._features[feature], orders[side, feature, : last + 1], float(found), float(cost[feature, 0])


def _presence(context: Context, name: Label, rows: Array, null: bool) -> _Feature:
    return _Feature(name, "presence", np.where(context.nulls(name)[rows] == null, 0, _BINS - 1), [], IsNull(name, null))


def _log_likelihood(hits: Array | int, rows: Array | int) -> Array:
    return xlogy(hits, hits) + xlogy(rows - hits, rows - hits) - xlogy(rows, rows)
