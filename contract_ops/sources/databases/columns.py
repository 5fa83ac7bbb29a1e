"""Describe a column of a database: how its values travel, and what they become in DuckDB.

A value takes two steps. The server's SQL selects it in a form that Arrow carries without loss. Once it is spooled,
DuckDB's SQL may convert it to the type in which it is evaluated.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from contract_ops.contracts.model import Field
from contract_ops.sources.duckdb_types import MAX_DECIMAL_DIGITS, wide_number_type
from contract_ops.sources.model import Source, SourceColumn, SourcePart

MAX_ARROW_DECIMAL_DIGITS = 76
SIGNED_INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")


class Kind(Enum):
    """What a column holds, as far as that decides whether the server compares its values as the engine does."""

    INTEGER = auto()
    DECIMAL = auto()  # of at most 38 digits
    TEXT = auto()  # `select_sql` gives the very text that is evaluated
    DATE = auto()
    LOCAL_TIME = auto()  # a timestamp without a zone
    INSTANT = auto()  # a timestamp with one
    OTHER = auto()


TIME_KINDS = (Kind.DATE, Kind.LOCAL_TIME, Kind.INSTANT)


class Spooled(NamedTuple):
    """A column's values after they were fetched."""

    source: Source
    part: SourcePart
    column: SourceColumn
    declared_type: str | None  # the logical type that the contract gives it

    def aggregate(self, expression: str) -> Any:
        """Return an aggregate of DuckDB's over the fetched rows."""
        return self.source.connection.execute(f"SELECT {expression} FROM {self.part.relation}").fetchall()[0][0]

    def converted(self, value_sql: str) -> SourceColumn:
        """Return the column with the values of a DuckDB expression, in that expression's type."""
        (duckdb_type,) = self.source.connection.sql(f"SELECT {value_sql} FROM {self.part.relation}").types
        return replace(self.column, sql=value_sql, type=duckdb_type)


@dataclass(frozen=True)
class Column:
    """A column of a table or view."""

    name: str
    sql: str  # its quoted name
    kind: Kind
    arrow_type: Any  # in which it travels
    select_sql: str  # the server's SQL for values of that type
    stored_type: str | None = None  # what `physicalType` is compared with, if that says more than the DuckDB type
    convert: Callable[[Spooled], SourceColumn] | None = None  # gives the spooled values the type that is evaluated
    find_arrow_type: Callable[[Spooled], Any] | None = None  # for `split`, if `convert` may give a `wide_number_type`
    synonyms: tuple[str, ...] = ()  # DuckDB's names for other types that the server stores as this one

    def stored_type_for(self, field: Field | None) -> str | None:
        """Return the stored type, which is the field's `physicalType` if that is the same type on this server."""
        declared = field.physical if field else None
        if declared and declared.kinds and declared.kinds[0] in self.synonyms and not declared.inner:
            return declared.spelling
        return self.stored_type


def from_json_text(spooled: Spooled) -> SourceColumn:
    """Convert JSON that travelled as text."""
    return spooled.converted(f"CAST({spooled.column.sql} AS JSON)")


def from_number_text(spooled: Spooled) -> SourceColumn:
    """Convert numbers of any width that travelled as text."""
    return replace(spooled.column, type=wide_number_type())


def from_zero_or_one(spooled: Spooled) -> SourceColumn:
    """Convert integers that a contract declares to be booleans. Any but 0 and 1 is then of the wrong type."""
    value = spooled.column.sql
    if not spooled.aggregate(f"bool_or({value} NOT IN (0, 1))"):
        return spooled.converted(f"({value} = 1)")
    as_json = f"CASE WHEN {value} IN (0, 1) THEN to_json({value} = 1) ELSE to_json({value}) END"
    return replace(spooled.column, sql=f"({as_json})", type=duckdb.sqltype("JSON"), json_stands_in=True)


def decimal_column(name: str, sql: str, precision: int | None, scale: int | None) -> Column:
    """Return a column of exact numbers. One without a size that Arrow has travels as text."""
    scale = scale or 0
    if not (precision and 0 <= scale <= precision <= MAX_ARROW_DECIMAL_DIGITS):
        return Column(name, sql, Kind.OTHER, pa.string(), sql, "DECIMAL", from_number_text)
    if precision > MAX_DECIMAL_DIGITS:
        return Column(name, sql, Kind.OTHER, pa.decimal256(precision, scale), sql)
    return Column(name, sql, Kind.DECIMAL, pa.decimal128(precision, scale), sql)


def column_of_type(name: str, sql: str, reflected: Any) -> Column:
    """Return the column for one of SQLAlchemy's types. A type that it has no class for is evaluated as its text."""
    from sqlalchemy import types

    if isinstance(reflected, types.Numeric) and not isinstance(reflected, types.Float):
        return decimal_column(name, sql, reflected.precision, reflected.scale)
    if isinstance(reflected, types.DateTime):
        kind, zone = (Kind.INSTANT, "UTC") if reflected.timezone else (Kind.LOCAL_TIME, None)
        return Column(name, sql, kind, pa.timestamp("us", zone), sql)
    if isinstance(reflected, types.JSON | types.ARRAY):
        return Column(name, sql, Kind.OTHER, pa.string(), sql, convert=from_json_text)
    if isinstance(reflected, types.String) and not isinstance(reflected, types.Enum):
        stored_type = f"VARCHAR({reflected.length})" if reflected.length else None
        return Column(name, sql, Kind.TEXT, pa.string(), sql, stored_type)
    plain_types = (
        (types.Boolean, Kind.OTHER, pa.bool_()),
        (types.SmallInteger, Kind.INTEGER, pa.int16()),
        (types.Integer, Kind.INTEGER, pa.int64()),  # which is wider than 32 bits on some servers
        (types.Float, Kind.OTHER, pa.float64()),
        (types.Date, Kind.DATE, pa.date32()),
        (types.Time, Kind.OTHER, pa.time64("us")),
        ((types.LargeBinary, types.BINARY, types.VARBINARY), Kind.OTHER, pa.binary()),
    )
    for classes, kind, arrow_type in plain_types:
        if isinstance(reflected, classes):
            is_plain_integer = arrow_type == pa.int64() and not isinstance(reflected, types.BigInteger)
            return Column(name, sql, kind, arrow_type, sql, "INTEGER" if is_plain_integer else None)
    return Column(name, sql, Kind.OTHER, pa.string(), sql)
