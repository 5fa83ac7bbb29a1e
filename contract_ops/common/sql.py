"""All quoting. Text from contracts and data reaches DuckDB only through these functions."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DECIMAL_DIGITS = 38


def identifier(name: str) -> str:
    return '"' + (name.replace('"', '""').replace("\0", "") or " ") + '"'


def literal(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return "TRUE" if value else "FALSE"
        case int():
            return f"({value})"
        case Decimal():
            plain = f"{value:f}"
            return f"({plain})" if len(plain) <= _DECIMAL_DIGITS else f"CAST('{value}' AS DOUBLE)"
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
    return f"[{', '.join(map(literal, values))}]"


def in_list(expression: str, values: Iterable[object]) -> str:
    options = ", ".join(map(literal, values))
    return f"{expression} IN ({options})" if options else f"({expression} IS NULL AND NULL)"


def full_match(expression: str, regex: str) -> str:
    return f"regexp_full_match({expression}, {literal(regex)})"


def struct(members: dict[str, str]) -> str:
    return "{" + ", ".join(f"{literal(key)}: {value}" for key, value in members.items()) + "}"


def json_pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def escape_glob(path: str) -> str:
    """A file's path for functions that would otherwise take it as a glob."""
    return "".join(f"[{character}]" if character in "*?[" else character for character in path)


def from_microseconds(count: int) -> datetime:
    earliest = (datetime(2, 1, 1, tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)
    return _EPOCH + timedelta(microseconds=max(count, earliest))
