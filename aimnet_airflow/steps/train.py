"""Load the shadow's model if it still fits, or else train one; and plan the run's estimates."""

import logging
import math
from collections.abc import Callable

import pandas as pd

from aimnet_airflow.errors import DamagedModelError
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.imputer import AimNetImputer
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.roles import Role
from aimnet_airflow.shadow.layout import read_layout
from aimnet_airflow.shadow.result import create_result, has_gap
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import ModelChoice
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.planning import plan_columns
from aimnet_airflow.steps.reading import read_rows, roles_of, sampled, without_flagged
from aimnet_airflow.steps.staleness import fingerprint, why_stale, why_unusable

log = logging.getLogger(__name__)

MAX_SHARDS = 256


def train(run: Run, progress: Callable[[int, int], None] | None = None) -> ModelChoice:
    record, models = run.record, Models(run.books, run.shadow)
    with run.step("train"):
        run.require_valid()
        # A run keeps the version that it pinned, so that its shards agree and its estimates stay good.
        if record.model and _usable(models, record.model.version, run)[0]:
            return record.model
        sample = without_flagged(run, read_rows(run, sampled(run)), sampled(run))
        roles = roles_of(record, sample)
        layout = read_layout(run.books, record)
        imputer, choice = _load(models, run, sample, roles)
        plan_columns(run.warehouse, record, layout, imputer.roles_ if imputer else roles)
        if imputer is None:
            imputer = AimNetImputer(**run.settings.model_dump(include=set(Options.model_fields)))
            imputer.fit(sample, roles=roles, progress=progress)
        _report(run, imputer, sample)
        with run.locked():
            run.hold()
            if choice.action == "trained":
                choice.version = models.add(imputer, run.id, len(sample), fingerprint(record))
            record.model = choice
            record.gap_rows = run.warehouse.value(f"SELECT count(*) FROM {run.snapshot.sql} WHERE {has_gap(run)}")
            record.shards = min(max(math.ceil(record.gap_rows / run.settings.shard_rows), 1), MAX_SHARDS)
            create_result(run)
            run.save()
    log.info("%s model version %d: %s.", choice.action.capitalize(), choice.version, choice.reason)
    return choice


def _usable(models: Models, version: int, run: Run) -> tuple[AimNetImputer | None, str]:
    entry = models.entry(version)
    if reason := why_unusable(entry, run.record) if entry else "its row was deleted":
        return None, reason
    try:
        return models.load(version), ""
    except DamagedModelError:
        return None, f"version {version} is damaged"


def _load(
    models: Models, run: Run, sample: pd.DataFrame, roles: dict[Label, Role]
) -> tuple[AimNetImputer | None, ModelChoice]:
    """The current model, or None and why one must be trained."""
    entry, reason = models.current(), "there was no model yet"
    if run.settings.retrain:
        reason = "`retrain` is set"
    elif entry:
        imputer, reason = _usable(models, entry.version, run)
        if imputer and not (reason := why_stale(entry, imputer, run.record, sample, roles) or ""):
            return imputer, ModelChoice(
                action="loaded", reason="it still fits the table and settings", version=entry.version
            )
    return None, ModelChoice(action="trained", reason=reason, version=0)


def _report(run: Run, imputer: AimNetImputer, sample: pd.DataFrame) -> None:
    model, unknown = imputer.model_, imputer.unseen_rates(sample)
    scores = dict(zip(model.paths.encoding.targets, model.scores, strict=True)) if model else {}
    for name, report in run.record.columns.items():
        report.score, report.tolerance = scores.get(name), imputer.tolerance_.get(name)
        report.unknown_rate = unknown.get(name, 0)
        gates = [] if run.record.extrapolates(name) else imputer.gates_.get(name, [])
        report.absent_by = [str(gate.by) for gate in gates]
        for by in report.absent_by:
            log.info('"%s" is never present in some groups of "%s"; its gaps there are not_applicable.', name, by)
        if report.unknown_rate:
            log.info(
                '%.2f%% of "%s" is unknown to the model, and gives it no context.', 100 * report.unknown_rate, name
            )
