"""The shadow's name and columns, and keeping them in step with the source."""

import logging
from collections.abc import Callable, Collection, Iterable

import sqlalchemy as sa
from pydantic import BaseModel

from aimnet_airflow.errors import AimNetError, LimitError, SettingsError, WarehouseError
from aimnet_airflow.names import MAX_NAME_BYTES, derive_name, split_name
from aimnet_airflow.state.books import Books
from aimnet_airflow.state.record import Record
from aimnet_airflow.state.run import ROW_SQL
from aimnet_airflow.warehouse.base import Column, Table, Warehouse, quote
from aimnet_airflow.warehouse.lookup import RUN_COLUMN, is_shadow

log = logging.getLogger(__name__)

COMPANIONS = {
    "status": (
        "text",
        "NULL if {} was observed; else imputed, repaired, or why it stays NULL: not_applicable (a fact), "
        "needs_review (it may be one), low_confidence or rejected.",
    ),
    "confidence": (
        "double precision",
        "The probability that the estimate of {} is right: exactly, or for a number within its tolerance.",
    ),
    "low": ("double precision", "The lower end of a 90% interval for {}."),
    "high": ("double precision", "The upper end of a 90% interval for {}."),
    "tolerance": ("double precision", "How near the truth this row's estimate of {} counts as right."),
    "original": ("", "The source's value of {}, where it was replaced."),  # It has the column's own type.
}


class Basis(BaseModel):
    """What the shadow's rows were made with, and so where an incremental run can start."""

    digest: str  # of the schema and settings
    model_version: int | None
    filled: bool  # false if no row has needed a model
    watermark: float | None  # the latest `updated_at` seen
    gappy: list[str]


class Layout(BaseModel):
    """What we put into a shadow. Columns that a user added are not here, and are left alone."""

    columns: list[str] = []
    companions: dict[str, dict[str, str]] = {}
    partial: list[str] = []  # columns that a slice added, which older rows lack
    index: str | None = None
    basis: Basis | None = None


def shadow_name(warehouse: Warehouse, source: Table, typed: str | None) -> Table:
    default = warehouse.shadow_of(source)
    if typed is None:
        return default
    *schema, name = parts = split_name(typed)
    if len(schema) > 1 or (default.schema and any(len(part.encode()) > MAX_NAME_BYTES for part in parts)):
        raise SettingsError(f"`shadow_table`: give `table` or `schema.table`, each at most {MAX_NAME_BYTES} bytes.")
    # Unquoted, the name means what it would in SQL, where it is folded to lower case.
    fold = str if '"' in typed or not default.schema else str.lower
    return Table(fold(schema[0]) if schema else default.schema, fold(name))


def read_layout(books: Books, record: Record) -> Layout | None:
    """The layout of the shadow, or None if there is no shadow yet. Raises if the table there is not this source's."""
    warehouse, shadow, source = books.warehouse, record.shadow, record.source.table
    if not warehouse.exists(shadow):
        return None
    ours = books.shadows.select().where(books.shadows.c.shadow == str(shadow))
    entry = next(iter(warehouse.query(ours)), None) if books.exist() else None
    if entry is None or not is_shadow(warehouse, shadow):
        raise SettingsError(
            f'{shadow} exists, and the bookkeeping in "{books.state_schema}" does not show it as ours, so it is left '
            "alone. Set `shadow_table` to another name, or drop that table."
        )
    if entry.source != str(source):
        raise SettingsError(
            f"{shadow} is the shadow of {entry.source}, not {source}. Set another `shadow_table`, or drop it."
        )
    return Layout.model_validate(entry.layout)


def name_companions(warehouse: Warehouse, record: Record, layout: Layout | None, wanted: dict[str, list[str]]) -> None:
    """Give each column the names of these companions, keeping those that it already has."""
    known = layout.companions if layout else {}
    taken = {*record.source.names, *(name for parts in known.values() for name in parts.values())}
    for column, names in known.items():
        for clash in set(names.values()) & set(record.source.names):
            raise SettingsError(
                f'The source now has a column "{clash}", the name of a companion of "{column}" in {record.shadow}. '
                "Rename the column, or drop the shadow so that it is built again."
            )
    for report in record.columns.values():
        report.companions = {}
    for column, parts in wanted.items():
        names = dict(known.get(column, {}))
        for part in parts:
            taken.add(names.setdefault(part, derive_name(column, f"__{part}", taken)))
        record.columns[column].companions = {part: names[part] for part in parts}
    if len(taken) + 1 > warehouse.max_columns:
        raise LimitError(
            f"With its companions the shadow would have {len(taken) + 1:,} columns; the limit is "
            f"{warehouse.max_columns:,}. List in `columns` the ones to fill."
        )


def shadow_columns(record: Record) -> list[Column]:
    """The columns that the run writes, but for the run id."""
    companions = [
        Column(name, COMPANIONS[part][0] or column.type)
        for column in record.source.columns
        for part, name in record.columns[column.name].companions.items()
    ]
    return [*record.source.columns, *companions]


def as_observed(warehouse: Warehouse, record: Record, layout: Layout, present: Collection[str]) -> str:
    """The shadow as its source was: a condition must see the gap, not the estimate that took its place."""
    columns = [f"{warehouse.row_id} AS {ROW_SQL}", quote(RUN_COLUMN)]
    for column in filter(lambda column: column.name in present, record.source.columns):
        value, parts = column.sql, {part: quote(name) for part, name in layout.companions.get(column.name, {}).items()}
        if parts:
            value = warehouse.unless(column, f"{parts['status']} IS NOT NULL", parts.get("original"))
        columns.append(f"{value} AS {column.sql}")
    return f"SELECT {', '.join(columns)} FROM {record.shadow.sql}"


def align(books: Books, record: Record, whole: bool) -> Layout:
    """Create the shadow, or alter it to match the run. `whole`: all its rows are about to be replaced."""
    warehouse, shadow = books.warehouse, record.shadow
    wanted = [*shadow_columns(record), Column(RUN_COLUMN, "bigint")]
    old = read_layout(books, record)
    layout = old.model_copy(deep=True) if old else Layout()
    index = derive_name(f"{shadow.name}({', '.join(record.key)})", " by aimnet") if record.key else None
    if layout.index and layout.index != index:
        warehouse.execute(f"DROP INDEX IF EXISTS {Table(shadow.schema, layout.index).sql}")
    if old is None:
        warehouse.ensure_schema(shadow.schema)
        warehouse.execute(f"CREATE TABLE {shadow.sql} ({', '.join(column.definition for column in wanted)})")
        if len(split_name(record.settings.shadow_table or "_")) == 1:
            warehouse.make_private(shadow)  # In a schema that the user named, their default grants stand.
    else:
        _alter(warehouse, record, layout, wanted, whole)
    for column, report in record.columns.items():
        for part, name in report.companions.items():
            if layout.companions.setdefault(column, {}).get(part) != name:
                layout.companions[column][part] = name
                warehouse.comment(shadow, name, COMPANIONS[part][1].format(column))
    layout.columns = list(dict.fromkeys(layout.columns + record.source.names))
    layout.index = index
    return layout


def _alter(warehouse: Warehouse, record: Record, layout: Layout, wanted: list[Column], whole: bool) -> None:
    shadow = record.shadow
    present = {column.name: column for column in warehouse.describe(shadow).columns}
    if not whole:
        refuse_retyped(record, present.values())
    # A slice keeps a dropped column: the other slices still have values in it.
    for name in [name for name in layout.columns if whole and name not in record.source.names]:
        layout.columns.remove(name)
        for gone in {name, *layout.companions.pop(name, {}).values()} & set(present):
            _change(
                shadow,
                name,
                "dropped",
                warehouse.execute,
                f"ALTER TABLE {shadow.sql} DROP COLUMN {present.pop(gone).sql}",
            )
    layout.partial = [] if whole else layout.partial + [name for name in record.source.names if name not in present]
    for column in wanted:
        if column.name not in present:
            warehouse.execute(f"ALTER TABLE {shadow.sql} ADD COLUMN {column.definition}")
        elif present[column.name].definition.lower() != column.definition.lower():
            if layout.index:
                warehouse.execute(f"DROP INDEX IF EXISTS {Table(shadow.schema, layout.index).sql}")
            _change(shadow, column.name, f"changed to {column.type}", warehouse.retype, shadow, column)


def refuse_retyped(record: Record, present: Iterable[Column]) -> None:
    """A column's type cannot change under rows that the run does not replace."""
    now = {column.name: column for column in record.source.columns}
    for old in present:
        if (new := now.get(old.name, old)).definition.lower() != old.definition.lower():
            raise AimNetError(
                f'Column "{new.name}" is now {new.type}, and {old.type} in {record.shadow}, which holds other '
                "slices too. Change its type there yourself, or run once without `where`."
            )


def _change(shadow: Table, column: str, how: str, action: Callable[..., object], *args: object) -> None:
    log.info('Column "%s" was %s in the source, and %s follows.', column, how, shadow)
    try:
        action(*args)
    except WarehouseError as error:
        raise WarehouseError(
            f'Column "{column}" was {how} in the source, and {shadow} cannot follow. {error} '
            "Drop the view that uses the column, run again, then create the view again."
        ) from None


def save_layout(books: Books, record: Record, layout: Layout) -> None:
    shadows, values = books.shadows, {"source": str(record.source.table), "layout": layout.model_dump()}
    this: sa.ColumnElement[bool] = shadows.c.shadow == str(record.shadow)
    if not books.warehouse.execute(shadows.update().where(this).values(**values)).rowcount:
        books.warehouse.execute(shadows.insert().values(shadow=str(record.shadow), **values))
