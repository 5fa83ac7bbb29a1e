"""Contracts come from many teams, and data from anywhere."""

import json
import zlib
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest

import contract_ops
from contract_ops.reporting.markdown import check_description
from contract_ops_tests.building import (
    NOW,
    check,
    contract,
    failures,
    field,
    own,
    parquet,
    query,
    result,
    text,
    write_contract,
)
from contract_ops_tests.slack_server import TOKEN, WEBHOOK_PATH


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT count(*) FROM read_csv('private.csv')",
        "SELECT count(*) FROM 'private.csv'",
        "SELECT count(*) FROM glob('*')",
        "SELECT count(*) FROM query('FROM t')",
        "SELECT count(*) FROM duckdb_settings()",
        "SELECT count(*) FROM information_schema.tables",
        "WITH duckdb_views AS (FROM duckdb_views) SELECT count(*) FROM duckdb_views",
        """SELECT (WITH "private.csv" AS (SELECT 1) SELECT 1) + count(*) FROM "private.csv" """,
        "SELECT count(*) FROM (DESCRIBE t)",
        "SELECT length(current_setting('temp_directory'))",
        "COPY t TO 't.parquet'",
        "SELECT 0; COPY t TO 'out.csv'",
        "CREATE TABLE u AS SELECT 0",
        "ATTACH 'out.db'",
        "SET enable_external_access = true",
        "SELECT length('${HOME}')",
    ],
)
def test_a_contracts_sql_reaches_nothing_but_its_objects(statement):
    text("private.csv", "a\n1\n")
    data = Path(parquet(x=["a"])).read_bytes()
    assert result(check(field("x"), quality=[query(statement, mustBeGreaterOrEqualTo=0)]), "sql").status == "error"
    assert ({path.name for path in Path().iterdir()}, Path("t.parquet").read_bytes()) == (
        {"private.csv", "t.parquet", "c.yaml"},
        data,
    )


@pytest.mark.parametrize(
    "expression",
    [
        "(SELECT count(*) FROM 'private.csv') > 0",
        "true) OR (true",
        "true FROM t",
        "true; SELECT 1",
        "true, false",
        "count(*) > 0",
    ],
)
def test_a_condition_is_one_expression_about_one_row(expression):
    assert (
        result(
            check(field("x"), quality=[own("condition", expression=expression)], data={"x": ["a"]}), "condition"
        ).status
        == "error"
    )


def test_sql_may_join_the_contracts_objects_and_read_undeclared_columns(monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_VAR_FLOOR", "1")
    parquet(x=["a", "b"], extra=[1, 2])
    parquet("u.parquet", x=["a"])
    joined = (
        "WITH mine AS (FROM ${table} WHERE extra > ${FLOOR}) SELECT count(*) FROM mine ANTI JOIN u USING (x); -- done"
    )
    report = check(
        field("x"), quality=[query(joined)], tables=[{"name": "u", "properties": [field("x")]}], path="{model}.parquet"
    )
    assert failures(report) == {"sql": 1, "undeclared": 1}


def test_sql_has_a_time_limit(monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_SQL_TIMEOUT", "0.3")
    endless = query("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r")
    report = check(field("x", required=True), quality=[endless], data={"x": [None]})
    assert ("time limit" in result(report, "sql").message, result(report, "required").status) == (True, "fail")


def test_now_is_the_time_that_is_evaluated():
    rules = [
        own("condition", expression="\"at\" > NOW() - INTERVAL 1 HOUR AND 'now()' <> ''"),
        query("SELECT day(current_date)", mustBe=2),
    ]
    assert failures(check(field("at", "timestamp"), quality=rules, data={"at": [NOW]})) == {}


@pytest.mark.parametrize(
    "an_hour_ago",
    [
        "ago(INTERVAL 1 HOUR)",
        "AGO ('1 hour')",
        "ago(to_minutes(30) + to_minutes(length(')') * 30) /* ) */)",
        "ago(now() - ago('1 hour'))",
    ],
)
def test_ago_counts_back_from_the_time_that_is_evaluated(an_hour_ago):
    rules = [
        own("condition", expression=f"\"at\" >= {an_hour_ago} AND 'ago(' <> ''"),
        query(f'SELECT count(*) FROM t WHERE "at" < {an_hour_ago}', mustBe=0),
    ]
    times = [NOW - timedelta(minutes=minutes) for minutes in (0, 60, 61)]
    assert failures(check(field("at", "timestamp"), quality=rules, data={"at": times})) == {"condition": 1, "sql": 1}


def test_lint_runs_no_sql(cli):
    write_contract(field("x"), quality=[query("COPY (SELECT 1) TO 'out.csv'")])
    assert (cli("lint", "c.yaml").code, Path("out.csv").exists()) == (0, False)


def test_classified_values_appear_nowhere(cli, slack):
    parquet(
        email=["hidden-one", "hidden-one", "Hidden-Two"],
        pay=[987654, 987654, -135792],
        home=[{"street": "hidden-road"}] * 3,
        note=["bystander"] * 3,
    )
    secret = {"classification": "confidential"}
    rules = [
        own("condition", expression="CAST(email AS INTEGER) > 0"),
        query("SELECT CAST(min(email) AS INTEGER) FROM t"),
    ]
    write_contract(
        field("email", format="email", enum=["hidden-two"], unique=True, primaryKey=True, quality=rules, **secret),
        field("pay", "integer", minimum=0, **secret),
        field("home", "object", maxProperties=0, properties=[field("street", maxLength=1, **secret)]),
        field("note"),
        quality=[own("condition", expression="pay < 0 AND email = ''")],
        table={"customProperties": [{"property": "drift", "value": {"segmentBy": "email"}}]},
    )
    outputs = [cli(command, "c.yaml", "--format", form) for command in ("check", "run") for form in ("table", "json")]
    with duckdb.connect(".contract-ops/history.duckdb") as store:
        stored = [store.execute(f"FROM {table}").fetchall() for table in ("verdicts", "outbox", "incidents")]
        profiles = [zlib.decompress(body).decode() for (body,) in store.execute("SELECT body FROM profiles").fetchall()]
    shown = repr([outputs, [message.text for message in slack.messages], stored]).lower()
    assert slack.messages
    assert json.loads(profiles[0])["fields"]["pay"]["count"] == 3
    for value in ("hidden", "987654", "135792"):
        assert value not in shown + profiles[0].lower()
    assert "bystander" not in shown


def test_a_servers_variables_are_filled_in_but_credentials_are_not(monkeypatch):
    parquet("lake/t.parquet", x=["a"])
    monkeypatch.setenv("LAKE", "lake")
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-secret")
    assert check(field("x"), path="${LAKE}/${NAME:-t}.parquet").status == "pass"
    found = result(contract_ops.check(contract(field("x"), path="${SLACK_BOT_TOKEN}.parquet")), "source")
    assert (found.status, "xoxb" in found.message) == ("error", False)


def test_text_stays_text_in_a_terminal(cli):
    parquet(x=["\x1b[2J[bold]x[/bold]\u202e"])
    write_contract(field("x", enum=["a"]))
    out = cli("check", "c.yaml").out
    assert "\\x1b[2J[bold]x[/bold]\\u202e" in out
    assert "\x1b" not in out


def test_a_file_without_its_header_shows_no_classified_value():
    path = text("t.csv", "hidden-one,1\nhidden-two,2\n")
    report = check(field("email", classification="confidential"), field("n", "integer"), data=path)
    assert (report.status, "hidden" in repr(report)) == ("error", False)


def test_a_partitions_folder_shows_no_classified_value():
    parquet("lake/shop=7/email=hidden/p.parquet", n=[-1])
    fields = field("email", classification="confidential"), field("shop"), field("n", "integer", minimum=0)
    found = result(check(*fields, path="lake"), "minimum")
    assert [sample.place for sample in found.samples] == ["shop=7/email=*/p.parquet row 1"]


def test_no_url_in_a_contract_is_fetched(cli, slack):
    url = slack.api_url + "other.yaml"
    links = [{"type": "businessDefinition", "url": url}]
    write_contract(field("x", relationships=[{"to": f"{url}#u.x"}], authoritativeDefinitions=links))
    parquet(x=["a"])
    assert "not fetched" in cli("lint", "c.yaml").out
    assert (cli("check", "c.yaml").code, slack.calls) == (0, [])


def test_text_stays_text_in_slack_and_markdown(slack):
    markup = "<!channel> [a](https://example.com) <b>|"
    monitor = contract_ops.Monitor(contract(field(markup, enum=[markup]), team={"name": markup}), ":memory:")
    report = monitor.run(parquet(**{markup: [markup.upper()]}), as_of=NOW)
    (message,) = slack.messages
    parts = [
        p for b in message.payload["blocks"] for p in (b.get("text"), *b.get("fields", ()), *b.get("elements", ()))
    ]
    parsed = " ".join([message.payload["text"], *(p["text"] for p in parts if p and p["type"] == "mrkdwn")]).lower()
    assert ("&lt;!channel&gt;" in parsed, "<!channel>" in parsed) == (True, False)
    page = check_description(report.results, {}, "").lower()
    assert (r"\<b\>\|" in page, "<b>" in page, "](https://example.com" in page) == (True, False, False)


@pytest.mark.parametrize("error", [500, "drop", "invalid_auth"])
@pytest.mark.parametrize("by_webhook", [False, True])
def test_slacks_credentials_reach_no_log_and_no_history(cli, slack, caplog, monkeypatch, by_webhook, error):
    if by_webhook:
        monkeypatch.delenv("SLACK_BOT_TOKEN")
        monkeypatch.setenv("SLACK_WEBHOOK_URL", slack.webhook_url)
    slack.script = [error]
    parquet(x=["b"])
    finished = cli("run", write_contract(field("x", enum=["a"])))
    with duckdb.connect(".contract-ops/history.duckdb") as store:
        stored = [store.table(table).fetchall() for (table,) in store.execute("SHOW TABLES").fetchall()]
    shown = repr([finished, caplog.text, stored])
    assert (bool(slack.calls), TOKEN in shown, WEBHOOK_PATH in shown) == (True, False, False)


def test_an_undeclared_partition_shows_only_a_date():
    parquet("lake/dt=2026-03-01/mail=hidden/p.parquet", n=[-1])
    report = check(field("email", classification="confidential"), field("n", "integer", minimum=0), path="lake")
    assert [sample.place for sample in result(report, "minimum").samples] == ["dt=2026-03-01/mail=*/p.parquet row 1"]


@pytest.mark.parametrize("record", ['{"hidden": 1}', '{"hidden": 1, "hidden": 2}'])
def test_the_keys_of_a_record_with_no_declared_key_are_not_shown(record):
    path = text("t.jsonl", f'{{"email": "a", "note": 1}}\n{record}')
    report = check(field("email", classification="confidential"), data=path)
    assert ("note" in result(report, "undeclared").message, "hidden" in repr(report)) == (True, False)
