"""Fit the few weights that stand on top of the predictors."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from aimnet_airflow.model.arrays import Array

_BRIEFLY = {"maxfun": 15, "ftol": 1e-5}


def weigh(signals: Array, weights: Array) -> Array:
    # Not `@`: BLAS may round a row differently depending on where in the batch it lies.
    total = signals[..., 0] * weights[..., 0]
    for i in range(1, signals.shape[-1]):
        total += signals[..., i] * weights[..., i]
    return total


def softmax(logits: Array, axis: int = -1) -> Array:
    # scipy's own spends longer on checking its arguments than a small table does on the arithmetic.
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def minimise(
    cost: Callable[[Array], tuple[float, Array]], start: Array, stiffness: float, cells: int, positive: bool = False
) -> Array:
    """A few steps down `cost`, a sum over `cells` with its gradient. `stiffness` holds the weights near `start`."""

    def held(weights: Array) -> tuple[float, Array]:
        (value, gradient), moved = cost(weights), weights - start
        return (value + stiffness / 2 * moved @ moved) / (cells + 1), (gradient + stiffness * moved) / (cells + 1)

    bounds = [(0, None)] * len(start) if positive else None
    return minimize(held, start, jac=True, method="L-BFGS-B", bounds=bounds, options=_BRIEFLY).x


def fit_choice(signals: Array, chosen: Array, prior: Array, stiffness: float) -> Array:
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
