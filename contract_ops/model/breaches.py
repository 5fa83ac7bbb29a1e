"""Breaches: the places where a rule is known to fail, kept from run to run until the data there passes."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from contract_ops.model.measurements import Scope
from contract_ops.model.results import Result

MAX_UNREPAIRED = timedelta(days=30)  # after this, a breach that nobody has repaired is closed


class BreachState(StrEnum):
    """Whether a breach still counts against its contract. The values are stored."""

    OPEN = "open"
    WAIVED = "waived"  # by `resolve`, or because it was there before monitoring began
    EXPIRED = "expired"  # it went unrepaired for `MAX_UNREPAIRED`


@dataclass(frozen=True)
class ScopeResult:
    """One rule's result on one scope, with what tells its bad rows from others."""

    scope: Scope
    result: Result
    size: float = 0  # the number of bad rows; for a rule that counts none, how far its value is from the limit
    row_ids: tuple[int, ...] = ()  # as in `ViolationCount`


@dataclass(frozen=True)
class Breach:
    """A rule's failure in one window, in the rows that have no window, or in a table that has no windows."""

    latest: ScopeResult  # the failure as it was last measured
    found_at: datetime  # the `as_of` of the last run that found a new bad row in it
    state: BreachState = BreachState.OPEN
    waiver: str | None = None  # why it was waived

    @property
    def key(self) -> tuple[str, Scope]:
        """The rule's id and the scope, which identify a breach within its history."""
        return self.latest.result.id, self.latest.scope

    @property
    def is_drift(self) -> bool:
        """Whether it is a drift error, which came into a window after that was first evaluated."""
        return self.latest.result.rule == "drift"


@dataclass(frozen=True)
class BreachChanges:
    """What one run found out about breaches, as sets of rule ids. The incident policy acts on this.

    A rule that is in none of the sets has no data that could be read again, as with freshness or a batch. It recovers
    by passing several runs in a row.
    """

    open: frozenset[str] = frozenset()  # it has an open breach, and so has not recovered whatever its result
    new: frozenset[str] = frozenset()  # it has a breach that was not announced, or an older one with new bad rows
    repaired: frozenset[str] = frozenset()  # it had open breaches, and the last of them has just passed
    lost: frozenset[str] = frozenset()  # it is among those, but passed only because the rows are no longer there
    expired: frozenset[str] = frozenset()  # one of its breaches has just been closed without repair
    never_checked: frozenset[str] = frozenset()  # the contract makes it skip on every run
