"""Physical type names as databases spell them, reduced to the DuckDB types that can hold them."""

from __future__ import annotations

import re
from dataclasses import dataclass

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
    ("number", "DECIMAL", "decimal,numeric,number,bignumeric,decimal128"),
    ("boolean", "BOOLEAN", "boolean,bool,bit"),
    ("date", "DATE", "date,date32"),
    ("time", "TIME", "time,time without time zone"),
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
_BY_SPELLING = {name: (logical, kinds) for logical, kinds, names in _FAMILIES for name in names.split(",")}
_LONGEST = 400
_INNER = re.compile(r"(.+)\[\]|(?:array|list) ?[<(](.+)[>)]|map ?[<(]((?:[^,(]|\([^)]*\))+),(.+)[>)]")
_SIZES = re.compile(r"[(\[] ?([0-9]{1,10}|max) ?(?:, ?([0-9]{1,3}) ?)?[)\]]")


@dataclass(frozen=True)
class PhysicalType:
    spelling: str
    logical: str | None = None
    kinds: tuple[str, ...] = ()  # empty when the name is not one that we know
    size: int | None = None  # a text's length, or a decimal's precision
    scale: int = 0
    inner: tuple[PhysicalType, ...] = ()  # an array's item, or a map's key and value


def parse_physical_type(spelling: str) -> PhysicalType:
    text = " ".join(spelling[:_LONGEST].lower().split())
    sizes = _SIZES.search(text)
    name = "array" if text.endswith("[]") else " ".join(re.split("[<(]", _SIZES.sub(" ", text))[0].split())
    if name not in _BY_SPELLING:
        return PhysicalType(spelling)
    logical, kinds = _BY_SPELLING[name]
    if sizes and sizes[1] != "max" and kinds in ("VARCHAR ENUM", "DECIMAL"):
        return PhysicalType(spelling, logical, tuple(kinds.split()), int(sizes[1]), int(sizes[2] or 0))
    inner = _INNER.fullmatch(text) if logical in ("array", "map") else None
    members = [parse_physical_type(member) for member in inner.groups() if member] if inner else []
    return PhysicalType(spelling, logical, tuple(kinds.split()), inner=tuple(members))


def integer_range(bits: str) -> tuple[int, int]:
    """The ends of an ODCS integer format such as `i32`."""
    width = int(bits[1:])
    return (0, 2**width - 1) if bits[0] == "u" else (-(2 ** (width - 1)), 2 ** (width - 1) - 1)
