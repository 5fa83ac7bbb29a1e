"""What contract-ops adds to ODCS in `customProperties`: where each goes, its form, and its value."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from contract_ops.common.formatting import closest_match, quote_value, suggest_alternative
from contract_ops.contracts.durations import parse_duration, parse_period
from contract_ops.contracts.holidays import holiday_dates
from contract_ops.contracts.model import Approval
from contract_ops.contracts.validation import FLAG, TEXT, Schema, closed_mapping, find_schema_errors, list_of
from contract_ops.contracts.yaml_reader import ParseError, YamlMap, iter_mappings

VENDOR = "contract-ops"
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

_TEXTS: Schema = {"type": ["string", "array"], "items": TEXT, "minItems": 1}
_PERCENT: Schema = {"type": "number", "minimum": 0, "maximum": 100}
_CRON_WORDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def _one_of(*words: str) -> Schema:
    return {"enum": list(words)}


_SCHEMAS: dict[str, dict[str, Schema]] = {
    "contract": {
        "schedule": closed_mapping(cron=TEXT, timezone=TEXT),
        "window": closed_mapping(("column", "every"), column=_TEXTS, every=TEXT, timezone=TEXT, delay=TEXT),
        "consumers": list_of(
            closed_mapping(("name",), name=TEXT, team=TEXT, channel=TEXT, criticality=TEXT, uses=list_of(TEXT))
        ),
        "changePolicy": closed_mapping(
            compatibility=_one_of("backward", "forward", "full", "none"),
            noticePeriod=TEXT,
            maturity=_one_of("ad-hoc", "defined", "strict"),
            approvals=list_of(closed_mapping(consumer=TEXT, field=TEXT, version=TEXT, reason=TEXT)),
        ),
        "alerting": closed_mapping(mention=_TEXTS, remindAfter=TEXT, escalateTo=TEXT, escalateAfter=TEXT, samples=FLAG),
        "checkEngine": _one_of("duckdb", "spark"),
        "deadLetter": closed_mapping(maxRejectedPercent=_PERCENT, retention=TEXT),
    },
    "server": {
        "topic": TEXT,
        "reader": closed_mapping(
            delimiter={"type": "string", "pattern": r'^[^"\r\n\x00]\Z'},
            decimal=_one_of(".", ","),
            dayFirst=FLAG,
            nullValues=list_of({"type": ["string", "null"]}),
            encoding=TEXT,
            sheet={"type": ["string", "integer"]},
        ),
    },
    "object": {
        "drift": closed_mapping(sensitivity=_one_of("low", "normal", "high"), segmentBy=TEXT, holidays=_TEXTS)
        | {"type": ["boolean", "object"]},
        "undeclaredFields": _one_of("warn", "fail", "ignore"),
    },
    "field": {
        "drift": FLAG,
        "unit": TEXT,
        "lifecycle": closed_mapping(
            stage=_one_of("experimental", "stable", "deprecated"), deprecatedOn=TEXT, sunsetOn=TEXT, replacedBy=TEXT
        ),
    },
    "SLA": {
        "objective": closed_mapping(("targetPercent",), targetPercent=_PERCENT, window=TEXT),
        "calendar": closed_mapping(days=list_of(_one_of(*DAYS)) | {"minItems": 1}, holidays=_TEXTS, timezone=TEXT),
        "server": TEXT,
    },
}


class ErrorCollector:
    """Gathers a file's mistakes, so that one load reports them all."""

    def __init__(self) -> None:
        self.errors: list[ParseError] = []
        self.warnings: list[ParseError] = []

    def error(self, line: int, message: str) -> None:
        self.errors.append(ParseError(line, message))

    def warn(self, line: int, message: str) -> None:
        self.warnings.append(ParseError(line, message))

    @contextmanager
    def catch_at(self, line: int) -> Iterator[None]:
        """Note a ValueError in the block as a mistake on this line, and carry on after the block."""
        try:
            yield
        except ValueError as error:
            self.error(line, str(error))

    def validate(self, parent: YamlMap, key: str, schema: Schema, name: str | None = None) -> bool:
        found = find_schema_errors(parent, key, schema, name)
        self.errors += found
        return not found

    def require_unique(self, what: str, named: list[tuple[str | None, int]]) -> None:
        first: dict[str, int] = {}
        for name, line in named:
            if name in first:
                self.error(
                    line, f"the {what} {quote_value(name)} is declared twice (first on line {first[name]}); keep one"
                )
            elif name is not None:
                first[name] = line


def read_extensions(node: YamlMap, level: str, faults: ErrorCollector) -> dict[str, Any]:
    """Our valid custom properties on one node, by name."""
    ours, found = _SCHEMAS[level], {}
    candidates = [e for e in iter_mappings(node, "customProperties") if e.get("vendor", VENDOR) == VENDOR]
    faults.require_unique("property", [(e["property"], e.line) for e in candidates if e["property"] in ours])
    for entry in candidates:
        name = entry["property"]
        if name in ours:
            if faults.validate(entry, "value", ours[name], name):
                found[name] = entry["value"]
        elif "vendor" in entry:
            faults.error(entry.line, f"unknown {level} property {quote_value(name)}; {suggest_alternative(name, ours)}")
        elif homes := [home for home, names in _SCHEMAS.items() if name in names]:
            faults.warn(entry.line, f"the property '{name}' has no effect here; it belongs on the {homes[0]}")
        elif (close := closest_match(name, ours)) and abs(len(close) - len(name)) <= 1:
            faults.warn(entry.line, f"the property {quote_value(name)} has no effect; did you mean '{close}'?")
    return found


def to_model_arguments(value: YamlMap | None, faults: ErrorCollector) -> dict[str, Any]:
    """An extension's keys as the keyword arguments of its class in the model."""
    arguments = {}
    for key, item in (value or {}).items():
        with faults.catch_at(value.line_of(key) if value else 0):
            arguments[re.sub("[A-Z]", lambda m: "_" + m[0].lower(), key)] = _CONVERTERS.get(key, _same)(item)
    return arguments


def validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"unknown time zone {quote_value(name)}; {suggest_alternative(name, available_timezones())}"
        ) from None
    return name


def parse_cron(text: str) -> str:
    expression = _CRON_WORDS.get(text, " ".join(text.split()))
    try:
        if expression.count(" ") == 4:
            CronSim(expression, datetime(2000, 1, 1))
            return expression
    except (CronSimError, ValueError):
        pass
    raise ValueError(f"{quote_value(text)} is not a cron schedule; write five fields, like '15 * * * *'")


def normalize_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding {quote_value(name)}; use a name such as utf-8 or cp1252") from None
    return codecs.lookup(name).name


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{quote_value(text)} is not a date; write it like 2026-03-01") from None


def _holidays(value: str | list[str]) -> str | tuple[date, ...]:
    if isinstance(value, list):
        return tuple(map(_day, value))
    try:
        holiday_dates(value)
    except (NotImplementedError, TypeError):
        raise ValueError(
            f"no holidays are known for {quote_value(value)}; use a code like DE or US-NY, or list dates"
        ) from None
    return value


def _same(value: Any) -> Any:
    return value


def _texts(value: str | list[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["delay", "noticePeriod", "remindAfter", "escalateAfter", "retention", "window"], parse_duration),
    **dict.fromkeys(["column", "mention", "uses"], _texts),
    **dict.fromkeys(["deprecatedOn", "sunsetOn"], _day),
    **dict.fromkeys(["targetPercent", "maxRejectedPercent"], Decimal),
    "approvals": lambda approvals: tuple(Approval(**approval) for approval in approvals),
    "cron": parse_cron,
    "days": lambda days: frozenset(map(DAYS.index, days)),
    "encoding": normalize_encoding,
    "every": parse_period,
    "holidays": _holidays,
    "nullValues": lambda values: tuple(values.spellings[i] if v is None else v for i, v in enumerate(values)),
    "timezone": validate_timezone,
}
