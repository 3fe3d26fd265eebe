"""Weigh the paths' opinions on held-out cells, and turn the outcome into honest probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit, softmax

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.opinions import CategoryOpinions, NumberOpinions
from aimnet_airflow.model.scale import Scale

_EXACT = 0.002  # An expected error under this share of the column's deviation marks an identity.
_TRUST = np.array([0, -0.5, 0.5, -1, 1, -2, 2, -3, 3, -5, 5, -9])


@dataclass
class Estimates:
    values: Array  # codes or numbers
    confidence: Array
    low: Array | None = None
    high: Array | None = None


def _weigh(signals: Array, weights: Array) -> Array:
    # Not `@`: BLAS may round a row differently depending on where in the batch it lies.
    return (signals * weights).sum(-1)


def _fit_choice(signals: Array, chosen: Array, prior: Array, stiffness: float) -> Array:
    """Weights under which softmax(signals . weights) best predicts `chosen`, held near `prior` when cells are few."""
    picked = signals[np.arange(len(chosen)), chosen].sum(0)
    flat = signals.reshape(-1, len(prior))

    def cost(weights: Array) -> tuple[float, Array]:
        logits = signals @ weights
        top = logits.max(1, keepdims=True)
        p = np.exp(logits - top)
        total = p.sum(1, keepdims=True)
        return (np.log(total) + top).sum() - picked @ weights + stiffness / 2 * np.square(
            weights - prior
        ).sum(), p / total

    weights = prior.astype(np.float64)
    current, p = cost(weights)
    for _ in range(25):  # Newton's method, halving a step that overshoots
        mean = np.einsum("ck,cks->cs", p, signals)
        gradient = mean.sum(0) - picked + stiffness * (weights - prior)
        hessian = (flat.T * p.ravel()) @ flat - mean.T @ mean + stiffness * np.eye(len(prior))
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-2:
            break
        while (trial := cost(weights - step))[0] > current:
            step /= 2
        weights, (current, p) = weights - step, trial
    return weights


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
        return cls(_fit_choice(choices, right.astype(int), np.array([1, 0]), 5), (len(raw) + 1) / (len(raw) + 2))

    def __call__(self, raw: Array) -> Array:
        return np.minimum(1 / (1 + np.exp(-_weigh(self._signals(raw), self.weights))), self.ceiling)


@dataclass
class CategoryCalibration:
    weights: Array
    confidence: Confidence

    @classmethod
    def fit(cls, opinions: CategoryOpinions, truth: Array) -> "CategoryCalibration":
        match = np.column_stack([opinions.candidates == truth[:, None], np.ones(len(truth), bool)])
        prior = np.array([0.9, 0.1, 0] + [0.1] * (opinions.signals.shape[2] - 3))
        weights = _fit_choice(opinions.signals, match.argmax(1), prior, 10)
        values, raw = cls._choose(opinions, weights)
        return cls(weights, Confidence.fit(raw, values == truth))

    @staticmethod
    def _choose(opinions: CategoryOpinions, weights: Array) -> tuple[Array, Array]:
        p = softmax(_weigh(opinions.signals, weights), 1)[:, :-1]
        return np.take_along_axis(opinions.candidates, p.argmax(1, keepdims=True), 1)[:, 0], p.max(1)

    def __call__(self, opinions: CategoryOpinions) -> Estimates:
        values, raw = self._choose(opinions, self.weights)
        return Estimates(values, self.confidence(raw))


@dataclass
class Blend:
    """A weighted mean of the paths. In each cell, a path counts for more the smaller its own expected error."""

    trust: Array
    shrink: float  # towards the column's mean

    @classmethod
    def fit(cls, opinions: NumberOpinions, truth: Array) -> "Blend":
        blend = cls(np.zeros(opinions.estimates.shape[1]), 1.0)
        for path in 2 * list(range(1, len(blend.trust))):
            costs = []
            for blend.trust[path] in _TRUST:
                costs.append(len(truth) * np.log(np.square(blend(opinions)[0] - truth).sum() + 1e-30))
            blend.trust[path] = _TRUST[np.argmin(costs + np.abs(_TRUST))]
        estimate, spread = blend(opinions)
        # Only the doubtful part of an estimate shrinks, so that an exact one stays exact.
        loose = estimate * np.minimum(spread, 1) ** 2
        blend.shrink = float(np.clip(1 - loose @ (estimate - truth) / (loose @ loose + 3), 0, 1))
        return blend

    def __call__(self, opinions: NumberOpinions) -> tuple[Array, Array]:
        weights = softmax(self.trust - 2 * np.log(opinions.spreads), 1)
        estimate = _weigh(opinions.estimates, weights)
        spread = np.sqrt(_weigh(opinions.spreads**2 + 0.5 * (opinions.estimates - estimate[:, None]) ** 2, weights))
        return estimate * (1 - (1 - self.shrink) * np.minimum(spread, 1) ** 2), spread


@dataclass
class NumberCalibration:
    """Split-conformal: a cell's error, divided by its expected error, is distributed as it was on held-out cells."""

    blend: Blend
    ratios: Array  # quantiles of that ratio, at 0, 0.005, ... 1
    bounds: tuple[float, float]  # its 5th and 95th percentiles, widened when cells are few
    confidence: Confidence

    @classmethod
    def fit(cls, opinions: NumberOpinions, truth: Array, scale: Scale) -> "NumberCalibration":
        usual = ~np.isnan(scale.usual(truth))
        z = scale.standardise(truth)
        blend = Blend.fit(NumberOpinions(opinions.estimates[usual], opinions.spreads[usual]), z[usual])
        centre, spread, values, _ = cls._blended(blend, opinions, scale)
        # A few made-up ratios at each end keep a handful of lucky cells from giving a narrow interval.
        ratios = np.append((truth - centre) / spread, [-3, 3] if len(truth) < 20 else [])
        tail = max(0.05 - 1 / len(ratios), 0)
        low, high = np.quantile(ratios, [tail, 1 - tail])
        calibration = cls(blend, np.quantile(ratios, np.linspace(0, 1, 201)), (low, high), Confidence(np.zeros(2), 0))
        raw = calibration._within(values - centre, spread, scale)
        calibration.confidence = Confidence.fit(raw, is_within(values, truth, scale))
        return calibration

    @staticmethod
    def _blended(blend: Blend, opinions: NumberOpinions, scale: Scale) -> tuple[Array, Array, Array, Array]:
        z, spread = blend(opinions)
        centre, exact = z * scale.std + scale.mean, spread < _EXACT
        return centre, spread * scale.std, scale.plausible(centre, exact), exact

    def _within(self, offset: Array, spread: Array, scale: Scale) -> Array:
        levels = np.linspace(0, 1, len(self.ratios))
        above, below = (np.interp((offset + side * scale.tolerance) / spread, self.ratios, levels) for side in (1, -1))
        return above - below

    def __call__(self, opinions: NumberOpinions, scale: Scale) -> Estimates:
        centre, spread, values, exact = self._blended(self.blend, opinions, scale)
        low, high = (scale.plausible(centre + bound * spread, exact) for bound in self.bounds)
        confidence = self.confidence(self._within(values - centre, spread, scale))
        return Estimates(values, confidence, np.minimum(low, values), np.maximum(high, values))


def is_within(values: Array, truth: Array, scale: Scale) -> Array:
    return np.abs(values - truth) <= scale.tolerance * (1 + 1e-9)
