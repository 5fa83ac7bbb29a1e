"""An incident, with all that its messages need, so that it can be answered and reminded of from the store alone."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from contract_ops.contracts.model import Alerting
from contract_ops.model.results import WORST_FIRST, Health, HistoryKey

OWNER_AUDIENCE = "owner"  # an audience, like ESCALATION and like each consumer's channel
ESCALATION_AUDIENCE = "escalation"
MONITOR_HISTORY_KEY = HistoryKey(
    "contract-ops", -1, ""
)  # the monitor's own incidents; no contract has that major version
CLEAN_RUNS_TO_RECOVER = 3  # clean runs; a check that fails again sooner is flapping


@dataclass(frozen=True, kw_only=True)
class Failure:
    """One rule's last failure, in words that may be sent."""

    id: str
    health: Health
    subject: str
    rule: str
    found: str
    expected: str | None = None
    since: str | None = None
    trend: str | None = None
    samples: tuple[str, ...] = ()
    runbook: str | None = None
    link: str | None = None
    consumers: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()  # those consumers'
    symptom: bool = False  # of another failure, which is announced in its place
    failing: bool = True  # in the latest run
    clean_runs: int = 0

    @property
    def is_error(self) -> bool:
        return self.health != "warn"

    @property
    def has_recovered(self) -> bool:
        return self.clean_runs >= CLEAN_RUNS_TO_RECOVER


@dataclass(frozen=True, kw_only=True)
class AlertRouting:
    """What the contract said about alerts at its latest run."""

    name: str
    owner: str | None = None
    channel: str | None = None
    alerting: Alerting = field(default_factory=Alerting)


@dataclass(frozen=True)
class Mute:
    rule: str | None  # a result's id, or None for every one
    until: datetime
    reason: str
    by: str


@dataclass(frozen=True, kw_only=True)
class Incident:
    id: int
    stream: HistoryKey
    terms: AlertRouting
    opened_at: datetime
    worst: Health = "warn"
    failures: dict[str, Failure] = field(default_factory=dict)
    told: dict[str, dict[str, Health]] = field(default_factory=dict)  # by audience, the failures that it knows of
    in_slack: bool = True  # or only printed
    noticed_at: datetime | None = None  # when the owner last heard of it
    error_since: datetime | None = None  # when the owner first heard of an error
    escalated_at: datetime | None = None
    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None
    stale_answer: str | None = None  # who had acknowledged it before it gained an error
    closed_because: str | None = None  # where it ended without recovering
    clean_since: datetime | None = None
    resolved_at: datetime | None = None  # its first clean run, set once enough have followed

    @property
    def causes(self) -> list[Failure]:
        """Worst first, without symptoms, and while it is open without what has recovered."""
        shown = (f for f in self.failures.values() if not f.symptom and (self.resolved_at or not f.has_recovered))
        return sorted(shown, key=lambda failure: WORST_FIRST.index(failure.health))

    @property
    def time_to_acknowledge(self) -> timedelta | None:
        return max(self.acknowledged_at - self.opened_at, timedelta()) if self.acknowledged_at else None

    @property
    def time_to_resolve(self) -> timedelta | None:
        return self.resolved_at - self.opened_at if self.resolved_at else None

    def state(self, mutes: list[Mute]) -> str:
        if self.resolved_at or self.clean_since:
            return "resolved" if self.resolved_at else "recovering"
        if self.causes and all(is_muted(failure, mutes) for failure in self.causes):
            return "muted"
        return "acknowledged" if self.acknowledged_at else "escalated" if self.escalated_at else "open"


def is_muted(failure: Failure, mutes: list[Mute]) -> bool:
    return any(mute.rule in (None, failure.id) for mute in mutes)
