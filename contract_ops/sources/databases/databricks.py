"""Read Databricks, through its own SQL connector, in Arrow.

The contract names the catalog and the schema. The workspace and the login are found as in all Databricks' tools, from
the `DATABRICKS_*` variables or from `~/.databrickscfg`.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import Any, ClassVar
from urllib.parse import urlsplit

import pyarrow as pa
from databricks.sql.exc import RequestError
from sqlalchemy import URL, Connection

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Field
from contract_ops.sources.databases.columns import TIME_KINDS, Column, Kind, decimal_column, from_json_text
from contract_ops.sources.databases.database import Database, open_cursor
from contract_ops.sources.databases.faults import Fault, driver_error

_BATCH_ROWS = 100_000
_MIN_REQUEST_SECONDS = 60  # as the server holds a request while it waits for a short query
_PLAIN_TYPES = {
    "tinyint": (Kind.INTEGER, pa.int8()),
    "smallint": (Kind.INTEGER, pa.int16()),
    "int": (Kind.INTEGER, pa.int32()),
    "bigint": (Kind.INTEGER, pa.int64()),
    "float": (Kind.OTHER, pa.float32()),
    "double": (Kind.OTHER, pa.float64()),
    "boolean": (Kind.OTHER, pa.bool_()),
    "binary": (Kind.OTHER, pa.binary()),
    "date": (Kind.DATE, pa.date32()),
    "timestamp": (Kind.INSTANT, pa.timestamp("us", "UTC")),
}
_NESTED_TYPES = ("array", "map", "struct")
# Without these, `to_json` stops at milliseconds.
_JSON_OPTIONS = (
    "map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSXXX', 'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
)
_FAULTS_BY_TEXT = (
    (re.compile(r"\[(INSUFFICIENT_PERMISSIONS|UNAUTHORIZED_ACCESS)|^PERMISSION_DENIED"), Fault.FORBIDDEN),
    (re.compile(r"\[(SCHEMA_NOT_FOUND|CATALOG_NOT_FOUND|NO_SUCH_CATALOG)"), Fault.MISCONFIGURED),
    (re.compile(r"\[QUERY_EXECUTION_TIMEOUT_EXCEEDED|^(Query|Statement) has (been )?timed out"), Fault.TIMEOUT),
    (re.compile("^Invalid (Session|Operation)Handle"), Fault.LOST),
)
_REFUSED_STATUSES = (401, 403)


class Databricks(Database):
    """A schema in a Databricks catalog, read through a SQL warehouse."""

    sqlglot_dialect = "databricks"
    remedies: ClassVar = {
        Fault.LOGIN: "set DATABRICKS_TOKEN, or DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET",
        Fault.MISCONFIGURED: "check the server's entry, DATABRICKS_HOST and DATABRICKS_HTTP_PATH",
        Fault.FORBIDDEN: "grant the monitor USE CATALOG, USE SCHEMA and SELECT",
    }
    quotes = ("`", "`")

    def url_of_entry(self) -> URL:
        """Return the URL of the entry's catalog and schema, and of its host if it has one."""
        host, port = _split_host(self.target.setting("host"))
        query = {key: self.target.setting(key) or "" for key in ("catalog", "schema")}
        return URL.create("databricks", host=host, port=port, query=query)

    def connect_arguments(self) -> dict[str, Any]:
        """Return the session's settings, and the workspace, the warehouse and the login that the URL lacks."""
        url, target = self.url(), self.target
        arguments = {"_port": url.port or 443} if url.password else self._find_workspace()
        if "http_path" in url.query:
            arguments.pop("http_path", None)
        elif not arguments.get("http_path"):
            raise SourceError("no Databricks warehouse is named; set DATABRICKS_HTTP_PATH or DATABRICKS_WAREHOUSE_ID")
        return arguments | {
            "session_configuration": {"STATEMENT_TIMEOUT": str(math.ceil(target.time_limit))},
            "query_tags": {"contract-ops": target.tag},
            "user_agent_entry": "contract-ops",
            "enable_telemetry": False,
            "_socket_timeout": max(target.connect_timeout, _MIN_REQUEST_SECONDS),
            "_retry_stop_after_attempts_duration": target.connect_timeout,  # and not a quarter of an hour
        }

    def _find_workspace(self) -> dict[str, Any]:
        """Return the arguments for the environment's workspace. Raises SourceError if the entry names another."""
        from databricks.sdk.config import Config

        url, seconds = self.url(), math.ceil(self.target.connect_timeout)
        named = f"{url.host}:{url.port}" if url.port else url.host
        configured = os.environ.get("DATABRICKS_HOST") or os.environ.get("DATABRICKS_SERVER_HOSTNAME")
        has_secret = bool(os.environ.keys() & {"DATABRICKS_TOKEN", "DATABRICKS_CLIENT_ID", "ARM_CLIENT_ID"})
        # Given a host, the SDK would not read the profile that has the login.
        host = configured or (named if has_secret else None)
        config = Config(host=host, http_timeout_seconds=seconds, retry_timeout_seconds=seconds)
        hostname, port = _split_host(config.host)
        if url.host and url.host.lower() != hostname:
            remedy = "set DATABRICKS_HOST and the login for the server's, or choose one with DATABRICKS_CONFIG_PROFILE"
            raise SourceError(f"the Databricks login is for another workspace than the server's 'host'; {remedy}")
        return {
            "server_hostname": hostname,
            "_port": port or 443,
            "http_path": os.environ.get("DATABRICKS_HTTP_PATH") or config.sql_http_path,
            "credentials_provider": lambda: config.authenticate,
        }

    def begin(self, connection: Connection) -> None:
        """Set the session's zone. Databricks has no read-only session."""
        connection.exec_driver_sql("SET TIME ZONE 'UTC'").close()

    @property
    def schema(self) -> str | None:
        """The entry's schema, or else the URL's."""
        return self.target.setting("schema") or self.url().normalized_query.get("schema", [None])[0]

    def describe(self, connection: Connection, name: str) -> tuple[str, list[Column]]:
        """Return a table's name as SQL, and its columns."""
        catalog = self.target.setting("catalog") or self.url().query.get("catalog")
        if not (catalog and self.schema):
            raise SourceError("the URL names no catalog or no schema; add ?catalog=NAME&schema=NAME to it")
        schema = f"{self.quote(str(catalog))}.{self.quote(self.schema)}"
        with open_cursor(connection, f"SHOW TABLES IN {schema}") as cursor:
            relation = f"{schema}.{self.quote(self.choose_table(name, (row[1] for row in cursor.fetchall())))}"
        with open_cursor(connection, f"SELECT * FROM {relation} LIMIT 0") as cursor:
            arrow_schema = cursor.fetchall_arrow().schema  # for nested types, whose description may be cut short
        with open_cursor(connection, f"DESCRIBE TABLE {relation}") as cursor:
            rows = takewhile(lambda row: row[1], cursor.fetchall())  # the partitions follow, under a heading
            return relation, [self.column(row[0], (row[1], arrow_schema.field(row[0]).type)) for row in rows]

    def column(self, name: str, reflected: Any) -> Column:
        """Return the column for a type as `DESCRIBE TABLE` writes it, and the Arrow type in which it arrives."""
        spelling, arrow_type = reflected
        sql, type_name = self.quote(name), re.split("[(< ]", spelling)[0]
        sizes = [int(size) for size in re.findall(r"[0-9]+(?=[,)])", spelling)]
        if type_name in _PLAIN_TYPES:
            return Column(name, sql, *_PLAIN_TYPES[type_name], sql)
        if type_name == "timestamp_ntz":  # which reaches a client as text unless it is cast
            return Column(name, sql, Kind.LOCAL_TIME, pa.timestamp("us"), f"CAST({sql} AS TIMESTAMP)")
        if type_name == "decimal":
            return decimal_column(name, sql, *sizes)
        if type_name in ("string", "varchar", "char"):
            return Column(name, sql, Kind.TEXT, pa.string(), sql, f"VARCHAR({sizes[0]})" if sizes else None)
        if type_name in _NESTED_TYPES and pa.types.is_nested(arrow_type) and "variant" not in spelling:
            return Column(name, sql, Kind.OTHER, arrow_type, sql)
        as_text = Column(name, sql, Kind.OTHER, pa.string(), f"CAST({sql} AS STRING)")
        if type_name in (*_NESTED_TYPES, "variant"):
            as_json = f"to_json({sql}, {_JSON_OPTIONS})"
            return replace(as_text, select_sql=as_json, convert=from_json_text, synonyms=("LIST", "STRUCT", "MAP"))
        return replace(as_text, select_sql=f"st_astext({sql})") if type_name.startswith("geo") else as_text

    def fetch(self, connection: Connection, query: str, schema: Any) -> Iterator[Any]:
        """Yield a query's rows in Arrow, as the server sends them."""
        with open_cursor(connection, query) as cursor:
            while len(table := cursor.fetchmany_arrow(_BATCH_ROWS)):
                yield from table.to_batches()

    def fetch_rows(self, connection: Connection, query: str, size: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield a query's rows as Python values, straight from Arrow. The connector's own pass through pandas."""
        for batch in self.fetch(connection, query, None):
            yield list(zip(*(column.to_pylist() for column in batch.columns), strict=True))

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error, by its HTTP status or its error class."""
        cause = driver_error(error)
        if isinstance(cause, RequestError):
            status = cause.context.get("http-code")
            if status in _REFUSED_STATUSES or re.search(r"\b40[13]\b", self.describe_cause(error)):
                return Fault.LOGIN
            if is_connecting and (status in (400, 404) or "SSL" in self.describe_cause(error)):
                return Fault.MISCONFIGURED
            return Fault.UNREACHABLE if is_connecting else Fault.LOST
        if is_connecting and isinstance(cause, ValueError) and "auth" in str(cause):  # the SDK's
            return Fault.LOGIN
        faults = (fault for pattern, fault in _FAULTS_BY_TEXT if pattern.search(str(cause)))
        return next(faults, None) or super().classify(error, is_connecting)

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a time's microseconds. The session's zone is UTC."""
        return f"unix_micros(CAST({column.sql} AS TIMESTAMP))" if column.kind in TIME_KINDS else None

    def time_literal(self, kind: Kind, moment: datetime) -> str:
        """Return a literal of the column's own type, so that files can be skipped."""
        literal = super().time_literal(kind, moment)
        return literal.replace("TIMESTAMP", "TIMESTAMP_NTZ") if kind is Kind.LOCAL_TIME else literal

    def divide_sql(self, dividend: str, divisor: int) -> str:
        """Return SQL for a whole quotient."""
        return f"({dividend} DIV {divisor})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str:
        """Return SQL for the xxHash of a row as JSON. Given the values, it would skip nulls and refuse maps."""
        members = ", ".join(f"'c{index}', {column.select_sql}" for index, column in enumerate(columns))
        return f"xxhash64(CAST(to_json(named_struct({members}), {_JSON_OPTIONS}) AS BINARY))"

    def exact_text_sql(self, text: str) -> str:
        """Return SQL for a text's bytes, which have no collation."""
        return f"CAST({text} AS BINARY)"


def _split_host(address: str | None) -> tuple[str | None, int | None]:
    """Return the host and the port of a workspace's address, which may begin with `https://`."""
    address = address or ""
    parts = urlsplit(address if "://" in address else f"//{address}")
    return parts.hostname, parts.port
