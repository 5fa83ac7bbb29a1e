import json
from pathlib import Path

import pytest

from contract_ops.governance.column_usage import ColumnResolver, parse_statements
from contract_ops_tests.building import DAILY, DAY, NOW, contract, field, own, text, write_contract

FIELDS = [
    field("a"),
    field("b", physicalName="b_col"),
    field("c"),
    field("n", "object", properties=[field("x"), field("y")]),
]
ALL = "a b c n n.x n.y"


@pytest.mark.parametrize(
    ("query", "read", "critical"),
    [
        ("SELECT a FROM t WHERE B_COL > 1", "a b", "b"),
        ("SELECT q.a AS z FROM lake.sales.t AS q ORDER BY c", "a c", ""),
        ("SELECT * FROM t", ALL, ""),
        ("SELECT * EXCLUDE (n, c) FROM t", "a b", ""),
        ("SELECT count(*) FROM t", "", ""),
        ("SELECT u.* FROM t JOIN u USING (a)", "a", "a"),
        ("SELECT u.a, u.b FROM u JOIN t ON t.c = u.c", "c", "c"),
        ("SELECT a, b FROM u", "", ""),
        ("WITH t AS (SELECT a FROM u) SELECT a FROM t", "", ""),
        ("WITH s AS (SELECT * FROM t), r AS (SELECT a AS z, c FROM s) SELECT c FROM r WHERE z > 0", "a c", "a"),
        ("WITH s(p, q) AS (SELECT a, c FROM t) SELECT p FROM s GROUP BY q", "a c", "c"),
        ("SELECT z FROM u JOIN (SELECT a AS z, c FROM t) AS s ON s.z = u.z", "a c", "a"),
        ("SELECT 1 FROM u WHERE k IN (SELECT a FROM t)", "a", "a"),
        ("SELECT 1 FROM t WHERE EXISTS (SELECT * FROM u WHERE u.k = t.a AND c > 0)", "a", "a"),
        ("SELECT 1 FROM u WHERE EXISTS (SELECT * FROM t WHERE t.a = u.k)", "a", "a"),
        ("SELECT a, max(c) FROM t GROUP BY 1", "a c", "a"),
        ("SELECT a, max(c) FROM t GROUP BY ALL", "a c", "a"),
        ("SELECT upper(a) AS z, max(c) FROM t GROUP BY z HAVING min(b) > 1", "a b c", "a b"),
        ("SELECT k FROM (SELECT k FROM u UNION ALL SELECT a FROM t) AS s WHERE k > 0", "a", "a"),
        ("SELECT * FROM u UNION ALL SELECT * FROM t", ALL, ""),
        ("SELECT (SELECT max(a) FROM t) FROM u", "a", ""),
        ("SELECT n.x FROM t", "n n.x", ""),
        ("SELECT to_json(q) FROM t AS q", ALL, ""),
        ("CREATE TABLE m AS SELECT * FROM t", ALL, ""),
        ("INSERT INTO m SELECT a FROM t; SELECT c FROM t", "a c", ""),
        ("INSERT INTO t (a, c) SELECT a, c FROM u", "", ""),
        ("WITH RECURSIVE r AS (SELECT a FROM t UNION ALL SELECT a FROM r) SELECT a FROM r", "a", ""),
        ("SELECT s.a FROM t, LATERAL (SELECT t.c AS a) AS s", "c", ""),
    ],
)
def test_what_a_query_reads(query, read, critical):
    found = ColumnResolver(contract(*FIELDS)).analyze(query, parse_statements(query, "duckdb"))
    assert (
        found.is_understood,
        *(" ".join(sorted(path for _, path in names)) for names in (found.read, found.critical)),
    ) == (True, read, critical)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a FROM {{ ref('t') }} WHERE",
        "MERGE INTO u USING t ON u.k = t.a WHEN MATCHED THEN DELETE",
        "UPDATE u SET k = t.a FROM t",
        "CALL report('t', 'a')",
    ],
)
def test_what_is_not_understood_leaves_its_fields_unknown_or_read(query):
    found = ColumnResolver(contract(*FIELDS)).analyze(query, parse_statements(query, None))
    assert found.possibly_read | found.read == {("t", "a")}


def uses(cli, *arguments):
    (record,) = cli("audit", "c.yaml", "--format", "json", "--as-of", NOW.isoformat(), *arguments).records
    return {entry["field"]: entry["use"] for entry in record["fields"]}, record


def test_files_are_the_whole_of_use_and_money_is_critical(cli):
    fields = [
        field("cost", ours={"unit": "EUR"}),
        field("share", ours={"unit": "percent"}),
        field("idle", required=True),
        field("odd", required=True),
    ]
    write_contract(*fields, ours={"consumers": [{"name": "the-board", "uses": ["t.cost"]}]})
    text("models/the_board.sql", "SELECT cost, share FROM t")
    text("models/broken.sql", "SELECT odd FROM t WHERE (")
    found, record = uses(cli, "--queries", "models")
    assert found == {"cost": "critical", "share": "read", "idle": "unused", "odd": "unknown"}
    assert {(proposal["action"], proposal["field"], proposal["phase"]) for proposal in record["proposals"]} == {
        ("demote", "idle", 1),
        ("promote", "cost", 2),
    }
    assert ([finding["kind"] for finding in record["findings"]], record["unparsed"]) == (
        ["outdated_uses"],
        [{"query": "models/broken.sql", "runs": 1}],
    )


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize(("days", "old"), [(40, "unused"), (10, "read")])
def test_a_log_shows_a_field_unused_only_after_thirty_days(cli, name, days, old):
    write_contract(field("now"), field("old"), field("never"))
    runs = [
        (NOW - day * DAY, "someone", f"SELECT {'old' if day == days else 'now'} FROM t -- it's {day}\nLIMIT {day}")
        for day in range(days + 1)
    ]
    runs.append((NOW, "someone", "SELECT 'a secret' FROM WHERE"))
    lines = [
        json.dumps({"time": t.isoformat(), "user": u, "text": q}) if "json" in name else f'{t};{u};"{q}"'
        for t, u, q in runs
    ]
    text(name, "\n".join(["Start_Time;User_Name;Query_Text"] * ("csv" in name) + lines))
    found, record = uses(cli, "--queries", name)
    assert found == {"now": "read", "old": old, "never": "unused" if days > 30 else "unknown"}
    assert [finding["kind"] for finding in record["findings"]] == ["unregistered_reader", "no_consumer"]
    assert record["unparsed"] == [{"query": "SELECT FROM WHERE", "runs": 1}]


def test_without_queries_use_is_what_is_declared_and_nothing_is_proposed(cli):
    write_contract(field("a"), field("b", required=True), ours={"consumers": [{"name": "board", "uses": ["a"]}]})
    found, record = uses(cli)
    assert (found, record["proposals"], "too little history" in record["remarks"][0]) == (
        {"a": "read", "b": "unused"},
        [],
        True,
    )


def test_a_column_that_the_window_needs_is_not_proposed_for_removal(cli):
    fields = [field(name, "timestamp", required=True) for name in ("at", "changed", "idle")]
    write_contract(field("a"), *fields, ours={"window": DAILY | {"updatedColumn": "t.changed"}})
    _, record = uses(cli, "--queries", text("q.sql", "SELECT a FROM t"))
    assert [proposal["field"] for proposal in record["proposals"]] == ["idle"]


def test_queries_about_other_tables_show_nothing(cli):
    write_contract(field("a", required=True))
    assert uses(cli, "--queries", text("q.sql", "SELECT a FROM other"))[0] == {"a": "unknown"}


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--queries", "nowhere"], "holds no queries"),
        (["--queries", "log.csv"], "needs time, user and text"),
        (["--dialect", "snowflak"], "did you mean 'snowflake'?"),
    ],
)
def test_bad_input(cli, arguments, remedy):
    write_contract(field("a"))
    text("log.csv", "time,who\n2026-01-01,x\n")
    finished = cli("audit", "c.yaml", *arguments)
    assert (finished.code, remedy in finished.err) == (2, True)


def test_the_gate_counts_an_observed_reader_as_a_consumer(store, cli):
    registered = {"consumers": [{"name": "board", "uses": ["a"]}]}
    write_contract(field("a"), field("b"), ours=registered)
    write_contract(field("a"), file="new.yaml", version="2.0.0", ours=registered)
    cli("audit", "c.yaml", "--queries", text("export.sql", "SELECT b FROM t"), "--store", store)
    informed = cli("gate", "c.yaml", "new.yaml", "--store", store, "--format", "json")
    assert (cli("gate", "c.yaml", "new.yaml").code, informed.code, informed.records[0]["changes"][0]["consumers"]) == (
        0,
        1,
        ["export"],
    )


@pytest.mark.parametrize(
    ("dialect", "query", "read"),
    [
        ("bigquery", "SELECT i.k FROM `p.d.t`, UNNEST(a) i", "a"),
        ("bigquery", "SELECT a FROM `p.d.t_*`", "a"),
        ("bigquery", "SELECT q.n.* FROM t q", "n n.x n.y"),
        ("spark", "SELECT e.k FROM t LATERAL VIEW explode(a) v AS e", "a"),
        ("snowflake", "SELECT f.value FROM t, LATERAL FLATTEN(input => a) f", "a"),
        ("snowflake", "WITH s AS (SELECT * RENAME (a AS z) FROM t) SELECT z FROM s", "a"),
        ("snowflake", "WITH s AS (SELECT * REPLACE (a + 1 AS c) FROM t) SELECT c FROM s", "a c"),
        ("snowflake", "SELECT hash(*) FROM t", ALL),
        ("snowflake", "CREATE TABLE m CLONE t", ALL),
        ("snowflake", "COPY INTO @stage FROM t", ALL),
        ("postgres", "WITH S AS (SELECT * FROM t) SELECT a FROM s", "a"),
        ("postgres", "COPY t TO STDOUT", ALL),
        ("postgres", "COPY t FROM STDIN", ""),
        ("postgres", "CREATE VIEW v AS (SELECT * FROM t)", ALL),
        ("postgres", "SELECT row_to_json(t.*) FROM t", ALL),
        ("postgres", "SELECT k FROM u NATURAL JOIN t", ALL),
        ("postgres", "SELECT z FROM t AS q(z)", ALL),
        ("postgres", "WITH s(p, q) AS (SELECT * FROM t) SELECT q FROM s", ALL),
        ("postgres", "SELECT count(*) FROM (SELECT DISTINCT * FROM t) s", ALL),
        ("postgres", "SELECT k FROM (SELECT k FROM u UNION ALL SELECT * FROM t) s", ALL),
        ("postgres", "SELECT 1 FROM u WHERE (k, l) IN (SELECT * FROM t)", ALL),
        ("postgres", "WITH s AS (SELECT * FROM t) UPDATE m SET k = s.a FROM s", ALL),
        ("duckdb", "SELECT a FROM read_parquet('lake/t/*.parquet')", "a"),
        ("duckdb", "SELECT a FROM 'lake/t.parquet'", "a"),
        ("duckdb", "SELECT a FROM 'lake/u.parquet'", ""),
    ],
)
def test_reads_that_no_plain_select_list_shows(dialect, query, read):
    found = ColumnResolver(contract(*FIELDS)).analyze(query, parse_statements(query, dialect))
    assert (" ".join(sorted(path for _, path in found.read)), found.possibly_read) == (read, set())


@pytest.mark.parametrize(
    ("query", "doubted"),
    [
        ("SELECT COLUMNS('a|c') FROM t", ALL),
        ("SELECT {{ dbt_utils.star(ref('t')) }} FROM t", ALL),
        ("SELECT (SELECT max(k) FROM u WHERE u.k < c) FROM t", "c"),
        ("SELECT 1 FROM t WHERE 1 IN (SELECT c FROM u)", ""),
        ("UPDATE t SET a = 1 WHERE c = 1", "c"),
    ],
)
def test_a_read_that_cannot_be_told_is_doubted(query, doubted):
    found = ColumnResolver(contract(*FIELDS)).analyze(query, parse_statements(query, "duckdb"))
    assert " ".join(sorted(path for _, path in found.possibly_read)) == doubted


def test_a_namesake_in_another_schema_is_no_use():
    resolver = ColumnResolver(contract(*FIELDS, table={"physicalName": "sales.t"}))
    query = "SELECT a FROM sales.t; SELECT c FROM other.t"
    assert resolver.analyze(query, parse_statements(query, None)).read == {("t", "a")}


def test_queries_of_one_shape_are_kept_apart_where_their_literals_name_the_table(cli):
    write_contract(field("a"), field("b"), field("c"))
    runs = ["SELECT a FROM 'other.csv'", "SELECT a FROM 't.csv'", "SELECT b c FROM t", "SELECT b, c FROM t"]
    lines = [json.dumps({"time": "2026-01-01", "user": "u", "text": query}) for query in runs]
    text("logs/more.log", "SELECT 1")
    found, record = uses(cli, "--queries", Path(text("logs/log.jsonl", "\n".join(lines))).parent)
    assert set(found.values()) == {"read"}
    assert all(words in " ".join(record["remarks"]) for words in ("logs/more.log", "ends on 2026-01-01"))


def test_a_reader_is_not_forgotten_when_its_query_stops_parsing(cli):
    registered = {"consumers": [{"name": "board", "uses": ["a"]}]}
    write_contract(field("a"), field("b"), ours=registered)
    write_contract(field("a"), file="new.yaml", version="2.0.0", ours=registered)
    text("models/board.sql", "SELECT a FROM t")
    for query, code in (("SELECT b FROM t", 1), ("SELECT b FROM t WHERE (", 1), ("SELECT 1", 0)):
        text("models/export.sql", query)
        cli("audit", "c.yaml", "--queries", "models", "--store", "h.duckdb")
        assert cli("gate", "c.yaml", "new.yaml", "--store", "h.duckdb").code == code


def test_a_field_that_a_rule_names_is_not_removed_from_under_it(cli):
    gone = field("b", ours={"lifecycle": {"deprecatedOn": "2025-01-01", "sunsetOn": "2025-06-01"}})
    write_contract(field("a"), gone, quality=[own("condition", expression="a <> b")])
    (proposal,) = uses(cli, "--queries", text("q.sql", "SELECT a FROM t"))[1]["proposals"]
    assert (proposal["change"], proposal["phase"]) == ("remove it, with the condition rule", 2)


SHARING = """\
apiVersion: v3.2.0
kind: DataContract
id: c
version: 1.0.0
status: active
schema:
  - name: t
    properties:
      - name: a
        logicalType: string
        enum: [{value: NO}, {value: 012}]
      - &idle
        name: idle
        logicalType: string
        required: true
"""


@pytest.mark.parametrize(("more", "code"), [("", 0), ("      - <<: *idle\n        name: b\n", 2)])
def test_writing_changes_only_what_is_proposed(cli, more, code):
    text("c.yaml", SHARING + more)
    assert cli("audit", "c.yaml", "--queries", text("q.sql", "SELECT a, b FROM t"), "--write").code == code
    written = Path("c.yaml").read_text()
    assert ("enum: [{value: NO}, {value: 012}]" in written, "required: false" in written) == (True, code == 0)


def test_a_contract_in_json_is_written_as_json(cli):
    write_contract(field("a"), field("idle", required=True), file="c.odcs.json")
    cli("audit", "c.odcs.json", "--queries", text("q.sql", "SELECT a FROM t"), "--write")
    assert json.loads(Path("c.odcs.json").read_text())["schema"][0]["properties"][1]["required"] is False


def test_a_name_is_the_same_however_its_accents_or_its_readers_capitals_are_stored(cli):
    write_contract(field("größe"))
    runs = [("board", "SELECT gro\u0308ße FROM t"), (" BOARD", "SELECT gro\u0308ße FROM t WHERE 1")]
    lines = [json.dumps({"time": NOW.isoformat(), "user": user, "text": query}) for user, query in runs]
    found, record = uses(cli, "--queries", text("log.jsonl", "\n".join(lines)))
    assert (found, [finding["kind"] for finding in record["findings"]].count("unregistered_reader")) == (
        {"größe": "read"},
        1,
    )
