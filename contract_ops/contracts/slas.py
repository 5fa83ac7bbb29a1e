"""Read `slaProperties`."""

from __future__ import annotations

import re
from datetime import UTC, time
from typing import Any
from zoneinfo import ZoneInfo

from contract_ops.common.formatting import nearest, quoted, suggestion
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.extensions import Faults, converted, extensions, zone
from contract_ops.contracts.model import Calendar, Objective, Promise
from contract_ops.contracts.quality import runbook_of
from contract_ops.contracts.yaml_reader import Map, entries, text_of

_MEASURED = {
    "latency": "freshness",
    "ly": "freshness",
    "freshness": "freshness",
    "frequency": "frequency",
    "fy": "frequency",
    "timeofavailability": "timeOfAvailability",
}
_TYPO_LENGTH = 2  # a name within this many characters of a measured one's length, and close to it, is a slip


def read_promises(document: Map, faults: Faults) -> tuple[Promise, ...]:
    faults.distinct("SLA id", [(entry.get("id"), entry.line) for entry in entries(document, "slaProperties")])
    servers, promises = [server["server"] for server in entries(document, "servers")], []
    for entry in entries(document, "slaProperties"):
        ours = extensions(entry, "SLA", faults)
        objective = converted(ours.get("objective"), faults)
        calendar = Calendar(**converted(ours["calendar"], faults)) if "calendar" in ours else None
        elements = entry.get("element", document.get("slaDefaultElement", "")).split(",")
        with faults.at(entry.line):
            if "server" in ours and ours["server"] not in servers:
                raise ValueError(f"unknown server {quoted(ours['server'])}; {suggestion(ours['server'], servers)}")
            promises.append(
                Promise(
                    **_terms(entry, calendar),
                    id=entry.get("id"),
                    elements=tuple(name.strip() for name in elements if name.strip()),
                    server=ours.get("server"),
                    objective=Objective(**objective) if objective else None,
                    calendar=calendar,
                    runbook=runbook_of(entry),
                    line=entry.line,
                )
            )
    return tuple(promises)


def _terms(entry: Map, calendar: Calendar | None) -> dict[str, Any]:
    name, value = entry["property"], text_of(entry, "value") or ""
    kind = _MEASURED.get(re.sub("[-_ ]", "", name.lower()))
    stated = f"{value} {entry.get('unit', '')}".strip()
    if kind is None:
        close = nearest(name, ["latency", "freshness", "frequency", "timeOfAvailability"])
        if close and abs(len(close) - len(name)) <= _TYPO_LENGTH and close[:2] == name[:2].lower():
            raise ValueError(f"unknown SLA property {quoted(name)}; did you mean '{close}'?")
        return {"kind": name, "stated": stated}
    if kind == "timeOfAvailability":
        return {"kind": kind, "stated": value, "deadline": _deadline(value, calendar)}
    adverbs = {"hourly": "1 h", "daily": "1 d", "weekly": "1 w", "monthly": "31 d"}
    return {"kind": kind, "stated": stated, "within": parse_duration(adverbs.get(stated.lower(), stated))}


def _deadline(text: str, calendar: Calendar | None) -> time:
    clock, _, place = text.strip().partition(" ")
    try:
        deadline = time.fromisoformat(clock if clock[1:2] != ":" else "0" + clock)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a time of day; write it like 09:00 or 09:00-08:00") from None
    if deadline.tzinfo:
        return deadline
    name = place or (calendar.timezone if calendar else None)
    return deadline.replace(tzinfo=ZoneInfo(zone(name)) if name else UTC)
