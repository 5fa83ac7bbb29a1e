import subprocess
import sys
from pathlib import Path

import pytest

from contract_ops_tests.building import DAILY, NOW, RUNBOOK, field, parquet, text, write_contract

X = field("x", "integer", minimum=0)


def test_the_json_of_a_report(cli):
    write_contract(field("at", "timestamp"), X, ours={"window": DAILY})
    parquet(at=[NOW.replace(day=1)] * 2, x=[-3, 1])
    (report,) = cli("check", "c.yaml", "--as-of", "2026-03-02T07:00:00+01:00", "--format", "json").records
    results = report.pop("results")
    window = {"start": "2026-03-01T00:00:00Z", "end": "2026-03-02T00:00:00Z"}
    assert report == {
        "contract": "c",
        "version": "1.0.0",
        "server": "lake",
        "as_of": "2026-03-02T06:00:00Z",
        "status": "fail",
        "window": window,
        "covers": {"start": None, "end": "2026-03-02T06:00:00Z"},
        "unchecked": [],
    }
    assert [result for result in results if result["status"] == "fail"] == [
        {
            "id": "t.x.minimum",
            "object": "t",
            "field": "x",
            "rule": "minimum",
            "status": "fail",
            "severity": "error",
            "value": 1,
            "rows": 2,
            "message": "1 of 2 rows are below 0",
            "expected": "at least 0",
            "runbook": RUNBOOK,
            "samples": [{"place": "t.parquet row 1", "values": {"x": "-3"}, "key": {}}],
        }
    ]


def test_check_prints_failures_first_and_stores_nothing(cli):
    write_contract(X, quality=[{"type": "text"}])
    parquet(x=[-3, 1])
    words = " ".join(cli("check", "c.yaml").out.split())
    assert "FAIL t.x.minimum expected at least 0 found 1 of 2 rows are below 0 rows t.parquet row 1: x = '-3'" in words
    assert words.index("t.x.minimum") < words.index("SKIP") < words.index("1 failed")
    assert not Path(".contract-ops").exists()


@pytest.mark.parametrize("command", ["check", "run"])
def test_exit_codes_and_that_two_wins(cli, command):
    write_contract(X, file="contracts/c.yaml")
    codes = [cli(command).code]
    for columns in ({"x": [1]}, {"x": [1], "undeclared": [1]}, {"x": [-1]}):
        parquet(**columns)
        codes.append(cli(command).code)
    text("contracts/broken.yaml", "id: [")
    finished = cli(command, "--format", "json")
    assert [*codes, finished.code] == [2, 0, 0, 1, 2]
    assert ("broken.yaml:" in finished.err, len(finished.records)) == (True, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check"], "name a contract file"),
        (["check", "nowhere.yaml"], "nowhere.yaml: cannot be read"),
        (["check", "c.yaml", "--as-of", "noon"], "not a time"),
        (["check", "c.yaml", "--object", "u"], "no object is named 'u'"),
        (["check", "c.yaml", "--format", "xml"], "xml"),
        (["status"], "there is no history"),
        (["history", "c"], "there is no history"),
        (["run", "c.yaml", "--store", "mysql://me:hunter2@127.0.0.1/db"], "begins postgresql://"),
        (["import", "c.yaml"], "ODCS already"),
    ],
)
def test_a_users_mistake_exits_2_with_its_remedy(cli, arguments, words):
    write_contract(X)
    finished = cli(*arguments)
    assert (finished.code, finished.out, words in finished.err, "hunter2" in finished.err) == (2, "", True, False)


def test_status_and_history_read_the_store_and_exit_0(store, cli):
    write_contract(X)
    for hour, value in enumerate([1, -1]):
        parquet(x=[value])
        cli("run", "c.yaml", "--as-of", f"2026-03-02T0{hour}:00")
    assert [report["status"] for report in cli("history", "c", "--format", "json").records] == ["pass", "fail"]
    assert [
        report["status"] for report in cli("status", "--as-of", "2026-03-02T00:30", "--format", "json").records
    ] == ["pass"]
    for finished in (cli("status"), cli("history", "c", "--last", "1")):
        assert (finished.code, "1 of 1 rows are below 0" in finished.out, "PASS" in finished.out) == (0, True, False)
    assert "did you mean 'c'" in cli("history", "cc").err


def test_settings_come_from_flags_then_variables_then_the_file(cli, monkeypatch):
    write_contract(X)
    text("contract-ops.toml", 'store = "file.duckdb"')
    cli("run", "c.yaml")
    monkeypatch.setenv("CONTRACT_OPS_STORE", "variable.duckdb")
    cli("run", "c.yaml")
    cli("run", "c.yaml", "--store", "flag.duckdb")
    assert {path.stem for path in Path().glob("*.duckdb")} == {"file", "variable", "flag"}
    text("contract-ops.toml", 'stor = "x"')
    assert "did you mean 'store'" in cli("status").err


def test_check_does_not_import_what_it_does_not_need():
    write_contract(X)
    parquet(x=[1])
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "contract_ops", "check", "c.yaml"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"dagster", "pandas", "scipy", "slack_sdk"}


def test_every_reader_of_the_history_takes_its_server_from_the_settings(cli, monkeypatch):
    write_contract(X)
    parquet(x=[-1])
    cli("run", "c.yaml")
    monkeypatch.setenv("CONTRACT_OPS_SERVER", "other")
    for command in (["history"], ["ack"], ["accept"], ["mute", "--for", "1h", "--reason", "why"]):
        assert "no history on the server 'other'" in cli(*command, "c").err
