"""Follow each breach from the run that finds it until it is repaired, waived or closed.

A breach is *recent* for one window's length after its last new bad row was found, and keeps its rule's severity. After
that it is *unrepaired*, which is a warning. `rules.whole_table` puts both into the newest report.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.breaches import MAX_UNREPAIRED, Breach, BreachChanges, BreachState, ScopeResult
from contract_ops.model.measurements import MAX_ROW_IDS, Scope
from contract_ops.model.results import Window
from contract_ops.rules.row_level import ROW_LEVEL_KINDS

# The rules that can be measured again on the same data. Freshness is about the time of the run. Drift has a
# breach only where an older window has changed, which `monitor.breach_tracking` decides.
TRACKED_KINDS = (
    *ROW_LEVEL_KINDS,
    MeasureKind.ROW_COUNT,
    MeasureKind.SQL,
    MeasureKind.AGGREGATE,
    MeasureKind.RECONCILIATION,
)
_FAR_WORSE = 10  # a recent breach is announced again if one run finds this many times its bad rows

Breaches = Mapping[tuple[str, Scope], Breach]


@dataclass(frozen=True)
class BreachClock:
    """The time of a run, and its newest closed window, from which the age of a breach follows."""

    as_of: datetime
    newest_window: Window | None

    @property
    def window_length(self) -> timedelta:
        """How long a breach stays recent."""
        return self.newest_window.end - self.newest_window.start if self.newest_window else timedelta()

    def is_recent(self, breach: Breach) -> bool:
        """Return whether an open breach still has its rule's severity.

        One in the newest window, in an open window, or in a table without windows always has, as that is present data.
        """
        scope = breach.latest.scope
        if breach.state is not BreachState.OPEN:
            return False
        if scope is None or (isinstance(scope, Window) and self.newest_window and scope >= self.newest_window):
            return True
        return self.as_of < breach.found_at + self.window_length

    def has_expired(self, breach: Breach) -> bool:
        """Return whether an open breach has gone unrepaired for so long that it is closed."""
        is_old = self.as_of >= breach.found_at + MAX_UNREPAIRED
        return is_old and breach.state is BreachState.OPEN and not self.is_recent(breach)


def update_breaches(
    known: Breaches,
    measured: Iterable[ScopeResult],
    clock: BreachClock,
    recall_known_failure: Callable[[ScopeResult], Breach | None],
) -> tuple[Breaches, BreachChanges]:
    """Return the breaches after a run, and what has changed about them.

    `measured` holds the passes and failures of the run. A breach in a scope that was not measured stays as it is. For a
    failure that has no breach yet, `recall_known_failure` returns one to record without an alert if it is not news.
    """
    updated = dict(known)
    new_ids = set()
    for found in measured:
        key = found.result.id, found.scope
        if found.result.status != "fail":
            updated.pop(key, None)
        elif same := _find_same_breach(found, known) or (None if key in known else recall_known_failure(found)):
            updated[key] = replace(same, latest=found)
        else:
            updated[key] = Breach(found, clock.as_of)
            if not _continues_recent_breach(found, known, clock):
                new_ids.add(found.result.id)
    expired = {key: _expire(breach) for key, breach in updated.items() if clock.has_expired(breach)}
    updated |= expired
    expired_ids = frozenset(rule_id for rule_id, _ in expired)
    open_ids = open_rule_ids(updated)
    repaired_ids = open_rule_ids(known) - open_ids - expired_ids
    return updated, BreachChanges(open=open_ids, new=frozenset(new_ids), repaired=repaired_ids, expired=expired_ids)


def open_rule_ids(breaches: Breaches) -> frozenset[str]:
    """Return the ids of the rules that have an open breach."""
    return frozenset(rule_id for (rule_id, _), breach in breaches.items() if breach.state is BreachState.OPEN)


def _find_same_breach(found: ScopeResult, known: Breaches) -> Breach | None:
    """Return the known breach that already holds all of a failure's bad rows, or None if some are new.

    That may be in another scope: a row that is dated in the future comes to lie in a window as time passes.
    """
    rule_id = found.result.id
    if previous := known.get((rule_id, found.scope)):
        return None if _has_new_rows(found, previous.latest) else previous
    if not found.row_ids or len(found.row_ids) == MAX_ROW_IDS:
        return None
    row_ids = set(found.row_ids)
    same_rule = (breach for (known_id, _), breach in known.items() if known_id == rule_id)
    return next((breach for breach in same_rule if _has_moved(row_ids, found, breach.latest)), None)


def find_inherited_breach(found: ScopeResult, former: Iterable[Breach]) -> Breach | None:
    """Return the breach that held a failure's bad rows before the contract changed its windows, or None.

    `former` are the breaches in scopes that the contract no longer has. Of several with the rows, an open one counts.
    """
    holders = [
        breach
        for breach in former
        if breach.latest.result.id == found.result.id and _overlap(breach.latest.scope, found.scope)
    ]
    if not holders or found.size > sum(breach.latest.size for breach in holders):
        return None
    return max(holders, key=lambda breach: (breach.state is BreachState.OPEN, breach.found_at))


def _overlap(one: Scope, other: Scope) -> bool:
    """Return whether two scopes can have a row in common."""
    if isinstance(one, Window) and isinstance(other, Window):
        return one.start < other.end and other.start < one.end
    return one is None or other is None


def _has_moved(row_ids: set[int], found: ScopeResult, previous: ScopeResult) -> bool:
    """Return whether a failure's bad rows were all in a breach that had no window."""
    had_no_window = not isinstance(previous.scope, Window)
    return had_no_window and found.size <= previous.size and row_ids <= set(previous.row_ids)


def _has_new_rows(found: ScopeResult, previous: ScopeResult) -> bool:
    """Return whether a failure has more bad rows than before, or any that it did not have.

    Of very many bad rows only the lowest ids are kept, so only ids up to the highest kept one can be told to be new.
    """
    if found.size > previous.size:
        return True
    if not previous.row_ids:
        return False
    new_ids = set(found.row_ids).difference(previous.row_ids)
    if len(previous.row_ids) < MAX_ROW_IDS:
        return bool(new_ids)
    highest_kept = max(previous.row_ids)
    return any(row_id < highest_kept for row_id in new_ids)


def _continues_recent_breach(found: ScopeResult, known: Breaches, clock: BreachClock) -> bool:
    """Return whether new bad rows belong to a breach that is being announced already.

    They do if their scope has a recent breach. So that a lasting failure is not announced every hour, they also do if
    the window just before theirs, on the same day, has one. A failure that has become far worse is always news.
    """
    scope = found.scope
    for (rule_id, known_scope), breach in known.items():
        if rule_id != found.result.id or not clock.is_recent(breach):
            continue
        is_far_worse = found.result.counts_rows and found.size >= _FAR_WORSE * breach.latest.size
        if not is_far_worse and (known_scope == scope or _follows_on_same_day(scope, known_scope)):
            return True
    return False


def _follows_on_same_day(scope: Scope, earlier: Scope) -> bool:
    """Return whether one scope is the window that comes right after another, and both start on one day in UTC."""
    if not (isinstance(scope, Window) and isinstance(earlier, Window)):
        return False
    return earlier.end == scope.start and earlier.start.date() == scope.start.date()


def _expire(breach: Breach) -> Breach:
    """Return a breach as closed. It is kept so that it is not found anew, which needs only its size."""
    result = replace(breach.latest.result, samples=())
    return replace(breach, latest=replace(breach.latest, result=result, row_ids=()), state=BreachState.EXPIRED)
