"""Stream the snapshot's rows that have gaps through the model, and store only the estimates."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aimnet_airflow.errors import AimNetError
from aimnet_airflow.model.values import as_numbers
from aimnet_airflow.shadow.result import estimate_column, needs_estimates
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.run import ROW, ROW_SQL, Run
from aimnet_airflow.steps.reading import read_rows, without_flagged
from aimnet_airflow.steps.selection import flags

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer
    from aimnet_airflow.model.jury import Jury

_CHUNK_CELLS = 2_000_000


def impute(run: Run, shard: int | None = None, progress: Callable[[int, int], None] | None = None) -> int:
    """Estimate one shard, or all. Running it again replaces its own estimates. Returns the rows written."""
    record, warehouse, written = run.record, run.warehouse, 0
    with run.step("impute"):
        if record.model is None:
            raise AimNetError(f"Run {run.id} has no model yet. Run or clear the train task first.")
        if not record.filling or record.model.version is None:
            return 0
        models = Models(run.books, run.shadow)
        imputer = models.load(record.model.version)
        jury = models.load_jury(record.model.version) if record.repairing else None
        extrapolate = [name for name in record.source.names if record.extrapolates(name)]
        imputer.set_params(min_confidence=run.settings.min_confidence, extrapolate=extrapolate)
        first, last = (
            (0, record.rows) if shard is None else (record.rows * i // record.shards for i in (shard, shard + 1))
        )
        size = max(_CHUNK_CELLS // len(record.source.columns), 1)
        for start in range(first, last, size):
            span = f"{ROW_SQL} > {start} AND {ROW_SQL} <= {min(start + size, last)}"
            estimates = _estimate(run, imputer, jury, f"{span} AND ({needs_estimates(run)})")
            with warehouse.transaction(lock=f"estimates {run.estimates} {start}"):
                warehouse.execute(f"DELETE FROM {run.estimates.sql} WHERE {span}")
                if run.stored("model_version") != record.model.version:
                    raise AimNetError(f"Run {run.id} was given another model meanwhile. Clear the impute tasks.")
                warehouse.write(run.estimates, estimates)
            run.hold()
            written += len(estimates)
            if progress:
                progress(min(start + size, last) - first, last - first)
    return written


def _estimate(run: Run, imputer: "AimNetImputer", jury: "Jury | None", condition: str) -> pd.DataFrame:
    """The rows for the table of estimates."""
    record = run.record
    rows = read_rows(run, condition, flags(record))
    applies = {
        name: rows.pop(f.name).to_numpy(bool) for name, f in zip(record.flag_columns, flags(record), strict=True)
    }
    valid = without_flagged(run, rows, condition)
    verdict, certainty = jury.convict(valid, record.repairing) if jury else (None, None)
    result = imputer.impute(valid if certainty is None else valid.mask(certainty.notna()))
    columns = {ROW: rows.index.to_series()}
    for name in record.filling:
        parts = {part: getattr(result, part)[name] for part in record.columns[name].companions if part != "original"}
        parts = {"value": result.values[name], **parts}
        # Without repair, a flagged cell got an estimate too, which is not wanted.
        open_ = (valid if name in record.repairing else rows)[name].isna()
        if verdict is not None and certainty is not None and name in record.repairing:
            # The final model must second the jury: on the same category, or on a number that is far from this one.
            tolerance = record.columns[name].tolerance
            if tolerance is None:
                agreed = parts["value"].astype(object).fillna(np.nan) == verdict[name]
            else:
                agreed = pd.Series(
                    np.abs(as_numbers(parts["value"]) - as_numbers(verdict[name])) <= tolerance, rows.index
                )
            parts["confidence"] = np.fmin(parts["confidence"], certainty[name])
            sure = parts["confidence"] >= run.settings.confidence_needed(name)
            open_ |= agreed & sure & (parts["status"] == "imputed") & applies.get(name, np.True_)
            parts["status"] = parts["status"].mask(rows[name].notna() & (parts["status"] == "imputed"), "repaired")
        wanted = open_ & applies.get(name, np.True_)
        parts = {part: values.where(wanted) for part, values in parts.items()}
        parts["status"] = parts["status"].mask(open_ & ~wanted, "not_applicable")
        columns |= {estimate_column(run, name, part): values for part, values in parts.items()}
    return pd.DataFrame(columns)
