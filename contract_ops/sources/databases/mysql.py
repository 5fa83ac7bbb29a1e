"""Read MySQL and MariaDB, through PyMySQL.

The contract gives the address. The user, the password and the TLS files come from `MYSQL_USER` and `MYSQL_PWD`, or from
the `[client]` section of `~/.my.cnf`.
"""

from __future__ import annotations

import configparser
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from sqlalchemy import URL, Connection

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import NESTED_TYPES, Field
from contract_ops.sources.databases.columns import (
    TIME_KINDS,
    Column,
    Kind,
    Spooled,
    decimal_column,
    from_json_text,
    from_zero_or_one,
)
from contract_ops.sources.databases.database import Database
from contract_ops.sources.databases.faults import Fault, driver_error
from contract_ops.sources.model import ColumnForm, SourceColumn

_LIST_TABLES_SQL = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "year": 16, "mediumint": 32, "int": 32, "bigint": 64}
_INTEGER_TYPES_BY_BITS = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}
_TIME_TYPES = {
    "date": (Kind.DATE, "DATE"),
    "datetime": (Kind.LOCAL_TIME, "TIMESTAMP"),
    "timestamp": (Kind.INSTANT, "TIMESTAMPTZ"),
}
_TEXT_TYPES = re.compile("(var)?char|.*text|enum|set|uuid|inet[46]")
_FAULTS_BY_CODE = {
    **dict.fromkeys((1045, 1130, 1698, 1820, 1862, 3118, 4151), Fault.LOGIN),
    **dict.fromkeys((1049, 2026), Fault.MISCONFIGURED),  # an unknown database, TLS
    **dict.fromkeys((1040, 1203, 2002, 2003), Fault.UNREACHABLE),
    **dict.fromkeys((1053, 1412, 1927, 2006, 2013, 4031), Fault.LOST),  # 1412: rebuilt since the snapshot was taken
    **dict.fromkeys((1205, 1213), Fault.LOCKED),
    **dict.fromkeys((1969, 3024), Fault.TIMEOUT),
    **dict.fromkeys((1044, 1142, 1143), Fault.FORBIDDEN),
}
_FILE_OPTIONS = ("user", "password", "ssl_ca", "ssl_cert", "ssl_key")
_HASH_DIGITS = 15  # hexadecimal, which a signed 64-bit integer holds


class MySql(Database):
    """A database on a MySQL or MariaDB server."""

    sqlglot_dialect = "mysql"
    remedies: ClassVar = {Fault.LOGIN: "set MYSQL_USER and MYSQL_PWD, or use the [client] section of ~/.my.cnf"}
    quotes = ("`", "`")

    def url(self) -> URL:
        """Return the URL, with PyMySQL as its driver unless it names another."""
        url = super().url()
        return url if "+" in url.drivername else url.set(drivername="mysql+pymysql")

    def url_of_entry(self) -> URL:
        """Return the URL of the entry's host, port and database."""
        host, database = map(self.target.setting, ("host", "database"))
        return URL.create("mysql", host=host, port=self.target.port(), database=database)

    def connect_arguments(self) -> dict[str, Any]:
        """Return the time limits, and the credentials that the URL lacks."""
        url, target = self.url(), self.target
        if url.get_driver_name() != "pymysql":
            return {}
        arguments: dict[str, Any] = {
            "charset": "utf8mb4",
            "connect_timeout": target.connect_timeout,
            "read_timeout": target.connect_timeout,  # for the handshake; `begin` raises it
            "program_name": "contract-ops",
        }
        from_environment = {"user": os.environ.get("MYSQL_USER"), "password": os.environ.get("MYSQL_PWD")}
        given = _read_options_file() | {name: value for name, value in from_environment.items() if value}
        in_url = {"user": url.username, "password": url.password, **url.query}
        return arguments | {name: value for name, value in given.items() if not in_url.get(name)}

    def secrets(self) -> list[str]:
        """Return what a message must not show."""
        return [*super().secrets(), *filter(None, [os.environ.get("MYSQL_PWD")])]

    def begin(self, connection: Connection) -> None:
        """Begin a read-only snapshot, in which how values are spelled does not depend on the server's settings."""
        target = self.target
        wait = math.ceil(target.connect_timeout)
        driver: Any = connection.connection.driver_connection
        driver._read_timeout = target.time_limit + wait  # PyMySQL has no setter, and reads this before each packet
        if getattr(connection.dialect, "is_mariadb", False):
            time_limit = f"max_statement_time = {target.time_limit:.3f}"
        else:
            time_limit = f"max_execution_time = {math.ceil(target.time_limit * 1000)}"
        for statement in (
            f"SET SESSION time_zone = '+00:00', sql_mode = '', lock_wait_timeout = {wait}, {time_limit}, "
            "sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, sql_big_selects = 1, "
            "max_error_count = 65535",  # so that a warning of a result that was cut short is among those kept
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
        ):
            connection.exec_driver_sql(statement)

    @property
    def schema(self) -> None:
        """None, as the database is the schema."""

    def describe(self, connection: Connection, name: str) -> tuple[str, list[Column]]:
        """Return a table's name as SQL, and its columns."""
        relation = self.quote(self.choose_table(name, connection.exec_driver_sql(_LIST_TABLES_SQL).scalars()))
        options = {"no_parameters": True}
        rows = connection.exec_driver_sql(f"SHOW COLUMNS FROM {relation}", execution_options=options)
        return relation, [self.column(row[0], row[1].decode() if isinstance(row[1], bytes) else row[1]) for row in rows]

    def column(self, name: str, reflected: Any) -> Column:
        """Return the column for a type as `SHOW COLUMNS` writes it, such as `decimal(12,2) unsigned`."""
        sql = self.quote(name)
        type_name = re.split("[( ]", reflected)[0]
        sizes = [] if type_name in ("enum", "set") else [int(size) for size in re.findall("[0-9]+", reflected)]
        if bits := _INTEGER_BITS.get(type_name):
            arrow_type = pa.type_for_alias(f"{'u' if 'unsigned' in reflected else ''}int{bits}")
            # A column keeps its own physical type when it is read as booleans.
            own_type = f"{'U' if 'unsigned' in reflected else ''}{_INTEGER_TYPES_BY_BITS[bits]}"
            column = Column(name, sql, Kind.INTEGER, arrow_type, sql, convert=_from_integer, synonyms=(own_type,))
            is_flag = reflected.startswith("tinyint(1)")  # which is how BOOLEAN is stored
            return replace(column, convert=_from_flag, synonyms=(own_type, "BOOLEAN")) if is_flag else column
        if type_name == "decimal":
            return decimal_column(name, sql, *sizes[:2])
        if type_name in _TIME_TYPES:
            kind, duckdb_type = _TIME_TYPES[type_name]
            return Column(name, sql, kind, pa.string(), f"CAST({sql} AS CHAR)", duckdb_type, _from_time_text)
        if _TEXT_TYPES.fullmatch(type_name):
            stored_type = f"{type_name.upper()}({sizes[0]})" if type_name.endswith("char") else None
            return Column(name, sql, Kind.TEXT, pa.string(), f"CONVERT({sql} USING utf8mb4)", stored_type, _from_text)
        return _describe_other_column(name, sql, type_name, sizes)

    def fetch_rows(self, connection: Connection, query: str, size: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield a query's rows. If the caller stops early, hang up, as the driver would read all the rest first."""
        options = {"stream_results": True, "no_parameters": True, "max_row_buffer": size}
        result = connection.exec_driver_sql(query, execution_options=options)
        cursor: Any = result.cursor
        try:
            yield from result.partitions(size)
        finally:
            with suppress(AttributeError):
                if cursor._result.unbuffered_active:
                    cursor._result.unbuffered_active = False
                    connection.invalidate()

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error, by its number."""
        code = next(iter(driver_error(error).args), None)
        fault = _FAULTS_BY_CODE.get(code) if isinstance(code, int) else None
        if fault is Fault.LOST and is_connecting:
            return Fault.UNREACHABLE
        return fault or super().classify(error, is_connecting)

    def describe_cause(self, error: Exception) -> str:
        """Return the server's or the driver's words, without the error's number."""
        arguments = driver_error(error).args
        return str(arguments[-1]) if arguments else super().describe_cause(error)

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a time's microseconds. It is null for a zero date or 30 February, which MySQL can store."""
        if column.kind not in TIME_KINDS:
            return None
        microseconds = f"TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {column.sql})"
        return f"CASE WHEN {_is_valid_time_sql(column)} THEN {microseconds} END"

    def time_literal(self, kind: Kind, moment: datetime) -> str:
        """Return a literal without a zone, as the session's is UTC."""
        return super().time_literal(Kind.LOCAL_TIME if kind is Kind.INSTANT else kind, moment)

    def no_time_sql(self, column: Column, field: Field) -> str:
        """Return a condition for nulls, and for the dates that do not exist, which sort among those that do."""
        return f"NOT COALESCE({_is_valid_time_sql(column)}, FALSE)"

    def divide_sql(self, dividend: str, divisor: int) -> str:
        """Return SQL for a whole quotient."""
        return f"({dividend} DIV {divisor})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str:
        """Return SQL for the start of the SHA-256 of a row's values, each followed by its length."""
        parts = []
        for column in columns:
            value = f"CAST({column.select_sql} AS BINARY)"
            # A long value is hashed first, as a text of more than `max_allowed_packet` bytes would be null.
            parts.append(f"IF(LENGTH({value}) > 1024, SHA2({value}, 256), {value}), IFNULL(LENGTH({value}), '-')")
        digest = f"SHA2(CONCAT_WS(',', {', '.join(parts)}), 256)"
        return f"CAST(CONV(LEFT({digest}, {_HASH_DIGITS}), 16, 10) AS SIGNED)"

    def sum_sql(self, row_hash: str) -> str:
        """Return SQL for a sum, which is a wide decimal."""
        return f"SUM({row_hash})"

    def exact_text_sql(self, text: str) -> str:
        """Return SQL for a text's SHA-256, which has no collation and is short enough to index and sort."""
        return f"CAST(UNHEX(SHA2({text}, 256)) AS BINARY(32))"


def _read_options_file() -> dict[str, Any]:
    """Return the login and the TLS options of `~/.my.cnf`. Its `host` or `socket` would lead to another server."""
    parser = configparser.RawConfigParser(allow_no_value=True, strict=False)
    try:
        parser.read(Path("~/.my.cnf").expanduser())
    except (configparser.Error, UnicodeError):  # whose text would quote a line
        raise SourceError("~/.my.cnf cannot be read; correct it, or set MYSQL_USER and MYSQL_PWD instead") from None
    client = parser.items("client") if parser.has_section("client") else []
    unquoted = {name.replace("-", "_"): re.sub(r"""^(['"])(.*)\1$""", r"\2", value) for name, value in client if value}
    options: dict[str, Any] = {name: unquoted[name] for name in _FILE_OPTIONS if name in unquoted}
    return options | ({"ssl_verify_cert": True} if "ssl_ca" in options else {})


def _is_valid_time_sql(column: Column) -> str:
    """Return a condition for the dates that are in the calendar."""
    sql = column.sql
    return f"(YEAR({sql}) > 0 AND DAYOFMONTH({sql}) BETWEEN 1 AND DAYOFMONTH(LAST_DAY({sql})))"


def _describe_other_column(name: str, sql: str, type_name: str, sizes: Sequence[int]) -> Column:
    """Return a column that is neither an exact number, a date nor text."""
    if type_name == "float":  # whose own text has only six digits
        return Column(name, sql, Kind.OTHER, pa.float32(), f"CAST({sql} AS DOUBLE)")
    if type_name == "double":
        return Column(name, sql, Kind.OTHER, pa.float64(), sql)
    if type_name == "bit":
        convert = _from_flag if sizes == [1] else None
        # A contract's `bit`, of any size, is parsed as BOOLEAN.
        return Column(
            name, sql, Kind.OTHER, pa.uint64(), f"CAST({sql} AS UNSIGNED)", None, convert, synonyms=("BOOLEAN",)
        )
    if type_name == "time":
        return Column(name, sql, Kind.OTHER, pa.string(), f"CAST({sql} AS CHAR)", "TIME", _from_time_text)
    if type_name == "json":
        return Column(name, sql, Kind.OTHER, pa.string(), f"CAST({sql} AS CHAR)", convert=from_json_text)
    return Column(name, sql, Kind.OTHER, pa.binary(), f"CAST({sql} AS BINARY)")


def _from_integer(spooled: Spooled) -> SourceColumn:
    """Convert integers to booleans if the contract declares them so, as MySQL has no type for those."""
    return from_zero_or_one(spooled) if spooled.declared_type == "boolean" else spooled.column


def _from_flag(spooled: Spooled) -> SourceColumn:
    """Convert a `BOOLEAN` or `BIT(1)` column to booleans, unless the contract declares it to hold numbers."""
    return from_zero_or_one(spooled) if spooled.declared_type in ("boolean", None) else spooled.column


def _from_text(spooled: Spooled) -> SourceColumn:
    """Have text parsed as JSON if the contract declares a nested type, as MariaDB's `JSON` is another name for text."""
    is_nested = spooled.declared_type in NESTED_TYPES
    return replace(spooled.column, form=ColumnForm.TEXT, type=None) if is_nested else spooled.column


def _from_time_text(spooled: Spooled) -> SourceColumn:
    """Convert dates and times. One that does not exist, such as a zero date, is not null and is of the wrong type."""
    text, duckdb_type = spooled.column.sql, spooled.column.stored_type
    if duckdb_type == "TIME":  # which is also a duration of up to 838 hours
        is_duration = f"bool_or(NOT regexp_matches({text}, '^([01][0-9]|2[0-3]):'))"
        if spooled.declared_type == "string" or spooled.aggregate(is_duration):
            return spooled.column
        return spooled.converted(f"CAST({text} AS TIME)")
    with_zone = f"{text} || '+00'" if duckdb_type == "TIMESTAMPTZ" else text
    value = f"CASE WHEN {text} NOT LIKE '0000%' THEN try_cast({with_zone} AS {duckdb_type}) END"
    return spooled.converted(f"(CASE WHEN {text} IS NOT NULL THEN coalesce({value}, '-infinity') END)")
