"""Propose a field's rules, each with its evidence. A guess that new data is likely to break is not made."""

from __future__ import annotations

import math
import re
from decimal import Decimal

from contract_ops.common import sql
from contract_ops.common.formatting import format_number
from contract_ops.contracts.model import NUMERIC_TYPES, Field
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.governance.infer.columns import OdcsProperty
from contract_ops.governance.infer.headroom import HEADROOM_FACTOR, round_limit_down, round_limit_up
from contract_ops.governance.infer.keys import is_named_like_identifier
from contract_ops.governance.infer.observed_data import ObservedData
from contract_ops.rules import formats

_NULL_MARGIN_PERCENT = 5  # added to a limit on nulls, which is then rounded up to a multiple of it
_MAX_NULL_LIMIT_PERCENT = 60  # a higher limit would say too little to be worth a rule

_PERSONAL_FORMATS = ("email", "ipv4", "ipv6")
# A list of codes is tried only on a field that is named for it, as state codes look like country codes.
_NAME_PATTERN_BY_CODE_FORMAT = {"iso4217": "curr|ccy", "iso3166": "country|nation"}

_MAX_ENUM_VALUES = 20
_MIN_ROWS_PER_ENUM_VALUE = 3  # a value that is rarer suggests others that have not been seen yet

_MIN_VALUES_FOR_BOUNDS = 10
_MAX_MAGNITUDE_FOR_BOUNDS = "1e100"  # as SQL; it also rules out NaN and infinity
# Where the whole range is this many times that of the middle 98%, the next extreme may lie further out still.
_HEAVY_TAIL_RATIO = 3
_HEAVY_TAIL_HEADROOM_FACTOR = 10
_COUNTER_CORRELATION = 0.9  # with time, above which a number is a counter, and gets no maximum


def propose_rules(data: ObservedData, field: Field, is_key: bool) -> OdcsProperty:
    """Return the keys to add to a field's ODCS property: its nullability, and its format, enum or bounds."""
    rules = _propose_null_rule(data, field)
    is_binary = field.physical and "BLOB" in field.physical.kinds
    if field.type == "string" and not is_binary:
        rules |= _propose_format(data, field) or _propose_enum(data, field)
    elif field.type in NUMERIC_TYPES and not is_key and not is_named_like_identifier(field):
        rules |= _propose_bounds(data, field)
    return rules


def _propose_null_rule(data: ObservedData, field: Field) -> OdcsProperty:
    """Propose `required` for a field that is never null, or else a limit above its worst share of nulls."""
    is_null = data.relation.locate((field,)).cell.null
    null_percents = f"SELECT 100 * avg(CAST({is_null} AS INTEGER)) AS share FROM {data.recent_rows}"
    if data.has_windows:
        null_percents += f" GROUP BY {WINDOW}"
    (worst_percent,) = data.aggregate("max(share)", rows=f"({null_percents})")
    if worst_percent == 0:
        return {"required": CommentedValue(True, f"never null in {data.description}")}
    if worst_percent is None:
        return {}
    with_headroom = HEADROOM_FACTOR * worst_percent + _NULL_MARGIN_PERCENT
    limit = math.ceil(with_headroom / _NULL_MARGIN_PERCENT) * _NULL_MARGIN_PERCENT  # rounded up to a round number
    if limit > _MAX_NULL_LIMIT_PERCENT:
        return {}
    scope = "any one window" if data.has_windows else data.description
    commented_limit = CommentedValue(limit, f"at most {format_number(worst_percent)}% were null in {scope}")
    return {"quality": [{"metric": "nullValues", "unit": "percent", "mustBeLessOrEqualTo": commented_limit}]}


def _propose_format(data: ObservedData, field: Field) -> OdcsProperty:
    """Propose the first format that all of a text field's values have. Personal data is also marked confidential."""
    value = data.value_sql(field)
    conditions = _format_conditions(field, value)
    value_count, *all_match = data.aggregate(
        f"count({value})", *(f"bool_and({condition})" for condition in conditions.values())
    )
    text_format = next((name for name, matches in zip(conditions, all_match, strict=True) if matches), None)
    if not text_format:
        return {}
    evidence = f"all {value_count:,} values have this form"
    rules: OdcsProperty = {"logicalTypeOptions": {"format": CommentedValue(text_format, evidence)}}
    if text_format in _PERSONAL_FORMATS:
        rules["classification"] = CommentedValue("confidential", "keeps these values out of alerts and history")
    return rules


def _format_conditions(field: Field, value: str) -> dict[str, str]:
    """Return the SQL condition for each format that a field may have, in order of preference."""
    conditions = {name: sql.full_match(value, formats.PATTERNS[name]) for name in ("uuid", *_PERSONAL_FORMATS)}
    conditions["email"] += f" AND length({value}) <= {formats.MAX_LENGTHS['email']}"
    conditions["uri"] = f"{sql.full_match(value, formats.PATTERNS['uri'])} AND contains({value}, '://')"
    for name, name_pattern in _NAME_PATTERN_BY_CODE_FORMAT.items():
        if re.search(name_pattern, field.name, re.IGNORECASE):
            conditions[name] = sql.in_list(value, formats.load_codes(name))
    return conditions


def _propose_enum(data: ObservedData, field: Field) -> OdcsProperty:
    """Propose an enum for a text field with few values, if none is rare or first came in the later windows."""
    if is_named_like_identifier(field):
        return {}
    value = data.value_sql(field)
    groups = data.relation.connection.execute(
        f"""SELECT {value}, count(*), min({WINDOW}) FROM {data.recent_rows} WHERE {value} IS NOT NULL
            GROUP BY ALL ORDER BY ALL LIMIT {_MAX_ENUM_VALUES + 1}"""
    ).fetchall()
    if not groups or len(groups) > _MAX_ENUM_VALUES:
        return {}
    labels, row_counts, first_windows = zip(*groups, strict=True)
    rarest_count = min(row_counts)
    is_still_growing = data.has_windows and any(index > len(data.relation.windows) / 2 for index in first_windows)
    if rarest_count < _MIN_ROWS_PER_ENUM_VALUE or is_still_growing:
        return {}
    evidence = f"no other value in {data.description}; the rarest came {rarest_count:,} times"
    return {"enum": CommentedValue([{"value": label} for label in labels], evidence)}


def _propose_bounds(data: ObservedData, field: Field) -> OdcsProperty:
    """Propose a minimum and a maximum well outside a number's range. If no value was negative, none may be."""
    value = f"CAST({data.value_sql(field)} AS DOUBLE)"
    value_count, all_finite = data.aggregate(f"count({value})", f"bool_and(abs({value}) < {_MAX_MAGNITUDE_FOR_BOUNDS})")
    if value_count < _MIN_VALUES_FOR_BOUNDS or not all_finite:
        return {}
    lowest, highest, (percentile_1, percentile_99) = data.aggregate(
        f"min({value})", f"max({value})", f"quantile_cont({value}, [0.01, 0.99])"
    )
    if lowest == highest:
        return {}
    margin = _margin_for(highest - lowest, middle_range=percentile_99 - percentile_1)
    minimum = max(lowest - margin, 0) if lowest >= 0 else lowest - margin
    evidence = f"seen from {format_number(lowest)} to {format_number(highest)}"

    def to_option(bound: Decimal) -> CommentedValue:
        return CommentedValue(round(bound) if field.type == "integer" else bound, evidence)

    options = {"minimum": to_option(round_limit_down(minimum))}
    if not _is_counter(data, value):
        options["maximum"] = to_option(round_limit_up(highest + margin))
    return {"logicalTypeOptions": options}


def _margin_for(whole_range: float, middle_range: float) -> float:
    """Return how far outside the observed range a bound is set."""
    has_heavy_tail = whole_range > _HEAVY_TAIL_RATIO * middle_range
    return whole_range * (_HEAVY_TAIL_HEADROOM_FACTOR if has_heavy_tail else HEADROOM_FACTOR)


def _is_counter(data: ObservedData, value: str) -> bool:
    """Return whether a number's largest value rises steadily from window to window."""
    if not data.has_windows:
        return False
    peaks = f"(SELECT {WINDOW} AS position, max({value}) AS peak FROM {data.recent_rows} GROUP BY ALL)"
    (correlation,) = data.aggregate("corr(position, peak)", rows=peaks)
    return (correlation or 0) > _COUNTER_CORRELATION
