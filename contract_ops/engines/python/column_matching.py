"""Match a record's keys to the declared columns."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class KeyMatches:
    """How a record's keys differ from the declared columns."""

    loose: dict[str, list[str]]  # for a column that no key names exactly, the keys that match it loosely
    has_undeclared: bool


def match_keys(columns: Sequence[str], keys: Sequence[Any]) -> KeyMatches | None:
    """Match keys to columns, or return None if a key is not text.

    An exact name wins. Otherwise case and outer spaces do not matter, so several keys may match one column.
    """
    if not all(type(key) is str for key in keys):
        return None
    exact = set(columns).intersection(keys)
    other_keys: dict[str, list[str]] = {}
    for key in keys:
        if key not in exact:
            other_keys.setdefault(_normalize_name(key), []).append(key)
    unmatched = (column for column in columns if column not in exact)
    loose = {column: found for column in unmatched if (found := other_keys.get(_normalize_name(column)))}
    return KeyMatches(loose, has_undeclared=len(exact.union(*loose.values())) < len(keys))


def _normalize_name(name: str) -> str:
    """Return a name without its case, its outer spaces and differences in how accents are encoded."""
    return unicodedata.normalize("NFC", name.strip().casefold())
