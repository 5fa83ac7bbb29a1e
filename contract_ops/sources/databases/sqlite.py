"""Read a SQLite file.

Any column of SQLite's can hold any value, and times are text. So each value travels as text after a letter that names
its storage class, and a column gets its type from the values that came. A column of several classes is evaluated as
JSON is, where each value has a type of its own.
"""

from __future__ import annotations

import hashlib
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import NESTED_TYPES, Field
from contract_ops.sources.databases.columns import Column, Kind, Spooled, from_zero_or_one
from contract_ops.sources.databases.database import Database, Target
from contract_ops.sources.databases.faults import Fault, driver_error, fault_error
from contract_ops.sources.model import ColumnForm, SourceColumn

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_STEPS_BETWEEN_CLOCK_CHECKS = 100_000
_MAX_ARGUMENTS = 100  # of a function; older versions allow 127
_MAX_EXACT_IN_DOUBLE = 2**53
# The spellings of ISO 8601 that the engine surely reads as Python does.
_ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-](0\d|1[0-4]):[0-5]\d)?)?", re.ASCII
)
_FAULTS_BY_CODE = {
    sqlite3.SQLITE_BUSY: Fault.LOCKED,
    sqlite3.SQLITE_LOCKED: Fault.LOCKED,
    sqlite3.SQLITE_INTERRUPT: Fault.TIMEOUT,
    sqlite3.SQLITE_CANTOPEN: Fault.MISCONFIGURED,
    sqlite3.SQLITE_NOTADB: Fault.MISCONFIGURED,
}
# What the driver says of a text that it cannot decode, in a result or in an argument of one of our functions.
_UNDECODABLE_TEXT = re.compile("Could not decode to UTF-8|user-defined function raised exception")
_CLASS_BY_LOGICAL_TYPE = {"integer": "i", "boolean": "i", "number": "r"}
_CLASS_BY_TYPE_NAME = {"INT|BOOL": "i", "REAL|FLOA|DOUB|DEC|NUM": "r", "BLOB": "b"}


class Sqlite(Database):
    """A SQLite file, opened read-only."""

    sqlglot_dialect = "sqlite"
    has_exact_types = False
    remedies: ClassVar = {
        Fault.MISCONFIGURED: "check that the path names a SQLite file that the monitor may read",
        Fault.OTHER: "try to select from it with sqlite3, and check the file with PRAGMA integrity_check",
    }

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deadline = float("inf")

    def url_of_entry(self) -> URL:
        """Return the URL of the entry's `path`, which is looked for beside the contract and in the working folder."""
        path = self.target.setting("path")
        if not path:
            raise SourceError("a SQLite server needs a 'path'; add it to the server's entry")
        candidates = [folder / Path(path).expanduser() for folder in (self.target.folder, Path())]
        return URL.create("sqlite", database=str(next(filter(Path.exists, candidates), candidates[0]).absolute()))

    def create_engine(self) -> Engine:
        """Return an engine that can neither create the file nor write to it."""
        path = Path((self.url().database or "").removeprefix("file:")).absolute()
        if not path.is_file():
            raise sqlite3.OperationalError("there is no such file")
        address = f"{path.as_uri()}?mode=ro"
        connect = partial(sqlite3.connect, address, self.target.connect_timeout, uri=True, isolation_level=None)
        return create_engine("sqlite://", creator=connect, poolclass=NullPool)

    def begin(self, connection: Connection) -> None:
        """Add the functions that SQLite lacks, and begin a transaction whose first read takes the snapshot."""
        driver: Any = connection.connection.driver_connection
        driver.create_function("contract_ops_real", 1, _write_real, deterministic=True)
        driver.create_function("contract_ops_time", 2, _read_time, deterministic=True)
        driver.create_function("contract_ops_hash", -1, _hash_values, deterministic=True)
        driver.create_aggregate("contract_ops_sum", 1, _ExactSum)
        driver.set_progress_handler(lambda: time.monotonic() > self._deadline, _STEPS_BETWEEN_CLOCK_CHECKS)
        for statement in ("PRAGMA query_only = ON", "BEGIN", "SELECT count(*) FROM sqlite_master"):
            connection.exec_driver_sql(statement).close()

    @property
    def schema(self) -> None:
        """None, as a file has one schema."""

    def describe_origin(self, table_name: str) -> str:
        """Return how messages name a table: with its file, as the entry writes it."""
        server = self.target.server
        path = server.settings.get("path") if server and not self.target.url else self.url().database
        return f"{table_name} in {path or 'a SQLite file'}"

    def describe(self, connection: Connection, name: str) -> tuple[str, list[Column]]:
        """Return a table's name as SQL, and its columns, with those that are generated."""
        names = connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')").scalars()
        found = self.choose_table(name, names)
        columns = connection.exec_driver_sql("SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden <> 1", (found,))
        return self.quote(found), [self.column(*column) for column in columns]

    def column(self, name: str, reflected: Any) -> Column:
        """Return the column for the text of a declared type."""
        sql = self.quote(name)
        select_sql = f"""CASE typeof({sql}) WHEN 'integer' THEN 'i' || {sql} WHEN 'text' THEN 't' || {sql}
            WHEN 'real' THEN contract_ops_real({sql}) WHEN 'blob' THEN 'b' || hex({sql}) END"""
        return Column(name, sql, Kind.OTHER, pa.string(), select_sql, convert=partial(_convert, str(reflected).upper()))

    def fetch_rows(self, connection: Connection, query: str, size: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Yield a query's rows, and interrupt it at the time limit."""
        self._deadline = time.monotonic() + self.target.time_limit
        try:
            yield from super().fetch_rows(connection, query, size)
        finally:
            self._deadline = float("inf")

    def classify(self, error: Exception, is_connecting: bool) -> Fault:
        """Return the fault behind an error, by the primary part of its result code."""
        code = getattr(driver_error(error), "sqlite_errorcode", 0) & 0xFF
        return _FAULTS_BY_CODE.get(code, Fault.MISCONFIGURED if is_connecting else Fault.OTHER)

    def explain(self, error: Exception, origin: str, is_private: bool, is_connecting: bool = False) -> SourceError:
        """Return the SourceError for a driver's error, in words of our own for a text that is not UTF-8."""
        if _UNDECODABLE_TEXT.search(self.describe_cause(error)):
            remedy = "write it again as UTF-8, or store it as a blob"
            return fault_error(Fault.OTHER, origin, "one of its texts is not valid UTF-8", remedy)
        return super().explain(error, origin, is_private, is_connecting)

    def time_kind(self, column: Column, field: Field) -> Kind:
        """Return the kind of time that the field declares, as the column declares none."""
        return Kind.DATE if field.type == "date" else Kind.LOCAL_TIME

    def microseconds_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for a text in ISO 8601 as microseconds. Any other spelling is left to the engine."""
        if self._has_null_markers or field.options.get("format"):
            return None
        spelling = "date" if field.type == "date" else "zoned" if field.timezone == "UTC" else "local"
        return f"contract_ops_time({column.sql}, '{spelling}')"

    def unknown_time_sql(self, column: Column) -> str:
        """Return a condition for the texts that have a digit other than 0, as every spelling of a date has."""
        return f"typeof({column.sql}) = 'text' AND {column.sql} GLOB '*[1-9]*'"

    def compare_time_sql(self, column: Column, field: Field, operator: str, moment: datetime) -> str:
        """Return a condition on the time that a text stands for, as texts in several spellings do not sort by it."""
        return f"{self.microseconds_sql(column, field)} {operator} {(moment - _EPOCH) // _MICROSECOND}"

    def near_time_sql(self, column: Column, start: datetime, end: datetime) -> str:
        """Return a condition on the date with which a text begins, which is within a day of its time in UTC."""
        first_day, day_after = (start - timedelta(days=1)).date(), (end + timedelta(days=2)).date()
        return f"{column.sql} >= '{first_day}' AND {column.sql} < '{day_after}'"

    def no_time_sql(self, column: Column, field: Field) -> str:
        """Return a condition for the values that are not in ISO 8601."""
        return f"{self.microseconds_sql(column, field)} IS NULL"

    def divide_sql(self, dividend: str, divisor: int) -> str:
        """Return SQL for a whole quotient."""
        return f"({dividend} / {divisor})"

    def row_hash_sql(self, columns: Sequence[Column]) -> str:
        """Return SQL for the hash of a row's values and their storage classes."""
        row_hash = "0"
        for first in range(0, len(columns), _MAX_ARGUMENTS):
            values = ", ".join(column.sql for column in columns[first : first + _MAX_ARGUMENTS])
            row_hash = f"contract_ops_hash({row_hash}, {values})"
        return row_hash

    def sum_sql(self, row_hash: str) -> str:
        """Return SQL for a sum that cannot overflow."""
        return f"contract_ops_sum({row_hash})"

    def key_sql(self, column: Column, field: Field) -> str | None:
        """Return SQL for the values that are of the field's type. A CASE has neither a collation nor an affinity."""
        sql = column.sql
        if self._has_null_markers or (field.physical and field.physical.kinds[:1] in (("JSON",), ("BLOB",))):
            return None
        if field.type == "integer":
            whole = f"CAST({sql} AS INTEGER)"
            return f"CASE WHEN typeof({sql}) IN ('integer', 'real') AND {sql} = {whole} THEN {whole} END"
        if field.type == "string" and field.options.get("format") != "binary":
            return f"CASE WHEN typeof({sql}) = 'text' THEN {sql} END"
        return None

    @property
    def _has_null_markers(self) -> bool:
        """Whether the engine takes some texts for null, which SQLite does not."""
        return bool(self.target.server and self.target.server.reader.null_values)


class _ExactSum:
    """An aggregate that adds integers of any size, and gives the digits of their sum."""

    def __init__(self) -> None:
        self._total = 0

    def step(self, value: int) -> None:
        """Add a value."""
        self._total += value

    def finalize(self) -> str:
        """Return the sum."""
        return str(self._total)


def _write_real(value: float) -> str:
    """Return a float as it travels. SQLite's own text for it has only 15 digits."""
    return f"r{value:.1f}" if value.is_integer() and abs(value) <= 2**63 else f"r{value!r}"


def _hash_values(*values: object) -> int:
    """Return a signed 64-bit hash of some values."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest(), signed=True)


@lru_cache(maxsize=4)  # a query asks several times for each row
def _read_time(value: object, spelling: str) -> int | None:
    """Return a text's microseconds since 1970, or None unless it is a `date`, a `local` time, or `zoned`."""
    match = _ISO_TIME.fullmatch(value) if isinstance(value, str) else None
    if match is None or (match[4] and spelling != "zoned"):
        return None
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(match[0])
        is_midnight = moment.time() == datetime.min.time()
        if is_midnight if spelling == "date" else match[1]:
            return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
    return None


def _convert(type_name: str, spooled: Spooled) -> SourceColumn:
    """Give a column the one type that all its values have, or else have each keep its own."""
    tagged = spooled.column.sql
    text = f"substr({tagged}, 2)"
    declared = spooled.declared_type or ("boolean" if "BOOL" in type_name else None)
    classes = set(spooled.aggregate(f"list(DISTINCT left({tagged}, 1))") or ()) - {None}
    classes = classes or {_expected_class(type_name, declared)}
    if (classes == {"i"} and declared == "number") or classes == {"i", "r"}:
        is_too_wide = f"CASE WHEN {tagged} LIKE 'i%' THEN abs(CAST({text} AS HUGEINT)) > {_MAX_EXACT_IN_DOUBLE} END"
        classes = classes if spooled.aggregate(f"bool_or({is_too_wide})") else {"r"}
    if len(classes) > 1 or spooled.source.reader.null_values:
        return replace(spooled.converted(_as_json_sql(tagged, declared)), json_stands_in=True)
    (storage_class,) = classes
    casts = {"i": f"CAST({text} AS BIGINT)", "r": f"CAST({text} AS DOUBLE)", "t": text, "b": f"unhex({text})"}
    column = spooled.converted(casts[storage_class])
    if storage_class == "i" and declared == "boolean":
        return from_zero_or_one(spooled._replace(column=column))
    if storage_class == "t" and declared in NESTED_TYPES:
        return replace(column, form=ColumnForm.TEXT, type=None)
    return column


def _expected_class(type_name: str, declared: str | None) -> str:
    """Return the storage class of a column that has no values to show it."""
    if declared and not (declared == "string" and "BLOB" in type_name):
        return _CLASS_BY_LOGICAL_TYPE.get(declared, "t")
    return next((found for names, found in _CLASS_BY_TYPE_NAME.items() if re.search(names, type_name)), "t")


def _as_json_sql(tagged: str, declared: str | None) -> str:
    """Return DuckDB's SQL for a value as JSON. Bytes become a list of their digits, which fits no scalar type."""
    text = f"substr({tagged}, 2)"
    booleans = f"WHEN {tagged} IN ('i0', 'i1') THEN to_json({tagged} = 'i1')" if declared == "boolean" else ""
    as_text = f"to_json({text})"
    if declared in NESTED_TYPES:
        as_text = f"coalesce(try_cast({text} AS JSON), {as_text})"
    return f"""(CASE {booleans} WHEN {tagged} LIKE 't%' THEN {as_text} WHEN {tagged} LIKE 'b%' THEN to_json([{text}])
        ELSE CAST(replace({text}, 'inf', 'Infinity') AS JSON) END)"""
