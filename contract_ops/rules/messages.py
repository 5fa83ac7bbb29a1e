"""Word what a rule that counts rows expects, and what the rows that break it are like.

The phrases are in the rule catalogue. This module fills in the rule's argument.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from contract_ops.common.formatting import format_number, join_limited, quote_value, truncate
from contract_ops.contracts.rule_catalog import Wording, spec_of
from contract_ops.model.results import format_iso
from contract_ops.rules.rule import Rule

_MAX_CHOICES_SHOWN = 8
_MAX_EXPRESSION_CHARACTERS = 160


def describe_expectation(rule: Rule) -> str:
    """Return what the rule expects, such as "at least 1" or "at most 2% of rows null"."""
    phrase = _fill_in(_wording_of(rule).expected, rule)
    if spec_of(rule.name).metric_arguments is None:
        return phrase
    return f"{rule.limit} of rows {phrase}" if rule.limit.percent else f"{rule.limit} rows {phrase}"


def describe_violation(rule: Rule) -> str:
    """Return how a sentence such as "3 of 1,204 rows ..." goes on: "are below 1"."""
    return _fill_in(_wording_of(rule).violation, rule)


def _wording_of(rule: Rule) -> Wording:
    """Return the catalogue's phrases for the rule."""
    spec = spec_of(rule.name)
    if spec.wording_without_argument and not rule.argument:
        return spec.wording_without_argument
    assert spec.wording
    return spec.wording


def _fill_in(phrase: str, rule: Rule) -> str:
    """Put the rule's argument, or its named arguments, into a phrase."""
    named = rule.argument if isinstance(rule.argument, Mapping) else {}
    return phrase.format(_format_argument(rule), **{name: _format_value(value) for name, value in named.items()})


def _format_argument(rule: Rule) -> str:
    """Return the rule's argument as a message shows it. The allowed values of a classified field are not shown."""
    match rule.name:
        case "type" if rule.field:
            return str(rule.field.type)
        case "physicalType":
            return truncate(rule.argument.spelling)
        case "primaryKey":
            return join_limited(field_path[-1].path for field_path in rule.key_paths)
        case "foreignKey":
            return join_limited(rule.argument)
        case "condition":
            return truncate(" ".join(rule.argument["expression"].split()), _MAX_EXPRESSION_CHARACTERS)
        case "enum" if rule.field and rule.field.classified:
            return "the declared values"
    return _format_option(rule.argument)


def _format_option(value: Any) -> str:
    """Format an option's value: a list as its first items, and text without quotes."""
    if isinstance(value, tuple) and value:
        return join_limited(map(_format_value, value), _MAX_CHOICES_SHOWN)
    return truncate(value) if isinstance(value, str) else _format_value(value)


def _format_value(value: Any) -> str:
    """Format one value of a contract, with text in quotes."""
    if isinstance(value, datetime):
        return format_iso(value)
    if isinstance(value, Decimal):
        return format_number(value)
    return quote_value(value) if isinstance(value, str) else str(value)
