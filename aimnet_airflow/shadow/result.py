"""The table of estimates, and the view that joins it to the snapshot. Observed values never leave the database."""

from aimnet_airflow.shadow.layout import COMPANIONS
from aimnet_airflow.state.run import ROW_SQL, Run
from aimnet_airflow.warehouse.base import quote


def estimate_column(run: Run, column: str, part: str) -> str:
    """The name, in the table of estimates, of a column's "value" or of one of its companions."""
    return f"{part}_{run.record.filling.index(column)}"


def has_gap(run: Run) -> str:
    """The condition for a snapshot row that needs estimates."""
    return " OR ".join(f"{quote(name)} IS NULL" for name in run.record.filling) or "false"


def create_result(run: Run) -> None:
    """Start afresh: estimates made for another model or other columns must not survive."""
    warehouse, record = run.warehouse, run.record
    for kind, table in (("VIEW", run.audited), ("VIEW", run.result), ("TABLE", run.estimates)):
        warehouse.execute(f"DROP {kind} IF EXISTS {table.sql}")
    definitions, values, companions = [f"{ROW_SQL} bigint PRIMARY KEY"], [], []
    for column in record.source.columns:
        value, filling = f"s.{column.sql}", column.name in record.filling
        if filling:
            estimate = estimate_column(run, column.name, "value")
            definitions.append(f"{estimate} {warehouse.estimate_type}")
            typed = warehouse.from_estimate(column, f"e.{estimate}")
            value = warehouse.cast(f"CASE WHEN e.{estimate} IS NULL THEN {value} ELSE {typed} END", column)
        values.append(f"{value} AS {column.sql}")
        for part, name in record.columns[column.name].companions.items():
            stored = estimate_column(run, column.name, part) if filling else None
            definitions += [f"{stored} {COMPANIONS[part][0]}"] if stored else []
            companions.append(f"{f'e.{stored}' if stored else f'CAST(NULL AS {COMPANIONS[part][0]})'} AS {quote(name)}")
    warehouse.create_scratch(run.estimates, definitions)
    joined = f"{run.snapshot.sql} AS s LEFT JOIN {run.estimates.sql} AS e ON e.{ROW_SQL} = s.{ROW_SQL}"
    warehouse.create_view(run.result, f"SELECT s.{ROW_SQL}, {', '.join(values + companions)} FROM {joined}")
    warehouse.create_view(
        run.audited, f"SELECT {', '.join(c.sql for c in record.source.columns)} FROM {run.result.sql}"
    )


def reject(run: Run, columns: list[str], rows: str) -> int:
    """Withhold these columns' estimates in the rows that the condition selects. Returns how many there were."""
    rejected = 0
    for name in filter(run.record.filling.__contains__, columns):
        value, status = (estimate_column(run, name, part) for part in ("value", "status"))
        change = f"UPDATE {run.estimates.sql} SET {value} = NULL, {status} = 'rejected'"
        rejected += run.warehouse.execute(f"{change} WHERE {value} IS NOT NULL AND ({rows})").rowcount
    return rejected
