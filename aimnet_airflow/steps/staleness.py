"""Does a stored model still fit the table?"""

import hashlib
import json
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import pandas as pd

from aimnet_airflow.alerts.profile import MIN_VALUES, Profile
from aimnet_airflow.model.applicability import blocked, find_gates
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.quality import Quality
from aimnet_airflow.model.roles import Role
from aimnet_airflow.state.books import now
from aimnet_airflow.state.record import Record

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer

# The others, such as `min_confidence` and `extrapolate`, are applied when a model is used.
_LEARNT_WITH = (
    "columns",
    "exclude",
    "numeric",
    "categorical",
    "tolerance",
    "groups",
    "seed",
    "config",
    "missing_values",
    "key",
    "identifiers",
)
_NEW_VALUES = 0.05
_DECLINE = 0.05
_DRIFT = 0.2
_GROWTH = 4
_FEW_ROWS = 200


def fingerprint(record: Record) -> dict[str, dict[str, str]]:
    given = record.settings.model_dump(mode="json", include=set(_LEARNT_WITH)) | {"only_where": record.flag_columns}
    given["repair"] = record.settings.repair

    def digest(value: Any) -> str:
        text = json.dumps(sorted(value, key=str) if isinstance(value, list) else value, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    return {
        "schema": {column.name: column.type for column in record.source.columns},
        "settings": {name: digest(value) for name, value in given.items()},
    }


def why_unusable(entry: Any, record: Record) -> str | None:
    """Why the model cannot serve this run at all."""
    for part, fresh in fingerprint(record).items():
        old = entry.fingerprint[part]
        if changed := [name for name in fresh | old if fresh.get(name) != old.get(name)]:
            return f"the {part} changed: {', '.join(changed)}"
    return None


def why_unsafe(imputer: "AimNetImputer", record: Record, sample: pd.DataFrame, roles: dict[Label, Role]) -> str | None:
    """Why the model would fill the wrong gaps of these rows."""
    learnt = imputer.roles_
    gappy = [name for name, role in roles.items() if role.fill and record.columns[str(name)].gaps]
    for name in gappy:
        if not learnt[name].fill and record.scope != "changes":  # A few changed rows do not speak for the table.
            return f'"{name}" has gaps and can now be learnt'
    for name, gates in find_gates(
        sample, roles, [n for n in learnt if learnt[n].fill and not record.extrapolates(n)]
    ).items():
        # The model would invent values for a group that has appeared since, and in which the column never has one.
        known = blocked(imputer.gates_.get(name, []), sample)
        if (blocked(gates, sample) & ~known & sample[name].isna()).sum() > 0.01 * sample[name].isna().sum():
            return f'"{name}" is never present in a group of "{gates[0].by}" that the model does not know as such'
    for name, gates in imputer.gates_.items():
        for gate in gates:
            if gate.opened(sample, name):
                return f'"{name}" now has values in a group of "{gate.by}" where it had none'
    return None


def why_stale(
    entry: Any,
    imputer: "AimNetImputer",
    record: Record,
    sample: pd.DataFrame,
    profiles: tuple[dict[str, Profile], dict[str, Profile]],
    qualities: list[tuple[str, Quality, Quality]],
) -> str | None:
    """Why a new model might do better. Profiles and qualities are today's, then those of the model's own run."""
    if record.backfill or len(sample) < min(_FEW_ROWS, entry.row_count / 2):
        return None  # These rows would make a worse model than the one there is.
    for name, rate in imputer.unseen_rates(sample).items():
        # A column of many rare values always shows new ones; its values seen only once say how many.
        expected = (sample[name].value_counts() == 1).sum() / max(sample[name].count(), 1)
        if (
            imputer.roles_[name].fill
            and imputer.roles_[name].kind == "categorical"
            and rate > _NEW_VALUES + 2 * expected
        ):
            return f'{rate:.0%} of "{name}" is categories that the model has not seen'
    for name, today, then in qualities:
        if today.decline(then, 3) > _DECLINE:
            return f'its quality on "{name}" has drifted down'
    for name, trained in profiles[1].items():
        if trained.steady and trained.proven and min(trained.values, profiles[0][name].values) >= MIN_VALUES:
            moved, noise = profiles[0][name].distance(trained)
            if moved > max(_DRIFT, noise) and imputer.roles_[name].kind != "unused":
                return f'"{name}" has drifted since it was trained'
    if len(sample) > _GROWTH * max(entry.row_count, 1):
        return f"there are {len(sample):,} rows to learn from, and it learnt from {entry.row_count:,}"
    if now() - entry.trained_at > timedelta(days=min(record.settings.max_model_age_days, 1e6)):
        return f"it is older than {record.settings.max_model_age_days:g} days"
    return None
