"""Random contracts over random tables, in every form that a table can take."""

import copy
import csv
import json
import math
import tempfile
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import contract_ops
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, document, field, own
from contract_ops_tests.engines.duckdb.oracle import BOUNDS, OPERATORS, File, Oracle, members, walk

FILES, FRAMES = ("parquet", "csv", "jsonl"), ("arrow", "polars", "pandas")
NAMES = ("a", "order", "first name", "größe", "o'q\"")
# Few values, so that they repeat and fall on bounds. The times lie on and beside the ends of the evaluated window.
VALUES = {
    "string": ["a", "A", "", "ab", "NA", "007", "O'Hare", "ü😀", "a\n", "10.0.0.1"],
    "integer": [0, 1, 2, -3, 128, 2**53 + 1],
    "number": [0.0, 0.1, 0.3, 1.5, -2.0, 100.25, -0.0, 1e-07, 1e22],
    "boolean": [True, False],
    "date": [date(2026, 3, 1), date(2024, 2, 29), date(1969, 12, 31)],
    "timestamp": [MIDNIGHT - DAY, MIDNIGHT - 2 * HOUR, MIDNIGHT - HOUR, MIDNIGHT, MIDNIGHT - DAY - HOUR, NOW - 9 * DAY],
}
# The ways to store each type, with values; all but the first few are of the wrong type, wholly or in part.
STORAGE = {
    "string": [(pa.string(), []), (pa.large_string(), []), (pa.int64(), [7, 8])],
    "integer": [(pa.int64(), []), (pa.int8(), [0, 1, -3]), (pa.float64(), [2.0, 1.5, 0.0]), (pa.string(), ["oops"])],
    "number": [
        (pa.float64(), []),
        (pa.float32(), []),
        (pa.float64(), [0.3, math.nan, math.inf, -math.inf]),
        (pa.decimal128(9, 2), [Decimal("0.30"), Decimal("1.50"), Decimal("-2.00")]),
        (pa.int64(), [0, -2]),
        (pa.string(), ["oops"]),
    ],
    "boolean": [(pa.bool_(), []), (pa.string(), ["oops"])],
    "date": [(pa.date32(), []), (pa.int64(), [7])],
    "timestamp": [(pa.timestamp("us", "UTC"), []), (pa.timestamp("ms", "Asia/Tokyo"), []), (pa.int64(), [7])],
}
PARENTS = [{"string": "a", "integer": 1, "number": 0.3}, {"string": "007", "integer": 2**53, "number": 1.5}]
PARENTS += [{"string": None, "integer": 2, "number": None}]
RULE_KEYS = ("required", "unique", "enum", "logicalTypeOptions", "quality", "relationships", "primaryKey")

pick = st.sampled_from
sometimes = pick([False, False, False, True])


def some(values, at_least=1, at_most=3):
    return st.lists(pick(values), min_size=at_least, max_size=at_most, unique=True)


def written(value):
    return value.isoformat() if isinstance(value, date) else value


@st.composite
def limits(draw, percent=True):
    name, in_percent = draw(pick(list(OPERATORS))), percent and draw(st.booleans())
    ends = sorted(draw(some([0, 25, 50, 100] if in_percent else [0, 1, 2, 4], 2, 2)))
    return {name: ends if name.endswith("Between") else ends[0]} | ({"unit": "percent"} if in_percent else {})


def options_of(kind, parts):
    sizes, values = st.integers(0, 2), [written(value) for value in VALUES.get(kind, ())]
    bounds = dict.fromkeys(BOUNDS, pick(values or [None]))
    patterns = pick(["^a$", "[A-Z]", r"^\w+$", "^(?!a)", "'", "^.{2}$"])
    scalar_items = "items" in parts and parts["items"]["logicalType"] in VALUES
    return {
        "string": {"minLength": sizes, "maxLength": sizes, "pattern": patterns, "format": st.just("ipv4")},
        "integer": bounds | {"multipleOf": pick([2, 3]), "format": pick(["i8", "u8"])},
        "number": bounds | {"multipleOf": pick([0.1, 0.25, 2, 3e-20])},
        "date": bounds,
        "timestamp": bounds | {"timezone": st.booleans()},
        "array": {"minItems": sizes, "maxItems": sizes} | ({"uniqueItems": st.just(True)} if scalar_items else {}),
        "object": {"minProperties": sizes, "maxProperties": sizes, "required": some(NAMES[:2])},
    }.get(kind, {})


@st.composite
def quality(draw, kind, top):
    rules = [{"metric": "nullValues"}]
    if kind in VALUES:
        listed = draw(some([None, *map(written, VALUES[kind])]))
        rules += [{"metric": "duplicateValues"}, {"metric": "missingValues", "arguments": {"missingValues": listed}}]
        rules += [{"metric": "invalidValues", "arguments": {"validValues": listed}}]
    chosen = [rule | draw(limits()) for rule in draw(st.lists(pick(rules), max_size=2))]
    if top and kind == "integer" and draw(sometimes):
        chosen.append(own("condition", expression="{property} > 0"))
    return [rule | {"id": f"q{index}"} for index, rule in enumerate(chosen)]


@st.composite
def fields(draw, name, depth=0, kind=None):
    kind = kind or draw(pick([*VALUES, *(["object", "array", "array", "map"] if depth < 2 else [])]))
    keys = {}
    if kind == "object":
        keys["properties"] = [draw(fields(member, depth + 1)) for member in NAMES[: draw(st.integers(1, 2))]]
    elif kind == "array":
        keys["items"] = draw(fields(None, depth + 1))
    elif kind == "map":
        keys["map"] = {"key": draw(fields(None, depth + 1, "string")), "value": draw(fields(None, depth + 1))}
    options = draw(st.fixed_dictionaries({}, optional=options_of(kind, keys)))
    keys |= {"quality": draw(quality(kind, top=not depth)), "required": draw(sometimes)}
    if kind in VALUES:
        keys |= {"unique": draw(sometimes), "primaryKey": not depth and draw(sometimes)}
        keys["enum"] = draw(sometimes) and draw(some([written(value) for value in VALUES[kind]]))
        keys["relationships"] = kind in PARENTS[0] and draw(sometimes) and [{"to": f"u.{kind}"}]
    made = field(name, kind, **{key: value for key, value in keys.items() if value})
    return made | ({"logicalTypeOptions": options} if options else {})


def stored(draw, node, form, in_json=False):
    """One way to store a field in one file: its Arrow type, and a strategy for its values."""
    kind, untyped = node["logicalType"], form in ("csv", "jsonl")
    below = [stored(draw, child, form, untyped) for _, child, _ in members(node)]
    if kind == "object":
        names = [child["name"] for child in node["properties"]]
        arrow = pa.struct(zip(names, (kind for kind, _ in below), strict=True))
        values = st.fixed_dictionaries(dict(zip(names, (values for _, values in below), strict=True)))
    elif kind == "array":
        arrow, values = pa.list_(below[0][0]), st.lists(below[0][1], max_size=3)
    elif kind == "map":
        arrow, values = pa.map_(pa.string(), below[1][0]), st.dictionaries(pick(["a", "A", "ü😀"]), below[1][1])
    else:
        arrow, others = STORAGE[kind][0] if untyped or draw(st.booleans()) else draw(pick(STORAGE[kind]))
        pool = others or VALUES[kind]
        if form == "csv" and not in_json:
            pool = [value for value in pool if value != ""]  # an empty cell is null
        values = pick([value for value in pool if form != "pandas" or value == value])  # and so is pandas' NaN
    wrong = [7] if kind == "string" else ["oops", 1.5] if kind == "integer" else ["oops"]
    if form == "jsonl" or in_json:
        wrong += [False] if kind != "boolean" else [1]
    elif not untyped or kind == "string":
        wrong = []
    odd = pick([None, *wrong])
    return arrow, sometimes.flatmap(lambda is_odd: odd if is_odd else values)


@dataclass
class Case:
    form: str
    document: dict
    files: list
    schemas: list


@st.composite
def cases(draw, form):
    declared = [draw(fields(name)) for name in draw(some(NAMES))]
    scalars = [column for column in declared if column["logicalType"] in VALUES]
    rules, links = [{"id": "n", "metric": "rowCount", **draw(limits(percent=False))}], []
    if len(scalars) > 1:
        together = {"properties": [column["name"] for column in scalars]}
        rules.append({"id": "pair", "metric": "duplicateValues", "arguments": together, **draw(limits())})
    if len(linked := [column for column in scalars if column["logicalType"] in PARENTS[0]]) > 1:
        sides = {"from": [f"t.{column['name']}" for column in linked], "to": [f"u.{f['logicalType']}" for f in linked]}
        links.append({"id": "link", **sides})
    window = form in FILES and draw(pick([None, None, "UTC", "Europe/Berlin"]))
    declared.append(field("at", "timestamp", required=True))
    files, schemas = [], []
    for _ in range(draw(st.integers(1, 3 if form in FILES else 1))):
        kept = [
            column for column in declared if form == "jsonl" or column["name"] == "at" or draw(st.integers(0, 7)) < 7
        ]
        columns = {column["name"]: stored(draw, column, form) for column in draw(st.permutations(kept))}
        row = st.fixed_dictionaries({name: values for name, (_, values) in columns.items()})
        size = draw(pick([4, 6, 2, 1, 0]))
        rows = [dict(drawn) for drawn in draw(st.lists(row, min_size=size, max_size=size))]
        while form == "csv" and rows and all(value is None for value in rows[-1].values()):
            rows.pop()  # at the end of a CSV file, a line of bare separators is a spreadsheet's padding
        files.append(File(list(columns), rows))
        schemas.append(pa.schema({name: arrow for name, (arrow, _) in columns.items()}))
    made = document(
        *declared,
        quality=rules,
        table={"relationships": links},
        tables=[{"name": "u", "properties": [field(kind, kind) for kind in PARENTS[0]]}],
        path=f"{{model}}/*.{form if form in FILES else 'parquet'}",
        ours={"window": DAILY | {"timezone": window}} if window else None,
    )
    return Case(form, made, files, schemas)


def as_cell(value):
    return json.dumps(value, default=written) if isinstance(value, dict | list) else written(value)


def save(path, form, file, schema):
    path.parent.mkdir(exist_ok=True)
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(file.rows, schema), path)
    elif form == "jsonl":
        path.write_text("".join(json.dumps(row, default=written) + "\n" for row in file.rows))
    else:
        with path.open("w", newline="", encoding="utf-8") as output:
            rows = ([as_cell(row[name]) for name in file.columns] for row in file.rows)
            csv.writer(output).writerows([file.columns, *rows])


def as_frame(form, table):
    if form == "pandas":
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    return pl.from_arrow(table) if form == "polars" else table


def check_case(case):
    """The results about `t`."""
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder, batch = Path(name), None
        (folder / "c.yaml").write_text(json.dumps(case.document, ensure_ascii=False), encoding="utf-8")
        if case.form in FILES:
            save(folder / f"u/0.{case.form}", case.form, File(list(PARENTS[0]), PARENTS), None)
            for index, (file, schema) in enumerate(zip(case.files, case.schemas, strict=True)):
                save(folder / f"t/{index}.{case.form}", case.form, file, schema)
        else:
            table = pa.Table.from_pylist(case.files[0].rows, case.schemas[0])
            batch = {"t": as_frame(case.form, table), "u": pa.Table.from_pylist(PARENTS)}
        return [r for r in contract_ops.check(folder / "c.yaml", batch, as_of=NOW).results if r.object == "t"]


def share(divisor):
    """A part of the profile's examples, since each of these costs many queries."""
    return settings(max_examples=settings().max_examples // divisor)


@pytest.mark.parametrize("form", [*FILES, *FRAMES])
@share(4)
@given(data=st.data())
def test_the_engine_agrees_with_the_oracle(form, data):
    case = data.draw(cases(form))
    results, expected = check_case(case), Oracle(case.document, case.files, PARENTS, NOW).results()
    results = [r.window_result or r for r in results]  # the oracle knows only the newest closed window
    found = {r.id: (r.status, r.value) for r in results}
    assert found.keys() == expected.keys()
    assert not [(r.id, found[r.id], expected[r.id], r.message) for r in results if found[r.id] != expected[r.id]]


def nodes(made):
    return [made["schema"][0], *(node for _, node, _ in walk(made["schema"][0]))]


def declarations(made):
    """Each rule that a document writes out, as the keys to set on each node, by the node's position."""
    key = {index: {"primaryKey": True} for index, node in enumerate(nodes(made)) if node.get("primaryKey")}
    yield from [key] if key else []
    for index, node in enumerate(nodes(made)):
        yield from ({index: {name: node[name]}} for name in ("required", "unique", "enum") if name in node)
        yield from ({index: {name: [rule]}} for name in ("quality", "relationships") for rule in node.get(name, ()))
        yield from ({index: {"logicalTypeOptions": {k: v}}} for k, v in node.get("logicalTypeOptions", {}).items())


def with_only(made, declaration):
    made = copy.deepcopy(made)
    for index, node in enumerate(nodes(made)):
        for key in RULE_KEYS:
            node.pop(key, None)
        node.update(declaration.get(index, {}))
    return made


@share(10)
@given(case=pick([*FILES, "arrow"]).flatmap(cases))
def test_a_shared_scan_equals_separate_scans(case):
    def summary(result):
        return (
            result.status,
            result.value,
            result.rows,
            [(sample.place[-5:], sample.values) for sample in result.samples],
        )

    together, apart = {r.id: summary(r) for r in check_case(case)}, {}
    for declaration in declarations(case.document):
        alone = {r.id: summary(r) for r in check_case(replace(case, document=with_only(case.document, declaration)))}
        assert alone == {name: together[name] for name in alone}
        apart |= alone
    assert apart == together


@share(4)
@given(case=pick(FILES).flatmap(cases), unreadable=st.booleans())
def test_every_declared_rule_gives_one_result_with_an_id_of_its_own(case, unreadable):
    for node in nodes(case.document):  # rules that are alike, and have no ids to tell them apart
        rules = [{key: value for key, value in rule.items() if key != "id"} for rule in node.get("quality", ())]
        node["quality"] = rules * 2
    implied = sum(1 + ("name" in node) for node in nodes(case.document)[1:])  # `type` and `present`
    of_the_table = len(("source", "wellFormed", "undeclared"))
    ids = [result.id for result in check_case(replace(case, files=[], schemas=[]) if unreadable else case)]
    assert len(ids) == len(set(ids)) == of_the_table + implied + len(list(declarations(case.document)))
