import sys

import pytest

from contract_ops_tests.building import DAILY, field, text, write_contract

CONSUMED = {"consumers": [{"name": "report"}]}


def nulls(**limit):
    return {"metric": "nullValues", **limit}


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ([], {"team": {}}, "no owner"),
        ([], {"support": [{"channel": "list", "tool": "email"}]}, "no Slack channel"),
        ([], {"authoritativeDefinitions": []}, "no runbook"),
        ([], {"ours": {}}, "no consumer"),
        (
            [field("total")],
            {"ours": {"consumers": [{"name": "report", "uses": ["t.totl"]}]}},
            "did you mean 't.total'?",
        ),
        ([field("unitPrice", "number")], {}, "looks like money"),
        ([field("at", "timestamp")], {}, "add the 'window' property"),
        ([field("x", "integer", minimum=2, maximum=1)], {}, "contradict"),
        ([field("x", "integer", minimum=1, exclusiveMaximum=1)], {}, "contradict"),
        ([field("x", minLength=3, maxLength=2)], {}, "contradict"),
        ([field("x", enum=["a", "B"], pattern="^[a-z]$")], {}, "allows 'B'"),
        ([field("x", required=True, quality=[nulls(mustBeLessThan=5, unit="percent")])], {}, "is required"),
        ([field("x", quality=[nulls(mustBeLessThan=0)])], {}, "no data can meet"),
        (
            [],
            {"quality": [{"metric": "rowCount", "mustBeGreaterThan": 9}, {"metric": "rowCount", "mustBeLessThan": 10}]},
            "no data can meet",
        ),
        ([], {"quality": [{"type": "text"}]}, "t.text will be skipped"),
        ([field("x", format="telephone")], {}, "unknown format"),
        ([field("x", pattern="(")], {}, "cannot be measured"),
    ],
)
def test_a_weak_spot_warns_and_fails_only_when_strict(cli, fields, options, words):
    write_contract(*fields, **{"ours": CONSUMED} | options)
    finished = cli("lint", "c.yaml", "--format", "json")
    assert [(words in problem["message"], problem["severity"]) for problem in finished.records] == [(True, "warning")]
    assert (finished.code, cli("lint", "c.yaml", "--strict").code) == (0, 1)


@pytest.mark.parametrize(
    ("server", "is_advised"),
    [
        ({"type": "postgres", "host": "127.0.0.1", "port": 1, "database": "d", "schema": "s"}, False),
        ({"type": "custom", "format": "sqlite", "path": "t.db"}, False),
        ({"type": "duckdb", "database": "t.duckdb"}, True),
        ({"type": "local", "path": "t", "format": "delta"}, True),
        ({"type": "local", "path": "t", "format": "parquet"}, False),
        ({"type": "s3", "location": "s3://lake/t/*.csv"}, False),
        ({"type": "kafka", "host": "127.0.0.1:1"}, False),
    ],
)
def test_an_updated_column_is_advised_where_the_server_does_not_show_updates(cli, server, is_advised):
    def messages(window):
        fields = field("at", "timestamp"), field("changed", "timestamp")
        write_contract(*fields, servers=[{"server": "live", **server}], ours=CONSUMED | {"window": window})
        return [problem["message"] for problem in cli("lint", "c.yaml", "--format", "json").records]

    advice = (
        "the server 'live' does not show which rows of 't' were updated, so a bad update may go unseen for 7 d; "
        "add 'updatedColumn' to the 'window' property"
    )
    assert messages(DAILY) == ([advice] if is_advised else [])
    assert messages(DAILY | {"updatedColumn": "t.changed"}) == []


def test_a_server_that_nothing_can_read_is_named_with_the_remedy(cli, monkeypatch):
    def messages(**server):
        write_contract(
            field("x"), servers=[{"server": "live", "host": "127.0.0.1", "port": 1, **server}], ours=CONSUMED
        )
        return "".join(problem["message"] for problem in cli("lint", "c.yaml", "--format", "json").records)

    assert messages(type="mysql", database="d") == ""
    monkeypatch.setitem(sys.modules, "pymysql", None)
    assert "'live' cannot be read: MySQL needs the extra contract-ops[mysql]" in messages(type="mysql", database="d")
    assert "its SQLAlchemy URL in the setting database_urls" in messages(type="oracle", serviceName="s")
    monkeypatch.setenv("CONTRACT_OPS_DATABASE_URLS", '{"c/live": "oracle://monitor:hunter2@127.0.0.1:1"}')
    assert messages(type="oracle", serviceName="s") == ""


def test_a_sound_contract_is_silent_without_its_data(cli):
    sound = (
        field("price", "number", ours={"unit": "EUR"}, minimum=1, maximum=1),
        field("tax_rate", "number", required=True, quality=[nulls(mustBe=0)]),
    )
    finished = cli("lint", write_contract(*sound, ours=CONSUMED), "--strict")
    assert (finished.code, finished.out) == (0, "")


def test_a_contract_that_does_not_load_exits_2(cli):
    finished = cli("lint", text("c.yaml", "apiVersion: v3.1.0\nkind: DataContract\nid: c\nversion: '1'\nschemas: []"))
    assert (finished.code, finished.out) == (2, "c.yaml:5: error: unknown key 'schemas'; did you mean 'schema'?\n")
