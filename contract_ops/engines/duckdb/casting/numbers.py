"""Read numbers exactly, whichever decimal mark and thousands separator a file shows that it uses."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contract_ops.common import sql
from contract_ops.engines.duckdb.casting.expressions import AmbiguousValueError, RawValue, RunAggregates, trim_spaces
from contract_ops.sources.model import ColumnForm

INTEGER_KINDS = ("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger")
WIDE_INTEGER_KINDS = ("ubigint", "hugeint", "uhugeint")
NUMBER_KINDS = (*INTEGER_KINDS, *WIDE_INTEGER_KINDS, "float", "double", "decimal")

_GAPS = " '\u2019\u00a0\u202f"  # group thousands beside either mark
_LAKHS = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # 12,34,567, as in India
_PLAIN = r"[+-]?[0-9]+(?:\.[0-9]+)?"
_WHOLE = r"[+-]?[0-9]+(?:\.0*)?"
_UNUSUAL = 5  # added to the reading of a number that is not plain
_BIGINT_DIGITS, _DECIMAL_DIGITS = 18, 38
# More decimals than this, in no more digits than a float prints, is a float that was written out.
_DECIMAL_PLACES, _FLOAT_DIGITS = 12, 17
_DECIMAL = re.compile(r"DECIMAL\(([0-9]+), ?([0-9]+)\)")
_WHOLE_DIGITS = {"BIGINT": 19, "HUGEINT": _DECIMAL_DIGITS}


def _spelling(mark: str) -> str:
    # One separator throughout, so that 1 234,567 can only have a decimal comma.
    groups = [f"[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+" for group in (_GAPS, "," if mark == "." else ".")]
    grouped = "|".join([*groups, _LAKHS] if mark == "." else groups)
    fraction = f"(?:[{mark}][0-9]*)?"
    digits = f"(?:{grouped}){fraction}|(?:[0-9]+{fraction}|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"[+\u2212-]?(?:{digits})|(?i:[+-]?(?:nan|inf|infinity))"


@dataclass(frozen=True)
class DecimalMarkCounts:
    """How many of a column's values can be read only with a decimal point, only with a comma, or with either."""

    point: int = 0
    comma: int = 0
    either: int = 0
    either_with_point: int = 0
    unusual: int = 0  # anything but plain digits with a point

    @property
    def evident_mark(self) -> str | None:
        return None if not (self.point or self.comma) else "." if self.point >= self.comma else ","


def count_decimal_marks(raw: RawValue, survey: RunAggregates) -> DecimalMarkCounts:
    if raw.form not in (ColumnForm.TEXT, ColumnForm.SHEET):
        return DecimalMarkCounts()
    text = raw.written_text
    point, comma = (sql.full_match(trim_spaces(text), _spelling(mark)) for mark in ".,")
    plain = sql.full_match(text, _PLAIN)
    dotted = f"contains({text}, '.')"
    # 1: point only, 2: comma only, 3 and 4: either. Plain numbers are the bulk, so they are told apart cheaply.
    grouped = f"{text} LIKE '%.___' AND {sql.full_match(text, '[+-]?[1-9][0-9]{0,2}[.][0-9]{3}')}"
    reading = f"""CASE WHEN {plain} THEN CASE WHEN NOT {dotted} THEN 0 WHEN {grouped} THEN 4 ELSE 1 END
        WHEN {text} IS NOT NULL THEN {_UNUSUAL} + CASE WHEN NOT ({dotted} OR contains({text}, ',')) THEN 0
            WHEN {point} AND {comma} THEN 3 + CAST({dotted} AS INTEGER) WHEN {point} THEN 1 WHEN {comma} THEN 2 ELSE 0
        END END"""
    readings = survey(raw, [f"histogram({reading})"])[0] or {}
    _, points, commas, undotted, either = (readings.get(n, 0) + readings.get(n + _UNUSUAL, 0) for n in range(5))
    unusual = sum(count for n, count in readings.items() if n >= _UNUSUAL)
    return DecimalMarkCounts(points, commas, undotted + either, either, unusual)


def cast_to_bigint(raw: RawValue) -> str:
    """So that a condition's arithmetic does not overflow."""
    return f"CAST({raw.sql} AS BIGINT)"


def cast_native_number(raw: RawValue, integer: bool) -> str:
    if raw.kind in INTEGER_KINDS:
        return cast_to_bigint(raw)
    if raw.kind in WIDE_INTEGER_KINDS:
        return f"try_cast({raw.sql} AS HUGEINT)"
    if integer:
        target = "HUGEINT" if raw.kind == "decimal" else "BIGINT"
        return f"CASE WHEN {raw.sql} = trunc({raw.sql}) THEN try_cast({raw.sql} AS {target}) END"
    # Through text, so that a 32-bit 0.1 is 0.1.
    return f"CAST(CAST({raw.sql} AS VARCHAR) AS DOUBLE)" if raw.kind == "float" else raw.sql


def parse_number(
    raw: RawValue, integer: bool, marks: DecimalMarkCounts, settle: Callable[[], str | None], survey: RunAggregates
) -> str:
    """`settle` gives the decimal mark from outside the column, and is asked only if it matters."""
    if raw.form is ColumnForm.JSON:
        digits = f"CASE WHEN json_type({raw.sql}) IN ('BIGINT', 'UBIGINT', 'DOUBLE') THEN {raw.text} END"
    else:
        mark = settle() if marks.point or marks.comma or marks.either else "."
        if mark is None:
            raise AmbiguousValueError(
                "a number such as 1.234 or 1,234 may be about one or about a thousand, and nothing shows which; "
                "set 'decimal' to '.' or ',' in the server's reader property"
            )
        digits = _normalised(trim_spaces(raw.written_text), mark)
        if mark == ".":
            usual = f"CASE WHEN {sql.full_match(raw.written_text, _PLAIN)} THEN {raw.written_text} ELSE {digits} END"
            digits = usual if marks.unusual else raw.written_text
        if raw.form is ColumnForm.SHEET:
            is_number = f"{raw.sql}['typed'] AND try_cast({raw.text} AS DOUBLE) IS NOT NULL"
            digits = f"CASE WHEN {is_number} THEN {raw.text} ELSE {digits} END"
    if integer:
        (longest,) = survey(raw, [f"max(length({raw.text}))"])
        target = "BIGINT" if (longest or 0) <= _BIGINT_DIGITS else "HUGEINT"
        if raw.form is ColumnForm.TEXT and marks == DecimalMarkCounts():  # every value is a sign and digits
            return f"try_cast({digits} AS {target})"
        return f"CASE WHEN {sql.full_match(digits, _WHOLE)} THEN try_cast({digits} AS {target}) END"
    lettered = (marks.unusual or raw.form is not ColumnForm.TEXT) and survey(
        raw, [f"bool_or({_lettered(raw, digits)})"]
    )[0]
    return f"try_cast({digits} AS {'DOUBLE' if lettered else _exact_type(raw, digits, survey)})"


def _lettered(raw: RawValue, digits: str) -> str:
    """An exponent, NaN or infinity, which only a float holds."""
    return f"CASE WHEN regexp_matches({raw.text}, '[a-zA-Z]') THEN {digits} IS NOT NULL END"


def _normalised(text: str, mark: str) -> str:
    kept, dropped = f"{mark}\u2212", _GAPS + ("," if mark == "." else ".")
    translated = f"translate({text}, {sql.literal(kept + dropped)}, '.-')"
    return f"CASE WHEN {sql.full_match(text, _spelling(mark))} THEN {translated} END"


def _exact_type(raw: RawValue, digits: str, survey: RunAggregates) -> str:
    """The narrowest DECIMAL that holds every value, so that 0.1 * 3 is 0.3; DOUBLE where none does."""
    point = f"instr({digits}, '.')"
    whole, places = survey(
        raw,
        [
            f"max(coalesce(nullif({point}, 0) - 1, strlen({digits})))",
            f"max(strlen({digits}) - nullif({point}, 0))",
        ],
    )
    whole, places = max(whole or 0, 1), places or 0
    significant = f"max(length(ltrim(replace({digits}, '.', ''), '+-0')))"
    if whole + places > _DECIMAL_DIGITS or (
        places > _DECIMAL_PLACES and survey(raw, [significant])[0] <= _FLOAT_DIGITS
    ):
        return "DOUBLE"
    return f"DECIMAL({whole + places}, {places})"


def lossless_union_types(types: Sequence[str]) -> list[str]:
    """The types to unite one column's parts in. Where no DECIMAL holds them all, DuckDB would drop the fractions."""
    sizes = [(int(digits), int(places)) for kind in types for digits, places in _DECIMAL.findall(kind)]
    sizes += [(digits, 0) for name, digits in _WHOLE_DIGITS.items() if any(name in kind for kind in types)]
    whole, places = max((d - p for d, p in sizes), default=0), max((p for _, p in sizes), default=0)
    too_wide = len(set(types)) > 1 and whole + places > _DECIMAL_DIGITS
    return [_DECIMAL.sub("DOUBLE", kind) if too_wide else kind for kind in types]
