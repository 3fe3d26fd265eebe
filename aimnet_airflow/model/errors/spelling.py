"""Tell a misspelling from a rare value that is merely spelt like a common one.

Slips of a key fall all over a column's values, while a family of codes differs in one place.
"""

import math
from difflib import SequenceMatcher

from aimnet_airflow.model.arrays import Category

_MAX_LENGTH = 200
_SHORT = 4  # Codes this short all resemble each other.
_SIMILAR, _SIMILAR_IF_SHORT = 0.6, 0.5
_SMALL_EDIT, _EDITED = 2, 0.5  # A slip is at most so many characters, and together they are this share of the value.
_SURE_OF_SLIP, _SURE = 0.3, 0.9  # the confidence in the expected value that it takes
_RARER = 0.25  # A variant has at most this share of a value's rows.
_PLACES, _PLACES_IF_SHORT = 3, 2  # at which there must be variants


class Spelling:
    """What a column's values and their frequencies show about how it is mistyped."""

    def __init__(self, frequencies: dict[Category, float]) -> None:
        self._places = _variant_places(
            {v: f for v, f in frequencies.items() if isinstance(v, str) and len(v) <= _MAX_LENGTH}
        )
        self._column_has_slips = len(set().union(*self._places.values())) >= _PLACES

    def confidence_needed(self, observed: object, expected: object, called_for: bool, unique: bool) -> float:
        """The confidence in `expected` at which the nearly unique `observed` is its misspelling; it may be infinite.

        `called_for`: the row asks for `expected` far more than its frequency does. `unique`: hardly another row has it.
        """
        if (
            not isinstance(observed, str)
            or not isinstance(expected, str)
            or (edits := _edits(observed, expected)) is None
        ):
            return math.inf
        sizes, places = [max(map(len, edit)) for edit in edits], len(self._places.get(expected, ()))
        is_slip = max(sizes, default=0) <= _SMALL_EDIT and sum(sizes) <= _EDITED * len(expected)
        one_of_many = called_for and unique and self._column_has_slips
        if len(expected) <= _SHORT:
            evidence = one_of_many or (is_slip and called_for and places >= _PLACES_IF_SHORT)
        elif any(map(str.isdigit, expected)):
            evidence = one_of_many or (is_slip and called_for and self._column_has_slips)
        else:  # No row can call for a value that all rows have. There the value's other variants are the evidence.
            evidence = one_of_many or (is_slip and (called_for or places >= _PLACES))
        # Codes differ by a digit all the time.
        if not evidence or (edits and all((typed + meant).isdigit() for typed, meant in edits)):
            return math.inf
        return _SURE_OF_SLIP if is_slip and len(expected) > _SHORT else _SURE


def _edits(observed: str, expected: str) -> list[tuple[str, str]] | None:
    """What was typed and what was meant, at each place; None if the two are not alike."""
    typed, meant = observed.casefold()[:_MAX_LENGTH], expected.casefold()[:_MAX_LENGTH]
    matcher = SequenceMatcher(None, typed, meant, autojunk=False)
    if len(meant) < 2 or matcher.ratio() < (_SIMILAR if len(meant) >= _SHORT else _SIMILAR_IF_SHORT):
        return None
    return [(typed[i:j], meant[k:m]) for kind, i, j, k, m in matcher.get_opcodes() if kind != "equal"]


def _variant_places(frequencies: dict[str, float]) -> dict[str, set[int]]:
    """For each value, the places at which a much rarer one has another character, one more, or one fewer."""
    rarest: dict[tuple[int, str], float] = {}
    for text, frequency in frequencies.items():
        for i in range(len(text)):
            key = i, text[:i] + text[i + 1 :]
            rarest[key] = min(frequency, rarest.get(key, frequency))

    def has_variant(text: str, i: int) -> bool:
        without = text[:i] + text[i + 1 :]
        variants = rarest[i, without], rarest.get((i, text), math.inf), frequencies.get(without, math.inf)
        return min(variants) < _RARER * frequencies[text]

    least = min(frequencies.values(), default=0) / _RARER
    return {text: {i for i in range(len(text)) if has_variant(text, i)} for text, f in frequencies.items() if f > least}
