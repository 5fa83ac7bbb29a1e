"""Propose a field's rules on nulls and text. A guess that new data may break is a warning, or is not made."""

from __future__ import annotations

import math
import re

from contract_ops.common import sql
from contract_ops.common.formatting import format_number
from contract_ops.contracts.model import Field
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.governance.infer.columns import OdcsProperty
from contract_ops.governance.infer.keys import is_named_like_identifier
from contract_ops.governance.infer.observed_data import ObservedData
from contract_ops.rules import formats

# So many rows without a null make a field required. A measurement needs more, as instruments miss a reading at times.
_MIN_ROWS_FOR_REQUIRED = 1000
_MIN_ROWS_FOR_REQUIRED_MEASUREMENT = 10_000
_NULL_FACTOR = 3  # times the worst share of nulls
_NULL_MARGIN_PERCENT = 10  # added to a limit on nulls, which is then rounded up to a multiple of it
_MAX_NULL_LIMIT_PERCENT = 60  # a higher limit would say too little to be worth a rule

_PERSONAL_FORMATS = ("email", "ipv4", "ipv6")
# A list of codes is tried only on a field that is named for it, as state codes look like country codes.
_NAME_PATTERN_BY_CODE_FORMAT = {"iso4217": "curr|ccy", "iso3166": "country|nation"}

_MAX_ENUM_VALUES = 20
_MIN_ROWS_PER_ENUM_VALUE = 3  # a value that is rarer suggests others that have not been seen yet
_MIN_SHARE_OF_WINDOWS_PER_ENUM_VALUE = 0.9  # where values come and go, another season may bring others


def propose_text_rules(data: ObservedData, field: Field) -> OdcsProperty:
    """Return the keys to add to a text field's ODCS property: its format, or else its list of values."""
    is_binary = field.physical and "BLOB" in field.physical.kinds
    if field.type != "string" or is_binary:
        return {}
    return _propose_format(data, field) or _propose_valid_values(data, field)


def propose_null_rule(data: ObservedData, field: Field, is_essential: bool) -> OdcsProperty:
    """Propose `required` for a field that was never null in enough rows, or else a warning of many nulls.

    A field that `is_essential`, as a key or the window's time is, needs no number of rows.
    """
    is_null = data.relation.locate((field,)).cell.null
    null_percents = f"SELECT 100 * avg(CAST({is_null} AS INTEGER)) AS share FROM {data.recent_rows}"
    if data.has_windows:
        null_percents += f" GROUP BY {WINDOW}"
    (worst_percent,) = data.aggregate("max(share)", rows=f"({null_percents})")
    if worst_percent is None:
        return {}
    if worst_percent == 0:
        evidence = f"never null in {data.description}"
        enough_rows = _MIN_ROWS_FOR_REQUIRED_MEASUREMENT if field.type == "number" else _MIN_ROWS_FOR_REQUIRED
        if is_essential or data.recent_row_count >= enough_rows:
            return {"required": CommentedValue(True, evidence)}
        evidence += ", which is too few to make it required"
    else:
        scope = "any one window" if data.has_windows else data.description
        evidence = f"at most {format_number(worst_percent)}% were null in {scope}"
    with_headroom = _NULL_FACTOR * worst_percent + _NULL_MARGIN_PERCENT
    limit = math.ceil(with_headroom / _NULL_MARGIN_PERCENT) * _NULL_MARGIN_PERCENT  # rounded up to a round number
    if limit > _MAX_NULL_LIMIT_PERCENT:
        return {}
    rule = {"metric": "nullValues", "severity": "warning", "unit": "percent"}
    return {"quality": [rule | {"mustBeLessOrEqualTo": CommentedValue(limit, evidence)}]}


def _propose_format(data: ObservedData, field: Field) -> OdcsProperty:
    """Propose the first format that all of a text field's values have. Personal data is also marked confidential."""
    value = data.value_sql(field)
    conditions = format_conditions(field, value)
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


def format_conditions(field: Field, value: str) -> dict[str, str]:
    """Return the SQL condition for each format that a field may have, in order of preference."""
    conditions = {name: sql.full_match(value, formats.PATTERNS[name]) for name in ("uuid", *_PERSONAL_FORMATS)}
    conditions["email"] += f" AND length({value}) <= {formats.MAX_LENGTHS['email']}"
    conditions["uri"] = f"{sql.full_match(value, formats.PATTERNS['uri'])} AND contains({value}, '://')"
    for name, name_pattern in _NAME_PATTERN_BY_CODE_FORMAT.items():
        if re.search(name_pattern, field.name, re.IGNORECASE):
            conditions[name] = sql.in_list(value, formats.load_codes(name))
    return conditions


def _propose_valid_values(data: ObservedData, field: Field) -> OdcsProperty:
    """Propose a warning of new values in a text field with few, if none is rare or missing from many windows."""
    if is_named_like_identifier(field):
        return {}
    value = data.value_sql(field)
    window_count = f"count(DISTINCT {WINDOW})" if data.has_windows else "1"
    groups = data.relation.connection.execute(
        f"""SELECT {value}, count(*), {window_count} FROM {data.recent_rows} WHERE {value} IS NOT NULL
            GROUP BY 1 ORDER BY 1 LIMIT {_MAX_ENUM_VALUES + 1}"""
    ).fetchall()
    if not 1 < len(groups) <= _MAX_ENUM_VALUES:
        return {}
    labels, row_counts, window_counts = zip(*groups, strict=True)
    (windows_with_rows,) = data.aggregate(window_count) if data.has_windows else (1,)
    values_come_and_go = min(window_counts) < _MIN_SHARE_OF_WINDOWS_PER_ENUM_VALUE * windows_with_rows
    if min(row_counts) < _MIN_ROWS_PER_ENUM_VALUE or values_come_and_go:
        return {}
    evidence = f"no other value in {data.description}; the rarest came {min(row_counts):,} times"
    arguments = {"validValues": CommentedValue(list(labels), evidence)}
    return {"quality": [{"metric": "invalidValues", "severity": "warning", "arguments": arguments, "mustBe": 0}]}
