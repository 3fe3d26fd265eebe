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
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.quality import Quality, is_worse, measure
from aimnet_airflow.model.roles import Role
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import ModelChoice
from aimnet_airflow.state.run import Run
from aimnet_airflow.steps.staleness import fingerprint, why_stale, why_unsafe, why_unusable

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer

_PROBE_SHARE, _PROBE_ROWS, _PROBE_FROM = 0.1, 1_000, 200


@dataclass
class Sample:
    """Today's rows, without the cells that failed an expectation."""

    rows: pd.DataFrame
    ids: Array
    roles: dict[Label, Role]
    profiles: dict[str, Profile]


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
            models.load_jury(entry.version)
        return Stored("", entry, models.load(entry.version))
    except DamagedModelError:
        return Stored(f"version {entry.version} is damaged", entry)


def review_current(run: Run, sample: Sample) -> Stored:
    models = Models(run.books, run.shadow)
    stored = open_version(run, models.current())
    if stored.imputer:
        stored.unseen = ~np.isin(sample.ids, models.row_ids(stored.entry.version))
        stored.quality = measure(stored.imputer, sample.rows[stored.unseen])
        if not stored.entry.outdated:
            stored.reference = {name: Quality.model_validate(known) for name, known in stored.entry.quality.items()}
    elif stored.entry and stored.entry.pinned:
        raise SettingsError(
            f"Model version {stored.entry.version} of {run.shadow} is pinned, but {stored.reason}. "
            "Run `aimnet-airflow models --unpin`, or undo the change."
        )
    return stored


def choose(
    run: Run, stored: Stored, sample: Sample, progress: Callable[[int, int], None] | None
) -> tuple["AimNetImputer", ModelChoice]:
    """Load or train. A new version is stored, and `promote` says whether it is to become current."""
    record, old = run.record, stored.imputer
    unwell = [finding for finding in record.findings or () if finding.about_data]

    def loaded(imputer: "AimNetImputer", reason: str) -> tuple["AimNetImputer", ModelChoice]:
        return imputer, ModelChoice(action="loaded", reason=reason, version=stored.entry.version)

    # With a `needed` reason the old model must not fill these rows; with a `wanted` one it may if it is better.
    needed, wanted = stored.reason, None
    if old:
        if stored.entry.pinned:
            return loaded(old, "it is pinned")
        broken = (
            f'"{finding.column}" has changed' for finding in unwell if finding.rule not in ("row_count", "null_share")
        )
        needed = (
            "`retrain` is set" if run.settings.retrain else "a change was accepted" if stored.entry.outdated else ""
        )
        needed = needed or why_unsafe(old, record, sample.rows, sample.roles) or ""
        needed = needed or (next(broken, "") if len(sample.rows) >= min(_PROBE_FROM, stored.entry.row_count) else "")
        then = profiles_of(run.books, stored.entry.run_id)
        drift = [(n, q, stored.reference[n]) for n, q in stored.quality.items() if n in stored.reference]
        wanted = (
            None
            if needed or unwell
            else why_stale(stored.entry, old, record, sample.rows, (sample.profiles, then), drift)
        )
        if not needed and not wanted:
            return loaded(old, "it still fits the table and settings")

    # The probe is the rows with the lowest ids, so that much the same rows stay unseen from one version to the next.
    probe = np.zeros(len(sample.rows), bool)
    if len(probe) >= _PROBE_FROM:
        probe[np.argsort(sample.ids)[: min(int(_PROBE_SHARE * len(probe)), _PROBE_ROWS)]] = True
    new, jury = _fit(run, sample, ~probe, progress)
    reason, contest = needed or wanted, old is not None and not stored.entry.outdated
    worse = old is not None and contest and is_worse(new, old, sample.rows[probe & stored.unseen])
    if old and worse and not needed:
        return loaded(old, f"{wanted}, but a new model was worse on the same held-out rows")
    held = "the run raised alerts" if contest and unwell else "it is worse on the same held-out rows" if worse else ""
    quality = measure(new, sample.rows[probe])
    facts = {"run_id": run.id, "row_count": len(probe), "fingerprint": fingerprint(record)}
    facts["quality"] = {name: found.model_dump() for name, found in quality.items()}
    version = Models(run.books, run.shadow).add(new, jury, sample.ids[~probe], facts)
    stored.quality = quality | stored.quality
    reason = f"{reason}; it serves this run only, because {held}" if held else reason
    return new, ModelChoice(action="trained", reason=str(reason), version=version, promote=not held)


def _fit(
    run: Run, sample: Sample, rows: Array, progress: Callable[[int, int], None] | None
) -> tuple["AimNetImputer", Any]:
    from aimnet_airflow.model.imputer import AimNetImputer
    from aimnet_airflow.model.jury import Jury

    def fit(frame: pd.DataFrame, progress: Callable[[int, int], None] | None = None) -> AimNetImputer:
        imputer = AimNetImputer(**run.settings.model_dump(include=set(Options.model_fields)))
        return imputer.fit(frame, roles=sample.roles, progress=progress)

    frame, jury = sample.rows, None
    if run.settings.repair:
        columns = run.record.repairable(sample.roles)
        jury = Jury.fit(frame, columns, fit)
        frame = frame.mask(jury.convict(frame, columns)[1].notna())
    imputer = fit(frame[rows], progress)
    imputer.find_gates(sample.rows)  # On all rows: a group's only values may lie in the probe.
    return imputer, jury
