"""Map PostgreSQL's types to DuckDB's. Many of them travel as text or JSON."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from contract_ops.common import sql
from contract_ops.sources.databases.columns import MAX_ARROW_DECIMAL_DIGITS, Column, Kind, Spooled
from contract_ops.sources.duckdb_types import MAX_DECIMAL_DIGITS, replace_leaves, wide_number_type
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart

# The fields of a `PostgresColumn` for each column, by its innermost type: through its domains, and into its array.
DESCRIBE_COLUMNS_SQL = """
WITH RECURSIVE unwrapped AS (
    SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, FALSE AS is_array, 0 AS depth
    FROM pg_catalog.pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
        is_array OR typtype <> 'd', depth + 1
    FROM unwrapped JOIN pg_catalog.pg_type ON oid = type
    WHERE typtype = 'd' OR (typcategory = 'A' AND typstorage <> 'p'))
SELECT DISTINCT ON (attnum) attname::text AS name, modifier, is_array,
    pg_catalog.format_type(type, modifier) AS formatted_type,
    CASE WHEN typtype = 'e' THEN 'enum' WHEN typtype = 'c' THEN 'jsonb'
        WHEN typnamespace = 'pg_catalog'::regnamespace OR typname = 'citext' THEN typname::text ELSE '' END AS type_name
FROM unwrapped JOIN pg_catalog.pg_type ON oid = type ORDER BY attnum, depth DESC"""

# PostgreSQL's infinities overflow Arrow, so a time outside the years 1 to 9999 is sent as a stand-in for one.
_EARLIEST_TIME_SQL = "'0001-01-01'"
_PLUS_INFINITY_SQL = "'10000-01-01'"
_MINUS_INFINITY_SQL = "'0001-01-01 BC'"


class _NativeType(NamedTuple):
    """The Arrow and DuckDB types of a PostgreSQL type that is sent as itself."""

    arrow: Any
    duckdb: str


_NATIVE_TYPES = {
    "bool": _NativeType(pa.bool_(), "BOOLEAN"),
    "int2": _NativeType(pa.int16(), "SMALLINT"),
    "int4": _NativeType(pa.int32(), "INTEGER"),
    "int8": _NativeType(pa.int64(), "BIGINT"),
    "float4": _NativeType(pa.float32(), "FLOAT"),
    "float8": _NativeType(pa.float64(), "DOUBLE"),
    "bytea": _NativeType(pa.binary(), "BLOB"),
    "time": _NativeType(pa.time64("us"), "TIME"),
    "date": _NativeType(pa.date32(), "DATE"),
    "timestamp": _NativeType(pa.timestamp("us"), "TIMESTAMP"),
    "timestamptz": _NativeType(pa.timestamp("us", "UTC"), "TIMESTAMPTZ"),
}
_PARSED_TYPES = {"timetz": "TIMETZ", "json": "JSON", "jsonb": "JSON"}  # sent as text, and cast to these DuckDB types
_TYPES_WITH_INFINITY = ("date", "timestamp", "timestamptz")
_DECIMAL_TYPES = ("numeric", "money")
_JSON_TYPES = ("json", "jsonb")
_TEXT_TYPES = ("text", "varchar", "bpchar", "name", "citext")
_TYPES_EXACT_IN_JSON = ("bool", "int2", "int4", "int8", "float4", "float8")
_MODIFIER_OFFSET = 4  # that PostgreSQL adds to a type's declared length
_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), Kind.INTEGER),
    **dict.fromkeys((*_TEXT_TYPES, "uuid", "enum"), Kind.TEXT),
    "date": Kind.DATE,
    "timestamp": Kind.LOCAL_TIME,
    "timestamptz": Kind.INSTANT,
}


@dataclass(frozen=True)
class PostgresColumn:
    """A column of a PostgreSQL table. For an array, the type is that of its items."""

    name: str
    type_name: str  # such as `int4`; empty for a type that is not built in
    modifier: int  # `atttypmod`, which holds the declared length
    is_array: bool
    formatted_type: str  # such as `numeric(12,2)`

    def to_column(self) -> Column:
        """Return the column as every database describes one."""
        kind = _KINDS.get(self.type_name, Kind.OTHER)
        if self.type_name == "numeric" and 0 < self._declared_precision_and_scale()[0] <= MAX_DECIMAL_DIGITS:
            kind = Kind.DECIMAL
        return Column(
            self.name,
            sql.identifier(self.name),
            Kind.OTHER if self.is_array else kind,
            self.arrow_type,
            self.select_sql,
            self.formatted_type,
            self._convert,
            self._find_wide_decimal_type,
        )

    @property
    def arrow_type(self) -> Any:
        """The Arrow type in which the column's values are sent."""
        is_native = self.type_name in _NATIVE_TYPES and not self.is_array
        return _NATIVE_TYPES[self.type_name].arrow if is_native else pa.string()

    @property
    def select_sql(self) -> str:
        """PostgreSQL's SQL for the values to send. Arrays go as JSON, as the driver flattens several dimensions."""
        column = sql.identifier(self.name)
        if self.type_name in _JSON_TYPES or (self.is_array and self.type_name in _TYPES_EXACT_IN_JSON):
            return f"to_json({column})::text"
        if self.type_name == "inet":  # its cast to text would add /32 to a plain address
            return f"to_json({column})::text" if self.is_array else f"to_json({column}) #>> '{{}}'"
        if self.type_name == "money":
            column += "::numeric[]" if self.is_array else "::numeric"
        if self.is_array:
            return f"to_json({column}::text[])::text"
        if self.type_name in _TYPES_WITH_INFINITY:
            too_late = f"WHEN {column} > {_PLUS_INFINITY_SQL} THEN {_PLUS_INFINITY_SQL}"
            too_early = f"WHEN {column} < {_EARLIEST_TIME_SQL} THEN {_MINUS_INFINITY_SQL}"
            return f"(CASE {too_late} {too_early} ELSE {column} END)::{self.type_name}"
        return f"{column}::{self.type_name if self.type_name in _NATIVE_TYPES else 'text'}"

    def _convert(self, spooled: Spooled) -> SourceColumn:
        """Return the column as the engine sees it."""
        source, part, spooled_sql = spooled.source, spooled.part, spooled.column.sql
        dimensions = _array_dimensions(source, part, spooled_sql) if self.is_array else 0
        if dimensions is None or (self.is_array and self.type_name in _JSON_TYPES):
            value_sql = f"CAST({spooled_sql} AS JSON)"
            item_type = stored_type = None
        else:
            brackets = "[]" * dimensions
            value_sql = item_sql = spooled_sql
            if dimensions:
                value_sql = f"CAST(CAST({spooled_sql} AS JSON) AS VARCHAR{brackets})"
                item_sql = f"unnest({value_sql}, recursive := true)"
            item_type = self._duckdb_type(source, f"(SELECT {item_sql} AS item FROM {part.relation})")
            value_sql = self._cast_sql(value_sql, item_type, dimensions)
            stored_type = self._stored_type(item_type) + brackets
        duckdb_type = source.connection.sql(f"SELECT {value_sql} FROM {part.relation}").types[0]
        if self.type_name in _DECIMAL_TYPES and item_type == "VARCHAR":
            duckdb_type = replace_leaves(duckdb_type, [wide_number_type()])
        is_own_json = self.formatted_type in _JSON_TYPES and not self.is_array
        json_stands_in = str(duckdb_type) == "JSON" and not is_own_json
        return SourceColumn(
            self.name, value_sql, ColumnForm.NATIVE, duckdb_type, stored_type, json_stands_in=json_stands_in
        )

    def _find_wide_decimal_type(self, spooled: Spooled) -> Any:
        """Return an Arrow decimal that holds all of a `numeric` column's values, or None if there is none."""
        items_sql = f"(SELECT {spooled.column.sql} AS item FROM {spooled.part.relation})"
        size = self._decimal_size(spooled.source, items_sql, MAX_ARROW_DECIMAL_DIGITS)
        return size and pa.decimal256(*size)

    def _duckdb_type(self, source: Source, items_sql: str) -> str:
        """Return the DuckDB type for one value or array item. `items_sql` selects all of them as `item`."""
        if self.type_name in _DECIMAL_TYPES:
            size = self._decimal_size(source, items_sql, MAX_DECIMAL_DIGITS)
            return "DECIMAL({},{})".format(*size) if size else "VARCHAR"
        if self.type_name in _NATIVE_TYPES:
            return _NATIVE_TYPES[self.type_name].duckdb
        return _PARSED_TYPES.get(self.type_name, "VARCHAR")

    def _decimal_size(self, source: Source, items_sql: str, max_digits: int) -> tuple[int, int] | None:
        """Return the declared precision and scale if they fit `max_digits`, else those of the values, else None."""
        whole_digits, decimal_places, has_non_finite = source.connection.execute(
            f"""SELECT max(length(split_part(ltrim(item, '-'), '.', 1))), max(length(split_part(item, '.', 2))),
                bool_or(item IN ('NaN', 'Infinity', '-Infinity')) FROM {items_sql}"""
        ).fetchall()[0]
        precision, scale = self._declared_precision_and_scale()
        if not (precision and 0 <= scale <= precision <= max_digits):
            scale = decimal_places or 0
            precision = (whole_digits or 1) + scale
        return None if has_non_finite or precision > max_digits else (precision, scale)

    def _declared_precision_and_scale(self) -> tuple[int, int]:
        """Return the two sizes of `numeric(p,s)`, or zeros if none are declared."""
        sizes = re.findall("-?[0-9]+", self.formatted_type)
        return (int(sizes[0]), int(sizes[1])) if sizes else (0, 0)

    def _cast_sql(self, value_sql: str, item_type: str, dimensions: int) -> str:
        """Return DuckDB's SQL that converts a spooled value, or each item of an array, to `item_type`."""
        if dimensions:
            item = f"d{dimensions}"
            return f"list_transform({value_sql}, lambda {item}: {self._cast_sql(item, item_type, dimensions - 1)})"
        if self.type_name == "bytea" and self.is_array:
            return f"unhex({value_sql}[3:])"  # after the `\x`
        if self.type_name in _TYPES_WITH_INFINITY:
            if self.is_array:  # its items are text, of which DuckDB reads neither BC nor the latest years
                stand_in = (
                    f"CASE WHEN {value_sql} LIKE '% BC' THEN '-infinity' WHEN {value_sql} <> '' THEN 'infinity' END"
                )
                value_sql = f"coalesce(try_cast({value_sql} AS {item_type}), CAST({stand_in} AS {item_type}))"
            too_late = f"WHEN {value_sql} >= {_PLUS_INFINITY_SQL} THEN 'infinity'"
            too_early = f"WHEN {value_sql} < {_EARLIEST_TIME_SQL} THEN '-infinity'"
            return f"(CASE {too_late} {too_early} ELSE {value_sql} END)"
        return f"CAST({value_sql} AS {item_type})"

    def _stored_type(self, item_type: str) -> str:
        """Return the type that `physicalType` is compared with, named as in a file wherever files have the same."""
        if self.type_name == "numeric":
            return self.formatted_type.replace("numeric", "DECIMAL")
        if self.type_name in ("varchar", "bpchar") and self.modifier > _MODIFIER_OFFSET:
            return f"{'VARCHAR' if self.type_name == 'varchar' else 'CHAR'}({self.modifier - _MODIFIER_OFFSET})"
        if self.type_name in (*_NATIVE_TYPES, *_PARSED_TYPES, *_TEXT_TYPES):
            return item_type
        return (self.type_name or self.formatted_type).upper()


def _array_dimensions(source: Source, part: SourcePart, json_sql: str) -> int | None:
    """Return how many dimensions a column's arrays have, or None if they differ, as PostgreSQL lets them."""
    opening_brackets = f"length({json_sql}) - length(ltrim({json_sql}, '['))"
    query = f"SELECT DISTINCT {opening_brackets} FROM {part.relation} WHERE {json_sql} <> '[]'"
    found = source.connection.execute(query).fetchall() or [(1,)]
    return int(found[0][0]) if len(found) == 1 else None
