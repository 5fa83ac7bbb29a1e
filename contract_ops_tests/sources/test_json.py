"""JSON as lines, as an array and as one object."""

import gzip
import json
from pathlib import Path

import duckdb
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from contract_ops.common.errors import SourceError
from contract_ops.contracts.model import ReaderOptions
from contract_ops.sources.context import SourceContext
from contract_ops.sources.files import json_records
from contract_ops.sources.files.json import read_json
from contract_ops.sources.files.text import MAX_LINE_CHARACTERS
from contract_ops.sources.model import Source, SourceFile
from contract_ops_tests.building import check, field, result, text
from contract_ops_tests.sources.reading import FIELDS, NAMES, ROWS, assert_reads, error_message, malformed_lines

N = field("n", "integer")
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


def dumped(value, **options):
    return json.dumps(value, default=lambda v: v.isoformat() if hasattr(v, "year") else float(v), **options)


LINES = [dumped(record, ensure_ascii=False) for record in RECORDS]
CLEAN = "\n".join(LINES) + "\n"
FORMS = {
    "lines": CLEAN,
    "crlf and empty lines": "\r\n  " + "\r\n\r\n".join(LINES),
    "absent keys": "\n".join([*LINES[:2], '{"id": 3}']),
    "array": dumped(RECORDS),
    "indented array": dumped(RECORDS, indent=2),
    "array of a record a line": "[\n" + ",\n".join(LINES) + "\n]",
    "array with leading commas": "[\n" + "\n,\n".join(LINES) + "\n]",
    "indented objects": "\n".join(dumped(record, indent=1) for record in RECORDS),
    "objects on one line": "".join(LINES),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    content = FORMS[form]
    Path("t.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_reads(ROWS, *FIELDS, path="t.json")


@pytest.mark.parametrize(
    ("content", "values", "lines"),
    [
        ("", [], []),
        ("[ ]", [], []),
        ('{"n": 1}', [1], []),
        ('{\n"n": 1\n}', [1], []),
        ('{}\n{\n"n": 1\n}\n{}', [None, 1, None], []),
        ('{"n": 1,\n{"n": 2}\n', [2], [1]),
        ('{\n{"n": 2}\n{"n": 3}\n', [2, 3], [1]),
        ('[INFO] start\n{"n": 2}\n{"n": 3}\n', [2, 3], [1]),
        ('n": 1}\n{"n": 2}\n', [2], [1]),
        ('{"n": 1}\n{"n": 2},\n{"n": 3}\n', [1, 3], [2]),
        ('{"n": 1}\n\n{"n": 2', [1], [3]),
        ('{"n": 1}\n[1]\nnull\n', [1], [2, 3]),
        ('[\n{"n": 1},\n2\n]', [1], [3]),
        ('{"n": 1}\n{"n": 2}\n{"n": 3, }\n{"n": [4,]}\n', [1, 2], [3, 4]),
        ('{"n": 1}\n{"n": 2, "n": 3}\n', [1], [2]),
    ],
)
def test_no_record_vanishes(content, values, lines):
    report = assert_reads([(n,) for n in values], N, path=text("t.json", content), malformed=len(lines))
    assert malformed_lines(report) == lines


@pytest.mark.parametrize(
    "content", ["[", '[{"n": 1}', '[\n{"n": 1},\n{"n": 2}\n', '[{"n": 1},]', '{\n"n": 1', '{"n": 1', '[{"n": 1}] x']
)
def test_a_document_that_was_cut_short_is_an_error(content):
    assert "is not valid JSON (line" in error_message(N, path=text("t.json", content))


def test_the_limits(monkeypatch):
    line = json.dumps({"n": "x" * MAX_LINE_CHARACTERS})
    assert "line 1 is past the limit" in error_message(N, path=text("t.json", line))
    assert "line 2 is past the limit" in error_message(N, path=text("t.json", "{}\n" + line))
    assert "nests too deeply" in error_message(N, path=text("t.json", "[" * 200_000))
    assert "different keys" in error_message(
        N, path=text("t.json", json.dumps(dict.fromkeys(range(json_records.MAX_KEYS + 1))))
    )
    monkeypatch.setattr(json_records, "MAX_DOCUMENT_CHARACTERS", 5)
    assert "write JSON Lines" in error_message(N, path=text("t.json", '[{"n": 1}]'))


def test_too_many_keys_are_refused_late_in_a_file_too():
    many = json.dumps(dict.fromkeys(range(json_records.MAX_KEYS + 1)))
    assert "different keys" in error_message(N, path=text("t.json", json.dumps({"n": "x" * 1_000_000}) + "\n" + many))


def test_a_key_that_first_comes_late_is_seen():
    path = text("t.jsonl", "{}\n" * 30_000 + '{"n": -1}\n')
    found = result(check(field("n", "integer", minimum=0), path=path), "minimum")
    assert [sample.place for sample in found.samples] == ["t.jsonl line 30001"]


@pytest.fixture(scope="module")
def read():
    """A file's records, and how many were malformed."""

    def records_of(content):
        source = Source(context, "t.json", ReaderOptions(), ("n",))
        read_json(source, [SourceFile(Path(text("t.json", content)).absolute(), "t.json")])
        rows = context.connection.sql(f"SELECT c2 FROM {source.parts[0].relation} ORDER BY rowid").fetchall()
        return [json.loads(record) for (record,) in rows], source.malformed_count

    with SourceContext(duckdb.connect(), timeout=1) as context:
        yield records_of


TEXTS = st.text('n,]}{["\\ \n\u2028é', max_size=3)
VALUES = st.recursive(
    st.none() | st.integers(0, 9) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)
OBJECTS = st.lists(st.dictionaries(TEXTS, VALUES, max_size=2), max_size=4)
LAYOUTS = st.sampled_from(
    [
        lambda records: "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
        lambda records: "\r\n".join(json.dumps(record, indent=1) for record in records),
        lambda records: "[\n" + ",\n".join(map(json.dumps, records)) + "\n]",
        lambda records: json.dumps(records, indent=0),
        json.dumps,
    ]
)


@given(OBJECTS, LAYOUTS)
@example([{"n": '",]'}], json.dumps)
def test_any_layout_gives_the_records_that_were_written(read, records, layout):
    assume(all("n" in record or '"n"' not in json.dumps(record).lower() for record in records))  # no wrappers
    assert read(layout(records)) == (records, 0)


@given(OBJECTS, LAYOUTS, st.integers(0, 200), st.integers(0, 2), st.sampled_from(["", *',"{}[]\n\\\0']))
def test_damage_is_reported_or_leaves_valid_json(read, records, layout, at, dropped, added):
    content = layout(records)
    at %= len(content) + 1
    content = content[:at] + added + content[at + dropped :]
    try:
        found, malformed = read(content)
    except SourceError:
        return
    if not malformed:
        rest, values = content.strip(), []
        while rest:
            value, end = json.JSONDecoder().raw_decode(rest)
            values, rest = [*values, *(value if isinstance(value, list) else [value])], rest[end:].strip()
        assert found == values
