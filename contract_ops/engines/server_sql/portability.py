"""Tell whether DuckDB reads a SQL rule as a server does. Nothing of the rule is run.

This compares syntax and functions. It cannot know how a server's collations compare texts.
"""

from __future__ import annotations

import json
import re
from functools import cache

import duckdb
import sqlglot
from sqlglot import exp

from contract_ops.engines.duckdb.sandbox import RejectedSqlError, expand_sql, parse_select
from contract_ops.engines.server_sql.dialects import Dialect
from contract_ops.engines.server_sql.inspection import expand_query
from contract_ops.rules.rule import Rule

_FUNCTION_IN_TREE = re.compile(r'"function_name": "(\w+)"')


def find_duckdb_problem(sql: str) -> str | None:
    """Return why DuckDB cannot run a query, whatever the data: for its syntax, or for a function that it lacks."""
    with duckdb.connect(config={"threads": 1}) as connection:
        try:
            tree = parse_select(connection, sql)
        except RejectedSqlError as error:
            return str(error)
    missing = {name.lower() for name in _FUNCTION_IN_TREE.findall(json.dumps(tree))} - _list_duckdb_functions()
    return f"DuckDB has no function {min(missing)}()" if missing else None


def find_difference(rule: Rule, dialect: Dialect) -> str | None:
    """Return how DuckDB would misread a SQL rule that is written in a dialect. Raises RejectedSqlError.

    It is None if the two read it alike, and if it cannot be written in that dialect.
    """
    theirs = _parse(expand_query(rule, dialect), dialect.sqlglot_name)
    if theirs is None:
        return None
    if problem := find_duckdb_problem(expand_sql(rule.argument["query"], rule, "NULL")):
        return problem
    if any(map(_may_divide_integers, theirs.find_all(exp.Div))):
        return f"{dialect.name} drops the remainder when / divides integers, and DuckDB keeps it"
    ours = _parse(expand_sql(rule.argument["query"], rule, now=None), "duckdb")
    if ours is None or _to_duckdb(theirs) != _to_duckdb(ours):
        return f"{dialect.name} and DuckDB give some of its quotes, operators or functions different meanings"
    return None


def _parse(sql: str, sqlglot_name: str) -> exp.Expr | None:
    """Return the syntax tree of some SQL, or None if sqlglot cannot read it in a dialect."""
    try:
        return sqlglot.parse_one(sql, read=sqlglot_name)
    except Exception:  # sqlglot's builders of functions raise all sorts on wrong arguments
        return None


def _may_divide_integers(division: exp.Div) -> bool:
    """Return whether a division rounds if its operands are integers, and nothing shows that they are not."""
    has_fraction = any(literal.is_number and not literal.is_int for literal in division.find_all(exp.Literal))
    has_cast = any(kind.is_type(*exp.DataType.REAL_TYPES) for kind in division.find_all(exp.DataType))
    return bool(division.args.get("typed")) and not (has_fraction or has_cast or division.find(exp.Avg))


def _to_duckdb(tree: exp.Expr) -> str:
    """Return a query as DuckDB would write it, without the differences that can change no answer."""
    for node in list(tree.walk()):
        if isinstance(node, exp.Div):
            node.set("safe", None)
        elif isinstance(node, exp.Anonymous) and node.name.lower() == "now":
            node.replace(exp.CurrentTimestamp())
    return tree.sql("duckdb", comments=False, identify=True).lower()


@cache
def _list_duckdb_functions() -> frozenset[str]:
    """Return the names of DuckDB's functions, with those that its binder handles itself."""
    with duckdb.connect(config={"threads": 1}) as connection:
        rows = connection.execute("SELECT DISTINCT lower(function_name) FROM duckdb_functions()").fetchall()
    return frozenset({"unnest", "unlist", "date", "percentile_cont", "percentile_disc", *(name for (name,) in rows)})
