"""Find the drift findings that are open in a history, for a person to accept or dismiss."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from contract_ops.drift.findings import Cause
from contract_ops.drift.maturity import MAX_AGE
from contract_ops.model.breaches import Breach, BreachState
from contract_ops.model.observations import Dismissal, DriftState, Observation
from contract_ops.model.profiles import WHOLE_TABLE, metric_rule_id
from contract_ops.model.results import HistoryKey, Window
from contract_ops.store import breaches, dismissals
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction


@dataclass(frozen=True)
class StoredFinding:
    """A finding, and the observation that carries it."""

    object: str
    path: str
    state: DriftState
    observation: Observation
    breach: Breach | None = None  # if it is an error that came into an older window

    @property
    def subject(self) -> str:
        """`object.field`, the object alone for drift of the whole table, or the id of a metric's rule."""
        if rule_id := metric_rule_id(self.path):
            return rule_id
        return self.object if self.path == WHOLE_TABLE else f"{self.object}.{self.path}"


def load_open_findings(db: Transaction, history_key: HistoryKey) -> list[StoredFinding]:
    """Return the findings that carry on into the next run.

    They are in the newest batch and the newest window and, for a field that matures, in the window now of each age.
    """
    recent = _load_unanswered(db, history_key, MAX_AGE + 1)
    return [finding for age, finding in recent if age in (0, finding.state.age)]


def load_breach_findings(db: Transaction, history_key: HistoryKey) -> list[StoredFinding]:
    """Return the findings of the open drift breaches, with the other halves of any swaps."""
    findings: list[StoredFinding] = []
    for breach in breaches.load(db, history_key).values():
        window, result = breach.latest.scope, breach.latest.result
        if not (breach.is_drift and breach.state is BreachState.OPEN):
            continue
        assert isinstance(window, Window) and result.object and result.cause
        if observation := BaselineRepository(history_key).load_window(db, result.object, window.end):
            carried = [found for found in _list_findings(result.object, observation) if not found.state.accepted]
            own = [finding for finding in carried if finding.subject == result.subject]
            if not own:  # the window has changed again, and could not be judged
                state = DriftState(result.cause, window.end, result.estimate, severity="error", score=result.value or 0)
                own = [StoredFinding(result.object, result.field or WHOLE_TABLE, state, observation)]
            findings += (replace(finding, breach=breach) for finding in add_swapped_columns(own, carried))
    return findings


def clear_breaches(db: Transaction, history_key: HistoryKey, answered: Sequence[StoredFinding]) -> None:
    """Delete the breaches of findings that have been accepted or dismissed."""
    cleared = {finding.breach.key: finding.breach for finding in answered if finding.breach}
    breaches.save(db, history_key, cleared, {})


def load_recent_findings(db: Transaction, history_key: HistoryKey, count: int) -> list[StoredFinding]:
    """Return the findings of the latest `count` windows and batches, whether they are over or not, the newest first."""
    findings = (finding for _, finding in _load_unanswered(db, history_key, count))
    return sorted(findings, key=lambda finding: finding.observation.at, reverse=True)


def add_swapped_columns(chosen: Sequence[StoredFinding], findings: Sequence[StoredFinding]) -> list[StoredFinding]:
    """Return the chosen findings with the other halves of any swaps among them, as a swap is one finding."""
    swaps = {(finding.object, finding.state.since) for finding in chosen if finding.state.cause == Cause.SWAP}
    halves = (other for other in findings if other.state.cause == Cause.SWAP and other not in chosen)
    return [*chosen, *(half for half in halves if (half.object, half.state.since) in swaps)]


def select_newest(findings: Sequence[StoredFinding]) -> list[StoredFinding]:
    """Return each change once, from its newest observation. A maturing field has one change at several ages."""
    oldest_first = sorted(findings, key=lambda finding: (finding.observation.at, finding.breach is None))
    newest = {_identify_change(finding): finding.observation for finding in oldest_first}
    return [finding for finding in findings if finding.observation is newest[_identify_change(finding)]]


def _identify_change(finding: StoredFinding) -> tuple[str, datetime | None]:
    """Return a finding's subject and, unless it is in rows that are still maturing, its start."""
    is_maturing = finding.state.age is not None and finding.state.age <= MAX_AGE
    return finding.subject, None if is_maturing else finding.state.since


def _load_unanswered(db: Transaction, history_key: HistoryKey, count: int) -> Iterator[tuple[int, StoredFinding]]:
    """Yield the latest observations' findings that are neither accepted nor dismissed, each with its carrier's age."""
    dismissed = dismissals.load(db, history_key)
    for object_name, observations in BaselineRepository(history_key).load_latest(db, count).items():
        for windowed in (False, True):
            newest_first = [observation for observation in reversed(observations) if observation.windowed == windowed]
            for age, observation in enumerate(newest_first):
                findings = _list_findings(object_name, observation)
                yield from ((age, finding) for finding in findings if not _is_answered(finding, dismissed))


def _list_findings(object_name: str, observation: Observation) -> list[StoredFinding]:
    """Return every finding that an observation carries."""
    by_path = observation.drift_states.items()
    return [StoredFinding(object_name, path, state, observation) for path, states in by_path for state in states]


def _is_answered(finding: StoredFinding, dismissed: Collection[Dismissal]) -> bool:
    """Return whether a finding is accepted, or was dismissed and has not grown clearer since."""
    return finding.state.accepted or any(
        (dismissal.object, dismissal.path, dismissal.state.since) == (finding.object, finding.path, finding.state.since)
        and finding.state.score <= dismissal.state.score
        for dismissal in dismissed
    )
