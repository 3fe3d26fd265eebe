"""A column's distribution in one run, small enough to keep for every run."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from pydantic import BaseModel

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.features.values import as_numbers, as_seconds, as_text

_LEVELS = np.linspace(0, 1, 101)
_TOP = 200
_OVERFLOWS = 1e150  # when it is squared
_CALENDAR = r"(?i)(.*_)?(year|quarter|month|week|day|weekday|dow|hour)"
MIN_VALUES = 20


class Profile(BaseModel):
    values: int  # in the sample
    quantiles: list[float] = []
    dates: list[float] = []  # the quantiles of a date, in seconds. They move by nature, and no alert reads them.
    mean: float | None = None
    deviation: float | None = None
    shares: dict[str, float] = {}  # of the commonest values
    steady: bool = True  # false for the calendar and for what the run is sliced by, which move by nature
    proven: bool = True  # false for ids and the like, which are compared only once they have been seen to keep still

    @classmethod
    def of(cls, column: pd.Series, role: Role, sliced: bool) -> "Profile":
        """`sliced`: the run's condition names the column."""
        profile = cls(
            values=int(column.count()), steady=not sliced and not _is_calendar(column), proven=not role.factual
        )
        if role.kind == "datetime":
            profile.dates = _quantiles(as_seconds(column))
        if role.kind == "datetime" or not profile.values:
            return profile
        if role.kind == "numeric" or (is_numeric_dtype(column) and not is_bool_dtype(column)):
            numbers = as_numbers(column)
            profile.quantiles = _quantiles(numbers)
            if len(usual := numbers[~np.isin(numbers, role.markers) & (np.abs(numbers) < _OVERFLOWS)]):
                profile.mean, profile.deviation = float(usual.mean()), float(usual.std())
        # Identifiers and free text have no distribution to speak of, and are not to be copied about.
        if role.kind == "categorical" or (role.kind == "unused" and column.nunique() <= _TOP // 10):
            shares = column.value_counts(normalize=True).head(_TOP)
            profile.shares = (
                shares.set_axis(list(map(as_text, shares.index)))
                .groupby(level=0, sort=False)
                .sum()
                .astype(float)
                .to_dict()
            )
        return profile

    def distance(self, other: "Profile") -> tuple[float, float]:
        """The share of values that would have to move (0 to 1), and how much of that sampling could explain."""
        sampling = np.sqrt(1 / self.values + 1 / other.values)
        if self.shares and other.shares:
            # Only common values count one by one: in a long tail, two samples never agree.
            common = [
                k for k in self.shares | other.shares if max(self.shares.get(k, 0), other.shares.get(k, 0)) > 0.01
            ]
            ours, theirs = (np.array([profile.shares.get(k, 0) for k in common]) for profile in (self, other))
            moved = (np.abs(ours - theirs).sum() + abs(ours.sum() - theirs.sum())) / 2
            return float(moved), float((1.8 + 0.4 * np.sqrt((ours + theirs) / 2).sum()) * sampling)
        if self.quantiles and other.quantiles:
            points = self.quantiles + other.quantiles
            ours, theirs = (np.searchsorted(p.quantiles, points, side="right") / len(_LEVELS) for p in (self, other))
            return float(np.abs(ours - theirs).max()), float(2.5 * sampling)
        return float(bool(self.quantiles) != bool(other.quantiles)), 0.0

    def factor(self, other: "Profile") -> float:
        """How many times larger these numbers are, if all have grown alike as they do with a change of unit; else 1."""
        sizes = [np.abs([q for q in profile.quantiles[1:-1] if q]) for profile in (self, other)]
        if min(map(len, sizes)) < 5:
            return 1.0
        ratios = np.divide(*(np.quantile(size, [0.25, 0.5, 0.75]) for size in sizes))
        return float(ratios[1]) if ratios.max() < 3 * ratios.min() else 1.0


def _quantiles(numbers: Array) -> list[float]:
    numbers = numbers[~np.isnan(numbers)]
    return np.quantile(numbers, _LEVELS, method="inverted_cdf").tolist() if len(numbers) else []


def _is_calendar(column: pd.Series) -> bool:
    name = str(column.name).lower()
    if not re.fullmatch(_CALENDAR, name) or "per_" in name:
        return False
    numbers = pd.Series(as_numbers(column)).dropna()
    return bool(((numbers % 1 == 0) & ((numbers <= 366) | numbers.between(1900, 299_912))).all())
