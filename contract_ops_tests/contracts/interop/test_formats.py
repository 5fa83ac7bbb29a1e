import json
from pathlib import Path

import avro.schema
import jsonschema
import pytest

import contract_ops
from contract_ops.contracts.interop.merge import overlay_schema
from contract_ops.contracts.interop.readers import is_schema_source
from contract_ops.contracts.standard import odcs_schema
from contract_ops.contracts.yaml_reader import read_document
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops_tests.building import ROOT, field, text, write_contract

SAMPLES = {
    "t.avsc": """{"type": "record", "name": "t", "fields": [{"name": "id", "type": "int"},
        {"name": "state", "type": {"type": "enum", "name": "S", "symbols": ["NO", "on"]}},
        {"name": "next", "type": ["null", "t"], "default": null}]}""",
    "t.json": """{"type": "object", "required": ["id"], "$defs": {"s": {"enum": ["NO", "on"]}}, "properties": {
        "id": {"type": "integer", "minimum": 1}, "state": {"anyOf": [{"$ref": "#/$defs/s"}, {"type": "null"}]},
        "next": {"$ref": "#"}, "far": {"$ref": "http://localhost/x.json"}}}""",
    "t.proto": """syntax = "proto3"; package p; import "google/protobuf/timestamp.proto";
        message t { int32 id = 1; S state = 2; t next = 3; map<string, Item> items = 4;
        repeated google.protobuf.Timestamp at = 5; enum S { NO = 0; on = 1; } } message Item { bytes b = 1; }""",
    "t.sql": """CREATE TYPE s AS ENUM ('NO', 'on'); CREATE TABLE u (id serial PRIMARY KEY);
        CREATE TABLE public.t (id int NOT NULL CHECK (id >= 1), state s, u int REFERENCES u, cost numeric(9,2),
        tags text[], old text); ALTER TABLE ONLY public.t ADD CONSTRAINT k PRIMARY KEY (id);
        ALTER TABLE t DROP COLUMN old; ALTER TABLE t OWNER TO me; COMMENT ON COLUMN t.id IS 'Its id';""",
}
AWKWARD = [
    field("order id", primaryKey=True, pattern="^a", format="iso4217", physicalType="varchar(9)"),
    field("small", "integer", physicalType="smallint", enum=[1, 2], minimum=1),
    field("cost", "number", physicalType="decimal(9,2)", multipleOf=0.01),
    field("day", "date", format="dd.MM.yyyy"),
    field("at", "timestamp", physicalType="timestamp_ntz", defaultTimezone="Europe/Berlin"),
    field("state", enum=["a-b"], physicalName="STATE"),
    field("flag", "boolean", enum=[True]),
    field("any", None, required=True),
    field("items", "array", items=field(None, "object", properties=[field("sku", enum=["A"], required=True)])),
    field("labels", "map", map={"key": field(None, "integer"), "value": field(None, "time")}),
    field("embedding", "vector", dimensions=3),
]


def change_names(old, source, name=None):
    return {change.type.name for change in compare_contracts(old, overlay_schema(old, str(source), name)[0])}


def import_sample(cli, name):
    finished = cli("import", text(name, SAMPLES[name]), "-o", "c.yaml")
    assert finished.code == 0, finished.err
    return contract_ops.load("c.yaml")


@pytest.mark.parametrize("name", SAMPLES)
def test_an_import_is_valid_odcs_and_equals_its_source(cli, name):
    contract = import_sample(cli, name)
    jsonschema.validate(read_document(Path("c.yaml")), odcs_schema())
    first, second, *_ = contract.table("t").fields
    assert (first.type, second.enum) == ("integer", ("NO", "on"))
    assert is_schema_source(name)
    assert change_names(contract, name) == set()


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("t.json", '"minimum": 1', '"minimum": 0'),
        ("t.json", '["id"]', "[]"),
        ("t.proto", "id = 1", "id = 9"),
        ("t.proto", "id = 1", "key = 1"),
        ("t.proto", "int32", "int64"),
        ("t.sql", "(9,2)", "(8,2)"),
        ("t.sql", " REFERENCES u", ""),
        ("t.sql", "PRIMARY KEY (id)", "PRIMARY KEY (id, u)"),
        ("t.sql", "COLUMN old", "COLUMN cost"),
    ],
)
def test_a_break_in_the_schema_shows(cli, name, before, after):
    old = import_sample(cli, name)
    new, _ = overlay_schema(old, text(name, SAMPLES[name].replace(before, after)))
    assert any(change.type.breaks for change in compare_contracts(old, new))


@pytest.mark.parametrize(("form", "file"), [("avro", "e.avsc"), ("json-schema", "e.json")])
def test_overlaying_an_export_changes_nothing(cli, form, file):
    import_sample(cli, "t.avsc")
    for path in ["c.yaml", write_contract(*AWKWARD, file="a.yaml"), *(ROOT / "data/contracts").glob("*.yaml")]:
        contract = contract_ops.load(path)
        for table in contract.tables:
            finished = cli("export", path, "--to", form, "--object", table.name)
            assert "cannot carry" in finished.err
            if form == "avro":
                avro.schema.parse(finished.out)
            else:
                jsonschema.Draft202012Validator.check_schema(json.loads(finished.out))
            assert change_names(contract, text(file, finished.out), table.name) == set(), path


@pytest.mark.parametrize(
    ("dialect", "column", "kind"),
    [
        ("mysql", "`a` int unsigned NOT NULL AUTO_INCREMENT, b enum('x','y'), KEY i (b)", "integer"),
        ("bigquery", "a ARRAY<STRUCT<b INT64, c STRING>>", "array"),
        ("snowflake", "a TIMESTAMP_NTZ(9), b VARIANT", "timestamp"),
        ("tsql", "[a] nvarchar(max) NULL", "string"),
        ("spark", "a MAP<STRING, DOUBLE>", "map"),
        ("sqlite", "a REAL, b", "number"),
        ("postgres", "a timestamp(3) with time zone, b interval, c jsonb", "timestamp"),
    ],
)
def test_dialects(cli, dialect, column, kind):
    source = text("t.sql", f"CREATE TABLE t ({column})")
    assert cli("import", source, "--dialect", dialect, "-o", "c.yaml").code == 0
    old = contract_ops.load("c.yaml")
    assert old.tables[0].fields[0].type == kind
    assert compare_contracts(old, overlay_schema(old, source, dialect=dialect)[0]) == []


def test_a_few_lines_cannot_stand_for_millions_of_fields(cli):
    messages = [f"message M{n} {{ {' '.join(f'M{n + 1} f{i} = {i};' for i in range(1, 9))} }}" for n in range(7)]
    assert "limit of 5,000" in cli("import", text("a.proto", "\n".join([*messages, "message M7 {}"]))).err


def test_a_contract_in_json_is_not_a_schema():
    assert not is_schema_source(str(write_contract(field("a"), file="c.json")))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.avsc", "{\n,", "line 2"),
        ("a.avsc", "[" * 50_000, "too deeply"),
        ("a.avsc", '"string"', "no record"),
        ("a.avsc", SAMPLES["t.avsc"].replace('"int"', '"lng"'), "did you mean 'long'"),
        ("a.json", '{"properties": {"a": {"type": "text"}}}', "#/properties/a/type"),
        ("a.json", '{"properties": {"a": {"$ref": "#/x"}}}', "leads nowhere"),
        ("a.proto", "message A {\nint32 a = ; }", "line 2"),
        ("a.sql", "CREATE TABLE t (a int,\n b int", "--dialect"),
        ("a.sql", "SELECT 1", "no CREATE TABLE"),
    ],
    ids=range(9),
)
def test_bad_input_names_the_file_and_the_error(cli, name, content, words):
    finished = cli("import", text(name, content))
    assert (finished.code, finished.out) == (2, "")
    assert name in finished.err
    assert words in finished.err


DDL = """CREATE TYPE s AS ENUM ('a', 'b'); CREATE TABLE u (k int);
    CREATE TABLE t (state s, at timestamp, key uuid, cost int, doc jsonb);"""


@pytest.mark.parametrize(
    ("migration", "found"),
    [
        ("ALTER TYPE s ADD VALUE 'c'", {"enum-value-added"}),
        ("ALTER TYPE public.s RENAME VALUE 'a' TO 'z'", {"enum-value-added", "enum-value-removed"}),
        ("ALTER TABLE t ALTER COLUMN state TYPE text", {"constraint-loosened"}),
        ("ALTER TABLE t ALTER COLUMN at TYPE timestamptz", {"timezone-changed"}),
        ("ALTER TABLE t ALTER COLUMN key TYPE text", {"type-widened"}),
        ("ALTER TABLE t ALTER COLUMN doc TYPE text", {"type-widened"}),
        ("DROP TABLE u", {"object-removed"}),
        ("ALTER TABLE t RENAME cost TO z; ALTER TABLE t ADD cost int; ALTER TABLE t DROP cost", {"field-renamed"}),
        ("ALTER TABLE t DROP COLUMN IF EXISTS z; ALTER TABLE t ADD COLUMN IF NOT EXISTS cost int", set()),
        ("ALTER TYPE s OWNER TO me; ALTER TABLE v ALTER COLUMN k SET DEFAULT f(1, 2)", set()),
        ("ALTER PUBLICATION p ADD TABLE ONLY public.t", set()),
        ("ALTER TABLE t OWNER TO me, DROP COLUMN cost", {"field-removed"}),
        ("DO $$ BEGIN ALTER TABLE t DROP COLUMN cost; END $$", None),
        ("RENAME TABLE u TO v", {"object-renamed"}),
        ("ALTER TABLE elsewhere DROP COLUMN k", set()),
    ],
)
def test_a_migration_is_applied_or_refused(cli, migration, found):
    cli("import", text("t.sql", DDL), "-o", "c.yaml")
    finished = cli("gate", "c.yaml", text("t.sql", DDL + migration), "--format", "json")
    assert (None if finished.code == 2 else {c["rule"] for c in finished.records[0]["changes"]}) == found


PROTO = 'syntax = "proto3"; import "google/protobuf/timestamp.proto"; message t { %s }'
NESTED = '{"type": "object", "properties": {"x": {"type": "object" %s}}}'


@pytest.mark.parametrize(
    ("name", "before", "after", "found"),
    [
        ("t.sql", "CREATE TABLE t (a int)", "CREATE TABLE t2 (a int)", "object-renamed"),
        ("t.proto", PROTO % "google.protobuf.Timestamp a = 1;", PROTO % "string a = 1;", "type-changed"),
        ("t.proto", PROTO % "M a = 1; message M { bool b = 1; }", PROTO % "M a = 1; message M {}", "field-removed"),
        ("t.json", NESTED % ', "properties": {"a": {"type": "string"}}', NESTED % "", "field-removed"),
    ],
)
def test_what_a_format_can_express_is_compared(cli, name, before, after, found):
    cli("import", text(name, before), "-o", "c.yaml")
    assert change_names(contract_ops.load("c.yaml"), text(name, after)) == {found}


def test_a_schema_as_people_save_it(cli):
    assert "name: a" in cli("import", text("t.sql", "-- a note\rCREATE TABLE t (a int);")).out
    assert "line 1: invalid JSON" in cli("import", text("t.json", '{"type": "object", "properties": {},}')).err
