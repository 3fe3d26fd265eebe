"""Weigh the paths' estimates of a number, cell by cell."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.formula import EXACT
from aimnet_airflow.model.opinions import NumberOpinions
from aimnet_airflow.model.solvers import minimise, weigh


@dataclass
class Blend:
    """A path counts for more the smaller its own expected error. Held-out cells correct that rule."""

    span: Array  # [3, cues]: their low end, middle and high end on held-out cells
    trust: Array  # [paths, 1 + cues]
    stretch: Array  # [1 + cues + 1]: corrects the log of the blend's expected error

    @classmethod
    def fit(cls, opinions: NumberOpinions, truth: Array, mean_only: bool) -> "Blend":
        n_paths, n_cues = opinions.estimates.shape[1], opinions.cues.shape[1]
        span = np.quantile(opinions.cues, [0.005, 0.5, 0.995], 0) if len(truth) else np.zeros((3, n_cues))
        blend = cls(span, np.zeros((n_paths, 1 + n_cues)), np.zeros(n_cues + 2))
        cues, start = blend._cues(opinions), _start(opinions)
        if mean_only:
            blend.trust[0, 0] = 100
        else:
            blend.trust = _fit_trust(cues.T.copy(), start.T.copy(), opinions.estimates.T - truth)
        estimate, spread, cues, _ = blend._mix(opinions)
        blend.stretch = _fit_stretch(cues, np.abs(estimate - truth) / spread)
        return blend

    def __call__(self, opinions: NumberOpinions) -> tuple[Array, Array, Array]:
        """The estimate, its expected error, and whether it rests on an identity."""
        estimate, spread, cues, weights = self._mix(opinions)
        exact = weigh(opinions.spreads < EXACT, weights) > 0.99
        return estimate, spread * np.exp(weigh(cues, self.stretch).clip(-4, 4)), exact

    def _cues(self, opinions: NumberOpinions) -> Array:
        low, middle, high = self.span  # A correction is not carried past the cells that it was learnt on.
        return np.column_stack([np.ones(len(opinions.cues)), (opinions.cues.clip(low, high) - middle) / 2])

    def _mix(self, opinions: NumberOpinions) -> tuple[Array, Array, Array, Array]:
        cues = self._cues(opinions)
        weights = softmax(_start(opinions) + weigh(cues[:, None], self.trust), 1)
        estimate = weigh(opinions.estimates, weights)
        own, dissent = (weigh(x**2, weights) for x in (opinions.spreads, opinions.estimates - estimate[:, None]))
        return estimate, np.sqrt(own + dissent), np.column_stack([cues, dissent / (own + dissent)]), weights


def _start(opinions: NumberOpinions) -> Array:
    logits = -2 * np.log(opinions.spreads)
    logits[:, 0] -= 1.5  # The mean is there to temper the others, not to rival them.
    return logits


def _fit_trust(cues: Array, start: Array, errors: Array) -> Array:
    """Least squares. Here cells are the last axis."""
    n = errors.shape[1]

    def cost(trust: Array) -> tuple[float, Array]:
        weights = softmax(start + trust.reshape(len(start), -1) @ cues, 0)
        error = (weights * errors).sum(0)
        total = error @ error + 1e-9
        return n / 2 * np.log(total), ((weights * (errors - error) * (error * n / total)) @ cues.T).ravel()

    return minimise(cost, np.zeros(len(start) * len(cues)), 2, n).reshape(len(start), -1)


def _fit_stretch(cues: Array, ratios: Array) -> Array:
    """Likelihood under Student's t with 3 degrees of freedom, so that a few misses do not widen every interval."""

    def cost(stretch: Array) -> tuple[float, Array]:
        log_scale = (cues @ stretch).clip(-20, 20)
        squares = np.square(ratios * np.exp(-log_scale)) / 3
        return (log_scale + 2 * np.log1p(squares)).sum(), (1 - 4 * squares / (1 + squares)) @ cues

    return minimise(cost, np.zeros(cues.shape[1]), 10, len(ratios))
