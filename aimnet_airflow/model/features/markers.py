"""Markers: values such as -999, which a source writes where it has no measurement."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.features.values import as_numbers

_MAX_MARKERS = 3  # at each end; surveys use 997, 998 and 999 for three kinds of no answer
_MIN_REPEATS = 3  # A value that is met less often is an outlier.
_MIN_OTHERS = 4  # Among fewer distinct values, none can be called far.
_MANY_OTHERS = 20  # A list of prices has wide steps too, so a value that is no usual marker needs this many others.
# How far a marker lies from the nearest other value, in ranges of the others.
_FAR_IF_CONVENTIONAL, _FAR = 0.75, 5
_ISOLATED = 5  # It is also this many times farther than the widest step among the others, unlike a long tail's end.
_CONVENTIONAL = re.compile(r"-?(9+[6-9]|9{2,}\.9+|9{2,}0+|7{2,}|8{2,}|3276[78]|65535|214748364[78])|-[1-9]|-10+")


def is_conventional(marker: float) -> bool:
    """A marker that many sources use says nothing about this table, and may be shown in a log."""
    return bool(_CONVENTIONAL.fullmatch(spelling(marker)))


def spelling(marker: float) -> str:
    return np.format_float_positional(marker, trim="-")


def find_markers(counts: pd.Series) -> list[float]:
    """The repeated values that lie far outside a column's others. `counts` is the column's `value_counts`."""
    numbers = as_numbers(counts.index.to_series())
    order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    values, repeats = numbers[order], counts.to_numpy()[order]
    splits = [(low, high) for low in range(_MAX_MARKERS + 1) for high in range(_MAX_MARKERS + 1) if low or high]
    # The most markers first, because -999 is not far from -998.
    for low, high in sorted(splits, key=sum, reverse=True):
        inner = slice(low, len(values) - high)
        ends = [*range(low), *range(len(values) - high, len(values))]
        if len(values) - len(ends) < _MIN_OTHERS or repeats[ends].min() < _MIN_REPEATS:
            continue
        if all(_is_marker(values[i], repeats[i], values[inner], repeats[inner]) for i in ends):
            return values[ends].tolist()
    return []


def _is_marker(value: float, count: int, others: Array, counts: Array) -> bool:
    if value == 0:  # Zero is far from every payout, and is a real one.
        return False
    distance, width = max(others[0] - value, value - others[-1]), others[-1] - others[0]
    conventional = is_conventional(value)
    if conventional and value < 0 <= others[0] and len(others) >= _MANY_OTHERS:
        # -1 among ages is not far, but it has the wrong sign and is commoner than the column's smallest value.
        return bool(others[0] > 0 or count > 2 * counts[0])
    if distance < _ISOLATED * np.diff(others).max():
        return False
    return bool(
        distance > _FAR_IF_CONVENTIONAL * width
        if conventional
        else distance > _FAR * width and len(others) >= _MANY_OTHERS
    )


def without_markers(frame: pd.DataFrame, markers: Mapping[Label, list[float]]) -> pd.DataFrame:
    """The frame as the model reads it, with NULL in place of each marker."""
    frame = frame.copy(deep=False)
    for name, values in markers.items():
        frame[name] = frame[name].mask(np.isin(as_numbers(frame[name]), values))
    return frame
