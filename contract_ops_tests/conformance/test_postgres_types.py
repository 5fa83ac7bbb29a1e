"""Every PostgreSQL type, on every path that data takes. Each column holds two edge values, a repeat and a null."""

import pyarrow.parquet as pq
import pytest

import contract_ops
from contract_ops_tests.building import DAILY, NOW, contract, failures, field
from contract_ops_tests.conformance.arrow_columns import WIDE_PAIR, of
from contract_ops_tests.conformance.test_types import (
    AT,
    NO_REPEATS,
    YESTERDAY,
    assert_each_is_profiled,
    one_change_per_row,
    one_repeat_and_one_null,
)
from contract_ops_tests.sources.remote import servers

pytestmark = pytest.mark.xdist_group("postgres")

TYPES = """CREATE TYPE mood AS ENUM ('ok', 'OK'); CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN cents AS numeric(12, 2); CREATE DOMAIN address AS inet"""
UUID = "ffffffff-ffff-ffff-ffff-fffffffffff"
# Types that are read as their text, with two values as PostgreSQL writes them.
AS_TEXT = {
    "text": ("", "\U0001f600"),
    "varchar(2)": ("a", "a "),
    "char(3)": ("a", "b"),
    '"char"': ("a", "b"),
    "name": ("a", "b"),
    "uuid": (f"{UUID}f", f"{UUID}e"),
    "mood": ("ok", "OK"),
    "inet": ("10.0.0.1", "10.0.0.1/8"),
    "address": ("::1", "::1/64"),
    "cidr": ("10.0.0.1/32", "10.0.0.0/8"),
    "macaddr": ("08:00:2b:01:02:03", "08:00:2b:01:02:04"),
    "macaddr8": ("08:00:2b:01:02:03:04:05", "08:00:2b:01:02:03:04:06"),
    "bit(3)": ("001", "010"),
    "varbit": ("1", "01"),
    "interval": ("P1M", "P30DT0.000001S"),
    "int4range": ("empty", "[1,)"),
    "numrange": ("(,)", "[1.5,2]"),
    "daterange": ("[2026-01-01,infinity)", "empty"),
    "int4multirange": ("{}", "{[1,2),[3,4)}"),
    "point": ("(1,2)", "(NaN,2)"),
    "box": ("(1,1),(0,0)", "(2,2),(0,0)"),
    "circle": ("<(0,0),1>", "<(0,0),2>"),
    "polygon": ("((0,0),(1,1))", "((0,0),(1,2))"),
    "xml": ("<a/>", "<b/>"),
    "tsvector": ("'a'", "'a':1"),
    "jsonpath": ('$."a"', '$."b"'),
    "pg_lsn": ("0/1", "FFFFFFFF/FFFFFFFF"),
    "oid": ("0", "4294967295"),
    "int2vector": ("1 2", "1"),
}
# The others: two values, the field's type, its other keys, and the values as `split` writes them.
OTHERS = [
    ("bool", ("t", "f"), "boolean", {}, "bool", ["True", "False"]),
    ("int2", ("-32768", "32767"), "integer", {}, "int16", None),
    ("int4", ("-2147483648", "2147483647"), "integer", {}, "int32", None),
    ("int8", (str(-(2**63)), str(2**63 - 1)), "integer", {}, "int64", None),
    ("real", ("0.5", "-Infinity"), "number", {}, "float", ["0.5", "-inf"]),
    ("float8", ("5e-324", "1.7976931348623157e+308"), "number", {}, "double", None),
    ("cents", ("0.01", "9999999999.99"), "number", {}, "decimal128(12, 2)", None),
    ("money", ("-92233720368547758.08", "0.01"), "number", {}, "decimal128(19, 2)", None),
    ("numeric(76,38)", tuple(map(str, WIDE_PAIR)), "number", {}, "decimal256(76, 38)", None),
    ("numeric", (str(10**40), str(10**40 + 1)), "number", {}, "decimal256(41, 0)", None),
    ("numeric", ("Infinity", "0.1"), "number", {}, "double", ["inf", "0.1"]),
    ("bytea", ("\\x00ff", "\\x"), "string", {"physicalType": "bytea"}, "binary", ["b'\\x00\\xff'", "b''"]),
    ("date", ("0001-01-01", "9999-12-31"), "date", {}, "date32[day]", None),
    ("time", ("00:00:00", "23:59:59.999999"), "time", {}, "time64[us]", None),
    ("timetz", ("12:00+02", "12:00Z"), "time", {"timezone": True}, "time64[us]", ["10:00:00", "12:00:00"]),
    ("timestamp", ("0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"), "timestamp", {}, "timestamp[us]", None),
    (
        "timestamptz",
        ("1969-12-31 23:59:59.999999+00:00", "2026-01-01 00:00:00+00:00"),
        "timestamp",
        {},
        "timestamp[us, tz=UTC]",
        None,
    ),
    ("json", ('{"a": 1}', "{}"), "object", {}, "extension<arrow.json>", None),
    ("jsonb", ("[1]", "[]"), "array", {"items": of("integer")}, "extension<arrow.json>", None),
    (
        "pair",
        ("(1,x)", "(,)"),
        "object",
        {"properties": [field("a", "integer"), field("b")]},
        "struct<a: int64, b: string>",
        ["{'a': 1, 'b': 'x'}", "{'a': None, 'b': None}"],
    ),
    ("int2[]", ("{{1},{NULL}}", "{}"), "array", {}, "list<element: list<element: int16>>", ["[[1], [None]]", "[]"]),
    (
        "float8[]",
        ("{Infinity}", "{0.1}"),
        "array",
        {"items": of("number")},
        "list<element: double>",
        ["[inf]", "[0.1]"],
    ),
    (
        "inet[]",
        ("{10.0.0.1}", "{}"),
        "array",
        {"items": of("string", format="ipv4")},
        "list<element: string>",
        ["['10.0.0.1']", "[]"],
    ),
    ("mood[]", ("{ok}", "{OK}"), "array", {"items": of("string")}, "list<element: string>", ["['ok']", "['OK']"]),
]
COLUMNS = [*((kind, values, "string", {}, "string", None) for kind, values in AS_TEXT.items()), *OTHERS]
NAMES = [f"{''.join(filter(str.isalnum, column[0]))}_{index}" for index, column in enumerate(COLUMNS)]


@pytest.fixture
def create(postgres, monkeypatch):
    """Make the table `t`, given each column's type and values, and return the servers that read it."""
    monkeypatch.setenv("PGUSER", "postgres")
    database = postgres.new_database()

    def table(columns):
        row_count = max(len(values) for _, values in columns.values())
        columns = {"at": ("timestamptz", [YESTERDAY] * row_count), **columns}
        definitions = ", ".join(f'"{name}" {kind}' for name, (kind, _) in columns.items())
        rows = zip(*(values for _, values in columns.values()), strict=True)
        values = "), (".join(", ".join("NULL" if value is None else f"$${value}$$" for value in row) for row in rows)
        postgres.execute(f"{TYPES}; CREATE TABLE t ({definitions}); INSERT INTO t VALUES ({values})", database)
        return servers(type="postgres", host="127.0.0.1", port=postgres.port, database=database, schema="public")

    return table


def test_every_type_is_checked_profiled_and_split(create, cli):
    named = dict(zip(NAMES, COLUMNS, strict=True))
    entry = create(
        {
            name: (kind, [(*values, values[0], None)[row] for row in one_change_per_row(position, len(named))])
            for position, (name, (kind, values, *_)) in enumerate(named.items())
        }
    )

    def fields(**rules):
        return [field(name, logical, **keys, **rules) for name, (_, _, logical, keys, *_) in named.items()]

    terms = contract(AT, *fields(required=True), quality=NO_REPEATS, servers=entry, ours={"window": DAILY})
    report = contract_ops.Monitor(terms, ":memory:").run(as_of=NOW)
    assert failures(report) == one_repeat_and_one_null(NAMES)
    assert_each_is_profiled(report, NAMES)

    contract(AT, *fields(), servers=entry)
    cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
    accepted = pq.read_table("good.parquet")
    found = {
        name: (str(accepted[name].type), [str(accepted[name][row].as_py()) for row in (-2, position, -1)])
        for position, name in enumerate(NAMES)
    }
    assert found == {
        name: (kind, [*(written or values), "None"]) for name, (_, values, *_, kind, written) in named.items()
    }


def test_values_at_the_edge_of_a_type_break_only_their_own_rules(create):
    cases = {
        "ip": ("inet", ["10.0.0.1", "10.0.0.1/32", "10.0.0.1/8", "::1"], field("ip", format="ipv4")),
        "n": ("numeric", ["NaN", "-Infinity", 2**53, 2**53 + 1], field("n", "number", unique=True, minimum=0)),
        "i": ("numeric", ["NaN", "1.5", 2**53, 2**53 + 1], field("i", "integer", unique=True)),
        "day": ("date", ["infinity", "-infinity", "4713-01-01 BC", "5874897-12-31"], field("day", "date")),
        "time": ("timestamp", ["infinity", "294276-12-31", "0044-03-15 BC", None], field("time", "timestamp")),
        "clock": ("time", ["24:00", "00:00", None, None], field("clock", "time", unique=True, maximum="23:59:59")),
        "days": (
            "date[]",
            ["{infinity}", "{0044-03-15 BC}", "{5874897-12-31}", "{2026-01-01}"],
            field("days", "array", items=of("date")),
        ),
        "times": (
            "timestamptz[]",
            ["{-infinity}", "{294276-12-31}", "{0044-03-15 BC}", "{}"],
            field("times", "array", items=of("timestamp")),
        ),
    }
    entry = create({name: (kind, values) for name, (kind, values, _) in cases.items()})
    terms = contract(AT, *(declared for *_, declared in cases.values()), servers=entry)
    report = contract_ops.Monitor(terms, ":memory:").run(as_of=NOW)
    expected = {"ip.format": 2, "n.minimum": 2, "i.type": 2, "day.type": 4, "time.type": 3, "clock.maximum": 1}
    assert failures(report) == expected | {"days[].type": 3, "times[].type": 3}
