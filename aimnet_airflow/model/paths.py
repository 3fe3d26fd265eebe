"""The ways to an estimate: the network, and what stands beside it. Each gives its opinion of a cell."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.config import Config
from aimnet_airflow.model.cooccurrence import Cooccurrence, best_features
from aimnet_airflow.model.encoding import Cells, Encoding
from aimnet_airflow.model.formula import Formula, find_formula
from aimnet_airflow.model.network import AimNet, Inputs
from aimnet_airflow.model.opinions import CategoryOpinions, NumberOpinions, Opinions
from aimnet_airflow.model.runtime import device, seeded
from aimnet_airflow.model.training import Progress, train

_SHORTLIST = 12
_BLOCK = 256
_COUNTED_FROM = 10  # The network learns a smaller domain as well as counts would.


@dataclass
class Paths:
    encoding: Encoding
    config: Config
    weights: dict[str, Array]
    frequencies: list[Array]  # of each categorical target's values
    cooccurrences: list[list[Cooccurrence]]  # for each categorical target
    formulas: list[Formula | None]  # for each numeric target

    @classmethod
    def fit(
        cls, cells: Cells, encoding: Encoding, config: Config, rng: np.random.Generator, progress: Progress | None
    ) -> "Paths":
        split = len(encoding.categorical)
        features = [
            best_features(cells.codes, t, np.flatnonzero(~encoding.own_features[t, :split]))
            if len(encoding.categorical[t].categories) >= _COUNTED_FROM
            else []
            for t in range(encoding.n_category_targets)
        ]
        paths = cls(encoding, config, {}, [], [], [None] * encoding.n_number_targets)
        paths._count(cells, features)
        if config.formulas:
            z = paths._standardised(cells, usual=True)
            quantities = np.flatnonzero([feature.part == "value" for feature in encoding.numeric])
            paths.formulas = [find_formula(z, t, quantities[quantities != t]) for t in range(len(paths.formulas))]
        with seeded(int(rng.integers(2**31))):
            network = AimNet(encoding, config).to(device())
        train(network, cells, encoding, paths.cooccurrences, rng, progress)
        paths.weights = network.arrays()
        return paths

    def absorb(self, cells: Cells) -> None:
        """Count all rows, now that the held-out ones have served. A rare value may occur only there."""
        self._count(cells, [[counts.feature for counts in target] for target in self.cooccurrences])

    def _count(self, cells: Cells, features: list[list[int]]) -> None:
        sizes = [len(feature.categories) for feature in self.encoding.categorical]
        self.cooccurrences = [
            [Cooccurrence.count(cells.codes, t, i, sizes[i]) for i in chosen] for t, chosen in enumerate(features)
        ]
        counts = [np.bincount(cells.codes[:, t] + 1, minlength=sizes[t] + 1)[1:] + 0.5 for t in range(len(features))]
        self.frequencies = [count / count.sum() for count in counts]

    @cached_property
    def network(self) -> AimNet:
        with seeded(0):
            network = AimNet(self.encoding, self.config)
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network.to(device()).requires_grad_(False)

    def attention(self) -> pd.DataFrame:
        """Target by context column, averaged over the heads. A group's weight is shared among its members."""
        encoding, weights = self.encoding, self.network.attention().mean(0).cpu().double().numpy()
        n_features = len(encoding.columns)
        for i, group in enumerate(encoding.groups):
            weights[:, np.add(group, len(encoding.categorical))] += weights[:, [n_features + i]] / len(group)
        table = pd.DataFrame(weights[:, :n_features].T, encoding.columns, encoding.targets)
        return table.groupby(level=0, sort=False).sum().T

    def _standardised(self, cells: Cells, usual: bool = False) -> Array:
        z = np.empty_like(cells.numbers)
        for i, feature in enumerate(self.encoding.numeric):
            numbers = cells.numbers[:, i]
            z[:, i] = feature.scale.standardise(feature.scale.usual(numbers) if usual else numbers)
        return z

    def opinions(self, cells: Cells, wanted: Array) -> Iterator[tuple[int, Array, Opinions]]:
        """For each target with `wanted` cells ([rows, targets]): its position, those rows, and the opinions."""
        contexts, estimate, spread = self._forward(cells, wanted)
        z = self._standardised(cells)
        unknown = np.isnan(z)
        # What a formula takes for a term that is itself a gap: the network's estimate, or else the mean.
        beyond = ((0, 0), (0, z.shape[1] - estimate.shape[1]))
        z = np.where(unknown, np.pad(estimate, beyond), z)
        doubt = np.where(unknown, np.pad(spread, beyond, constant_values=1), 0)
        for target in np.flatnonzero(wanted.any(0)).tolist():
            rows, number = np.flatnonzero(wanted[:, target]), target - self.encoding.n_category_targets
            if number < 0:
                yield target, rows, self._on_category(target, contexts[target], cells.codes[rows])
                continue
            views = [(estimate[rows, number], spread[rows, number])]
            if formula := self.formulas[number]:
                views.append(formula.apply(z[rows], doubt[rows]))
            yield target, rows, NumberOpinions(*(np.column_stack(part) for part in zip(*views, strict=True)))

    def _forward(self, cells: Cells, wanted: Array) -> tuple[list[Tensor], Array, Array]:
        """The contexts of each categorical target's wanted cells, and every numeric target's estimate and spread."""
        network, n_categories = self.network, self.encoding.n_category_targets
        inputs = Inputs.of(cells[_padded(len(cells))], self.encoding, device())
        asked = torch.from_numpy(wanted[_padded(len(cells)), :n_categories]).to(device())
        asked[len(cells) :] = False
        contexts, numbers = [], []
        for start in range(0, len(asked), _BLOCK):
            context = network(inputs.rows(slice(start, start + _BLOCK)))
            contexts.append(context[:n_categories].permute(2, 0, 1)[asked[start : start + _BLOCK]])
            numbers.append(torch.stack(network.numbers(context)))
        stacked, owner = torch.cat(contexts), asked.nonzero()[:, 1]
        estimate, log_spread = torch.cat(numbers, 2)[:, :, : len(cells)].cpu().double().numpy()
        return [stacked[owner == t] for t in range(n_categories)], estimate.T, np.exp(log_spread.T)

    def _on_category(self, target: int, context: Tensor, codes: Array) -> CategoryOpinions:
        head, frequencies = self.network.head_of(target), self.frequencies[target]
        votes = [counts.lookup(codes) for counts in self.cooccurrences[target] if self.config.counts]

        def shortlist(block: Tensor, rows: Array) -> tuple[Tensor, Tensor]:
            log_p = head.one(target, block).log_softmax(1)[:, : len(frequencies)]
            if len(frequencies) <= _SHORTLIST:
                return torch.arange(len(frequencies)).expand(len(block), -1), log_p
            favour = log_p.clone() if votes else log_p
            for values, shares in votes:
                lift = torch.from_numpy(30 * shares[rows]).to(favour)
                favour.scatter_add_(1, torch.from_numpy(values[rows]).to(favour.device).long(), lift)
            candidates = favour.topk(_SHORTLIST).indices
            return candidates, log_p.gather(1, candidates)

        candidates, log_p = _in_blocks(shortlist, context)
        support = [((candidates[:, :, None] == v[:, None]) * shares[:, None]).sum(2) for v, shares in votes]
        return CategoryOpinions.of(candidates, log_p.astype(np.float64), frequencies, support)


def _padded(n: int) -> Array:
    """Row numbers filled up to whole blocks.

    A matrix product may round differently at another size, and a row's answer must not depend on its batch.
    """
    return np.minimum(np.arange(-(-n // _BLOCK) * _BLOCK), n - 1)


def _in_blocks(function: Callable[[Tensor, Array], tuple[Tensor, ...]], x: Tensor) -> list[Array]:
    results = [function(x[rows], rows) for rows in _padded(len(x)).reshape(-1, _BLOCK)]
    return [torch.cat(parts)[: len(x)].cpu().numpy() for parts in zip(*results, strict=True)]
