"""Confine the SQL that a contract brings to one SELECT, over that contract's objects, with a time limit.

There are two defences. `inspect_query` and `inspect_condition` check DuckDB's syntax tree before anything runs, and
`lock_down` then cuts the connection off from every file that is not the contract's data.
"""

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
from contract_ops.common.privacy import describe_withheld, hide_type_members
from contract_ops.contracts.segments import has_one_value_per_row
from contract_ops.contracts.variables import SQL_PLACEHOLDER, substitute_variables
from contract_ops.engines.duckdb.python_functions import SLOW_PATTERN
from contract_ops.rules.rule import Rule

_ALLOWED_TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")
_FORBIDDEN_FUNCTIONS = re.compile(
    r"getenv|getvariable|current_setting|nextval|write_log|json_serialize_\w+|sleep\w*|pg_sleep"
)
_BEYOND_ONE_ROW = re.compile(r'"class": "(SUBQUERY|WINDOW|STAR)"')  # in a syntax tree, as JSON

_QUOTED_OR_COMMENT = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|--[^\n]*|/\*.*?\*/"""
_NOW = r"now\s*\(\s*\)|current_timestamp\b(?:\s*\(\s*\))?"
_TODAY = r"today\s*\(\s*\)|current_date\b(?:\s*\(\s*\))?"
_AGO = r"ago\s*\("
_TIME_FUNCTION = rf"(?<![\w.])(?:(?P<now>{_NOW})|(?P<today>{_TODAY})|(?P<ago>{_AGO}))"
# Strings, quoted names and comments match too, so that a call or a bracket inside one is passed over.
_TIME_FUNCTION_OR_BRACKET = re.compile(rf"{_QUOTED_OR_COMMENT}|{_TIME_FUNCTION}|[()]", re.IGNORECASE | re.DOTALL)

OUT_OF_TIME = "it ran past its time limit; simplify it, or raise the setting sql_timeout"
_NOT_ABOUT_ONE_ROW = "a condition is one expression about one row; use a SQL rule for anything more"
_MAX_SYNTAX_ERROR_CHARACTERS = 200
_MAX_ERROR_CHARACTERS = 300


class RejectedSqlError(Exception):
    """A contract's SQL will not be run. The message tells its author why."""


@dataclass
class ReferencedNames:
    """The names that some SQL mentions, in lower case."""

    tables: set[str] = field(default_factory=set)
    columns: set[str] = field(default_factory=set)


def expand_sql(text: str, rule: Rule, now: str | None) -> str:
    """Fill in a rule's placeholders and variables, and make `now()`, `today()` and `ago()` follow the SQL `now`.

    With no `now` they are left as they are. Raises RejectedSqlError if a placeholder or a variable has no value.
    """
    text = SQL_PLACEHOLDER.sub(lambda placeholder: _fill_placeholder(placeholder, rule), text)
    try:
        text = substitute_variables(text, os.environ)
    except ValueError as error:
        raise RejectedSqlError(str(error)) from None
    return _replace_time_functions(text, now) if now else text


def inspect_query(connection: duckdb.DuckDBPyConnection, query: str, table_names: Sequence[str]) -> ReferencedNames:
    """Return the names that a query uses. Raises RejectedSqlError unless it is one SELECT over these tables."""
    inspector = _TreeInspector(table_names)
    inspector.walk(parse_select(connection, query))
    return inspector.names


def inspect_condition(
    connection: duckdb.DuckDBPyConnection, expression: str, refusal: str = _NOT_ABOUT_ONE_ROW
) -> ReferencedNames:
    """Return the names that a condition uses. Raises RejectedSqlError unless it is one expression about one row.

    It is parsed with no brackets around it, so that no bracket in it can close one of the scan's. An aggregate
    passes too, and brings its own `refusal`.
    """
    tree = parse_select(connection, f"SELECT {expression}\n")
    has_no_clauses = tree.keys() == parse_select(connection, "SELECT 1").keys()
    is_one_expression = has_no_clauses and tree["from_table"]["type"] == "EMPTY" and len(tree["select_list"]) == 1
    if not is_one_expression or _BEYOND_ONE_ROW.search(json.dumps(tree)):
        raise RejectedSqlError(refusal)
    inspector = _TreeInspector(table_names=())
    inspector.walk(tree)
    return inspector.names


def lock_down(connection: duckdb.DuckDBPyConnection, files: Sequence[str]) -> None:
    """Forbid a connection all access to the outside, except to these files.

    This cannot be undone, so all data has to be opened first.
    """
    readable = sql.array({*files, *map(sql.escape_glob, files)})
    connection.execute(
        f"""SET allowed_paths = {readable}; SET enable_external_access = false;
            SET allowed_configs = ['max_execution_time']; SET lock_configuration = true"""
    )


@contextmanager
def time_limit(connection: duckdb.DuckDBPyConnection, seconds: float) -> Iterator[None]:
    """Interrupt any statement in the block that runs for longer than this."""
    connection.execute(f"SET max_execution_time = {max(round(seconds * 1000), 1)}")
    try:
        yield
    finally:
        connection.execute("SET max_execution_time = 0")


def bind(connection: duckdb.DuckDBPyConnection, query: str, private: bool) -> duckdb.DuckDBPyRelation:
    """Resolve a query's names and types without running it. Raises RejectedSqlError with DuckDB's reason.

    No row has been read at this point, so the reason is shown even if the data is `private`.
    """
    try:
        return connection.sql(query)
    except (duckdb.BinderException, duckdb.CatalogException, duckdb.ConversionException) as error:
        reason = _first_line(error)
        raise RejectedSqlError(hide_type_members(reason) if private else reason) from None


def describe_error(error: Exception, private: bool) -> str:
    """Return why a rule's SQL failed, in one line for the user.

    An error of any class may quote a value once rows are read, so its text is withheld if the data is `private`.
    """
    if isinstance(error, RejectedSqlError):
        return str(error)
    if resource_error := tempdirs.as_resource_error(error):
        return str(resource_error)
    if isinstance(error, duckdb.InterruptException):
        return OUT_OF_TIME
    # DuckDB passes on an exception from a Python function, such as a slow pattern's, only as text.
    if SLOW_PATTERN in str(error):
        return SLOW_PATTERN
    return f"it failed on a value ({describe_withheld(error)})" if private else _first_line(error)


def _first_line(error: Exception) -> str:
    """Return the first line of an error's text, which is DuckDB's reason without its hints."""
    return truncate(str(error).partition("\n")[0], _MAX_ERROR_CHARACTERS)


def _fill_placeholder(placeholder: re.Match[str], rule: Rule) -> str:
    """Return the quoted name that `{object}` or `{property}`, or a synonym, stands for in a rule."""
    assert rule.table
    if placeholder["table"]:
        return sql.identifier(rule.table.name)
    require_nameable_field(rule)
    return ".".join(sql.identifier(step.name) for step in rule.field_path)


def require_nameable_field(rule: Rule) -> None:
    """Raise RejectedSqlError unless a rule has a field that `{property}` can stand for."""
    if not rule.field_path or not has_one_value_per_row(rule.field_path):
        raise RejectedSqlError(
            "{property} stands for the field that the rule is under, outside any array; name the column"
        )


def _replace_time_functions(text: str, now: str) -> str:
    """Return SQL in which the functions that read the clock read the expression `now` instead."""
    closings: list[str] = []  # what is to close each open bracket, the innermost last

    def replace(token: re.Match[str]) -> str:
        if token["now"]:
            return f"({now})"
        if token["today"]:
            return f"CAST({now} AS DATE)"
        if token["ago"]:
            closings.append(" AS INTERVAL))")
            return f"(({now}) - CAST("
        if token[0] == "(":
            closings.append(")")
        elif token[0] == ")" and closings:
            return closings.pop()
        return token[0]

    return _TIME_FUNCTION_OR_BRACKET.sub(replace, text)


def parse_select(connection: duckdb.DuckDBPyConnection, query: str) -> Any:
    """Return DuckDB's syntax tree of a query. Raises RejectedSqlError unless it is one valid SELECT."""
    serialize = f"SELECT json_serialize_sql({sql.literal(query)}, skip_null := true, skip_empty := true)"
    try:
        tree = json.loads(connection.execute(serialize).fetchall()[0][0])
    except RecursionError:
        raise RejectedSqlError("the SQL nests too deeply; simplify it") from None
    if tree.get("error_type") == "parser":
        reason = truncate(tree["error_message"].splitlines()[0], _MAX_SYNTAX_ERROR_CHARACTERS)
        raise RejectedSqlError(f"the SQL is not valid in DuckDB's dialect: {reason}")
    if tree["error"] or len(tree.get("statements", ())) != 1:
        raise RejectedSqlError("a contract's SQL must be a single SELECT")
    return tree["statements"][0]["node"]


class _TreeInspector:
    """Walks a syntax tree, collects the names in it, and raises RejectedSqlError at anything that is not allowed."""

    def __init__(self, table_names: Sequence[str]) -> None:
        self.names = ReferencedNames()
        self._allowed_tables = {name.lower() for name in table_names}

    def walk(self, node: Any, cte_names: frozenset[str] = frozenset()) -> None:
        """Inspect a node and all below it. `cte_names` are the common table expressions that are in scope."""
        if isinstance(node, list):
            for item in node:
                self.walk(item, cte_names)
        elif isinstance(node, dict):
            for cte in node.get("cte_map", {}).get("map", ()):  # each sees only those before it
                self.walk(cte["value"], cte_names)
                cte_names |= {cte["key"].lower()}
            self._inspect(node, cte_names)
            for key, child in node.items():
                if key == "right" and node.get("type") == "RECURSIVE_CTE_NODE":  # the recursive half sees itself
                    self.walk(child, cte_names | {node["cte_name"].lower()})
                elif key != "cte_map":
                    self.walk(child, cte_names)

    def _inspect(self, node: dict[str, Any], cte_names: frozenset[str]) -> None:
        """Inspect one node, without its children."""
        node_type = node.get("type")
        if node_type == "BASE_TABLE":
            self._inspect_table(node, cte_names)
        elif node_type == "TABLE_FUNCTION":
            _check_table_function(node["function"].get("function_name", ""))
        elif node_type == "FUNCTION":
            _check_function(node.get("function_name", "").lower())
        elif node_type == "SHOW_REF" or (isinstance(node_type, str) and node_type.endswith("_QUERY_NODE")):
            raise RejectedSqlError("a contract's SQL must be a single SELECT")
        elif node_type == "COLUMN_REF":
            self.names.columns |= {name.lower() for name in node["column_names"]}

    def _inspect_table(self, node: dict[str, Any], cte_names: frozenset[str]) -> None:
        """Note a reference to a table, which must be an object of the contract or a common table expression."""
        name = ".".join(node["qualified_name"]["path"])
        if "schema_name" in node or name.lower() not in cte_names | self._allowed_tables:
            raise RejectedSqlError(
                f"{quote_value(name)} is not an object of this contract; write {{object}}, or an object's name"
            )
        if name.lower() not in cte_names:
            self.names.tables.add(name.lower())


def _check_table_function(name: str) -> None:
    """Raise RejectedSqlError unless a table function is one of the few that read nothing."""
    if name not in _ALLOWED_TABLE_FUNCTIONS:
        raise RejectedSqlError(
            f"{truncate(name)}() is not allowed: a contract's SQL reads only that contract's objects"
        )


def _check_function(name: str) -> None:
    """Raise RejectedSqlError if a scalar function reaches outside the data, or has a side effect."""
    if _FORBIDDEN_FUNCTIONS.fullmatch(name):
        raise RejectedSqlError(f"{name}() is not allowed: a contract's SQL reads only that contract's objects")
