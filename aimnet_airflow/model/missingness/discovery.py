"""Find the rules about each column's NULLs. Each step looks only at the rows that the earlier ones left open."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.missingness import outages
from aimnet_airflow.model.missingness.blocks import ends_a_funnel, find_blocks, share_blocks
from aimnet_airflow.model.missingness.conditions import IsNull
from aimnet_airflow.model.missingness.context import Context
from aimnet_airflow.model.missingness.facts import find_facts
from aimnet_airflow.model.missingness.null_rules import NullRule, NullRules, covered
from aimnet_airflow.model.missingness.predictable import find_predictable
from aimnet_airflow.model.missingness.regions import Regions

_MOST = 0.5
_SMALL_CORNER = 0.05  # of the NULLs


def find_null_rules(frame: pd.DataFrame, roles: dict[Label, Role], names: Iterable[Label] | None = None) -> NullRules:
    """For these columns, by default all that are filled."""
    context = Context(frame[list(roles)], roles)
    wanted = [name for name, role in roles.items() if role.fill] if names is None else names
    if not (wanted := [name for name in wanted if name in context.gappy]):
        return {}
    by_absence, by_values = Regions.by_absence(context), Regions.by_values(context)
    found = {name: _without_corners(context, name, _find(context, name, by_absence, by_values)) for name in wanted}
    share_blocks(context, found)
    return {name: rules for name, rules in found.items() if rules}


def _find(context: Context, name: Label, by_absence: Regions, by_values: Regions) -> list[NullRule]:
    series, nulls = context.series, context.nulls(name)
    holes = outages.holes(series, nulls) if series else np.zeros(len(nulls), bool)

    def are_outages(rows: Array) -> bool:
        """When and where a sensor fails says nothing about whether it had something to measure."""
        return bool(holes[rows].sum() > _MOST * nulls[rows].sum())

    rules = find_facts(context, name, series.time_columns if series and are_outages(nulls) else [])
    open_rows = ~covered(rules, context.frame)
    if not (nulls & open_rows).any():
        return rules
    partners = [c.column for rule in rules for c in rule.conditions if isinstance(c, IsNull) and not c.null]
    if any(context.roles[partner].fill for partner in partners):
        return [*rules, NullRule("either", [], whole_column=True)]
    if series and outages.lie_at_ends(series, nulls & open_rows):
        return [*rules, NullRule("series_end", [], whole_column=True)]
    if (share := float(nulls[open_rows].mean())) > _MOST:
        return [*rules, NullRule("mostly_null", [], whole_column=True, null_share=share)]
    rules += find_blocks(context, by_absence, name, open_rows, holes)
    open_rows = ~covered(rules, context.frame)
    if (nulls & open_rows).any() and ends_a_funnel(context, name, rules):
        return [*rules, NullRule("funnel", [], whole_column=True)]
    ignored = [*context.times, *series.entity_columns] if series and are_outages(open_rows) else []
    return rules + find_predictable(context, by_values, name, open_rows, ignored)


def _without_corners(context: Context, name: Label, rules: list[NullRule]) -> list[NullRule]:
    """Where NULLs are everywhere, some small corner has no value by luck, and is no fact."""
    if not rules or rules[-1].is_fact or not rules[-1].whole_column:
        return rules
    return [rule for rule in rules if rule.covers(context.frame)[context.nulls(name)].mean() >= _SMALL_CORNER]
