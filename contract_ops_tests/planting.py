"""Faulty data with a canary value in it: one function for each way in which a value could reach a message.

Each takes a folder's name and a field's classification keys, writes its data there, and returns the contract's fields
and options.
"""

import json
import zipfile
from pathlib import Path

import duckdb
import fastavro
import pyarrow as pa

from contract_ops_tests.building import custom, field, own, parquet, query, text, write_contract

CANARY = "tweety@example.com"
CANARY_NUMBER = 73914682
TRACES = ("tweety", "73914682", "73,914,682")

ID = field("id", "integer")
NOT_UTF8 = pa.array([CANARY.encode() + b"\xfc"]).view(pa.string())


def row_rules(folder, secret):
    emails = [CANARY, CANARY, CANARY.upper()]
    path = parquet(f"{folder}/t.parquet", email=emails, pay=[-CANARY_NUMBER] * 3, tags=[[CANARY]] * 3, id=[-1, 1, 2])
    fields = [
        field("email", enum=["a"], maxLength=3, primaryKey=True, **secret),
        field("pay", "integer", minimum=0, **secret),
        field("tags", "array", items=field(None, maxLength=3), **secret),
        field("id", "integer", minimum=0),
    ]
    table = {"customProperties": custom(drift={"segmentBy": "email"})}
    return fields, {"path": path, "table": table}


def failures_in_one_segment(folder, secret):
    """Every bad row has one label, one number and one member, any of which could name its segment."""
    is_bad = [number < 20 for number in range(200)]
    columns = {
        "id": [-1 if bad else 1 for bad in is_bad],
        "email": [CANARY if bad else "other" for bad in is_bad],
        "pay": [CANARY_NUMBER if bad else 1 for bad in is_bad],
        "home": [{"town": CANARY if bad else "other"} for bad in is_bad],
    }
    home = field("home", "object", properties=[field("town")], **secret)
    fields = [field("id", "integer", minimum=0), field("email", **secret), field("pay", "integer", **secret), home]
    return fields, {"path": parquet(f"{folder}/t.parquet", **columns)}


def sql_errors(folder, secret):
    rules = [
        own("condition", expression="CAST(email AS INTEGER) > 0"),
        own("condition", expression="json_extract('{}', '$' || email) IS NULL"),  # a binder's error, but on a value
        own("condition", expression="error('TimeoutError: ' || email) IS NULL"),
        query("SELECT count(*) FROM t WHERE strptime(email, '%Y') IS NULL"),
    ]
    return [field("email", **secret)], {"path": parquet(f"{folder}/t.parquet", email=[CANARY]), "quality": rules}


def sql_answer(folder, secret):
    path = parquet(f"{folder}/t.parquet", pay=[CANARY_NUMBER])
    rules = [query("SELECT max(pay) FROM t"), query("SELECT min(pay) FROM t", mustBeGreaterThan=0)]
    return [field("pay", "integer", **secret)], {"path": path, "quality": rules}


def text_that_is_not_utf8(folder, secret):
    return [field("email", minLength=2, **secret)], {"path": parquet(f"{folder}/t.parquet", email=NOT_UTF8)}


def text_that_only_a_profile_reads(folder, secret):
    return [ID, field("email", **secret)], {"path": parquet(f"{folder}/t.parquet", id=[1], email=NOT_UTF8)}


def damaged_partition(folder, secret):
    text(f"{folder}/lake/email={CANARY}/p.parquet", "PAR1 and no more")
    return [ID, field("email", **secret)], {"path": f"{folder}/lake"}


def vanished_partition(folder, secret):
    link = Path(f"{folder}/lake/email={CANARY}/p.parquet")
    link.parent.mkdir(parents=True)
    link.symlink_to("gone.parquet")
    return [ID, field("email", **secret)], {"path": f"{folder}/lake"}


def ragged_partition(folder, secret):
    text(f"{folder}/lake/email={CANARY}/p.csv", f'id,note\n1,a\n2,{CANARY},x\n3,"{CANARY}"x\n')
    return [ID, field("note"), field("email", **secret)], {"path": f"{folder}/lake/*/*.csv"}


def keys_of_an_object(folder, secret):
    path = text(f"{folder}/t.jsonl", json.dumps({"id": 1, "home": {"tweety": 1}}) + f'\n{{"{CANARY}\n')
    home = field("home", "object", properties=[field("zip", "integer")], **secret)
    return [ID, home], {"path": path, "table": {"customProperties": custom(undeclaredFields="fail")}}


def members_of_a_struct(folder, secret):
    path = parquet(f"{folder}/t.parquet", home=[{"tweety": 1}], work=[{"tweety": 1}])
    home = field("home", "object", properties=[field("zip", "integer")], **secret)
    return [home, field("work", "integer", **secret)], {"path": path}


def keys_in_place_of_columns(folder, secret):
    path = text(f"{folder}/t.jsonl", json.dumps({"id": 1, CANARY: 1}))
    return [ID, field("email", **secret)], {"path": path}


def first_row_as_names(folder, secret):
    return [ID, field("name", **secret)], {"path": parquet(f"{folder}/t.parquet", **{"7": [8], "Tweety": ["b"]})}


def values_of_an_enum(folder, secret):
    Path(folder).mkdir()
    with duckdb.connect(f"{folder}/t.duckdb") as database:
        database.execute(f"CREATE TABLE t AS SELECT 1 AS id, CAST('{CANARY}' AS ENUM('{CANARY}')) AS email")
    fields = [ID, field("email", None, physicalType="int", **secret)]
    return fields, {"path": f"{folder}/t.duckdb", "quality": [query("SELECT sum(email) FROM t")]}


def view_that_fails(folder, secret):
    Path(folder).mkdir()
    with duckdb.connect(f"{folder}/t.duckdb") as database:
        database.execute(f"CREATE TABLE r AS SELECT '{CANARY}' AS x; CREATE VIEW t AS SELECT x::INT AS pay FROM r")
    return [field("pay", "integer", **secret)], {"path": f"{folder}/t.duckdb"}


def damaged_spreadsheet(folder, secret):
    Path(folder).mkdir()
    parts = {
        "_rels/.rels": '<Relationships><Relationship Id="w" Target="xl/workbook.xml" Type="http://schemas.'
        'openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>',
        "xl/_rels/workbook.xml.rels": '<Relationships><Relationship Id="s" Target="worksheets/s.xml" Type="http://'
        'schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>',
        "xl/workbook.xml": '<workbook xmlns:r="r"><sheets><sheet name="t" sheetId="1" r:id="s"/></sheets></workbook>',
        "xl/worksheets/s.xml": f'<worksheet><sheetData><row><c r="A1" t="e"><v>{CANARY}</v></c></row></sheetData>'
        "</worksheet>",
    }
    with zipfile.ZipFile(f"{folder}/t.xlsx", "w") as workbook:
        for name, content in parts.items():
            workbook.writestr(name, content)
    return [field("email", **secret)], {"path": f"{folder}/t.xlsx"}


def damaged_delta_partition(folder, secret):
    from deltalake import write_deltalake

    write_deltalake(f"{folder}/t.delta", pa.table({"id": [1], "email": [CANARY]}), partition_by=["email"])
    next(Path(folder).glob("t.delta/email=*/*.parquet")).unlink()
    return [ID, field("email", **secret)], {"path": f"{folder}/t.delta"}


def orphan_of_a_classified_key(folder, secret):
    parquet(f"{folder}/u.parquet", email=["a"])
    parquet(f"{folder}/t.parquet", email=[CANARY])
    parent = {"name": "u", "properties": [field("email", **secret)]}
    options = {"path": f"{folder}/{{object}}.parquet", "tables": [parent]}
    return [field("email", relationships=[{"to": "u.email"}], ours={"drift": False})], options


def damaged_parent_in_another_contract(folder, secret):
    path = parquet(f"{folder}/u.parquet", email=NOT_UTF8)
    write_contract(field("email", **secret), file=f"{folder}/parent.yaml", path=path)
    child = field("email", relationships=[{"to": f"../{folder}/parent.yaml#t.email"}])
    return [child], {"path": parquet(f"{folder}/t.parquet", email=["a"])}


def damaged_json_document(folder, secret):
    return [field("email", **secret)], {"path": text(f"{folder}/t.json", f'[\n{{"email":\n"{CANARY}\\x"}}]')}


def damaged_avro(folder, secret):
    Path(folder).mkdir()
    schema = {"type": "record", "name": "t", "fields": [{"name": "email", "type": "string"}]}
    with Path(f"{folder}/t.avro").open("wb") as stream:
        fastavro.writer(stream, schema, [{"email": CANARY}])
    content = Path(f"{folder}/t.avro").read_bytes()
    Path(f"{folder}/t.avro").write_bytes(content.replace(b"@example", b"\xfcexample"))
    return [field("email", **secret)], {"path": f"{folder}/t.avro"}


def file_without_a_header(folder, secret):
    return [field("name", **secret), ID], {"path": text(f"{folder}/t.csv", "Tweety,1\nOther,2\n")}


# These show the value where the contract hides nothing, which proves that they would find a leak.
SHOWING = [
    row_rules,
    failures_in_one_segment,
    sql_errors,
    sql_answer,
    text_that_is_not_utf8,
    damaged_partition,
    vanished_partition,
    ragged_partition,
    keys_of_an_object,
    members_of_a_struct,
    keys_in_place_of_columns,
    first_row_as_names,
    values_of_an_enum,
    view_that_fails,
    damaged_delta_partition,
    orphan_of_a_classified_key,
    damaged_parent_in_another_contract,
]
FAULTS = [
    *SHOWING,
    text_that_only_a_profile_reads,
    damaged_spreadsheet,
    damaged_json_document,
    damaged_avro,
    file_without_a_header,
]


def plant(fault, privacy="open"):
    """Write a fault's data and a contract that is `open`, `classified` or `unsampled`, and return its path."""
    name = f"{privacy}_{fault.__name__}"
    fields, options = fault(name, {"classification": "restricted"} if privacy == "classified" else {})
    ours = {"alerting": {"samples": privacy != "unsampled"}}
    return write_contract(*fields, file=f"contracts/{name}.yaml", id=name, ours=ours, **options)
