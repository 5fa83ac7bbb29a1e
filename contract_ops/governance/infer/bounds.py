"""Propose a number's limits: errors for what it cannot be, and a warning for what is far beyond anything seen."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from contract_ops.common import sql
from contract_ops.common.formatting import format_number
from contract_ops.contracts.extensions import VENDOR
from contract_ops.contracts.model import Field
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.governance.infer.columns import OdcsProperty
from contract_ops.governance.infer.headroom import GROWTH_FACTOR, VOLATILE_GROWTH_FACTOR, is_growing, round_limit_up
from contract_ops.governance.infer.names import has_word, words_of
from contract_ops.governance.infer.observed_data import ObservedData

_MIN_VALUES = 10
_MAX_MAGNITUDE = "1e100"  # as SQL; it also rules out NaN and infinity
_HEAVY_TAIL_RATIO = 10  # of the largest magnitude to the median one
_SKEW_RATIO = 2  # of the spread above the median to that below it, from which zero looks like a floor

_SIGNED_WORDS = (
    "temp.*|t|tmin|tmax|tavg|dew.*|celsius|fahrenheit|change|chg|delta|diff.*|var|variation|variance|growth|returns?"
    "|yoy|mom|net|profit|margin|pnl|balance|delay|offset|adj.*|error|residual|anomaly|alt|altitude|elevation"
)
_COUNT_WORDS = "counts?|cnt|n|num|qty|quantity|age|duration|distance|weight|length|size"
_AMOUNT_WORDS = "amount|amt|price|cost|total|revenue|sales|fee|fare|tax|cents|volume|speed"
_PERCENT_WORDS = "%|pct|percent|percentage|humid|humidity"
_UNCAPPED_PERCENT_WORDS = "cpu|load|usage|utili[sz]ation|target|plan|budget|quota|goal|capacity|increase|markup"
_LONGITUDE_ABBREVIATIONS = ("lon", "lng", "long")


@dataclass(frozen=True)
class _Spread:
    """Where a number's values lie."""

    lowest: float
    highest: float
    nonzero_count: int
    is_skewed: bool  # whether they crowd towards the low end
    has_heavy_tail: bool

    @property
    def evidence(self) -> str:
        """The range, as a comment gives it."""
        return f"seen from {format_number(self.lowest)} to {format_number(self.highest)}"


def propose_bounds(data: ObservedData, field: Field, running_total: str | None) -> OdcsProperty:
    """Return a number's limits. `running_total` is the evidence that it is one, in which case it gets no maximum."""
    spread = _measure_spread(data, field)
    if not spread:
        return {}
    if scale := _find_scale(data, field, spread):
        kind, minimum, maximum = scale
        evidence = f"named like {kind}, and {spread.evidence}"
        limits = {"minimum": CommentedValue(minimum, evidence), "maximum": CommentedValue(maximum, evidence)}
        return {"logicalTypeOptions": limits}

    may_be_negative = spread.lowest < 0 or has_word(field, _SIGNED_WORDS)
    if running_total:
        evidence = f"no maximum, as {running_total}; {spread.evidence}"
        if may_be_negative:
            return {"logicalType": CommentedValue(field.type, f"every value is of this type; {evidence}")}
        return {"logicalTypeOptions": {"minimum": CommentedValue(0, evidence)}}

    rules: OdcsProperty = {}
    is_count = not may_be_negative and (has_word(field, _COUNT_WORDS) or (field.type == "integer" and spread.is_skewed))
    if is_count:
        evidence = f"it looks like a count or a size; {spread.evidence}"
        rules["logicalTypeOptions"] = {"minimum": CommentedValue(0, evidence)}
    if spread.nonzero_count >= _MIN_VALUES:  # fewer do not show how large a value may be
        lower, upper = _far_limits(data, field, spread)
        if not may_be_negative and (spread.is_skewed or has_word(field, _AMOUNT_WORDS)):
            lower = Decimal(0)
        rules["quality"] = [_range_warning(field, None if is_count else lower, upper, spread)]
    return rules


def _measure_spread(data: ObservedData, field: Field) -> _Spread | None:
    """Return where a number's values lie, or None if they are too few or not all finite."""
    value = _double_sql(data, field)
    value_count, all_finite = data.aggregate(f"count({value})", f"bool_and(abs({value}) < {_MAX_MAGNITUDE})")
    if value_count < _MIN_VALUES or not all_finite:
        return None
    lowest, highest, nonzero_count, (percentile_1, median, percentile_99), median_magnitude = data.aggregate(
        f"min({value})",
        f"max({value})",
        f"count_if({value} <> 0)",
        f"quantile_cont({value}, [0.01, 0.5, 0.99])",
        f"median(abs({value}))",
    )
    is_skewed = percentile_99 - median > _SKEW_RATIO * (median - percentile_1)
    has_heavy_tail = max(highest, -lowest) > _HEAVY_TAIL_RATIO * median_magnitude
    return _Spread(lowest, highest, nonzero_count, is_skewed, has_heavy_tail)


def _find_scale(data: ObservedData, field: Field, spread: _Spread) -> tuple[str, int, int] | None:
    """Return the kind and the ends of a fixed scale, if the field is named for one and its values lie on it."""
    if has_word(field, _SIGNED_WORDS):
        return None
    # Alone, `lat` may be a latency and `long` a position in a market.
    last_words = {word for other in data.relation.table.fields for word in words_of(other)[-1:]}
    has_both_coordinates = "lat" in last_words and not last_words.isdisjoint(_LONGITUDE_ABBREVIATIONS)
    abbreviation = "".join(words_of(field)[-1:]) if has_both_coordinates else ""
    if has_word(field, "latitude") or abbreviation == "lat":
        scales = [("a latitude", -90, 90)]
    elif has_word(field, "longitude") or abbreviation in _LONGITUDE_ABBREVIATIONS:
        scales = [("a longitude", -180, 180), ("a longitude", 0, 360)]
    elif has_word(field, _PERCENT_WORDS) and not has_word(field, _UNCAPPED_PERCENT_WORDS):
        scales = [("a percentage", 0, 100)]
    elif has_word(field, "prob|probability"):
        scales = [("a probability", 0, 1)]
    else:
        return None
    return next(
        ((kind, low, high) for kind, low, high in scales if low <= spread.lowest and spread.highest <= high), None
    )


def _far_limits(data: ObservedData, field: Field, spread: _Spread) -> tuple[Decimal, Decimal]:
    """Return limits on both sides of zero that growth and seasons seldom reach."""
    is_volatile = spread.has_heavy_tail or (data.has_windows and is_growing(_peaks_by_window(data, field)))
    factor = VOLATILE_GROWTH_FACTOR if is_volatile else GROWTH_FACTOR
    least = GROWTH_FACTOR * max(spread.highest, -spread.lowest)
    return -round_limit_up(max(least, -factor * spread.lowest)), round_limit_up(max(least, factor * spread.highest))


def _peaks_by_window(data: ObservedData, field: Field) -> list[float]:
    """Return a number's largest magnitude in each window that has a value, oldest first."""
    value = _double_sql(data, field)
    query = f"""SELECT max(abs({value})) FROM {data.recent_rows} WHERE {value} IS NOT NULL
        GROUP BY {WINDOW} ORDER BY {WINDOW}"""
    return [peak for (peak,) in data.relation.connection.execute(query).fetchall()]


def _range_warning(field: Field, lower: Decimal | None, upper: Decimal, spread: _Spread) -> dict[str, Any]:
    """Return a rule that warns of a value outside the limits. It is a condition, as `maximum` takes no severity."""
    column = sql.identifier(field.name)
    top = _number_sql(upper)
    expression = f"{column} <= {top}" if lower is None else f"{column} BETWEEN {_number_sql(lower)} AND {top}"
    commented = CommentedValue(expression, f"{spread.evidence}, with room for growth and seasons")
    return {
        "type": "custom",
        "engine": VENDOR,
        "severity": "warning",
        "implementation": {"check": "condition", "expression": commented},
    }


def _number_sql(number: Decimal) -> str:
    """Return a limit as SQL. A fraction or a huge number has an exponent, so that no column is cast to a decimal."""
    digits = f"{number.normalize():f}"
    return digits if re.fullmatch("-?[0-9]{1,15}", digits) else f"{number.normalize():e}".replace("e+", "e")


def _double_sql(data: ObservedData, field: Field) -> str:
    """Return the SQL for a number as a double."""
    return f"CAST({data.value_sql(field)} AS DOUBLE)"
