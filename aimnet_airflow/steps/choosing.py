"""Look at today's rows with the stored model, and decide which model serves the run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from aimnet_airflow.alerts.history import profiles_of
from aimnet_airflow.alerts.profile import Profile
from aimnet_airflow.errors import DamagedModelError, SettingsError
from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.errors.quality import Quality, is_worse, measure
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.missingness.null_rules import NullRules
from aimnet_airflow.model.options import Options
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import ModelChoice
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.nulls import with_earlier_rules
from aimnet_airflow.steps.reading import rare_rows
from aimnet_airflow.steps.staleness import fingerprint, why_stale, why_unsafe, why_untrue, why_unusable

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer

Progress = Callable[[int, int], None] | None
_NO_GAPS = "there are no gaps to fill"
_PROBE_SHARE, _PROBE_ROWS, _PROBE_FROM = 0.1, 1_000, 200


@dataclass
class Sample:
    """Today's rows, without the cells that failed an expectation."""

    rows: pd.DataFrame
    ids: Array
    roles: dict[Label, Role]
    profiles: dict[str, Profile]
    null_rules: NullRules = field(default_factory=dict)


@dataclass
class Stored:
    """The shadow's current model as this run finds it. Without an imputer, `reason` says why not."""

    reason: str = "there was no model yet"
    entry: Any = None
    imputer: "AimNetImputer | None" = None
    unseen: Array = field(default_factory=lambda: np.zeros(0, bool))  # the sample's rows that it did not learn from
    quality: dict[str, Quality] = field(default_factory=dict)  # on those
    reference: dict[str, Quality] = field(default_factory=dict)  # when it was trained


def open_version(run: Run, entry: Any) -> Stored:
    if entry is None:
        return Stored()
    if reason := why_unusable(entry, run.record):
        return Stored(reason, entry)
    models = Models(run.books, run.shadow)
    try:
        if run.settings.repair:
            models.load_detector(entry.version)
        return Stored("", entry, models.load(entry.version))
    except DamagedModelError:
        return Stored(f"version {entry.version} is damaged", entry)


def review_current(run: Run, sample: Sample, emptier: list[str]) -> Stored:
    """Rows that lack an `emptier` column are left out, or its new gaps would pass for other columns' decline."""
    models = Models(run.books, run.shadow)
    stored = open_version(run, models.current())
    if stored.imputer:
        stored.unseen = ~np.isin(sample.ids, models.row_ids(stored.entry.version))
        stored.quality = measure(stored.imputer, sample.rows[stored.unseen].dropna(subset=emptier))
        if not stored.entry.outdated:
            stored.reference = {name: Quality.model_validate(known) for name, known in stored.entry.quality.items()}
    elif stored.entry and stored.entry.pinned:
        raise SettingsError(
            f"Model version {stored.entry.version} of {run.shadow} is pinned, but {stored.reason}. "
            "Run `aimnet-airflow models --unpin`, or undo the change."
        )
    return stored


def choose(run: Run, stored: Stored, sample: Sample, progress: Progress) -> tuple["AimNetImputer | None", ModelChoice]:
    """Load, train or do without. A new version is stored, and `promote` says whether it is to become current."""
    record, old = run.record, stored.imputer
    unwell = any(finding.about_data for finding in record.findings or ())

    def loaded(reason: str) -> tuple["AimNetImputer | None", ModelChoice]:
        return old, ModelChoice(action="loaded", reason=reason, version=stored.entry.version)

    gaps = record.filling or any(role.fill and record.columns[str(name)].gaps for name, role in sample.roles.items())
    if not record.rows or not (gaps or run.settings.retrain):
        return (
            loaded(f"{_NO_GAPS}, so it only checked the rows")
            if old
            else (None, ModelChoice(action="skipped", reason=_NO_GAPS))
        )
    if old and stored.entry.pinned:
        return loaded("it is pinned")
    if old and record.scope == "changes":  # A few changed rows would make a poor model.
        return loaded("an incremental run keeps the model")
    # With a `needed` reason the old model must not fill these rows; with a `wanted` one it may if it is better.
    needed, wanted = _why_needed(run, stored, sample), None
    if old and not needed and not unwell:
        profiles = sample.profiles, profiles_of(run.books, stored.entry.run_id)
        qualities = [(n, q, stored.reference[n]) for n, q in stored.quality.items() if n in stored.reference]
        wanted = why_stale(stored.entry, old, record, sample.rows, profiles, qualities)
    if not needed and not wanted:
        return loaded("it still fits the table and settings")

    # The probe is the rows with the lowest ids, so that much the same rows stay unseen from one version to the next.
    probe = np.zeros(len(sample.rows), bool)
    if len(probe) >= _PROBE_FROM:
        probe[np.argsort(sample.ids)[: min(int(_PROBE_SHARE * len(probe)), _PROBE_ROWS)]] = True
    null_rules = with_earlier_rules(
        sample.null_rules, old.null_rules_ if old else {}, sample.rows, record.scope == "whole"
    )
    new, detector = _fit(run, sample, ~probe, null_rules, progress)
    reason, contest = needed or wanted, old is not None and not stored.entry.outdated
    worse = old is not None and contest and is_worse(new, old, sample.rows[probe & stored.unseen])
    if old and worse and not needed:
        return loaded(f"{wanted}, but a new model was worse on the same held-out rows")
    held = "the run raised alerts" if contest and unwell else "it is worse on the same held-out rows" if worse else ""
    held = "it learnt from changed rows alone" if record.scope == "changes" else held
    quality = measure(new, sample.rows[probe])
    facts = {"run_id": run.id, "row_count": len(probe), "fingerprint": fingerprint(record)}
    facts["quality"] = {name: found.model_dump() for name, found in quality.items()}
    version = Models(run.books, run.shadow).add(new, detector, sample.ids[~probe], facts)
    # The report shows the calibration of the model that filled the gaps, beside the suspects that the old one found.
    stored.quality = quality | {
        n: q.model_copy(update={"calibration": quality.get(n, q).calibration}) for n, q in stored.quality.items()
    }
    reason = f"{reason}; it serves this run only, because {held}" if held else reason
    return new, ModelChoice(action="trained", reason=str(reason), version=version, promote=not held)


def _why_needed(run: Run, stored: Stored, sample: Sample) -> str | None:
    if stored.imputer is None:
        return stored.reason
    if run.settings.retrain or stored.entry.outdated:
        return "`retrain` is set" if run.settings.retrain else "a change was accepted"
    changed = [finding.column for finding in run.record.findings or () if finding.changes_column]
    if changed and len(sample.rows) >= min(_PROBE_FROM, stored.entry.row_count):
        return f'"{changed[0]}" has changed'
    imputer, rows = stored.imputer, sample.rows
    return why_unsafe(imputer, run.record, rows, sample.roles, sample.null_rules) or why_untrue(
        imputer, run.record, rows, sample.roles
    )


def _fit(
    run: Run, sample: Sample, rows: Array, null_rules: NullRules, progress: Progress
) -> tuple["AimNetImputer", Any]:
    from aimnet_airflow.model.errors.detector import ErrorDetector
    from aimnet_airflow.model.imputer import AimNetImputer

    def fit(frame: pd.DataFrame, options: Options, null_rules: NullRules, progress: Progress = None) -> AimNetImputer:
        imputer = AimNetImputer(**options.model_dump(include=set(Options.model_fields)))
        return imputer.fit(frame, roles=sample.roles, null_rules=null_rules, progress=progress)

    frame, detector = sample.rows, None
    if run.settings.repair:
        columns = run.record.repairable(sample.roles)
        # These models only assess observed cells, so they need no calibration on blocks of gaps.
        no_gaps = run.settings.model_copy(
            update={"nulls": dict.fromkeys(sample.roles.keys() - set(run.settings.columns or ()), "fact")}
        )
        detector = ErrorDetector.fit(frame, columns, lambda half: fit(half, no_gaps, {}))
        frame = frame.mask(detector.detect(frame, columns)[1].notna())
    rare = rare_rows(run, sample.rows, sample.roles)
    frame = pd.concat([frame[rows], rare]) if len(rare) else frame[rows]
    return fit(frame, run.record.options, null_rules, progress), detector
