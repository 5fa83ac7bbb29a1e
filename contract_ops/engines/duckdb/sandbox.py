"""Run the SQL that a contract brings: one SELECT, over that contract's objects, with a time limit."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import duckdb

from contract_ops.common import sql, tempdirs
from contract_ops.common.formatting import quote_value, truncate
from contract_ops.contracts.variables import substitute_variables
from contract_ops.rules.rule import Rule

_TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")
_BARRED = re.compile(r"getenv|getvariable|current_setting|nextval|write_log|json_serialize_\w+|sleep\w*|pg_sleep")
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|--[^\n]*|/\*.*?\*/"""
_NOW = re.compile(
    rf"{_QUOTED}|(?<![\w.])(?:(now\s*\(\s*\)|current_timestamp\b(?:\s*\(\s*\))?)|(today\s*\(\s*\)|current_date\b(?:\s*\(\s*\))?))",
    re.IGNORECASE | re.DOTALL,
)
_PLACEHOLDER = re.compile(r'("?)\$?\{(?:(object|table|model)|property|column|field)\}\1')


class RejectedSqlError(Exception):
    """SQL that will not be run, or that gave no usable answer."""


@dataclass
class ReferencedNames:
    """The names that a query mentions, in lower case."""

    tables: set[str] = field(default_factory=set)
    columns: set[str] = field(default_factory=set)


def expand_sql(text: str, rule: Rule, now: str) -> str:
    """With its placeholders and variables filled in, and with `now()` standing for the time that is judged."""
    assert rule.table

    def placeholder(found: re.Match[str]) -> str:
        if found[2]:
            return sql.identifier(rule.table.name if rule.table else "")
        if not rule.field_path or any(each.type != "object" for each in rule.field_path[:-1]):
            raise RejectedSqlError(
                "{property} stands for the field that the rule is under, outside any array; name the column"
            )
        return ".".join(sql.identifier(each.name) for each in rule.field_path)

    try:
        text = substitute_variables(_PLACEHOLDER.sub(placeholder, text), os.environ)
    except ValueError as error:
        raise RejectedSqlError(str(error)) from None
    return _NOW.sub(lambda found: f"({now})" if found[1] else f"CAST({now} AS DATE)" if found[2] else found[0], text)


def inspect_query(connection: duckdb.DuckDBPyConnection, query: str, tables: Sequence[str]) -> ReferencedNames:
    reach = ReferencedNames()
    _walk(_parsed(connection, query), frozenset(), {name.lower() for name in tables}, reach)
    return reach


def inspect_condition(connection: duckdb.DuckDBPyConnection, expression: str) -> ReferencedNames:
    """It is parsed bare, so that no bracket in it can close one of the scan's."""
    node, bare, reach = (
        _parsed(connection, f"SELECT {expression}\n"),
        _parsed(connection, "SELECT 1"),
        ReferencedNames(),
    )
    alone = node.keys() == bare.keys() and node["from_table"]["type"] == "EMPTY" and len(node["select_list"]) == 1
    if not alone or re.search(r'"class": "(SUBQUERY|WINDOW|STAR)"', json.dumps(node)):
        raise RejectedSqlError("a condition is one expression about one row; use a SQL rule for anything more")
    _walk(node, frozenset(), set(), reach)
    return reach


def _parsed(connection: duckdb.DuckDBPyConnection, query: str) -> Any:
    serialized = f"SELECT json_serialize_sql({sql.literal(query)}, skip_null := true, skip_empty := true)"
    try:
        tree = json.loads(connection.execute(serialized).fetchall()[0][0])
    except RecursionError:
        raise RejectedSqlError("the SQL nests too deeply; simplify it") from None
    if tree.get("error_type") == "parser":
        raise RejectedSqlError(
            f"the SQL is not valid in DuckDB's dialect: {truncate(tree['error_message'].splitlines()[0], 200)}"
        )
    if tree["error"] or len(tree.get("statements", ())) != 1:
        raise RejectedSqlError("a contract's SQL must be a single SELECT")
    return tree["statements"][0]["node"]


def _walk(node: Any, local: frozenset[str], allowed: set[str], reach: ReferencedNames) -> None:
    if isinstance(node, list):
        for item in node:
            _walk(item, local, allowed, reach)
    elif isinstance(node, dict):
        for entry in node.get("cte_map", {}).get("map", ()):  # each sees those before it
            _walk(entry["value"], local, allowed, reach)
            local |= {entry["key"].lower()}
        _inspect(node, local, allowed, reach)
        for key, child in node.items():
            if key != "cte_map":
                recurs = key == "right" and node.get("type") == "RECURSIVE_CTE_NODE"
                _walk(child, local | {node["cte_name"].lower()} if recurs else local, allowed, reach)


def _inspect(node: dict[str, Any], local: frozenset[str], allowed: set[str], reach: ReferencedNames) -> None:
    kind = node.get("type")
    if kind == "BASE_TABLE":
        name = ".".join(node["qualified_name"]["path"])
        if "schema_name" in node or name.lower() not in local | allowed:
            raise RejectedSqlError(
                f"{quote_value(name)} is not an object of this contract; write {{object}}, or an object's name"
            )
        reach.tables |= {name.lower()} - local
    elif kind == "TABLE_FUNCTION" and (name := node["function"].get("function_name", "")) not in _TABLE_FUNCTIONS:
        raise RejectedSqlError(
            f"{truncate(name)}() is not allowed: a contract's SQL reads only that contract's objects"
        )
    elif kind == "FUNCTION" and _BARRED.fullmatch(name := node.get("function_name", "").lower()):
        raise RejectedSqlError(f"{name}() is not allowed: a contract's SQL reads only that contract's objects")
    elif kind == "SHOW_REF" or (isinstance(kind, str) and kind.endswith("_QUERY_NODE")):
        raise RejectedSqlError("a contract's SQL must be a single SELECT")
    elif kind == "COLUMN_REF":
        reach.columns |= {name.lower() for name in node["column_names"]}


def lock_down(connection: duckdb.DuckDBPyConnection, files: Sequence[str]) -> None:
    """A second line of defence behind the inspection. It cannot be undone, so all data is opened first."""
    readable = sql.array({*files, *map(sql.escape_glob, files)})
    connection.execute(
        f"""SET allowed_paths = {readable}; SET enable_external_access = false;
            SET allowed_configs = ['max_execution_time']; SET lock_configuration = true"""
    )


@contextmanager
def time_limit(connection: duckdb.DuckDBPyConnection, seconds: float) -> Iterator[None]:
    connection.execute(f"SET max_execution_time = {max(round(seconds * 1000), 1)}")
    try:
        yield
    finally:
        connection.execute("SET max_execution_time = 0")


def describe_error(error: Exception, secret: bool) -> str:
    """Why a rule could not be measured. An error at run time may quote a value, which a classified field's may not."""
    if isinstance(error, RejectedSqlError):
        return str(error)
    if lack := tempdirs.as_resource_error(error):
        return str(lack)
    if isinstance(error, duckdb.InterruptException):
        return "it ran past its time limit; simplify it, or raise the setting sql_timeout"
    if slow_pattern := re.search("TimeoutError: (.*)", str(error)):
        return slow_pattern[1]
    if secret and not isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.ParserException):
        return f"it failed on a value ({type(error).__name__}); the details are withheld, as they may be classified"
    return truncate(str(error).splitlines()[0], 300)
