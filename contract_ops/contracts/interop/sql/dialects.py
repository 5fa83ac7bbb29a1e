"""What differs between the dialects of SQL DDL, and the choice of one."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sqlglot.dialects.dialect import Dialects

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.model import Schema

MYSQL_FAMILY = ("mysql", "doris", "starrocks")
TSQL_FAMILY = ("tsql", "fabric")
WITHOUT_KEYS = ("athena", "clickhouse", "hive", "presto", "spark", "spark2", "trino")
WITHOUT_CHECKS = (*WITHOUT_KEYS, "bigquery", "redshift", "snowflake")
# In these, one verb of ALTER TABLE takes a list, as in `DROP COLUMN a, b`.
WITH_ACTION_LISTS = (*TSQL_FAMILY, "databricks", "snowflake", "spark", "spark2")

SYNTAX_REMEDY = "correct it, or name its dialect with --dialect or a line '-- dialect: NAME'"

_DIALECT_COMMENT = re.compile(r"^--\s*dialect:\s*(\S+)", re.MULTILINE | re.IGNORECASE)
_OTHER_NAMES = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "sqlserver": "tsql"}


def choose_dialect(schema: Schema, texts: Iterable[str], requested: str | None) -> str:
    """Return the requested dialect, or else the first that a comment names, or else PostgreSQL."""
    commented = (comment[1] for text in texts if (comment := _DIALECT_COMMENT.search(text)))
    name = (requested or next(commented, "postgres")).lower()
    dialect = _OTHER_NAMES.get(name, name)
    known = [member.value for member in Dialects if member.value]
    if dialect not in known:
        raise schema.error("", f"unknown dialect {quote_value(dialect)}; {suggest_alternative(dialect, known)}")
    return dialect
