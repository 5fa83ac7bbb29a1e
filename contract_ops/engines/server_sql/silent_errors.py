"""Find the mistakes and limits for which a server gives a wrong answer, where another would give an error."""

from __future__ import annotations

from collections.abc import Callable, Collection

from sqlglot import exp

from contract_ops.common.formatting import quote_value
from contract_ops.engines.duckdb.sandbox import RejectedSqlError
from contract_ops.engines.server_sql.inspection import InspectedQuery
from contract_ops.sources.databases.session import Session

_ROW_ID_NAMES = ("rowid", "_rowid_", "oid")
# The variable of MySQL's that cut a result short, by the number of its warning.
_LIMITS_BY_WARNING = {1260: "group_concat_max_len", 1301: "max_allowed_packet", 1931: "max_recursive_iterations"}


def reject_row_ids(query: InspectedQuery, column_names: Collection[str]) -> None:
    """Raise RejectedSqlError if a query reads SQLite's `rowid`, which is null in the subquery that stands for a table.

    `column_names` are those of the query's objects, in lower case.
    """
    if query.dialect.sqlglot_name != "sqlite":
        return
    for name in _ROW_ID_NAMES:
        is_alias = any(
            alias.alias.lower() == name and not _reads(alias, name) for alias in query.tree.find_all(exp.Alias)
        )
        if _reads(query.tree, name) and name not in column_names and not is_alias:
            raise RejectedSqlError(f"{name} is not one of an object's columns; use its key, or row_number()")


def reject_unknown_zones(query: InspectedQuery, fetch: Callable[[str], list[tuple[object, ...]]]) -> None:
    """Raise RejectedSqlError if a query names a zone for which MySQL's `convert_tz()` gives null."""
    if query.dialect.sqlglot_name != "mysql":
        return
    calls = query.tree.find_all(exp.ConvertTimezone)
    zones = (call.args.get(argument) for call in calls for argument in ("source_tz", "target_tz"))
    for zone in dict.fromkeys(zone.name for zone in zones if isinstance(zone, exp.Literal)):
        text = f"CONVERT(x'{zone.encode().hex()}' USING utf8mb4)"
        if fetch(f"SELECT CONVERT_TZ('2000-01-01', '+00:00', {text}) IS NULL") != [(0,)]:
            raise RejectedSqlError(
                f"the server does not know the time zone {quote_value(zone)}; correct it, load the server's time "
                "zone tables, or write an offset such as '+01:00'"
            )


def reject_cut_result(session: Session) -> None:
    """Raise RejectedSqlError if MySQL warns that a limit cut short the last query. Its rows must have been read."""
    if session.database.sqlglot_dialect != "mysql":
        return
    codes = {code for _, code, _ in session.stream_rows("SHOW WARNINGS")}
    for code, variable in _LIMITS_BY_WARNING.items():
        if code in codes:
            raise RejectedSqlError(f"the server cut a result short; simplify the SQL, or raise the server's {variable}")


def _reads(node: exp.Expr, name: str) -> bool:
    """Return whether some SQL reads a column of a name, which is in lower case."""
    return any(column.name.lower() == name for column in node.find_all(exp.Column))
