"""Turn a chunk of the snapshot into rows for the table of estimates."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aimnet_airflow.model.features.values import as_numbers
from aimnet_airflow.shadow.result import estimate_column
from aimnet_airflow.state.run import ROW, Run
from aimnet_airflow.steps.reading import pop_flags, read_rows, without_flagged
from aimnet_airflow.steps.selection import flags

if TYPE_CHECKING:
    from aimnet_airflow.model.errors.detector import ErrorDetector
    from aimnet_airflow.model.imputer import AimNetImputer

Parts = dict[str, pd.Series]  # one column's "value" and companions


def estimate(run: Run, imputer: "AimNetImputer", detector: "ErrorDetector | None", condition: str) -> pd.DataFrame:
    record = run.record
    rows = read_rows(run, condition, flags(record))
    holds = pop_flags(record, rows)
    valid = without_flagged(run, rows, condition)
    wrong = detector.detect(valid, record.repairing) if detector else None
    shown = valid.mask(wrong[1].notna()) if wrong else valid
    # A cell whose wrong value was taken out is a gap, whatever the column's own NULLs are.
    result = imputer.impute(shown, gaps=(shown.isna() & rows.notna()) & shown.columns.isin(record.repairing))
    columns = {ROW: rows.index.to_series()}
    for name in record.filling:
        parts = {"value": result.values[name]}
        parts |= {part: getattr(result, part)[name] for part in record.columns[name].companions if part != "original"}
        # Without repair, a cell that failed an expectation got an estimate too, which is not wanted.
        wanted, applies = (valid if name in record.repairing else rows)[name].isna(), holds.get(name, np.True_)
        if status := record.withheld.get(name):
            parts = _withhold(parts, wanted & ~parts["status"].isin(["not_applicable", "needs_review"]), status)
        elif wrong and name in record.repairing:
            parts["confidence"] = np.fmin(parts["confidence"], wrong[1][name])
            wanted |= _confirmed(run, name, parts, wrong[0][name], result.tolerance[name]) & applies
            parts["status"] = parts["status"].mask(rows[name].notna() & (parts["status"] == "imputed"), "repaired")
        parts = _withhold(parts, wanted & ~applies, "not_applicable")
        columns |= {estimate_column(run, name, part): values.where(wanted) for part, values in parts.items()}
    return pd.DataFrame(columns)


def _withhold(parts: Parts, cells: pd.Series, status: str) -> Parts:
    parts = {part: values.mask(cells) for part, values in parts.items()}
    confidence = parts["confidence"].mask(cells, 0 if status == "low_confidence" else np.nan)
    return parts | {"status": parts["status"].mask(cells, status), "confidence": confidence}


def _confirmed(run: Run, name: str, parts: Parts, expected: pd.Series, tolerance: pd.Series) -> pd.Series:
    """The wrong cells for which the final model finds the detector's value too, and with enough confidence."""
    if run.record.columns[name].tolerance is None:
        agreed = parts["value"].astype(object).fillna(np.nan) == expected
    else:
        agreed = np.abs(as_numbers(parts["value"]) - as_numbers(expected)) <= tolerance
    return (parts["status"] == "imputed") & agreed & (parts["confidence"] >= run.settings.confidence_needed(name))
