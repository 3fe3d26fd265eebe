"""Which of the shadow's rows a `where` slice replaces.

The condition may read the clock or another table, so what it covers is settled at extract and not at publish.
"""

import sqlalchemy as sa

from aimnet_airflow.errors import AimNetError, SettingsError
from aimnet_airflow.names import mentions
from aimnet_airflow.shadow.layout import Layout, as_observed, read_layout, refuse_retyped
from aimnet_airflow.state.run import ROW, ROW_SQL, Run
from aimnet_airflow.warehouse.base import quote
from aimnet_airflow.warehouse.lookup import RUN_COLUMN

_RUN = quote(RUN_COLUMN)


def survey_slice(run: Run, source: str) -> None:
    """At extract, once the snapshot is there. `source` is the source as a relation."""
    warehouse, record, key = run.warehouse, run.record, ", ".join(map(quote, run.record.key))
    outside = f"({run.settings.where}\n) IS NOT TRUE AND ({key}) IN (SELECT {key} FROM {run.snapshot.sql})"
    if key and warehouse.query(f"SELECT 1 FROM {source} WHERE {outside} LIMIT 1"):
        raise SettingsError(
            f"The key ({key}) also occurs outside this slice of {record.source.table}, so publishing would remove "
            "other slices' rows. Add to `key` the columns that `where` divides by."
        )
    if (layout := read_layout(run.books, record)) is None:
        return
    shadow = warehouse.describe(record.shadow)
    refuse_retyped(record, shadow.columns)
    present = set(shadow.names) - set(layout.partial)
    for name in record.key or [name for name in record.source.names if mentions(run.settings.where, name)]:
        if name not in present:
            raise SettingsError(
                f'Older rows of {record.shadow} have no "{name}", so they cannot be matched to this slice. If the '
                "column was renamed, rename it in the shadow too; or else run once without `where`."
            )
    if key:
        # Without the columns of the condition, older rows are still found by their keys.
        whole = all(name in present for name in record.source.names if mentions(run.settings.where, name))
        gone = f"SELECT {key} {_covered(run, layout, present)} EXCEPT SELECT {key} FROM {run.snapshot.sql}"
        if whole:
            record.removed = warehouse.create_numbered(
                run.removed, ROW, list(map(record.source.column, record.key)), gone
            )
    else:
        published = sa.select(run.books.runs.c.run_id).where(run.books.runs.c.shadow == run.shadow)
        unfinished = warehouse.query(published.where(run.books.runs.c.lease_until.is_not(None)))
        record.covered = _count_by_run(run, layout, present) | {run_id: None for (run_id,) in unfinished}


def delete_slice(run: Run, layout: Layout) -> int:
    """Without a key, old copies are found by the condition alone, so it must still select what it did."""
    warehouse, record = run.warehouse, run.record
    snapshot = f"{run.snapshot.sql} AS {quote(record.source.table.name)}"
    shrunk = warehouse.query(f"SELECT 1 FROM {snapshot} WHERE ({run.settings.where}\n) IS NOT TRUE LIMIT 1")
    before, counts = record.covered, _count_by_run(run, layout, set(record.source.names))
    grown = before is not None and any(
        count > (before.get(run_id) or 0)
        for run_id, count in counts.items()
        if before.get(run_id, 0) is not None and run_id < run.id
    )
    if shrunk or grown:
        raise AimNetError(
            "`where` no longer selects the rows that it did at extract, as happens with now(), so rows could be "
            "lost or published twice. Give it fixed bounds, such as the data interval's, or set `key`."
        )
    rows = f"SELECT {ROW_SQL} {_covered(run, layout, set(record.source.names))}"
    older = f"coalesce({_RUN}, 0) < {run.id}"
    return warehouse.execute(
        f"DELETE FROM {record.shadow.sql} WHERE {older} AND {warehouse.row_id} IN ({rows})"
    ).rowcount


def _covered(run: Run, layout: Layout, present: set[str]) -> str:
    shadow = as_observed(run.warehouse, run.record, layout, present)
    return f"FROM ({shadow}) AS {quote(run.record.source.table.name)} WHERE ({run.settings.where}\n)"


def _count_by_run(run: Run, layout: Layout, present: set[str]) -> dict[int, int]:
    return dict(
        run.warehouse.query(f"SELECT coalesce({_RUN}, 0), count(*) {_covered(run, layout, present)} GROUP BY 1")
    )
