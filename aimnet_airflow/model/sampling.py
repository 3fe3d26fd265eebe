"""Bound the rows that a model learns from."""

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array

_MAX_ROWS = 200_000
_MAX_CELLS = 6_000_000


def sample_size(n_columns: int) -> int:
    return min(_MAX_ROWS, _MAX_CELLS // max(n_columns, 1))


def training_rows(frame: pd.DataFrame, seed: int) -> Array:
    """The positions of all rows of a small table, or of a random sample of a large one."""
    return np.sort(np.random.default_rng(seed).permutation(len(frame))[: sample_size(frame.shape[1])])
