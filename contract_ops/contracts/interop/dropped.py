"""Keep account of the keywords that an import does not carry into the contract, so that none is lost in silence.

A reader names the keywords that it has carried over, and all the others end up here, known to it or not.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from contract_ops.common.formatting import join_limited, quote_value

# Keywords of JSON Schema and Avro that admit no more and no less data.
ANNOTATIONS = frozenset(
    "title description $comment examples example deprecated readOnly writeOnly doc namespace aliases order".split()
)

_MAX_LOCATIONS_SHOWN = 10


class DroppedKeywords:
    """The keywords that were left out, each with the places where it stood."""

    def __init__(self) -> None:
        self._locations: dict[str, dict[str, None]] = {}  # the inner dicts are ordered sets

    def add(self, location: str, keywords: Iterable[str], carried: Collection[str] = ()) -> None:
        """Record the keywords at a location, except those that were carried over."""
        for keyword in keywords:
            if keyword not in carried:
                self._locations.setdefault(keyword, {})[location] = None

    def describe(self, skipped: Collection[str] = ()) -> list[str]:
        """Return one note for each keyword that is not skipped."""
        return [
            f"{join_limited(locations, _MAX_LOCATIONS_SHOWN)}: a contract has no place for {quote_value(keyword)} here"
            for keyword, locations in self._locations.items()
            if keyword not in skipped
        ]
