"""Quote names and values for DuckDB's SQL. Text from contracts and data reaches DuckDB only through these functions."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_DECIMAL_DIGITS = 38  # DuckDB's widest DECIMAL


def identifier(name: str) -> str:
    """Return a name as a quoted SQL identifier.

    NUL characters are dropped and an empty name becomes a space, as DuckDB accepts neither.
    """
    return '"' + (name.replace('"', '""').replace("\0", "") or " ") + '"'


def literal(value: object) -> str:
    """Return a Python value as a SQL literal. Raise TypeError for a type that has none, such as float."""
    match value:
        case None:
            return "NULL"
        case bool():
            return "TRUE" if value else "FALSE"
        case int():
            return f"({value})"
        case Decimal():
            digits = f"{value:f}"
            return f"({digits})" if len(digits) <= _MAX_DECIMAL_DIGITS else f"CAST('{value}' AS DOUBLE)"
        case datetime():  # every timestamp inside the engine is in UTC, without a zone
            return f"TIMESTAMP '{value.astimezone(UTC).replace(tzinfo=None).isoformat(' ')}'"
        case date():
            return f"DATE '{value.isoformat()}'"
        case time():
            return f"TIME '{value.isoformat()}'"
        case str() if "\0" in value:
            return "(" + " || chr(0) || ".join(map(literal, value.split("\0"))) + ")"
        case str():
            return "'" + value.encode(errors="replace").decode().replace("'", "''") + "'"
    raise TypeError(f"no SQL literal for {type(value).__name__}")


def array(values: Iterable[object]) -> str:
    """Return a SQL list literal of the values."""
    return f"[{', '.join(map(literal, values))}]"


def in_list(expression: str, values: Iterable[object]) -> str:
    """Return SQL that tests whether an expression is one of the values.

    SQL has no `IN ()`, so with no values the test is false, or NULL where the expression is NULL.
    """
    literals = ", ".join(map(literal, values))
    return f"{expression} IN ({literals})" if literals else f"({expression} IS NULL AND NULL)"


def full_match(expression: str, regex: str) -> str:
    """Return SQL that tests whether the whole of a text expression matches an RE2 regular expression."""
    return f"regexp_full_match({expression}, {literal(regex)})"


def struct(members: dict[str, str]) -> str:
    """Return SQL that builds a struct from member names and their SQL expressions."""
    return "{" + ", ".join(f"{literal(key)}: {value}" for key, value in members.items()) + "}"


def json_pointer(key: str) -> str:
    """Return the JSON Pointer (RFC 6901) to one key of an object."""
    return "/" + key.replace("~", "~0").replace("/", "~1")


def escape_glob(path: str) -> str:
    """Escape a file's path for DuckDB's functions, which would otherwise take it as a glob."""
    return "".join(f"[{character}]" if character in "*?[" else character for character in path)


def from_microseconds(count: int) -> datetime:
    """Convert microseconds since 1970 to a datetime in UTC. A time before the year 2 becomes the start of that year."""
    earliest = (datetime(2, 1, 1, tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)
    return _EPOCH + timedelta(microseconds=max(count, earliest))
