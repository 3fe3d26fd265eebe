"""Which columns a run fills, and which companions the shadow has for them."""

from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.roles import Role
from aimnet_airflow.shadow.layout import Layout, name_companions
from aimnet_airflow.state.record import Record
from aimnet_airflow.warehouse.base import Warehouse


def plan_columns(warehouse: Warehouse, record: Record, layout: Layout | None, roles: dict[Label, Role]) -> None:
    record.filling, numeric = [], {}
    for column in record.source.columns:
        role, report = roles[column.name], record.columns[column.name]
        report.role, report.reason = role.name, role.reason
        if report.gaps and (role.fill or role.named):
            record.filling.append(column.name)
        if role.named or column.name in record.filling:
            numeric[column.name] = role.kind == "numeric" if role.fill else column.family == "number"
    name_companions(warehouse, record, layout, numeric)
