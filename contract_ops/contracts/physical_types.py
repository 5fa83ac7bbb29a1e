"""Parse a `physicalType`, as any common database spells it, into the DuckDB types that can hold it."""

from __future__ import annotations

import re
from dataclasses import dataclass

# The ODCS integer format of each of DuckDB's integer types.
INTEGER_FORMATS = {
    "TINYINT": "i8",
    "SMALLINT": "i16",
    "INTEGER": "i32",
    "BIGINT": "i64",
    "HUGEINT": "i128",
    "UTINYINT": "u8",
    "USMALLINT": "u16",
    "UINTEGER": "u32",
    "UBIGINT": "u64",
    "UHUGEINT": "u128",
}

# (logical type, the stored types that it may be, its spellings). Where systems disagree, each reading is allowed.
_FAMILIES = (
    ("string", "VARCHAR ENUM", "varchar,nvarchar,varchar2,nvarchar2,char,nchar,bpchar,character,character varying"),
    ("string", "VARCHAR ENUM", "string,str,text,ntext,clob,utf8,large_string,citext"),
    ("string", "ENUM VARCHAR", "enum"),
    ("string", "UUID VARCHAR", "uuid,uniqueidentifier"),
    ("string", "BLOB", "blob,bytea,bytes,binary,varbinary"),
    ("integer", "TINYINT", "tinyint,int1,byte"),
    ("integer", "SMALLINT", "smallint,int2,int16,short,smallserial"),
    ("integer", "INTEGER", "integer,int,int4,int32,serial"),
    ("integer", "BIGINT", "bigint,int64,long,bigserial"),
    ("integer", "BIGINT TINYINT", "int8"),
    ("integer", "HUGEINT", "hugeint,int128"),
    ("integer", "UTINYINT", "utinyint,uint8"),
    ("integer", "USMALLINT", "usmallint,uint16"),
    ("integer", "UINTEGER", "uinteger,uint32"),
    ("integer", "UBIGINT", "ubigint,uint64"),
    ("number", "FLOAT", "real,float4,float32"),
    ("number", "DOUBLE", "double,double precision,float8,float64"),
    ("number", "DOUBLE FLOAT", "float"),
    ("number", "DECIMAL", "decimal,numeric,number,bignum,bignumeric,decimal128"),
    ("boolean", "BOOLEAN", "boolean,bool,bit"),
    ("date", "DATE", "date,date32"),
    ("time", "TIME", "time,time_ns,time without time zone"),
    ("time", "TIMETZ", "timetz,time with time zone"),
    ("timestamp", "TIMESTAMP TIMESTAMPTZ", "timestamp,datetime,timestamp_ms,timestamp_ns,timestamp_s"),
    ("timestamp", "TIMESTAMP", "timestamp_ntz,timestamp without time zone,datetime2"),
    ("timestamp", "TIMESTAMPTZ", "timestamptz,timestamp_tz,timestamp_ltz,timestamp with time zone,datetimeoffset"),
    ("array", "LIST", "array,list"),
    ("object", "STRUCT", "struct,record,row"),
    ("object", "STRUCT MAP JSON", "object"),
    ("map", "MAP", "map"),
    (None, "JSON VARCHAR", "json,jsonb"),
)
_FAMILY_BY_NAME = {
    name: (logical, tuple(kinds.split())) for logical, kinds, names in _FAMILIES for name in names.split(",")
}
_SIZED_KINDS = (("VARCHAR", "ENUM"), ("DECIMAL",))  # the families in which a size limits the values
_MAX_SPELLING_CHARACTERS = 400  # bounds the time that the patterns take, and the depth of nested types
# The member types in `int[]`, `array<int>` and `map<string, int>`.
_MEMBER_TYPES = re.compile(r"(.+)\[\]|(?:array|list) ?[<(](.+)[>)]|map ?[<(]((?:[^,(]|\([^)]*\))+),(.+)[>)]")
# The size and the scale in `varchar(10)`, `varchar(max)` and `decimal(10, 2)`.
_SIZES = re.compile(r"[(\[] ?([0-9]{1,10}|max) ?(?:, ?([0-9]{1,3}) ?)?[)\]]")


@dataclass(frozen=True)
class PhysicalType:
    """A parsed `physicalType`. Its repr may be hashed into a stored result id, so its names must not change."""

    spelling: str
    logical: str | None = None  # the logical type that it implies
    kinds: tuple[str, ...] = ()  # the DuckDB types that it may be stored as; empty if the name is unknown
    size: int | None = None  # a text's length, or a decimal's precision
    scale: int = 0
    inner: tuple[PhysicalType, ...] = ()  # an array's item, or a map's key and value


def parse_physical_type(spelling: str) -> PhysicalType:
    """Parse a type such as `VARCHAR(10)` or `array<int>`. An unknown name gives a type that has only its spelling."""
    text = " ".join(spelling[:_MAX_SPELLING_CHARACTERS].lower().split())
    name = _extract_type_name(text)
    if name not in _FAMILY_BY_NAME:
        return PhysicalType(spelling)
    logical, kinds = _FAMILY_BY_NAME[name]
    if logical in ("array", "map"):
        return PhysicalType(spelling, logical, kinds, inner=_parse_member_types(text))
    sizes = _SIZES.search(text)
    if kinds in _SIZED_KINDS and sizes and sizes[1] != "max":
        return PhysicalType(spelling, logical, kinds, size=int(sizes[1]), scale=int(sizes[2] or 0))
    return PhysicalType(spelling, logical, kinds)


def _extract_type_name(text: str) -> str:
    """Return a type's name without sizes or members: `timestamp(3) with time zone` is `timestamp with time zone`."""
    if text.endswith("[]"):
        return "array"
    without_sizes = _SIZES.sub(" ", text)
    before_members = re.split("[<(]", without_sizes)[0]
    return " ".join(before_members.split())


def _parse_member_types(text: str) -> tuple[PhysicalType, ...]:
    """Return the type of an array's item, or of a map's key and value, or nothing if they are not stated."""
    match = _MEMBER_TYPES.fullmatch(text)
    return tuple(parse_physical_type(member) for member in match.groups() if member) if match else ()


def integer_range(bits: str) -> tuple[int, int]:
    """Return the smallest and the largest value of an ODCS integer format such as `i32` or `u8`."""
    width = int(bits[1:])
    return (0, 2**width - 1) if bits[0] == "u" else (-(2 ** (width - 1)), 2 ** (width - 1) - 1)
