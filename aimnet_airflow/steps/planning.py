"""Which columns a run fills, and which companions the shadow has for them."""

from collections.abc import Collection

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.features.markers import is_conventional, spelling
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.shadow.layout import Layout, name_companions
from aimnet_airflow.state.record import Record
from aimnet_airflow.warehouse.base import Warehouse


def plan_columns(
    warehouse: Warehouse,
    record: Record,
    layout: Layout | None,
    roles: dict[Label, Role],
    with_row_tolerance: Collection[Label] = (),
) -> None:
    record.filling, record.repairing, wanted = [], record.repairable(roles), {}
    for name in record.settings.repair if isinstance(record.settings.repair, list) and record.rows else ():
        if name not in record.repairing:
            raise SettingsError(
                f'`repair`: column "{name}" is not filled ({roles[name].reason}). List it in `columns`.'
            )
    for column in record.source.columns:
        role, report, repairing = roles[column.name], record.columns[column.name], column.name in record.repairing
        report.role, report.reason = role.name, role.reason
        report.markers = [spelling(m) if is_conventional(m) else "a far, repeated value" for m in role.markers]
        if (repairing and record.rows) or (report.gaps and (role.fill or role.named)):
            record.filling.append(column.name)
        if role.named or column.name in record.filling:
            numeric = role.kind == "numeric" if role.fill else column.family == "number"
            wanted[column.name] = ["status", "confidence", *(["low", "high"] if numeric else [])]
            if column.name in with_row_tolerance:
                wanted[column.name].append("tolerance")
            if repairing and column.name in record.filling:
                wanted[column.name].append("original")
    name_companions(warehouse, record, layout, wanted)
