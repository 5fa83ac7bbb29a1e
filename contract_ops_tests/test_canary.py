"""A private value is planted in every kind of faulty data, and looked for in every output."""

import re
import zlib
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest
from rich.console import Console

import contract_ops
from contract_ops.common.settings import load_settings
from contract_ops.engines.duckdb import scan
from contract_ops.model.metrics import MetricPoint
from contract_ops.model.observations import Dismissal, DriftState
from contract_ops.model.results import HistoryKey, Segment
from contract_ops.monitor.purge.history import apply_privacy
from contract_ops.monitor.runner import Runner
from contract_ops.orchestration import contract_checks
from contract_ops.reporting.terminal import render_report
from contract_ops.store import dismissals, rule_metrics
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.copy import copy_store
from contract_ops.store.database import Store
from contract_ops.store.reports import load_history
from contract_ops_tests import planting
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    NOW,
    check,
    contract,
    field,
    json_lines,
    latency,
    own,
    parquet,
    query,
    result,
    text,
)
from contract_ops_tests.planting import CANARY, CANARY_NUMBER, FAULTS, SHOWING, TRACES, plant
from contract_ops_tests.reporting.reading import read_cards

SECRET = {"classification": "restricted"}
# The others fail while the data is opened, which `split` does as `run` does.
SPLIT_FAULTS = [
    planting.row_rules,
    planting.sql_errors,
    planting.text_that_only_a_profile_reads,
    planting.ragged_partition,
    planting.keys_of_an_object,
    planting.members_of_a_struct,
    planting.damaged_parent_in_another_contract,
]
NO_SAMPLES = {"alerting": {"samples": False}}


def traces_in(output):
    """Each place where an output shows a canary, with the text around it."""
    written = str(output).lower()
    return [written[max(found.start() - 80, 0) : found.end() + 40] for found in re.finditer("|".join(TRACES), written)]


def stored_tables(store):
    def readable(row):
        return [zlib.decompress(cell) if isinstance(cell, bytes) else cell for cell in row.values()]

    with store.reading() as db:
        return {name: [readable(row) for row in db.query(f"SELECT * FROM {name}")] for name in db.list_tables()}


def run(terms, store, **options):
    runner = Runner(terms, store, load_settings())
    report = runner.run(**options)[-1]
    runner.deliver_alerts()
    return report


def as_printed(report):
    console = Console(width=10_000)  # so that no value is wrapped
    with console.capture() as captured:
        console.print(render_report(report, verbose=True))
    return captured.get()


def with_chain(error):
    """An exception's text, with that of every one that led to it, suppressed or not."""
    return f"{error!r} {with_chain(error.__cause__)} {with_chain(error.__context__)}" if error else ""


def test_each_fault_shows_its_value_where_the_contract_hides_nothing():
    silent = [fault.__name__ for fault in SHOWING if not traces_in(contract_ops.check(plant(fault)).to_dict())]
    assert silent == []


def test_no_output_shows_a_private_value(cli, slack, caplog):
    # Another contract's data is private only if that contract says so.
    own_faults = [fault for fault in FAULTS if fault is not planting.damaged_parent_in_another_contract]
    paths = [plant(fault, "classified") for fault in FAULTS] + [plant(fault, "unsampled") for fault in own_faults]
    store = Store(":memory:")  # a file is slow to open for each transaction
    reports = [run(contract_ops.load(path), store) for path in paths]
    assert [report.contract for report in reports if report.status == "pass"] == []
    assert len(slack.messages) == len(paths)

    copy_store(store, Store(load_settings().store))
    text("queries/q.sql", f"SELECT id FROM t WHERE email = '{CANARY}'; SELECT FROM WHERE '{CANARY}' (")
    with_samples = [path for path in paths if "row_rules" in path.name]
    commands = [
        *(("check", *with_samples, "--format", form) for form in ("junit", "github")),
        *(("status", "--format", form) for form in ("table", "openmetrics")),
        ("incidents",),
        *(("metrics", path.stem, "--format", form) for path in with_samples for form in ("table", "json")),
        ("report", "-o", "report.html"),
        ("audit", *paths[:3], "--queries", "queries", "--format", "markdown"),
    ]
    texts = {" ".join(map(str, command)): cli(*command) for command in commands}
    texts |= {
        "terminal": [as_printed(report) for report in reports],
        "json": [report.to_dict() for report in reports],
        "html": Path("report.html").read_text(),
        "charts": read_cards(Path("report.html").read_text()),
        "slack": [message.payload for message in slack.messages],
        "logs": caplog.text,
        **stored_tables(store),
    }
    assert {name: found for name, output in texts.items() if (found := traces_in(output))} == {}


def test_split_keeps_a_private_value_to_the_rows(cli):
    texts = []
    for fault in SPLIT_FAULTS:
        letters = Path(f"{fault.__name__}.jsonl")
        path = plant(fault, "classified")
        finished = cli("split", path, "--object", "t", "--accepted", "good.parquet", "--rejected", letters)
        texts.append(finished.out + finished.err)
        if letters.exists():
            for letter in json_lines(letters.read_text()):
                texts += [value for name, value in letter.items() if name.startswith("_") and name != "_raw"]
    assert traces_in(texts) == []
    assert traces_in(Path("row_rules.jsonl").read_text())


@pytest.mark.parametrize("privacy", ["classified", "unsampled"])
def test_failed_rows_keeps_a_private_value_to_a_file_that_only_its_owner_can_read(cli, privacy):
    written = cli("failed-rows", plant(planting.row_rules, privacy), "--rule", "t.email.enum", "-o", "rows.csv")
    assert "private values included" in written.err
    assert CANARY in Path("rows.csv").read_text() and Path("rows.csv").stat().st_mode & 0o077 == 0
    path = plant(planting.sql_errors, privacy)
    conditions = [found.id for found in contract_ops.check(path).problems if found.rule == "condition"]
    refused = [cli("failed-rows", path, "--rule", rule, "-o", "none.csv") for rule in conditions]
    assert ([finished.code for finished in refused], traces_in([written, refused])) == ([2, 2, 2], [])


def test_dagster_gets_no_private_value(monkeypatch, capfd):
    def events_of(fault, privacy):
        checks = contract_checks(plant(fault, privacy), "table", store=":memory:")
        job = dg.Definitions([dg.AssetSpec("table")], asset_checks=[checks]).resolve_implicit_global_asset_job_def()
        return repr(job.execute_in_process(raise_on_error=False).all_events)

    events = events_of(planting.row_rules, "unsampled")
    monkeypatch.setattr(scan.Scanner, "scan", lambda *_: {}[CANARY])
    events += events_of(planting.sql_errors, "classified")
    assert "are below 0" in events and "KeyError; its text is withheld" in events
    assert traces_in(events + str(capfd.readouterr())) == []


def test_an_exception_keeps_its_traceback_and_loses_its_text_and_its_chain():
    class Lazy:
        def collect(self):
            return int(CANARY)

    with pytest.raises(ValueError, match=CANARY):
        check(field("email"), data=Lazy())
    with pytest.raises(Exception, match=r"^ValueError; its text is withheld") as fault:
        check(field("email", **SECRET), data=Lazy())
    terms = contract(field("email", **SECRET), quality=[own("condition", expression="CAST(email AS INTEGER) > 0")])
    with pytest.raises(contract_ops.ContractOpsError, match="ConversionException") as refusal:
        contract_ops.split(terms, pa.table({"email": [CANARY]}))
    assert fault.traceback[-1].name == "collect"
    assert traces_in(with_chain(fault.value) + with_chain(refusal.value)) == []


def test_a_record_s_violations_show_no_value():
    home = field("home", "object", properties=[field("zip")])
    validator = contract_ops.RecordValidator(contract(field("pay", "integer"), field("email", maxLength=1), home))
    violations = validator.validate({"pay": CANARY, "email": CANARY, "home": {"zip": [CANARY], CANARY: 1}})
    assert (len(violations), traces_in(violations)) == (3, [])


def test_a_mistake_in_sql_is_explained_on_private_data():
    rules = [query("SELECT count(emial) FROM t"), query("SELEC 1"), own("condition", expression="abs(email) > 0")]
    report = check(field("email", **SECRET), quality=rules, data={"email": [CANARY]})
    messages = " ".join(problem.message for problem in report.problems)
    assert [reason in messages for reason in ('"emial" not found', "syntax error", "abs(VARCHAR)")] == [True] * 3


def test_a_query_s_answer_is_shown_only_if_it_cannot_be_a_private_value():
    shown_values = {
        "SELECT count(*) FROM t WHERE pay > 0": 1,
        "SELECT count(pay) - count(DISTINCT pay) + 2 FROM t": 2,
        "SELECT 100.0 * sum(CASE WHEN pay > 0 THEN 1 ELSE 0 END) / count(*) FROM t": 100,
        "SELECT count(*) FROM (SELECT pay FROM t GROUP BY pay)": 1,
        "SELECT max(n) FROM (SELECT count(*) AS n FROM t GROUP BY pay)": 1,
        "SELECT max(id) FILTER (pay > 0) FROM t WHERE pay IS NOT NULL": 5,
        "SELECT max(pay) > 0 FROM t": 1,
        "SELECT max(pay) FROM t": None,
        "SELECT avg(T.PAY) / 2 FROM t": None,
        "SELECT (SELECT min(pay) FROM t)": None,
        "WITH u AS (SELECT pay AS id FROM t) SELECT max(id) FROM u": None,
        "SELECT max(COLUMNS('^p')) FROM t": None,
        "SELECT max(b) FROM t AS u(a, b)": None,
        "SELECT max(t.id) FROM t": 5,
        "SELECT max(t['pay']) FROM t": None,
        "SELECT (to_json(u) ->> 'pay')::DOUBLE FROM t AS u": None,
        "SELECT max(pay.abs()) FROM t": None,
        "SELECT max(t.pay.abs()) FROM t": None,
        "SELECT 1 WHERE false UNION ALL SELECT pay FROM t": None,
    }
    rules = [query(sql) | {"id": f"q{number}"} for number, sql in enumerate(shown_values)]
    fields = field("id", "integer"), field("pay", "integer", **SECRET)
    report = check(*fields, quality=rules, data={"id": [5], "pay": [CANARY_NUMBER]})
    answers = [found for found in report.results if found.rule == "sql"]
    assert dict(zip(shown_values, (answer.value for answer in answers), strict=True)) == shown_values
    assert {answer.status for answer in answers} == {"fail"}
    assert answers[-1].message == "the query's answer, which is private, is outside its limit"


@pytest.mark.parametrize(
    ("age", "status", "hours"),
    [(6 * HOUR - timedelta(seconds=7), "pass", 6), (6 * HOUR + timedelta(seconds=7), "fail", 7)],
)
def test_the_age_of_a_classified_time_is_rounded_up(age, status, hours):
    report = check(field("at", "timestamp", **SECRET), slaProperties=latency(6), data={"at": [NOW - age]})
    found = result(report, "freshness")
    assert (found.status, found.value) == (status, hours * 3600)
    assert found.message == f"the newest row is up to {hours} h old"


def test_windows_store_no_private_value_and_forget_samples_once_a_field_is_private(slack):
    def run_after(hours, store, **options):
        fields = field("at", "timestamp"), field("email", maxLength=3), field("pay", "integer")
        terms = contract(*fields, quality=[query("SELECT max(pay) FROM t")], ours={"window": DAILY, **options})
        return run(terms, store, as_of=NOW + hours * HOUR)

    parquet(at=[NOW - 3 * DAY, NOW - DAY], email=[CANARY, "a"], pay=[CANARY_NUMBER, 0])
    private, made_private = Store(":memory:"), Store(":memory:")
    run_after(0, private, **NO_SAMPLES)
    assert traces_in(stored_tables(private)) == []
    assert traces_in(run_after(0, made_private).to_dict())
    report = run_after(1, made_private, **NO_SAMPLES)
    assert traces_in([report.to_dict(), stored_tables(made_private)]) == []


def test_a_value_is_purged_from_every_kind_of_result_once_it_is_private(slack):
    exposed = Store(":memory:")
    faults = [fault for fault in SHOWING if fault is not planting.damaged_parent_in_another_contract]
    for fault in faults:
        run(replace(contract_ops.load(plant(fault)), id=fault.__name__), exposed, as_of=NOW)
    for privacy in ("classified", "unsampled"):
        copy_store(exposed, store := Store(f"{privacy}.duckdb"))
        with store.writing() as db:
            for fault in faults:
                terms = replace(contract_ops.load(plant(fault, privacy)), id=fault.__name__)
                apply_privacy(db, HistoryKey(terms.id, 1, "lake"), terms)
        assert {name: found for name, rows in stored_tables(store).items() if (found := traces_in(rows))} == {}


def test_a_purge_keeps_the_answers_that_cannot_be_private():
    rules = [query("SELECT max(pay) FROM t"), query("SELECT count(pay) FROM t"), query("SELECT max(n) FROM t")]
    store, data = Store(":memory:"), pa.table({"pay": [CANARY_NUMBER], "n": [7]})
    for secret in ({}, SECRET):
        run(contract(field("pay", "integer", **secret), field("n", "integer"), quality=rules), store, data=data)
    with store.reading() as db:
        first, _ = load_history(db, HistoryKey("c", 1, "lake"))
    assert [found.value for found in first.results if found.rule == "sql"] == [None, 1, 7]


def test_a_run_purges_metrics_and_drift_history_and_keeps_what_is_not_private(store, slack, cli):
    def terms(version="1.0.0", **secret):
        fields = field("at", "timestamp"), field("email", maxLength=3, **secret), field("pay", "integer", **secret)
        return contract(*fields, field("n", "integer", minimum=1), ours={"window": DAILY}, version=version)

    def write(rows):
        times = [NOW - (1 + row % 2) * DAY for row in range(rows)]
        parquet(
            at=times, email=[CANARY, CANARY, "b"] * (rows // 3), pay=[CANARY_NUMBER] * rows, n=[0, 0, 1] * (rows // 3)
        )

    history, key = Store(store), HistoryKey("c", 1, "lake")
    write(30)
    run(terms(), history, as_of=NOW)
    write(60)
    run(terms(), history, as_of=NOW + DAY)
    in_segment = DriftState("segment_scale", NOW - DAY, 2, segment=Segment("email", CANARY), observed=f"in {CANARY}")
    stuck = DriftState("stuck", NOW - DAY, CANARY_NUMBER, observed=f"is always {CANARY_NUMBER}")
    with history.writing() as db:
        baselines = BaselineRepository(key)
        late = baselines.load_latest(db, 2)["t"][0]
        assert late.earlier and late.profile.segments
        baselines.save_states(db, "t", replace(late, drift_states={"n": (in_segment,), "pay": (stuck,)}))
        for path, state in {"n": in_segment, "pay": stuck}.items():
            dismissals.add(db, key, Dismissal(object="t", path=path, state=state, reason="fine", by="ana", at=NOW))
        point = MetricPoint(object="t", metric="m", value=CANARY_NUMBER, window=None, as_of=NOW, expression="max(pay)")
        rule_metrics.save(db, key, [point])
    holding = {name for name, rows in stored_tables(history).items() if traces_in(rows)}
    assert holding >= {"field_metrics", "rule_metrics", "profiles", "dismissals", "measured_windows", "verdicts"}
    assert holding >= {"breaches", "incidents", "outbox"}
    assert traces_in(read_cards(cli("report").out))

    contract_ops.Monitor(terms(**SECRET)).run(as_of=NOW + DAY, record=False)
    assert traces_in(stored_tables(history))
    run(terms("2.0.0", **SECRET), history, as_of=NOW + DAY)  # which leaves the history of version 1 behind
    assert {name: found for name, rows in stored_tables(history).items() if (found := traces_in(rows))} == {}
    assert traces_in(read_cards(cli("report").out)) == []
    stored = cli("metrics", "c@1", "--format", "json").records
    assert {record["metric"] for record in stored if record["field"] == "pay"} == {"null_share", "distinct"}
    assert [record["value"] for record in stored if (record["field"], record["metric"]) == ("n", "sum")] == [10, 10, 0]
    first = contract_ops.Monitor(terms(**SECRET)).history()[0]
    assert [result(first, rule).samples[0].values for rule in ("minimum", "maxLength")] == [{"n": "0"}, {}]
    with history.reading() as db:
        assert [dismissal.path for dismissal in dismissals.load(db, key)] == ["n"]
    assert run(terms(**SECRET), history, as_of=NOW + DAY + HOUR).status == "fail"
    assert traces_in(stored_tables(history)) == []


def test_infer_writes_no_value_of_a_field_that_it_classifies(cli):
    parquet(email=[CANARY, f"a.{CANARY}"] * 20)
    finished = cli("infer", "t.parquet")
    assert "classification: confidential" in finished.out
    parquet("bad.parquet", email=planting.NOT_UTF8)
    assert traces_in([finished, cli("infer", "bad.parquet")]) == []


@pytest.mark.parametrize("content", ["1,Zebrowski,name\n2,b,c\n", "id,name,pay1,Zebrowski,5\n2,b,3\n"])
def test_a_row_that_is_taken_for_names_is_not_shown(content):
    fields = field("id", "integer"), field("name", **SECRET), field("pay", "integer")
    messages = " ".join(found.message for found in check(*fields, data=text("t.csv", content)).problems)
    assert "not in the contract: 'column " in messages
    assert "Zebrowski" not in messages
