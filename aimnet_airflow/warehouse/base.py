"""What a run needs from a database."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import pandas as pd
import sqlalchemy as sa

from aimnet_airflow.errors import AimNetError

Family = Literal["integer", "number", "text", "boolean", "datetime", "other"]
NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
MOMENT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:.+Z-]+)?")
FAR_SECONDS = 1e11  # Stands for a date that is present but no real moment, such as `infinity`.


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class Table:
    schema: str | None
    name: str

    @property
    def sql(self) -> str:
        return ".".join(quote(part) for part in (self.schema, self.name) if part)

    def __str__(self) -> str:
        """As a person would type it: quoted only where needed."""
        parts = (part for part in (self.schema, self.name) if part)
        return ".".join(part if part.isidentifier() and part == part.lower() else quote(part) for part in parts)


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # as it is declared
    family: Family = "other"
    collation: str = ""  # a COLLATE clause, if it is not the default
    limits: tuple[str, ...] = ()  # conditions on `value`, an estimate as it is stored, that the type imposes

    @property
    def sql(self) -> str:
        return quote(self.name)

    @property
    def definition(self) -> str:
        return f"{self.sql} {self.type} {self.collation}"


@dataclass
class Description:
    """A table or view, as the catalogue has it."""

    table: Table
    columns: list[Column]
    primary_key: list[str] = field(default_factory=list)
    identifiers: list[str] = field(default_factory=list)  # in a primary, unique or foreign key
    checks: list[tuple[str, list[str]]] = field(default_factory=list)  # each condition, and the columns that it reads
    row_security: bool = False
    partition: bool = False  # its rows are also those of a parent table

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column(self, name: str) -> Column:
        return self.columns[self.names.index(name)]


class Warehouse(ABC):
    """One database, used by one thread. A statement outside `transaction()` gets a transaction of its own."""

    max_columns: ClassVar[int]
    row_id: ClassVar[str]  # names a stored row for the length of a statement
    estimate_type: ClassVar[str]  # holds an estimate of any column
    scratch: ClassVar[str] = ""  # qualifies a table that need not survive a crash

    def __init__(self, drivername: str, connect: Callable[[], Any]) -> None:
        self.url = f"{drivername}://"  # Credentials stay inside `connect`.
        self.lock_timeout = 120.0
        self._open = connect
        self._opened: list[Any] = []
        self._current: sa.Connection | None = None
        self.engine = sa.create_engine(self.url, creator=self.connect, poolclass=sa.QueuePool, hide_parameters=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()
        for connection in self._opened:
            connection.close()

    def connect(self) -> Any:
        """A new driver connection, which `cancel` reaches."""
        self._opened.append(self._open())
        return self._opened[-1]

    def cancel(self) -> None:
        """Stop the statements in progress."""
        for connection in self._opened:
            with suppress(self.engine.dialect.loaded_dbapi.Error):
                self._interrupt(connection)

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[sa.Connection]:
        """Transactions with the same `lock` run one after another. Nested ones join the outermost."""
        try:
            with ExitStack() as outermost:
                if self._current is None:
                    outermost.callback(setattr, self, "_current", None)
                    self._current = outermost.enter_context(self.engine.begin())
                    self._begin(self._current, writing=lock is not None)
                if lock:
                    self._lock(lock)
                yield self._current
        except (sa.exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            raise self.translate(getattr(error, "orig", error)) from None

    def query(self, statement: str | sa.Executable, **parameters: Any) -> Sequence[Any]:
        """Rows. With `parameters`, the text is one of our own and binds them as `:name`."""
        with self.transaction():
            return self.execute(statement, **parameters).all()

    def value(self, statement: str | sa.Executable, **parameters: Any) -> Any:
        """The first value of the first row, or None."""
        return next((row[0] for row in self.query(statement, **parameters)), None)

    def execute(self, statement: str | sa.Executable, **parameters: Any) -> sa.CursorResult[Any]:
        with self.transaction() as connection:
            if not isinstance(statement, str):
                return connection.execute(statement)
            if parameters:
                return connection.execute(sa.text(statement), parameters)
            # Sent as it is, so that a % or a colon in a user's name or condition stays text.
            return connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def create_scratch(self, table: Table, definitions: Sequence[str]) -> None:
        self.execute(f"CREATE {self.scratch} TABLE {table.sql} ({', '.join(definitions)})")
        self.make_private(table)

    def create_view(self, view: Table, select: str) -> None:
        self.execute(f"CREATE VIEW {view.sql} AS {select}")
        self.make_private(view)

    def create_index(self, table: Table, name: str, columns: Sequence[str]) -> None:
        self.execute(f"CREATE INDEX IF NOT EXISTS {quote(name)} ON {table.sql} ({', '.join(map(quote, columns))})")

    @abstractmethod
    def _begin(self, connection: sa.Connection, writing: bool) -> None: ...

    @abstractmethod
    def _lock(self, name: str) -> None: ...

    @abstractmethod
    def _interrupt(self, connection: Any) -> None: ...

    @abstractmethod
    def translate(self, error: BaseException) -> AimNetError:
        """A driver's error as one of ours, with no cell value or password in it."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """Every table and view outside the system's own."""

    @abstractmethod
    def exists(self, table: Table) -> bool: ...

    @abstractmethod
    def describe(self, table: Table) -> Description: ...

    @abstractmethod
    def shadow_of(self, source: Table) -> Table:
        """The default name of the source's shadow."""

    @abstractmethod
    def state_table(self, state_schema: str, name: str) -> Table: ...

    @abstractmethod
    def check_can_create(self, schema: str | None) -> None:
        """Raise, with the grant to ask for, unless we may create tables there."""

    @abstractmethod
    def ensure_schema(self, schema: str | None) -> None:
        """Create the schema, closed to other roles, if it is missing."""

    @abstractmethod
    def make_private(self, table: Table) -> None:
        """Take back what the database granted on a new table by default."""

    @abstractmethod
    def create_numbered(self, table: Table, row: str, columns: Sequence[Column], select: str) -> int:
        """Copy `select` into a scratch table whose indexed column `row` counts from 1. Returns the rows copied."""

    @abstractmethod
    def is_marker(self, column: Column, markers: Sequence[str]) -> str:
        """The condition that a cell's trimmed, lower-case text is a marker, or that its number or moment equals one."""

    @abstractmethod
    def unless(self, column: Column, condition: str, other: str | None = None) -> str:
        """The column; but where the condition holds, NULL or the column `other`. It compares as the column does."""

    @abstractmethod
    def from_estimate(self, column: Column, estimate: str) -> str:
        """An expression of `estimate_type` as a value for the column."""

    @abstractmethod
    def cast(self, expression: str, column: Column) -> str:
        """An expression over the column, with the column's exact type again."""

    @abstractmethod
    def read(self, columns: Sequence[Column], rest: str) -> pd.DataFrame:
        """`SELECT columns <rest>`, as the model reads it.

        Only NULL becomes a gap: NaN, or text among numbers, arrives as infinity. Long text is cut just past the
        model's limit, and a column of family "other" only says where it is present.
        """

    @abstractmethod
    def write(self, table: Table, frame: pd.DataFrame) -> None:
        """Append the frame, whose columns are the table's, in order."""

    @abstractmethod
    def retype(self, table: Table, column: Column) -> None:
        """Give a column its new type. Its values may be lost."""

    @abstractmethod
    def comment(self, table: Table, column: str, text: str) -> None: ...

    @abstractmethod
    def seconds(self, column: Column) -> str | None:
        """An expression for a moment as seconds since 1970, or a number as it is. None for any other column."""

    @abstractmethod
    def since(self, column: Column, seconds: float) -> str:
        """The condition that `seconds(column)` is at least this, in a form that can use an index."""

    @abstractmethod
    def same(self, column: Column, left: str, right: str) -> str:
        """The condition that two values of the column's type are equal or both NULL."""

    @abstractmethod
    def row_bytes(self, columns: Sequence[Column]) -> str:
        """An expression for about the disk that these columns of one row take."""

    @abstractmethod
    def random_share(self) -> str:
        """An expression that is uniform between 0 and 1."""

    @abstractmethod
    def prepare_for_checks(self, engine: sa.Engine, schema: str | None) -> None:
        """Make the tables of `schema` reachable by their bare names on an engine of GX's."""


def as_datetimes(seconds: pd.Series) -> pd.Series:
    return pd.to_datetime(seconds.astype("float64").clip(-FAR_SECONDS, FAR_SECONDS).round().astype("Int64"), unit="s")
