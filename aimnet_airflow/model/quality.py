"""How well a model predicts the observed cells of rows that it has not learnt from."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import BaseModel

from aimnet_airflow.model.arrays import Label

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer
    from aimnet_airflow.model.suspects import Verdicts

MIN_CELLS = 15
_MAX_ROWS = 2_000
_MAX_CELLS = 40_000


class Quality(BaseModel):
    cells: int
    loss: float  # the share wrong, or a number's mean error in deviations
    baseline_loss: float
    variance: float  # of one cell's loss
    suspects: int
    calibration: list[tuple[float, float, int]]  # by band of confidence: its mean, the share right, the cells

    @classmethod
    def of(cls, verdicts: "Verdicts") -> "Quality":
        band = np.minimum(verdicts.confidence * 5, 4).astype(int)
        bands = [band == i for i in np.unique(band)]
        return cls(
            cells=len(band),
            loss=verdicts.loss.mean(),
            baseline_loss=verdicts.baseline_loss.mean(),
            variance=verdicts.loss.var(),
            suspects=verdicts.suspect.sum(),
            calibration=[(verdicts.confidence[b].mean(), verdicts.right[b].mean(), b.sum()) for b in bands],
        )

    def decline(self, reference: "Quality", errors: float) -> float:
        """The loss that has been added, or 0 if that is within so many standard errors.

        What the mode or median loses too is not counted: wilder data is not a broken relationship.
        """
        added = self.loss - reference.loss - max(self.baseline_loss - reference.baseline_loss, 0)
        noise = np.sqrt((self.variance + 0.02) / self.cells + (reference.variance + 0.02) / reference.cells)
        return added if added > errors * noise else 0.0


def verdicts_on(imputer: "AimNetImputer", rows: pd.DataFrame) -> dict[Label, "Verdicts"]:
    from aimnet_airflow.model.suspects import judge

    if imputer.model_ is None or rows.empty:
        return {}
    limit = min(_MAX_ROWS, max(_MAX_CELLS // len(imputer.model_.scores), 100))
    rows = rows.sample(limit, random_state=0) if len(rows) > limit else rows
    return {v.column: v for v in judge(imputer.model_, rows) if len(v.rows) >= MIN_CELLS}


def measure(imputer: "AimNetImputer", rows: pd.DataFrame) -> dict[str, Quality]:
    return {str(name): Quality.of(verdicts) for name, verdicts in verdicts_on(imputer, rows).items()}


def is_worse(new: "AimNetImputer", old: "AimNetImputer", rows: pd.DataFrame) -> bool:
    """Whether `new` loses to `old` on the same cells by more than chance."""
    ours, theirs = verdicts_on(new, rows), verdicts_on(old, rows)
    shared = [name for name in ours if name in theirs and np.array_equal(ours[name].rows, theirs[name].rows)]
    if not shared:
        return False
    # Each model measures a number in its own deviations, which the baseline's loss brings to one scale.
    added = np.concatenate([_relative(ours[name]) - _relative(theirs[name]) for name in shared])
    return bool(added.mean() > 0.02 + 2 * added.std() / np.sqrt(len(added)))


def _relative(verdicts: "Verdicts") -> "np.ndarray":
    return verdicts.loss if verdicts.values.dtype == object else verdicts.loss / max(verdicts.baseline_loss.mean(), 0.2)
