"""One pass of the network over a set of rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.encoding import Cells, Encoding
from aimnet_airflow.model.network import AimNet, Inputs
from aimnet_airflow.model.runtime import device, in_parallel
from aimnet_airflow.model.search import Points

_MAX_Z = 1e15  # so that no square overflows
_BLOCK = 256
_WIDE = 64  # Past this many features, a whole block would not fit in the processor's cache.


@dataclass
class Reading:
    cells: Cells
    contexts: list[Tensor]  # for each categorical target, [its wanted cells, k]
    # Both [rows, numeric features], standardised. A feature that is not a target has its mean and deviation.
    estimates: Array
    spreads: Array
    z: Array  # the numbers, with estimates in the gaps
    doubts: Array  # zero, with spreads in the gaps
    points: Points

    @classmethod
    def of(cls, network: AimNet, encoding: Encoding, cells: Cells, wanted: Array) -> "Reading":
        n_categories = encoding.n_category_targets
        inputs = Inputs.of(cells, encoding, device())
        asked = torch.from_numpy(wanted[:, :n_categories]).to(device())

        def read(rows: Array) -> tuple[Tensor, Tensor]:
            context, own = network(inputs.rows(torch.from_numpy(rows).to(device()))), asked[rows[0] : rows[-1] + 1]
            kept = context[:n_categories].permute(2, 0, 1)[: len(own)][own]
            return kept, torch.stack(network.numbers(context)).permute(2, 0, 1)[: len(own)]

        blocks = _blocks(len(cells), _BLOCK if len(encoding.columns) <= _WIDE else _BLOCK // 4)
        contexts, numbers = (torch.cat(parts) for parts in zip(*in_parallel(read, blocks), strict=True))
        owner = asked.nonzero()[:, 1]
        beyond = ((0, 0), (0, 0), (0, len(encoding.numeric) - encoding.n_number_targets))
        estimates, log_spreads = np.pad(numbers.cpu().double().numpy(), beyond).transpose(1, 0, 2)
        z, spreads = encoding.standardise(cells).clip(-_MAX_Z, _MAX_Z), np.exp(log_spreads)
        z, doubts = np.where(np.isnan(z), estimates, z), np.where(np.isnan(z), spreads, 0)
        by_target = [contexts[owner == target] for target in range(n_categories)]
        return cls(cells, by_target, estimates, spreads, z, doubts, _points(encoding, cells, estimates, spreads))


def _points(encoding: Encoding, cells: Cells, estimates: Array, spreads: Array) -> Points:
    split = len(encoding.categorical)
    places, doubts = np.zeros((2, len(encoding.columns), len(cells)), np.float32)
    places[:split], doubts[:split] = cells.codes.T, cells.codes.T < 0
    for i, feature in enumerate(encoding.numeric):
        scale = feature.scale
        z = scale.standardise(scale.usual(cells.numbers[:, i]))
        gaps = np.flatnonzero(np.isnan(z))
        z[gaps], spread = estimates[gaps, i], spreads[gaps, i]
        places[split + i] = _place(z)
        doubts[split + i, gaps] = np.maximum((_place(z[gaps] + spread) - _place(z[gaps] - spread)) / 2, 1e-3)
    return Points(places, doubts)


def _place(z: Array) -> Array:
    """From -1 to 1, so that one far value does not outweigh the rest of its row."""
    return np.tanh(z / 3)


def _blocks(n: int, size: int) -> list[Array]:
    """Row numbers in whole blocks, the last filled up with repeats.

    A matrix product may round differently at another size, and a row's answer must not depend on its batch.
    """
    return list(np.minimum(np.arange(-(-n // size) * size), n - 1).reshape(-1, size))


def in_blocks(function: Callable[[Tensor, Array], tuple[Tensor, ...]], x: Tensor) -> list[Array]:
    """Apply `function(block, its row numbers)` to the rows of `x`, with answers that do not depend on their number."""
    results = [function(x[rows], rows) for rows in _blocks(len(x), _BLOCK)]
    return [torch.cat(parts)[: len(x)].cpu().numpy() for parts in zip(*results, strict=True)]
