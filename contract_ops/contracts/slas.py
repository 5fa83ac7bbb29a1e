"""Read a contract's `slaProperties` into `Sla` values."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from contract_ops.common.formatting import closest_match, quote_value, suggest_alternative
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.extensions import read_extensions, to_model_arguments, validate_timezone
from contract_ops.contracts.model import Sla, SlaCalendar, SlaObjective
from contract_ops.contracts.quality import read_runbook
from contract_ops.contracts.standard import keys_of
from contract_ops.contracts.typos import find_typo
from contract_ops.contracts.unenforced import UnsupportedError, check_other_keys, to_unenforced
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings, source_text

# The kinds of SLA that the data can show, by each spelling of `property` in lower case and without separators.
_MEASURED_KINDS = {
    "latency": "freshness",
    "ly": "freshness",
    "freshness": "freshness",
    "frequency": "frequency",
    "fy": "frequency",
    "timeofavailability": "timeOfAvailability",
}
_SUGGESTED_PROPERTIES = ("latency", "freshness", "frequency", "timeOfAvailability")
_MAX_TYPO_LENGTH_DIFFERENCE = 2  # characters; a similar name that differs more in length is another property
_DURATION_BY_ADVERB = {
    "hourly": "1 h",
    "daily": "1 d",
    "nightly": "1 d",
    "weekly": "1 w",
    "fortnightly": "2 w",
    "monthly": "31 d",
    "quarterly": "1 quarter",
    "yearly": "366 d",
    "annual": "366 d",
    "annually": "366 d",
}
_WESTERNMOST_OFFSET = timedelta(hours=-12)  # so `09:00-17:00` is a range of hours
_DECISIVE_KEYS = ("element", "unit")
_UPPER_BOUND_WORDS = re.compile(r"^(?:every|within|<=?) *", re.IGNORECASE)  # as in `every 15 minutes`
_FIGURE = re.compile(r"[-+]?[0-9]\S*(?: \S+)?|P[T0-9]\S*")  # a value that is meant to be measured, and is no prose


def read_slas(document: YamlMap, collector: ErrorCollector) -> tuple[Sla, ...]:
    """Read every entry of the document's `slaProperties`. Errors go to the collector."""
    entries = list(iter_mappings(document, "slaProperties"))
    collector.advise_unique("SLA id", [(entry.get("id"), entry.line) for entry in entries])
    slas = []
    for entry in entries:
        with collector.catch_at(entry.line):
            slas.append(_read_sla(entry, document, collector))
    return tuple(slas)


def _read_sla(entry: YamlMap, document: YamlMap, collector: ErrorCollector) -> Sla:
    """Read one entry of `slaProperties`. Raise ValueError if it is for an unknown server."""
    extensions = read_extensions(entry, "SLA", collector)
    objective = to_model_arguments(extensions.get("objective"), collector)
    calendar = None
    if "calendar" in extensions:
        calendar = SlaCalendar(**to_model_arguments(extensions["calendar"], collector))
    if "server" in extensions:
        _require_server(extensions["server"], document)
    if "valueExt" in entry:
        remedy = "remove it, or state it as an SLA of its own"
        collector.warn(entry.line_of("valueExt"), f"'valueExt' has no effect, as only 'value' is judged; {remedy}")
    elements = entry.get("element", document.get("slaDefaultElement", "")).split(",")
    return Sla(
        **_read_kind_and_value(entry, calendar, collector),
        id=entry.get("id"),
        elements=tuple(name.strip() for name in elements if name.strip()),
        server=extensions.get("server"),
        objective=SlaObjective(**objective) if objective else None,
        calendar=calendar,
        runbook=read_runbook(entry),
        line=entry.line,
    )


def _require_server(name: str, document: YamlMap) -> None:
    """Raise ValueError unless the document has a server of this name."""
    names = [server["server"] for server in iter_mappings(document, "servers")]
    if name not in names:
        raise ValueError(f"unknown server {quote_value(name)}; {suggest_alternative(name, names)}")


def _read_kind_and_value(entry: YamlMap, calendar: SlaCalendar | None, collector: ErrorCollector) -> dict[str, Any]:
    """Return an entry's `property`, `value` and `unit` as keyword arguments of `Sla`.

    A property that the data cannot show, such as `retention`, keeps its name as its kind and its value as text.
    """
    name = entry["property"]
    value = source_text(entry, "value") or ""
    unit = entry.get("unit", "")
    kind = _MEASURED_KINDS.get(re.sub("[-_ ]", "", name.lower()))
    if kind == "timeOfAvailability" and not _is_time_zone(value, unit):
        unit = ""
    stated = f"{value} {unit}".strip()
    arguments = {"kind": kind or name, "stated": stated}
    try:
        if kind is None:
            _reject_misspelled_property(name)
            return arguments
        check_other_keys(entry, keys_of("ServiceLevelAgreementProperty"), _DECISIVE_KEYS, collector)
        if kind == "timeOfAvailability":
            return arguments | {"deadline": _parse_deadline(stated, calendar)}
        return arguments | {"within": _parse_longest_time(value, stated)}
    except ValueError as error:
        return arguments | {"unenforced": to_unenforced(error)}


def _is_time_zone(value: str, unit: str) -> bool:
    """Tell whether a deadline's `unit` is meant as its time zone, as in `{value: "06:00", unit: CET}`."""
    is_bare_time = re.fullmatch("[0-9:]+", value.strip()) is not None
    return is_bare_time and (unit.isupper() or "/" in unit)


def _parse_longest_time(value: str, stated: str) -> timedelta:
    """Parse the value of a freshness or frequency SLA. `stated` is the value with its unit.

    Raise ValueError for a figure or an adverb that is wrong, and `UnsupportedError` for prose such as `real-time`.
    """
    word = value.strip().lower()
    if word in _DURATION_BY_ADVERB:
        return parse_duration(_DURATION_BY_ADVERB[word])
    intended = find_typo(word, _DURATION_BY_ADVERB)
    if intended and not word.endswith(intended):  # `biweekly` is another word
        raise ValueError(f"{quote_value(value)} is not a duration; did you mean '{intended}'?")
    with suppress(ValueError):  # a value such as PT6H needs no unit
        return parse_duration(_UPPER_BOUND_WORDS.sub("", value))
    duration = _UPPER_BOUND_WORDS.sub("", stated)
    try:
        return parse_duration(duration)
    except ValueError:
        if _FIGURE.fullmatch(duration):
            raise
        raise _prose_error(stated, "a duration, like '15 min'") from None


def _prose_error(stated: str, wanted: str) -> UnsupportedError:
    """Return the error for an SLA's value that is put in words."""
    return UnsupportedError(f"data cannot show whether {quote_value(stated)} is kept; to enforce it, write {wanted}")


def _reject_misspelled_property(name: str) -> None:
    """Raise ValueError if the name looks like a typo for a measured property, which would then go unchecked."""
    match = closest_match(name, _SUGGESTED_PROPERTIES)
    if match and abs(len(match) - len(name)) <= _MAX_TYPO_LENGTH_DIFFERENCE and match[:2] == name[:2].lower():
        raise ValueError(f"unknown SLA property {quote_value(name)}; did you mean '{match}'?")


def _parse_deadline(text: str, calendar: SlaCalendar | None) -> time:
    """Parse a time of day such as `9:00`, `09:00-08:00` or `09:00 Europe/Berlin`.

    Without an offset or a zone of its own, it is in the calendar's time zone, or else in UTC.
    """
    if not _FIGURE.fullmatch(text.strip()):
        raise _prose_error(text, "a time of day, like 09:00")
    time_text, _, zone_name = text.strip().partition(" ")
    has_one_digit_hour = time_text[1:2] == ":"
    try:
        deadline = time.fromisoformat("0" + time_text if has_one_digit_hour else time_text)
    except ValueError:
        raise ValueError(f"{quote_value(text)} is not a time of day; write it like 09:00 or 09:00-08:00") from None
    if (deadline.utcoffset() or timedelta()) < _WESTERNMOST_OFFSET:
        raise _prose_error(text, "one time of day, like 09:00, and no range")
    if deadline.tzinfo:
        return deadline
    if not zone_name and calendar:
        zone_name = calendar.timezone
    return deadline.replace(tzinfo=ZoneInfo(validate_timezone(zone_name)) if zone_name else UTC)
