"""Find wrong cells in any row, including those of the training sample, with two models that each learnt half."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from aimnet_airflow.model.applicability import blocked
from aimnet_airflow.model.arrays import Array, Label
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
            verdicts = list(judge(imputer.model_, frame.iloc[rows], columns))
            suspect = _cells(verdicts, frame.iloc[rows], lambda found: found.suspect)
            for name, gates in imputer.gates_.items():
                suspect[name] &= ~blocked(gates, frame.iloc[rows])
            # One wrong cell also casts doubt on those that follow from it. Only a cell that is still contradicted
            # with the row's other doubtful cells out of sight is wrong; two that only contradict each other are left.
            doubtful = suspect | _cells(
                verdicts, frame.iloc[rows], lambda found: ~found.right & (found.confidence > 0.5)
            )
            again = suspect.any(axis=1).to_numpy()
            for found in (
                judge(imputer.model_, frame.iloc[rows[again]], columns, doubtful[again]) if again.any() else ()
            ):
                wrong = found.suspect & suspect[found.column].to_numpy()[again][found.rows]
                place = rows[again][found.rows[wrong]], frame.columns.get_loc(found.column)
                values.iloc[place], confidence.iloc[place] = found.values[wrong], found.confidence[wrong]
        return values, confidence


def _cells(verdicts: list[Verdicts], frame: pd.DataFrame, chosen: Callable[[Verdicts], Array]) -> pd.DataFrame:
    cells = np.zeros(frame.shape, bool)
    for found in verdicts:
        cells[found.rows[chosen(found)], frame.columns.get_loc(found.column)] = True
    return pd.DataFrame(cells, frame.index, frame.columns)
