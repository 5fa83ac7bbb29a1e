import difflib
from pathlib import Path

import pandas as pd
import pytest

import contract_ops
from contract_ops.orchestration import build_definitions
from contract_ops_tests.alerts.timeline import NO_DRIFT
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, field, latency, text, write_contract

AT = field("at", "timestamp", required=True)
AS_OF = ("--as-of", NOW.isoformat())


def complete(most):
    return field("x", "integer", quality=[{"metric": "nullValues", "unit": "percent", "mustBeLessOrEqualTo": most}])


def deliver(nulls, days=20, **more):
    """A hundred rows a day. `nulls` takes the days before now."""
    rows = [
        (MIDNIGHT - back * DAY + HOUR, None if n < nulls(back) else n)
        for back in range(1, days + 1)
        for n in range(100)
    ]
    pd.DataFrame(rows, columns=["at", "x"]).astype({"x": "Int64"}).assign(**more).to_parquet("t.parquet")


def audited(cli, *arguments):
    cli("run", "c.yaml", *AS_OF)
    (record,) = cli("audit", "c.yaml", "--format", "json", *AS_OF, *arguments).records
    return [(p["action"], p["field"], p["change"]) for p in record["proposals"]], record


@pytest.mark.parametrize(
    ("x", "nulls", "days", "expected"),
    [
        (complete(0.01), lambda _: 40, 20, [("relax", "x", "allow 44% of rows")]),
        (field("x", "integer", required=True), lambda _: 40, 20, [("relax", "x", "allow 44% of rows")]),
        (complete(1), lambda _: 3, 20, [("relax", "x", "allow 3.3% of rows")]),  # a small gap, but it always fails
        (complete(0.01), lambda _: 100, 20, [("demote", "x", "make it a warning")]),
        (complete(0.01), lambda _: 40, 6, []),
        (complete(1), lambda back: 90 * (back in (9, 10, 11)), 20, []),  # an incident that is over
        (complete(50), lambda _: 2, 20, [("tighten", "x", "allow 4% of rows")]),
        (complete(50), lambda _: 2, 6, []),
        (complete(50), lambda back: 30 if back == 3 else 2, 20, []),
    ],
)
def test_limits_are_compared_with_what_is_delivered(cli, x, nulls, days, expected):
    write_contract(AT, x, table=NO_DRIFT, ours={"window": DAILY})
    deliver(nulls, days)
    assert audited(cli)[0] == expected


def test_a_rule_that_was_met_until_it_broke_is_not_to_be_renegotiated(cli):
    write_contract(AT, complete(1), table=NO_DRIFT, ours={"window": DAILY})
    deliver(lambda back: 40 * (back <= 12))
    proposals, record = audited(cli)
    assert (
        proposals,
        "since 2026-02-18" in record["findings"][0]["message"],
        "not the cure" in record["findings"][0]["message"],
    ) == ([], True, True)


def test_a_rule_that_is_always_muted_is_a_zombie(cli):
    write_contract(AT, complete(1), table=NO_DRIFT, ours={"window": DAILY})
    deliver(lambda back: 9 * (back % 3 == 0))
    assert audited(cli)[0] == []
    cli(
        "mute",
        "c",
        "--for",
        "P90D",
        "--reason",
        "noise",
        "--rule",
        "t.x.nullValues",
        "--as-of",
        (NOW - 30 * DAY).isoformat(),
    )
    assert audited(cli)[0] == [("relax", "x", "allow 9.9% of rows")]


def test_freshness_and_volume_are_relaxed_to_what_is_sustained(cli):
    write_contract(
        AT,
        field("x", "integer"),
        table=NO_DRIFT,
        slaProperties=latency(6),
        quality=[{"metric": "rowCount", "mustBeGreaterThan": 500}],
    )
    for back in range(8, -1, -1):
        pd.DataFrame({"at": [NOW - back * DAY - 10 * HOUR] * 100, "x": 1}).to_parquet("t.parquet")
        cli("run", "c.yaml", "--as-of", (NOW - back * DAY).isoformat())
    assert sorted(audited(cli, "--write")[0], key=str) == [
        ("relax", "at", "promise 11 h"),
        ("relax", None, "expect 90 to 110 rows"),
    ]
    assert cli("check", "c.yaml", *AS_OF).code == 0


@pytest.mark.parametrize(("nulls", "proposals"), [(0, [("promote", "x", "require it")]), (1, [])])
def test_an_optional_field_that_is_relied_on_is_promoted_only_if_it_is_always_there(cli, nulls, proposals):
    write_contract(AT, field("x", "integer"), ours={"window": DAILY})
    deliver(lambda _: nulls, 8, extra=1)
    found, record = audited(cli, "--queries", text("checkout.sql", "SELECT 1 FROM t WHERE x > 0"))
    assert sorted(found) == [("add", "extra", "declare it, or stop sending it"), *proposals]
    assert ("optional_but_relied_on" in [finding["kind"] for finding in record["findings"]]) == bool(nulls)


CONTRACT = """\
# Ask in the channel before you change this.
apiVersion: v3.2.0
kind: DataContract
id: c
version: 1.2.0  # see the changelog
status: active
team: {name: checkout}
support: [{channel: "#owners", tool: slack}]
servers:
  - {server: lake, type: local, path: t.parquet, format: parquet}
schema:
  - name: t
    properties:
      - {name: at, logicalType: timestamp, required: true}
      - name: x
        logicalType: integer
        quality:
          - {id: known, metric: nullValues, mustBe: 0}  # optimistic
      - name: idle
        logicalType: integer
        required: true

# Who to talk to
customProperties:
  - {property: window, value: {column: t.at, every: P1D}}
  - {property: consumers, value: [{name: board, uses: [t.at, t.x]}]}
"""


def test_write_applies_the_first_phase_and_says_whose_approval_is_needed(cli):
    text("c.yaml", CONTRACT)
    deliver(lambda _: 40, idle=1)
    queries = ("--queries", text("board.sql", 'SELECT "at", x FROM t'))
    proposals, record = audited(cli, *queries)
    assert ([proposal[:2] for proposal in proposals], record["maturity"]) == (
        [("relax", "x"), ("demote", "idle")],
        {"declared": "defined", "earned": "defined"},
    )
    assert (
        "remove it on 2026-04-01"
        in cli("audit", "c.yaml", *queries, *AS_OF, "--format", "markdown").out.split("Phase 2")[1]
    )
    finished = cli("audit", "c.yaml", *queries, *AS_OF, "--write")
    assert "verdict is blocked" in finished.err and finished.err.count("approval of board") == 1
    changed = [
        line for line in difflib.ndiff(CONTRACT.splitlines(), Path("c.yaml").read_text().splitlines()) if line[0] == "-"
    ]
    assert (len(changed), Path("c.yaml").read_text().count("#")) == (3, CONTRACT.count("#"))
    assert (contract_ops.load("c.yaml").version, cli("check", "c.yaml", *AS_OF).code) == ("2.0.0", 0)
    text("old.yaml", Path("c.yaml").read_text())
    later = ("--as-of", (NOW + 31 * DAY).isoformat())
    assert "verdict is allowed" in cli("audit", "c.yaml", *queries, *later, "--write").err
    assert ("idle" in Path("c.yaml").read_text(), cli("gate", "old.yaml", "c.yaml", *later).code) == (False, 0)


@pytest.mark.xdist_group("dagster")
def test_the_weekly_asset_sends_a_digest_only_when_there_is_news(slack, monkeypatch):
    text("c.yaml", CONTRACT)
    monkeypatch.setenv("CONTRACT_OPS_QUERIES", "models")
    text("models/board.sql", 'SELECT "at", x FROM t')
    job = build_definitions("c.yaml").resolve_job_def("audit_contracts")
    counts = []
    for week in range(3):
        if week == 2:
            text("models/export.sql", "SELECT x FROM t")
        job.execute_in_process()
        counts.append(len(slack.messages))
    assert counts == [1, 1, 2]
    assert (
        "Demote t.idle" in slack.messages[0].text,
        "idle" in slack.messages[1].text,
        "export" in slack.messages[1].text,
    ) == (True, False, True)
