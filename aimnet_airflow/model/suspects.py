"""Score observed cells against the rest of their rows."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.calibration import Estimates, is_within
from aimnet_airflow.model.fitted import Model
from aimnet_airflow.model.runtime import one_thread
from aimnet_airflow.model.scale import Scale
from aimnet_airflow.model.scores import Score

_SURE = 0.9
_SURE_OF_TYPO = 0.3
_DEPENDENT = 0.15  # The model errs at most this often for each error of the mode.
_UNLIKELY = 0.25  # of the value's usual frequency
_RARE = 0.15  # of the frequency of the value that it resembles
_WIDTHS = 5


@dataclass
class Verdicts:
    """On the observed cells of one column."""

    column: Label
    rows: Array
    values: Array  # what the rest of the row says
    confidence: Array
    right: Array
    loss: Array  # 0 or 1 for a category; for a number, the error in deviations, at most 2
    baseline_loss: Array  # the same, of the mode or median
    suspect: Array


def judge(
    model: Model, frame: pd.DataFrame, columns: Collection[Label] | None = None, hidden: pd.DataFrame | None = None
) -> Iterator[Verdicts]:
    """The model must not have learnt from these rows, or it will vouch for their errors.

    With `hidden`, only those cells are judged, and none of them serves as context for another.
    """
    encoding = model.paths.encoding
    cells = encoding.encode(frame)
    context = cells if hidden is None else encoding.encode(frame.mask(hidden))
    wanted = (frame.notna() if hidden is None else hidden)[encoding.targets].to_numpy(bool, copy=True)
    wanted &= [columns is None or name in columns for name in encoding.targets]
    wanted[:, encoding.n_category_targets :] &= ~np.isnan(cells.numbers[:, : encoding.n_number_targets])
    with one_thread():
        answers = list(model.estimate(context, wanted))
    for target, rows, found in answers:
        name, number = encoding.targets[target], target - encoding.n_category_targets
        if number < 0:
            categories = np.array(encoding.categorical[target].categories, object)
            truth, values = cells.codes[rows, target], categories[found.values]
            frequencies = model.paths.frequencies[target]
            right, loss, baseline = found.values == truth, found.values != truth, truth != frequencies.argmax()
            observed = frame[name].iloc[rows].to_numpy(object)
            suspect = _misspelt(found, truth, frequencies, observed, values)
            if _is_dependent(model.scores[target]):
                suspect |= _out_of_place(found, truth, frequencies)
            suspect &= ~right
        else:
            scale, truth, values = encoding.numeric[number].scale, cells.numbers[rows, number], found.values
            right = is_within(values, truth, scale)
            loss, baseline = (np.minimum(np.abs(guess - truth) / scale.std, 2) for guess in (values, scale.median))
            suspect = ~right & _wrong_number(found, truth, scale) & model.scores[target].informative
        yield Verdicts(name, rows, values, found.confidence, right, loss.astype(float), baseline.astype(float), suspect)


def _is_dependent(score: Score) -> bool:
    """Where a column only tends to follow the others, a surprising value is an exception and no error."""
    if score.model is None or score.baseline is None:
        return False
    error = 1 - score.model
    return error + 2 * math.sqrt(error / score.cells) <= _DEPENDENT * (1 - score.baseline)


def _out_of_place(found: Estimates, truth: Array, frequencies: Array) -> Array:
    """A value that is merely rare is not wrong: it must be much rarer in this row than anywhere."""
    assert found.candidates is not None and found.probabilities is not None
    here = (found.probabilities * (found.candidates == truth[:, None])).sum(1)
    return (found.confidence >= _SURE) & (truth >= 0) & (here < _UNLIKELY * frequencies[truth])


def _misspelt(found: Estimates, truth: Array, frequencies: Array, observed: Array, expected: Array) -> Array:
    rare = (truth < 0) | (frequencies[truth] < _RARE * frequencies[found.values])
    wrong = rare & (found.confidence >= _SURE_OF_TYPO)
    for i in np.flatnonzero(wrong):
        wrong[i] = found.confidence[i] >= _typo_threshold(observed[i], expected[i])
    return wrong


def _typo_threshold(observed: object, expected: object) -> float:
    """The confidence in `expected` at which `observed` counts as its misspelling."""
    if not isinstance(observed, str) or not isinstance(expected, str) or len(expected) < 2:
        return np.inf
    typed, meant = observed.casefold()[:200], expected.casefold()[:200]
    matcher = SequenceMatcher(None, typed, meant, autojunk=False)
    if matcher.ratio() < (0.6 if len(meant) > 3 else 0.5):
        return np.inf
    edits = [(typed[i:j], meant[k:m]) for kind, i, j, k, m in matcher.get_opcodes() if kind != "equal"]
    # Codes differ by a digit all the time, and words by a word.
    if all((was + now).isdigit() for was, now in edits) and edits:
        return 0.98
    return _SURE_OF_TYPO if len(expected) > 3 and all(max(map(len, edit)) <= 2 for edit in edits) else _SURE


def _wrong_number(found: Estimates, truth: Array, scale: Scale) -> Array:
    """Only where the row pins the number down. In a loosely predicted column, an extreme value is usually real."""
    assert found.low is not None and found.high is not None
    width = found.high - found.low
    pinned = (found.confidence >= 0.95) & (width < 0.1 * scale.bulk)
    return pinned & (np.abs(truth - found.values) > np.maximum(_WIDTHS * width, 2 * scale.tolerance))
