"""Incidents for a terminal, and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from rich.console import RenderableType

from contract_ops.common.formatting import format_duration, format_time, join_limited
from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import HistoryKey, format_iso
from contract_ops.reporting.terminal import new_table, safe_text, status_badge


def incident_to_dict(incident: Incident, mutes: list[Mute]) -> dict[str, Any]:
    times = {name: getattr(incident, name) for name in ("opened_at", "acknowledged_at", "escalated_at", "resolved_at")}
    spans = {name: getattr(incident, name) for name in ("time_to_acknowledge", "time_to_resolve")}
    return {
        "id": incident.id,
        "contract": incident.stream.contract,
        "major": incident.stream.major,
        "server": incident.stream.server or None,
        "owner": incident.terms.owner,
        "state": incident.state(mutes),
        "status": incident.worst,
        **{name: time and format_iso(time) for name, time in times.items()},
        "acknowledged_by": incident.acknowledged_by,
        **{name: None if length is None else length.total_seconds() for name, length in spans.items()},
        "failures": [failure.id for failure in incident.causes],
        "mutes": [
            {"rule": mute.rule, "until": format_iso(mute.until), "reason": mute.reason, "by": mute.by}
            for mute in ([] if incident.resolved_at else mutes)
        ],
    }


def format_optional_duration(length: timedelta | None) -> str:
    return "" if length is None else format_duration(length)


def render_incidents(incidents: Sequence[Incident], mutes: Mapping[HistoryKey, list[Mute]]) -> RenderableType:
    made = new_table("Contract", "State", "Worst", "Opened", "To acknowledge", "To resolve", "Checks")
    for each in incidents:
        state, checks = each.state(mutes[each.stream]), join_limited((failure.id for failure in each.causes), 3)
        for mute in [] if each.resolved_at else mutes[each.stream]:
            checks += f"; {mute.rule or 'all'} muted until {format_time(mute.until)}: {mute.reason}"
        answered = (
            f"{format_optional_duration(each.time_to_acknowledge)}, by {each.acknowledged_by}"
            if each.acknowledged_by
            else ""
        )
        made.add_row(
            safe_text(each.terms.name),
            state,
            status_badge(each.worst),
            format_time(each.opened_at),
            safe_text(answered),
            format_optional_duration(each.time_to_resolve),
            safe_text(checks),
        )
    return made
