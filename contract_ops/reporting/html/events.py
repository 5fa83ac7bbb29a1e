"""Describe the events that charts mark, as JSON. Times are in seconds since 1970."""

from __future__ import annotations

from typing import Any

from contract_ops.common.formatting import format_duration, join_limited
from contract_ops.model.incidents import Incident
from contract_ops.model.timelines import DriftEvent

_MAX_NAMED_CHECKS = 3
# By a finding's outcome, the kind of its mark and its words.
_DRIFT_EVENTS = {
    "finding": ("finding", "Drift finding"),
    "accepted": ("change", "New normal, accepted"),
    "by itself": ("change", "New normal, as it lasted"),
    "dismissed": ("dismissal", "Dismissed"),
}


def describe_incident(incident: Incident) -> dict[str, Any]:
    """Return an incident as an event. One that is open has no end."""
    state = "open"
    if incident.resolved_at:
        state = f"{incident.state([])} after {format_duration(incident.resolved_at - incident.opened_at)}"
    return {
        "kind": "incident",
        "start": incident.opened_at.timestamp(),
        "end": incident.resolved_at.timestamp() if incident.resolved_at else None,
        "title": f"Incident, {state}",
        "detail": join_limited((failure.id for failure in incident.causes), _MAX_NAMED_CHECKS),
    }


def describe_drift_event(event: DriftEvent) -> dict[str, Any]:
    """Return a drift finding as an event. It names the cause, and never the values."""
    kind, title = _DRIFT_EVENTS[event.outcome]
    return {
        "kind": kind,
        "start": event.start.timestamp(),
        "end": (event.start if kind == "change" else event.end).timestamp(),
        "title": title,
        "detail": ", ".join(filter(None, [event.cause.replace("_", " "), event.note])),
    }
