"""Which columns a run fills, and which companions the shadow has for them."""

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.roles import Role
from aimnet_airflow.shadow.layout import Layout, name_companions
from aimnet_airflow.state.record import Record
from aimnet_airflow.warehouse.base import Warehouse


def plan_columns(warehouse: Warehouse, record: Record, layout: Layout | None, roles: dict[Label, Role]) -> None:
    record.filling, record.repairing, wanted = [], record.repairable(roles), {}
    for name in record.settings.repair if isinstance(record.settings.repair, list) and record.rows else ():
        if name not in record.repairing:
            raise SettingsError(
                f'`repair`: column "{name}" is not filled ({roles[name].reason}). List it in `columns`.'
            )
    for column in record.source.columns:
        role, report, repairing = roles[column.name], record.columns[column.name], column.name in record.repairing
        report.role, report.reason = role.name, role.reason
        if (repairing and record.rows) or (report.gaps and (role.fill or role.named)):
            record.filling.append(column.name)
        if role.named or column.name in record.filling:
            numeric = role.kind == "numeric" if role.fill else column.family == "number"
            wanted[column.name] = [
                "status",
                "confidence",
                *["low", "high"] * numeric,
                *["original"] * (repairing and column.name in record.filling),
            ]
    name_companions(warehouse, record, layout, wanted)
