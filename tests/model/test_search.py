"""The search for neighbours, against brute force."""

import numpy as np
import pytest

from aimnet_airflow.model.predictors.search import Points, nearest


def points(coordinates, unknown=None):
    unknown = np.zeros(coordinates.shape) if unknown is None else unknown
    return Points(coordinates.astype(np.float32), unknown.astype(np.float32))


def distances(stored, queries, weights):
    """[queries, stored], along the cells that each query has."""
    apart = np.square(queries.coordinates[:, :, None] - stored.coordinates[:, None])
    return np.einsum("fqs,fq,f->qs", apart, queries.uncertainty == 0, weights)


@pytest.mark.parametrize("n_stored", [40, 256, 1_000, 4_000])
@pytest.mark.parametrize("seed", range(3))
def test_the_nearest_row_is_found_whichever_cells_a_query_lacks(n_stored, seed):
    rng, weights = np.random.default_rng(seed), np.array([0.5, 0.3, 0.2])
    stored = points(rng.uniform(-1, 1, (3, n_stored)))
    queries = points(rng.uniform(-1, 1, (3, 200)), rng.random((3, 200)) < 0.2)
    found, true = nearest(stored, queries, np.zeros(3, int), weights, 10), distances(stored, queries, weights)
    assert all(len(set(rows)) == 10 for rows in found)
    # Coordinates are rounded to a grid of 400 steps to the unit.
    reached = np.sqrt(np.take_along_axis(true, found, 1))
    assert (reached[:, 0] - np.sqrt(true.min(1))).max() < 0.005
    assert (np.diff(reached, axis=1) > -0.005).all()
    assert (reached <= np.sqrt(np.sort(true, 1)[:, [9]]) + 0.005).mean() > 0.97


def test_a_large_store_is_searched_around_the_most_telling_value():
    rng, weights = np.random.default_rng(0), np.array([0.7, 0.3])
    stored, queries = points(rng.uniform(-1, 1, (2, 30_000))), points(rng.uniform(-1, 1, (2, 300)))
    found, true = nearest(stored, queries, np.zeros(2, int), weights, 10), np.sqrt(distances(stored, queries, weights))
    assert (np.take_along_axis(true, found, 1) <= np.sort(true, 1)[:, [9]] + 0.005).mean() > 0.97


@pytest.mark.parametrize("size", [2, 4, 8])
def test_rows_of_the_same_category_come_first(size):
    rng = np.random.default_rng(0)
    stored, queries = (points(np.array([rng.integers(size, size=n), rng.uniform(0, 0.1, n)])) for n in (2_000, 100))
    found = nearest(stored, queries, np.array([size, 0]), np.array([0.5, 0.5]), 10)
    assert (stored.coordinates[0][found] == queries.coordinates[0][:, None]).all()
