"""Decide which failures are news. Nothing here touches a file, a clock or the network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from contract_ops.results import Report, Result, Window


@dataclass(frozen=True)
class Breach:
    result: Result
    earlier: tuple[Window, ...] = ()  # the older windows that it failed in, if the newest is not among them


def breaches(report: Report, earlier: Sequence[tuple[Window, Result]]) -> list[Breach]:
    found = {result.id: Breach(result) for result in report.problems}
    present = set(found)
    for window, result in earlier:
        if result.id not in present:
            found[result.id] = Breach(result, (*found.get(result.id, Breach(result)).earlier, window))
    return list(found.values())


def advance(known: Mapping[str, str], report: Report, found: Sequence[Breach]) -> tuple[dict[str, str], list[Breach]]:
    """The incident's failures after this report, and those to announce. A skipped rule has not recovered."""
    unknown = {result.id for result in report.results if result.status == "skip"}
    failures = {name: health for name, health in known.items() if name in unknown}
    failures |= {breach.result.id: breach.result.health for breach in found}
    news = [
        b for b in found if b.result.id not in known or (known[b.result.id] == "warn" and b.result.health != "warn")
    ]
    return failures, news
