"""Audit the result, and put it into the shadow in one transaction."""

import logging

from aimnet_airflow.errors import AimNetError
from aimnet_airflow.shadow.replace import replace_rows
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.audit import audit

log = logging.getLogger(__name__)

_DONE = ("published", "superseded")


def publish(run: Run) -> bool:
    """False if a newer run had already published these rows. Repeating a finished publish changes nothing."""
    if run.status not in _DONE:
        with run.step("publish"):
            run.require_valid()
            _require_estimates(run)
            audit(run)
            _commit(run)
    if run.status == "superseded":
        log.warning("A newer run has already published these rows of %s, so this one changed nothing.", run.shadow)
    else:
        log.info("Run %d is published in %s.", run.id, run.shadow)
    return run.status == "published"


def _commit(run: Run) -> None:
    with run.warehouse.transaction(lock=f"shadow {run.shadow}"), run.locked():
        if (status := run.stored("status")) in _DONE:  # A second attempt at this very task got there first.
            run.status = status
            return
        # Checked again inside the transaction: a server crash since the audit would have emptied both tables.
        run.hold()
        _require_estimates(run)
        published = replace_rows(run)
        models, choice = Models(run.books, run.shadow), run.record.model
        if published and choice and choice.action == "trained":
            current = models.current()
            if current is None or (not run.record.backfill and current.run_id < run.id):
                models.make_current(choice.version)
        run.finish("published" if published else "superseded")


def _require_estimates(run: Run) -> None:
    record = run.record
    if record.model is None or run.warehouse.value(f"SELECT count(*) FROM {run.estimates.sql}") != record.gap_rows:
        raise AimNetError(f"Run {run.id} does not have all its estimates. Clear train and the tasks after it.")
