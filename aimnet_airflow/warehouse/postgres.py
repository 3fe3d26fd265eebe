"""PostgreSQL, through psycopg2 or psycopg 3."""

import io
import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from psycopg2 import errorcodes
from pyarrow import csv

from aimnet_airflow.errors import AimNetError, SettingsError, TransientError, WarehouseError
from aimnet_airflow.model.features.values import MAX_CELL_LENGTH
from aimnet_airflow.names import derive_name
from aimnet_airflow.warehouse import postgres_catalogue as catalogue
from aimnet_airflow.warehouse.base import (
    MOMENT,
    NUMBER,
    Column,
    Description,
    Table,
    Warehouse,
    as_datetimes,
    literal,
    quote,
)

_ARROW = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "text": pa.string(),
    "boolean": pa.bool_(),
    "datetime": pa.float64(),
    "other": pa.bool_(),
}
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
# Classes of SQLSTATE: https://www.postgresql.org/docs/current/errcodes-appendix.html
_TRANSIENT = ("08", "40", "53", "55P03", "57", "58")
_NAMES_ONLY = (*_TRANSIENT, "0A", "25", "28", "2B", "3D", "3F", "42", "54", "55")
_LOGIN_FAULT = r"authentication|does not exist|pg_hba|denied|not permitted|password|invalid|not support SSL|certificate"
_REMEDIES = {
    "42501": "Grant it to the connection's role; docs/warehouses.md lists what is needed.",
    "25006": "Connect to a server and role that can write.",
    "55P03": "Another transaction holds the table. Try again, or raise `lock_timeout_seconds`.",
}


class Postgres(Warehouse):
    max_columns = 1_600
    row_id = "ctid"
    estimate_type = "text"
    scratch = "UNLOGGED"

    def _begin(self, connection: sa.Connection, writing: bool) -> None:
        # All local, so that nothing outlives the transaction behind a connection pooler. The last setting makes
        # the server notice a killed client and let go of its locks.
        connection.exec_driver_sql(
            f"""SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            SET LOCAL lock_timeout = {int(self.lock_timeout * 1000)};
            SET LOCAL standard_conforming_strings = on;
            SET LOCAL extra_float_digits = 3;
            SET LOCAL jit = off;
            SELECT set_config(name, '1s', true) FROM (VALUES ('client_connection_check_interval')) AS wanted (name)
            WHERE current_setting(name, true) IS NOT NULL AND version() ~ 'linux'"""
        )

    def _lock(self, name: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))", name=f"aimnet {name}")

    def _interrupt(self, connection: Any) -> None:
        connection.cancel()

    def translate(self, error: BaseException) -> AimNetError:
        diagnostic = getattr(error, "diag", None)
        state = getattr(diagnostic, "sqlstate", None)
        if not state:
            text = " ".join(str(error).strip().splitlines()[:1])
            if type(error).__name__ == "ProgrammingError" or re.search(_LOGIN_FAULT, text):
                return SettingsError(f"PostgreSQL refused the connection: {text}. Check the connection's settings.")
            return TransientError(f"No connection to PostgreSQL: {text}. Check that the server is up and try again.")
        text = getattr(diagnostic, "message_primary", "")
        if not state.startswith(_NAMES_ONLY):
            name = errorcodes.lookup(state) if state in vars(errorcodes).values() else "an error"
            text = f"{name.lower().replace('_', ' ')} (its message may quote a cell, so see the server's log)"
        elif state in ("0A000", "2BP01", "42703"):
            notes = getattr(diagnostic, "message_detail", None) or getattr(diagnostic, "message_hint", None)
            text += f" ({'; '.join(notes.rstrip('.').splitlines())})" if notes else ""
        kind = TransientError if state.startswith(_TRANSIENT) else WarehouseError
        return kind(f"PostgreSQL says: {text} [{state}]. {_REMEDIES.get(state, '')}".strip())

    def tables(self) -> list[Table]:
        return [Table(*row) for row in self.query(catalogue.TABLES)]

    def exists(self, table: Table) -> bool:
        return bool(self.query(catalogue.OID, schema=table.schema, name=table.name))

    def describe(self, table: Table) -> Description:
        return catalogue.describe(self, table)

    def shadow_of(self, source: Table) -> Table:
        return Table(derive_name(source.schema or "", "_shadow"), source.name)

    def state_table(self, state_schema: str, name: str) -> Table:
        return Table(state_schema, name)

    def check_can_create(self, schema: str | None) -> None:
        role, database, in_schema, in_database = self.query(catalogue.CAN_CREATE, schema=schema)[0]
        name, role = quote(schema or ""), quote(role)
        if in_schema is False:
            raise SettingsError(
                f"Role {role} may not create tables in schema {name}. "
                f"Have its owner run: GRANT USAGE, CREATE ON SCHEMA {name} TO {role};"
            )
        if in_schema is None and not in_database:
            raise SettingsError(
                f"Schema {name} does not exist, and role {role} lacks the privilege to create it in {quote(database)}. "
                f"Have an administrator run: CREATE SCHEMA {name} AUTHORIZATION {role};"
            )

    def ensure_schema(self, schema: str | None) -> None:
        with self.transaction(lock=f"schema {schema}"):
            # IF NOT EXISTS would need CREATE on the database even when the schema is there.
            if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = :schema", schema=schema):
                self.execute(f"CREATE SCHEMA {quote(schema or '')}")
                for (grantee,) in self.query(catalogue.SCHEMA_GRANTEES, schema=schema):
                    self.execute(f"REVOKE ALL ON SCHEMA {quote(schema or '')} FROM {grantee}")

    def make_private(self, table: Table) -> None:
        for relation, grantee in self.query(catalogue.TABLE_GRANTEES, table=table.sql):
            self.execute(f"REVOKE ALL ON {relation} FROM {grantee}")

    def create_numbered(self, table: Table, row: str, columns: Sequence[Column], select: str) -> int:
        numbered = f"SELECT row_number() OVER () AS {quote(row)}, selected.* FROM ({select}) AS selected"
        rows = self.execute(f"CREATE UNLOGGED TABLE {table.sql} AS {numbered}").rowcount
        self.make_private(table)
        self.execute(f"ALTER TABLE {table.sql} ADD PRIMARY KEY ({quote(row)})")
        # The planner needs the row count, and has no use for the other columns' statistics.
        self.execute(f"ANALYZE {table.sql} ({quote(row)})")
        return rows

    def is_marker(self, column: Column, markers: Sequence[str]) -> str:
        lowered = ", ".join(f"lower({literal(marker)})" for marker in markers)
        tests = [f"lower(btrim({column.sql}::text, E' \\t\\r\\n\\u00a0')) IN ({lowered})"]
        if column.family in ("integer", "number"):
            numbers = filter(NUMBER.fullmatch, markers)
            tests += [f"{column.sql}::numeric = {number}" for number in numbers]
        if column.family == "datetime":
            tests += [f"{column.sql} = {literal(moment)}" for moment in filter(MOMENT.fullmatch, markers)]
        return " OR ".join(tests)

    def unless(self, column: Column, condition: str, other: str | None = None) -> str:
        return self.cast(f"CASE WHEN {condition} THEN {other or 'NULL'} ELSE {column.sql} END", column)

    def from_estimate(self, column: Column, estimate: str) -> str:
        return f"CAST({estimate}{'::numeric' if column.family in ('integer', 'number') else ''} AS {column.type})"

    def cast(self, expression: str, column: Column) -> str:
        return f"CAST({expression} AS {column.type}) {column.collation}"

    def read(self, columns: Sequence[Column], rest: str) -> pd.DataFrame:
        select = f"SELECT {', '.join(map(_readable, columns))} {rest}"
        buffer = io.BytesIO()
        self._copy(f"COPY ({select}) TO STDOUT (FORMAT csv, HEADER, ENCODING 'UTF8')", buffer, inward=False)
        keys = [str(i) for i in range(len(columns))]
        # pyarrow's defaults would turn '007' into 7, '' and 'NA' into NULL, and drop a row that is one NULL.
        table = csv.read_csv(
            pa.BufferReader(buffer.getbuffer()),
            csv.ReadOptions(column_names=keys, skip_rows_after_names=1, block_size=1 << 24, use_threads=False),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types={key: _ARROW[column.family] for key, column in zip(keys, columns, strict=True)},
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                true_values=["t"],
                false_values=["f"],
            ),
        )
        data = {}
        for column, values in zip(columns, table.columns, strict=True):
            if column.family == "number":
                values = pc.if_else(pc.is_nan(values), float("inf"), values)
            series = values.to_pandas(types_mapper=_NULLABLE.get)
            data[column.name] = as_datetimes(series) if column.family == "datetime" else series
        return pd.DataFrame(data)

    def write(self, table: Table, frame: pd.DataFrame) -> None:
        buffer = io.BytesIO()
        csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), buffer, csv.WriteOptions(include_header=False))
        buffer.seek(0)
        self._copy(f"COPY {table.sql} FROM STDIN (FORMAT csv, ENCODING 'UTF8')", buffer, inward=True)

    def _copy(self, statement: str, buffer: io.BytesIO, inward: bool) -> None:
        with self.transaction() as connection:
            cursor: Any = connection.connection.cursor()
            if hasattr(cursor, "copy_expert"):
                cursor.copy_expert(statement, buffer, size=1 << 20)
                return
            with cursor.copy(statement) as copy:
                if inward:
                    copy.write(buffer.getbuffer())
                else:
                    buffer.writelines(copy)

    def retype(self, table: Table, column: Column) -> None:
        self.execute(f"ALTER TABLE {table.sql} ALTER {column.sql} TYPE {column.type} {column.collation} USING NULL")

    def comment(self, table: Table, column: str, text: str) -> None:
        self.execute(f"COMMENT ON COLUMN {table.sql}.{quote(column)} IS {literal(text)}")

    def seconds(self, column: Column) -> str | None:
        return _readable(column) if column.family in ("datetime", "integer", "number") else None

    def since(self, column: Column, seconds: float) -> str:
        if column.family != "datetime":
            return f"{column.sql} >= {math.floor(seconds)}"
        zone = "" if "with time zone" in column.type else "AT TIME ZONE 'UTC'"
        return f"{column.sql} >= (to_timestamp({max(seconds, 0)}) {zone})"

    def same(self, column: Column, left: str, right: str) -> str:
        # json and the geometric types have no equality, and citext and some collations have a loose one.
        exact = '::text COLLATE "C"' if column.family in ("other", "text") else ""
        return f"{left}{exact} IS NOT DISTINCT FROM {right}{exact}"

    def row_bytes(self, columns: Sequence[Column]) -> str:
        return f"pg_column_size(ROW({', '.join(column.sql for column in columns)}))"

    def random_share(self) -> str:
        return "random()"

    def prepare_for_checks(self, engine: sa.Engine, schema: str | None) -> None:
        # psycopg 3 would cast each text to varchar, which compares with neither an enum nor a date.
        engine.dialect.bind_typing = sa.engine.BindTyping.NONE
        engine.dialect._bind_typing_render_casts = False
        # GX cannot name a mixed-case schema. Ours goes last, so that a user's query finds the user's tables.
        theirs = "nullif(nullif(current_setting('search_path'), ''), '\"\"')"
        path = f"concat_ws(', ', {theirs}, {literal(quote(schema or ''))})"

        @sa.event.listens_for(engine, "begin")
        def _(connection: sa.Connection) -> None:
            cursor = connection.connection.cursor()
            cursor.execute(f"SET LOCAL lock_timeout = {int(self.lock_timeout * 1000)}; SET LOCAL jit = off")
            cursor.execute(f"SELECT set_config('search_path', {path}, true)")


def _readable(column: Column) -> str:
    if column.family == "text":
        return f"left({column.sql}::text, {MAX_CELL_LENGTH + 1})"
    if column.family == "datetime":
        return f"date_part('epoch', {column.sql})"
    if column.family == "other":
        # IS NOT NULL would be false for a composite value with one NULL field.
        return f"CASE WHEN num_nonnulls({column.sql}) = 1 THEN true END"
    return f"{column.sql}::numeric" if column.type == "money" else column.sql
