"""Trace a new failure to the upstream failure that explains it. Everything here is pure.

An explained failure mentions nobody and is not reminded of. So that somebody always is, its cause must be a failure
that has been announced and that nothing explains in turn. A chain therefore leads to its root, and a cycle to no one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from contract_ops.contracts.usage import is_within
from contract_ops.model.incidents import (
    OWNER_AUDIENCE,
    Failure,
    Fault,
    FaultKind,
    Incident,
    Mute,
    Suspect,
    UpstreamCause,
    is_muted,
)
from contract_ops.model.results import HistoryKey

_RULES_OF_CHANGE = ("drift", "distance")


@dataclass(frozen=True)
class OpenIncidents:
    """The unresolved incidents that a failure could be traced to."""

    incidents: Sequence[Incident]  # oldest first
    load_mutes: Callable[[HistoryKey], list[Mute]]  # a history's active ones
    histories: Collection[HistoryKey]  # all that the store has

    def trace(self, incident: Incident, *, may_wait: bool) -> Incident:
        """Return the incident with a cause for each untraced failure that has one.

        The others are left to alert as usual or, with `may_wait`, stay untraced if something could explain them.
        """
        traced = {}
        for failure in incident.untraced:
            if cause := self._find_cause(incident, failure):
                traced[failure.id] = replace(failure, untraced=False, upstream=cause)
            elif not (may_wait and failure.suspects):
                outlived = failure.upstream.name if failure.upstream else None
                traced[failure.id] = replace(failure, untraced=False, upstream=None, outlived=outlived)
        return replace(incident, failures=incident.failures | traced)

    def _find_cause(self, incident: Incident, failure: Failure) -> UpstreamCause | None:
        """Return the cause that a failure has had so far if that still stands, or else the oldest, or None.

        Of one incident's failures, that of the same kind of rule is the likeliest.
        """
        causes = []
        for other, explaining in self._list_explaining(incident, failure):
            root, root_failure = self._find_root(other, explaining)
            if not (root and root_failure) or root.id == incident.id:
                continue
            is_known_cause = failure.upstream is not None and failure.upstream.incident_id == root.id
            is_announced = root_failure.id in root.told.get(OWNER_AUDIENCE, {}) and root.in_slack == incident.in_slack
            if is_announced and (is_known_cause or not is_muted(root_failure, self.load_mutes(root.stream))):
                rank = not is_known_cause, root.id, explaining.rule != failure.rule
                causes.append((rank, _as_cause(root, root_failure)))
        return min(causes, key=lambda ranked: ranked[0])[1] if causes else None

    def _list_explaining(self, incident: Incident, failure: Failure) -> Iterator[tuple[Incident, Failure]]:
        """Yield each failure directly upstream that can explain this one, with its incident."""
        for suspect in failure.suspects:
            for other in self.incidents:
                if self._is_history_of(suspect, other.stream, incident.stream.server):
                    yield from ((other, cause) for cause in other.causes if _can_explain(cause, failure, suspect))

    def _is_history_of(self, suspect: Suspect, history: HistoryKey, server: str) -> bool:
        """Return whether a history is the suspect's on the dependant's server, or on the only one that it is run on."""
        if history.contract != suspect.contract or suspect.major not in (None, history.major):
            return False
        servers = {key.server for key in self.histories if key.contract == history.contract}
        return history.server == server or len(servers) == 1

    def _find_root(self, incident: Incident, failure: Failure) -> tuple[Incident | None, Failure | None]:
        """Return the failure at the top of a chain with its incident, or None for both if it has stopped failing."""
        passed = set()
        while failure.upstream and (incident.id, failure.id) not in passed:
            passed.add((incident.id, failure.id))
            above = next((other for other in self.incidents if other.id == failure.upstream.incident_id), None)
            if not above or failure.upstream.failure_id not in above.failures:
                return None, None
            incident, failure = above, above.failures[failure.upstream.failure_id]
        stands_alone = failure.failing and not (failure.upstream or failure.untraced or failure.outlived)
        return (incident, failure) if stands_alone else (None, None)


def _as_cause(incident: Incident, failure: Failure) -> UpstreamCause:
    """Return how a dependant refers to a failure."""
    return UpstreamCause(incident.id, incident.terms.name, incident.terms.owner, failure.id)


def _can_explain(cause: Failure, failure: Failure, suspect: Suspect) -> bool:
    """Return whether an upstream failure is a suspected fault. No warning explains an error, nor old data new."""
    if (failure.is_error and not cause.is_error) or (cause.unrepaired and not failure.unrepaired):
        return False
    if not (cause.failing and cause.fault):
        return False
    only_changes_values = cause.rule in _RULES_OF_CHANGE and FaultKind.BAD_VALUES in cause.fault.kinds
    if failure.rule == "reconcile" and only_changes_values:  # values that are merely unusual reach both sides
        return False
    return _is_suspected(cause.fault, suspect.fault)


def _is_suspected(fault: Fault, suspected: Fault) -> bool:
    """Return whether a fault is of a suspected kind, in the suspected object, and in all of it or a suspected field."""
    if suspected.object not in (None, fault.object) or set(fault.kinds).isdisjoint(suspected.kinds):
        return False
    pairs = ((path.lower(), other.lower()) for path in fault.fields for other in suspected.fields)
    return not fault.fields or any(is_within(path, other) or is_within(other, path) for path, other in pairs)
