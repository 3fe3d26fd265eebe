"""Turn a chunk of the snapshot into rows for the table of estimates."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aimnet_airflow.model.values import as_numbers
from aimnet_airflow.shadow.result import estimate_column
from aimnet_airflow.state.run import ROW, Run
from aimnet_airflow.steps.reading import pop_flags, read_rows, without_flagged
from aimnet_airflow.steps.selection import flags

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer
    from aimnet_airflow.model.jury import Jury

Parts = dict[str, pd.Series]  # one column's "value" and companions


def estimate(run: Run, imputer: "AimNetImputer", jury: "Jury | None", condition: str) -> pd.DataFrame:
    record = run.record
    rows = read_rows(run, condition, flags(record))
    holds = pop_flags(record, rows)
    valid = without_flagged(run, rows, condition)
    convicted = jury.convict(valid, record.repairing) if jury else None
    result = imputer.impute(valid.mask(convicted[1].notna()) if convicted else valid)
    columns = {ROW: rows.index.to_series()}
    for name in record.filling:
        parts = {"value": result.values[name]}
        parts |= {part: getattr(result, part)[name] for part in record.columns[name].companions if part != "original"}
        # Without repair, a cell that failed an expectation got an estimate too, which is not wanted.
        wanted, applies = (valid if name in record.repairing else rows)[name].isna(), holds.get(name, np.True_)
        if status := record.withheld.get(name):
            parts = _withhold(parts, wanted, status)
        elif convicted and name in record.repairing:
            parts["confidence"] = np.fmin(parts["confidence"], convicted[1][name])
            wanted |= _seconded(run, name, parts, convicted[0][name]) & applies
            parts["status"] = parts["status"].mask(rows[name].notna() & (parts["status"] == "imputed"), "repaired")
        parts = _withhold(parts, wanted & ~applies, "not_applicable")
        columns |= {estimate_column(run, name, part): values.where(wanted) for part, values in parts.items()}
    return pd.DataFrame(columns)


def _withhold(parts: Parts, cells: pd.Series, status: str) -> Parts:
    parts = {part: values.mask(cells) for part, values in parts.items()}
    confidence = parts["confidence"].mask(cells, 0 if status == "low_confidence" else np.nan)
    return parts | {"status": parts["status"].mask(cells, status), "confidence": confidence}


def _seconded(run: Run, name: str, parts: Parts, verdict: pd.Series) -> pd.Series:
    """The convicted cells for which the final model finds the jury's value too, and with enough confidence."""
    if (tolerance := run.record.columns[name].tolerance) is None:
        agreed = parts["value"].astype(object).fillna(np.nan) == verdict
    else:
        agreed = np.abs(as_numbers(parts["value"]) - as_numbers(verdict)) <= tolerance
    return (parts["status"] == "imputed") & agreed & (parts["confidence"] >= run.settings.confidence_needed(name))
