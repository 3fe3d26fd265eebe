"""One run: its record, its working tables, and the lease that keeps them."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from aimnet_airflow.errors import AimNetError, WarehouseError
from aimnet_airflow.privacy import private
from aimnet_airflow.settings import Settings
from aimnet_airflow.state.books import Books, now
from aimnet_airflow.state.record import Record
from aimnet_airflow.warehouse.base import Column, Table, Warehouse, quote

log = logging.getLogger(__name__)

ROW = "_aimnet_row"
ROW_SQL = quote(ROW)
ROW_COLUMN = Column(ROW, "bigint", "integer")
START_AGAIN = "Clear the whole group, so that it starts again from extract."
# In the order in which they can be dropped.
_WORK = {
    "filtered": "VIEW",
    "audited": "VIEW",
    "result": "VIEW",
    "source": "VIEW",
    "estimates": "TABLE",
    "flagged": "TABLE",
    "removed": "TABLE",
    "snapshot": "TABLE",
}
# What the snapshot was taken with cannot change afterwards.
_FROZEN = {"where", "only_where", "missing_values", "shadow_table", "state_schema", "key", "updated_at"}


class Run:
    def __init__(self, books: Books, run_id: int, record: Record, status: str = "running") -> None:
        self.books, self.warehouse = books, books.warehouse
        self.id, self.record, self.status = run_id, record, status
        self.snapshot = _work_table(books, "snapshot", run_id)  # the source's rows, numbered
        self.source = _work_table(books, "source", run_id)  # the snapshot with only the source's columns
        self.flagged = _work_table(books, "flagged", run_id)  # observed cells that failed an expectation
        self.removed = _work_table(books, "removed", run_id)  # the keys of rows that have left the source
        self.estimates = _work_table(books, "estimates", run_id)  # one row for each row with gaps
        self.result = _work_table(books, "result", run_id)  # snapshot and estimates, joined
        self.filtered = _work_table(books, "filtered", run_id)  # the rows that GX is checking, if not all
        self.audited = _work_table(books, "audited", run_id)  # the result with only the source's columns

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @property
    def shadow(self) -> str:
        """The name under which the bookkeeping tables know this run's shadow."""
        return str(self.record.shadow)

    @property
    def done(self) -> bool:
        return self.status in ("published", "superseded")

    @property
    def reference(self) -> dict[str, Any]:
        """What `Run.open` needs to find this run again."""
        return {"run_id": self.id, "state_schema": self.books.state_schema, "shadow": self.shadow}

    @classmethod
    def create(cls, books: Books, record: Record, as_of: datetime, dag_id: str | None) -> "Run":
        row = {"shadow": str(record.shadow), "source": str(record.source.table), "slice": record.settings.where}
        insert = books.runs.insert().values(
            **row, scope=record.scope, dag_id=dag_id, status="running", as_of=as_of, started_at=now()
        )
        return cls(books, books.warehouse.value(insert.returning(books.runs.c.run_id)), record)

    @classmethod
    def open(
        cls, warehouse: Warehouse, reference: Mapping[str, Any], changes: Mapping[str, Any] | None = None
    ) -> "Run":
        """`changes` are settings as they stand now, so that a corrected one counts when a single task is cleared."""
        books = Books(warehouse, reference["state_schema"])
        this = (books.runs.c.run_id == reference["run_id"]) & (books.runs.c.shadow == reference["shadow"])
        for row in warehouse.query(books.runs.select().where(this)) if books.exist() else ():
            run = cls(books, row.run_id, Record.model_validate(row.details), row.status)
            given = {name: value for name, value in (changes or {}).items() if name not in _FROZEN}
            run.record.settings = Settings.parse(run.settings.model_dump() | given).for_columns(run.record.source.names)
            warehouse.lock_timeout = run.settings.lock_timeout_seconds
            return run
        raise AimNetError(f"This warehouse has no run {reference['run_id']} of {reference['shadow']}. {START_AGAIN}")

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Hold the lease while a step works, and record its failure."""
        started = time.perf_counter()
        self.hold()
        self.status = "running"
        try:
            with private():
                yield
        except AimNetError as error:
            self.status = "failed"
            with suppress(AimNetError):  # The connection may be what failed.
                self._update(status="failed", error=str(error), finished_at=now(), only_leased=True)
            raise
        finally:
            self.record.seconds[name] = self.record.seconds.get(name, 0) + time.perf_counter() - started

    def hold(self) -> None:
        """Renew the lease, and make sure that the snapshot is still whole."""
        with self.locked():
            until = now() + timedelta(hours=self.settings.lease_hours)
            if not self._update(status="running", error=None, finished_at=None, lease_until=until, only_leased=True):
                raise AimNetError(
                    f"The snapshot of run {self.id} is gone: the run ended or its lease expired. {START_AGAIN}"
                )
            if (self.warehouse.value(f"SELECT max({ROW_SQL}) FROM {self.snapshot.sql}") or 0) != self.record.rows:
                raise AimNetError(f"The snapshot of run {self.id} lost its rows, as in a server crash. {START_AGAIN}")

    def require_valid(self) -> None:
        checks = self.record.validation
        if checks is None or any(check.blocks for check in checks):
            raise AimNetError(f"Run {self.id} has not passed validation. Run or clear the validate task first.")

    def locked(self) -> Any:
        return self.warehouse.transaction(lock=f"run {self.books.state_schema} {self.id}")

    def stored(self, column: str) -> Any:
        """A column of this run's row, as it is now."""
        return self.warehouse.value(sa.select(self.books.runs.c[column]).where(self.books.runs.c.run_id == self.id))

    def save(self, **columns: Any) -> None:
        version = self.record.model and self.record.model.version
        details = self.record.model_dump(mode="json")
        self._update(details=details, row_count=self.record.rows, model_version=version, **columns)

    def finish(self, status: str) -> None:
        with self.locked():
            drop_work(self.books, self.id)
            self.save(status=status, finished_at=now())
            self.status = status

    def abandon(self) -> None:
        """End a run that nobody will resume, unless its publish was committed after all."""
        with self.locked():
            if self.stored("lease_until"):
                self.finish("failed")

    def _update(self, only_leased: bool = False, **columns: Any) -> bool:
        runs = self.books.runs
        this = sa.and_(runs.c.run_id == self.id, runs.c.lease_until.is_not(None) if only_leased else sa.true())
        return bool(self.warehouse.execute(runs.update().where(this).values(**columns)).rowcount)


def _work_table(books: Books, kind: str, run_id: int) -> Table:
    return books.table(f"aimnet_{kind}_{run_id}")


def drop_work(books: Books, run_id: int) -> None:
    for name, kind in _WORK.items():
        books.warehouse.execute(f"DROP {kind} IF EXISTS {_work_table(books, name, run_id).sql}")
    books.warehouse.execute(books.runs.update().where(books.runs.c.run_id == run_id).values(lease_until=None))


def sweep(books: Books) -> int:
    """Drop what dead runs left behind, once their leases have expired. Returns how many there were."""
    runs, warehouse, swept = books.runs, books.warehouse, 0
    expired = sa.select(runs.c.run_id).where(runs.c.lease_until < now())
    for (run_id,) in warehouse.query(expired):
        try:
            with warehouse.transaction(lock=f"run {books.state_schema} {run_id}"):
                if warehouse.query(expired.where(runs.c.run_id == run_id)):  # It may have come back to life.
                    drop_work(books, run_id)
                    unfinished = (runs.c.run_id == run_id) & (runs.c.status == "running")
                    warehouse.execute(runs.update().where(unfinished).values(status="abandoned", finished_at=now()))
                    swept += 1
        except WarehouseError as error:
            log.warning("What run %s left behind could not be dropped. %s", run_id, error)
    return swept
