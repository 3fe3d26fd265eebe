"""A dry run: what would happen, found by reading alone."""

from typing import Any

from aimnet_airflow.model.applicability import blocked, find_gates
from aimnet_airflow.model.sampling import sample_size
from aimnet_airflow.settings import Settings
from aimnet_airflow.shadow.layout import read_layout, shadow_columns
from aimnet_airflow.state.books import Books
from aimnet_airflow.state.record import Record
from aimnet_airflow.steps.planning import plan_columns
from aimnet_airflow.steps.preflight import inspect
from aimnet_airflow.steps.reading import model_columns, pop_flags, roles_of
from aimnet_airflow.steps.selection import count_gaps, flags, selection
from aimnet_airflow.warehouse.base import Warehouse

_ROW_OVERHEAD = 36  # the row number or run id, its index entry and the row's pointer
_GAP_BYTES = 44  # an estimate with its companions


def preview(warehouse: Warehouse, table: str, settings: Settings) -> tuple[Record, dict[str, Any]]:
    """Each column's role, and what the run would create."""
    record = inspect(warehouse, table, settings)
    rows = f"({selection(warehouse, record, record.settings.where)}) AS selected"
    count_gaps(warehouse, record, rows)
    share = sample_size(len(record.source.columns)) / max(record.rows, 1)
    sampled = f"FROM {rows} WHERE {warehouse.random_share()} < {share}"
    sample = warehouse.read([*model_columns(record), *flags(record)], sampled)
    applies = pop_flags(record, sample)
    books, roles = Books(warehouse, settings.state_schema), roles_of(record, sample)
    layout = read_layout(books, record)
    plan_columns(warehouse, record, layout, roles)
    for name, gates in find_gates(sample, roles, [n for n in record.filling if not record.extrapolates(n)]).items():
        record.columns[str(name)].absent_by = [str(gate.by) for gate in gates]
        applies[str(name)] = ~blocked(gates, sample)
    fillable = {name: record.columns[name].gaps for name in record.filling}
    for name in fillable.keys() & applies.keys():
        if (gaps := sample[name].isna().to_numpy()).any():
            fillable[name] = round(fillable[name] * applies[name][gaps].mean())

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
