"""What a numeric column's values look like: their spread, their precision and what is plausible."""

from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array

_MAX_DECIMALS = 10
_WILD = 20


@dataclass
class Scale:
    mean: float
    std: float
    low: float  # the observed range, without wild values
    high: float
    median: float
    bulk: float  # how far apart ordinary values lie; 0 if nearly all cells hold one of three values
    tolerance: float
    decimals: int | None
    support: Array | None  # the only values that occur, if the column keeps to a fixed list

    @classmethod
    def fit(cls, numbers: Array, continuous: bool) -> "Scale":
        seen = np.sort(numbers[~np.isnan(numbers)])
        seen = seen if len(seen) else np.zeros(1)
        # A value far outside the bulk would otherwise set the spread, and flatten every other row.
        trim = int(np.ceil(0.02 * len(seen))) if len(seen) > 10 else 0
        bottom, top = seen[trim], seen[-1 - trim]
        if bottom == top and (others := seen[seen != top]).size:
            # Nearly all cells hold one value, so measure the rest against it.
            reach = 10 * np.median(np.abs(others - top))
            bottom, top = bottom - reach, top + reach
        seen = seen[(seen >= bottom - _WILD * (top - bottom)) & (seen <= top + _WILD * (top - bottom))]
        std = float(seen.std()) or 1.0
        tolerance = float(np.clip(seen, *np.quantile(seen, [0.01, 0.99])).std()) or std
        distinct, counts = np.unique(seen, return_counts=True)
        decimals = _decimals(distinct)
        fixed_list = not continuous and (counts == 1).sum() < 0.002 * len(seen) and len(distinct) <= 2_000
        # Without repeats, so that a column of mostly zeros is measured by its other values too.
        quantiles = np.unique(np.quantile(seen, np.linspace(0, 1, 33)))
        return cls(
            mean=float(seen.mean()),
            std=std,
            low=float(seen[0]),
            high=float(seen[-1]),
            median=float(np.median(seen)),
            bulk=float(np.ptp(np.quantile(quantiles, [0.25, 0.75]))) if len(quantiles) > 3 else 0.0,
            tolerance=tolerance / 4,
            decimals=None if continuous and decimals == 0 else decimals,
            support=distinct if fixed_list else None,
        )

    def standardise(self, numbers: Array) -> Array:
        return (numbers - self.mean) / self.std

    def usual(self, numbers: Array) -> Array:
        """The numbers, with NaN for those so far outside the observed range that nothing is known about them."""
        margin = self.high - self.low
        return np.where((numbers >= self.low - margin) & (numbers <= self.high + margin), numbers, np.nan)

    def plausible(self, numbers: Array, exact: Array) -> Array:
        """The nearest values that the column could hold. Only an `exact` estimate may leave the observed range."""
        floor = np.where(exact, 0 if self.low >= 0 else -np.inf, self.low)
        ceiling = np.where(exact, 0 if self.high <= 0 else np.inf, self.high)
        numbers = np.clip(numbers, floor, ceiling)
        if self.decimals is not None:
            numbers = np.round(numbers, self.decimals) + 0.0  # Adding zero turns -0.0 into 0.0.
        if self.support is None:
            return numbers
        nearest = np.searchsorted((self.support[1:] + self.support[:-1]) / 2, numbers)
        return np.where(exact, numbers, self.support[nearest])


def _decimals(distinct: Array) -> int | None:
    """How many decimals the column is written with, allowing for the noise of float arithmetic."""
    for decimals in range(_MAX_DECIMALS + 1):
        if np.allclose(np.round(distinct, decimals), distinct, rtol=1e-13, atol=0):
            return decimals
    return None
