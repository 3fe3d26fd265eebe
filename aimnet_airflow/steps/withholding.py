"""Columns that a stored model must not fill in this run, although it has learnt them."""

import logging
from typing import TYPE_CHECKING

import pandas as pd

from aimnet_airflow.model.features.values import as_codes
from aimnet_airflow.model.missingness.null_rules import NullRules
from aimnet_airflow.names import mentions
from aimnet_airflow.state.record import Record
from aimnet_airflow.steps.staleness import wrongly_filled

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer

log = logging.getLogger(__name__)

_ABSENT_ROWS = 10
_NEW_GROUP_ROWS = 3
_FEW_CATEGORIES = 100


def withheld_columns(
    record: Record, imputer: "AimNetImputer", sample: pd.DataFrame, null_rules: NullRules, unsafe: bool
) -> dict[str, str]:
    """Each with the status that its gaps get. `unsafe`: the model would fill groups that it should not."""
    changed = {finding.column for finding in record.findings or () if finding.changes_column}
    statuses, wrong = {}, wrongly_filled(imputer, record, sample, null_rules)
    for name in record.filling:
        inferring, absent = record.infers_facts(name), record.columns[name].gaps == record.rows
        asked = imputer.roles_[name].named or mentions(record.settings.where, name)
        if record.scope != "changes" and inferring and absent and not asked and record.rows >= _ABSENT_ROWS:
            statuses[name] = "not_applicable"  # These rows are a group in which it is never present.
        elif inferring and absent and _new_group(imputer, sample):
            statuses[name] = "not_applicable"
        elif name in wrong and record.scope != "changes":  # The model is pinned, or it would have been trained again.
            statuses[name] = "needs_review"
        elif name in changed or name in wrong or (unsafe and inferring):
            statuses[name] = "low_confidence"
    for name, status in statuses.items():
        log.warning(
            'The gaps of "%s" are withheld as %s: these rows are not like those that the model learnt.', name, status
        )
    return statuses


def _new_group(imputer: "AimNetImputer", sample: pd.DataFrame) -> bool:
    """Whether several rows have a category that is new in a column of few."""
    features = imputer.model_.encoding.categorical if imputer.model_ else []
    return any(
        (sample[f.column].notna() & (as_codes(sample[f.column], f.categories) < 0)).sum() >= _NEW_GROUP_ROWS
        for f in features
        if f.part == "value" and len(f.categories) <= _FEW_CATEGORIES
    )
