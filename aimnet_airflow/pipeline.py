"""One whole run in this process, with no scheduler."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from aimnet_airflow.errors import AimNetError
from aimnet_airflow.privacy import guarded
from aimnet_airflow.settings import Settings
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.alert import alert
from aimnet_airflow.steps.extract import extract
from aimnet_airflow.steps.impute import impute
from aimnet_airflow.steps.preview import preview
from aimnet_airflow.steps.publish import publish
from aimnet_airflow.steps.train import train
from aimnet_airflow.steps.validate import validate
from aimnet_airflow.summary import summarise
from aimnet_airflow.warehouse.base import Warehouse
from aimnet_airflow.warehouse.connect import connect

Progress = Callable[[str, int, int], None]  # step, done, total


def run_table(url: str, table: str, *, dry_run: bool = False, **settings: Any) -> dict[str, Any]:
    """Fill a table's gaps into its shadow, and return the summary. Raises `AimNetError` if it cannot."""
    parsed = Settings.parse(settings)
    with guarded(lambda: connect(url)) as warehouse:
        return dry_run_on(warehouse, table, parsed) if dry_run else run_on(warehouse, table, parsed)


def dry_run_on(warehouse: Warehouse, table: str, settings: Settings) -> dict[str, Any]:
    record, plan = guarded(lambda: preview(warehouse, table, settings))
    return summarise(record, None, "dry_run") | plan


def run_on(
    warehouse: Warehouse,
    table: str,
    settings: Settings,
    as_of: datetime | None = None,
    progress: Progress = lambda step, done, total: None,
) -> dict[str, Any]:
    """An error that is raised carries the summary so far, as `.summary`."""
    progress("extract", 0, 1)
    return complete(guarded(lambda: extract(warehouse, table, settings, as_of)), progress)


def complete(
    run: Run, progress: Progress = lambda step, done, total: None, tell: Callable[[Run], object] = alert
) -> dict[str, Any]:
    """The steps after extract. `tell` is the alert step, which follows a failure too."""
    try:
        guarded(lambda: _steps(run, progress))
    except (AimNetError, KeyboardInterrupt) as error:
        with suppress(AimNetError):  # Nobody can resume this run, so its snapshot need not wait for the lease.
            run.abandon()
            guarded(lambda: tell(run))
        if isinstance(error, AimNetError):
            error.summary = summarise(run.record, run.id, "failed")
            error.summary["alerts"] = error.summary["alerts"] or [
                {"rule": "run_failed", "column": None, "severity": "critical", "message": str(error)}
            ]
        raise
    guarded(lambda: tell(run))
    return summarise(run.record, run.id, run.status)


def _steps(run: Run, progress: Progress) -> None:
    progress("validate", 0, 1)
    validate(run)
    progress("train", 0, 1)
    train(run, partial(progress, "train"))
    progress("impute", 0, 1)
    impute(run, progress=partial(progress, "impute"))
    progress("publish", 0, 1)
    publish(run)
    progress("publish", 1, 1)
