"""One fault upstream makes one thread, and never hides another fault."""

import shlex
from datetime import timedelta

import pytest

from contract_ops.common.settings import load_settings
from contract_ops.contracts.loader import load_all
from contract_ops.contracts.upstream import sort_upstream_first
from contract_ops.monitor.contract_files import ContractFiles
from contract_ops.monitor.incident_actions import IncidentActions
from contract_ops.monitor.runner import Runner
from contract_ops.monitor.watchdog import Watchdog
from contract_ops.orchestration import build_definitions
from contract_ops.orchestration.lazy_repository import _files_needed_by
from contract_ops.store.database import Store
from contract_ops_tests.alerts.timeline import NO_DRIFT, SetClock, X, Y, gist
from contract_ops_tests.building import NOW, field, latency, own, parquet, query, write_contract

ALERTING = {"mention": "S0ONCALL", "escalateTo": "#leads"}
ROW_COUNT = {"metric": "rowCount", "mustBeBetween": [1, 5]}
MARTS = [f"mart-{number}" for number in range(5)]


def declare(name, *upstream, fields=(X, Y), quality=(ROW_COUNT,), channel="#owners", ours=None, **top):
    """Write a contract with healthy data."""
    fill(name)
    return write_contract(
        *fields,
        id=name,
        file=f"all/{name}.yaml",
        path=f"../{name}.parquet",
        quality=quality,
        table=NO_DRIFT,
        support=[{"channel": channel, "tool": "slack"}],
        ours={"upstream": list(upstream), "alerting": ALERTING, **(ours or {})},
        **top,
    )


def fill(*names, rows=2, **values):
    for name in names:
        parquet(f"{name}.parquet", **{column: [value] * rows for column, value in ({"x": 1, "y": 1} | values).items()})


class Platform:
    """The contracts in one folder, on a clock that only the test moves."""

    def __init__(self, slack):
        self.slack, self.clock, self.settings, self.seen = slack, SetClock(), load_settings(), 0
        self.store = Store(self.settings.store if "://" in self.settings.store else ":memory:")
        self.contracts = sort_upstream_first(load_all(["all"]).contracts)
        self.runners = {one.id: Runner(one, self.store, self.settings, self.clock) for one in self.contracts}

    def run(self, *names, hours=1, due=()):
        """Run these contracts or all. Those that are `due` have runs of their own on this tick."""
        self.clock.time += timedelta(hours=hours)
        ticks = {self.runners[name].history_key: self.clock.time for name in due}
        for name in names or self.runners:
            self.runners[name].run(upstream_ticks=ticks)
        self.runners[name].deliver_alerts()
        return self.news()

    def tick(self, hours):
        self.clock.time += timedelta(hours=hours)
        Watchdog(ContractFiles(self.contracts), self.store, self.settings, self.clock).tick({}, self.clock.time)
        return self.news()

    def actions(self, name):
        return IncidentActions(self.store, self.settings, name, clock=self.clock)

    def news(self):
        fresh, self.seen = self.slack.messages[self.seen :], len(self.slack.messages)
        return [gist(message) + " @" * ("S0ONCALL" in message.text) for message in fresh]


ROOT = "#owners: orders: 1 check failing @"
JOINED = "#owners thread: mart: 1 check failing, downstream of orders"
ALONE = "#owners: mart: 1 check failing @"


@pytest.fixture
def pair(slack):
    declare("orders")
    declare("mart", "orders")
    return Platform(slack)


def test_one_fault_with_five_dependants_makes_one_message_in_the_channel(slack, cli):
    declare("orders")
    for name in MARTS:
        declare(name, "orders", team={"name": f"team of {name}"})
    fill("orders", *MARTS, rows=1)
    assert cli("run", "all").code == 1
    root, *replies = slack.messages
    assert gist(root) == "#owners: orders: 1 check failing" and "S0ONCALL" in root.text and "S0ONCALL" in root.shown
    assert f"Affected downstream: {', '.join(MARTS)}" in root.shown
    assert [(reply.thread, reply.broadcast) for reply in replies] == [(root.ts, False)] * 5
    for reply in replies:
        assert "Likely cause: incident 1 of orders (owner: checkout), where t.rowCount fails" in reply.text
        assert "S0ONCALL" not in reply.text


@pytest.mark.parametrize(
    ("upstream", "downstream", "is_explained"),
    [
        ({"rows": 1}, {"rows": 1}, True),
        ({"rows": 9}, {"rows": 9}, True),
        ({"x": -1}, {"x": -1}, True),
        ({"rows": 9}, {"rows": 1}, False),
        ({"rows": 1}, {"x": -1}, False),
        ({"y": -1}, {"x": -1}, False),
        ({"x": -1}, {"rows": 1}, False),
    ],
)
def test_a_failure_is_explained_only_by_its_own_kind(pair, upstream, downstream, is_explained):
    fill("orders", **upstream)
    fill("mart", **downstream)
    assert pair.run() == [ROOT, JOINED if is_explained else ALONE]


@pytest.mark.parametrize(
    ("upstream", "is_explained"), [({"rows": 1, "x": 2}, True), ({"x": -1}, True), ({"x": 2, "y": -1}, False)]
)
def test_a_foreign_key_is_explained_by_missing_rows_or_bad_keys(slack, upstream, is_explained):
    declare("orders")
    declare("mart", fields=[X | {"relationships": [{"to": "orders.yaml#t.x"}]}, Y])
    fill("orders", **upstream)
    assert Platform(slack).run() == [ROOT, JOINED if is_explained else ALONE]


@pytest.mark.parametrize(
    ("upstream", "is_explained"), [({"rows": 9}, True), ({"x": -1}, True), ({"x": 2, "y": -1}, False)]
)
def test_a_reconciliation_is_explained_by_the_rows_and_the_fields_that_it_reads(slack, upstream, is_explained):
    declare("orders")
    declare(
        "mart", quality=[own("reconcile", expression="sum(y)", against="orders.yaml#t", againstExpression="sum(x)")]
    )
    fill("orders", **upstream)
    assert Platform(slack).run() == [ROOT, JOINED if is_explained else ALONE]


def test_values_that_changed_on_both_sides_do_not_explain_a_gap(slack):
    declare("orders", fields=[X | {"quality": [own("distance", method="ks", threshold=0.5)]}, Y])
    declare("mart", quality=[own("reconcile", expression="sum(x)", against="orders.yaml#t")])
    platform = Platform(slack)
    for y in range(1, 5):
        fill("orders", "mart", rows=4, y=y)
        assert platform.run() == []
    fill("orders", rows=4, x=100)
    fill("mart", rows=3, x=100)
    assert platform.run() == [ROOT, ALONE]


def test_the_likely_cause_is_the_same_rule_if_that_fails_upstream(slack):
    declare("orders", fields=[X | {"required": True}, Y])
    declare("mart", "orders")
    parquet("orders.parquet", x=[None, -1], y=[1, 1])
    fill("mart", x=-1)
    Platform(slack).run()
    assert "where t.x.minimum fails" in slack.messages[-1].text


def test_a_metric_with_groups_is_explained_by_the_field_that_it_adds_up(slack):
    declare("orders")
    declare(
        "mart",
        "orders",
        fields=[field("x", "integer"), Y],
        quality=[own("metric", expression="sum(x)", by="y", mustBe=2)],
    )
    fill("orders", "mart", x=-1)
    assert Platform(slack).run() == [ROOT, JOINED]


def test_late_data_explains_late_data_and_a_warning_explains_no_error(slack):
    fields = [X, Y, field("at", "timestamp")]
    declare("orders", fields=fields, quality=[ROW_COUNT | {"severity": "warning"}], slaProperties=latency())
    declare("mart", "orders", fields=fields, slaProperties=latency())
    fill("orders", "mart", rows=1, at=NOW)
    platform = Platform(slack)
    assert platform.run() == ["#owners: orders: 1 check failing", ALONE]
    assert [line for line in platform.run(hours=6) if "escalated" not in line] == [
        "#owners broadcast: orders: 1 more check failing @",
        "#owners thread: mart: 1 more check failing, downstream of orders",
    ]


def test_chains_and_diamonds_lead_to_the_root(slack):
    for name, *upstream in (["a", "b", "d"], ["b", "orders"], ["d", "orders"], ["orders"]):
        declare(name, *upstream)
    fill("a", "b", "d", "orders", rows=1)
    platform = Platform(slack)
    assert platform.run() == [ROOT, *(JOINED.replace("mart", name) for name in "bda")]
    fill("orders", "d")
    assert [line for line in platform.run() if "resolved" not in line] == [
        "#owners: b: 1 check still failing, no longer explained by orders @"
    ]
    assert [message.shown for message in slack.messages if "Affected downstream: a" in message.shown]


def test_somebody_in_a_cycle_is_always_mentioned(slack):
    declare("mart", "orders")
    declare("orders", "mart")
    fill("orders", "mart", rows=1)
    platform = Platform(slack)
    assert platform.run() + platform.run() == [ROOT, JOINED]
    fill("orders")
    assert platform.run()[-1].endswith("no longer explained by orders @")


def test_another_channel_has_its_own_message_unless_it_has_the_thread_as_a_consumer(slack):
    declare("orders", ours={"consumers": [{"name": "finance", "channel": "#finance"}]})
    declare("books", "orders", channel="#finance")
    declare("mart", "orders", channel="#marts")
    fill("orders", "books", "mart", rows=1)
    assert Platform(slack).run()[2:] == [
        "#finance thread: books: 1 check failing, downstream of orders",
        "#marts: mart: 1 check failing, downstream of orders",
    ]


def test_only_the_cause_is_escalated_until_the_dependant_outlives_it(store, pair, slack):
    fill("orders", "mart", rows=1)
    pair.run()
    assert [line.split(": ")[1] for line in pair.tick(hours=25)] == ["orders"] * 2
    fill("orders")
    pair.run("orders")
    assert pair.tick(hours=25) == []
    assert pair.run("mart") == ["#owners: mart: 1 check still failing, no longer explained by orders @"]
    assert pair.run("mart", hours=3) == []
    assert pair.tick(hours=1) == ["#leads: mart: escalated, 1 check failing"]


def test_a_dependant_ends_in_the_thread_and_never_edits_its_first_message(pair, slack):
    fill("orders", "mart", rows=1)
    pair.run()
    pair.actions("mart").acknowledge("ana")
    fill("mart")
    assert pair.run() == ["#owners thread: mart: resolved after 1 h"]
    assert all(edit["text"].startswith("orders: 1 check failing") for edit in slack.messages[0].edits)


def test_an_unrelated_failure_of_a_dependant_starts_its_own_thread(pair):
    fill("orders", "mart", rows=1)
    pair.run()
    fill("mart", rows=1, y=-1)
    assert pair.run() == ["#owners: mart: 1 more check failing @"]


def test_a_failure_that_came_first_is_not_explained_later(pair):
    fill("mart", rows=1)
    assert pair.run() == [ALONE]
    fill("orders", rows=1)
    assert pair.run() == [ROOT]
    assert pair.tick(hours=3) == ["#leads: mart: escalated, 1 check failing"]


@pytest.mark.parametrize(("answer", "expected"), [("acknowledge", JOINED), ("mute", ALONE)])
def test_an_acknowledged_cause_explains_and_a_muted_one_does_not(pair, answer, expected):
    fill("orders", rows=1)
    pair.run()
    getattr(pair.actions("orders"), answer)(*(["ana"] if answer == "acknowledge" else [None, "P1D", "known", "ana"]))
    fill("mart", rows=1)
    assert pair.run() == [expected]


def test_a_draft_explains_nothing(slack):
    declare("orders", status="draft")
    declare("mart", "orders")
    fill("orders", "mart", rows=1)
    assert Platform(slack).run() == [ALONE]


def test_replies_wait_for_a_first_message_that_slack_did_not_take(pair, slack):
    fill("orders", "mart", rows=1)
    slack.script = ["some_new_error"]
    assert pair.run() == []
    assert pair.run() == [ROOT, JOINED]


def test_printed_alerts_name_the_cause_and_the_dependants(cli):
    declare("orders")
    declare("mart", "orders")
    cli("run", "all")
    fill("orders", "mart", rows=1)
    printed = cli("run", "all").err
    assert printed.index("At risk downstream: mart") < printed.index("Likely cause: incident 1 of orders")


@pytest.mark.parametrize(("upstream_rows", "expected"), [(1, [ROOT, JOINED]), (2, [ALONE])])
def test_a_dependant_that_runs_first_waits_for_a_due_upstream_run(pair, upstream_rows, expected):
    fill("orders", rows=upstream_rows)
    fill("mart", rows=1)
    assert pair.run("mart", due=["orders"]) + pair.tick(hours=0.1) == []
    assert pair.run("orders", hours=0) == expected


def test_a_chain_that_runs_backwards_waits_for_its_root(slack):
    for name, *upstream in (["a", "mart"], ["mart", "orders"], ["orders"]):
        declare(name, *upstream)
    fill("a", "mart", "orders", rows=1)
    platform = Platform(slack)
    assert platform.run("a", due=["mart"]) + platform.run("mart", hours=0, due=["orders"]) == []
    assert platform.run("orders", hours=0) == [ROOT, JOINED, JOINED.replace("mart", "a")]


@pytest.mark.parametrize("end", ["time", "next run"])
def test_a_wait_ends_without_the_upstream_run(pair, end):
    fill("mart", rows=1)
    pair.run("mart", due=["orders"])
    fill("mart")
    news = pair.tick(hours=0.2) if end == "time" else pair.run("mart", hours=0.1, due=["orders"])
    assert news[0] == ALONE


def test_in_dagster_the_dependant_does_not_win_the_race(slack):
    files = [declare("mart", "orders"), declare("orders"), declare("other")]
    assert _files_needed_by(["mart"], files) == files[:2]
    fill("orders", "mart", rows=1)
    repository = build_definitions(*files[:2]).get_repository_def()
    assert [key.path for key in repository.asset_graph.toposorted_asset_keys if key.path[0] in ("mart", "orders")] == [
        ["orders"],
        ["mart"],
    ]
    for job in ("check_mart", "check_orders"):
        assert repository.get_job(job).execute_in_process().success
    assert list(map(gist, slack.messages)) == [ROOT.removesuffix(" @"), JOINED]


def test_lint_finds_unknown_ids_and_the_gate_lets_upstream_change(cli):
    declare("orders")
    old = declare("mart", "orders").rename("all/mart.old")
    mart = declare("mart", "orders", "ordres", "mart")
    found = [record["message"] for record in cli("lint", mart, "--format", "json").records]
    assert [message for message in found if "upstream" in message] == [
        "'upstream' names the unknown contract 'ordres'; did you mean 'orders'?",
        "'upstream' names the contract itself; remove that id",
    ]
    gated = cli("gate", old.rename("all/old.yaml"), declare("mart", version="1.0.1"))
    assert gated.code == 0 and "built from" in gated.out


def test_the_commands_in_an_alert_work_as_printed(cli):
    declare("my orders", quality=[query("SELECT count(*) FROM {object}") | {"id": "no-rows"}])
    fill("my orders", x=-1)
    lines = [line.strip() for line in cli("run", "all").err.splitlines()]
    assert {"Id: t.x.minimum", "Id: t.sql.no-rows"} <= set(lines)
    commands = [shlex.split(line.partition(": ")[2])[1:] for line in lines if line.startswith("To ")]
    assert [command[0] for command in commands] == ["ack", "mute", "resolve"]
    assert [cli(*command).code for command in commands] == [0, 0, 0]


def test_an_unreadable_source_offers_its_history_and_consumers_get_no_commands(slack, cli):
    write_contract(X, ours={"consumers": [{"name": "finance", "channel": "#finance"}]})
    cli("run", "c.yaml")
    owner, consumer = slack.messages
    assert "`contract-ops mute c --rule t.source --for P1D --reason TEXT`" in owner.text
    assert "`contract-ops history c`" in owner.text and cli("history", "c").code == 0
    assert "contract-ops " not in consumer.text
