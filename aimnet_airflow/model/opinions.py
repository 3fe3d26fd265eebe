"""What the paths say about a set of cells of one column, before they are weighed."""

from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array


@dataclass
class NumberOpinions:
    """Both [cells, paths], in standardised units. The network is the first path."""

    estimates: Array
    spreads: Array  # expected errors


@dataclass
class CategoryOpinions:
    candidates: Array  # [cells, K] codes
    # [cells, K + 1, signals]. The last candidate stands for all other values. The signals are the network's log
    # probability, the value's log frequency, whether this is that last candidate, and then each vote.
    signals: Array

    @classmethod
    def of(cls, candidates: Array, log_p: Array, frequencies: Array, votes: list[Array]) -> "CategoryOpinions":
        def with_rest(p: Array) -> Array:
            return np.log(np.column_stack([p, 1 - p.sum(1)]).clip(1e-7))

        is_rest = np.zeros((len(candidates), candidates.shape[1] + 1))
        is_rest[:, -1] = 1
        lifts = [np.pad(np.log1p(vote * min(len(frequencies), 50)), ((0, 0), (0, 1))) for vote in votes]
        return cls(
            candidates, np.stack([with_rest(np.exp(log_p)), with_rest(frequencies[candidates]), is_rest, *lifts], 2)
        )


Opinions = NumberOpinions | CategoryOpinions
