"""The table of estimates, and the view that joins it to the snapshot. Observed values never leave the database."""

from aimnet_airflow.shadow.layout import COMPANIONS
from aimnet_airflow.state.run import ROW_SQL, Run
from aimnet_airflow.warehouse.base import quote


def estimate_column(run: Run, column: str, part: str) -> str:
    """The name, in the table of estimates, of a column's "value" or of one of its companions."""
    return f"{part}_{run.record.filling.index(column)}"


def needs_estimates(run: Run) -> str:
    """The condition for a snapshot row that the model must see."""
    gaps = " OR ".join(f"{quote(name)} IS NULL" for name in run.record.filling)
    return "true" if run.record.repairing else gaps or "false"


def create_result(run: Run) -> None:
    """Start afresh: estimates made for another model or other columns must not survive."""
    warehouse, record = run.warehouse, run.record
    for kind, table in (("VIEW", run.filtered), ("VIEW", run.audited), ("VIEW", run.result), ("TABLE", run.estimates)):
        warehouse.execute(f"DROP {kind} IF EXISTS {table.sql}")
    definitions, values, companions = [f"{ROW_SQL} bigint PRIMARY KEY"], [], []
    for column in record.source.columns:
        value, parts = f"s.{column.sql}", record.columns[column.name].companions
        shown = {part: f"CAST(NULL AS {COMPANIONS[part][0]})" for part in parts}
        if column.name in record.filling:
            stored = {part: estimate_column(run, column.name, part) for part in ("value", *parts) if part != "original"}
            definitions += [
                f"{name} {COMPANIONS.get(part, [warehouse.estimate_type])[0]}" for part, name in stored.items()
            ]
            shown = {part: f"e.{name}" for part, name in stored.items()}
            observed = f"CASE WHEN {shown['status']} IS NULL THEN"
            shown["original"] = warehouse.cast(f"{observed} NULL ELSE {value} END", column)
            value = warehouse.cast(
                f"{observed} {value} ELSE {warehouse.from_estimate(column, shown['value'])} END", column
            )
        values.append(f"{value} AS {column.sql}")
        companions += [f"{shown[part]} AS {quote(name)}" for part, name in parts.items()]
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
        parts = [part for part in ("value", *run.record.columns[name].companions) if part != "original"]
        value, status = (estimate_column(run, name, part) for part in ("value", "status"))
        update, chosen = f"UPDATE {run.estimates.sql} SET", f"{value} IS NOT NULL AND ({rows})"
        if name in run.record.repairing:
            # A cell that only the model doubted goes back to being observed.
            flagged = f"SELECT {ROW_SQL} FROM {run.flagged.sql} WHERE place = {run.record.source.names.index(name)}"
            cleared = ", ".join(f"{estimate_column(run, name, part)} = NULL" for part in parts)
            doubted = (
                f"{status} = 'repaired' AND {ROW_SQL} IN (SELECT {ROW_SQL} FROM {run.estimates.sql} EXCEPT {flagged})"
            )
            rejected += run.warehouse.execute(f"{update} {cleared} WHERE {chosen} AND {doubted}").rowcount
        rejected += run.warehouse.execute(f"{update} {value} = NULL, {status} = 'rejected' WHERE {chosen}").rowcount
    return rejected
