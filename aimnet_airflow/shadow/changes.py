"""Incremental runs: find the rows that differ from the shadow, among those that were updated lately."""

import hashlib
from dataclasses import dataclass
from datetime import timedelta

from aimnet_airflow.checks.suite import suite_of
from aimnet_airflow.errors import SettingsError
from aimnet_airflow.shadow.layout import Basis, Layout, as_observed, read_layout
from aimnet_airflow.state.books import Books, now
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import Record
from aimnet_airflow.state.run import Run
from aimnet_airflow.warehouse.base import Warehouse, quote

# A change to any other setting could change a row that the source has not touched.
_HARMLESS = {"retrain", "full_refresh", "late_minutes", "lease_hours", "lock_timeout_seconds", "shard_rows", "fail_on"}
_HARMLESS |= {"ignore_alerts", "max_model_age_days", "allow_empty", "expectations"}
_MAX_SHARE = 0.25  # If more rows than this changed or went, the alert rules should see the whole table.


class NeedsWholeTable(Exception):
    """An incremental run would not give what a whole one does. The message says why."""


@dataclass
class Changes:
    condition: str  # on the source
    removed: str | None  # a query for the keys that have left it
    basis: Basis
    at_most: float  # changed rows


def check_incremental(warehouse: Warehouse, record: Record) -> None:
    if (name := record.settings.updated_at) is None:
        return
    if not record.key:
        raise SettingsError("`updated_at` needs a `key`, to tell which rows the changed ones replace.")
    if warehouse.seconds(record.source.column(name)) is None:
        raise SettingsError(f'`updated_at`: column "{name}" must be a date, a timestamp or a number.')


def find_changes(books: Books, record: Record, source: str) -> Changes | None:
    """None unless the table is incremental. `source` is the source as a relation."""
    settings, warehouse = record.settings, books.warehouse
    if settings.updated_at is None or settings.where:
        return None
    layout = read_layout(books, record)
    if layout is None or layout.basis is None:
        raise NeedsWholeTable("no run has left a starting point")
    if reason := _why_whole(books, record, layout.basis):
        raise NeedsWholeTable(reason)
    alias, shadow, column = (
        quote(record.source.table.name),
        record.shadow.sql,
        record.source.column(settings.updated_at),
    )
    lately = "true"
    if (mark := layout.basis.watermark) is not None:
        start = mark - 60 * settings.late_minutes * _per_second(mark)
        start -= start % 86_400 if column.type.lower() == "date" else 0
        lately = f"({warehouse.since(column, start)} OR {column.sql} IS NULL)"
    same_key = " AND ".join(f"_aimnet_old.{quote(name)} = {alias}.{quote(name)}" for name in record.key)
    absent = f"NOT EXISTS (SELECT 1 FROM {shadow} AS _aimnet_old WHERE {same_key})"
    # Counting is cheap, and shows whether anything came or went that `updated_at` does not tell of.
    parts = f"FROM {source}", f"FROM {shadow}", f"FROM {source} WHERE {lately} AND {absent}"
    counts = ", ".join(f"(SELECT count(*) {part})" for part in parts)
    ((in_source, in_shadow, added),) = warehouse.query(f"SELECT {counts}")
    removed = None
    if in_source != in_shadow + added:
        key = ", ".join(map(quote, record.key))
        removed = (
            f"SELECT {key} FROM {shadow} AS _aimnet_old WHERE NOT EXISTS (SELECT 1 FROM {source} WHERE {same_key})"
        )
        gone = warehouse.value(f"SELECT count(*) FROM ({removed}) AS gone")
        if in_source != in_shadow + added - gone or gone > _MAX_SHARE * in_shadow:
            raise NeedsWholeTable("many rows were deleted, or rows arrived with an old `updated_at` or a repeated key")
    # Whole rows are compared, so that it does not matter how many share a timestamp.
    equal = [
        warehouse.same(c, f"_aimnet_old.{c.sql}", f"{alias}.{c.sql}")
        for c in record.source.columns
        if c.name not in record.key
    ]
    published = as_observed(warehouse, record, layout, record.source.names)
    unchanged = f"SELECT 1 FROM ({published}) AS _aimnet_old WHERE {same_key} AND {all_of(equal)}"
    return Changes(f"{lately} AND NOT EXISTS ({unchanged})", removed, layout.basis, max(_MAX_SHARE * in_shadow, 100))


def _per_second(moment: float) -> int:
    """Unix time comes in seconds, milliseconds, microseconds or nanoseconds."""
    return next((unit for unit in (1, 10**3, 10**6) if moment < 1e11 * unit), 10**9)


def all_of(conditions: list[str]) -> str:
    """In brackets of 50, because SQLite lets an expression be only 1,000 deep."""
    return " AND ".join(f"({' AND '.join(conditions[i : i + 50])})" for i in range(0, len(conditions), 50)) or "true"


def _why_whole(books: Books, record: Record, basis: Basis) -> str | None:
    settings, model = record.settings, Models(books, str(record.shadow)).current()
    if settings.full_refresh or settings.retrain:
        return "`full_refresh` or `retrain` is set"
    if basis.digest != _digest(record):
        return "the schema or the settings changed"
    if basis.model_version != (model and model.version):
        return "the shadow was filled by another model than the current one"
    old = model and now() - model.trained_at > timedelta(days=min(settings.max_model_age_days, 1e6))
    return (
        "the model is due to be trained again"
        if model and basis.filled and not model.pinned and (old or model.outdated)
        else None
    )


def _digest(record: Record) -> str:
    parts = (
        record.settings.model_dump(exclude=_HARMLESS),
        [c.definition for c in record.source.columns],
        record.key,
        suite_of(record),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def next_basis(run: Run, layout: Layout) -> Basis | None:
    """Where the next incremental run starts, once this run is published."""
    record, old = run.record, layout.basis if run.record.scope == "changes" else None
    if record.scope == "slice":
        return layout.basis
    if record.settings.updated_at is None or (record.scope == "changes" and old is None):
        return None
    seconds = run.warehouse.seconds(column := record.source.column(record.settings.updated_at))
    unit = 1
    if column.family in ("integer", "number"):
        earliest = run.warehouse.value(f"SELECT min({seconds}) FROM {run.snapshot.sql} WHERE {seconds} > 0")
        unit = _per_second((old.watermark if old else None) or float(earliest or 0))
    # One row dated in the future would otherwise hide every change until then.
    past = f"{seconds} <= {run.stored('started_at').timestamp() * unit}"
    marks = [
        run.warehouse.value(f"SELECT max({seconds}) FROM {run.snapshot.sql} WHERE {past}"),
        old.watermark if old else None,
    ]
    current = Models(run.books, run.shadow).current()
    version = record.model.version if record.model and record.filling else current and current.version
    if old and (version != old.model_version or record.withheld or (record.model and record.model.action == "trained")):
        return None  # These rows did not get what a whole run would give them, so the next run is whole.
    gappy = {name for name, report in record.columns.items() if report.gaps} | set(old.gappy if old else ())
    watermark = max((float(mark) for mark in marks if mark is not None), default=None)
    return Basis(
        digest=_digest(record),
        model_version=version,
        filled=bool(record.filling or (old and old.filled)),
        watermark=watermark,
        gappy=sorted(gappy),
    )
