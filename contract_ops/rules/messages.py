"""What each row rule expects, and what rows that break it are like."""

from __future__ import annotations

from datetime import datetime
from decimal import Decimal
from typing import Any

from contract_ops.common.formatting import format_number, join_limited, quote_value, truncate
from contract_ops.contracts.model import Field
from contract_ops.model.results import format_iso
from contract_ops.rules.rule import Rule

# By rule: (what is expected, how "3 of 1,204 rows ..." goes on). `{}` is the rule's argument.
_PHRASES = {
    "type": ("values of type {}", "are not of type {}"),
    "physicalType": ("stored as {}", "do not fit {}"),
    "required": ("a value in every row", "are null"),
    "unique": ("no repeated value", "repeat an earlier value"),
    "primaryKey": ("a complete and unrepeated key ({})", "lack a key or repeat one"),
    "foreignKey": ("a match in {}", "have no match in {}"),
    "enum": ("one of {}", "hold a value that is not allowed"),
    "pattern": ("text that matches {}", "do not match {}"),
    "format": ("the format {}", "are not in the format {}"),
    "minimum": ("at least {}", "are below {}"),
    "maximum": ("at most {}", "are above {}"),
    "exclusiveMinimum": ("more than {}", "are not above {}"),
    "exclusiveMaximum": ("less than {}", "are not below {}"),
    "multipleOf": ("multiples of {}", "are not a multiple of {}"),
    "minLength": ("at least {} characters", "are shorter than {} characters"),
    "maxLength": ("at most {} characters", "are longer than {} characters"),
    "minItems": ("at least {} items", "have fewer than {} items"),
    "maxItems": ("at most {} items", "have more than {} items"),
    "uniqueItems": ("no repeated item", "repeat an item"),
    "minProperties": ("at least {} properties", "have fewer than {} properties"),
    "maxProperties": ("at most {} properties", "have more than {} properties"),
    "dimensions": ("{} dimensions", "do not have {} dimensions"),
    "elementType": ("elements that fit {}", "have an element that does not fit {}"),
    "normalized": ("vectors of length 1", "are not of length 1"),
    "condition": ("{}", "break {}"),
    "nullValues": ("null", "are null"),
    "missingValues": ("missing", "are missing"),
    "invalidValues": ("invalid", "are invalid"),
    "duplicateValues": ("duplicated", "repeat an earlier one"),
}
_METRICS = ("nullValues", "missingValues", "invalidValues", "duplicateValues")
_SHOWN_CHOICES = 8


def describe_expectation(rule: Rule) -> str:
    phrase = _phrases(rule)[0].format(_argument(rule))
    return f"{rule.limit} {'of ' * rule.limit.percent}rows {phrase}" if rule.name in _METRICS else phrase


def describe_violation(rule: Rule) -> str:
    return _phrases(rule)[1].format(_argument(rule))


def _phrases(rule: Rule) -> tuple[str, str]:
    if rule.name == "timezone":
        return (
            ("times with a zone", "have no time zone")
            if rule.argument
            else ("times without a zone", "have a time zone")
        )
    if rule.name == "required" and rule.argument:
        return "the properties {}", "lack one of {}"
    return _PHRASES[rule.name]


def _argument(rule: Rule) -> str:
    field: Field | None = rule.field
    match rule.name:
        case "type" if field:
            return str(field.type)
        case "physicalType":
            return truncate(rule.argument.spelling)
        case "primaryKey":
            return join_limited(chain[-1].path for chain in rule.key_paths)
        case "foreignKey":
            return join_limited(rule.argument)
        case "condition":
            return truncate(" ".join(rule.argument["expression"].split()), 160)
        case "enum" if field and field.classified:
            return "the declared values"
        case "enum" | "required" if rule.argument:
            return join_limited(map(_value, rule.argument), _SHOWN_CHOICES)
    return truncate(rule.argument) if isinstance(rule.argument, str) else _value(rule.argument)


def _value(value: Any) -> str:
    if isinstance(value, datetime):
        return format_iso(value)
    if isinstance(value, Decimal):
        return format_number(value)
    return quote_value(value) if isinstance(value, str) else str(value)
