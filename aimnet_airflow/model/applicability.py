"""Find the groups of rows in which a column never has a value, and so should not be given one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Category, Label
from aimnet_airflow.model.roles import Role
from aimnet_airflow.model.values import as_codes, categories_of

_FEW_VALUES = 24  # A quantity with no more values than this also divides rows into groups.
_STRAYS = 0.02
_EVIDENCE = np.log(200)


@dataclass
class Gate:
    """A column `by` whose groups decide whether another column applies."""

    by: Label
    by_presence: bool  # the groups are "has a value" (True) and "is NULL" (False)
    groups: list[Category]
    # For each group; then for a group that training never saw; then for rows whose group is itself a gap.
    closed: Array

    def blocks(self, frame: pd.DataFrame) -> Array:
        return self.closed[_group_of(frame[self.by], self.by_presence, self.groups)]

    def opened(self, frame: pd.DataFrame, column: Label) -> bool:
        """Whether a closed group now has values, and gaps that are being withheld for no reason."""
        group, present = _group_of(frame[self.by], self.by_presence, self.groups), frame[column].notna().to_numpy()
        values, gaps = (np.bincount(group[rows], minlength=len(self.closed)) for rows in (present, ~present))
        # A few stray values do not open a group: a sample can miss them, and the model would be retrained forever.
        return bool((self.closed & (values >= np.maximum(5, 2 * _STRAYS * gaps)) & (gaps > 0))[:-1].any())


def _group_of(column: pd.Series, by_presence: bool, groups: list[Category]) -> Array:
    if by_presence:
        return column.notna().to_numpy().astype(np.int64)
    codes = as_codes(column, groups)
    return np.where(column.isna(), len(groups) + 1, np.where(codes < 0, len(groups), codes))


def find_gates(frame: pd.DataFrame, roles: dict[Label, Role], targets: list[Label]) -> dict[Label, list[Gate]]:
    """For each target, the gates that its gaps show."""
    present = {name: rows for name in targets if not (rows := frame[name].notna().to_numpy()).all() and rows.any()}
    gates: dict[Label, list[Gate]] = {}
    if not present:
        return gates
    groupings: list[tuple[Label, bool, list[Category]]] = []
    for name, role in roles.items():
        if role.kind == "categorical" or (role.kind == "numeric" and frame[name].nunique() <= _FEW_VALUES):
            groupings.append((name, False, categories_of(frame[name])))
        # Columns that most rows lack together are an optional part of the row, as a coupon and its discount are.
        if frame[name].hasnans and (role.factual or (role.kind != "unused" and frame[name].isna().mean() > 0.5)):
            groupings.append((name, True, [False, True]))
    # Each pair of columns is one more chance of a coincidence.
    needed = _EVIDENCE + np.log(max(len(groupings) * len(present), 1))
    for by, by_presence, groups in groupings:
        group = _group_of(frame[by], by_presence, groups)
        rows = np.bincount(group, minlength=len(groups) + 2)
        for name, has_value in present.items():
            values = np.bincount(group[has_value], minlength=len(rows))
            closed = None if name == by else _closed(rows[:-2], values[:-2], needed)
            if closed is not None:
                # A row whose group is unknown probably belongs to a closed one if most such gaps do.
                gaps = (rows - values)[:-2]
                unknown = gaps[closed[:-1]].sum() > gaps.sum() / 2
                gates.setdefault(name, []).append(Gate(by, by_presence, groups, np.append(closed, unknown)))
    return gates


def _closed(rows: Array, values: Array, needed: float) -> Array | None:
    """Which groups never have a value, followed by the answer for a new group; None if chance explains them.

    Two accounts compete: every cell is present with one probability; or a share of the groups are closed and the
    rest have one probability. Pooling the groups finds many small closed ones that would each pass for chance.
    """
    # A stray value, such as one refund on an order that was not returned, does not open a group.
    usual = (values**2 / np.maximum(rows, 1)).sum() / max(values.sum(), 1)
    values = np.where(values <= _STRAYS * usual * rows, 0, values)
    empty = values == 0
    if not empty.any() or empty.all():
        return None
    total, seen = rows.sum(), values.sum()
    by_chance = seen * np.log(seen / total) + (total - seen) * np.log1p(-seen / total)
    doubt = np.full(empty.sum(), 0.5)
    for _ in range(20):  # expectation-maximisation
        rate = min(seen / (total - doubt @ rows[empty]), 1 - 0.5 / total)
        share = max(doubt.sum() / len(rows), 1e-12)
        either = share + (1 - share) * (1 - rate) ** rows[empty]
        doubt = share / either
    open_gaps = rows[~empty].sum() - seen
    by_groups = np.log(either).sum() + (~empty).sum() * np.log1p(-share)
    by_groups += seen * np.log(rate) + open_gaps * np.log1p(-rate)
    # An empty group must also be surprising at the open groups' own rate, or uneven rates would close small ones.
    surprise = -np.log1p(-rate) * (doubt @ rows[empty])
    if min(by_groups - by_chance, surprise) < needed:
        return None
    closed = np.zeros(len(rows) + 1, bool)
    closed[:-1][empty] = doubt > 0.5
    closed[-1] = share > 0.499
    return closed if closed.any() else None


def blocked(gates: list[Gate], frame: pd.DataFrame) -> Array:
    """The rows to which the gated column does not apply."""
    rows = np.zeros(len(frame), bool)
    for gate in gates:
        rows |= gate.blocks(frame)
    return rows
