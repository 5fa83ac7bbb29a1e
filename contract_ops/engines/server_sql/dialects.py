"""Say in which dialect a server's SQL rules are written, and how each dialect spells names, texts and times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract, Server
from contract_ops.sources.databases.registry import OTHER_SERVER_TYPES, POSTGRES, find_kind

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings

USE_DUCKDB = "set 'sqlDialect: duckdb' on the server"

_SINGLE, _DOUBLE, _BACKTICKS = r"'(?:[^']|'')*'", r'"(?:[^"]|"")*"', r"`(?:[^`]|``)*`"
_SINGLE_WITH_ESCAPES, _DOUBLE_WITH_ESCAPES = r"'(?:[^'\\]|''|\\.)*'", r'"(?:[^"\\]|""|\\.)*"'
# Quotes are not doubled in these, and a backslash before a raw text's quote is read differently by different servers.
_LIKE_PYTHON = r"""[rR]?(?:'(?!'')(?:[^'\\]|\\[^'])*'|"(?!"")(?:[^"\\]|\\[^"])*")"""
_LIKE_PYTHON += r"""|'(?!'')(?:[^'\\]|\\.)*'|"(?!"")(?:[^"\\]|\\.)*\""""


@dataclass(frozen=True)
class Dialect:
    """The SQL of one kind of server. Its patterns are regular expressions."""

    name: str  # of the kind of database
    sqlglot_name: str
    text_pattern: str
    name_pattern: str = _DOUBLE
    line_comment_pattern: str = "--"
    nests_comments: bool = False
    quote_mark: str = '"'
    fold: Callable[[str], str] | None = None  # gives the name that a bare word means, where names keep their case
    instant: str = "TIMESTAMP '{}+00:00'"  # this and the next two make a literal of a time in UTC
    local_time: str = "TIMESTAMP '{}'"
    date: str = "DATE '{}'"

    def quote(self, name: str) -> str:
        """Return a name as a quoted identifier."""
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect(
            "PostgreSQL",
            "postgres",
            f"[eE]{_SINGLE_WITH_ESCAPES}|{_SINGLE}",
            nests_comments=True,
            fold=str.lower,
            instant="TIMESTAMPTZ '{}+00:00'",
        ),
        Dialect(
            "MySQL",
            "mysql",
            f"{_SINGLE_WITH_ESCAPES}|{_DOUBLE_WITH_ESCAPES}",
            _BACKTICKS,
            r"#|--(?=\s|\Z)",
            quote_mark="`",
            instant="TIMESTAMP '{}'",
        ),
        Dialect(
            "SQLite",
            "sqlite",
            _SINGLE,
            rf"{_DOUBLE}|{_BACKTICKS}|\[[^\]]*\]",
            quote_mark="`",  # as SQLite takes a misspelt name in double quotes for a text
            instant="'{}'",
            local_time="'{}'",
            date="'{}'",
        ),
        Dialect("Trino", "trino", _SINGLE, instant="TIMESTAMP '{} UTC'"),
        Dialect(
            "Snowflake",
            "snowflake",
            _SINGLE_WITH_ESCAPES,
            line_comment_pattern="--|//",
            fold=str.upper,
            instant="CAST('{}+00:00' AS TIMESTAMP_TZ)",
            local_time="CAST('{}' AS TIMESTAMP_NTZ)",
        ),
        Dialect("BigQuery", "bigquery", _LIKE_PYTHON, r"`[^`\\]*`", "--|#", quote_mark="`", local_time="DATETIME '{}'"),
        Dialect("Databricks", "databricks", _LIKE_PYTHON, _BACKTICKS, nests_comments=True, quote_mark="`"),
    )
}
UNSUPPORTED = Dialect("the server", "", _SINGLE)  # of a server that is asked to run SQL, and cannot be confined


def native_dialect(contract: Contract, server: Server, settings: Settings) -> Dialect | None:
    """Return the dialect in which a server could run SQL rules, or None if it cannot run any."""
    kind = find_kind(contract, server, settings)
    return DIALECTS.get(kind.name) if kind else None


def find_dialect(contract: Contract, server: Server | None, settings: Settings) -> Dialect | None:
    """Return the dialect of the SQL rules on a server, or None for DuckDB's."""
    chosen = server.settings.get("sqlDialect") if server else None
    if server is None or chosen == "duckdb" or server.type in OTHER_SERVER_TYPES:
        return None
    native = native_dialect(contract, server, settings)
    if chosen == "server":
        return native or UNSUPPORTED
    return None if native is DIALECTS[POSTGRES.name] else native


def main_dialect(contract: Contract) -> Dialect | None:
    """Return the dialect in which to read a contract's SQL rules where no server is chosen, or None for DuckDB's."""
    from contract_ops.common.settings import load_settings

    servers = [server for server in contract.servers if server.type not in OTHER_SERVER_TYPES]
    servers.sort(key=lambda server: server.environment not in ("prod", "production"))
    dialects = (find_dialect(contract, server, load_settings()) for server in servers)
    return next((dialect for dialect in dialects if dialect and dialect is not UNSUPPORTED), None)


def describe_unsupported(server: Server) -> str:
    """Return why the SQL rules of a server whose dialect is `UNSUPPORTED` are not run."""
    return (
        f"the server {quote_value(server.name)} cannot run a contract's SQL, as nothing there would keep it read-only "
        f"and within its time limit; {USE_DUCKDB}, and write the SQL in DuckDB's dialect"
    )
