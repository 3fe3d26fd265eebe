"""Freeze the source as a numbered snapshot, so that what is validated is what is published."""

import logging
import time
from datetime import datetime, timedelta

import sqlalchemy as sa

from aimnet_airflow.errors import TransientError
from aimnet_airflow.settings import Settings
from aimnet_airflow.shadow.changes import NeedsWholeTable, find_changes
from aimnet_airflow.shadow.slices import survey_slice
from aimnet_airflow.state.books import Books, now
from aimnet_airflow.state.record import Record
from aimnet_airflow.state.run import ROW, Run, sweep
from aimnet_airflow.steps.preflight import inspect
from aimnet_airflow.steps.selection import cleaned, count_gaps, flags, selection
from aimnet_airflow.warehouse.base import Warehouse

log = logging.getLogger(__name__)


def extract(
    warehouse: Warehouse, table: str, settings: Settings, as_of: datetime | None = None, dag_id: str | None = None
) -> Run:
    """`as_of` is the end of the period that a `where` slice covers; an old one marks a backfill."""
    record = inspect(warehouse, table, settings)
    books = Books(warehouse, settings.state_schema)
    books.create()
    sweep(books)
    as_of = as_of if as_of and settings.where else now()
    try:
        run = _freeze(books, record, as_of, dag_id, incremental=True)
    except NeedsWholeTable as reason:
        log.info("This run covers the whole table, because %s.", reason)
        run = _freeze(books, record, as_of, dag_id, incremental=False)
    record = run.record
    log.info(
        "Run %d froze %s %s of %s.",
        run.id,
        f"{record.rows:,}",
        "changed rows" if record.scope == "changes" else "rows",
        record.source.table,
    )
    return run


def _freeze(books: Books, record: Record, as_of: datetime, dag_id: str | None, incremental: bool) -> Run:
    """One transaction, so that a run killed here leaves nothing."""
    started, record = time.perf_counter(), record.model_copy(deep=True)
    warehouse, source, settings = books.warehouse, record.source, record.settings
    with warehouse.transaction(lock=f"extract {time.time_ns()}"):
        warehouse.execute(f"SELECT 1 FROM {source.table.sql} LIMIT 0")  # From here on it cannot be altered.
        if [c.definition for c in warehouse.describe(source.table).columns] != [c.definition for c in source.columns]:
            raise TransientError(f"The columns of {source.table} changed as the run began. Try again.")
        changes = find_changes(books, record, cleaned(warehouse, record)) if incremental else None
        record.scope = "changes" if changes else record.scope
        run = Run.create(books, record, as_of, dag_id)
        rows = selection(warehouse, record, changes.condition if changes else settings.where)
        warehouse.create_numbered(run.snapshot, ROW, [*source.columns, *flags(record)], rows)
        warehouse.create_view(run.source, f"SELECT {', '.join(c.sql for c in source.columns)} FROM {run.snapshot.sql}")
        count_gaps(warehouse, record, run.snapshot.sql)
        if (
            changes
            and not changes.basis.filled
            and {n for n, c in record.columns.items() if c.gaps} - set(changes.basis.gappy)
        ):
            raise NeedsWholeTable("there are gaps for the first time, and a model must learn from all rows")
        if changes and record.rows > changes.at_most:
            raise NeedsWholeTable("much of the table changed, and is to be compared with earlier whole runs")
        if settings.where:
            survey_slice(run, cleaned(warehouse, record))
        if changes and changes.removed:
            record.removed = warehouse.create_numbered(
                run.removed, ROW, list(map(source.column, record.key)), changes.removed
            )
        later = (
            (books.runs.c.shadow == run.shadow) & (books.runs.c.status == "published") & (books.runs.c.as_of > as_of)
        )
        record.backfill = bool(settings.where and warehouse.value(sa.select(sa.exists().where(later))))
        record.seconds["extract"] = time.perf_counter() - started
        run.save(lease_until=now() + timedelta(hours=settings.lease_hours))
    return run
