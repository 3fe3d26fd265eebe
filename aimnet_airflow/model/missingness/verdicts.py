"""Give each NULL its verdict. It is a gap unless a rule or a setting makes it a fact or doubtful."""

import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.missingness.null_rules import NullRule, NullRules, covered
from aimnet_airflow.model.options import Options


def in_force(rules: NullRules, name: Label, options: Options) -> list[NullRule]:
    """The column's rules that the settings leave standing."""
    if options.verdict_on(name):
        return []
    fills_facts, fills_doubtful = options.extrapolates(name), name in (options.columns or ())
    return [rule for rule in rules.get(name, []) if not (fills_facts if rule.is_fact else fills_doubtful)]


def verdicts(rules: NullRules, name: Label, options: Options, frame: pd.DataFrame) -> tuple[Array, Array]:
    """The rows in which a NULL of the column is a fact, and those in which it is doubtful."""
    standing = in_force(rules, name, options)
    facts = covered([rule for rule in standing if rule.is_fact], frame) | (options.verdict_on(name) == "fact")
    return facts, covered([rule for rule in standing if not rule.is_fact], frame) & ~facts


def gaps_of(rules: NullRules, name: Label, options: Options, frame: pd.DataFrame) -> Array:
    facts, doubtful = verdicts(rules, name, options, frame)
    return frame[name].isna().to_numpy() & ~facts & ~doubtful
