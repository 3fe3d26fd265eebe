"""Make the stacked probabilities add up to each value's share of the column, on which totals and draws depend."""

import numpy as np

from aimnet_airflow.model.arrays import Array

_MIN_CELLS = 10  # A value that is expected in fewer held-out cells is left as it is.
_ROUNDS = 8


def fit_raking(codes: Array, p: Array, truth: Array, shares: Array) -> Array:
    """A factor for each value's odds. `codes` and `p` are [cells, K], and `shares` are those of all observed cells.

    The held-out cells alone give a share only roughly. The whole column gives it closely, but not for these very rows.
    So the first counts where the rows tell the value, and the second where they do not.
    """

    def total(weights: Array) -> Array:
        return np.bincount(codes.ravel(), weights.ravel(), len(shares))

    hits, expected, factors = codes == truth[:, None], total(p), np.ones(len(shares))
    told, untold = total(p**2) - expected**2 / max(len(p), 1), total(np.square(hits - p))
    # A value is also given where it is no candidate, as a part of "any other".
    listed = total(hits) / np.maximum(np.bincount(truth[truth >= 0], minlength=len(shares)), 1)
    weight = untold / np.maximum(told + untold, 1e-12)
    wanted = weight * shares * len(p) * listed + (1 - weight) * total(hits)
    adjusted = (expected >= _MIN_CELLS) & (wanted > 0)
    for _ in range(_ROUNDS if adjusted.any() else 0):
        factors[adjusted] *= wanted[adjusted] / total(rake(codes, p, factors))[adjusted]
    return factors


def rake(codes: Array, p: Array, factors: Array) -> Array:
    """The probabilities with these factors on their odds. What they leave over keeps a factor of 1."""
    raked = p * factors[codes]
    return raked / (raked.sum(1, keepdims=True) + (1 - p.sum(1, keepdims=True)).clip(0))
