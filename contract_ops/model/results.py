"""Results and reports: the outcome of evaluating a contract, as it is printed, stored and alerted on.

An evaluation gives one `Result` for each rule, and gathers those of one window, or of one whole batch, in a `Report`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Severity

Status = Literal["pass", "fail", "error", "skip"]
Health = Literal["pass", "warn", "fail", "error"]  # a status and a severity in one word

AGE_RULES = ("freshness", "frequency", "timeOfAvailability")  # their value is the newest row's age in seconds
UNREPAIRED = "unrepaired"  # the rule that warns of an older breach; its `cause` is the rule that was broken
WITHOUT_WINDOW = "none"  # how a command names the rows that are in no window
WORST_FIRST: tuple[Health, ...] = ("error", "fail", "warn", "pass")


def format_iso(time: datetime) -> str:
    """Format a time as ISO 8601 in UTC, such as `2026-03-02T06:00:00Z`."""
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


@dataclass(frozen=True, order=True)
class Window:
    """The half-open period `[start, end)`, in UTC, whose rows are evaluated together."""

    start: datetime
    end: datetime

    def to_dict(self) -> dict[str, str]:
        """Return the window as it appears in JSON output."""
        return {"start": format_iso(self.start), "end": format_iso(self.end)}


@dataclass(frozen=True)
class Sample:
    """A row that broke a rule: where it is, the values that broke it, and its primary key."""

    place: str
    values: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    key: Mapping[str, str | None] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Segment:
    """The rows in which one field has one value, or those of one file or period."""

    field: str
    value: str
    hashed: bool = False  # whether `value` only stands in for a value that may not be shown
    # The part of the failing rows that are in it. None where the segment is what a drift finding is about.
    share: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the segment as it is printed in JSON."""
        share = {} if self.share is None else {"share": self.share}
        return {"field": self.field, "value": self.value, **share}

    def __str__(self) -> str:
        return f"{self.field} = {quote_value(self.value)}"


@dataclass(frozen=True)
class ExpectedRange:
    """The values between which drift detection expected one metric in one window or batch."""

    metric: str  # a built-in name, or "value" for a declared metric
    low: float
    high: float
    segment: Segment | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of evaluating one rule."""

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
    segment: Segment | None = None  # where the failure is, if that is in some of the rows only
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict)  # what was measured beside `value`
    runbook: str | None = None
    samples: tuple[Sample, ...] = ()
    windowed: bool = False  # whether it is about the report's window, and not the whole dataset

    # The rest are not printed, and are no part of the public interface.
    planned_id: str | None = dataclasses.field(default=None, repr=False)  # as in `Rule`
    # Where this result speaks for more than the report's own window, the result of that window alone.
    window_result: Result | None = dataclasses.field(default=None, compare=False, repr=False)
    # There, the windows whose failures it adds up. None stands for the rows that have no window.
    scopes: tuple[Window | None, ...] = dataclasses.field(default=(), compare=False, repr=False)
    counts_rows: bool = dataclasses.field(default=False, compare=False, repr=False)  # `value` is a number of bad rows
    column_absent: bool = dataclasses.field(default=False, compare=False, repr=False)  # a needed column is absent
    renamed_to: str | None = dataclasses.field(default=None, compare=False, repr=False)  # that column's likely new name
    # For drift: the id of each finding that stands, which is when it began; those of them that are errors; and the
    # paths of all the fields that began to fail in one event.
    finding_ids: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    error_finding_ids: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    same_event: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    # For drift: stored beside the window's metrics.
    expected_ranges: tuple[ExpectedRange, ...] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def health(self) -> Health:
        """The status, with a failure of severity `warning` as `warn`, and a skip as `pass`."""
        if self.status == "fail":
            return "fail" if self.severity == "error" else "warn"
        return "error" if self.status == "error" else "pass"

    @property
    def subject(self) -> str:
        """What the rule is about, as `object.field` or `object`. It is empty for a rule on the whole contract."""
        return ".".join(part for part in (self.object, self.field) if part)

    @property
    def drift_subject(self) -> str:
        """What `accept` calls the rule's findings: its subject or, as an object may have many metrics, its id."""
        return self.id if self.rule == "metric" else self.subject

    @property
    def is_drift_finding(self) -> bool:
        """Whether the result fails for differing from its own past, so that it can be accepted or dismissed."""
        is_forecast = self.rule == "metric" and self.cause is not None
        return self.status == "fail" and (self.rule_name == "drift" or is_forecast)

    @property
    def has_waiver(self) -> bool:
        """Whether the result passes only because some bad data is waived, which is all that can alter a pass."""
        return self.status == "pass" and self.window_result is not None

    @property
    def rule_id(self) -> str:
        """The id of the rule that the result is about. For an `unrepaired` warning, that is the broken rule."""
        return self.id.removesuffix(f".{UNREPAIRED}") if self.rule == UNREPAIRED else self.id

    @property
    def rule_name(self) -> str:
        """The name of the rule that the result is about. For an `unrepaired` warning, that is the broken rule."""
        return self.cause if self.rule == UNREPAIRED and self.cause else self.rule

    @property
    def message_states_start(self) -> bool:
        """Whether the message already says since when or where the rule fails, so that nothing need be added."""
        names_its_windows = self.rule == UNREPAIRED or self.window_result is not None
        return self.status == "fail" and (self.rule == "drift" or bool(self.finding_ids) or names_its_windows)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as it appears in JSON output, without the optional keys that are empty."""
        required_keys = ("id", "object", "field", "rule", "status", "severity", "value", "rows", "message")
        output = {key: getattr(self, key) for key in required_keys}
        if self.cause:
            output |= {"cause": self.cause, "estimate": self.estimate}
        if self.segment:
            output["segment"] = self.segment.to_dict()
        if self.expected:
            output["expected"] = self.expected
        if self.figures:
            output["figures"] = dict(self.figures)
        if self.runbook and self.health != "pass":
            output["runbook"] = self.runbook
        if self.samples:
            output["samples"] = [dataclasses.asdict(sample) for sample in self.samples]
        return output


def urgency_key(result: Result) -> tuple[int, bool]:
    """Return a key that sorts results worst first.

    Among equals, a declared distance test comes last: it says how far the data has moved, and the others say why.
    """
    return WORST_FIRST.index(result.health), result.rule == "distance"


@dataclass(frozen=True)
class Period:
    """The times of the rows that a report covers. An end that is None is open."""

    start: datetime | None = None
    end: datetime | None = None

    def to_dict(self) -> dict[str, str | None]:
        """Return the period as it appears in JSON output."""
        return {
            "start": format_iso(self.start) if self.start else None,
            "end": format_iso(self.end) if self.end else None,
        }


@dataclass(frozen=True)
class Unchecked:
    """Rows of one object that a report says nothing about, and why."""

    object: str
    rows: int | None  # None if they could not be counted
    reason: str


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a command must be told to read a report's data again."""

    contract_file: str
    names_server: bool  # whether the contract has several servers to choose from
    has_windows: bool
    reads_server: bool  # False for batches and topics
    batch_files: Mapping[str, str]  # by object name, the batches that are files


@dataclass(frozen=True, kw_only=True)
class Report:
    """The results of all of one contract's rules, for one window or for a whole batch.

    A run's newest report also speaks for the rest of the table: `covers` and `unchecked` say for how much of it.
    """

    contract: str
    version: str
    as_of: datetime
    window: Window | None
    results: tuple[Result, ...]
    server: str | None = None
    covers: Period = Period()
    unchecked: tuple[Unchecked, ...] = ()
    origin: Origin | None = dataclasses.field(default=None, compare=False, repr=False)  # neither printed nor stored

    @property
    def status(self) -> Health:
        """The health of the worst result."""
        return min((result.health for result in self.results), key=WORST_FIRST.index, default="pass")

    @property
    def problems(self) -> list[Result]:
        """The results that failed or could not be measured, worst first."""
        return sorted((result for result in self.results if result.health != "pass"), key=urgency_key)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as it appears in JSON output."""
        return {
            "contract": self.contract,
            "version": self.version,
            "server": self.server,
            "as_of": format_iso(self.as_of),
            "status": self.status,
            "window": self.window.to_dict() if self.window else None,
            "covers": self.covers.to_dict(),
            "unchecked": [dataclasses.asdict(unchecked) for unchecked in self.unchecked],
            "results": [result.to_dict() for result in self.results],
        }


@dataclass(frozen=True, order=True)
class HistoryKey:
    """Identifies one history and its incidents: a major version of a contract, on one server."""

    contract: str
    major: int
    server: str


@dataclass(frozen=True)
class ResultPoint:
    """One point of a rule's time series: the latest stored result of a window, or that of a run."""

    at: datetime  # the window's start, or the run's `as_of`
    status: Status
    value: float | None
    rows: int | None = None
