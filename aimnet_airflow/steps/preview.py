"""A dry run: what would happen, found by reading alone."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from aimnet_airflow.errors import DamagedModelError
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.features.encoding import Encoding
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.features.sampling import sample_size
from aimnet_airflow.model.features.tolerances import set_tolerances
from aimnet_airflow.model.missingness.null_rules import NullRules
from aimnet_airflow.model.missingness.verdicts import verdicts
from aimnet_airflow.settings import Settings
from aimnet_airflow.shadow.layout import read_layout, shadow_columns
from aimnet_airflow.state.books import Books
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import Record
from aimnet_airflow.steps.nulls import judge_nulls, report_rules, with_earlier_rules
from aimnet_airflow.steps.planning import plan_columns
from aimnet_airflow.steps.preflight import inspect
from aimnet_airflow.steps.reading import model_columns, pop_flags, roles_of
from aimnet_airflow.steps.selection import count_gaps, flags, selection
from aimnet_airflow.steps.staleness import why_unusable
from aimnet_airflow.warehouse.base import Warehouse

_ROW_OVERHEAD = 36  # the row number or run id, its index entry and the row's pointer
_GAP_BYTES = 44  # an estimate with its companions


def look_ahead(
    warehouse: Warehouse, table: str, settings: Settings
) -> tuple[Record, pd.DataFrame, dict[Label, Role], NullRules]:
    """A sample, its columns' roles and its rules about NULLs. The record counts the NULLs that would be left alone."""
    record = inspect(warehouse, table, settings)
    count_gaps(warehouse, record, rows := _rows(warehouse, record))
    share = sample_size(len(record.source.columns)) / max(record.rows, 1)
    sample = warehouse.read(
        [*model_columns(record), *flags(record)], f"FROM {rows} WHERE {warehouse.random_share()} < {share}"
    )
    applies, roles = pop_flags(record, sample), roles_of(record, sample)
    books = Books(warehouse, settings.state_schema)
    rules = with_earlier_rules(
        judge_nulls(books, record, sample, roles), _stored_rules(books, record), sample, only_blocks=False
    )
    report_rules(record, rules)
    for name, report in record.columns.items():
        if (roles[name].fill or roles[name].named) and (nulls := sample[name].isna().to_numpy()).any():
            facts, doubtful = verdicts(rules, name, record.options, sample)
            left = {"not_applicable": facts | ~applies.get(name, np.True_), "needs_review": doubtful}
            report.withheld = {
                status: n for status, cells in left.items() if (n := round(report.gaps * cells[nulls].mean()))
            }
    return record, sample, roles, rules


def _stored_rules(books: Books, record: Record) -> NullRules:
    """Those of the model that a run would load, which may have seen what today's rows do not show."""
    models = Models(books, str(record.shadow))
    if books.exist() and (current := models.current()) and not why_unusable(current, record):
        with suppress(DamagedModelError):
            return models.load(current.version).null_rules_
    return {}


def _rows(warehouse: Warehouse, record: Record) -> str:
    return f"({selection(warehouse, record, record.settings.where)}) AS selected"


def preview(warehouse: Warehouse, table: str, settings: Settings) -> tuple[Record, dict[str, Any]]:
    """Each column's role, and what the run would create."""
    record, sample, roles, _ = look_ahead(warehouse, table, settings)
    books, rows = Books(warehouse, settings.state_schema), _rows(warehouse, record)
    layout, encoding = read_layout(books, record), Encoding.fit(sample, roles, record.settings.groups)
    set_tolerances(sample, encoding, None, record.settings)
    plan_columns(warehouse, record, layout, roles, encoding.with_row_tolerance)
    fillable = {
        name: max(record.columns[name].gaps - sum(record.columns[name].withheld.values()), 0) for name in record.filling
    }

    creates = [] if books.exist() else [f"table {table}" for table in books.tables()]
    if layout is None:
        creates.append(f"table {record.shadow}")
    present = warehouse.describe(record.shadow).names if layout else record.source.names
    creates += [f'column "{column.name}"' for column in shadow_columns(record) if column.name not in present]
    sizes = f"SELECT {warehouse.row_bytes(record.source.columns)} AS size FROM {rows} LIMIT 10000"
    copy = record.rows * (float(warehouse.value(f"SELECT avg(size) FROM ({sizes}) AS sizes") or 0) + _ROW_OVERHEAD)
    estimates = _GAP_BYTES * sum(record.columns[name].gaps for name in record.filling)
    # The snapshot and estimates last for the run; a replaced shadow holds its old rows too until they are vacuumed.
    disk = {"shadow": int(copy + estimates), "peak": int((copy + estimates) * (3 if layout else 2))}
    return record, {"fillable_gaps": fillable, "would_create": creates, "disk_bytes": disk}
