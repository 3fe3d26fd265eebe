"""Remove old models, old runs and what dead runs left behind."""

from datetime import timedelta

import sqlalchemy as sa

from aimnet_airflow.alerts.history import WINDOW
from aimnet_airflow.errors import SettingsError
from aimnet_airflow.names import split_name
from aimnet_airflow.state.books import Books, now
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.run import sweep
from aimnet_airflow.warehouse.base import Table, quote
from aimnet_airflow.warehouse.lookup import RUN_COLUMN, is_shadow

_BATCH = 5_000


def prune(books: Books, keep_models: int = 5, keep_days: float = 90) -> dict[str, int]:
    """Returns how many of each were removed."""
    if keep_models < 1 or keep_days < 0:
        raise SettingsError("`keep_models` must be at least 1, and `keep_days` at least 0.")
    removed = {"leftovers": 0, "models": 0, "runs": 0}
    if not books.exist():
        return removed
    removed["leftovers"] = sweep(books)
    for (shadow,) in books.warehouse.query(sa.select(books.runs.c.shadow).distinct()):
        with books.warehouse.transaction(lock=f"shadow {shadow}"):
            removed["models"] += _prune_models(books, shadow, keep_models)
            removed["runs"] += _prune_runs(books, shadow, keep_days)
    return removed


def _prune_models(books: Books, shadow: str, keep: int) -> int:
    runs, models, entries = books.runs, books.models, Models(books, shadow).entries()
    live = books.warehouse.query(
        sa.select(runs.c.run_id, runs.c.model_version).where(
            (runs.c.shadow == shadow) & runs.c.lease_until.is_not(None)
        )
    )
    # The newest that were current stay too, so that versions which never were cannot crowd out a rollback.
    kept = {entry.version for entry in [*entries[-keep:], *[entry for entry in entries if entry.promoted_at][-keep:]]}
    kept |= {
        e.version for e in entries if e.current or any(e.run_id == run_id or e.version == used for run_id, used in live)
    }
    old = [entry.version for entry in entries if entry.version not in kept]
    return books.warehouse.execute(
        models.delete().where((models.c.shadow == shadow) & models.c.version.in_(old))
    ).rowcount


def _prune_runs(books: Books, shadow: str, days: float) -> int:
    """A run stays while a shadow's row, a model, an open alert or the baseline refers to it."""
    warehouse, runs, alerts, cutoff = books.warehouse, books.runs, books.alerts, now() - timedelta(days=days)
    ours, about = runs.c.shadow == shadow, alerts.c.shadow == shadow
    warehouse.execute(
        alerts.delete().where(about & (alerts.c.status != "open") & ~alerts.c.due & (alerts.c.opened_at < cutoff))
    )
    old = {
        run_id
        for (run_id,) in warehouse.query(
            sa.select(runs.c.run_id).where(ours & (runs.c.started_at < cutoff) & runs.c.lease_until.is_(None))
        )
    }
    needed: list[str | sa.Executable] = [
        sa.select(sa.func.max(runs.c.run_id)).where(ours).group_by(runs.c.status),
        sa.select(books.models.c.run_id).where(books.models.c.shadow == shadow),
        sa.select(alerts.c.last_run_id).where(about),
    ]
    for scope in ("whole", "slice", "changes"):
        healthy = sa.select(runs.c.run_id).where(ours & runs.c.healthy & (runs.c.scope == scope))
        needed.append(healthy.order_by(runs.c.run_id.desc()).limit(WINDOW))
    *schema, name = split_name(shadow)
    if old and warehouse.exists(table := Table(next(iter(schema), None), name)) and is_shadow(warehouse, table):
        needed.append(f"SELECT DISTINCT {quote(RUN_COLUMN)} FROM {table.sql}")
    gone = sorted(old - {run_id for query in needed for (run_id,) in warehouse.query(query)})
    for start in range(0, len(gone), _BATCH):
        for stored in (books.column_stats, runs):
            warehouse.execute(stored.delete().where(stored.c.run_id.in_(gone[start : start + _BATCH])))
    return len(gone)
