"""Read Snowflake, through its own connector, in Arrow. The contract names the account, and never the login."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, ClassVar
from urllib.parse import quote_plus, unquote_plus

import pyarrow as pa
from sqlalchemy import URL, Connection

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import Field
from contract_ops.sources.databases.columns import (
    SIGNED_INTEGER_TYPES,
    TIME_KINDS,
    Column,
    Kind,
    Spooled,
    decimal_column,
    from_json_text,
    from_number_text,
)
from contract_ops.sources.databases.database import Database, open_cursor
from contract_ops.sources.databases.faults import Fault, driver_error
from contract_ops.sources.databases.snowflake_login import find_login
from contract_ops.sources.databases.time_text import time_text_column
from contract_ops.sources.duckdb_types import MAX_DECIMAL_DIGITS
from contract_ops.sources.model import SourceColumn

_PLAIN_TYPES = {
    "BOOLEAN": (Kind.OTHER, pa.bool_()),
    "DATE": (Kind.DATE, pa.date32()),
    "BINARY": (Kind.OTHER, pa.binary()),
}
_TIME_FORMAT = "HH24:MI:SS.FF9"
_SECRET_PARAMETER = re.compile("passw|pwd|secret|token$")
_FAULTS_BY_CODE = {
    **dict.fromkeys((604, 630), Fault.TIMEOUT),  # cancelled by the connector's timer, or by the server's
    **dict.fromkeys((606, 2043, 90064, 90073), Fault.MISCONFIGURED),  # no warehouse, no schema, no credit left
    **dict.fromkeys((251005, 251006, 251008), Fault.LOGIN),  # no user, no password, a bad key
    **dict.fromkeys((250002, 250003, 390111, 390112, 390114), Fault.LOST),  # the last three: the session has ended
    3001: Fault.FORBIDDEN,
}
_REFUSED_LOGIN_STATES = ("08001", "28000")
_NETWORK_FAILURE_TEXT = re.compile("HTTP request failed|(login|request) timed out", re.IGNORECASE)
_MISCONFIGURED_TEXT = re.compile("404 Not Found|does not exist or not authorized")
_MAX_ATTEMPTS = 3  # at each request; by default, the connector would try until the query has run out of time
_MAX_BIGINT = 2**63 - 1


class Snowflake(Database):
    """A schema in a Snowflake database."""

    sqlglot_dialect = "snowflake"
    remedies: ClassVar = {
        Fault.LOGIN: "set SNOWFLAKE_USER with SNOWFLAKE_PRIVATE_KEY_FILE or SNOWFLAKE_PASSWORD, "
        "or add a connection for this account to connections.toml",
        Fault.MISCONFIGURED: "check the server's account, database, schema and warehouse, and the role's USAGE on them",
        Fault.UNREACHABLE: "check the server's 'account', and the network",
    }

    def url_of_entry(self) -> URL:
        """Return the URL of the entry's account, database, schema and warehouse."""
        account, database, schema, warehouse = map(self.target.setting, ("account", "database", "schema", "warehouse"))
        path = "/".join(quote_plus(part or "") for part in (database, schema))
        query = {"warehouse": warehouse} if warehouse else {}
        return URL.create("snowflake", host=account, database=path, query=query)

    def address(self) -> str:
        """Return the URL, with the host that the entry may name besides its account."""
        return f"{super().address()} {self._find_host()}"

    def connect_arguments(self) -> dict[str, Any]:
        """Return the session's settings, and the credentials that the URL lacks."""
        target, login = self.target, self._find_login()
        parameters = {
            "TIMEZONE": "UTC",
            "QUERY_TAG": f"contract-ops contract={target.tag}",
            "STATEMENT_TIMEOUT_IN_SECONDS": math.ceil(target.time_limit),
            "TIMESTAMP_INPUT_FORMAT": "AUTO",
            "DATE_INPUT_FORMAT": "AUTO",
            "ABORT_DETACHED_QUERY": True,
            "ROWS_PER_RESULTSET": 0,  # a user's own limit would silently cut results short
            "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
            "CLIENT_TELEMETRY_ENABLED": False,
        }
        return {
            **login,
            **self._find_host(),
            "session_parameters": login.get("session_parameters", {}) | parameters,
            "login_timeout": math.ceil(target.connect_timeout),
            "request_timeout": math.ceil(target.connect_timeout),
            "query_timeout": math.ceil(target.time_limit + target.connect_timeout),
            "retry_max_attempts": _MAX_ATTEMPTS,
            "enable_server_session_keep_alive_auto_detection": False,  # so that closing ends the session's queries
            "arrow_number_to_decimal": True,  # and not to doubles
        }

    def _find_host(self) -> dict[str, Any]:
        """Return the entry's host and port, as far as it has them and no URL replaces it."""
        address = {} if self.target.url else {"host": self.target.setting("host"), "port": self.target.port()}
        return {name: value for name, value in address.items() if value}

    def _find_login(self) -> dict[str, Any]:
        """Return the parameters of the account's login, less those that the URL has."""
        url = self.url()
        in_url = {"account", "database", "schema", *url.query, *(["user"] if url.username else [])}
        login = {} if url.password else find_login(str(url.query.get("account") or url.host))
        return {name: value for name, value in login.items() if name not in in_url}

    def secrets(self) -> list[str]:
        """Return what a message must not show, with the secrets of `connections.toml`."""
        try:
            login = self._find_login()
        except Exception:  # which is then the error that is being explained
            login = {}
        return [*super().secrets(), *(str(value) for name, value in login.items() if _SECRET_PARAMETER.search(name))]

    def begin(self, connection: Connection) -> None:
        """Do nothing, as the login has set up the session. Snowflake has no read-only one, and no snapshots."""

    @property
    def schema(self) -> str | None:
        """The entry's schema, or else the URL's."""
        return self.target.setting("schema") or unquote_plus((self.url().database or "").partition("/")[2]) or None

    def describe(self, connection: Connection, name: str) -> tuple[str, list[Column]]:
        """Return a table's name as SQL, and its columns. Neither statement starts a warehouse."""
        if self.schema is None:
            raise SourceError("the URL names no schema; write it as snowflake://account/database/schema")
        database = unquote_plus((self.url().database or "").partition("/")[0])
        schema = ".".join(self.quote(_as_stored(part)) for part in (database, self.schema))

        def list_tables(clause: str) -> list[str]:
            with open_cursor(connection, f"SHOW TERSE OBJECTS {clause} IN SCHEMA {schema}") as cursor:
                return [row[1] for row in cursor]

        pattern = re.sub(r"\W", "_", name)  # a listing has at most 10,000 rows, so the whole one is only for a hint
        found = self.choose_table(name, list_tables(f"LIKE '{pattern}'") or list_tables(""))
        relation = f"{schema}.{self.quote(found)}"
        with open_cursor(connection, f"DESCRIBE TABLE {relation}") as cursor:
            return relation, [self.column(row[0], row[1]) for row in cursor]

    def column(self, name: str, reflected: Any) -> Column:
        """Return the column for a type as `DESCRIBE TABLE` writes it, such as `NUMBER(38,0)`."""
        sql = self.quote(name)
        type_name = re.split("[( ]", reflected)[0]
        sizes = [int(size) for size in re.findall("[0-9]+", reflected.partition(")")[0])]
        if type_name in _PLAIN_TYPES:
            return Column(name, sql, *_PLAIN_TYPES[type_name], sql)
        if type_name == "NUMBER":
            return _describe_number_column(name, sql, *sizes)
        if type_name == "FLOAT":
            return Column(name, sql, Kind.OTHER, pa.float64(), sql, synonyms=("FLOAT",))
        if type_name == "VARCHAR":
            return Column(name, sql, Kind.TEXT, pa.string(), sql, f"VARCHAR({sizes[0]})" if sizes else None)
        if type_name == "TIME":
            return time_text_column(name, sql, Kind.OTHER, f"TO_CHAR({sql}, '{_TIME_FORMAT}')")
        if type_name.startswith("TIMESTAMP"):
            kind = Kind.LOCAL_TIME if type_name == "TIMESTAMP_NTZ" else Kind.INSTANT
            in_utc = f"CONVERT_TIMEZONE('UTC', {sql})" if kind is Kind.INSTANT else sql
            return time_text_column(name, sql, kind, f"TO_CHAR({in_utc}, 'YYYY-MM-DD {_TIME_FORMAT}')")
        return _describe_other_column(name, sql, type_name)

    def fetch(self, connection: Connection, query: str, schema: Any) -> Iterator[Any]:
        """Yield a query's rows in the Arrow batches that the server made."""
        with open_cursor(connection, query) as cursor:
            for table in cursor.fetch_arrow_batches():
                yield from table.to_batches()

    def fetch_rows(self, connection: Connection, query: str, size: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield a query's rows as Python values."""
        with open_cursor(connection, query) as cursor:
            while rows := cursor.fetchmany(size):
                yield rows

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error, by its number. A refused login shares one with network failures."""
        cause = driver_error(error)
        fault = _FAULTS_BY_CODE.get(getattr(cause, "errno", None) or 0)
        if fault is Fault.LOST or (fault is None and _NETWORK_FAILURE_TEXT.search(str(cause))):
            return Fault.UNREACHABLE if is_connecting else Fault.LOST
        if is_connecting and _MISCONFIGURED_TEXT.search(str(cause)):
            return Fault.MISCONFIGURED
        if is_connecting and getattr(cause, "sqlstate", None) in _REFUSED_LOGIN_STATES:
            return Fault.LOGIN
        return fault or super().classify(error, is_connecting)

    def describe_cause(self, error: Exception) -> str:
        """Return the server's or the connector's words, without the error's number."""
        return getattr(driver_error(error), "raw_msg", None) or super().describe_cause(error)

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a time's microseconds."""
        if column.kind not in TIME_KINDS:
            return None
        if column.kind is Kind.DATE:
            return f"(DATEDIFF(DAY, CAST('1970-01-01' AS DATE), {column.sql}) * 86400000000)"
        return f"DATE_PART(EPOCH_MICROSECOND, DATE_TRUNC('MICROSECOND', {column.sql}))"

    def time_literal(self, kind: Kind, moment: datetime) -> str:
        """Return a literal of a named type, as an account decides what `TIMESTAMP` means."""
        if kind is Kind.DATE:
            return f"DATE_FROM_PARTS({moment.year}, {moment.month}, {moment.day})"
        text = moment.replace(tzinfo=None).isoformat(" ", "microseconds")
        return f"CAST('{text}' AS {'TIMESTAMP_LTZ' if kind is Kind.INSTANT else 'TIMESTAMP_NTZ'})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str:
        """Return SQL for Snowflake's own hash of a row's values."""

        def hashed(column: Column) -> str:
            if column.kind is Kind.TEXT:
                return self.exact_text_sql(column.sql)
            return column.sql if column.kind in TIME_KINDS else column.select_sql

        return f"CAST(MOD(HASH({', '.join(map(hashed, columns))}), {_MAX_BIGINT}) AS BIGINT)"

    def exact_text_sql(self, text: str) -> str:
        """Return SQL for a text without its collation."""
        return f"COLLATE({text}, '')"


def _as_stored(name: str) -> str:
    """Return the name that a text means in Snowflake's SQL: upper case, unless it is in quotes or would need them."""
    if name.startswith('"') and name.endswith('"'):
        return name[1:-1].replace('""', '"')
    return name.upper() if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) else name


def _describe_number_column(name: str, sql: str, precision: int = 38, scale: int = 0) -> Column:
    """Return a column of exact numbers. Every integer type is a name for `NUMBER(38,0)`."""
    column = decimal_column(name, sql, precision, scale)
    if scale:
        return column
    synonyms = SIGNED_INTEGER_TYPES if precision == MAX_DECIMAL_DIGITS else ()
    return replace(column, stored_type=f"DECIMAL({precision},0)", convert=_from_whole, synonyms=synonyms)


def _describe_other_column(name: str, sql: str, type_name: str) -> Column:
    """Return a column that travels as JSON or as plain text."""
    if type_name in ("VARIANT", "OBJECT", "ARRAY", "MAP", "VECTOR"):
        value = f"CAST({sql} AS ARRAY)" if type_name == "VECTOR" else sql
        as_json = f"TO_JSON(CAST({value} AS VARIANT))"
        synonyms = ("LIST", "STRUCT", "MAP")
        return Column(name, sql, Kind.OTHER, pa.string(), as_json, convert=from_json_text, synonyms=synonyms)
    if type_name == "DECFLOAT":
        return Column(name, sql, Kind.OTHER, pa.string(), f"TO_VARCHAR({sql})", "DECIMAL", from_number_text)
    function = "ST_ASWKT" if type_name in ("GEOGRAPHY", "GEOMETRY") else "TO_VARCHAR"
    return Column(name, sql, Kind.OTHER, pa.string(), f"{function}({sql})")


def _from_whole(spooled: Spooled) -> SourceColumn:
    """Convert whole numbers to 64-bit integers, if they all fit."""
    value = spooled.column.sql
    if spooled.aggregate(f"bool_or(abs({value}) > {_MAX_BIGINT})"):
        return spooled.column
    return spooled.converted(f"CAST({value} AS BIGINT)")
