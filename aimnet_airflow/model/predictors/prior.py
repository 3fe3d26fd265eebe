"""The prior: a column's own distribution, whatever the rest of the row says."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.features.encoding import Cells, Encoding
from aimnet_airflow.model.predictors.base import Prediction, Query, Shortlist, Signal
from aimnet_airflow.model.predictors.forward import ForwardPass


class _PriorPrediction(Prediction):
    def signals(self, shortlist: Shortlist) -> list[Signal]:
        return [(np.log(shortlist.prior), 0.1)]


@dataclass
class PriorPredictor:
    frequencies: list[Array]  # of each categorical target's values
    moments: Array  # [numeric targets, 2]: the mean and deviation of z, without the spikes

    @classmethod
    def fit(cls, cells: Cells, encoding: Encoding) -> Self:
        sizes = encoding.sizes[: encoding.n_category_targets]
        counts = [np.bincount(cells.codes[:, t] + 1, minlength=size + 1)[1:] + 0.5 for t, size in enumerate(sizes)]
        moments = np.tile([0.0, 1.0], (encoding.n_number_targets, 1))
        for i in encoding.spiked:
            scale, numbers = encoding.numeric[i].scale_of(cells), cells.numbers[:, i]
            z = scale.standardise(scale.usual(numbers))[scale.spike_of(numbers) == 0]
            if len(z := z[~np.isnan(z)]) > 1:
                moments[i] = z.mean(), z.std() or 1
        return cls([count / count.sum() for count in counts], moments)

    def refit(self, cells: Cells, forward: ForwardPass) -> Self:
        return self.fit(cells, forward.encoding)

    def predict(self, query: Query) -> list[Prediction]:
        if query.target < len(self.frequencies):
            return [_PriorPrediction()]
        mean, spread = (np.full(len(query.rows), x) for x in self.moments[query.target - len(self.frequencies)])
        return [Prediction(mean=mean, spread=spread)]
