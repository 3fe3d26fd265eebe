"""Read a run's rows as the model sees them."""

from dataclasses import replace

import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.features.roles import Role, assign_roles
from aimnet_airflow.model.features.sampling import sample_size
from aimnet_airflow.state.record import Record
from aimnet_airflow.state.run import ROW, ROW_COLUMN, ROW_SQL, Run
from aimnet_airflow.steps.selection import flags
from aimnet_airflow.warehouse.base import Column, quote

_RARE_COLUMNS = 20  # Each costs a pass over the snapshot.


def model_columns(record: Record) -> list[Column]:
    """The source's columns, each with the family that it is read as."""
    columns = []
    for column in record.source.columns:
        if column.name in record.settings.exclude:
            column = replace(column, family="other")
        elif column.name in record.settings.categorical and column.family == "number":
            column = replace(column, family="text")  # A long decimal code would lose digits as a float.
        columns.append(column)
    return columns


def read_rows(run: Run, condition: str, extra: list[Column] | None = None) -> pd.DataFrame:
    """The snapshot's rows that meet the condition, indexed by row number."""
    columns = [ROW_COLUMN, *model_columns(run.record), *(extra or ())]
    frame = run.warehouse.read(columns, f"FROM {run.snapshot.sql} WHERE {condition}")
    return frame.set_axis(frame[ROW].to_numpy("int64")).drop(columns=ROW).sort_index()


def pop_flags(record: Record, rows: pd.DataFrame) -> dict[str, Array]:
    """Take the flags out of rows that were read with them, by the column that each speaks of."""
    return {name: rows.pop(f.name).to_numpy(bool) for name, f in zip(record.flag_columns, flags(record), strict=True)}


def without_flagged(run: Run, frame: pd.DataFrame, condition: str) -> pd.DataFrame:
    """The rows that `read_rows` gave for the condition, less the cells that failed an expectation."""
    if not any(check.unexpected for check in run.record.validation or ()):
        return frame
    rows = f"SELECT {ROW_SQL} FROM {run.snapshot.sql} WHERE {condition}"
    columns = [ROW_COLUMN, Column("place", "integer", "integer")]
    flagged = run.warehouse.read(columns, f"FROM {run.flagged.sql} WHERE {ROW_SQL} IN ({rows})")
    frame = frame.copy()
    for place, cells in flagged.groupby("place"):
        name = run.record.source.names[place]
        frame[name] = frame[name].mask(frame.index.isin(cells[ROW]))
    return frame


def sampled(run: Run) -> str:
    """The condition for the rows that are measured and learnt from."""
    return spread_over(sample_size(len(run.record.source.columns)) / max(run.record.rows, 1))


def spread_over(share: float) -> str:
    """The condition for this share of the rows, evenly spread: a multiplicative hash of the row number."""
    return (
        "true" if share >= 1 else f"({ROW_SQL} % 2147483648 * 2654435761) % 4294967296 < {int(share * 0.999 * 2**32)}"
    )


def rare_rows(run: Run, sample: pd.DataFrame, roles: dict[Label, Role]) -> pd.DataFrame:
    """A row for each category that the sample missed, so that a large table's rare values can be written too."""
    names = [quote(str(name)) for name, role in roles.items() if role.fill and role.kind == "categorical"][
        :_RARE_COLUMNS
    ]
    if len(sample) == run.record.rows or not names:
        return sample[:0]
    found: set[int] = set()
    for name in names:
        missed = f"GROUP BY {name} HAVING count({name}) > 0 AND count(*) FILTER (WHERE {sampled(run)}) = 0"
        select = f"SELECT min({ROW_SQL}) FROM {run.snapshot.sql} {missed} ORDER BY count(*) DESC, 1"
        found |= {row for (row,) in run.warehouse.query(f"{select} LIMIT {len(sample) // 20 // len(names)}")}
    condition = f"{ROW_SQL} IN ({', '.join(map(str, found)) or 0})"
    return without_flagged(run, read_rows(run, condition), condition)


def roles_of(record: Record, sample: pd.DataFrame) -> dict[Label, Role]:
    opaque = [column.name for column in record.source.columns if column.family == "other"]
    identifiers = {*record.source.identifiers, *record.key, *record.settings.identifiers}
    return assign_roles(sample, record.options, identifiers, opaque)
