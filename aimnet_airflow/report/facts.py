"""What a report needs and only the run can see. It holds values from the table, so it stays in the warehouse."""

from typing import TYPE_CHECKING

from aimnet_airflow.alerts.profile import Profile
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.missingness.verdicts import in_force
from aimnet_airflow.shadow.result import estimate_column
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.reading import model_columns, spread_over

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer

MAX_CHARTED = 40
_ESTIMATES = 20_000


def save_model_facts(run: Run, imputer: "AimNetImputer") -> None:
    attention = imputer.attention_
    # The columns being filled first, and as many others as a heat map can show.
    targets = sorted(attention.index, key=lambda name: name not in run.record.filling)[:MAX_CHARTED]
    attention = attention.loc[attention.index.isin(targets)]
    attention = attention.loc[:, attention.columns.isin(attention.max().nlargest(MAX_CHARTED).index)]
    rules = {name: in_force(imputer.null_rules_, name, run.record.options) for name in run.record.filling}
    nulls = {name: [rule.describe(with_values=True) for rule in found] for name, found in rules.items() if found}
    run.save(report={"attention": attention.round(4).to_dict("split"), "nulls": nulls})


def imputed_profiles(run: Run) -> dict[str, Profile]:
    """The distribution of the estimates, for the columns that have the most."""
    record, profiles = run.record, {}
    columns = {column.name: column for column in model_columns(record)}
    for name in sorted(record.filling, key=lambda name: -record.columns[name].filled)[:MAX_CHARTED]:
        if filled := record.columns[name].filled:
            value = estimate_column(run, name, "value")
            typed = f"{run.warehouse.from_estimate(record.source.column(name), value)} AS {columns[name].sql}"
            spread = spread_over(_ESTIMATES / filled)
            rest = f"FROM (SELECT {typed} FROM {run.estimates.sql} WHERE {value} IS NOT NULL AND {spread}) AS e"
            role = Role("numeric" if record.columns[name].role == "numeric" else "categorical", True, "")
            profiles[name] = Profile.of(run.warehouse.read([columns[name]], rest)[name], role, False)
    return profiles
