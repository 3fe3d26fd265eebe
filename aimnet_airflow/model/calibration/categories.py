"""From the predictors' evidence on a category to a calibrated distribution."""

from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.calibration.platt import PlattScaling
from aimnet_airflow.model.distributions import CategoryDistribution
from aimnet_airflow.model.stacking.categories import CategoryEvidence, CategoryStacker


@dataclass
class CategoryCalibration:
    stacker: CategoryStacker
    platt: PlattScaling

    @classmethod
    def fit(cls, evidence: CategoryEvidence, truth: Array, prior_only: bool) -> "CategoryCalibration":
        stacker = CategoryStacker.fit(evidence, truth, prior_only)
        codes, p = stacker(evidence)
        return cls(stacker, PlattScaling.fit(p[:, 0], codes[:, 0] == truth))

    def __call__(
        self, evidence: CategoryEvidence, frequencies: Array, informative: bool = True
    ) -> CategoryDistribution:
        codes, p = self.stacker(evidence)
        sure = self.platt(p[:, 0])
        if not informative:
            # With no skill shown, a value is no likelier than it is common, whatever noise the network has fitted.
            sure = np.minimum(sure, frequencies[codes[:, 0]])
        # The runners-up share what calibration leaves.
        others = np.minimum(p[:, 1:] * ((1 - sure) / (1 - p[:, 0] + 1e-12))[:, None], sure[:, None])
        return CategoryDistribution(codes, p, np.column_stack([sure, others]), frequencies)
