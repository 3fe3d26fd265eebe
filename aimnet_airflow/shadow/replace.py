"""Replace the rows of the shadow that a run covers, in the caller's transaction."""

import sqlalchemy as sa

from aimnet_airflow.errors import AimNetError
from aimnet_airflow.shadow.changes import next_basis
from aimnet_airflow.shadow.layout import align, read_layout, save_layout, shadow_columns
from aimnet_airflow.shadow.slices import delete_slice
from aimnet_airflow.state.run import ROW_SQL, START_AGAIN, Run
from aimnet_airflow.warehouse.base import quote
from aimnet_airflow.warehouse.lookup import RUN_COLUMN

_RUN = quote(RUN_COLUMN)


def replace_rows(run: Run) -> bool:
    """False, with nothing changed, if a newer run has already published all that this one covers."""
    warehouse, record, runs, where = run.warehouse, run.record, run.books.runs, run.settings.where
    later = (runs.c.shadow == run.shadow) & (runs.c.run_id > run.id) & (runs.c.status == "published")
    newer = [slice_ for (slice_,) in warehouse.query(sa.select(runs.c.slice).where(later).distinct())]
    if None in newer or where in newer:
        whole = warehouse.value(sa.select(sa.exists().where(later & (runs.c.scope == "whole"))))
        if record.scope == "whole" and not whole and (kept := read_layout(run.books, record)):
            kept.basis = None  # An incremental run overtook this whole one, so the next run must do its work.
            save_layout(run.books, record, kept)
        return False
    if record.scope == "changes" and not warehouse.exists(record.shadow):
        raise AimNetError(f"{record.shadow} was dropped during this incremental run. {START_AGAIN}")
    layout = align(run.books, record, whole=record.scope == "whole" and not newer)
    shadow, alias = record.shadow.sql, quote(record.source.table.name)
    key = ", ".join(map(quote, record.key))
    same_key = " AND ".join(f"{shadow}.{quote(name)} = fresh.{quote(name)}" for name in record.key)

    older, deleted = f"DELETE FROM {shadow} WHERE coalesce({_RUN}, 0) < {run.id}", 0
    if record.scope == "whole":
        deleted = warehouse.execute(older).rowcount
    elif record.key:  # Wherever a row was before, it leaves that place.
        for table in [run.snapshot, *[run.removed] * bool(record.removed)]:
            warehouse.execute(f"{older} AND ({key}) IN (SELECT {key} FROM {table.sql})")
        deleted = record.removed if record.scope == "slice" else 0
    else:
        deleted = delete_slice(run, layout)
    if deleted and not record.rows and not run.settings.allow_empty:
        raise AimNetError(
            f"{record.source.table} has no rows{' in this slice' if where else ''}, and publishing would remove "
            f"{deleted:,} from {record.shadow}, which stays as it was. If that is intended, set `allow_empty`."
        )

    # What newer slices cover is theirs, also where they removed a row that this run's snapshot still has.
    ours = [
        f"{ROW_SQL} IN (SELECT {ROW_SQL} FROM {run.snapshot.sql} AS {alias} WHERE ({w}\n) IS NOT TRUE)" for w in newer
    ]
    if newer and record.key:
        ours.append(f"NOT EXISTS (SELECT 1 FROM {shadow} WHERE {same_key})")
    names = ", ".join(column.sql for column in shadow_columns(record))
    warehouse.execute(
        f"INSERT INTO {shadow} ({names}, {_RUN}) SELECT {names}, {run.id} FROM {run.result.sql} AS fresh "
        f"WHERE {' AND '.join(ours) or 'true'}"
    )
    if layout.index:
        warehouse.create_index(record.shadow, layout.index, record.key)
    layout.basis = next_basis(run, layout)
    save_layout(run.books, record, layout)
    return True
