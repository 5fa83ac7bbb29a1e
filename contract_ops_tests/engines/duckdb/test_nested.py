import json

import fastavro
import pytest

from contract_ops.engines.duckdb import nested_values, scan, staging
from contract_ops_tests.building import check, failures, field, own, parquet, query, result, text, write_contract

ITEM = field(
    None,
    "object",
    properties=[field("sku", required=True, pattern="^S", unique=True), field("qty", "integer", minimum=1)],
)
FIELDS = [
    field("address", "object", minProperties=2, properties=[field("zip", required=True, maxLength=5), field("city")]),
    field("items", "array", items=ITEM, minItems=1, maxItems=2),
    field("grid", "array", items=field(None, "array", uniqueItems=True, items=field(None, "integer", maximum=9))),
]
ROWS = [
    {"address": {"zip": "10115", "city": "B"}, "items": [{"sku": "S1", "qty": 1}], "grid": [[1, 2], []]},
    {
        "address": {"zip": None, "city": "B"},
        "items": [{"sku": "x", "qty": 0}, {"sku": "y", "qty": 0}, {"sku": None, "qty": 1}],
        "grid": [[10, 10], [11]],
    },
    {
        "address": {"zip": "1234567", "city": "B"},
        "items": [{"sku": "S1", "qty": None}, {"sku": "S1", "qty": 2}],
        "grid": None,
    },
    {"address": None, "items": [], "grid": [None]},
]
BROKEN = {
    "address.minProperties": 1,
    "address.zip.required": 1,
    "address.zip.maxLength": 1,
    "items.minItems": 1,
    "items.maxItems": 1,
    "items[].sku.required": 1,
    "items[].sku.pattern": 1,
    "items[].sku.unique": 1,
    "items[].qty.minimum": 1,
    "grid[].uniqueItems": 1,
    "grid[][].maximum": 1,
}


@pytest.fixture(autouse=True, params=["in structs", "in separate columns"])
def layout(request, monkeypatch):
    """Run each test also as a table with hundreds of nested fields is checked."""
    if request.param == "in separate columns":
        monkeypatch.setattr(nested_values, "MAX_FIELDS_IN_STRUCTS", 0)
        monkeypatch.setattr(staging, "_MAX_STEP_CHARACTERS", 2000)
        monkeypatch.setattr(scan, "_MAX_RULES_PER_PASS", 7)


def as_avro():
    def record(name, **members):
        return {
            "type": "record",
            "name": name,
            "fields": [{"name": n, "type": ["null", t]} for n, t in members.items()],
        }

    def array(of):
        return {"type": "array", "items": ["null", of]}

    schema = record(
        "t",
        address=record("a", zip="string", city="string"),
        items=array(record("i", sku="string", qty="int")),
        grid=array(array("long")),
    )
    with open("t.avro", "wb") as file:  # noqa: PTH123
        fastavro.writer(file, schema, ROWS)
    return "t.avro"


def as_csv():
    def cell(value):
        return "" if value is None else '"' + json.dumps(value).replace('"', '""') + '"'

    return text("t.csv", "address,items,grid\n" + "".join(",".join(map(cell, row.values())) + "\n" for row in ROWS))


@pytest.mark.parametrize(
    "save",
    [
        lambda: parquet(**{key: [row[key] for row in ROWS] for key in ROWS[0]}),
        lambda: text("t.json", json.dumps(ROWS)),
        as_avro,
        as_csv,
    ],
    ids=["parquet", "json", "avro", "csv"],
)
def test_every_rule_applies_at_every_depth_and_counts_rows(save):
    rules = [
        own("condition", expression="address.zip <> '10115'"),
        query("SELECT sum(i.qty) FROM t, unnest(items) AS u(i)"),
    ]
    report = check(*FIELDS, quality=rules, data=save())
    assert failures(report) == BROKEN | {"condition": 1, "sql": 4}
    assert result(report, "pattern").samples[0].values == {"items[].sku": "x"}


def test_types_absent_members_and_undeclared_members_at_depth():
    declared = field("a", "object", properties=[field("n", "integer"), field("zip")])
    report = check(declared, data=parquet(a=[{"n": "1", "postcode": "x"}]))
    assert failures(report) == {"a.n.type": 1, "a.zip.present": 1, "undeclared": 1}
    assert "'a.postcode'" in result(report, "undeclared").message


def test_maps():
    import pyarrow as pa

    declared = field(
        "m", "map", map={"key": field(None, maxLength=1), "value": field(None, "integer", minimum=0, required=True)}
    )
    rows = [{"a": 1}, {"bb": -1, "cc": -2}, {"d": None}, None]
    native = pa.array([row and list(row.items()) for row in rows], pa.map_(pa.string(), pa.int32()))
    for data in (parquet(m=native), text("t.json", json.dumps([{"m": row} for row in rows]))):
        found = failures(check(declared, quality=[own("condition", expression="m['a'] > 1")], data=data))
        assert found == {"m{key}.maxLength": 1, "m{value}.minimum": 1, "m{value}.required": 1, "condition": 1}


def test_an_objects_required_keys():
    declared = {"name": "o", "logicalType": "object", "logicalTypeOptions": {"required": ["a"], "maxProperties": 1}}
    data = text("t.jsonl", '{"o": {"a": 1}}\n{"o": {"b": 1, "c": 2}}\n{"o": {"a": null}}\n{}')
    assert failures(check(declared, data=data)) == {"o.required.keys": 2, "o.maxProperties": 1}


def test_vectors():
    declared = field("v", "vector", dimensions=2, normalized=True, elementType="int8")
    data = text("t.json", json.dumps([{"v": v} for v in ([1, 0], [0.6, 0.8], [1, 0, 0], [3, 4], ["a", 1], None)]))
    assert failures(check(declared, data=data)) == {
        "v.dimensions": 1,
        "v.normalized": 1,
        "v.elementType": 1,
        "v.type": 1,
    }


def test_foreign_keys_single_composite_and_nested():
    parquet("u.parquet", id=[1, 2], region=["a", "b"])
    parquet(uid=[1, 3, None, 2], region=["a", "a", "z", "a"], seen=[[1], [7, 8], [], None])
    parent = {"name": "u", "id": "users", "properties": [field("id", "integer", id="key"), field("region")]}
    report = check(
        field("uid", "integer", relationships=[{"to": "schema/users/properties/key"}]),
        field("region"),
        field("seen", "array", items=field(None, "integer", relationships=[{"to": "u.id"}])),
        table={"relationships": [{"from": ["t.uid", "t.region"], "to": ["u.id", "u.region"]}]},
        tables=[parent],
        path="{model}.parquet",
    )
    assert failures(report) == {"uid.foreignKey": 1, "foreignKey": 2, "seen[].foreignKey": 1}


def test_a_foreign_key_to_another_contract():
    write_contract(field("id", "integer"), file="users.yaml", id="users", path="users.csv")
    parquet(uid=[1, 3])
    declared = field("uid", "integer", relationships=[{"to": "users.yaml#/schema/t/properties/id"}])
    assert result(check(declared), "foreignKey").status == "error"
    text("users.csv", "id\n1\n2\n")
    assert failures(check(declared)) == {"uid.foreignKey": 1}
    remote = field("uid", "integer", relationships=[{"to": "https://example.com/users.yaml#t.id"}])
    assert result(check(remote), "foreignKey").status == "skip"


def test_an_object_with_a_repeated_key_is_no_object():
    declared = field("o", "object", properties=[field("n", "integer", minimum=0)])
    assert failures(check(declared, data=text("t.jsonl", '{"o": {"n": 1, "n": -1}}'))) == {"o.type": 1}


def test_nested_values_are_compared_whole():
    point = [field("x", "integer"), field("tags", "array", items=field(None))]
    first, second = {"x": 1, "tags": ["a"]}, {"x": 1, "tags": ["b"]}
    rows = [{"o": first, "list": [first, second]}, {"o": second, "list": None}, {"o": first, "list": [second]}]
    report = check(
        field("o", "object", properties=point, unique=True),
        field("list", "array", items=field(None, "object", properties=point, unique=True)),
        quality=[query("SELECT count(*) FROM t WHERE list[2].tags = ['b'] OR list IS NULL")],
        data=text("t.json", json.dumps(rows)),
    )
    assert failures(report) == {"o.unique": 1, "list[].unique": 1, "sql": 2}
