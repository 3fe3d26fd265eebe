"""Stream the snapshot's rows that have gaps through the model, and store only the estimates."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from aimnet_airflow.errors import AimNetError
from aimnet_airflow.model.imputer import AimNetImputer
from aimnet_airflow.shadow.result import estimate_column, has_gap
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.run import ROW, ROW_SQL, Run
from aimnet_airflow.steps.extract import flags
from aimnet_airflow.steps.reading import read_rows, without_flagged

_CHUNK_CELLS = 2_000_000


def impute(run: Run, shard: int | None = None, progress: Callable[[int, int], None] | None = None) -> int:
    """Estimate one shard, or all. Running it again replaces its own estimates. Returns the rows written."""
    record, warehouse, written = run.record, run.warehouse, 0
    with run.step("impute"):
        if record.model is None:
            raise AimNetError(f"Run {run.id} has no model yet. Run or clear the train task first.")
        if not record.filling:
            return 0
        imputer = Models(run.books, run.shadow).load(record.model.version)
        extrapolate = [name for name in record.source.names if record.extrapolates(name)]
        imputer.set_params(min_confidence=run.settings.min_confidence, extrapolate=extrapolate)
        first, last = (
            (0, record.rows) if shard is None else (record.rows * i // record.shards for i in (shard, shard + 1))
        )
        size = max(_CHUNK_CELLS // len(record.source.columns), 1)
        for start in range(first, last, size):
            span = f"{ROW_SQL} > {start} AND {ROW_SQL} <= {min(start + size, last)}"
            estimates = _estimate(run, imputer, f"{span} AND ({has_gap(run)})")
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


def _estimate(run: Run, imputer: AimNetImputer, condition: str) -> pd.DataFrame:
    """The rows for the table of estimates."""
    record = run.record
    rows = read_rows(run, condition, flags(record))
    applies = {
        name: rows.pop(f.name).to_numpy(bool) for name, f in zip(record.flag_columns, flags(record), strict=True)
    }
    result = imputer.impute(without_flagged(run, rows, condition))
    columns = {ROW: rows.index.to_series()}
    for name in record.filling:
        gap = rows[name].isna()  # A flagged cell got an estimate too, which is not wanted.
        wanted = gap & applies.get(name, np.True_)
        columns[estimate_column(run, name, "value")] = result.values[name].where(wanted)
        for part in record.columns[name].companions:
            columns[estimate_column(run, name, part)] = getattr(result, part)[name].where(wanted)
        status = estimate_column(run, name, "status")
        columns[status] = columns[status].mask(gap & ~wanted, "not_applicable")
    return pd.DataFrame(columns)
