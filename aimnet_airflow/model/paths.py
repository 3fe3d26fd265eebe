"""The ways to an estimate: the network, and what stands beside it. Each gives its opinion of a cell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.config import Config
from aimnet_airflow.model.cooccurrence import Cooccurrence, count_pairs
from aimnet_airflow.model.encoding import Cells, Encoding
from aimnet_airflow.model.formula import Formula, find_formula
from aimnet_airflow.model.near import NearRows, Voters
from aimnet_airflow.model.network import AimNet
from aimnet_airflow.model.opinions import CategoryOpinions, NumberOpinions, Opinions
from aimnet_airflow.model.reading import Reading, in_blocks
from aimnet_airflow.model.runtime import device, seeded
from aimnet_airflow.model.training import Progress, train

_SHORTLIST = 12


@dataclass
class Paths:
    encoding: Encoding
    config: Config
    weights: dict[str, Array]
    frequencies: list[Array]  # of each categorical target's values
    cooccurrences: list[list[Cooccurrence]]  # for each categorical target
    formulas: list[Formula | None]  # for each numeric target
    near: NearRows | None
    fingerprints: Array  # of the rows learnt from, in order

    @classmethod
    def fit(
        cls, cells: Cells, n_taught: int, encoding: Encoding, config: Config, rng: np.random.Generator, tick: Progress
    ) -> "Paths":
        """Only the first `n_taught` rows shape any weight. Counts and near rows hold all: they can leave a row out."""
        taught, formulas = cells[:n_taught], [None] * encoding.n_number_targets
        paths = cls(encoding, config, {}, [], count_pairs(cells, encoding), list(formulas), None, cells.fingerprints())
        if config.formulas:
            z = encoding.standardise(taught, usual=True)
            quantities = np.flatnonzero([feature.part == "value" for feature in encoding.numeric])
            paths.formulas = [find_formula(z, t, quantities[quantities != t]) for t in range(len(formulas))]
        with seeded(int(rng.integers(2**31))):
            network = AimNet(encoding, config).to(device())
        paths._train(network, taught, config, rng, tick)
        if config.near_rows:
            stored = cells[: config.near_rows]
            reading = paths.read(stored, np.zeros((len(stored), len(encoding.targets)), bool))
            paths.near = NearRows.fit(reading.points, reading.z, n_taught, encoding, paths._attention())
        return paths

    def absorb(self, cells: Cells, rng: np.random.Generator) -> None:
        """Learn from the held-out rows too, now that they have served."""
        config = self.config
        brief = config.model_copy(update={"steps": config.last_steps, "learning_rate": config.learning_rate / 3})
        self._train(self.network, cells, brief, rng, None)

    def _train(self, network: AimNet, cells: Cells, config: Config, rng: np.random.Generator, tick: Progress) -> None:
        sizes = self.encoding.sizes[: self.encoding.n_category_targets]
        counts = [np.bincount(cells.codes[:, t] + 1, minlength=size + 1)[1:] + 0.5 for t, size in enumerate(sizes)]
        self.frequencies = [count / count.sum() for count in counts]
        if not self.weights:
            network.start_from(self.frequencies)
        train(network, cells, self.encoding, config, self.cooccurrences, rng, tick)
        self.weights = network.arrays()

    @cached_property
    def network(self) -> AimNet:
        with seeded(0):
            network = AimNet(self.encoding, self.config)
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network.to(device()).requires_grad_(False)

    def attention(self) -> pd.DataFrame:
        """Target by context column."""
        table = pd.DataFrame(self._attention().T, self.encoding.columns, self.encoding.targets)
        return table.groupby(level=0, sort=False).sum().T

    def _attention(self) -> Array:
        """[targets, features]. A group's weight is shared among its members."""
        encoding, weights = self.encoding, self.network.attention().cpu().double().numpy()
        n_features = len(encoding.columns)
        for i, group in enumerate(encoding.groups):
            weights[:, np.add(group, len(encoding.categorical))] += weights[:, [n_features + i]] / len(group)
        return weights[:, :n_features]

    def locate(self, cells: Cells) -> Array:
        """For each row, its position among the rows learnt from, or -1."""
        distinct, first = self._sorted_fingerprints
        fingerprints = cells.fingerprints()
        places = np.searchsorted(distinct[:-1], fingerprints)
        return np.where(distinct[places] == fingerprints, first[places], -1)

    @cached_property
    def _sorted_fingerprints(self) -> tuple[Array, Array]:
        return np.unique(self.fingerprints, return_index=True)

    def read(self, cells: Cells, wanted: Array) -> Reading:
        return Reading.of(self.network, self.encoding, cells, wanted)

    def opinions(self, reading: Reading, target: int, rows: Array, own: Array, own_codes: Array) -> Opinions:
        """On the `rows` of the reading in which the target is wanted.

        A row that was learnt from must not vouch for itself: `own` is its position as by `locate`, and `own_codes`
        its categories before any were hidden.
        """
        voters = self.near.voters(target, reading.points, rows, own) if self.near else None
        number = target - self.encoding.n_category_targets
        if number < 0:
            counted = np.where(own >= 0, own_codes[:, target], -1)
            return self._on_category(target, reading.contexts[target], reading.cells[rows], counted, voters)
        views = [(reading.estimates[rows, number], reading.spreads[rows, number])]
        if formula := self.formulas[number]:
            views.append(formula.apply(reading.z, reading.doubts, rows))
        return NumberOpinions.of(views, voters)

    def _on_category(
        self, target: int, context: Tensor, cells: Cells, counted: Array, voters: Voters | None
    ) -> CategoryOpinions:
        head, frequencies = self.network.head_of(target), self.frequencies[target]
        counts = [
            (*pairs.lookup(cells, counted), pairs.told) for pairs in self.cooccurrences[target] if self.config.counts
        ]
        votes = [count[:2] for count in counts] + ([(voters.values, voters.shares)] if voters else [])

        def shortlist(block: Tensor, rows: Array) -> tuple[Tensor, Tensor]:
            p = head.one(target, block).softmax(1)[:, : len(frequencies)].cpu()
            if len(frequencies) <= _SHORTLIST:
                return torch.arange(len(frequencies)).expand(len(block), -1), p
            favour = p.clone()
            for values, shares in votes:
                favour.scatter_add_(1, torch.from_numpy(values[rows]).long(), torch.from_numpy(shares[rows]).float())
            candidates = favour.topk(_SHORTLIST).indices
            return candidates, p.gather(1, candidates)

        candidates, p = in_blocks(shortlist, context)
        return CategoryOpinions.of(candidates, p.astype(np.float64), frequencies, counts, voters)
