"""Read `slaProperties`."""

from __future__ import annotations

import re
from datetime import UTC, time
from typing import Any
from zoneinfo import ZoneInfo

from contract_ops.common.formatting import closest_match, quote_value, suggest_alternative
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.extensions import ErrorCollector, read_extensions, to_model_arguments, validate_timezone
from contract_ops.contracts.model import Sla, SlaCalendar, SlaObjective
from contract_ops.contracts.quality import read_runbook
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings, source_text

_MEASURED = {
    "latency": "freshness",
    "ly": "freshness",
    "freshness": "freshness",
    "frequency": "frequency",
    "fy": "frequency",
    "timeofavailability": "timeOfAvailability",
}
_TYPO_LENGTH = 2  # a name within this many characters of a measured one's length, and close to it, is a slip


def read_slas(document: YamlMap, faults: ErrorCollector) -> tuple[Sla, ...]:
    faults.require_unique(
        "SLA id", [(entry.get("id"), entry.line) for entry in iter_mappings(document, "slaProperties")]
    )
    servers, promises = [server["server"] for server in iter_mappings(document, "servers")], []
    for entry in iter_mappings(document, "slaProperties"):
        ours = read_extensions(entry, "SLA", faults)
        objective = to_model_arguments(ours.get("objective"), faults)
        calendar = SlaCalendar(**to_model_arguments(ours["calendar"], faults)) if "calendar" in ours else None
        elements = entry.get("element", document.get("slaDefaultElement", "")).split(",")
        with faults.catch_at(entry.line):
            if "server" in ours and ours["server"] not in servers:
                raise ValueError(
                    f"unknown server {quote_value(ours['server'])}; {suggest_alternative(ours['server'], servers)}"
                )
            promises.append(
                Sla(
                    **_terms(entry, calendar),
                    id=entry.get("id"),
                    elements=tuple(name.strip() for name in elements if name.strip()),
                    server=ours.get("server"),
                    objective=SlaObjective(**objective) if objective else None,
                    calendar=calendar,
                    runbook=read_runbook(entry),
                    line=entry.line,
                )
            )
    return tuple(promises)


def _terms(entry: YamlMap, calendar: SlaCalendar | None) -> dict[str, Any]:
    name, value = entry["property"], source_text(entry, "value") or ""
    kind = _MEASURED.get(re.sub("[-_ ]", "", name.lower()))
    stated = f"{value} {entry.get('unit', '')}".strip()
    if kind is None:
        close = closest_match(name, ["latency", "freshness", "frequency", "timeOfAvailability"])
        if close and abs(len(close) - len(name)) <= _TYPO_LENGTH and close[:2] == name[:2].lower():
            raise ValueError(f"unknown SLA property {quote_value(name)}; did you mean '{close}'?")
        return {"kind": name, "stated": stated}
    if kind == "timeOfAvailability":
        return {"kind": kind, "stated": value, "deadline": _deadline(value, calendar)}
    adverbs = {"hourly": "1 h", "daily": "1 d", "weekly": "1 w", "monthly": "31 d"}
    return {"kind": kind, "stated": stated, "within": parse_duration(adverbs.get(stated.lower(), stated))}


def _deadline(text: str, calendar: SlaCalendar | None) -> time:
    clock, _, place = text.strip().partition(" ")
    try:
        deadline = time.fromisoformat(clock if clock[1:2] != ":" else "0" + clock)
    except ValueError:
        raise ValueError(f"{quote_value(text)} is not a time of day; write it like 09:00 or 09:00-08:00") from None
    if deadline.tzinfo:
        return deadline
    name = place or (calendar.timezone if calendar else None)
    return deadline.replace(tzinfo=ZoneInfo(validate_timezone(name)) if name else UTC)
