"""Match a record's keys to the declared fields."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Matching:
    loose: dict[str, list[str]]  # the keys that fit a column, where none has its exact name
    undeclared: bool


def match(columns: Sequence[str], names: Sequence[Any]) -> Matching | None:
    """An exact name wins. Otherwise case and outer spaces do not matter, unless two names then fit.

    None if a name is not text.
    """
    if not all(type(name) is str for name in names):
        return None
    exact = set(columns).intersection(names)
    loose: dict[str, list[str]] = {}
    for name in names:
        if name not in exact:
            loose.setdefault(_folded(name), []).append(name)
    found = {column: keys for column in columns if column not in exact and (keys := loose.get(_folded(column)))}
    return Matching(found, len(exact.union(*found.values())) < len(names))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())
