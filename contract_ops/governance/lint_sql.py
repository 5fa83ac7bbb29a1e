"""Find the SQL in a contract that its databases would refuse or misread. None of it is run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from contract_ops.common.formatting import quote_value
from contract_ops.common.settings import load_settings
from contract_ops.contracts.model import Contract, Server
from contract_ops.contracts.variables import SQL_PLACEHOLDER, substitute_variables
from contract_ops.engines.duckdb.sandbox import RejectedSqlError, expand_sql
from contract_ops.engines.server_sql.dialects import UNSUPPORTED, describe_unsupported, find_dialect, native_dialect
from contract_ops.engines.server_sql.inspection import expand_query, inspect_query
from contract_ops.engines.server_sql.portability import find_difference, find_duckdb_problem
from contract_ops.governance.gate.sql_text import SQL_ARGUMENTS
from contract_ops.rules.rule import Rule


def check_sql(contract: Contract, rule: Rule) -> Iterator[str]:
    """Yield each problem of a rule that has SQL, as the rest of a sentence that begins with its id."""
    key = SQL_ARGUMENTS[rule.name]
    try:
        substitute_variables(SQL_PLACEHOLDER.sub("", rule.argument[key]), {})
    except ValueError:  # what it says depends on the monitor's environment
        return
    if rule.name == "sql":
        yield from filter(None, (_check_query(contract, rule, server) for server in contract.servers))
        return
    with suppress(RejectedSqlError):
        if problem := find_duckdb_problem(f"SELECT {expand_sql(rule.argument[key], rule, 'NULL')}\n"):
            yield f"cannot be measured: {problem}; a {rule.name} rule is in DuckDB's dialect on every server"


def _check_query(contract: Contract, rule: Rule, server: Server) -> str | None:
    """Return what is wrong with a SQL rule on one server."""
    settings = load_settings()
    dialect, native = find_dialect(contract, server, settings), native_dialect(contract, server, settings)
    unmeasured = f"cannot be measured on the server {quote_value(server.name)}"
    if dialect is UNSUPPORTED:
        return f"cannot be measured: {describe_unsupported(server)}"
    try:
        if dialect:
            inspect_query(expand_query(rule, dialect), contract.tables, dialect)
            return None
        if native and "sqlDialect" not in server.settings and (difference := find_difference(rule, native)):
            return (
                f"is read in DuckDB's dialect on the server {quote_value(server.name)}, but {difference}; set "
                f"'sqlDialect: server' there to have {native.name} run it, or 'sqlDialect: duckdb' if this is meant"
            )
        problem = find_duckdb_problem(expand_sql(rule.argument["query"], rule, "NULL"))
    except RejectedSqlError as error:
        problem = str(error)
    return f"{unmeasured}: {problem}" if problem else None
