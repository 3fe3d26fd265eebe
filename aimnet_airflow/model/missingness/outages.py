"""NULLs in a series: short holes are gaps, and those that begin or end every entity's rows are not."""

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.features.series import Series, runs_of

_SHORT_INSIDE, _SHORT_AT_END = 0.34, 0.25  # of the entity's rows
_MOST = 0.75


def holes(series: Series, nulls: Array) -> Array:
    """The NULLs that lie in a short run of them."""
    lengths, first, last, size = _runs(series, nulls)
    short = lengths <= np.where(first | last, _SHORT_AT_END, _SHORT_INSIDE) * size
    found = np.zeros(len(nulls), bool)
    found[series.order[nulls[series.order]]] = np.repeat(short, lengths)
    return found


def lie_at_ends(series: Series, nulls: Array) -> bool:
    """Whether most entities begin, or most end, with NULLs, and most NULLs lie there."""
    lengths, first, last, _ = _runs(series, nulls)
    n_entities = series.entities[-1] - series.entities[0] + 1
    common = [end for end in (first, last) if end.sum() >= _MOST * n_entities]
    return bool(common) and bool(lengths[np.any(common, 0)].sum() >= _MOST * lengths.sum())


def _runs(series: Series, nulls: Array) -> tuple[Array, Array, Array, Array]:
    """Each run's length, whether it begins or ends its entity's rows, and how many those are."""
    starts, lengths = runs_of(nulls[series.order], series.entities)
    begin, end = (np.searchsorted(series.entities, series.entities[starts], side) for side in ("left", "right"))
    return lengths, starts == begin, starts + lengths == end, end - begin
