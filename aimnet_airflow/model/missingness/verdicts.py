"""Give each NULL its verdict. It is a gap unless a rule makes it a fact or doubtful."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.missingness import outages
from aimnet_airflow.model.missingness.context import Context
from aimnet_airflow.model.missingness.facts import find_facts
from aimnet_airflow.model.missingness.null_rules import Kind, NullRule, NullRules, covered
from aimnet_airflow.model.missingness.regions import Region, Regions
from aimnet_airflow.model.options import Options

_MOST = 0.5
_MAX_REGIONS = 4
_VALUE_CELLS, _MAX_VALUE_ROWS, _ABSENCE_CELLS = 1_000_000, 20_000, 2_000_000  # bound the rows that are searched
_NEARLY_ALL = 0.95

# A block of columns that are absent together. A few such rows are a slip, such as a form that was lost.
_BLOCK_ROWS, _BLOCK_SHARE = 5, 0.005
_LARGE_BLOCK = 50  # rows; these are no slip in however large a table
_BLOCK_COVERAGE = 0.25  # of the column's NULLs: people who skip one question often skip another
_BLOCK_LIFT = 4
_NESTED = 0.25  # If all its NULLs lie within another column's, they need to be only this common there.

# NULLs that the row foretells. Where answers are merely refused more often, rows like these still have a value.
_FORETOLD = 0.6
_CONFINED = 0.3  # If there are none outside a region, they need to be only this common in it.
_EMPTY_REGION = 0.9  # A region that is this empty is doubtful, even if the column's other NULLs are gaps.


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
        in_series = series is not None and holes[open_rows].sum() > _MOST * nulls[open_rows].sum()
        ignored = [*context.times, *series.entity_columns] if series and in_series else []
        return rules + self._foretold(name, open_rows, [name, *ignored])

    def _blocks(self, name: Label, open_rows: Array, holes: Array) -> list[NullRule]:
        search = self._by_absence
        rules: list[NullRule] = []
        nulls, open_rows = self.context.nulls(name)[search.rows], open_rows[search.rows]
        while len(rules) < _MAX_REGIONS and (region := search.find(nulls, open_rows, [name])):
            rows = search.rows[region.inside & nulls]
            enough = len(rows) >= max(_BLOCK_ROWS, min(_BLOCK_SHARE * len(nulls), _LARGE_BLOCK) * (not rules))
            together = region.null_share >= max(_MOST, min(_BLOCK_LIFT * region.null_share_elsewhere, _NEARLY_ALL))
            nested = region.coverage >= _NEARLY_ALL and region.null_share >= _NESTED
            if (
                not enough
                or not (nested or (together and region.coverage >= _BLOCK_COVERAGE))
                or self._is_outage(rows, holes)
            ):
                break
            rules.append(_rule("block", region))
            open_rows = open_rows & ~region.inside
        return rules

    def _is_outage(self, rows: Array, holes: Array) -> bool:
        """Sensors fail together too, but what they measure goes on, and is smooth from one time to the next."""
        context = self.context
        if context.series is None or holes[rows].mean() <= _MOST:
            return False
        absent = [name for name in context.numbers if context.nulls(name)[rows].mean() > _MOST]
        return sum(context.series.is_smooth(context.numbers[name]) for name in absent) >= max(_MOST * len(absent), 1)

    def _foretold(self, name: Label, open_rows: Array, ignored: list[Label]) -> list[NullRule]:
        search = self._by_values
        regions: list[Region] = []
        nulls, open_rows = self.context.nulls(name)[search.rows], open_rows[search.rows]
        n_nulls = np.count_nonzero(nulls & open_rows)
        while len(regions) < _MAX_REGIONS and (region := search.find(nulls, open_rows, ignored)):
            if not regions and region.coverage > 0.99 and region.null_share >= _CONFINED:
                return [_rule("predictable", region, whole_column=True)]
            if region.null_share < _FORETOLD:
                break
            regions.append(region)
            open_rows = open_rows & ~region.inside
        if np.count_nonzero(nulls & open_rows) < _MOST * n_nulls:
            return [_rule("predictable", regions[0], whole_column=True)]
        return [_rule("predictable", region) for region in regions if region.null_share >= _EMPTY_REGION]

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
