"""SQLite. A column's declared type is only a hint there, so its contents decide how it is read."""

import re
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from aimnet_airflow.errors import AimNetError, SettingsError, TransientError, WarehouseError
from aimnet_airflow.model.features.values import MAX_CELL_LENGTH
from aimnet_airflow.warehouse.base import (
    FAR_SECONDS,
    MOMENT,
    NUMBER,
    Column,
    Description,
    Family,
    Table,
    Warehouse,
    as_datetimes,
    literal,
    quote,
)

_PROBE_ROWS = 1_000
_UNIQUE = """
    SELECT i.name FROM pragma_index_list(:table) AS l, pragma_index_info(l.name) AS i WHERE l."unique" AND NOT l.partial
    UNION SELECT "from" FROM pragma_foreign_key_list(:table)"""


def opener(path: str | None) -> Callable[[], sqlite3.Connection]:
    # SQLite would create a missing file, and we would then report a missing table.
    if not path or not Path(path).is_file():
        raise SettingsError(
            f'There is no SQLite file "{path or ""}". An absolute path takes four slashes in a URL: sqlite:////data/my.db'
        )
    return lambda: sqlite3.connect(path, isolation_level=None, check_same_thread=False)


class Sqlite(Warehouse):
    max_columns = 1_600
    row_id = "_rowid_"
    estimate_type = ""  # No affinity, so a value is stored as it is given.

    def _begin(self, connection: sa.Connection, writing: bool) -> None:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(self.lock_timeout * 1000)}")
        # The driver would not open a transaction for DDL, and a reader that turns writer fails without waiting.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    def _lock(self, name: str) -> None:
        """A writing transaction already excludes every other."""

    def _interrupt(self, connection: Any) -> None:
        connection.interrupt()

    def translate(self, error: BaseException) -> AimNetError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_INTERRUPT", "SQLITE_IOERR", "SQLITE_FULL")):
            return TransientError(f"SQLite says: {error}. Try again, or raise `lock_timeout_seconds`.")
        if str(error).startswith("Could not decode"):
            return WarehouseError("A text cell is not valid UTF-8. Repair it, or list its column in `exclude`.")
        if not name or re.search("JSON|fts5", str(error)):
            return WarehouseError("SQLite could not evaluate a statement; its message may quote a cell.")
        return WarehouseError(f"SQLite says: {error}.")

    def tables(self) -> list[Table]:
        rows = self.query("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY 1")
        return [Table(None, name) for (name,) in rows if not name.startswith("sqlite_")]

    def exists(self, table: Table) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = :name COLLATE NOCASE", name=table.name))

    def describe(self, table: Table) -> Description:
        rows = self.query("SELECT name, type, pk FROM pragma_table_xinfo(:table) WHERE hidden <> 1", table=table.name)
        # ANY keeps values as they are only in a STRICT table; no type does so everywhere.
        columns = [
            Column(n, "" if t.upper() == "ANY" else t, self._family(table, n, t.upper()), self._collation(table, n))
            for n, t, _ in rows
        ]
        key = [name for name, _, place in sorted(rows, key=lambda row: row[2]) if place]
        return Description(table, columns, key, key + [n for (n,) in self.query(_UNIQUE, table=table.name) if n])

    def _collation(self, table: Table, name: str) -> str:
        # No pragma tells it, but a UNION drops repeats by the collation of its first part.
        both = f"SELECT {quote(name)} FROM {table.sql} WHERE false UNION SELECT 'a' UNION SELECT 'A'"
        return "COLLATE NOCASE" if self.value(f"SELECT count(*) FROM ({both})") == 1 else ""

    def _family(self, table: Table, name: str, declared: str) -> Family:
        if re.search("JSON|UUID|^TIME$", declared):
            return "other"
        if re.search("DATE|TIME", declared):
            return "datetime"
        cells = f"SELECT {quote(name)} AS cell FROM {table.sql} WHERE {quote(name)} IS NOT NULL LIMIT {_PROBE_ROWS}"
        found = dict(self.query(f"SELECT typeof(cell), count(*) FROM ({cells}) WHERE cell <> '' GROUP BY 1"))
        numbers = found.get("integer", 0) + found.get("real", 0)
        if found.get("blob", 0) > numbers + found.get("text", 0):
            return "other"
        if numbers > found.get("text", 0) or (not found and re.search("INT|REAL|FLOA|DOUB|NUM|DEC", declared)):
            return "integer" if "INT" in declared and "real" not in found else "number"
        return "text"

    def shadow_of(self, source: Table) -> Table:
        return Table(None, f"{source.name}_shadow")

    def state_table(self, state_schema: str, name: str) -> Table:
        return Table(None, f"{state_schema}_{name.removeprefix('aimnet_')}")

    def check_can_create(self, schema: str | None) -> None:
        if schema:
            raise SettingsError("SQLite has no schemas. Give `shadow_table` as a bare name.")

    def ensure_schema(self, schema: str | None) -> None:
        """There are no schemas."""

    def make_private(self, table: Table) -> None:
        """There are no roles."""

    def create_numbered(self, table: Table, row: str, columns: Sequence[Column], select: str) -> int:
        self.create_scratch(table, [f"{quote(row)} INTEGER PRIMARY KEY", *(column.definition for column in columns)])
        return self.execute(f"INSERT INTO {table.sql} ({', '.join(c.sql for c in columns)}) {select}").rowcount

    def is_marker(self, column: Column, markers: Sequence[str]) -> str:
        lowered = ", ".join(f"lower({literal(marker)})" for marker in markers)
        tests = [f"lower(trim({column.sql}, char(32, 9, 13, 10, 160))) IN ({lowered})"]
        numbers = filter(NUMBER.fullmatch, markers)
        tests += [f"+{column.sql} = {number}" for number in numbers]
        moments = filter(MOMENT.fullmatch, markers)
        return " OR ".join(tests + [f"datetime({column.sql}) = datetime({literal(moment)})" for moment in moments])

    def unless(self, column: Column, condition: str, other: str | None = None) -> str:
        # A subquery keeps the column's affinity, by which 1 equals '1'. CASE would lose it.
        instead = f"UNION ALL SELECT {other} WHERE {condition}" if other else ""
        return f"(SELECT {column.sql} WHERE ({condition}) IS NOT TRUE {instead}) {column.collation}"

    def from_estimate(self, column: Column, estimate: str) -> str:
        if column.family != "integer":
            return estimate
        return f"CASE typeof({estimate}) WHEN 'real' THEN CAST(round({estimate}) AS INTEGER) ELSE {estimate} END"

    def cast(self, expression: str, column: Column) -> str:
        # CAST would change a cell whose storage class is not the column's own.
        return expression

    def read(self, columns: Sequence[Column], rest: str) -> pd.DataFrame:
        with self.transaction() as connection:
            rows = (
                connection.connection.cursor().execute(f"SELECT {', '.join(map(_readable, columns))} {rest}").fetchall()
            )
        cells = list(zip(*rows, strict=True)) or [()] * len(columns)
        return pd.DataFrame({c.name: _series(c, values) for c, values in zip(columns, cells, strict=True)})

    def write(self, table: Table, frame: pd.DataFrame) -> None:
        cells = [column.to_numpy(object, na_value=None) for _, column in frame.items()]
        with self.transaction() as connection:
            statement = f"INSERT INTO {table.sql} VALUES ({', '.join('?' * len(cells))})"
            connection.connection.cursor().executemany(statement, list(zip(*cells, strict=True)))

    def retype(self, table: Table, column: Column) -> None:
        # There is no ALTER COLUMN. Dropping one fails if a view or index names it, which is what we want.
        self.execute(f"ALTER TABLE {table.sql} DROP COLUMN {column.sql}")
        self.execute(f"ALTER TABLE {table.sql} ADD COLUMN {column.definition}")

    def comment(self, table: Table, column: str, text: str) -> None:
        """There are no comments."""

    def seconds(self, column: Column) -> str | None:
        name = column.sql
        return f"CASE typeof({name}) WHEN 'text' THEN strftime('%s', {name}) + 0 ELSE {name} END"

    def since(self, column: Column, seconds: float) -> str:
        # Text that is no ISO date cannot be placed in time, so its row is always compared.
        return f"coalesce({self.seconds(column)} >= {seconds}, true)"

    def same(self, column: Column, left: str, right: str) -> str:
        return f"{left} IS {right} COLLATE BINARY"

    def row_bytes(self, columns: Sequence[Column]) -> str:
        # Summed in brackets of 50, because an expression may be only 1,000 deep.
        sizes = [f"coalesce(length(CAST({column.sql} AS BLOB)), 0) + 1" for column in columns]
        return " + ".join(f"({' + '.join(sizes[i : i + 50])})" for i in range(0, len(sizes), 50))

    def random_share(self) -> str:
        return "(random() / 18446744073709551616.0 + 0.5)"

    def prepare_for_checks(self, engine: sa.Engine, schema: str | None) -> None:
        @sa.event.listens_for(engine, "begin")
        def _(connection: sa.Connection) -> None:
            connection.connection.cursor().execute(f"PRAGMA busy_timeout = {int(self.lock_timeout * 1000)}")


def _readable(column: Column) -> str:
    name = column.sql
    if column.family == "other":
        return f"CASE WHEN {name} IS NOT NULL THEN 1 END"
    if column.family == "datetime":
        text, blob = f"coalesce(strftime('%s', {name}) + 0, {FAR_SECONDS})", str(FAR_SECONDS)
    elif column.family == "text":
        text, blob = f"substr({name}, 1, {MAX_CELL_LENGTH + 1})", f"hex(zeroblob({MAX_CELL_LENGTH}))"
    else:
        text = blob = "9e999"
    return f"CASE typeof({name}) WHEN 'text' THEN {text} WHEN 'blob' THEN {blob} ELSE {name} END"


def _series(column: Column, values: Sequence[Any]) -> pd.Series:
    kinds = set(map(type, values)) - {type(None)}
    if column.family == "datetime":
        return as_datetimes(pd.Series(values, dtype="float64"))
    if column.family == "text":
        return pd.Series(values, dtype="str" if kinds <= {str} else object)
    if kinds <= {int} and (kinds or column.family != "number"):
        return pa.array(values, pa.int64()).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return pd.Series(values, dtype="float64")
