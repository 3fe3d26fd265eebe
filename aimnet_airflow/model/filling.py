"""Put a model's estimates into a frame, and withhold those that should not be there."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from aimnet_airflow.model.applicability import Gate, blocked
from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.fitted import Model
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.roles import Role
from aimnet_airflow.model.values import fits, put

STATUSES = ("imputed", "low_confidence", "not_applicable", "rejected")
IMPUTED, LOW_CONFIDENCE, NOT_APPLICABLE, REJECTED = range(len(STATUSES))
_PURE_GUESS = 0.5
_CHUNK_CELLS = 500_000


@dataclass
class Imputation:
    """Frames shaped like the input. All but `values` are empty except at the gaps of the columns being filled."""

    values: pd.DataFrame
    status: pd.DataFrame  # one of STATUSES
    confidence: pd.DataFrame
    low: pd.DataFrame  # with `high`, a 90% interval; numbers only
    high: pd.DataFrame


def fill(
    frame: pd.DataFrame, model: Model | None, roles: dict[Label, Role], gates: dict[Label, list[Gate]], options: Options
) -> Imputation:
    status = np.full(frame.shape, -1, np.int8, order="F")
    estimates, confidence, low, high = (np.full(frame.shape, np.nan, order="F") for _ in range(4))
    for name, role in roles.items():
        if (role.fill or role.named) and name in frame.columns:
            # Until an estimate says otherwise: a named column that was empty in training gets none.
            gaps, position = frame[name].isna().to_numpy(), frame.columns.get_loc(name)
            status[gaps, position] = LOW_CONFIDENCE
            if not options.extrapolates(name):
                status[gaps & blocked(gates.get(name, []), frame), position] = NOT_APPLICABLE
    confidence[status == LOW_CONFIDENCE] = 0
    values = frame.copy()
    if model:
        encoding = model.paths.encoding
        positions = frame.columns.get_indexer(encoding.targets)
        _estimate(frame, model, status[:, positions] == LOW_CONFIDENCE, positions, (estimates, confidence, low, high))
        for target, (name, position) in enumerate(zip(encoding.targets, positions, strict=True)):
            guessing = not (model.scores[target].informative or roles[name].named)
            needed = max(options.confidence_needed(name), _PURE_GUESS if guessing else 0)
            rows = np.flatnonzero(confidence[:, position] >= needed)
            chosen = estimates[rows, position]
            if target < encoding.n_category_targets:
                chosen = np.array(encoding.categorical[target].categories, object)[chosen.astype(int)]
            fitting = fits(frame[name], chosen)
            status[rows, position] = np.where(fitting, IMPUTED, REJECTED)
            if fitting.any():
                values.isetitem(position, put(frame[name], rows[fitting], chosen[fitting]))
    words = pd.array(STATUSES, "str")
    named = pd.DataFrame({i: words.take(codes, allow_fill=True) for i, codes in enumerate(status.T)}, frame.index)
    measures = (pd.DataFrame(array, frame.index, frame.columns, copy=False) for array in (confidence, low, high))
    return Imputation(values, named.set_axis(frame.columns, axis=1), *measures)


def _estimate(frame: pd.DataFrame, model: Model, wanted: Array, positions: Array, outputs: tuple[Array, ...]) -> None:
    """Write each wanted cell's estimate, confidence, low and high into `outputs`, a bounded chunk at a time."""
    gappy = np.flatnonzero(wanted.any(1))
    size = max(_CHUNK_CELLS // len(model.paths.encoding.columns), 1_024)
    for start in range(0, len(gappy), size):
        chunk = gappy[start : start + size]
        for target, rows, found in model.estimate(model.paths.encoding.encode(frame.iloc[chunk]), wanted[chunk]):
            for output, part in zip(outputs, (found.values, found.confidence, found.low, found.high), strict=True):
                output[chunk[rows], positions[target]] = np.nan if part is None else part
