"""A rule that says which of a column's NULLs are not gaps, and on what evidence."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.missingness.conditions import Condition, InGroups

Kind = Literal["exact", "totals", "period", "series_end", "either", "block", "funnel", "predictable", "mostly_null"]
_FACTS = ("exact", "totals")
STRAYS = 0.02  # A stray value, such as one refund on an order that was not returned, does not undo a rule.
_MIN_CONTRADICTING = 5  # A sample can miss a few values, and the model would be retrained forever.


@dataclass
class NullRule:
    kind: Kind
    conditions: list[Condition]  # where the evidence lies
    whole_column: bool = False  # it covers the column's other NULLs too
    null_share: float = 1.0  # of the rows that meet the conditions
    null_share_elsewhere: float = 0.0

    @property
    def is_fact(self) -> bool:
        """Otherwise the NULLs are doubtful."""
        return self.kind in _FACTS

    @property
    def columns(self) -> list[Label]:
        return list(dict.fromkeys(condition.column for condition in self.conditions))

    def meets(self, frame: pd.DataFrame) -> Array:
        rows = np.ones(len(frame), bool)
        for condition in self.conditions:
            rows &= condition.holds(frame)
        return rows

    def covers(self, frame: pd.DataFrame) -> Array:
        return np.ones(len(frame), bool) if self.whole_column else self.meets(frame)

    def is_contradicted(self, frame: pd.DataFrame, column: Label) -> bool:
        """Whether rows that it covers now have values, beside NULLs that are then being left for no reason."""
        present, groups, first = frame[column].notna().to_numpy(), self.meets(frame).astype(int), self.conditions[:1]
        if self.kind == "exact" and isinstance(first[0], InGroups):  # Each group stands or falls alone.
            group = first[0].group_of(frame)
            groups = np.where(group <= len(first[0].groups), groups * (group + 1), 0)
        values, nulls = (
            np.bincount(groups[rows], minlength=groups.max(initial=0) + 1)[1:] for rows in (present, ~present)
        )
        needed = 2 * STRAYS * nulls if self.kind == "exact" else (4 / self.null_share - 1) * nulls
        return bool(self.conditions) and bool(((values >= np.maximum(_MIN_CONTRADICTING, needed)) & (nulls > 0)).any())

    def describe(self, with_values: bool = False) -> str:
        """The evidence in words. Without values it may go into a log."""
        where = " and ".join(condition.describe(with_values) for condition in self.conditions)
        shares = f"NULL in {self.null_share:.0%} of the rows where {where}"
        shares += f", and in {self.null_share_elsewhere:.0%} of the others"
        return {
            "exact": f"never has a value where {where}",
            "totals": "the rows in which it is NULL are totals of the others, as ROLLUP writes them",
            "period": f"never has a value where {where}: it may not have existed then, or not been recorded",
            "series_end": "NULL at the start or end of most series, as a previous or next value is",
            "block": f"absent together with other columns, as for an event that never happened: {shares}",
            "either": "a row has either it or its partner, and where it has neither, nothing says which one is missing",
            "funnel": "the last of several columns that end one after another, as the steps of a funnel do",
            "predictable": f"the rest of the row foretells its NULLs: {shares}",
            "mostly_null": f"NULL in {self.null_share:.0%} of the rows to which it may apply",
        }[self.kind]


NullRules = dict[Label, list[NullRule]]


def covered(rules: list[NullRule], frame: pd.DataFrame) -> Array:
    rows = np.zeros(len(frame), bool)
    for rule in rules:
        rows |= rule.covers(frame)
    return rows
