"""Find wrong cells in any row, including those of the training sample, with two models that each learnt half."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from aimnet_airflow.model.applicability import blocked
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.identity import copy_numbers, row_hashes
from aimnet_airflow.model.imputer import AimNetImputer
from aimnet_airflow.model.suspects import Verdicts, judge


@dataclass
class Jury:
    judges: list[AimNetImputer]

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, columns: Collection[Label], fit: Callable[[pd.DataFrame], AimNetImputer]
    ) -> "Jury":
        # A row's repeats alternate between the halves. Otherwise a judge could know a wrong row and not its right twin.
        hashes = row_hashes(frame)
        half = (hashes + copy_numbers(hashes)) % 2
        jury = cls([fit(frame[half != i]) for i in range(2)])
        # A group in which every value looks wrong has values of its own, which the judges have too few rows to learn.
        acquitted = frame.mask(jury.convict(frame, columns)[1].notna())
        for imputer in jury.judges:
            imputer.find_gates(acquitted)
        return jury

    def convict(self, frame: pd.DataFrame, columns: Collection[Label]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Two frames, empty but at the wrong cells: the value that belongs there, and the confidence in it."""
        values = pd.DataFrame(None, frame.index, frame.columns, dtype=object)
        confidence = pd.DataFrame(np.nan, frame.index, frame.columns)
        half = row_hashes(frame) % 2
        for i, imputer in enumerate(self.judges):
            rows = np.flatnonzero(half == i)
            if imputer.model_ is None or not len(rows):
                continue
            suspect = _suspects(list(judge(imputer.model_, frame.iloc[rows], columns)), frame.iloc[rows])
            for name, gates in imputer.gates_.items():
                suspect[name] &= ~blocked(gates, frame.iloc[rows])
            # One wrong cell also casts doubt on those that follow from it. Only a cell that is still contradicted
            # with the row's other suspects out of sight is wrong; two that only contradict each other are left.
            rows, suspect = rows[suspect.any(axis=1)], suspect[suspect.any(axis=1)]
            for found in judge(imputer.model_, frame.iloc[rows], columns, suspect) if len(rows) else ():
                place = rows[found.rows[found.suspect]], frame.columns.get_loc(found.column)
                values.iloc[place], confidence.iloc[place] = (
                    found.values[found.suspect],
                    found.confidence[found.suspect],
                )
        return values, confidence


def _suspects(verdicts: list[Verdicts], frame: pd.DataFrame) -> pd.DataFrame:
    suspect = np.zeros(frame.shape, bool)
    for found in verdicts:
        suspect[found.rows[found.suspect], frame.columns.get_loc(found.column)] = True
    return pd.DataFrame(suspect, frame.index, frame.columns)
