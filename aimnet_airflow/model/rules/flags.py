"""Flags that encode one category: exactly one of them is set, or at most one."""

from dataclasses import dataclass, replace

import numpy as np

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.rules.base import Bounds, Values, complete_rows, reliability

_EXPECTED_TOGETHER = 20  # Independent flags would be set together in this many rows, and these never are.
_STRAYS = 0.05  # of those


@dataclass
class OneOf:
    columns: list[Label]
    exactly: bool
    reliability: float = 0.0

    def bounds(self, column: Label, values: Values) -> Bounds:
        others = np.array([values[name] for name in self.columns if name != column])
        return Bounds(1.0 * (self.exactly & (others == 0).all(0)), 1.0 - (others == 1).any(0), self.reliability)

    def broken(self, values: Values) -> Array:
        flags = np.array([values[name] for name in self.columns])
        return ((flags == 1).sum(0) > 1) | (self.exactly & (flags == 0).all(0))

    def describe(self) -> str:
        names = ", ".join(f'"{name}"' for name in self.columns)
        return f"{'exactly' if self.exactly else 'at most'} one of {names} is set"


def find_flags(values: Values, names: list[Label]) -> list[OneOf]:
    """`names` are the columns that hold only 0 and 1."""
    if len(names) < 2:
        return []
    table = np.column_stack([values[name] for name in names])
    known, is_set = (~np.isnan(table)).astype(np.float32), (table == 1).astype(np.float32)
    beside = is_set.T @ known
    together, expected = is_set.T @ is_set, beside * beside.T / np.maximum(known.T @ known, 1)
    apart = together <= _STRAYS * expected
    rules, free = [], list(np.argsort(-is_set.sum(0), kind="stable"))
    while free:
        # The commonest flags first: they show most clearly which others never go with them.
        members = [free.pop(0)]
        for other in sorted(free, key=lambda other: abs(other - members[0])):
            if apart[other, members].all():
                members.append(other)
        columns = [names[i] for i in sorted(members)]
        if np.triu(expected[np.ix_(members, members)], 1).sum() < _EXPECTED_TOGETHER:
            continue
        for rule in (OneOf(columns, exactly=True), OneOf(columns, exactly=False)):
            if share := reliability(rule.broken(values), complete_rows(values, columns)):
                rules.append(replace(rule, reliability=share))
                free = [i for i in free if i not in members]
                break
    return rules
