"""Each gradient that is derived by hand, against finite differences; and the solvers that follow them."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import logsumexp

from aimnet_airflow.model.predictors.knn import vote_cost
from aimnet_airflow.model.solvers import fit_choice, minimise
from aimnet_airflow.model.stacking.numbers import mean_cost, spread_cost

COSTS = {
    "vote on a category": lambda rng: (
        vote_cost(rng.random((6, 200)), rng.integers(3, size=(40, 5)), rng.integers(3, size=(40, 1))),
        6,
    ),
    "vote on a number": lambda rng: (
        vote_cost(rng.random((6, 200)), rng.normal(size=(40, 5)), rng.normal(size=(40, 1))),
        6,
    ),
    "stacked mean": lambda rng: (
        mean_cost(rng.normal(size=(3, 50)), rng.normal(size=(4, 50)), rng.normal(size=(4, 50))),
        12,
    ),
    "stacked spread": lambda rng: (spread_cost(rng.normal(size=(50, 4)), rng.exponential(size=50)), 4),
}


@pytest.mark.parametrize("name", COSTS)
@pytest.mark.parametrize("seed", range(5))
def test_a_gradient_is_that_of_its_cost(name, seed):
    rng = np.random.default_rng(seed)
    cost, size = COSTS[name](rng)
    at = rng.normal(0, 0.5, size)
    np.testing.assert_allclose(cost(at)[1], approx_fprime(at, lambda x: cost(x)[0], 1e-7), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_newtons_method_reaches_the_optimum_of_a_choice(seed):
    rng = np.random.default_rng(seed)
    signals, prior = rng.normal(size=(300, 4, 3)), np.array([1.0, 0, 0])
    chosen = (signals @ [2, -1, 0.5] + rng.gumbel(size=(300, 4))).argmax(1)

    def cost(weights):
        logits = signals @ weights
        return (logsumexp(logits, 1) - logits[np.arange(300), chosen]).sum() + 2.5 * np.square(weights - prior).sum()

    np.testing.assert_allclose(fit_choice(signals, chosen, prior, 5), minimize(cost, prior).x, atol=0.02)


def test_stiffness_holds_weights_near_their_start():
    def cost(weights):
        return 1.5 * np.square(weights - 4).sum(), 3 * (weights - 4)

    np.testing.assert_allclose(minimise(cost, np.zeros(2), 1, cells=10), [3, 3], atol=0.01)
