"""The rules about a run's NULLs: what today's rows show, less what earlier runs disprove."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from aimnet_airflow.alerts.history import Fullest, fullest_run
from aimnet_airflow.alerts.profile import Profile
from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.features.values import as_text
from aimnet_airflow.model.missingness.conditions import Compares, InGroups
from aimnet_airflow.model.missingness.discovery import find_null_rules
from aimnet_airflow.model.missingness.null_rules import NullRule, NullRules
from aimnet_airflow.model.missingness.verdicts import in_force
from aimnet_airflow.state.books import Books
from aimnet_airflow.state.record import NullEvidence, Record

_FEW_ROWS = 200
_STRUCTURES = ("exact", "totals", "block")
_MIN_EARLIER_ROWS = 10  # of a group, to know that it had values
_FAR_FEWER = 0.25  # An earlier run had at most this share of today's NULLs.


def judge_nulls(
    books: Books, record: Record, rows: pd.DataFrame, roles: dict[Label, Role], learnt: Collection[Label] = ()
) -> NullRules:
    """For the columns that are filled today, and those that the stored model has `learnt`."""
    names = [name for name, role in roles.items() if role.fill or name in learnt]
    # Rows that were picked for having changed, or a handful of them, say nothing about how common NULLs are.
    partial = bool(learnt) and (record.scope == "changes" or (record.scope == "slice" and len(rows) < _FEW_ROWS))
    judged = {}
    for name, rules in find_null_rules(rows, roles, names).items():
        rules = [rule for rule in rules if rule.kind in _STRUCTURES or not partial]
        if earlier := rules and books.exist() and fullest_run(books, str(record.shadow), str(name)):
            rules = [left for rule in rules if (left := _unless_disproved(rule, earlier, rows[name].isna().mean()))]
        if rules:
            judged[name] = rules
    return judged


def _unless_disproved(rule: NullRule, earlier: Fullest, null_share: float) -> NullRule | None:
    """Where an earlier healthy run had values, today's NULLs are gaps. New kinds of row and new dates it never saw."""
    first = rule.conditions[0] if rule.conditions else None
    if rule.kind == "exact" and isinstance(first, InGroups):
        inside = first.inside & ~np.append(_had_values(first, earlier), [False, False])
        return replace(rule, conditions=[replace(first, inside=inside)]) if inside[:-2].any() else None
    if rule.kind in ("exact", "period") and isinstance(first, Compares):
        return None if _had_values(first, earlier).all() else rule
    if rule.kind in ("predictable", "mostly_null") and earlier.null_share < _FAR_FEWER * null_share:
        groups = [condition for condition in rule.conditions if isinstance(condition, InGroups)]
        return None if all(_had_values(group, earlier)[group.inside[:-2]].all() for group in groups) else rule
    return rule


def _had_values(condition: InGroups | Compares, earlier: Fullest) -> Array:
    """For each group, or the one range: whether it had far more rows than the column had NULLs."""
    profile = earlier.profiles.get(str(condition.column), Profile(values=0))
    if isinstance(condition, InGroups):
        known = profile.shares if condition.part == "value" else {}
        shares = [known.get(as_text(group), 0) for group in condition.groups]
    else:
        # The least and greatest stand for a single row each.
        quantiles = np.array(profile.dates or profile.quantiles)[1:-1]
        shares = [condition.holds_for(quantiles).sum() / (len(quantiles) + 1)]
    return np.array(shares) >= max(_MIN_EARLIER_ROWS / earlier.rows, 2 * earlier.null_share)


def with_earlier_rules(today: NullRules, stored: NullRules, rows: pd.DataFrame, only_blocks: bool) -> NullRules:
    """A day without a cancelled flight does not show that none will be again, nor a slice what the others hold."""
    merged = {name: list(rules) for name, rules in today.items()}
    for name, rules in stored.items():
        seen = [_identity(rule) for rule in merged.get(name, [])]
        for rule in rules:
            if (
                (rule.kind == "block" or not only_blocks)
                and _identity(rule) not in seen
                and not rule.is_contradicted(rows, name)
            ):
                merged.setdefault(name, []).append(rule)
    return merged


def _identity(rule: NullRule) -> tuple[object, ...]:
    closed = [set(c.values) for c in rule.conditions if isinstance(c, InGroups) and rule.is_fact]
    return rule.kind, set(rule.columns), closed


def report_rules(record: Record, rules: NullRules) -> None:
    for name, report in record.columns.items():
        standing = in_force(rules, name, record.options)
        report.nulls = [
            NullEvidence(verdict="fact" if r.is_fact else "doubtful", evidence=r.describe()) for r in standing
        ]
        report.absent_by = [str(by) for rule in standing if rule.is_fact for by in rule.columns]
        if record.options.verdict_on(name) == "fact" and report.gaps:
            report.nulls = [NullEvidence(verdict="fact", evidence="`nulls` says that its NULLs are facts")]
