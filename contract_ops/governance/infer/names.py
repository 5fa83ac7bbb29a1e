"""Read what a field's name suggests about its values."""

from __future__ import annotations

import re

from contract_ops.contracts.model import Field

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|%")


def words_of(field: Field) -> list[str]:
    """Return the words of a field's name in lower case, so that `unitPrice_2` gives `unit` and `price`."""
    return [word.lower() for word in _WORD.findall(field.name)]


def has_word(field: Field, pattern: str) -> bool:
    """Return whether a whole word of a field's name matches a regular expression."""
    return any(re.fullmatch(pattern, word) for word in words_of(field))
