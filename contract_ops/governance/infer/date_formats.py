"""Find the format in which a column's dates are written, so that the contract can pin it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from contract_ops.common import sql
from contract_ops.contracts.dateformat import ISO_8601, date_format_to_regex
from contract_ops.contracts.datetime_patterns import BY_DAY_FIRST, ISO_LOCAL, ISO_ZONED, UNAMBIGUOUS
from contract_ops.contracts.model import Field
from contract_ops.engines.duckdb.casting.expressions import trim_spaces
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.governance.infer.columns import has_row, read_columns
from contract_ops.sources.model import ColumnForm, Source

_MAX_SHAPES = 200  # of text, such as 99/9/9999; a column with more has no one format
_MONTHS_IN_YEAR = 12
_ABBREVIATION_LENGTH = 3
_LETTERS = {"day": "d", "month": "M", "hour": "H", "minute": "m", "second": "s", "year": "y", "fraction": "S"}


@dataclass(frozen=True)
class DateFormat:
    """How a column's dates are written."""

    pattern: str | None  # None if no one format fits every value
    evidence: str
    day_first: bool | None = None  # None unless some are written like 01/02/2026


def find_date_formats(source: Source, fields: Sequence[Field]) -> dict[Field, DateFormat]:
    """Return the format of each date or timestamp that is stored as text."""
    dates = [field for field in fields if field.type in ("date", "timestamp") and _is_text(source, field)]
    if not dates:
        return {}
    relation = read_columns(source, dates)  # together, as one may show the order of day and month for another
    return {field: found for field in dates if (found := _find_format(relation, field))}


def _find_format(relation: Relation, field: Field) -> DateFormat | None:
    """Return the format of one column of text, or None if it has no values."""
    cell = relation.locate((field,)).cell
    texts = _sample_shapes(relation, field)
    if not texts:
        return None
    if all(re.fullmatch(f"{ISO_LOCAL}|{ISO_ZONED}", text) for text in texts):
        return DateFormat(ISO_8601, "every value is written this way")

    day_first = None
    evidence = "every value is written this way"
    if any(re.fullmatch(BY_DAY_FIRST[True], text) for text in texts):
        day_first = ("day_first", False) not in relation.schema.fields[field].reader_settings
        is_numeric = sql.full_match(trim_spaces(cell.raw), BY_DAY_FIRST[True])
        shows_order = has_row(relation, f"{is_numeric} AND day({cell.value}) > {_MONTHS_IN_YEAR}")
        order = "day" if day_first else "month"
        if shows_order:
            evidence += f"; days above 12 show that the {order} comes first"
        else:
            evidence += f"; no day is above 12, so these values do not settle that the {order} comes first: check it"
    pattern = _derive_pattern(texts, day_first is not False)
    if pattern and _reads_every_value(relation.source, field, pattern):
        return DateFormat(pattern, evidence, day_first)
    return DateFormat(None, "its values do not settle on one format, so none is pinned", day_first)


def _is_text(source: Source, field: Field) -> bool:
    """Return whether any part of the source holds a column as text, and not in a date type."""
    columns = (column for part in source.parts for column in part.columns if column.name == field.column)
    return any(column.form is not ColumnForm.NATIVE or str(column.type) == "VARCHAR" for column in columns)


def _sample_shapes(relation: Relation, field: Field) -> list[str]:
    """Return the first and the last text of each shape that a column has. Texts of one shape differ only in digits."""
    cell = relation.locate((field,)).cell
    query = f"""SELECT min(text), max(text)
        FROM (SELECT DISTINCT {trim_spaces(cell.raw)} AS text FROM {relation.sql} WHERE NOT {cell.null})
        GROUP BY translate(text, '012345678', '999999999') ORDER BY ALL LIMIT {_MAX_SHAPES}"""
    return [text for pair in relation.connection.execute(query).fetchall() for text in pair]


def _reads_every_value(source: Source, field: Field, pattern: str) -> bool:
    """Return whether a pattern is valid, and the engine reads all of a column's values with it."""
    try:
        date_format_to_regex(pattern)
    except ValueError:
        return False
    pinned = replace(field, options={"format": pattern})
    relation = read_columns(source, [pinned])
    cell = relation.locate((pinned,)).cell
    return not has_row(relation, f"{cell.misspelt} OR {cell.wrong_type}")


def _derive_pattern(texts: Sequence[str], day_first: bool) -> str | None:
    """Return the one JDK pattern of these texts, in which a last part such as the seconds may be optional, or None."""
    regexes = [re.compile(regex) for regex in (*UNAMBIGUOUS, BY_DAY_FIRST[day_first])]
    found = (next(filter(None, (regex.fullmatch(text) for regex in regexes)), None) for text in texts)
    matches = list(filter(None, found))  # a spreadsheet's own date cells need no pattern
    if not matches or all(match["month"].lower() == "may" for match in matches):  # May is both short and in full
        return None
    shortest, *longer = sorted({_to_pattern(match, matches) for match in matches}, key=len)
    if not longer:
        return shortest
    if len(longer) == 1 and longer[0].startswith(shortest):
        return f"{shortest}[{longer[0].removeprefix(shortest)}]"
    return None


def _to_pattern(match: re.Match[str], matches: Sequence[re.Match[str]]) -> str:
    """Return one text with each of its parts replaced by pattern letters. All the `matches` decide on padding."""
    text = match.string
    pieces = []
    position = 0
    if weekday := re.match("(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*", text):
        pieces.append("EEE" if weekday.end() == _ABBREVIATION_LENGTH else "EEEE")
        position = weekday.end()
    for part in sorted((part for part, written in match.groupdict().items() if written), key=match.start):
        between = text[position : match.start(part)]
        pieces += [re.sub("[A-Za-z]+", r"'\g<0>'", between), _letters_for(part, match, matches)]
        position = match.end(part)
    return "".join(pieces)


def _letters_for(part: str, match: re.Match[str], matches: Sequence[re.Match[str]]) -> str:
    """Return the pattern letters for one part of a date or time."""
    written = match[part]
    if part == "half":
        return "a"
    if part == "offset":
        return "z" if written in ("UTC", "GMT") else "XXX"
    if not written.isdigit():
        is_in_full = any(len(other["month"]) > _ABBREVIATION_LENGTH for other in matches)
        return "MMMM" if is_in_full else "MMM"
    letter = "h" if part == "hour" and match.groupdict().get("half") else _LETTERS[part]
    if part in ("day", "month", "hour") and not _is_padded(part, matches):
        return letter
    return letter * len(written)


def _is_padded(part: str, matches: Sequence[re.Match[str]]) -> bool:
    """Return whether a part always has two digits. Values from 10 up do not show that, so a zero must have led one."""
    alike = ("hour",) if part == "hour" else ("day", "month")
    numbers = [written for match in matches for name in alike if (written := match[name]) and written.isdigit()]
    return all(len(number) > 1 for number in numbers) and any(number.startswith("0") for number in numbers)
