"""A column of every Arrow type. Each holds two edge values that differ as little as they can, a repeat and a null."""

import math
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from contract_ops_tests.building import field

WIDE = pa.decimal256(76, 38)
WIDE_PAIR = (Decimal(f"{10**37}.{1:038}"), Decimal(f"{10**37}.{2:038}"))
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
LAST_SECOND = 253_402_300_799  # of the year 9999
NANOS = pa.timestamp("ns", "UTC")


class Column(NamedTuple):
    values: Any
    logical: str | None
    keys: dict
    in_parquet: bool = True

    def declared(self, name, **rules):
        return field(name, self.logical, **self.keys, **rules)


def column(kind, first, second, logical, **keys):
    return Column(pa.array([first, second, first, None], kind), logical, keys)


def of(logical, **keys):
    return field(None, logical, **keys)


def _numbers():
    for bits in (8, 16, 32, 64):
        yield f"int{bits}", column(f"int{bits}", -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, "integer")
        yield f"uint{bits}", column(f"uint{bits}", 2**bits - 1, 2**bits - 2, "integer")
    for bits, largest in ((16, 65504.0), (32, 3.4028234e38), (64, 1.7976931348623157e308)):
        yield f"float{bits}", column(f"float{bits}", largest, 0.1, "number")
        yield f"endless{bits}", column(f"float{bits}", math.inf, -math.inf, "number")
    for kind in (pa.decimal32(9, 2), pa.decimal64(18, 2), pa.decimal128(38, 2), pa.decimal256(30, 2)):
        nines = "9" * (kind.precision - 2)
        yield f"decimal{kind.bit_width}", column(kind, Decimal(f"{nines}.99"), Decimal(f"{nines}.98"), "number")
    yield "wide", column(WIDE, *WIDE_PAIR, "number", physicalType="decimal(76,38)")
    yield "wide_small", column(WIDE, Decimal(0), Decimal("-1E-38"), "number")
    yield "wide_whole", column(pa.decimal256(50, 0), Decimal(2**100), Decimal(2**100 + 1), "integer")
    yield "decimal_whole", column(pa.decimal128(10, 0), Decimal(1), Decimal(2), "integer")
    yield "hundreds", column(pa.decimal128(5, -2), Decimal(1500), Decimal(-100), "integer")._replace(in_parquet=False)


def _times():
    yield "date32", column(pa.date32(), date.min, date.max, "date")
    yield "date64", column(pa.date64(), date.min, date.max, "date")
    for unit, per_second in PER_SECOND.items():
        last = 2**63 - 2 if unit == "ns" else (LAST_SECOND + 1) * per_second - 1
        clock = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        yield f"time_{unit}", column(clock, 86_400 * per_second - 1, 86_400 * per_second - 2, "time")
        yield f"local_{unit}", column(pa.timestamp(unit), last, last - 1, "timestamp")
        yield f"zoned_{unit}", column(pa.timestamp(unit, "America/Lima"), -1, -2, "timestamp")
        yield f"duration_{unit}", column(pa.duration(unit), 1, 2, None)
    yield "interval", column(pa.month_day_nano_interval(), (1, 2, 3000), (1, 2, 4000), None)._replace(in_parquet=False)


def _texts():
    for kind in (pa.string(), pa.large_string(), pa.string_view()):
        yield str(kind), column(kind, "", "\0\U0001f600'", "string")
    for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2)):
        yield str(kind).split("[")[0], column(kind, b"\xff\0", b"\\'", "string", physicalType="binary")
    yield "dictionary", column(pa.dictionary(pa.int32(), pa.string()), "a", "A", "string")
    yield "uuid", column(pa.uuid(), UUID(int=2**128 - 1).bytes, bytes(16), "string", format="uuid")
    yield (
        "json",
        column(
            pa.json_(),
            '{"a": 1, "b": 2}',
            '{"a": 2}',
            "object",
            properties=[field("a", "integer"), field("b", "integer")],
        ),
    )


def _nested():
    for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view):
        yield make.__name__, column(make(pa.int8()), [], [None], "array", items=of("integer"))
    yield "fixed_list", column(pa.list_(pa.float16(), 2), [0.5, 1.0], [0.5, 2.0], "vector", dimensions=2)
    yield "wide_list", column(pa.list_(WIDE), WIDE_PAIR, WIDE_PAIR[:1], "array", items=of("number"), uniqueItems=True)
    yield "nanos_list", column(pa.list_(NANOS), [1, 2], [1], "array", items=of("timestamp"), uniqueItems=True)
    members = pa.struct([pa.field("at", NANOS, nullable=False), ("wide", WIDE), ("extra", pa.uint8())])
    first, second = ({"at": 1, "wide": number, "extra": 255} for number in WIDE_PAIR)
    properties = [field("at", "timestamp"), field("wide", "number"), field("extra", "integer")]
    yield "struct", column(members, first, second, "object", properties=properties)
    yield "any_struct", column(pa.struct([("a b", pa.int8())]), {"a b": 1}, {"a b": None}, "object")
    entries = {"key": of("integer"), "value": of("timestamp")}
    yield "map", column(pa.map_(pa.int16(), pa.timestamp("ms")), [(1, 1)], [], "map", map=entries)


def _others():
    yield "boolean", column(pa.bool_(), True, False, "boolean")
    yield "bool8", Column(pa.array([1, 0, 1, None], pa.int8()).cast(pa.bool8()), None, {})
    tensors = pa.array([[1, 2], [1, 3], [1, 2], None], pa.list_(pa.int32(), 2))
    yield "tensor", Column(pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int32(), [2]), tensors), "array", {})
    yield "run_ends", Column(pc.run_end_encode(pa.array([1, 2, 1, None])), "integer", {}, in_parquet=False)
    tags, offsets = pa.array([0, 1, 0, 0], pa.int8()), pa.array([0, 0, 0, 1], pa.int32())
    dense = pa.UnionArray.from_dense(tags, offsets, [pa.array([1, None]), pa.array(["a"])])
    sparse = pa.UnionArray.from_sparse(tags, [pa.array([1, 0, 1, None]), pa.array(["a"] * 4)])
    yield "dense_union", Column(dense, None, {}, in_parquet=False)
    yield "sparse_union", Column(sparse, None, {}, in_parquet=False)


COLUMNS = {name: made for group in (_numbers, _times, _texts, _nested, _others) for name, made in group()}
PARQUET_COLUMNS = {name: made for name, made in COLUMNS.items() if made.in_parquet}
