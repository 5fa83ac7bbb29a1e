"""How each PostgreSQL type travels, and the DuckDB type that it is judged in."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from contract_ops.common import sql
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourcePart

# Each column's innermost type: through its domains, and into its array.
DESCRIBE = """
WITH RECURSIVE peeled AS (
    SELECT attnum, attname, atttypid AS type, atttypmod AS size, FALSE AS many, 0 AS depth
    FROM pg_catalog.pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END, greatest(size, typtypmod),
        many OR typtype <> 'd', depth + 1
    FROM peeled JOIN pg_catalog.pg_type ON oid = type WHERE typtype = 'd' OR (typcategory = 'A' AND typstorage <> 'p'))
SELECT DISTINCT ON (attnum) attname::text AS name, size, many, pg_catalog.format_type(type, size) AS spelled,
    CASE WHEN typtype = 'e' THEN 'enum' WHEN typtype = 'c' THEN 'jsonb'
        WHEN typnamespace = 'pg_catalog'::regnamespace OR typname = 'citext' THEN typname::text ELSE '' END AS kind
FROM peeled JOIN pg_catalog.pg_type ON oid = type ORDER BY attnum, depth DESC"""

# PostgreSQL's infinities overflow Arrow, so a time outside the years 1 to 9999 travels as a stand-in for one.
EARLIEST, _LATEST, _BELOW = "'0001-01-01'", "'10000-01-01'", "'0001-01-01 BC'"

_NATIVE = {
    "bool": (pa.bool_(), "BOOLEAN"),
    "int2": (pa.int16(), "SMALLINT"),
    "int4": (pa.int32(), "INTEGER"),
    "int8": (pa.int64(), "BIGINT"),
    "float4": (pa.float32(), "FLOAT"),
    "float8": (pa.float64(), "DOUBLE"),
    "bytea": (pa.binary(), "BLOB"),
    "time": (pa.time64("us"), "TIME"),
    "date": (pa.date32(), "DATE"),
    "timestamp": (pa.timestamp("us"), "TIMESTAMP"),
    "timestamptz": (pa.timestamp("us", "UTC"), "TIMESTAMPTZ"),
}
_UNBOUNDED = ("date", "timestamp", "timestamptz")
_NUMERIC = ("numeric", "money")
_JSON = ("json", "jsonb")
_EXACT_IN_JSON = ("bool", "int2", "int4", "int8", "float4", "float8")
_PARSED = {"timetz": "TIMETZ", "json": "JSON", "jsonb": "JSON"}
_HEADER = 4  # that PostgreSQL adds to a type's declared size
_DECIMAL_DIGITS = 38


@dataclass(frozen=True)
class PostgresColumn:
    name: str
    kind: str
    size: int
    many: bool
    spelled: str

    @property
    def arrow(self) -> Any:
        return _NATIVE[self.kind][0] if self.kind in _NATIVE and not self.many else pa.string()

    @property
    def selected(self) -> str:
        """In PostgreSQL's SQL. Arrays go as JSON, as the driver would flatten one of several dimensions."""
        column, brackets = sql.identifier(self.name), "[]" * self.many
        if self.kind in _JSON or (self.many and self.kind in _EXACT_IN_JSON):
            return f"to_json({column})::text"
        if self.kind == "money":
            column += f"::numeric{brackets}"
        if self.many:
            return f"to_json({column}::text[])::text"
        if self.kind in _UNBOUNDED:
            ends = f"WHEN {column} > {_LATEST} THEN {_LATEST} WHEN {column} < {EARLIEST} THEN {_BELOW}"
            return f"(CASE {ends} ELSE {column} END)::{self.kind}"
        return f"{column}::{self.kind if self.kind in _NATIVE else 'text'}"

    def typed(self, source: Source, part: SourcePart, held: str) -> SourceColumn:
        """The column as the engine sees it, given the SQL for what has travelled."""
        depth = self._dimensions(source, part, held) if self.many else 0
        if depth is None or (self.many and self.kind in _JSON):
            value, stored = f"CAST({held} AS JSON)", None
        else:
            value = f"CAST(CAST({held} AS JSON) AS VARCHAR{'[]' * depth})" if depth else held
            each = f"unnest({value}, recursive := true)" if depth else value
            items = f"(SELECT {each} AS item FROM {part.relation})"
            target = self._target(source, items)
            value, stored = self._converted(value, target, depth), self._stored(target) + "[]" * depth
        kind = source.connection.sql(f"SELECT {value} FROM {part.relation}").types[0]
        return SourceColumn(self.name, value, ColumnForm.NATIVE, kind, stored)

    def _dimensions(self, source: Source, part: SourcePart, held: str) -> int | None:
        """None if the arrays differ in that, as PostgreSQL lets them."""
        query = f"SELECT DISTINCT length({held}) - length(ltrim({held}, '[')) FROM {part.relation} WHERE {held} <> '[]'"
        found = source.connection.execute(query).fetchall() or [(1,)]
        return int(found[0][0]) if len(found) == 1 else None

    def _target(self, source: Source, items: str) -> str:
        if self.kind not in _NUMERIC:
            return _NATIVE[self.kind][1] if self.kind in _NATIVE else _PARSED.get(self.kind, "VARCHAR")
        whole, places, unreal = source.connection.execute(
            f"""SELECT max(length(split_part(ltrim(item, '-'), '.', 1))), max(length(split_part(item, '.', 2))),
                bool_or(item IN ('NaN', 'Infinity', '-Infinity')) FROM {items}"""
        ).fetchall()[0]
        digits, scale = self._precision or (0, 0)
        if not 0 <= scale <= digits <= _DECIMAL_DIGITS or not digits:
            digits, scale = (whole or 1) + (places or 0), places or 0
        return "DOUBLE" if unreal or digits > _DECIMAL_DIGITS else f"DECIMAL({digits},{scale})"

    def _converted(self, value: str, target: str, depth: int) -> str:
        if depth:
            return f"list_transform({value}, lambda d{depth}: {self._converted(f'd{depth}', target, depth - 1)})"
        if self.kind == "bytea" and self.many:
            return f"unhex({value}[3:])"
        if self.kind in _UNBOUNDED and not self.many:
            ends = f"WHEN {value} >= {_LATEST} THEN 'infinity' WHEN {value} < {EARLIEST} THEN '-infinity'"
            return f"(CASE {ends} ELSE {value} END)"
        return f"CAST({value} AS {target})"

    @property
    def _precision(self) -> tuple[int, int] | None:
        sizes = re.findall("-?[0-9]+", self.spelled)
        return (int(sizes[0]), int(sizes[1])) if sizes else None

    def _stored(self, target: str) -> str:
        """Spelled as the types of files are, wherever one of those is the same."""
        if self.kind == "numeric":
            return self.spelled.replace("numeric", "DECIMAL")
        if self.kind in ("varchar", "bpchar") and self.size > _HEADER:
            return f"{'VARCHAR' if self.kind == 'varchar' else 'CHAR'}({self.size - _HEADER})"
        if self.kind in (*_NATIVE, *_PARSED, "text", "varchar", "bpchar", "name", "citext"):
            return target
        return (self.kind or self.spelled).upper()
