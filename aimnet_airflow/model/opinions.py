"""What the paths say about a set of cells of one column, before they are weighed."""

from dataclasses import dataclass

import numpy as np

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.near import Voters


@dataclass
class NumberOpinions:
    # Both [cells, paths], in standardised units. The first path is the column's mean, and the second the network.
    estimates: Array
    spreads: Array  # expected errors
    cues: Array  # [cells, cues]: what may tell which path to believe
    novelty: Array  # as in `Voters`

    def __getitem__(self, cells: Array | slice) -> "NumberOpinions":
        return NumberOpinions(self.estimates[cells], self.spreads[cells], self.cues[cells], self.novelty[cells])

    @classmethod
    def of(cls, views: list[tuple[Array, Array]], voters: Voters | None) -> "NumberOpinions":
        """`views` are estimates and their spreads, the network's first."""
        cues, network_spread = [], views[0][1]
        if voters:
            mean = (voters.values * voters.shares).sum(1)
            variance = (np.square(voters.values - mean[:, None]) * voters.shares).sum(1)
            # Voters may agree by chance: when they are few, or were chosen with little to go by.
            luck = (0.5 * voters.concentration + voters.blindness**2) * network_spread**2
            views = [*views, (mean, np.sqrt(0.5 * variance + luck + 1e-5))]
            cues = [voters.remoteness, np.log(voters.concentration)]
        cues += [np.log(spread.clip(0.01, 3)) for _, spread in views]
        mean_view = np.zeros_like(network_spread), np.ones_like(network_spread)
        estimates, spreads = (np.column_stack(part) for part in zip(mean_view, *views, strict=True))
        return cls(estimates, spreads, np.column_stack(cues), voters.novelty if voters else np.zeros(len(estimates)))


@dataclass
class CategoryOpinions:
    candidates: Array  # [cells, K] codes
    signals: Array  # [cells, K + 1, signals]. The last candidate stands for all other values.
    usual_weights: Array  # of the signals, until held-out cells show better

    def __getitem__(self, cells: Array | slice) -> "CategoryOpinions":
        return CategoryOpinions(self.candidates[cells], self.signals[cells], self.usual_weights)

    @classmethod
    def of(
        cls,
        candidates: Array,
        p: Array,
        frequencies: Array,
        counts: list[tuple[Array, Array, float]],
        voters: Voters | None,
    ) -> "CategoryOpinions":
        """`p` is the network's probability of each candidate. `counts` are values, their shares, and `told`."""

        def with_rest(p: Array) -> Array:
            return np.column_stack([p, 1 - p.sum(1)]).clip(1e-7)

        def support(values: Array, shares: Array) -> Array:
            return np.pad(((candidates[:, :, None] == values[:, None]) * shares[:, None]).sum(2), ((0, 0), (0, 1)))

        p, gain = with_rest(p), min(len(frequencies), 50)
        is_rest = np.zeros_like(p)
        is_rest[:, -1] = 1
        usual = with_rest(frequencies[candidates])
        signals = [(np.log(usual), 0.1), (np.log(p), 0.7 if voters else 0.9), (is_rest, 0)]
        for values, shares, told in counts:
            # What the counts leave open goes to each value by its frequency.
            lift = support(values, shares) / usual + (1 - shares.sum(1, keepdims=True))
            signals.append((np.log(lift), 0.5 * told**2))
        if voters:
            share = support(voters.values, voters.shares)
            lift = np.log(share + 0.03 / gain + 0.2 * voters.concentration[:, None] * p)
            signals += [(lift, 0.2), (share, 0), (lift * (voters.remoteness[:, None] - 2) / 2, 0)]
        columns, weights = zip(*signals, strict=True)
        # Held-out cells say nothing about a region where the column was never observed, so there all signals fade.
        strength = (1 - 0.9 * voters.novelty[:, None, None]) ** 2 if voters else 1
        return cls(candidates, np.stack(columns, 2) * strength, np.array(weights))


Opinions = NumberOpinions | CategoryOpinions
