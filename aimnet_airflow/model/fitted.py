"""A trained model: the paths, and for each target their calibration and held-out score."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.calibration import CategoryCalibration, Confidence, Estimates, NumberCalibration, is_within
from aimnet_airflow.model.config import Config
from aimnet_airflow.model.encoding import Cells, Encoding
from aimnet_airflow.model.holdout import held_out_rows, questions
from aimnet_airflow.model.opinions import CategoryOpinions, NumberOpinions, Opinions
from aimnet_airflow.model.paths import Paths
from aimnet_airflow.model.runtime import in_parallel
from aimnet_airflow.model.scale import Scale
from aimnet_airflow.model.scores import Score
from aimnet_airflow.model.training import Progress

_ENOUGH_TO_TELL = 500  # On fewer held-out cells, real skill may fail to show.


@dataclass
class Model:
    paths: Paths
    categories: list[CategoryCalibration]
    numbers: list[NumberCalibration]
    scores: list[Score]

    @classmethod
    def fit(cls, cells: Cells, encoding: Encoding, config: Config, seed: int, progress: Progress) -> "Model":
        rng = np.random.default_rng(seed)
        cells = cells[rng.permutation(len(cells))]
        n_taught = len(cells) - held_out_rows(len(cells))
        paths = Paths.fit(cells, n_taught, encoding, config, rng, progress)
        hidden, asked, source, typical = questions(cells, n_taught, encoding, rng)
        reading = paths.read(hidden, asked)

        def calibrate(target: int) -> tuple[CategoryCalibration | NumberCalibration, Score]:
            rows = np.flatnonzero(asked[:, target])
            truth = cells[source[rows]]
            opinions = paths.opinions(reading, target, rows, source[rows], truth.codes)
            exam = paths, target, opinions[1:], truth.feature(encoding.target_features[target])[1:], typical[rows[1:]]
            calibration, score = _calibrate(*exam, plain=False)
            if not score.informative and score.cells >= _ENOUGH_TO_TELL:
                return _calibrate(*exam, plain=True)
            return calibration, score

        calibrations, scores = zip(*in_parallel(calibrate, range(len(encoding.targets))), strict=True)
        if config.last_steps:
            paths.absorb(cells, rng)
        split = encoding.n_category_targets
        return cls(paths, list(calibrations[:split]), list(calibrations[split:]), list(scores))

    def estimate(self, cells: Cells, wanted: Array) -> Iterator[tuple[int, Array, Estimates]]:
        """For each target with `wanted` cells ([rows, targets]): its position, those rows, and their estimates.

        A wanted cell that is observed is estimated as if it were a gap, and its row gives no vote or count.
        """
        observed = (wanted & cells.known()[:, self.paths.encoding.target_features]).any(0)
        yield from self._estimate(cells, wanted & ~observed, cells, np.full(len(cells), -1))
        for target in np.flatnonzero(observed).tolist():
            rows = np.flatnonzero(wanted[:, target])
            yield target, rows, self.estimate_hiding(cells[rows], target, np.False_)

    def estimate_hiding(self, cells: Cells, target: int, hidden: Array | np.bool) -> Estimates:
        """One target in every row, with its own cell and the `hidden` ones ([rows, features]) out of sight."""
        encoding = self.paths.encoding
        observed = cells.known()[:, encoding.target_features[target]]
        wanted = np.tile(np.arange(len(encoding.targets)) == target, (len(cells), 1))
        shown = cells.hide(hidden | encoding.own_features[[target]])
        return self._estimate(shown, wanted, cells, np.where(observed, self.paths.locate(cells), -1))[0][2]

    def _estimate(self, cells: Cells, wanted: Array, whole: Cells, own: Array) -> list[tuple[int, Array, Estimates]]:
        if not wanted.any():
            return []
        reading = self.paths.read(cells, wanted)

        def decide(target: int) -> tuple[int, Array, Estimates]:
            rows = np.flatnonzero(wanted[:, target])
            opinions = self.paths.opinions(reading, target, rows, own[rows], whole.codes[rows])
            if isinstance(opinions, NumberOpinions):
                number = target - len(self.categories)
                return target, rows, self.numbers[number](opinions, self.paths.encoding.numeric[number].scale)
            # With no skill shown, a value is no likelier than it is common, whatever noise the network has fitted.
            limits = None if self.scores[target].informative else self.paths.frequencies[target]
            return target, rows, self.categories[target](opinions, limits)

        return in_parallel(decide, np.flatnonzero(wanted.any(0)).tolist())


def _calibrate(
    paths: Paths, target: int, opinions: Opinions, truth: Array, scored: Array, plain: bool
) -> tuple[CategoryCalibration | NumberCalibration, Score]:
    """`plain` answers the mean or mode, whatever the paths say."""
    if isinstance(opinions, CategoryOpinions):
        category = CategoryCalibration.fit(opinions, truth, plain)
        return category, _score_category(category(opinions[scored]), truth[scored], paths.frequencies[target])
    scale = paths.encoding.numeric[target - paths.encoding.n_category_targets].scale
    number = NumberCalibration.fit(opinions, truth, scale, plain)
    return number, _score_number(number(opinions[scored], scale), truth[scored], scale)


def _score_category(estimates: Estimates, truth: Array, frequencies: Array) -> Score:
    right, usual = estimates.values == truth, frequencies[estimates.values]
    # A value that was common by luck is right less often than its frequency says. Knowing that is no skill.
    usual = np.minimum(usual, Confidence.fit(usual, right)(usual))
    usual, sure = usual.clip(1e-6, 1 - 1e-6), estimates.confidence.clip(1e-6, 1 - 1e-6)
    gain = np.log(np.where(right, sure / usual, (1 - sure) / (1 - usual)))
    return Score.of_category(right, estimates.confidence, truth == frequencies.argmax(), gain)


def _score_number(estimates: Estimates, truth: Array, scale: Scale) -> Score:
    right, z = is_within(estimates.values, truth, scale), scale.standardise(scale.usual(truth))
    # The baseline is rounded as the estimates are, or rounding alone would pass for skill.
    mean = scale.standardise(scale.plausible(np.array([scale.mean]), np.array([False])))
    return Score.of_number(scale.standardise(estimates.values) - z, mean - z, right, estimates.confidence)
