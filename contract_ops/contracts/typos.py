"""Tell a misspelled word from another word, in the parts of a contract where ODCS allows any."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import SequenceMatcher

from contract_ops.common.formatting import closest_match

_MIN_SIMILARITY = 0.75  # that of a four-letter word with two letters swapped
_MAX_LENGTH_DIFFERENCE = 4  # characters, as between `mustBeLessThanOrEqualTo` and `mustBeLessOrEqualTo`


def find_typo(word: str, valid: Iterable[str]) -> str | None:
    """Return the valid word that `word` seems to misspell, or None if it seems to be another word."""
    match = closest_match(word, valid)
    if match is None or abs(len(match) - len(word)) > _MAX_LENGTH_DIFFERENCE:
        return None
    similarity = SequenceMatcher(None, word.casefold(), match.casefold()).ratio()
    return match if similarity >= _MIN_SIMILARITY else None
