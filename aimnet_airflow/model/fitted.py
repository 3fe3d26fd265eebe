"""A trained model: the paths, and for each target their calibration and held-out score."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.calibration import CategoryCalibration, Estimates, NumberCalibration, is_within
from aimnet_airflow.model.config import Config
from aimnet_airflow.model.encoding import Cells, Encoding
from aimnet_airflow.model.holdout import held_out_rows, questions
from aimnet_airflow.model.opinions import CategoryOpinions, NumberOpinions, Opinions
from aimnet_airflow.model.paths import Paths
from aimnet_airflow.model.scores import Score
from aimnet_airflow.model.training import Progress


@dataclass
class Model:
    paths: Paths
    categories: list[CategoryCalibration]
    numbers: list[NumberCalibration]
    scores: list[Score]

    @classmethod
    def fit(cls, cells: Cells, encoding: Encoding, config: Config, seed: int, progress: Progress | None) -> "Model":
        rng = np.random.default_rng(seed)
        cells = cells[rng.permutation(len(cells))]
        split = held_out_rows(len(cells))
        model = cls(Paths.fit(cells[split:], encoding, config, rng, progress), [], [], [])
        # One more question for each target, which is not marked, gives opinions even where no cell is held out.
        asked_cells, asked, source = questions(cells[:split], cells, encoding, rng)
        spare = cells[:1]
        asked_cells = Cells(
            np.vstack([asked_cells.codes, spare.codes]), np.vstack([asked_cells.numbers, spare.numbers])
        )
        asked = np.vstack([asked, np.ones(asked.shape[1], bool)])
        for target, rows, opinions in model.paths.opinions(asked_cells, asked):
            truth = cells[source[rows[:-1]]]
            if isinstance(opinions, CategoryOpinions):
                opinions = CategoryOpinions(opinions.candidates[:-1], opinions.signals[:-1])
                model._calibrate_category(target, opinions, truth.codes[:, target])
            else:
                number = target - encoding.n_category_targets
                opinions = NumberOpinions(opinions.estimates[:-1], opinions.spreads[:-1])
                model._calibrate_number(number, opinions, truth.numbers[:, number])
        model.paths.absorb(cells)
        return model

    def _calibrate_category(self, target: int, opinions: CategoryOpinions, truth: Array) -> None:
        calibration = CategoryCalibration.fit(opinions, truth)
        estimates, frequencies = calibration(opinions), self.paths.frequencies[target]
        right = estimates.values == truth
        usual = frequencies[estimates.values].clip(1e-6, 1 - 1e-6)
        sure = estimates.confidence.clip(1e-6, 1 - 1e-6)
        gain = np.log(np.where(right, sure / usual, (1 - sure) / (1 - usual)))
        self.categories.append(calibration)
        self.scores.append(Score.of_category(right, estimates.confidence, truth == frequencies.argmax(), gain))

    def _calibrate_number(self, number: int, opinions: NumberOpinions, truth: Array) -> None:
        scale = self.paths.encoding.numeric[number].scale
        calibration = NumberCalibration.fit(opinions, truth, scale)
        estimates, z = calibration(opinions, scale), scale.standardise(scale.usual(truth))
        right = is_within(estimates.values, truth, scale)
        # The baseline is rounded as the estimates are, or rounding alone would pass for skill.
        mean = scale.standardise(scale.plausible(np.array([scale.mean]), np.array([False])))
        self.numbers.append(calibration)
        self.scores.append(
            Score.of_number(scale.standardise(estimates.values) - z, mean - z, right, estimates.confidence)
        )

    def estimate(self, cells: Cells, wanted: Array) -> Iterator[tuple[int, Array, Estimates]]:
        """For each target with `wanted` cells ([rows, targets]): its position, those rows, and their estimates."""
        for target, rows, opinions in self.paths.opinions(cells, wanted):
            yield target, rows, self._decide(target, opinions)

    def _decide(self, target: int, opinions: Opinions) -> Estimates:
        if isinstance(opinions, NumberOpinions):
            number = target - len(self.categories)
            return self.numbers[number](opinions, self.paths.encoding.numeric[number].scale)
        estimates = self.categories[target](opinions)
        if not self.scores[target].informative:
            # With no skill shown, a value is no likelier than it is common, whatever noise the network has fitted.
            usual = self.paths.frequencies[target][estimates.values]
            estimates.confidence = np.minimum(usual, self.categories[target].confidence.ceiling)
        return estimates
