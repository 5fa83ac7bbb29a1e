"""Describe Trino's columns. Its client has no Arrow and rounds times, so times and nested values travel as text."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from contract_ops.common.sql import identifier, literal
from contract_ops.sources.databases.columns import Column, Kind, Spooled, decimal_column, from_json_text
from contract_ops.sources.databases.time_text import time_text_column
from contract_ops.sources.model import SourceColumn

_PLAIN_TYPES = {
    "tinyint": (Kind.INTEGER, pa.int8()),
    "smallint": (Kind.INTEGER, pa.int16()),
    "integer": (Kind.INTEGER, pa.int32()),
    "bigint": (Kind.INTEGER, pa.int64()),
    "real": (Kind.OTHER, pa.float32()),
    "double": (Kind.OTHER, pa.float64()),
    "boolean": (Kind.OTHER, pa.bool_()),
}
_NESTED_TYPES = ("array", "map", "row")
_DUCKDB_TYPES = {"timestamp with time zone": "TIMESTAMPTZ", "time with time zone": "TIMETZ", "varbinary": "BLOB"}
_TYPES_THAT_DUCKDB_SHARES = (*_PLAIN_TYPES, "date", "time", "timestamp", "uuid")
_MAX_DECIMAL_PLACES = 9  # of a time in the engine; a cast would round the others, so they are cut off
_ROW_FIELD = re.compile(r'(?:"((?:[^"]|"")*)"|([^ (]+)) (?!with time zone$|day to|year to)(.+)')


class TrinoType(NamedTuple):
    """A type's name without its arguments, as in `timestamp with time zone`, and those arguments."""

    name: str
    arguments: list[str]

    @classmethod
    def parse(cls, spelling: str) -> TrinoType:
        """Parse a type as the server writes it in a result, such as `row(a decimal(12, 2), "b c" varchar)`."""
        match = re.fullmatch(r"([^(]+)\((.*)\)(.*)", spelling, re.DOTALL)
        if match is None:
            return cls(spelling.lower(), [])
        arguments, depth = [""], 0
        for token in re.findall(r'"[^"]*"|[(),]|[^"(),]+', match[2]):
            depth += (token == "(") - (token == ")")
            if token == "," and not depth:
                arguments.append("")
            else:
                arguments[-1] += token
        return cls((match[1] + match[3]).lower(), [argument.strip() for argument in arguments])


def describe_column(name: str, sql: str, spelling: str) -> Column:
    """Return the column for one of Trino's types. One that the engine has no type for is evaluated as its text."""
    parsed = TrinoType.parse(spelling)
    if parsed.name in _PLAIN_TYPES:
        return Column(name, sql, *_PLAIN_TYPES[parsed.name], sql)
    if parsed.name == "decimal":
        return decimal_column(name, sql, *map(int, parsed.arguments))
    if parsed.name == "varbinary":
        return Column(name, sql, Kind.OTHER, pa.binary(), sql)
    if parsed.name in _NESTED_TYPES:
        json_sql, duckdb_type = _to_json(parsed, sql, depth=0)
        convert = partial(_from_text, duckdb_type, "JSON")
        return Column(name, sql, Kind.OTHER, pa.string(), f"json_format({json_sql})", duckdb_type, convert)
    return _describe_text_column(name, sql, parsed)


def _describe_text_column(name: str, sql: str, parsed: TrinoType) -> Column:
    """Return a column whose single values travel as text."""
    text = _to_text(parsed, sql)
    kinds = {"timestamp": Kind.LOCAL_TIME, "timestamp with time zone": Kind.INSTANT, "time": Kind.OTHER}
    if parsed.name in kinds:
        if parsed.arguments and int(parsed.arguments[0]) > _MAX_DECIMAL_PLACES:
            text = rf"regexp_replace({text}, '(\.[0-9]{{{_MAX_DECIMAL_PLACES}}})[0-9]+', '$1')"
        return time_text_column(name, sql, kinds[parsed.name], text)
    column = Column(name, sql, Kind.OTHER, pa.string(), text)
    if parsed.name in ("char", "varchar"):
        stored_type = f"VARCHAR({parsed.arguments[0]})" if parsed.arguments else None
        return replace(column, kind=Kind.TEXT, stored_type=stored_type)
    if parsed.name == "json":
        return replace(column, convert=from_json_text)
    if parsed.name == "date":
        return replace(column, kind=Kind.DATE, stored_type="DATE", convert=_from_date_text)
    return replace(column, convert=partial(_from_text, _to_duckdb_type(parsed), "VARCHAR"))


def _to_text(parsed: TrinoType, sql: str) -> str:
    """Return SQL for a single value as a text that DuckDB can read. An instant is written in UTC, without the zone."""
    if parsed.name == "timestamp with time zone":
        return f"replace(CAST(at_timezone({sql}, 'UTC') AS VARCHAR), ' UTC')"
    if parsed.name == "varbinary":
        return rf"regexp_replace(to_hex({sql}), '(..)', '\\x$1')"
    functions = {"json": "json_format", "geometry": "ST_AsText"}
    return f"{functions[parsed.name]}({sql})" if parsed.name in functions else f"CAST({sql} AS VARCHAR)"


def _to_duckdb_type(parsed: TrinoType) -> str:
    """Return DuckDB's type for a single value."""
    if parsed.name == "decimal":
        return f"DECIMAL({','.join(parsed.arguments)})"
    if parsed.name in (*_TYPES_THAT_DUCKDB_SHARES, "json"):
        return parsed.name.upper()
    return _DUCKDB_TYPES.get(parsed.name, "VARCHAR")


def _to_json(parsed: TrinoType, sql: str, depth: int) -> tuple[str, str]:
    """Return SQL for a value as JSON, and the DuckDB type that the JSON can be cast to.

    Trino cannot cast every type to JSON, and would write a wide decimal as a number, so each single value is a string.
    """
    key, item = f"contract_ops_key{depth}", f"contract_ops_item{depth}"
    if parsed.name == "array":
        item_sql, item_type = _to_json(TrinoType.parse(parsed.arguments[0]), item, depth + 1)
        return f"CAST(transform({sql}, {item} -> {item_sql}) AS JSON)", f"{item_type}[]"
    if parsed.name == "map":
        key_type, value_type = map(TrinoType.parse, parsed.arguments)
        item_sql, item_type = _to_json(value_type, item, depth + 1)
        keys = f"transform_keys({sql}, ({key}, {item}) -> {_to_text(key_type, key)})"
        entries = f"transform_values({keys}, ({key}, {item}) -> {item_sql})"
        return f"CAST({entries} AS JSON)", f"MAP({_to_duckdb_type(key_type)}, {item_type})"
    if parsed.name == "row":
        return _row_to_json(parsed, sql, depth)
    if parsed.name == "json":
        return sql, "JSON"
    return f"CAST({_to_text(parsed, sql)} AS JSON)", _to_duckdb_type(parsed)


def _row_to_json(parsed: TrinoType, sql: str, depth: int) -> tuple[str, str]:
    """Return `_to_json` of a row. A field without a name is called by its number."""
    names, values, members = [], [], []
    for number, argument in enumerate(parsed.arguments, 1):
        match = _ROW_FIELD.fullmatch(argument)
        name, spelling = (match[2] or match[1].replace('""', '"'), match[3]) if match else (str(number), argument)
        value_sql, duckdb_type = _to_json(TrinoType.parse(spelling), f"{sql}[{number}]", depth)
        names.append(literal(name))
        values.append(value_sql)
        members.append(f"{identifier(name)} {duckdb_type}")
    as_object = f"CAST(MAP(ARRAY[{', '.join(names)}], ARRAY[{', '.join(values)}]) AS JSON)"
    return f"IF({sql} IS NOT NULL, {as_object})", f"STRUCT({', '.join(members)})"


def _from_text(duckdb_type: str, form: str, spooled: Spooled) -> SourceColumn:
    """Convert text to a type, by way of the type `form`."""
    return spooled.converted(f"CAST(CAST({spooled.column.sql} AS {form}) AS {duckdb_type})")


def _from_date_text(spooled: Spooled) -> SourceColumn:
    """Convert dates. One whose year DuckDB cannot read is not null, and is of the wrong type."""
    text = spooled.column.sql
    return spooled.converted(f"(CASE WHEN {text} IS NOT NULL THEN coalesce(try_cast({text} AS DATE), '-infinity') END)")
