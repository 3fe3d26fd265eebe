"""Tell a misspelling from a rare value that is merely spelt like a common one."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from aimnet_airflow.model.arrays import Category

_MAX_LENGTH = 200
_SHORT = 3  # Codes this short all resemble each other.
_SIMILAR, _SIMILAR_IF_SHORT = 0.6, 0.5
_SMALL_EDIT = 2  # characters
# The confidence in the expected value that it takes, for a slip of a key, for other edits, and for a digit.
_SURE_OF_SLIP, SURE, _SURE_OF_DIGIT = 0.3, 0.9, 0.98
_MAX_VARIANTS = 500
_SLIP_PLACES = 3

Edit = tuple[int, str, str]  # its place in the expected value, what was typed, and what was meant


def _edits(observed: object, expected: object) -> list[Edit] | None:
    """None if the two are not alike."""
    if not isinstance(observed, str) or not isinstance(expected, str) or len(expected) < 2:
        return None
    typed, meant = observed.casefold()[:_MAX_LENGTH], expected.casefold()[:_MAX_LENGTH]
    matcher = SequenceMatcher(None, typed, meant, autojunk=False)
    if matcher.ratio() < (_SIMILAR if len(meant) > _SHORT else _SIMILAR_IF_SHORT):
        return None
    return [(k, typed[i:j], meant[k:m]) for kind, i, j, k, m in matcher.get_opcodes() if kind != "equal"]


def _is_slip(edits: list[Edit] | None, expected: object) -> bool:
    if edits is None or len(str(expected)) <= _SHORT or _only_digits(edits):
        return False
    return all(max(len(typed), len(meant)) <= _SMALL_EDIT for _, typed, meant in edits)


def _only_digits(edits: list[Edit]) -> bool:
    return bool(edits) and all((typed + meant).isdigit() for _, typed, meant in edits)


def confidence_needed(observed: object, expected: object) -> float:
    """The confidence in `expected` at which `observed` may be its misspelling; infinite if they are not alike."""
    if (edits := _edits(observed, expected)) is None:
        return float("inf")
    # Codes differ by a digit all the time, and words by a word.
    return _SURE_OF_DIGIT if _only_digits(edits) else _SURE_OF_SLIP if _is_slip(edits, expected) else SURE


def is_often_mistyped(expected: object, rare_values: Sequence[Category]) -> bool:
    """Slips of a key fall all over a word, while a family of codes differs in one place."""
    variants = (_edits(value, expected) for value in rare_values[:_MAX_VARIANTS])
    return len({edits[0][0] for edits in variants if edits and _is_slip(edits, expected)}) >= _SLIP_PLACES
