"""Render incidents for a terminal, and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from rich.console import RenderableType

from contract_ops.common.formatting import format_duration, format_time, join_limited
from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import HistoryKey, format_iso
from contract_ops.reporting.terminal import new_table, safe_text, status_badge

_MAX_SHOWN_CHECKS = 3  # in one row of the table


def incident_to_dict(incident: Incident, mutes: list[Mute]) -> dict[str, Any]:
    """Return an incident as it appears in JSON output. `mutes` are its contract's, and durations are in seconds."""
    return {
        "id": incident.id,
        "contract": incident.stream.contract,
        "major": incident.stream.major,
        "server": incident.stream.server or None,
        "owner": incident.terms.owner,
        "state": incident.state(mutes),
        "status": incident.worst,
        "opened_at": format_iso(incident.opened_at),
        "acknowledged_at": _iso_or_none(incident.acknowledged_at),
        "escalated_at": _iso_or_none(incident.escalated_at),
        "resolved_at": _iso_or_none(incident.resolved_at),
        "closed_because": incident.closed_because,
        "acknowledged_by": incident.acknowledged_by,
        "time_to_acknowledge": _seconds_or_none(incident.time_to_acknowledge),
        "time_to_resolve": _seconds_or_none(incident.time_to_resolve),
        "failures": [failure.id for failure in incident.causes],
        "mutes": [
            {"rule": mute.rule, "until": format_iso(mute.until), "reason": mute.reason, "by": mute.by}
            for mute in _applicable_mutes(incident, mutes)
        ],
    }


def render_incidents(incidents: Sequence[Incident], mutes: Mapping[HistoryKey, list[Mute]]) -> RenderableType:
    """Return a table with a row for each incident."""
    table = new_table("Contract", "State", "Worst", "Opened", "To acknowledge", "To resolve", "Checks")
    for incident in incidents:
        contract_mutes = mutes.get(incident.stream, [])
        table.add_row(
            safe_text(incident.terms.name),
            incident.state(contract_mutes),
            status_badge(incident.worst),
            format_time(incident.opened_at),
            safe_text(_format_acknowledgement(incident)),
            format_optional_duration(incident.time_to_resolve),
            safe_text(_format_checks(incident, contract_mutes)),
        )
    return table


def format_optional_duration(duration: timedelta | None) -> str:
    """Format a duration for a table's cell, which is empty for None."""
    return "" if duration is None else format_duration(duration)


def _format_acknowledgement(incident: Incident) -> str:
    """Say how soon an incident was acknowledged, and by whom, if it was."""
    if not incident.acknowledged_by:
        return ""
    return f"{format_optional_duration(incident.time_to_acknowledge)}, by {incident.acknowledged_by}"


def _format_checks(incident: Incident, mutes: list[Mute]) -> str:
    """List the rules that caused an incident, and then what is muted. For a closed one, say how each ended."""
    if incident.closed_because:
        return incident.closed_because
    parts = [join_limited((failure.id for failure in incident.causes), _MAX_SHOWN_CHECKS)]
    for mute in _applicable_mutes(incident, mutes):
        parts.append(f"{mute.rule or 'all'} muted until {format_time(mute.until)}: {mute.reason}")
    return "; ".join(parts)


def _applicable_mutes(incident: Incident, mutes: list[Mute]) -> list[Mute]:
    """Return the contract's present mutes for an open incident, and none for one that has ended."""
    return [] if incident.resolved_at else mutes


def _iso_or_none(time: datetime | None) -> str | None:
    """Return a time in ISO 8601, or None for None."""
    return None if time is None else format_iso(time)


def _seconds_or_none(duration: timedelta | None) -> float | None:
    """Return a duration in seconds, or None for None."""
    return None if duration is None else duration.total_seconds()
