"""Verdicts, as they are printed, stored and alerted."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from contract_ops.contracts.model import Severity

Status = Literal["pass", "fail", "error", "skip"]
Health = Literal["pass", "warn", "fail", "error"]

AGE_RULES = ("freshness", "frequency", "timeOfAvailability")  # their value is the newest row's age in seconds
WORST_FIRST: tuple[Health, ...] = ("error", "fail", "warn", "pass")


def format_iso(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


@dataclass(frozen=True, order=True)
class Window:
    """The half-open span `[start, end)`, in UTC."""

    start: datetime
    end: datetime

    def to_dict(self) -> dict[str, str]:
        return {"start": format_iso(self.start), "end": format_iso(self.end)}


@dataclass(frozen=True)
class Sample:
    """A row that broke a rule: where it is, the values that broke it, and its primary key."""

    place: str
    values: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    key: Mapping[str, str | None] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict on one rule."""

    id: str
    object: str | None
    field: str | None
    rule: str
    status: Status
    severity: Severity
    value: float | None = None
    rows: int | None = None
    message: str
    expected: str | None = None
    cause: str | None = None
    estimate: float | None = None
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict)  # what was measured beside `value`
    runbook: str | None = None
    samples: tuple[Sample, ...] = ()
    windowed: bool = False  # whether it is about the report's window, and not the whole dataset

    @property
    def health(self) -> Health:
        if self.status == "fail":
            return "fail" if self.severity == "error" else "warn"
        return "error" if self.status == "error" else "pass"

    @property
    def subject(self) -> str:
        return ".".join(part for part in (self.object, self.field) if part)

    def to_dict(self) -> dict[str, Any]:
        always = ("id", "object", "field", "rule", "status", "severity", "value", "rows", "message")
        shown = {key: getattr(self, key) for key in always}
        if self.cause:
            shown |= {"cause": self.cause, "estimate": self.estimate}
        if self.expected:
            shown["expected"] = self.expected
        if self.figures:
            shown["figures"] = dict(self.figures)
        if self.runbook and self.health != "pass":
            shown["runbook"] = self.runbook
        if self.samples:
            shown["samples"] = [dataclasses.asdict(sample) for sample in self.samples]
        return shown


def urgency_key(result: Result) -> tuple[int, bool]:
    """Among equals, a declared distance comes last: it says how far the data has moved, and others say why."""
    return WORST_FIRST.index(result.health), result.rule == "distance"


@dataclass(frozen=True, kw_only=True)
class Report:
    """One contract's verdicts on one window, or on a whole batch."""

    contract: str
    version: str
    as_of: datetime
    window: Window | None
    results: tuple[Result, ...]
    server: str | None = None

    @property
    def status(self) -> Health:
        return min((result.health for result in self.results), key=WORST_FIRST.index, default="pass")

    @property
    def problems(self) -> list[Result]:
        """What failed or could not be measured, worst first."""
        return sorted((result for result in self.results if result.health != "pass"), key=urgency_key)

    def to_dict(self) -> dict[str, Any]:
        return {
            "contract": self.contract,
            "version": self.version,
            "server": self.server,
            "as_of": format_iso(self.as_of),
            "status": self.status,
            "window": self.window.to_dict() if self.window else None,
            "results": [result.to_dict() for result in self.results],
        }


@dataclass(frozen=True, order=True)
class HistoryKey:
    """What a history and its incidents belong to."""

    contract: str
    major: int
    server: str


@dataclass(frozen=True)
class ResultPoint:
    """One stored verdict in a rule's time series: a window's latest, or a run's."""

    at: datetime  # the window's start, or the run's `as_of`
    status: Status
    value: float | None
    rows: int | None = None


def failing_since(series: Sequence[ResultPoint]) -> datetime | None:
    """The start of the present run of failures. A skipped verdict does not end it."""
    since = None
    for point in reversed(series):
        if point.status == "pass":
            break
        if point.status != "skip":
            since = point.at
    return since
