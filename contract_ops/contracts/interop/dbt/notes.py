"""Collect what an import has to tell the user."""

from __future__ import annotations


class Notes:
    """What an import has to say, with each remark once and all the places that it is about."""

    def __init__(self) -> None:
        self.places: dict[str, dict[str, None]] = {}  # the inner dicts are ordered sets

    def add(self, place: str, remark: str) -> None:
        """Record a remark on a place."""
        self.places.setdefault(remark, {})[place] = None

    def add_not_carried(self, place: str, reason: object) -> None:
        """Record that something of dbt's is not in the contract, and why."""
        self.add(place, f"not carried over, as {reason}")

    def describe(self) -> list[str]:
        """Return a line for each remark. No place is left out, however many there are."""
        return [f"{remark}: {', '.join(places)}" for remark, places in self.places.items()]
