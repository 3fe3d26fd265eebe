"""What a report needs and only the run can see. It holds values from the table, so it stays in the warehouse."""

from typing import TYPE_CHECKING, Any

import numpy as np

from aimnet_airflow.alerts.profile import Profile, label
from aimnet_airflow.model.applicability import Gate
from aimnet_airflow.model.roles import Role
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
    groups = {
        name: [_closed(gate) for gate in gates]
        for name, gates in imputer.gates_.items()
        if run.record.columns[str(name)].absent_by
    }
    run.save(report={"attention": attention.round(4).to_dict("split"), "groups": groups})


def _closed(gate: Gate) -> dict[str, Any]:
    names = ["NULL", "not NULL"] if gate.by_presence else list(map(label, gate.groups))
    closed = [names[i] for i in np.flatnonzero(gate.closed[: len(names)])]
    return {"by": gate.by, "values": closed[:20], "count": len(closed)}


def imputed_profiles(run: Run) -> dict[str, Any]:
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
            profiles[name] = Profile.of(run.warehouse.read([columns[name]], rest)[name], role, False).model_dump()
    return profiles
