"""A contract's summary and health as plain values, so that every status view can be drawn from the store alone.

`ContractSummary` and its parts are stored as JSON under their field names, so renaming a field needs a migration.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any

from contract_ops.common.formatting import pluralize
from contract_ops.contracts.model import Schedule
from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import WORST_FIRST, Health, HistoryKey, Report, Result, format_iso

GRACE_PERIOD = timedelta(minutes=30)  # for a scheduled run to wait in the queue and finish, or for a message to be sent


@dataclass(frozen=True)
class ColumnSummary:
    """One field of a contract, as the status views describe it."""

    name: str
    type: str
    required: bool
    unique: bool
    unit: str | None
    stage: str  # its lifecycle stage, with its dates and its replacement if it has them
    description: str | None


@dataclass(frozen=True)
class ConsumerSummary:
    """One consumer of a contract, as the status views describe it."""

    name: str
    team: str | None
    criticality: str | None
    uses: str  # what it uses, in words


@dataclass(frozen=True, kw_only=True)
class ContractSummary:
    """What a contract declared at its latest run."""

    version: str
    status: str = "active"
    purpose: str | None = None
    domain: str | None = None
    owner: str | None = None
    channel: str | None = None
    runbook: str | None = None
    asset: str = ""  # its asset's key in Dagster, with slashes
    several_objects: bool = False
    columns: tuple[ColumnSummary, ...] = ()
    consumers: tuple[ConsumerSummary, ...] = ()
    upstream: tuple[str, ...] = ()  # the ids of the contracts that it depends on directly
    promises: tuple[str, ...] = ()  # its SLAs, in words
    limits: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by result id, in the unit of its value
    needs: timedelta = timedelta()  # the history that its error budgets and declared baselines reach back over
    percent_rules: tuple[str, ...] = ()  # the ids of the rules whose value is a percentage
    schedule: Schedule | None = None  # None in a summary that an earlier release stored
    file: str = ""  # its file's absolute path
    host: str = ""  # the machine on which it had that path


@dataclass(frozen=True)
class BlockedChange:
    """A breaking change that the gate blocked, and the consumers that it would have broken."""

    contract: str
    at: datetime
    change: str
    consumers: tuple[str, ...]


@dataclass(frozen=True)
class GateHistory:
    """How many changes to contracts the gate has evaluated, and the breaking changes that it blocked."""

    evaluated_changes: int
    blocked_changes: list[BlockedChange]

    @property
    def headline(self) -> str:
        """A sentence that says how many breaking changes the gate has blocked."""
        if self.blocked_changes:
            return f"The gate has stopped {pluralize(len(self.blocked_changes), 'breaking change')}."
        if self.evaluated_changes:
            changes = pluralize(self.evaluated_changes, "change")
            return f"The gate has never stopped a breaking change in {changes} that it judged."
        return "The gate has never stopped a breaking change that this history knows of."


@dataclass(frozen=True, kw_only=True)
class ContractStatus:
    """The present state of one contract on one server, which is one row of the status board."""

    history_key: HistoryKey
    summary: ContractSummary
    report: Report | None = None  # the latest; None for a contract that has never been evaluated
    days: dict[date, Health] = field(default_factory=dict)  # each recent day's worst status
    incident: Incident | None = None
    failure_starts: dict[str, datetime] = field(default_factory=dict)  # by result id, if no incident has them
    mutes: list[Mute] = field(default_factory=list)
    monitoring_error: str | None = None  # what is wrong with the monitoring itself, which makes the report stale
    overdue_since: datetime | None = None  # when the first run that it has missed was due

    @property
    def status(self) -> Health:
        """The latest report's status, or `error` if there is no report or it is stale."""
        return self.report.status if self.report and not self.monitoring_error else "error"

    @property
    def waived(self) -> list[Result]:
        """The latest results that pass only because their bad rows are waived."""
        return [result for result in self.report.results if result.has_waiver] if self.report else []

    def failing_since(self, result: Result) -> datetime | None:
        """Return since when one of the latest results has failed, or None if that is not known."""
        failure = self.incident.failures.get(result.rule_id) if self.incident else None
        return failure.started_at if failure else self.failure_starts.get(result.id)

    @property
    def lowest_budget(self) -> Result | None:
        """The result of the error budget that has the least left, or None if no budget has a value."""
        results = self.report.results if self.report else ()
        budgets = (result for result in results if result.rule == "errorBudget" and result.value is not None)
        return min(budgets, key=lambda result: result.value or 0, default=None)

    @property
    def sort_key(self) -> tuple[int, int, HistoryKey]:
        """The row's place on the board: the worst status first, then the most problems."""
        problem_count = len(self.report.problems) if self.report else 0
        return WORST_FIRST.index(self.status), -problem_count, self.history_key

    def to_dict(self) -> dict[str, Any]:
        """Return the latest report as it appears in JSON output, with what holds of the contract now."""
        overdue_since = format_iso(self.overdue_since) if self.overdue_since else None
        return (self.report.to_dict() if self.report else {}) | {"health": self.status, "overdue_since": overdue_since}
