"""Read the extensions that contract-ops adds to ODCS in `customProperties`.

`_SCHEMAS_BY_LEVEL` says where each extension may stand and what form it has, and `_CONVERTERS` turns its values into
those of the model.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from contract_ops.common.formatting import closest_match, join_limited, quote_value, suggest_alternative
from contract_ops.contracts.cron import parse_cron
from contract_ops.contracts.durations import parse_duration, parse_period
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.holidays import holiday_dates
from contract_ops.contracts.model import Approval
from contract_ops.contracts.typos import find_typo
from contract_ops.contracts.validation import FLAG, TEXT, Schema, closed_mapping, list_of
from contract_ops.contracts.wire import CONTENT_MODELS, JSON_WIRE, PROTOBUF_WIRE
from contract_ops.contracts.yaml_reader import YamlList, YamlMap, iter_mappings

VENDOR = "contract-ops"
WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

_TEXT_OR_LIST: Schema = {"type": ["string", "array"], "items": TEXT, "minItems": 1}
_PERCENT: Schema = {"type": "number", "minimum": 0, "maximum": 100}
_MAX_TYPO_LENGTH_DIFFERENCE = 1  # characters; a similar name that differs more in length is another tool's property


def _one_of(*words: str) -> Schema:
    """Return the schema of a value that is one of these words."""
    return {"enum": list(words)}


_WIRE_SCHEMAS: dict[str, Schema] = {
    PROTOBUF_WIRE: closed_mapping(
        type=TEXT,
        required=FLAG,
        delimited=FLAG,
        oneof=TEXT,
        default=TEXT,
        numbers={"type": "object", "patternProperties": {"": {"type": "integer"}}},
        reserved=list_of(list_of({"type": "integer"}) | {"minItems": 2, "maxItems": 2}),
    ),
    JSON_WIRE: closed_mapping(required=FLAG, nullable=FLAG, content=_one_of(*CONTENT_MODELS)),
}
_SCHEMAS_BY_LEVEL: dict[str, dict[str, Schema]] = {
    "contract": {
        "schedule": closed_mapping(cron=TEXT, timezone=TEXT),
        "window": closed_mapping(
            ("column", "every"),
            column=_TEXT_OR_LIST,
            every=TEXT,
            timezone=TEXT,
            delay=TEXT,
            updatedColumn=_TEXT_OR_LIST,
            fullCheck=TEXT,
            allRows=FLAG,
        ),
        "consumers": list_of(
            closed_mapping(("name",), name=TEXT, team=TEXT, channel=TEXT, criticality=TEXT, uses=list_of(TEXT))
        ),
        "changePolicy": closed_mapping(
            compatibility=_one_of("backward", "forward", "full", "none"),
            noticePeriod=TEXT,
            maturity=_one_of("ad-hoc", "defined", "strict"),
            approvals=list_of(closed_mapping(consumer=TEXT, field=TEXT, version=TEXT, reason=TEXT)),
        ),
        "alerting": closed_mapping(
            mention=_TEXT_OR_LIST, remindAfter=TEXT, escalateTo=TEXT, escalateAfter=TEXT, samples=FLAG
        ),
        "upstream": {"type": ["string", "array"], "items": TEXT},
        "checkEngine": _one_of("duckdb", "spark"),
        "deadLetter": closed_mapping(maxRejectedPercent=_PERCENT, retention=TEXT),
    },
    "server": {
        "topic": TEXT,
        "sqlDialect": _one_of("server", "duckdb"),
        "reader": closed_mapping(
            delimiter={"type": "string", "pattern": r'^[^"\r\n\x00]\Z'},
            decimal=_one_of(".", ","),
            dayFirst=FLAG,
            nullValues=list_of({"type": ["string", "null"]}),
            encoding=TEXT,
            sheet={"type": ["string", "integer"]},
            header={"type": ["integer", "boolean"]},
        ),
    },
    "object": {
        "drift": closed_mapping(
            sensitivity=_one_of("low", "normal", "high"),
            segmentBy={"type": ["string", "array", "boolean"], "items": TEXT},
            holidays=_TEXT_OR_LIST,
        )
        | {"type": ["boolean", "object"]},
        "undeclaredFields": _one_of("warn", "fail", "ignore"),
        **_WIRE_SCHEMAS,
    },
    "field": {
        "drift": FLAG,
        "unit": TEXT,
        **_WIRE_SCHEMAS,
        "lifecycle": closed_mapping(
            stage=_one_of("experimental", "stable", "deprecated"), deprecatedOn=TEXT, sunsetOn=TEXT, replacedBy=TEXT
        ),
    },
    "SLA": {
        "objective": closed_mapping(("targetPercent",), targetPercent=_PERCENT, window=TEXT),
        "calendar": closed_mapping(
            days=list_of(_one_of(*WEEKDAYS)) | {"minItems": 1}, holidays=_TEXT_OR_LIST, timezone=TEXT
        ),
        "server": TEXT,
    },
}


def read_extensions(node: YamlMap, level: str, collector: ErrorCollector) -> dict[str, Any]:
    """Return the values of the valid extensions on one node, by name.

    `level` is what the node is: contract, server, object, field or SLA. Other vendors' properties are ignored.
    """
    schemas = _SCHEMAS_BY_LEVEL[level]
    entries = [entry for entry in iter_mappings(node, "customProperties") if _is_extension(entry, level, collector)]
    collector.require_unique("property", [(entry["property"], entry.line) for entry in entries])
    return {
        entry["property"]: entry["value"]
        for entry in entries
        if collector.validate(entry, "value", schemas[entry["property"]], entry["property"])
    }


def _is_extension(entry: YamlMap, level: str, collector: ErrorCollector) -> bool:
    """Tell whether a custom property is one of the level's extensions, and report it if it only seems to be."""
    if entry.get("vendor", VENDOR) != VENDOR or "property" not in entry:
        return False
    schema = _SCHEMAS_BY_LEVEL[level].get(entry["property"])
    if schema is None:
        _report_unknown_property(entry, level, collector)
        return False
    if "value" in entry and ("vendor" in entry or _resembles(entry["value"], schema)):
        return True
    collector.warn(entry.line, _describe_other_form(entry["property"], schema))
    return False


def _describe_other_form(name: str, schema: Schema) -> str:
    """Return the warning for a property that has an extension's name, and seems to be another tool's."""
    keys = schema.get("items", schema).get("properties")
    correction = f"give it the keys {join_limited(keys)}" if keys else "correct it"
    remedy = f"{correction}, or name its 'vendor' if it is for another tool"
    return f"the property '{name}' has no effect, as its value has another form; {remedy}"


def _resembles(value: Any, schema: Schema) -> bool:
    """Tell whether a value has the form of an extension, mistakes aside. Names such as `schedule` are in wide use.

    A mapping must have a key that is like one of the extension's, unless it is empty.
    """
    types = schema.get("type", "string")
    if not isinstance(value, YamlMap | YamlList):
        return ("string" in types and value is not None) or (isinstance(value, bool) and "boolean" in types)
    if ("object" if isinstance(value, YamlMap) else "array") not in types:
        return False
    if isinstance(value, YamlMap):
        likenesses = (find_typo(key, schema["properties"]) is not None for key in value)
    else:
        likenesses = (_resembles(item, schema["items"]) for item in value)
    return not value or any(likenesses)


def _report_unknown_property(entry: YamlMap, level: str, collector: ErrorCollector) -> None:
    """Report a custom property that is no extension at this level, if it seems meant as one.

    It is an error if it names contract-ops as its vendor. With no vendor it may be another tool's, so it gets only a
    warning, and only if it is a misplaced or misspelled extension.
    """
    name = entry["property"]
    known_names = _SCHEMAS_BY_LEVEL[level]
    if "vendor" in entry:
        remedy = suggest_alternative(name, known_names)
        collector.error(entry.line, f"unknown {level} property {quote_value(name)}; {remedy}")
    elif proper_levels := [other for other, schemas in _SCHEMAS_BY_LEVEL.items() if name in schemas]:
        collector.warn(entry.line, f"the property '{name}' has no effect here; it belongs on the {proper_levels[0]}")
    elif (match := closest_match(name, known_names)) and abs(len(match) - len(name)) <= _MAX_TYPO_LENGTH_DIFFERENCE:
        collector.warn(entry.line, f"the property {quote_value(name)} has no effect; did you mean '{match}'?")


def to_model_arguments(extension: YamlMap | None, collector: ErrorCollector) -> dict[str, Any]:
    """Convert an extension's entries to the keyword arguments of its class in the model.

    `noticePeriod: P30D` becomes `notice_period=timedelta(days=30)`. A value that is wrong is reported and left out.
    """
    if extension is None:
        return {}
    arguments = {}
    for key, value in extension.items():
        with collector.catch_at(extension.line_of(key)):
            arguments[_to_snake_case(key)] = _CONVERTERS[key](value) if key in _CONVERTERS else value
    return arguments


def _to_segment_fields(value: str | list[str] | bool) -> tuple[str, ...] | None:
    """Return the fields that `segmentBy` names: none for false, and None for true, which has them chosen."""
    if isinstance(value, bool):
        return None if value else ()
    return tuple(dict.fromkeys(as_tuple(value)))


def _to_snake_case(key: str) -> str:
    """Return a camelCase key in snake_case."""
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)


def validate_timezone(name: str) -> str:
    """Return an IANA time zone's name as it is, or raise ValueError if there is no such zone."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        remedy = suggest_alternative(name, available_timezones())
        raise ValueError(f"unknown time zone {quote_value(name)}; {remedy}") from None
    return name


def normalize_encoding(name: str) -> str:
    """Return Python's own name for a text encoding, or raise ValueError if there is no such encoding."""
    try:
        "".encode(name)  # unlike `codecs.lookup`, this also rejects codecs that are not for text, such as base64
    except LookupError:
        raise ValueError(f"unknown encoding {quote_value(name)}; use a name such as utf-8 or cp1252") from None
    return codecs.lookup(name).name


def _validate_header(value: int) -> int:
    """Return a header's line number or false as it is, or raise ValueError for any other value."""
    if value is not False and (value is True or value < 1):
        raise ValueError("'header' must be the number of the header's line, counted from 1, or false if there is none")
    return value if value is False else int(value)


def _parse_date(text: str) -> date:
    """Parse an ISO 8601 date, or raise ValueError with the remedy."""
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{quote_value(text)} is not a date; write it like 2026-03-01") from None


def _parse_holidays(value: str | list[str]) -> str | tuple[date, ...]:
    """Return a list of holidays as dates, or a country or region code as it is. Raise ValueError for an unknown one."""
    if isinstance(value, list):
        return tuple(map(_parse_date, value))
    try:
        holiday_dates(value)
    except (NotImplementedError, TypeError):
        raise ValueError(
            f"no holidays are known for {quote_value(value)}; use a code like DE or US-NY, or list dates"
        ) from None
    return value


def as_tuple(value: str | list[str]) -> tuple[str, ...]:
    """Return one text, or a list of them, as a tuple."""
    return (value,) if isinstance(value, str) else tuple(value)


def _read_null_values(values: YamlList) -> tuple[str, ...]:
    """Return the texts that stand for null in a file. An unquoted `NULL` or `~` is the text that its author typed."""
    return tuple(values.spellings[index] if value is None else value for index, value in enumerate(values))


# How the value under each key of an extension is converted. Any other key's value is used as it is.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["delay", "noticePeriod", "remindAfter", "escalateAfter", "retention", "window"], parse_duration),
    **dict.fromkeys(["column", "updatedColumn", "mention", "uses"], as_tuple),
    **dict.fromkeys(["deprecatedOn", "sunsetOn"], _parse_date),
    **dict.fromkeys(["targetPercent", "maxRejectedPercent"], Decimal),
    "approvals": lambda approvals: tuple(Approval(**approval) for approval in approvals),
    "cron": parse_cron,
    "days": lambda days: frozenset(map(WEEKDAYS.index, days)),
    "encoding": normalize_encoding,
    "header": _validate_header,
    "every": parse_period,
    "fullCheck": parse_duration,
    "holidays": _parse_holidays,
    "nullValues": _read_null_values,
    "segmentBy": _to_segment_fields,
    "timezone": validate_timezone,
}
