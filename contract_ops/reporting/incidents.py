"""Incidents for a terminal, and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from rich.console import RenderableType

from contract_ops.common.formatting import listed, moment, span
from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import Stream, iso
from contract_ops.reporting.terminal import badge, plain, table


def incident_record(incident: Incident, mutes: list[Mute]) -> dict[str, Any]:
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
        **{name: time and iso(time) for name, time in times.items()},
        "acknowledged_by": incident.acknowledged_by,
        **{name: None if length is None else length.total_seconds() for name, length in spans.items()},
        "failures": [failure.id for failure in incident.causes],
        "mutes": [
            {"rule": mute.rule, "until": iso(mute.until), "reason": mute.reason, "by": mute.by}
            for mute in ([] if incident.resolved_at else mutes)
        ],
    }


def took(length: timedelta | None) -> str:
    return "" if length is None else span(length)


def incidents_view(incidents: Sequence[Incident], mutes: Mapping[Stream, list[Mute]]) -> RenderableType:
    made = table("Contract", "State", "Worst", "Opened", "To acknowledge", "To resolve", "Checks")
    for each in incidents:
        state, checks = each.state(mutes[each.stream]), listed((failure.id for failure in each.causes), 3)
        for mute in [] if each.resolved_at else mutes[each.stream]:
            checks += f"; {mute.rule or 'all'} muted until {moment(mute.until)}: {mute.reason}"
        answered = f"{took(each.time_to_acknowledge)}, by {each.acknowledged_by}" if each.acknowledged_by else ""
        made.add_row(
            plain(each.terms.name),
            state,
            badge(each.worst),
            moment(each.opened_at),
            plain(answered),
            took(each.time_to_resolve),
            plain(checks),
        )
    return made
