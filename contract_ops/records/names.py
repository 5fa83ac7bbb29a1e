"""Match a record's keys to the declared fields."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Matching:
    keys: tuple[tuple[str, ...], ...]  # for each column; it is there if it has exactly one
    undeclared: bool


def match(columns: Sequence[str], names: Sequence[str]) -> Matching:
    """An exact name wins. Otherwise case and outer spaces do not matter, unless two names then fit."""
    exact = set(columns).intersection(names)
    loose: dict[str, list[str]] = {}
    for name in names:
        if name not in exact:
            loose.setdefault(_folded(name), []).append(name)
    keys = tuple((column,) if column in exact else tuple(loose.get(_folded(column), ())) for column in columns)
    return Matching(keys, len({key for found in keys for key in found}) < len(names))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())
