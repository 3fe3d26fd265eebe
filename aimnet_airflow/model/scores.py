"""A column's quality on held-out cells, beside that of always answering its mean or mode."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from aimnet_airflow.model.arrays import Array

THRESHOLDS = (0.5, 0.8, 0.9, 0.99)
_FEW_CELLS = 10  # "100% right" on fewer would promise what nothing shows.
_SIGNIFICANT = 2.5
_AGREEING = 3  # Both in standard errors.
_BY_FITTING = 4  # The log-likelihood that calibration can gain on pure noise.


@dataclass
class Score:
    metric: Literal["accuracy", "nrms"]
    model: float | None  # None without held-out cells
    baseline: float | None
    cells: int
    informative: bool  # better than the baseline by more than chance
    right_at: list[float | None]  # the share that was right among the cells at or above each of THRESHOLDS

    @classmethod
    def of_category(cls, right: Array, confidence: Array, mode_right: Array, gain: Array) -> "Score":
        """`gain` is each cell's log-likelihood under the model less that under the column's frequencies."""
        informative = _positive(gain) and bool(gain.sum() > _BY_FITTING)
        return cls("accuracy", _mean(right), _mean(mode_right), len(right), informative, _curve(right, confidence))

    @classmethod
    def of_number(cls, error: Array, mean_error: Array, right: Array, confidence: Array) -> "Score":
        """Errors are in standard deviations, and NaN for a wild truth."""
        error, mean_error = error[~np.isnan(error)], mean_error[~np.isnan(error)]
        model, baseline = (float(np.sqrt(np.square(e).mean())) if len(e) else None for e in (error, mean_error))
        informative = _positive(mean_error**2 - error**2) or _agree(error - mean_error, -mean_error)
        return cls("nrms", model, baseline, len(right), informative, _curve(right, confidence))


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _positive(gains: Array) -> bool:
    return len(gains) > 2 and bool(gains.mean() > _SIGNIFICANT * gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-3)


def _agree(estimates: Array, truth: Array) -> bool:
    """By ranks, since a few huge errors can hide real skill from the squares."""
    first, second = _ranks(estimates.round(9)), _ranks(truth)
    return bool(first @ second * np.sqrt(len(truth)) > _AGREEING * np.linalg.norm(first) * np.linalg.norm(second))


def _ranks(values: Array) -> Array:
    """Centred on zero, and equal for ties."""
    ordered = np.sort(values)
    return np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - len(values)


def _curve(right: Array, confidence: Array) -> list[float | None]:
    above = (right[confidence >= threshold] for threshold in THRESHOLDS)
    return [_mean(cells) if len(cells) >= _FEW_CELLS else None for cells in above]
