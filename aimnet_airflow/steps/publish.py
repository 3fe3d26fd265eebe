"""Audit the result, and put it into the shadow in one transaction."""

import logging

from aimnet_airflow.alerts.history import close_stats, profiles_of
from aimnet_airflow.alerts.hold import hold_back
from aimnet_airflow.errors import AimNetError
from aimnet_airflow.report.facts import imputed_profiles
from aimnet_airflow.shadow.replace import replace_rows
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.audit import audit
from aimnet_airflow.steps.bias import describe_bias

log = logging.getLogger(__name__)


def publish(run: Run) -> bool:
    """False if a newer run had already published these rows. Repeating a finished publish changes nothing."""
    if not run.done:
        with run.step("publish"):
            run.require_valid()
            _require_estimates(run)
            audit(run)
            hold_back(run.record)
            _describe_estimates(run)
            _commit(run)
    if run.status == "superseded":
        log.warning("A newer run has already published these rows of %s, so this one changed nothing.", run.shadow)
    else:
        log.info("Run %d is published in %s.", run.id, run.shadow)
    return run.status == "published"


def _describe_estimates(run: Run) -> None:
    record, imputed = run.record, imputed_profiles(run)
    observed = profiles_of(run.books, run.id) if imputed else {}
    for name, profile in imputed.items():
        record.columns[name].bias = describe_bias(
            record.columns[name], observed[name], profile, record.rows, record.settings.estimate
        )
    run.save(report=(run.stored("report") or {}) | {"imputed": {name: p.model_dump() for name, p in imputed.items()}})


def _commit(run: Run) -> None:
    with run.warehouse.transaction(lock=f"shadow {run.shadow}"), run.locked():
        run.status = run.stored("status")
        if run.done:  # A second attempt at this very task got there first.
            return
        # Checked again inside the transaction: a server crash since the audit would have emptied both tables.
        run.hold()
        _require_estimates(run)
        published = replace_rows(run)
        models, choice = Models(run.books, run.shadow), run.record.model
        if published:
            close_stats(run)
        if published and choice and choice.version and choice.promote:
            current = models.current()
            if current is None or not (run.record.backfill or current.pinned or current.run_id > run.id):
                models.make_current(choice.version)
        run.finish("published" if published else "superseded")


def _require_estimates(run: Run) -> None:
    record = run.record
    if record.model is None or run.warehouse.value(f"SELECT count(*) FROM {run.estimates.sql}") != record.gap_rows:
        raise AimNetError(f"Run {run.id} does not have all its estimates. Clear train and the tasks after it.")
