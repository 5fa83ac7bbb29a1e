"""Convert service levels to SLAs, and a latency between two columns to a condition on their rows."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from contract_ops.common import sql
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.durations import parse_duration, to_largest_unit
from contract_ops.contracts.extensions import VENDOR
from contract_ops.contracts.interop.dcs.section import Section
from contract_ops.contracts.yaml_reader import YamlMap

# The keys that may hold a service level's value, the most telling first.
_VALUE_KEYS = ("percentage", "period", "threshold", "interval", "cron", "time", "type", "description")
_DETAIL_KEYS = (
    "responseTime recoveryTime recoveryPoint timestampField sourceTimestampField processedTimestampField".split()
)
# Under their own names, these would have to be durations, and `latency` would mean the age of the newest row.
_NAMES_WHEN_NOT_MEASURED = {"freshness": "statedFreshness", "frequency": "statedFrequency", "latency": "statedLatency"}
_INTERVAL_WORDS = ("hourly", "daily", "weekly", "monthly")


class ServiceLevelConverter:
    """Converts the service levels of a document whose fields have been converted."""

    def __init__(self, properties: Mapping[str, YamlMap]) -> None:
        """`properties` holds every converted field by its path."""
        self._properties = properties

    def convert(self, levels: Section) -> list[YamlMap]:
        """Take every service level, and return the SLAs. Those that data cannot show are kept as they are worded."""
        sections = {name: levels.child(name) for name, level in levels.node.items() if isinstance(level, YamlMap)}
        freshness = sections.get("freshness")
        element = self._find_timestamp(freshness, "timestampField") if freshness else None
        slas = []
        for name, level in sections.items():
            if name == "latency" and self._add_latency_rule(level):
                continue
            if keys := self._convert_measured(name, level, element) or _convert_stated(name, level):
                details = {"description": level.text("description"), "customProperties": _take_details(level)}
                slas.append(level.to_odcs(keys | details))
        return slas

    def _convert_measured(self, name: str, level: Section, element: str | None) -> dict[str, Any]:
        """Return the keys of a freshness or a frequency that has a duration. Anything else gives none."""
        key = {"freshness": "threshold", "frequency": "interval"}.get(name)
        if not key:
            return {}
        text = (level.peek_text(key) or "").lower()
        if text in _INTERVAL_WORDS:
            value: dict[str, Any] = {"value": text}
        elif length := parse_simple_duration(text):
            value = dict(zip(("value", "unit"), to_largest_unit(length), strict=True))
        else:
            return {}
        if level.peek_text("timestampField") and not element:
            return {}
        level.take(key)
        level.take("timestampField")
        return {"property": name, **value, "element": element}

    def _add_latency_rule(self, level: Section) -> bool:
        """Add a condition to the processed timestamp, if both are columns of one model. Return whether they are."""
        source = self._find_timestamp(level, "sourceTimestampField") or ""
        processed = self._find_timestamp(level, "processedTimestampField") or ""
        length = parse_simple_duration(level.peek_text("threshold") or "")
        source_model, _, source_column = source.partition(".")
        model, _, column = processed.partition(".")
        if not (length and model and model == source_model) or "." in source_column + column:
            return False
        for key in ("threshold", "sourceTimestampField", "processedTimestampField"):
            level.take(key)
        amount, unit = to_largest_unit(length)
        expression = f"{sql.identifier(column)} <= {sql.identifier(source_column)} + INTERVAL '{amount} {unit}'"
        rule = {
            "id": "latency",
            "description": level.text("description"),
            "type": "custom",
            "engine": VENDOR,
            "implementation": {"check": "condition", "expression": expression},
        }
        converted = self._properties[processed]
        converted |= level.to_odcs({"quality": [*converted.get("quality", ()), level.to_odcs(rule)]})
        return True

    def _find_timestamp(self, level: Section, key: str) -> str | None:
        """Return the path of the date or timestamp that a key names, with or without its model. Note if none does."""
        name = level.peek_text(key)
        if not name:
            return None
        in_any_model = [path for path in self._properties if path.partition(".")[2] == name]
        paths = [name] if name in self._properties else in_any_model
        if len(paths) == 1 and self._properties[paths[0]].get("logicalType") in ("date", "timestamp"):
            return paths[0]
        level.note(f"{quote_value(name)} is not one date or timestamp field of this contract")
        return None


def _convert_stated(name: str, level: Section) -> dict[str, Any]:
    """Return the keys of an SLA that is only stated, or none if the service level says nothing."""
    key = next((key for key in _VALUE_KEYS if level.peek_text(key)), "")
    value = "unlimited" if level.flag("unlimited") else level.text(key)
    if not value:
        return {}
    if name in _NAMES_WHEN_NOT_MEASURED:
        level.note(f"is kept as '{_NAMES_WHEN_NOT_MEASURED[name]}' but not checked, for want of a duration or a field")
    return {"property": _NAMES_WHEN_NOT_MEASURED.get(name, name), "value": value}


def _take_details(level: Section) -> list[dict[str, Any]]:
    """Take what else the specification lets a service level say, as custom properties."""
    return level.custom_properties(*(key for key in level.remaining_keys() if key in (*_VALUE_KEYS, *_DETAIL_KEYS)))


def parse_simple_duration(text: str) -> timedelta | None:
    """Return the duration that a text such as `25h` or `PT24H` is, or None. Here a lone `m` means minutes."""
    is_iso = text.upper().startswith("P")
    try:
        return parse_duration(text if is_iso else re.sub(r"(?<=[0-9 ])m\b", "min", text))
    except ValueError:
        return None
