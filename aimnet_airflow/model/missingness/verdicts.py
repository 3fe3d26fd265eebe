"""Give each NULL its verdict. It is a gap unless a rule makes it a fact or doubtful."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.features.scale import Scale
from aimnet_airflow.model.missingness import outages
from aimnet_airflow.model.missingness.blocks import ends_a_chain, is_block
from aimnet_airflow.model.missingness.conditions import IsNull
from aimnet_airflow.model.missingness.context import Context
from aimnet_airflow.model.missingness.facts import PERIOD_SHARE, find_facts, is_period
from aimnet_airflow.model.missingness.null_rules import Kind, NullRule, NullRules, covered
from aimnet_airflow.model.missingness.regions import Region, Regions
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.rules.base import complete_rows
from aimnet_airflow.model.rules.equations import find_equations

_MOST = 0.5
_MAX_REGIONS = 4
_SMALL_CORNER = 0.05  # of the NULLs
_VALUE_CELLS, _MAX_VALUE_ROWS, _ABSENCE_CELLS = 1_000_000, 20_000, 2_000_000  # bound the rows that are searched

# NULLs that the row foretells. Where answers are merely refused more often, rows like these still have a value.
_FORETOLD = 0.6
_ALL, _COMMON = 0.99, 0.3  # If all lie where another column is zero, they need to be only this common there.
_EMPTY_REGION = 0.9  # A region that is this empty is doubtful, and the column's other NULLs too if they are common.


def find_null_rules(frame: pd.DataFrame, roles: dict[Label, Role], names: Iterable[Label] | None = None) -> NullRules:
    """For these columns, by default all that are filled, the rules that their NULLs show."""
    judge = _Judge(Context(frame[list(roles)], roles))
    names = [name for name, role in roles.items() if role.fill] if names is None else names
    return {name: rules for name in names if name in judge.context.gappy and (rules := judge.rules_for(name))}


def in_force(rules: NullRules, name: Label, options: Options) -> list[NullRule]:
    """The column's rules that the settings leave standing."""
    if options.verdict_on(name):
        return []
    lifted = {True: options.extrapolates(name), False: name in (options.columns or ())}
    return [rule for rule in rules.get(name, []) if not lifted[rule.is_fact]]


def verdicts(rules: NullRules, name: Label, options: Options, frame: pd.DataFrame) -> tuple[Array, Array]:
    """The rows in which a NULL of the column is a fact, and those in which it is doubtful."""
    standing = in_force(rules, name, options)
    facts = covered([rule for rule in standing if rule.is_fact], frame) | (options.verdict_on(name) == "fact")
    return facts, covered([rule for rule in standing if not rule.is_fact], frame) & ~facts


def gaps_of(rules: NullRules, name: Label, options: Options, frame: pd.DataFrame) -> Array:
    facts, doubtful = verdicts(rules, name, options, frame)
    return frame[name].isna().to_numpy() & ~facts & ~doubtful


class _Judge:
    def __init__(self, context: Context) -> None:
        self.context = context

    def rules_for(self, name: Label) -> list[NullRule]:
        rules, nulls = self._find(name), self.context.nulls(name)
        if not rules or rules[-1].is_fact or not rules[-1].whole_column:
            return rules
        # Where NULLs are everywhere, some small corner has no value by luck, and is no fact.
        return [r for r in rules if r.whole_column or r.covers(self.context.frame)[nulls].mean() >= _SMALL_CORNER]

    def _find(self, name: Label) -> list[NullRule]:
        """Each step looks only at the rows that the earlier ones left open."""
        context, series, nulls = self.context, self.context.series, self.context.nulls(name)
        holes = outages.holes(series, nulls) if series else np.zeros(len(nulls), bool)
        # When and where a sensor fails says nothing about whether it had something to measure.
        in_series = series is not None and holes.sum() > _MOST * nulls.sum()
        rules = find_facts(context, name, series.time_columns if series and in_series else [])
        open_rows = ~covered(rules, context.frame)
        if not (nulls & open_rows).any():
            return rules
        if series and outages.lie_at_ends(series, nulls & open_rows):
            return [*rules, NullRule("series_end", [], whole_column=True)]
        if (share := float(nulls[open_rows].mean())) > _MOST:
            return [*rules, NullRule("mostly_null", [], whole_column=True, null_share=share)]
        rules += (blocks := self._blocks(name, open_rows, holes))
        open_rows &= ~covered(blocks, context.frame)
        follows = any(isinstance(c, IsNull) and c.null for rule in rules for c in rule.conditions)
        if follows and (nulls & open_rows).any() and ends_a_chain(context, name):
            return [*rules, NullRule("funnel", [], whole_column=True)]
        in_series = series is not None and holes[open_rows].sum() > _MOST * nulls[open_rows].sum()
        ignored = [*context.times, *series.entity_columns] if series and in_series else []
        foretold = self._foretold(name, open_rows, [name, *ignored])
        return rules if foretold and self._has_its_parts(name, nulls & open_rows) else rules + foretold

    def _blocks(self, name: Label, open_rows: Array, holes: Array) -> list[NullRule]:
        search = self._by_absence
        rules: list[NullRule] = []
        nulls, open_rows = self.context.nulls(name)[search.rows], open_rows[search.rows]
        while len(rules) < _MAX_REGIONS and (region := search.find(nulls, open_rows, [name])):
            rows = search.rows[region.inside & nulls]
            if not is_block(self.context, name, region, rows, holes, is_first=not rules):
                break
            rules.append(_rule("block", region))
            open_rows = open_rows & ~region.inside
        return rules

    def _foretold(self, name: Label, open_rows: Array, ignored: list[Label]) -> list[NullRule]:
        search = self._by_values
        regions: list[Region] = []
        nulls, open_rows = self.context.nulls(name)[search.rows], open_rows[search.rows]
        n_nulls = np.count_nonzero(nulls & open_rows)
        while len(regions) < _MAX_REGIONS and (region := search.find(nulls, open_rows, ignored)):
            if not regions and region.coverage > _ALL and region.null_share >= _COMMON and self._is_zero(region):
                return [_rule("predictable", region, whole_column=True)]
            is_outage = region.coverage < PERIOD_SHARE and all(is_period(self.context, c) for c in region.conditions)
            if region.null_share < _FORETOLD or is_outage:
                break
            regions.append(region)
            open_rows = open_rows & ~region.inside
        empty = [region for region in regions if region.null_share >= _EMPTY_REGION]
        if np.count_nonzero(nulls & open_rows) < _MOST * n_nulls or (
            empty and regions[-1].null_share_elsewhere > _COMMON
        ):
            return [_rule("predictable", regions[0], whole_column=True)]
        return [_rule("predictable", region) for region in empty]

    def _is_zero(self, region: Region) -> bool:
        """Whether some count or amount is zero all over it, as where there was nothing to measure."""
        numbers = (self.context.numbers.get(condition.column) for condition in region.conditions)
        return any(found is not None and not found[self._by_values.rows[region.inside]].any() for found in numbers)

    def _has_its_parts(self, name: Label, rows: Array) -> bool:
        """Whether the column is a sum or product of others, which these rows have. Then it exists, whatever foretells it."""
        values = {other: found for other, found in self.context.numbers.items() if other not in self.context.times}
        if name not in values:
            return False
        steps = {other: float(Scale.fit(found, continuous=False).step) for other, found in values.items()}
        parts = [[other for other in rule.columns if other != name] for rule in find_equations(values, steps, [name])]
        return any(len(names) > 1 and complete_rows(values, names)[rows].mean() > _MOST for names in parts)

    @cached_property
    def _by_absence(self) -> Regions:
        return Regions.by_absence(self.context, self._rows(_ABSENCE_CELLS // len(self.context.gappy)))

    @cached_property
    def _by_values(self) -> Regions:
        return Regions.by_values(
            self.context, self._rows(min(_VALUE_CELLS // len(self.context.roles), _MAX_VALUE_ROWS))
        )

    def _rows(self, limit: int) -> Array:
        n = len(self.context.frame)
        return np.arange(n) if n <= limit else np.sort(np.random.default_rng(0).choice(n, limit, replace=False))


def _rule(kind: Kind, region: Region, whole_column: bool = False) -> NullRule:
    return NullRule(kind, region.conditions, whole_column, region.null_share, region.null_share_elsewhere)
