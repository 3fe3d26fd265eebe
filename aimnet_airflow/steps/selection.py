"""The rows of the source that a run covers, in SQL."""

from aimnet_airflow.state.record import ColumnReport, Record
from aimnet_airflow.warehouse.base import Column, Warehouse, quote


def flags(record: Record) -> list[Column]:
    """For each column of `only_where`, the snapshot's column that says where its condition held."""
    return [Column(f"_aimnet_applies_{i}", "integer", "integer") for i in range(len(record.flag_columns))]


def selection(warehouse: Warehouse, record: Record, condition: str | None) -> str:
    """The query for the rows that the run covers."""
    settings = record.settings
    columns = [column.sql for column in record.source.columns]
    for name, flag in zip(record.flag_columns, flags(record), strict=True):
        columns.append(f"CASE WHEN ({settings.only_where[name]}\n) THEN 1 ELSE 0 END AS {flag.sql}")
    return f"SELECT {', '.join(columns)} FROM {cleaned(warehouse, record)} WHERE ({condition or 'true'}\n)"


def cleaned(warehouse: Warehouse, record: Record) -> str:
    """The source with its markers as NULL, which is how every condition and expectation sees them."""
    columns = []
    for column in record.source.columns:
        markers = [marker.strip() for marker in record.settings.missing_values.get(column.name, ())]
        value = warehouse.unless(column, warehouse.is_marker(column, markers)) if markers else column.sql
        columns.append(f"{value} AS {column.sql}")
    return f"(SELECT {', '.join(columns)} FROM {record.source.table.sql}) AS {quote(record.source.table.name)}"


def count_gaps(warehouse: Warehouse, record: Record, relation: str) -> None:
    counts = ", ".join(f"count({column.sql})" for column in record.source.columns)
    record.rows, *present = warehouse.query(f"SELECT count(*), {counts} FROM {relation}")[0]
    record.columns = {n: ColumnReport(gaps=record.rows - p) for n, p in zip(record.source.names, present, strict=True)}
