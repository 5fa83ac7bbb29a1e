"""Build the SQL that reads numbers exactly, whichever decimal mark and thousands separator a file uses."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contract_ops.common import sql
from contract_ops.engines.duckdb.casting.expressions import AmbiguousValueError, RawValue, RunAggregates, trim_spaces
from contract_ops.sources.duckdb_types import WIDE_NUMBER_KIND
from contract_ops.sources.model import ColumnForm

_INTEGER_KINDS = ("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger")
_WIDE_INTEGER_KINDS = ("ubigint", "hugeint", "uhugeint")
NUMBER_KINDS = (*_INTEGER_KINDS, *_WIDE_INTEGER_KINDS, "float", "double", "decimal", WIDE_NUMBER_KIND)

_NEUTRAL_SEPARATORS = " '\u2019\u00a0\u202f"  # spaces and apostrophes, which group thousands beside either mark
_LAKH_GROUPS = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # 12,34,567, as in India
_PLAIN_NUMBER = r"[+-]?[0-9]+(?:\.[0-9]+)?"
_SCIENTIFIC_NUMBER = f"{_PLAIN_NUMBER}[eE][+-]?[0-9]+"  # as programs write very small and very large floats
_PLAIN_BUT_AMBIGUOUS = "[+-]?[1-9][0-9]{0,2}[.][0-9]{3}"  # 1.234, whose point may group thousands
_WHOLE_NUMBER = r"[+-]?[0-9]+(?:\.0*)?"

_MAX_BIGINT_CHARACTERS = 18  # any integer that is written in no more fits a BIGINT
_MAX_DECIMAL_DIGITS = 38
# More decimal places than this, in no more digits than a float prints, show floats that were written out.
_MAX_EXACT_PLACES = 12
_MAX_FLOAT_DIGITS = 17
_DECIMAL_TYPE = re.compile(r"DECIMAL\(([0-9]+), ?([0-9]+)\)")
_INTEGER_TYPE_DIGITS = {"BIGINT": 19, "HUGEINT": _MAX_DECIMAL_DIGITS}

# The codes by which SQL says which decimal marks a value can be read with.
_NO_MARK, _POINT_ONLY, _COMMA_ONLY, _EITHER_WITHOUT_POINT, _EITHER_WITH_POINT = range(5)
_UNUSUAL_OFFSET = 5  # added to the code of a value that is not a plain number
_SCIENTIFIC_OFFSET = 10  # added instead if it is a plain number with an exponent


@dataclass(frozen=True)
class DecimalMarkCounts:
    """How many of a column's values can be read only with a decimal point, only with a comma, or with either."""

    point: int = 0
    comma: int = 0
    either: int = 0
    either_with_point: int = 0  # those of `either` that contain a point, such as 1.234
    unusual: int = 0  # anything but plain digits with an optional sign and point
    scientific: int = 0  # those of `unusual` that only add an exponent

    @property
    def evident_mark(self) -> str | None:
        """The mark that most of the unambiguous values have, or None if there are none."""
        if not (self.point or self.comma):
            return None
        return "." if self.point >= self.comma else ","


def count_decimal_marks(raw: RawValue, run_aggregates: RunAggregates) -> DecimalMarkCounts:
    """Scan a text column, and count its values by the decimal marks that they can be read with."""
    if raw.form not in (ColumnForm.TEXT, ColumnForm.SHEET):
        return DecimalMarkCounts()
    histogram = run_aggregates(raw, [f"histogram({_mark_code_sql(raw.written_text)})"])[0] or {}

    def count(code: int) -> int:
        return sum(histogram.get(code + offset, 0) for offset in (0, _UNUSUAL_OFFSET, _SCIENTIFIC_OFFSET))

    return DecimalMarkCounts(
        point=count(_POINT_ONLY),
        comma=count(_COMMA_ONLY),
        either=count(_EITHER_WITHOUT_POINT) + count(_EITHER_WITH_POINT),
        either_with_point=count(_EITHER_WITH_POINT),
        unusual=sum(values for code, values in histogram.items() if code >= _UNUSUAL_OFFSET),
        scientific=sum(values for code, values in histogram.items() if code >= _SCIENTIFIC_OFFSET),
    )


def cast_to_bigint(raw: RawValue) -> str:
    """Return SQL for a native integer as a BIGINT, so that a condition's arithmetic does not overflow."""
    return f"CAST({raw.sql} AS BIGINT)"


def cast_native_number(raw: RawValue, is_integer: bool) -> str:
    """Return SQL for a numeric column's value. For an integer field, a value with a fraction gives null."""
    if raw.kind in _INTEGER_KINDS:
        return cast_to_bigint(raw)
    if raw.kind in _WIDE_INTEGER_KINDS:
        return f"try_cast({raw.sql} AS HUGEINT)"
    if is_integer:
        target = "HUGEINT" if raw.kind == "decimal" else "BIGINT"
        return f"CASE WHEN {raw.sql} = trunc({raw.sql}) THEN try_cast({raw.sql} AS {target}) END"
    # Through text, so that a 32-bit 0.1 is 0.1.
    return f"CAST(CAST({raw.sql} AS VARCHAR) AS DOUBLE)" if raw.kind == "float" else raw.sql


def cast_wide_number(raw: RawValue, is_integer: bool, run_aggregates: RunAggregates) -> str:
    """Return SQL for a number whose own type DuckDB lacks, in a type that holds the column's values if there is one."""
    digits = rf"regexp_replace({_without_exponent(raw.text)}, '\.0*$|(\.[0-9]*[1-9])0+$', '\1')"
    if is_integer:
        return f"CASE WHEN {sql.full_match(digits, _WHOLE_NUMBER)} THEN try_cast({digits} AS HUGEINT) END"
    (all_finite,) = run_aggregates(raw, [f"bool_and(isfinite(CAST({raw.text} AS DOUBLE)))"])
    target = "DOUBLE" if all_finite is False else _narrowest_exact_type(raw, digits, run_aggregates)
    return f"CAST({digits} AS {target})"


def _without_exponent(text: str) -> str:
    """Return SQL that writes out a decimal such as -1.5E-7, as Arrow and Python print small and round ones."""
    sign = f"regexp_extract({text}, '^-')"
    digits = f"regexp_replace({text}, 'E.*|[^0-9]', '', 'g')"
    exponent = f"CAST(split_part({text}, 'E', 2) AS INTEGER)"
    return f"""CASE WHEN NOT contains({text}, 'E') THEN {text}
        WHEN contains({text}, 'E-') THEN {sign} || '0.' || repeat('0', -{exponent} - 1) || {digits}
        ELSE {sign} || rpad({digits}, {exponent} + 1, '0') END"""


def parse_number(
    raw: RawValue,
    is_integer: bool,
    counts: DecimalMarkCounts,
    detect_mark: Callable[[], str | None],
    run_aggregates: RunAggregates,
) -> str:
    """Return SQL that reads a text, JSON or spreadsheet value as a number, in a type that holds the whole column.

    `detect_mark` gives the decimal mark, and is called only if that matters. If it gives None, this raises
    AmbiguousValueError.
    """
    mark = _require_mark(counts, detect_mark)
    if raw.form is ColumnForm.JSON:
        digits = f"CASE WHEN json_type({raw.sql}) IN ('BIGINT', 'UBIGINT', 'DOUBLE') THEN {raw.text} END"
    else:
        digits = _digits_sql(raw, counts, mark)
    if is_integer:
        return _parse_integer(raw, digits, counts, run_aggregates)
    may_have_letters = counts.unusual or raw.form is not ColumnForm.TEXT
    has_exponent = counts.scientific and mark == "."
    if has_exponent or (may_have_letters and _has_float_syntax(raw, digits, run_aggregates)):
        return _parse_double(raw, digits, run_aggregates)
    target = _narrowest_exact_type(raw, digits, run_aggregates)
    return _parse_double(raw, digits, run_aggregates) if target == "DOUBLE" else f"try_cast({digits} AS {target})"


def _parse_double(raw: RawValue, digits: str, run_aggregates: RunAggregates) -> str:
    """Return SQL that casts normalized digits to a double, or gives null if they overflow it, as 1e999 does."""
    value = f"try_cast({digits} AS DOUBLE)"
    overflows = f"isinf({value}) AND regexp_matches({raw.text}, '[0-9]')"
    (any_overflows,) = run_aggregates(raw, [f"bool_or({overflows})"])
    return f"CASE WHEN NOT ({overflows}) THEN {value} END" if any_overflows else value


def lossless_union_types(types: Sequence[str]) -> list[str]:
    """Return the types to cast one column's parts to before uniting them.

    Where no DECIMAL holds them all, DuckDB would drop the fractions, so each DECIMAL in them becomes a DOUBLE.
    """
    if len(set(types)) > 1 and _digits_to_hold(types) > _MAX_DECIMAL_DIGITS:
        return [_DECIMAL_TYPE.sub("DOUBLE", type_name) for type_name in types]
    return list(types)


def _digits_to_hold(types: Sequence[str]) -> int:
    """Return the precision of a DECIMAL that holds every decimal and integer in these types, which may be nested."""
    whole_digits = [0]
    places = [0]
    for type_name in types:
        for precision, scale in _DECIMAL_TYPE.findall(type_name):
            whole_digits.append(int(precision) - int(scale))
            places.append(int(scale))
        whole_digits += [digits for name, digits in _INTEGER_TYPE_DIGITS.items() if name in type_name]
    return max(whole_digits) + max(places)


def _thousands_separator(mark: str) -> str:
    """Return whichever of the point and the comma is not the decimal mark."""
    return "," if mark == "." else "."


def _number_regex(mark: str) -> str:
    """Return a regular expression for every way of writing a number with this decimal mark."""
    # One kind of separator throughout, so that 1 234,567 can only have a decimal comma.
    groupings = [
        f"[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+"
        for separators in (_NEUTRAL_SEPARATORS, _thousands_separator(mark))
    ]
    if mark == ".":
        groupings.append(_LAKH_GROUPS)
    fraction = f"(?:[{mark}][0-9]*)?"
    grouped = f"(?:{'|'.join(groupings)}){fraction}"
    ungrouped = f"(?:[0-9]+{fraction}|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"[+\u2212-]?(?:{grouped}|{ungrouped})|(?i:[+-]?(?:nan|inf|infinity))"


def _mark_code_sql(text: str) -> str:
    """Return SQL for the code of the decimal marks that a text can be read with."""
    has_point = f"contains({text}, '.')"
    # Plain numbers are the bulk, so they are told apart cheaply.
    is_ambiguous = f"{text} LIKE '%.___' AND {sql.full_match(text, _PLAIN_BUT_AMBIGUOUS)}"
    plain_code = f"""CASE WHEN NOT {has_point} THEN {_NO_MARK}
        WHEN {is_ambiguous} THEN {_EITHER_WITH_POINT} ELSE {_POINT_ONLY} END"""
    scientific_code = f"CASE WHEN {has_point} THEN {_POINT_ONLY} ELSE {_NO_MARK} END"
    reads_with_point = sql.full_match(trim_spaces(text), _number_regex("."))
    reads_with_comma = sql.full_match(trim_spaces(text), _number_regex(","))
    unusual_code = f"""CASE WHEN NOT ({has_point} OR contains({text}, ',')) THEN {_NO_MARK}
        WHEN {reads_with_point} AND {reads_with_comma} THEN {_EITHER_WITHOUT_POINT} + CAST({has_point} AS INTEGER)
        WHEN {reads_with_point} THEN {_POINT_ONLY} WHEN {reads_with_comma} THEN {_COMMA_ONLY} ELSE {_NO_MARK} END"""
    return f"""CASE WHEN {sql.full_match(text, _PLAIN_NUMBER)} THEN {plain_code}
        WHEN {sql.full_match(text, _SCIENTIFIC_NUMBER)} THEN {_SCIENTIFIC_OFFSET} + {scientific_code}
        WHEN {text} IS NOT NULL THEN {_UNUSUAL_OFFSET} + {unusual_code} END"""


def _require_mark(counts: DecimalMarkCounts, detect_mark: Callable[[], str | None]) -> str:
    """Return the decimal mark to read a column with. Raises AmbiguousValueError if it matters and is unknown."""
    mark = detect_mark() if counts.point or counts.comma or counts.either else "."
    if mark is None:
        raise AmbiguousValueError(
            "a number such as 1.234 or 1,234 may be about one or about a thousand, and nothing shows which",
            "set 'decimal' to '.' or ',' in the server's reader property",
        )
    return mark


def _digits_sql(raw: RawValue, counts: DecimalMarkCounts, mark: str) -> str:
    """Return SQL for a text or spreadsheet value as text that DuckDB can cast, or null if it is no number."""
    text = raw.written_text
    digits = _normalize_sql(trim_spaces(text), mark)
    if mark == ".":  # plain and scientific numbers need no rewriting
        is_plain = sql.full_match(text, _PLAIN_NUMBER)
        digits = f"CASE WHEN {is_plain} THEN {text} ELSE {digits} END" if counts.unusual > counts.scientific else text
    if raw.form is ColumnForm.SHEET:
        is_number_cell = f"{raw.sql}['typed'] AND try_cast({raw.text} AS DOUBLE) IS NOT NULL"
        digits = f"CASE WHEN {is_number_cell} THEN {raw.text} ELSE {digits} END"
    return digits


def _normalize_sql(text: str, mark: str) -> str:
    """Return SQL that rewrites a number with a point, an ASCII minus and no separators. Other text gives null."""
    replaced = f"{mark}\u2212"
    dropped = _NEUTRAL_SEPARATORS + _thousands_separator(mark)
    translated = f"translate({text}, {sql.literal(replaced + dropped)}, '.-')"
    return f"CASE WHEN {sql.full_match(text, _number_regex(mark))} THEN {translated} END"


def _parse_integer(raw: RawValue, digits: str, counts: DecimalMarkCounts, run_aggregates: RunAggregates) -> str:
    """Return SQL that casts normalized digits to an integer, or gives null if they have a fraction."""
    (longest,) = run_aggregates(raw, [f"max(length({raw.text}))"])
    target = "BIGINT" if (longest or 0) <= _MAX_BIGINT_CHARACTERS else "HUGEINT"
    if raw.form is ColumnForm.TEXT and counts == DecimalMarkCounts():  # every value is a sign and digits
        return f"try_cast({digits} AS {target})"
    return f"CASE WHEN {sql.full_match(digits, _WHOLE_NUMBER)} THEN try_cast({digits} AS {target}) END"


def _has_float_syntax(raw: RawValue, digits: str, run_aggregates: RunAggregates) -> bool:
    """Scan a column, and return whether it has an exponent, a NaN or an infinity, which only a float holds."""
    is_number_with_letters = f"CASE WHEN regexp_matches({raw.text}, '[a-zA-Z]') THEN {digits} IS NOT NULL END"
    return bool(run_aggregates(raw, [f"bool_or({is_number_with_letters})"])[0])


def _narrowest_exact_type(raw: RawValue, digits: str, run_aggregates: RunAggregates) -> str:
    """Return the narrowest DECIMAL that holds every value, so that 0.1 * 3 is 0.3, or DOUBLE if none is suitable."""
    point_position = f"nullif(instr({digits}, '.'), 0)"
    whole_digits, places = run_aggregates(
        raw, [f"max(coalesce({point_position} - 1, strlen({digits})))", f"max(strlen({digits}) - {point_position})"]
    )
    places = places or 0
    precision = max(whole_digits or 0, 1) + places
    if precision > _MAX_DECIMAL_DIGITS:
        return "DOUBLE"
    if places > _MAX_EXACT_PLACES:
        (significant_digits,) = run_aggregates(raw, [f"max(length(ltrim(replace({digits}, '.', ''), '+-0')))"])
        if significant_digits <= _MAX_FLOAT_DIGITS:
            return "DOUBLE"
    return f"DECIMAL({precision}, {places})"
