"""A contract's terms and health as plain values, so that every view can be drawn from the store alone."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from contract_ops.common.formatting import pluralize
from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import WORST_FIRST, Health, HistoryKey, Report, Result


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    type: str
    required: bool
    unique: bool
    unit: str | None
    stage: str  # with its dates and its successor, if it has them
    description: str | None


@dataclass(frozen=True)
class ConsumerSummary:
    name: str
    team: str | None
    criticality: str | None
    uses: str


@dataclass(frozen=True, kw_only=True)
class ContractSummary:
    """What a contract said at its latest run."""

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
    promises: tuple[str, ...] = ()
    limits: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by result id, in the unit of its value
    needs: timedelta = timedelta()  # how far back its budgets and declared baselines reach


@dataclass(frozen=True)
class BlockedChange:
    """A breaking change that the gate blocked."""

    contract: str
    at: datetime
    change: str
    consumers: tuple[str, ...]


@dataclass(frozen=True)
class GateHistory:
    evaluated_changes: int  # changes of a contract
    stops: list[BlockedChange]

    @property
    def headline(self) -> str:
        if self.stops:
            return f"The gate has stopped {pluralize(len(self.stops), 'breaking change')}."
        seen = (
            f"in {pluralize(self.evaluated_changes, 'change')} that it judged"
            if self.evaluated_changes
            else "that this history knows of"
        )
        return f"The gate has never stopped a breaking change {seen}."


@dataclass(frozen=True, kw_only=True)
class ContractStatus:
    """One row of the board."""

    stream: HistoryKey
    summary: ContractSummary
    report: Report | None = None  # None for a contract that has never been evaluated
    days: dict[date, Health] = field(default_factory=dict)  # each recent day's worst status
    incident: Incident | None = None
    mutes: list[Mute] = field(default_factory=list)
    monitoring_error: str | None = None  # with the monitoring itself, which makes the report stale

    @property
    def status(self) -> Health:
        return self.report.status if self.report and not self.monitoring_error else "error"

    @property
    def lowest_budget(self) -> Result | None:
        """The one with the least left."""
        budgets = (
            r for r in (self.report.results if self.report else ()) if r.rule == "errorBudget" and r.value is not None
        )
        return min(budgets, key=lambda result: result.value or 0, default=None)

    @property
    def sort_key(self) -> tuple[int, int, HistoryKey]:
        return WORST_FIRST.index(self.status), -len(self.report.problems) if self.report else 0, self.stream
