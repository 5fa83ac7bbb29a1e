"""Read the column types of dbt's adapters, and tell whether two of them are the same as far as both are known."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from sqlglot import exp

from contract_ops.contracts.interop.dbt.dialects import parse_one
from contract_ops.contracts.model import NUMERIC_TYPES
from contract_ops.contracts.physical_types import parse_physical_type

_CACHED_TYPES = 1024
# What a type means in one dialect, where a contract would not know its name or would read it otherwise.
_SPELLINGS = {
    "bigquery": dict.fromkeys(("int", "integer", "smallint", "tinyint", "bigint", "byteint"), "int64")
    | {"bigdecimal": "bignumeric"},
    "snowflake": dict.fromkeys(("float", "float4", "real"), "double")
    | {"timestampntz": "timestamp_ntz", "timestampltz": "timestamp_ltz"},
    "mysql": dict.fromkeys(("tinytext", "mediumtext", "longtext"), "text") | {"mediumint": "int"},
}
# Types whose names mislead: Snowflake's hold any JSON, and a bit string is no boolean.
_UNTYPED = {"snowflake": ("object", "array"), "duckdb": ("bit",), "postgres": ("bit",), "mysql": ("bit",)}


@dataclass(frozen=True)
class ColumnType:
    """What is known of a column's type. A `number` with no more said of it may also be an integer."""

    logical: str | None
    physical: str | None = None
    has_fraction: bool = False  # it is a number, and known to be no integer
    members: tuple[str, ...] = ()  # the names in a struct

    def __str__(self) -> str:
        return self.physical or self.logical or "a type that contracts do not know"

    @property
    def is_float(self) -> bool:
        """Whether the column is known to hold floating-point numbers, and so may hold NaN."""
        return bool({"DOUBLE", "FLOAT"} & set(parse_physical_type(self.physical or "").kinds))

    def agrees_with(self, other: ColumnType) -> bool:
        """Return whether the two may be one type: nothing that both state differs."""
        if self.logical != other.logical:
            are_numbers = self.logical in NUMERIC_TYPES and other.logical in NUMERIC_TYPES
            return are_numbers and not (self.has_fraction or other.has_fraction)
        if self.members and other.members and [*map(str.lower, self.members)] != [*map(str.lower, other.members)]:
            return False
        return _may_be_one_type(self.physical or "", other.physical or "")


@lru_cache(maxsize=_CACHED_TYPES)
def _may_be_one_type(first_spelling: str, second_spelling: str) -> bool:
    """Return whether two physical types may be stored alike, with the same sizes and members where both state them."""
    first, second = parse_physical_type(first_spelling), parse_physical_type(second_spelling)
    if not (first.kinds and second.kinds):
        return True
    if first.size and second.size and (first.size, first.scale) != (second.size, second.scale):
        return False
    members = zip(first.inner, second.inner, strict=False)
    return bool(set(first.kinds) & set(second.kinds)) and all(
        _may_be_one_type(a.spelling, b.spelling) for a, b in members
    )


@lru_cache(maxsize=_CACHED_TYPES)
def read_type(spelling: str, dialect: str) -> ColumnType:
    """Return a type as a catalog, a cast or a `data_type` spells it. Of one that contracts lack, nothing is known."""
    text = " ".join(spelling.lower().split())
    text = _SPELLINGS.get(dialect, {}).get(text, text)
    name = re.split(r"[(<\s]", text)[0]
    if name in ("struct", "row", "record") and not text.endswith("]"):
        members = _list_members(spelling, dialect)
        return ColumnType("object", "struct", members=members) if members else ColumnType(None)
    if name == "enum":
        text = "enum[]" if text.endswith("]") else "enum"  # its values may be private
    physical = parse_physical_type(text)
    if not physical.kinds or physical.logical == "map" or name in _UNTYPED.get(dialect, ()):
        return ColumnType(None)
    if dialect == "snowflake" and physical.logical in NUMERIC_TYPES and text != "double":
        return _read_snowflake_number(text)
    if dialect == "duckdb" and physical.logical == "string" and physical.size:
        text = "varchar"  # DuckDB ignores a length
    return ColumnType(physical.logical, text, has_fraction=physical.logical == "number")


def _list_members(spelling: str, dialect: str) -> tuple[str, ...]:
    """Return the names of a struct's members, or none if they cannot be read."""
    cast = parse_one(f"cast(x as {spelling})", dialect)
    members = cast.to.expressions if isinstance(cast, exp.Cast) else []
    return tuple(dict.fromkeys(member.name for member in members if isinstance(member, exp.ColumnDef)))


def _read_snowflake_number(text: str) -> ColumnType:
    """Return one of Snowflake's exact numbers, which are all NUMBER. Its catalog leaves out their scale."""
    physical = parse_physical_type(text)
    if physical.logical == "integer" or (physical.size and not physical.scale):
        return ColumnType("integer")
    return ColumnType("number", has_fraction=bool(physical.scale))


def read_declared_type(logical: str | None, physical: str | None, dialect: str) -> ColumnType | None:
    """Return the type that a contract's field says its column is stored as, or None if it does not say."""
    stored = read_type(physical, dialect) if physical else None
    if stored and (stored.logical or stored.physical):
        return stored
    return ColumnType(logical) if logical else None


def choose_type(*candidates: ColumnType | None) -> ColumnType | None:
    """Return the first known type, or the last later one that agrees with it and has a physical type."""
    known = [candidate for candidate in candidates if candidate]
    refinements = [other for other in known[1:] if other.physical and other.agrees_with(known[0])]
    return refinements[-1] if refinements else next(iter(known), None)
