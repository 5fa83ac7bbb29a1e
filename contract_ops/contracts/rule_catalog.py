"""The catalogue of rules: one `RuleSpec` for each rule that a result can name.

A spec says how a contract declares the rule, how it is measured, how its results are worded, which Dagster check shows
it, and which way its argument tightens. The loader, the planner, the gate and the reports all read this table, so a new
row rule needs only a spec here and a predicate in each of the DuckDB and Python engines.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import Any

from contract_ops.contracts.dateformat import ISO_8601, date_format_to_regex
from contract_ops.contracts.literals import parse_literal
from contract_ops.contracts.model import TEMPORAL_TYPES, Field
from contract_ops.contracts.thresholds import OPERATORS
from contract_ops.contracts.validation import SCALAR, TEXT, Schema, closed_mapping, list_of

# The `logicalTypeOptions` that say how to read or use a value, and ask nothing of it.
DESCRIPTIVE_OPTIONS = ("defaultTimezone", "distanceMetric", "embeddingModel", "embeddingModelVersion")


class MeasureKind(Enum):
    """How a rule is measured."""

    SCHEMA = auto()  # from the columns and files alone
    ROWS = auto()  # by counting the rows for which a predicate on one field is true
    ROW_COUNT = auto()
    KEY = auto()  # by counting the rows that repeat a key
    FOREIGN_KEY = auto()
    CONDITION = auto()  # by counting the rows for which a contract's SQL expression is false
    SQL = auto()
    AGGREGATE = auto()  # by a contract's SQL aggregate, which has a limit
    FORECAST = auto()  # by such an aggregate, which is compared with its own past
    RECONCILIATION = auto()  # by such an aggregate, which is compared with one on another object
    FRESHNESS = auto()  # from the newest value of a date or timestamp
    PROFILE = auto()  # by comparing a profile with those in the history
    ERROR_BUDGET = auto()  # from an SLA's earlier results
    NONE = auto()


AGGREGATE_KINDS = (MeasureKind.AGGREGATE, MeasureKind.FORECAST, MeasureKind.RECONCILIATION)


class CheckGroup(Enum):
    """Which Dagster asset check shows a rule's results."""

    SCHEMA = auto()  # one check for the object
    FIELD = auto()  # one check for each field; a rule on the whole object has its own
    SLO = auto()  # one check for each rule
    DRIFT = auto()  # one check for each field


@dataclass(frozen=True)
class Wording:
    """The phrases for a rule that counts rows.

    `{}` stands for the rule's argument, and `{name}` for that key of a check's `implementation`.
    """

    expected: str  # follows "expected"
    violation: str  # follows "3 of 1,204 rows"


def _keep_value(value: Any, field: Field) -> Any:
    """Return an option's value as YAML gave it."""
    return value


@dataclass(frozen=True)
class RuleSpec:
    """Everything about one rule, except how an engine measures it."""

    name: str
    wording: Wording | None = None
    wording_without_argument: Wording | None = None  # where the rule says something else if its argument is false
    kind: MeasureKind = MeasureKind.ROWS
    group: CheckGroup = CheckGroup.FIELD

    # A rule in `logicalTypeOptions`: how its value is typed, and whether a new value admits less data than an old one.
    parse_option: Callable[[Any, Field], Any] = _keep_value
    is_stricter: Callable[[Any, Any], bool] | None = None
    # An ODCS `metric`: the JSON Schema of its `arguments`.
    metric_arguments: Schema | None = None
    # One of our own checks (`type: custom`, `engine: contract-ops`): the JSON Schema of its `implementation`.
    check_arguments: Schema | None = None


def _parse_bound(value: Any, field: Field) -> Any:
    """Return a minimum or maximum as a value of the field's type."""
    return parse_literal(str(value), field)


def _parse_format(name: str, field: Field) -> str:
    """Return a format's name, with every spelling of ISO 8601 as one. Raise `ValueError` for an invalid date format."""
    if field.type in TEMPORAL_TYPES:
        if name == "date":  # OpenAPI's name, like `date-time`
            return "yyyy-MM-dd"
        if name.lower().replace("-", "").replace(" ", "") in (ISO_8601, "datetime", "rfc3339"):
            return ISO_8601
        date_format_to_regex(name)
    return name


def _check(*required: str, **arguments: Schema) -> Schema:
    """Return the JSON Schema of a check's `implementation`, which takes these arguments and no others."""
    return closed_mapping(required, check=TEXT, **arguments)


_SCHEMA_RULES = tuple(
    RuleSpec(name, kind=MeasureKind.SCHEMA, group=CheckGroup.SCHEMA)
    for name in ("source", "wellFormed", "undeclared", "present")
)

# Rules that are keys of a field or an object.
_FIELD_RULES = (
    RuleSpec("type", Wording("values of type {}", "are not of type {}")),
    RuleSpec("physicalType", Wording("stored as {}", "do not fit {}")),
    RuleSpec("enum", Wording("one of {}", "hold a value that is not allowed")),
    RuleSpec("unique", Wording("no repeated value", "repeat an earlier value"), kind=MeasureKind.KEY),
    RuleSpec(
        "primaryKey", Wording("a complete and unrepeated key ({})", "lack a key or repeat one"), kind=MeasureKind.KEY
    ),
    RuleSpec("foreignKey", Wording("a match in {}", "have no match in {}"), kind=MeasureKind.FOREIGN_KEY),
    # `required: true` on a field has no argument. The option of an object field lists its required properties.
    RuleSpec(
        "required",
        Wording("the properties {}", "lack one of {}"),
        wording_without_argument=Wording("a value in every row", "are null"),
        parse_option=lambda names, _: tuple(names),
        is_stricter=lambda new, old: set(new) > set(old),
    ),
)

# Rules that are keys of `logicalTypeOptions`.
_OPTION_RULES = (
    RuleSpec("pattern", Wording("text that matches {}", "do not match {}")),
    RuleSpec("format", Wording("the format {}", "are not in the format {}"), parse_option=_parse_format),
    RuleSpec(
        "timezone",
        Wording("times with a zone", "have no time zone"),
        wording_without_argument=Wording("times without a zone", "have a time zone"),
    ),
    RuleSpec("minimum", Wording("at least {}", "are below {}"), parse_option=_parse_bound, is_stricter=operator.gt),
    RuleSpec("maximum", Wording("at most {}", "are above {}"), parse_option=_parse_bound, is_stricter=operator.lt),
    RuleSpec(
        "exclusiveMinimum",
        Wording("more than {}", "are not above {}"),
        parse_option=_parse_bound,
        is_stricter=operator.gt,
    ),
    RuleSpec(
        "exclusiveMaximum",
        Wording("less than {}", "are not below {}"),
        parse_option=_parse_bound,
        is_stricter=operator.lt,
    ),
    RuleSpec(
        "multipleOf",
        Wording("multiples of {}", "are not a multiple of {}"),
        parse_option=lambda step, _: Decimal(step),
        is_stricter=lambda new, old: new % old == 0,
    ),
    RuleSpec("minLength", Wording("at least {} characters", "are shorter than {} characters"), is_stricter=operator.gt),
    RuleSpec("maxLength", Wording("at most {} characters", "are longer than {} characters"), is_stricter=operator.lt),
    RuleSpec("minItems", Wording("at least {} items", "have fewer than {} items"), is_stricter=operator.gt),
    RuleSpec("maxItems", Wording("at most {} items", "have more than {} items"), is_stricter=operator.lt),
    RuleSpec("uniqueItems", Wording("no repeated item", "repeat an item")),
    RuleSpec(
        "minProperties", Wording("at least {} properties", "have fewer than {} properties"), is_stricter=operator.gt
    ),
    RuleSpec(
        "maxProperties", Wording("at most {} properties", "have more than {} properties"), is_stricter=operator.lt
    ),
    RuleSpec("dimensions", Wording("{} dimensions", "do not have {} dimensions")),
    RuleSpec("elementType", Wording("elements that fit {}", "have an element that does not fit {}")),
    RuleSpec("normalized", Wording("vectors of length 1", "are not of length 1")),
)

# Rules that are entries of a `quality` list. What a metric expects follows its limit: "at most 2% of rows null".
_QUALITY_RULES = (
    RuleSpec("nullValues", Wording("null", "are null"), group=CheckGroup.SLO, metric_arguments=closed_mapping()),
    RuleSpec(
        "missingValues",
        Wording("missing", "are missing"),
        group=CheckGroup.SLO,
        metric_arguments=closed_mapping(missingValues=list_of(SCALAR)),
    ),
    RuleSpec(
        "invalidValues",
        Wording("invalid", "are invalid"),
        metric_arguments=closed_mapping(validValues=list_of(SCALAR), pattern=TEXT),
    ),
    RuleSpec(
        "duplicateValues",
        Wording("duplicated", "repeat an earlier one"),
        kind=MeasureKind.KEY,
        metric_arguments=closed_mapping(properties=list_of(TEXT) | {"minItems": 1}),
    ),
    RuleSpec("rowCount", kind=MeasureKind.ROW_COUNT, group=CheckGroup.SLO, metric_arguments=closed_mapping()),
    RuleSpec("sql", kind=MeasureKind.SQL),
    RuleSpec(
        "condition",
        Wording("{}", "break {}"),
        kind=MeasureKind.CONDITION,
        check_arguments=_check("expression", expression=TEXT),
    ),
    RuleSpec(
        "metric",
        kind=MeasureKind.AGGREGATE,  # or FORECAST, if it has no limit
        group=CheckGroup.SLO,
        check_arguments=_check("expression", expression=TEXT, by=TEXT, **{name: {} for name in OPERATORS}),
    ),
    RuleSpec(
        "reconcile",
        kind=MeasureKind.RECONCILIATION,
        group=CheckGroup.SLO,
        check_arguments=_check(
            "expression",
            "against",
            expression=TEXT,
            against=TEXT,
            againstExpression=TEXT,
            againstColumn=TEXT,
            tolerancePercent={"type": "number", "minimum": 0},
        ),
    ),
    RuleSpec(
        "distance",
        kind=MeasureKind.PROFILE,
        group=CheckGroup.DRIFT,
        check_arguments=_check(
            "method", "threshold", method=TEXT, baseline=TEXT, threshold={"type": "number", "minimum": 0}
        ),
    ),
)

# SLAs, and the rules that contract-ops adds by itself.
_MONITORING_RULES = (
    RuleSpec("freshness", kind=MeasureKind.FRESHNESS, group=CheckGroup.SLO),
    RuleSpec("frequency", kind=MeasureKind.FRESHNESS, group=CheckGroup.SLO),
    RuleSpec("timeOfAvailability", kind=MeasureKind.FRESHNESS, group=CheckGroup.SLO),
    RuleSpec("errorBudget", kind=MeasureKind.ERROR_BUDGET, group=CheckGroup.SLO),
    RuleSpec("rejectionRate", kind=MeasureKind.NONE, group=CheckGroup.SLO),
    RuleSpec("drift", kind=MeasureKind.PROFILE, group=CheckGroup.DRIFT),
)

CATALOG = {
    spec.name: spec for spec in (*_SCHEMA_RULES, *_FIELD_RULES, *_OPTION_RULES, *_QUALITY_RULES, *_MONITORING_RULES)
}
METRICS = tuple(spec.name for spec in _QUALITY_RULES if spec.metric_arguments)


def spec_of(name: str) -> RuleSpec:
    """Return a rule's spec. What contract-ops cannot enforce, such as a `text` rule, gets one that measures nothing."""
    return CATALOG.get(name) or RuleSpec(name, kind=MeasureKind.NONE)
