"""Cast a record's plain values to the logical types that its contract declares.

Each cast returns None for a value of the wrong type.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from contract_ops.contracts.model import Field
from contract_ops.engines.python.numbers import cast_integer, cast_number
from contract_ops.engines.python.values import SPACES, to_plain, to_text

Cast = Callable[[Any], Any]

_TRUE_WORDS = ("true", "t", "yes", "y", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "0")
_BOOLEANS = dict.fromkeys(_TRUE_WORDS, True) | dict.fromkeys(_FALSE_WORDS, False)
_NUMBER_PATTERNS = {
    "integer": re.compile(r"[+-]?[0-9]+(?:\.0*)?"),
    "number": re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_ONLY_STR = frozenset({str})


def choose_cast(field: Field) -> Cast:
    """Return the cast to a field's logical type. Dates and times have their own, in `datetimes`."""
    is_binary = field.options.get("format") == "binary" or bool(field.physical and "BLOB" in field.physical.kinds)
    casts: dict[str | None, Cast] = {
        None: to_text,
        "string": _cast_string_or_bytes if is_binary else _cast_string,
        "integer": cast_integer,
        "number": cast_number,
        "boolean": lambda raw: raw if type(raw) is bool else None,
        "object": cast_object,
        "map": lambda raw: raw if type(raw) is dict else None,
        "array": lambda raw: raw if type(raw) is list else None,
        "vector": _cast_vector,
    }
    return casts[field.type]


def _cast_string(raw: Any) -> str | None:
    """Cast to a string. Half of a surrogate pair is no character, and no file or message could carry it."""
    return raw if type(raw) is str and (raw.isascii() or not _SURROGATE.search(raw)) else None


def _cast_string_or_bytes(raw: Any) -> str | None:
    """Cast to the string of a binary field, which may also be given as bytes."""
    return to_text(raw) if type(raw) is bytes else _cast_string(raw)


def cast_object(raw: Any) -> dict[str, Any] | None:
    """Cast to an object, whose keys are text as JSON writes them. Two keys with the same text are a wrong type."""
    if type(raw) is not dict:
        return None
    if _ONLY_STR.issuperset(map(type, raw)):
        return raw
    by_text = {to_text(to_plain(key)): value for key, value in raw.items()}
    return by_text if len(by_text) == len(raw) else None


def _cast_vector(raw: Any) -> list[Any] | None:
    """Cast to a list of numbers, of which none may be null."""
    if type(raw) is not list:
        return None
    elements = [cast_number(to_plain(item)) for item in raw]
    return None if None in elements else elements


def to_plain_map_key(key: Any, field: Field) -> Any:
    """Return a map's key as a plain value. Blank text is null, unless the keys are strings."""
    key = to_plain(key)
    if field.type in ("string", None):
        return to_text(key)
    return None if type(key) is str and not key.strip(SPACES) else key


def cast_map_key(logical_type: str, cast: Cast, raw: Any) -> Any:
    """Cast a map's key to a number or a boolean. JSON writes every key as text, so text is parsed first."""
    if type(raw) is not str:
        return cast(raw)
    word = raw.strip(SPACES)
    if logical_type == "boolean":
        return _BOOLEANS.get(word.lower())
    return cast(Decimal(word)) if _NUMBER_PATTERNS[logical_type].fullmatch(word) else None
