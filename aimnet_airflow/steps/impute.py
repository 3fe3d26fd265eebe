"""Stream the snapshot's rows that have gaps through the model, and store only the estimates."""

from collections.abc import Callable

from aimnet_airflow.errors import AimNetError
from aimnet_airflow.shadow.result import needs_estimates
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.run import ROW_SQL, Run
from aimnet_airflow.steps.estimating import estimate

_APPLIED_WHEN_FILLING = {"min_confidence", "extrapolate", "nulls", "estimate"}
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
        detector = models.load_detector(record.model.version) if record.repairing else None
        imputer.set_params(**record.options.model_dump(include=_APPLIED_WHEN_FILLING))
        first, last = (
            (0, record.rows) if shard is None else (record.rows * i // record.shards for i in (shard, shard + 1))
        )
        size = max(_CHUNK_CELLS // len(record.source.columns), 1)
        for start in range(first, last, size):
            span = f"{ROW_SQL} > {start} AND {ROW_SQL} <= {min(start + size, last)}"
            estimates = estimate(run, imputer, detector, f"{span} AND ({needs_estimates(run)})")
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
