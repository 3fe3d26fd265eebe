"""Say why a cell got its estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.calibration import Estimates
from aimnet_airflow.model.fitted import Model

_RUNNERS_UP = 4


@dataclass
class Explanation:
    value: Any  # the estimate, even if it is withheld
    status: str | None  # as `impute` gives it; None for an observed cell
    confidence: float
    low: float | None  # with `high`, a 90% interval; numbers only
    high: float | None
    runners_up: pd.Series  # the next likeliest values and their probabilities; categories only
    relies_on: pd.Series  # the row's other columns, by their share in the estimate


def explain(model: Model, row: pd.DataFrame, target: int, status: str | None) -> Explanation:
    encoding = model.paths.encoding
    cells = encoding.encode(row)
    wanted = np.arange(len(encoding.targets))[None] == target
    ((_, _, found),) = model.estimate(cells, wanted)

    def loss(hidden: Array) -> Array:
        return _loss(model.estimate_hiding(cells[np.zeros(len(hidden), int)], target, hidden), found)

    # Columns are taken away one after another, the least missed first, and each is credited with what is lost as it
    # goes. Of two columns that say the same, neither is missed alone, and this way one gets the credit.
    others = np.unique(encoding.column_of[cells.known()[0] & ~encoding.own_features[target]])
    shares = np.zeros(0)
    if len(others):
        others = others[np.argsort(loss(others[:, None] == encoding.column_of), kind="stable")]
        gone = np.logical_or.accumulate(others[:, None] == encoding.column_of)
        shares = np.diff(np.maximum.accumulate(np.append(0, loss(gone))))
    names = pd.Index(encoding.columns, dtype=object).unique()[others]
    relies_on = pd.Series(shares / (shares.sum() or 1), names)[shares > 0].sort_values(ascending=False)

    value, confidence = found.values[0].item(), found.confidence[0].item()
    if found.candidates is not None and found.probabilities is not None:
        categories, next_best = encoding.categorical[target].categories, slice(1, 1 + _RUNNERS_UP)
        runners_up = pd.Series(
            found.probabilities[0, next_best], [categories[i] for i in found.candidates[0, next_best]]
        )
        return Explanation(categories[value], status, confidence, None, None, runners_up, relies_on)
    low, high = (None if bound is None else bound[0].item() for bound in (found.low, found.high))
    return Explanation(value, status, confidence, low, high, pd.Series(dtype=float), relies_on)


def _loss(trials: Estimates, found: Estimates) -> Array:
    """How far each trial is from what was found: in the value's probability, or in the ends of its interval."""
    if trials.probabilities is None:
        return np.abs(np.array([trials.low, trials.high]) - np.array([found.low, found.high])).sum(0)
    return found.confidence - ((trials.candidates == found.values) * trials.probabilities).sum(1)
