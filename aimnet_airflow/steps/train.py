"""Measure the snapshot, apply the alert rules, load or train the model, and plan the run's estimates."""

import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from aimnet_airflow.alerts import rules
from aimnet_airflow.alerts.history import read_baseline, save_stats
from aimnet_airflow.alerts.hold import hold_back
from aimnet_airflow.alerts.profile import Profile
from aimnet_airflow.model.features.identity import row_ids
from aimnet_airflow.names import mentions
from aimnet_airflow.report.facts import save_model_facts
from aimnet_airflow.shadow.layout import read_layout
from aimnet_airflow.shadow.result import create_result, needs_estimates
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import Finding, ModelChoice
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.choosing import Sample, Stored, choose, open_version, review_current
from aimnet_airflow.steps.nulls import judge_nulls, report_rules
from aimnet_airflow.steps.planning import plan_columns
from aimnet_airflow.steps.reading import model_columns, read_rows, roles_of, sampled, without_flagged
from aimnet_airflow.steps.staleness import why_unsafe
from aimnet_airflow.steps.withholding import withheld_columns

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer

log = logging.getLogger(__name__)

MAX_SHARDS = 256


def train(run: Run, progress: Callable[[int, int], None] | None = None) -> ModelChoice:
    record = run.record
    with run.step("train"):
        run.require_valid()
        # A run keeps the version that it has chosen, so that its shards agree and its estimates stay good.
        chosen = record.model and Models(run.books, run.shadow).entry(record.model.version)
        if record.model and chosen and open_version(run, chosen).imputer:
            return record.model
        raw = read_rows(run, sampled(run))
        sample, layout = _sample(run, raw), read_layout(run.books, record)
        found = list(rules.from_history(record, sample.profiles, read_baseline(run)))
        emptier = [str(finding.column) for finding in found if finding.rule == "null_share"]
        stored = review_current(run, sample, emptier) if record.rows else Stored()
        plan_columns(run.warehouse, record, layout, stored.imputer.roles_ if stored.imputer else sample.roles)
        _apply_rules(run, sample, stored, found)
        learnt = stored.entry.filled_columns if stored.imputer else ()
        sample.null_rules = judge_nulls(run.books, record, raw, sample.roles, learnt)
        imputer, choice = choose(run, stored, sample, progress)
        if imputer:
            plan_columns(
                run.warehouse,
                record,
                layout,
                imputer.roles_,
                imputer.model_.encoding.with_row_tolerance if imputer.model_ else (),
            )
            _report(run, imputer, sample, stored)
        if imputer and choice.action == "loaded":
            unsafe = record.scope == "changes" and bool(
                why_unsafe(imputer, record, sample.rows, sample.roles, sample.null_rules)
            )
            record.withheld = withheld_columns(record, imputer, sample.rows, sample.null_rules, unsafe)
        else:
            record.withheld = {}
        with run.locked():
            run.hold()
            record.model = choice
            record.gap_rows = run.warehouse.value(
                f"SELECT count(*) FROM {run.snapshot.sql} WHERE {needs_estimates(run)}"
            )
            record.shards = min(max(math.ceil(record.gap_rows / run.settings.shard_rows), 1), MAX_SHARDS)
            create_result(run)
            save_stats(run, sample.profiles)
            if imputer:
                save_model_facts(run, imputer)
            run.save()
    log.info("%s.", choice)
    return choice


def _sample(run: Run, raw: pd.DataFrame) -> Sample:
    rows = without_flagged(run, raw, sampled(run))
    roles = roles_of(run.record, rows)
    profiles = {}
    for source, read in zip(run.record.source.columns, model_columns(run.record), strict=True):
        cells = (
            pd.to_numeric(raw[read.name], errors="coerce")
            if (source.family, read.family) == ("number", "text")
            else raw[read.name]
        )
        # Of an excluded column only the gaps were read.
        profiles[read.name] = (
            Profile(values=0)
            if read.family == "other"
            else Profile.of(cells, roles[read.name], mentions(run.settings.where, read.name))
        )
    return Sample(rows, row_ids(raw), roles, profiles)


def _apply_rules(run: Run, sample: Sample, stored: Stored, found: list[Finding]) -> None:
    """Before any training, so that a run which is held back costs little and teaches nothing."""
    record = run.record
    found = [*found, *rules.from_model(stored.quality, stored.reference)]
    record.findings = [finding for finding in found if not record.ignores(finding)]
    for name, report in record.columns.items():
        report.quality = stored.quality.get(name)
    with run.locked():
        run.hold()
        save_stats(run, sample.profiles)
        run.save()
    hold_back(record)


def _report(run: Run, imputer: "AimNetImputer", sample: Sample, stored: Stored) -> None:
    model, unknown = imputer.model_, imputer.unseen_rates(sample.rows)
    scores = dict(zip(model.encoding.targets, model.scores, strict=True)) if model else {}
    run.record.rules, tolerances = imputer.rules_, imputer.tolerance_
    # A pinned model may not know today's rules, for which a column is withheld all the same.
    report_rules(run.record, sample.null_rules | imputer.null_rules_)
    for name, report in run.record.columns.items():
        report.score, report.tolerance = scores.get(name), tolerances.get(name)
        report.right_within = imputer.describe_tolerance(name)
        report.quality, report.unknown_rate = stored.quality.get(name), unknown.get(name, 0)
        for found in report.nulls:
            log.info('Some NULLs of "%s" are left alone: %s.', name, found.evidence)
        if report.unknown_rate:
            log.info(
                '%.2f%% of "%s" is unknown to the model, and gives it no context.', 100 * report.unknown_rate, name
            )
