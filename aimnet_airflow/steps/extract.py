"""Freeze the source as a numbered snapshot, so that what is validated is what is published."""

import logging
import time
from datetime import datetime, timedelta

import sqlalchemy as sa

from aimnet_airflow.checks.suite import suite_of
from aimnet_airflow.errors import LimitError, SettingsError, TransientError, WarehouseError
from aimnet_airflow.model.roles import never_filled
from aimnet_airflow.settings import Settings
from aimnet_airflow.shadow.layout import read_layout, shadow_name
from aimnet_airflow.state.books import Books, now
from aimnet_airflow.state.record import ColumnReport, Record
from aimnet_airflow.state.run import ROW, Run, sweep
from aimnet_airflow.warehouse.base import Column, Warehouse, quote
from aimnet_airflow.warehouse.lookup import find_table

log = logging.getLogger(__name__)


def extract(
    warehouse: Warehouse, table: str, settings: Settings, as_of: datetime | None = None, dag_id: str | None = None
) -> Run:
    """`as_of` is the end of the period that a `where` slice covers; an old one marks a backfill."""
    started = time.perf_counter()
    record = inspect(warehouse, table, settings)
    books = Books(warehouse, settings.state_schema)
    books.create()
    sweep(books)
    source, as_of = record.source, as_of if as_of and settings.where else now()
    # One transaction, so that a run killed here leaves nothing.
    with warehouse.transaction(lock=f"extract {time.time_ns()}"):
        warehouse.execute(f"SELECT 1 FROM {source.table.sql} LIMIT 0")  # From here on it cannot be altered.
        if [c.definition for c in warehouse.describe(source.table).columns] != [c.definition for c in source.columns]:
            raise TransientError(f"The columns of {source.table} changed as the run began. Try again.")
        run = Run.create(books, record, as_of, dag_id)
        record.rows = warehouse.create_numbered(
            run.snapshot, ROW, [*source.columns, *flags(record)], selection(warehouse, record)
        )
        warehouse.create_view(run.source, f"SELECT {', '.join(c.sql for c in source.columns)} FROM {run.snapshot.sql}")
        count_gaps(warehouse, record, run.snapshot.sql)
        later = (
            (books.runs.c.shadow == run.shadow) & (books.runs.c.status == "published") & (books.runs.c.as_of > as_of)
        )
        record.backfill = bool(settings.where and warehouse.value(sa.select(sa.exists().where(later))))
        record.seconds["extract"] = time.perf_counter() - started
        run.save(lease_until=now() + timedelta(hours=settings.lease_hours))
    log.info("Run %d froze %s rows of %s.", run.id, f"{record.rows:,}", source.table)
    return run


def inspect(warehouse: Warehouse, table: str, settings: Settings) -> Record:
    """Find all that would stop the run and can be known now. Writes nothing."""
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
            warehouse.execute(f"SELECT 1 FROM {_cleaned(warehouse, record)} WHERE ({condition or 'true'}\n) LIMIT 0")
        except WarehouseError as error:
            raise SettingsError(f"{setting} is not a valid condition on {source.table}. {error}") from None
    suite_of(record)
    books = Books(warehouse, settings.state_schema)
    warehouse.check_can_create(books.version.schema)
    if not books.exist() and shadow in books.tables():
        raise SettingsError(f"{shadow} is a bookkeeping table. Set another `shadow_table`.")
    if read_layout(books, record) is None:
        warehouse.check_can_create(shadow.schema)
    return record


def flags(record: Record) -> list[Column]:
    """For each column of `only_where`, the snapshot's column that says where its condition held."""
    return [Column(f"_aimnet_applies_{i}", "integer", "integer") for i in range(len(record.flag_columns))]


def selection(warehouse: Warehouse, record: Record) -> str:
    """The query for the rows that the run covers."""
    settings = record.settings
    columns = [column.sql for column in record.source.columns]
    for name, flag in zip(record.flag_columns, flags(record), strict=True):
        columns.append(f"CASE WHEN ({settings.only_where[name]}\n) THEN 1 ELSE 0 END AS {flag.sql}")
    return f"SELECT {', '.join(columns)} FROM {_cleaned(warehouse, record)} WHERE ({settings.where or 'true'}\n)"


def _cleaned(warehouse: Warehouse, record: Record) -> str:
    """The source with its markers as NULL, which is how every condition and expectation sees them."""
    columns = []
    for column in record.source.columns:
        markers = [str(marker).strip() for marker in record.settings.missing_values.get(column.name, ())]
        value = warehouse.without_markers(column, markers) if markers else column.sql
        columns.append(f"{value} AS {column.sql}")
    return f"(SELECT {', '.join(columns)} FROM {record.source.table.sql}) AS {quote(record.source.table.name)}"


def count_gaps(warehouse: Warehouse, record: Record, relation: str) -> None:
    counts = ", ".join(f"count({column.sql})" for column in record.source.columns)
    record.rows, *present = warehouse.query(f"SELECT count(*), {counts} FROM {relation}")[0]
    record.columns = {n: ColumnReport(gaps=record.rows - p) for n, p in zip(record.source.names, present, strict=True)}
