"""Find all that would stop a run and can be known beforehand. Nothing here writes."""

from aimnet_airflow.checks.suite import suite_of
from aimnet_airflow.errors import LimitError, SettingsError, WarehouseError
from aimnet_airflow.model.features.roles import never_filled
from aimnet_airflow.names import find_column
from aimnet_airflow.settings import Settings
from aimnet_airflow.shadow.changes import check_incremental
from aimnet_airflow.shadow.layout import read_layout, shadow_name
from aimnet_airflow.state.books import Books
from aimnet_airflow.state.record import Record
from aimnet_airflow.steps.selection import cleaned
from aimnet_airflow.warehouse.base import Warehouse
from aimnet_airflow.warehouse.lookup import find_table


def inspect(warehouse: Warehouse, table: str, settings: Settings) -> Record:
    warehouse.lock_timeout = settings.lock_timeout_seconds
    source = warehouse.describe(find_table(warehouse, table))
    settings = settings.for_columns(source.names)
    shadow = shadow_name(warehouse, source.table, settings.shadow_table)
    record = Record(settings=settings, source=source, shadow=shadow, flag_columns=list(settings.only_where))
    record.scope = "slice" if settings.where else "whole"
    for name in source.names:
        if name.lower().startswith("_aimnet_"):
            raise SettingsError(f'{source.table} has a column "{name}", as a shadow does. Run on its source instead.')
    if (width := len(source.columns) + len(record.flag_columns) + 1) > warehouse.max_columns:
        raise LimitError(
            f"The run needs {width:,} columns; the limit is {warehouse.max_columns:,}. Use a view with fewer."
        )
    if source.row_security and not settings.allow_row_security:
        raise SettingsError(
            f"{source.table} is under row-level security, which its shadow would not have. "
            "Set `allow_row_security` if you will guard the shadow yourself."
        )
    for name in set(record.key) & set(settings.columns or ()):
        raise SettingsError(f'Column "{name}" is part of the key, which is never filled. Remove it from `columns`.')
    for name in map(str, (*(settings.columns or ()), *settings.numeric, *settings.categorical)):
        if (family := source.column(name).family) in ("datetime", "other"):
            raise never_filled(name, is_date=family == "datetime")
    warehouse.execute(f"SELECT * FROM {source.table.sql} LIMIT 0")
    conditions = {"`where`": settings.where} | {f'`only_where` for "{k}"': v for k, v in settings.only_where.items()}
    for setting, condition in conditions.items():
        try:
            warehouse.execute(f"SELECT 1 FROM {cleaned(warehouse, record)} WHERE ({condition or 'true'}\n) LIMIT 0")
        except WarehouseError as error:
            raise SettingsError(f"{setting} is not a valid condition on {source.table}. {error}") from None
    for column in (entry.partition(":")[2] for entry in settings.ignore_alerts if ":" in entry):
        find_column(column.strip(), source.names, "ignore_alerts")
    suite_of(record)
    check_incremental(warehouse, record)
    books = Books(warehouse, settings.state_schema)
    warehouse.check_can_create(books.version.schema)
    if not books.exist() and shadow in books.tables():
        raise SettingsError(f"{shadow} is a bookkeeping table. Set another `shadow_table`.")
    if read_layout(books, record) is None:
        warehouse.check_can_create(shadow.schema)
    return record
