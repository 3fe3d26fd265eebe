"""Weigh the paths' opinions on held-out cells, and turn the outcome into honest probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit, softmax

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.blend import Blend
from aimnet_airflow.model.formula import EXACT
from aimnet_airflow.model.opinions import CategoryOpinions, NumberOpinions
from aimnet_airflow.model.scale import Scale
from aimnet_airflow.model.solvers import fit_choice, weigh

_BAND_CELLS = 200
_MAX_BANDS = 4
_LEVELS = np.linspace(0, 1, 201)


@dataclass
class Estimates:
    values: Array  # codes or numbers
    confidence: Array
    low: Array | None = None
    high: Array | None = None
    # For categories, both [cells, K]: the likeliest codes, best first, and their probabilities.
    candidates: Array | None = None
    probabilities: Array | None = None


@dataclass
class Confidence:
    """Platt scaling of a raw probability."""

    weights: Array
    ceiling: float  # n held-out cells cannot vouch for more than (n + 1) / (n + 2)

    @staticmethod
    def _signals(raw: Array) -> Array:
        return np.column_stack([logit(np.clip(raw, 1e-4, 1 - 1e-4)), np.ones(len(raw))])

    @classmethod
    def fit(cls, raw: Array, right: Array) -> "Confidence":
        signals = cls._signals(raw)
        choices = np.stack([np.zeros_like(signals), signals], 1)
        return cls(fit_choice(choices, right.astype(int), np.array([1, 0]), 5), (len(raw) + 1) / (len(raw) + 2))

    def __call__(self, raw: Array) -> Array:
        return np.minimum(1 / (1 + np.exp(-weigh(self._signals(raw), self.weights))), self.ceiling)


@dataclass
class CategoryCalibration:
    weights: Array
    confidence: Confidence

    @classmethod
    def fit(cls, opinions: CategoryOpinions, truth: Array, mode_only: bool) -> "CategoryCalibration":
        match = np.column_stack([opinions.candidates == truth[:, None], np.ones(len(truth), bool)])
        usual = opinions.usual_weights
        weights = np.eye(len(usual))[0] if mode_only else fit_choice(opinions.signals, match.argmax(1), usual, 10)
        candidates, p = cls._rank(opinions, weights)
        return cls(weights, Confidence.fit(p[:, 0], candidates[:, 0] == truth))

    @staticmethod
    def _rank(opinions: CategoryOpinions, weights: Array) -> tuple[Array, Array]:
        p = softmax(weigh(opinions.signals, weights), 1)[:, :-1]
        order = np.argsort(-p, 1, kind="stable")
        return np.take_along_axis(opinions.candidates, order, 1), np.take_along_axis(p, order, 1)

    def __call__(self, opinions: CategoryOpinions, limits: Array | None = None) -> Estimates:
        """`limits` caps the confidence in each of the column's values."""
        candidates, p = self._rank(opinions, self.weights)
        sure = self.confidence(p[:, 0])
        sure = sure if limits is None else np.minimum(sure, limits[candidates[:, 0]])
        # The runners-up share what calibration leaves.
        others = np.minimum(p[:, 1:] * ((1 - sure) / (1 - p[:, 0] + 1e-12))[:, None], sure[:, None])
        return Estimates(candidates[:, 0], sure, candidates=candidates, probabilities=np.column_stack([sure, others]))


@dataclass
class NumberCalibration:
    """Split-conformal: a cell's error, divided by its expected error, is distributed as it was on held-out cells.

    Cells are banded by expected error, because the errors of an exact sum are not shaped like those of a guess.
    """

    blend: Blend
    edges: Array  # between the bands
    ratios: Array  # [bands, _LEVELS]: quantiles of that ratio
    bounds: Array  # [bands, 2]: its 5th and 95th percentiles, widened when cells are few
    confidence: Confidence

    @classmethod
    def fit(cls, opinions: NumberOpinions, truth: Array, scale: Scale, mean_only: bool) -> "NumberCalibration":
        usual = ~np.isnan(scale.usual(truth))
        blend = Blend.fit(opinions[usual], scale.standardise(truth[usual]), mean_only)
        centre, spread, values, _ = cls._blended(blend, opinions, scale)
        n_bands = min(len(truth) // _BAND_CELLS, _MAX_BANDS)
        edges = np.unique([EXACT * scale.std, *np.sort(spread)[np.arange(1, n_bands) * len(truth) // max(n_bands, 1)]])
        bands, ratios, bounds = np.searchsorted(edges, spread), [], []
        for band in range(len(edges) + 1):
            seen = ((truth - centre) / spread)[bands == band]
            # Made-up ratios at each end keep a handful of lucky cells from giving a narrow interval.
            seen = np.append(seen, [-3, 3] if len(seen) < 20 else [])
            tail = max(0.05 - 1 / len(seen), 0)
            quantiles = np.quantile(seen, [tail, 1 - tail, *_LEVELS])
            bounds.append(quantiles[:2])
            ratios.append(quantiles[2:])
        calibration = cls(blend, edges, np.array(ratios), np.array(bounds), Confidence(np.zeros(2), 0))
        raw = calibration._within(values - centre, spread, scale)
        calibration.confidence = Confidence.fit(raw, is_within(values, truth, scale))
        return calibration

    @staticmethod
    def _blended(blend: Blend, opinions: NumberOpinions, scale: Scale) -> tuple[Array, Array, Array, Array]:
        z, spread, exact = blend(opinions)
        centre = z * scale.std + scale.mean
        # Held-out cells say nothing about a region where the column was never observed. Only an identity holds there.
        spread = np.where(exact, spread, spread + opinions.novelty**2 * np.maximum(np.hypot(1, z) - spread, 0))
        return centre, spread * scale.std, scale.plausible(centre, exact), exact

    def _within(self, offset: Array, spread: Array, scale: Scale) -> Array:
        bands, within = np.searchsorted(self.edges, spread), np.empty(len(spread))
        ends = (offset + np.array([[scale.tolerance], [-scale.tolerance]])) / spread
        for band, ratios in enumerate(self.ratios):
            within[bands == band] = np.subtract(*np.interp(ends[:, bands == band], ratios, _LEVELS))
        return within

    def __call__(self, opinions: NumberOpinions, scale: Scale) -> Estimates:
        centre, spread, values, exact = self._blended(self.blend, opinions, scale)
        bounds = self.bounds[np.searchsorted(self.edges, spread)]
        low, high = (scale.plausible(centre + bound * spread, exact) for bound in bounds.T)
        confidence = self.confidence(self._within(values - centre, spread, scale))
        return Estimates(values, confidence, np.minimum(low, values), np.maximum(high, values))


def is_within(values: Array, truth: Array, scale: Scale) -> Array:
    return np.abs(values - truth) <= scale.tolerance * (1 + 1e-9)
