"""An incident and its parts, with all that is needed to send its messages and reminders from the store alone.

`alerts.lifecycle` decides how an incident changes. An `Incident` and its parts are stored as JSON under their field
names, so renaming a field needs a migration.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from contract_ops.contracts.model import Alerting, Severity
from contract_ops.model.results import UNREPAIRED, WORST_FIRST, Health, HistoryKey

# An audience is whom a message is for: one of these two, or a consumer's channel.
OWNER_AUDIENCE = "owner"
ESCALATION_AUDIENCE = "escalation"
PRODUCER_AUDIENCES = (OWNER_AUDIENCE, ESCALATION_AUDIENCE)

MONITOR_HISTORY_KEY = HistoryKey("contract-ops", -1, "")  # for the monitor's own incidents; no contract has version -1
CLEAN_RUNS_TO_RECOVER = 3  # a check that fails again sooner is flapping
LOADS = "loads"  # the id and the rule of the failure of a contract's file to load

Known = Health | Literal["unrepaired", "recovered"]  # what an audience last heard of a failure


class Ending(StrEnum):
    """How a failure ended without its rule passing. The values are stored."""

    WAIVED = "waived"
    EXPIRED = "expired"  # its bad rows were never repaired
    ROWS_LOST = "rows lost"  # the rows that had failed are no longer there to be evaluated
    RULE_REMOVED = "rule removed"
    NEVER_CHECKED = "never checked"  # the contract now makes its rule skip on every run
    DISMISSED = "dismissed"  # a person called its drift a false alarm


class FaultKind(StrEnum):
    """A way in which data is wrong that can reach the data built from it. The values are stored."""

    UNREADABLE = "unreadable"
    MISSING_ROWS = "missing rows"  # late, empty or too few
    EXTRA_ROWS = "extra rows"
    BAD_VALUES = "bad values"


@dataclass(frozen=True)
class Fault:
    """What is wrong with some data, and where."""

    kinds: tuple[FaultKind, ...]  # any one of these
    object: str | None
    fields: tuple[str, ...]  # their paths; none if it is the object as a whole


@dataclass(frozen=True)
class Suspect:
    """A fault in an upstream contract that would explain a failure."""

    contract: str
    major: int | None  # None for any
    fault: Fault  # without an object, it may be in any


@dataclass(frozen=True)
class UpstreamCause:
    """The failure of another contract that explains one of this contract's."""

    incident_id: int
    name: str  # of its contract, as alerts give it
    owner: str | None
    failure_id: str


@dataclass(frozen=True)
class UpstreamWait:
    """The scheduled runs of upstream contracts that an incident's new failures wait for, before they are announced."""

    ticks: tuple[tuple[HistoryKey, datetime], ...]  # when each was due
    since: datetime


@dataclass(frozen=True, kw_only=True)
class FailureDrift:
    """What an incident keeps of a drift failure, to tell a new finding from a known one and to say how to answer."""

    findings: dict[str, Severity] = field(default_factory=dict)  # by id, those that the incident has had
    cause: str | None = None  # of the newest finding; None once that is accepted
    event: tuple[str, ...] = ()  # the subjects that began to fail together, if there are several
    history_arguments: tuple[str, ...] = ()  # those with which a command names the contract and its server


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The latest failure of one rule within an incident, in words that are safe to send."""

    id: str  # the rule's id
    health: Health
    subject: str
    rule: str
    found: str
    expected: str | None = None
    segment: str | None = None  # the one that a drift finding is about
    rows_command: str | None = None  # writes its failing rows
    started_at: datetime | None = None  # since when it has failed
    since: str | None = None  # the same in words, unless `found` says so already
    trend: str | None = None
    samples: tuple[str, ...] = ()
    runbook: str | None = None
    link: str | None = None
    consumers: tuple[str, ...] = ()  # the consumers that it affects
    channels: tuple[str, ...] = ()  # those consumers' channels
    symptom: bool = False  # whether it follows from another failure, which is announced in its place
    failing: bool = True  # whether it failed in the latest run
    clean_runs: int = 0  # runs in a row that it has passed
    skipped: bool = False  # whether the latest run had no new data to evaluate its rule on
    unrepaired: bool = False  # whether it fails only on older data, which makes it a warning
    repaired: bool = False  # whether its rule has passed on the very data that had failed
    has_new_breach: bool = False  # whether bad data was found that has yet to be announced
    has_expired_breach: bool = False  # whether some of its bad data was closed without repair
    ending: Ending | None = None
    drift: FailureDrift | None = None
    new_finding: Severity | None = None  # the grade of a further drift finding that has yet to be announced
    dismissal: str | None = None  # who dismissed it, and why
    fault: Fault | None = None  # what it shows of its data, by which it may explain failures downstream
    suspects: tuple[Suspect, ...] = ()
    untraced: bool = False  # whether its cause upstream has yet to be looked for, until when it is not announced
    upstream: UpstreamCause | None = None
    outlived: str | None = None  # the contract that has stopped explaining it, until that is announced

    @property
    def is_error(self) -> bool:
        """Whether the failure is worse than a warning."""
        return self.health != "warn"

    @property
    def is_drift_warning(self) -> bool:
        """Whether the failure is drift that may well be natural, so that only its beginning is worth a message."""
        return self.is_drift and not (self.is_error or self.unrepaired)

    @property
    def is_drift(self) -> bool:
        """Whether the rule compares data with its own past, as does a metric without a limit."""
        return self.rule == "drift" or self.drift is not None

    @property
    def drift_subject(self) -> str:
        """What `accept` calls the failure's findings. See `Result.drift_subject`."""
        return self.id if self.rule == "metric" else self.subject

    @property
    def has_recovered(self) -> bool:
        """Whether the rule has passed on the data that had failed, or else for enough runs in a row."""
        return self.repaired or self.clean_runs >= CLEAN_RUNS_TO_RECOVER

    @property
    def is_over(self) -> bool:
        """Whether the failure has recovered, or has ended in another way."""
        return self.has_recovered or self.ending is not None

    @property
    def is_pressing(self) -> bool:
        """Whether the failure is reminded of and escalated.

        Another incident does that if the cause is upstream, and the monitor's own does it for a broken file.
        """
        return self.is_error and self.id != LOADS and not self.upstream


@dataclass(frozen=True, kw_only=True)
class AlertRouting:
    """Whom to alert about a contract, and how, as the contract said at its latest run."""

    name: str
    owner: str | None = None
    channel: str | None = None
    alerting: Alerting = field(default_factory=Alerting)
    history_arguments: tuple[str, ...] = ()  # those with which a command names the contract and its server


@dataclass(frozen=True)
class Mute:
    """A request to send no alerts about one rule, or about all of a contract's rules, until a given time."""

    rule: str | None  # a result's id, or None for every rule
    until: datetime
    reason: str
    by: str


@dataclass(frozen=True, kw_only=True)
class Incident:
    """One period in which rules of a contract fail on a server, and who has been told about it."""

    id: int
    stream: HistoryKey
    terms: AlertRouting
    opened_at: datetime
    worst: Health = "warn"
    failures: dict[str, Failure] = field(default_factory=dict)  # by result id
    told: dict[str, dict[str, Known]] = field(default_factory=dict)  # by audience, the failures that it knows of
    in_slack: bool = True  # False if its alerts were only printed
    noticed_at: datetime | None = None  # when the wait for the next reminder began
    reminders: int = 0  # how many have fallen due since the owner last heard of a further error
    error_since: datetime | None = None  # when the owner first heard of an error
    escalated_at: datetime | None = None
    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None
    stale_answer: str | None = None  # who had acknowledged it before it gained an error
    closed_because: str | None = None  # the reason, if it ended without recovering
    clean_since: datetime | None = None
    resolved_at: datetime | None = None  # when it was closed, or the first of the clean runs that resolved it
    dependants: tuple[str, ...] = ()  # the ids of the contracts that depend on its own directly
    affected: tuple[str, ...] = ()  # the ids of the contracts whose failures it has explained
    # For each audience that has no thread of its own, the upstream incident and audience in whose thread it was told.
    joined_threads: dict[str, tuple[int, str]] = field(default_factory=dict)
    wait: UpstreamWait | None = None

    @property
    def causes(self) -> list[Failure]:
        """The failures to announce, worst first: no symptoms, and while the incident is open, none that are over."""
        shown = (
            failure
            for failure in self.failures.values()
            if not failure.symptom and (self.resolved_at or not failure.is_over)
        )
        return sorted(shown, key=lambda failure: WORST_FIRST.index(failure.health))

    @property
    def untraced(self) -> list[Failure]:
        """The failures whose cause upstream has yet to be looked for."""
        return [failure for failure in self.failures.values() if failure.untraced]

    @property
    def load_failure(self) -> Failure | None:
        """The failure of the contract's file to load, while that lasts."""
        failure = self.failures.get(LOADS)
        return failure if failure and failure.failing else None

    @property
    def time_to_acknowledge(self) -> timedelta | None:
        """The time from opening to acknowledgement, which is never negative, or None if nobody has acknowledged."""
        return max(self.acknowledged_at - self.opened_at, timedelta()) if self.acknowledged_at else None

    @property
    def time_to_resolve(self) -> timedelta | None:
        """The time from opening to resolution, or None if the incident is open or was closed."""
        return self.resolved_at - self.opened_at if self.resolved_at and not self.closed_because else None

    def state(self, mutes: list[Mute]) -> str:
        """Return one of closed, resolved, recovering, muted, unrepaired, acknowledged, escalated or open."""
        if self.resolved_at:
            return "closed" if self.closed_because else "resolved"
        if self.clean_since:
            return "recovering"
        if self.causes and all(is_muted(failure, mutes) for failure in self.causes):
            return "muted"
        if self.causes and all(failure.unrepaired for failure in self.causes):
            return "unrepaired"
        if self.acknowledged_at:
            return "acknowledged"
        return "escalated" if self.escalated_at else "open"


def is_muted(failure: Failure, mutes: list[Mute]) -> bool:
    """Tell whether any of the mutes covers the failure. The caller passes only mutes that have not expired."""
    warning_id = f"{failure.id}.{UNREPAIRED}" if failure.unrepaired else None
    return any(mute.rule in (None, failure.id, warning_id) for mute in mutes)
