"""A contract's status is that of the whole table: rows of any age, in open windows, and in none."""

from datetime import date

import duckdb
import pytest

import contract_ops
from contract_ops import Monitor
from contract_ops.common.clock import Clock
from contract_ops.model.results import Period, Unchecked
from contract_ops.store import status
from contract_ops.store.database import Store
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, failures, field, parquet, query, result, text
from contract_ops_tests.building import write_contract as write_any_contract

X = field("x", "integer", minimum=0)
NO_DRIFT = {"customProperties": [{"property": "drift", "value": False}]}
SOME_ROWS = {"metric": "rowCount", "mustBeGreaterThan": 0}
FAR_FUTURE = NOW + 9000 * DAY


def write_contract(*fields, window=DAILY, **options):
    options = {"path": "lake/*.parquet", "table": NO_DRIFT, **options}
    write_any_contract(field("at", "timestamp"), *(fields or [X]), ours={"window": window}, **options)


def deliver(days_ago, *values, name=None):
    values = values or [1]
    parquet(f"lake/{name or days_ago}.parquet", at=[MIDNIGHT - days_ago * DAY + HOUR] * len(values), x=list(values))


def deliver_days(count):
    for days_ago in range(1, count + 1):
        deliver(days_ago)


def run(later=0 * HOUR, **options):
    return Monitor("c.yaml").run(as_of=NOW + later, **options)


def run_command(cli, later=HOUR, *flags):
    """The exit code, and each printed report as (days before midnight, status)."""
    finished = cli("run", "c.yaml", "--as-of", (NOW + later).isoformat(), "--format", "json", *flags)
    starts = [date.fromisoformat(report["window"]["start"][:10]) for report in finished.records]
    days = [(MIDNIGHT.date() - start).days for start in starts]
    return finished.code, list(zip(days, [report["status"] for report in finished.records], strict=True))


def titles(slack):
    return [message.payload["text"].partition(". ")[0].removeprefix("c: ") for message in slack.messages]


def strip(location):
    with Store(location).reading() as db:
        (contract,) = status.load_all(db, NOW)
    return {(MIDNIGHT.date() - day).days: health for day, health in contract.days.items() if health != "pass"}


@pytest.fixture(autouse=True)
def daily():
    write_contract()


def test_check_covers_the_open_window_and_the_rows_without_one_and_counts_the_rest():
    deliver_days(5)
    deliver(4, -1, -2, name="old")
    parquet("lake/odd.parquet", at=[None, FAR_FUTURE, NOW - HOUR, NOW + HOUR], x=[-3, -4, -5, -6])
    report = contract_ops.check("c.yaml", as_of=NOW)
    assert failures(report) == {"x.minimum": 3}  # the last row comes after `as_of`, and so does not exist yet
    assert result(report, "minimum").message == (
        "where the time is null, unreadable or in the future, 2 of 2 rows are below 0; "
        "in the open window of 2026-03-02, 1 of 1 rows are below 0"
    )
    assert report.covers == Period(MIDNIGHT - DAY, NOW)
    assert [(unchecked.object, unchecked.rows) for unchecked in report.unchecked] == [("t", 6)]


def test_check_all_reads_every_row_and_skips_what_is_about_one_windows_size(cli):
    sized = [SOME_ROWS | {"id": "rows"}, query("SELECT count(*) FROM t", mustBeLessThan=3) | {"id": "size"}]
    write_contract(quality=[*sized, query("SELECT count(*) FROM t WHERE x < -1") | {"id": "low"}])
    deliver_days(5)
    deliver(400, -1, -2)
    finished = cli("check", "c.yaml", "--all", "--format", "json")
    (report,) = finished.records
    assert (finished.code, report["window"], report["unchecked"]) == (1, None, [])
    assert {r["id"]: r["value"] for r in report["results"] if r["status"] != "pass"} == {
        "t.x.minimum": 2,
        "t.rowCount.rows": None,
        "t.sql.size": None,
        "t.sql.low": 1,
    }


def test_a_table_whose_times_are_all_null_fails():
    text("t.csv", "at,x\n,1\n,2\n")
    write_contract(path="t.csv")
    (problem,) = run().problems
    assert problem.message == "the column 'at' has no time in any of 2 rows, so every window is empty"


def test_a_percentage_in_the_open_window_is_of_a_usual_windows_rows():
    write_contract(field("x", "integer", quality=[{"metric": "nullValues", "mustBeLessThan": 10, "unit": "percent"}]))
    deliver(1, *range(100))
    deliver(0, None, 1)
    assert run().status == "pass"
    deliver(0, *[None] * 10, 1)
    assert run(HOUR).status == "fail"


def test_todays_bad_file_alerts_today_and_not_again_when_its_window_closes(slack):
    deliver_days(3)
    run()
    deliver(0, -1)
    assert (run(HOUR).status, run(DAY).status) == ("fail", "fail")
    assert titles(slack) == ["1 check failing"]


def test_an_old_breach_fails_then_warns_and_is_resolved_by_its_repair(store, slack, cli):
    deliver_days(20)
    run()
    deliver(14, 1, -1, -2)
    assert run_command(cli) == (1, [(14, "fail"), (1, "fail")])
    assert cli("status", "--format", "json").records[0]["status"] == "fail"
    assert strip(store) == {14: "fail", 0: "fail"}

    deliver(0)
    assert run_command(cli, DAY) == (1, [(0, "fail")])
    (warning,) = run(DAY + HOUR).problems
    assert (warning.id, warning.rule, warning.cause, warning.health) == (
        "t.x.minimum.unrepaired",
        "unrepaired",
        "minimum",
        "warn",
    )
    assert warning.message == "minimum still fails on older data: in the window of 2026-02-16, 2 of 3 rows are below 0"
    for hours in range(2, 6):
        assert run(DAY + hours * HOUR).status == "warn"
    assert len(slack.messages) == 2 and "resolved" not in slack.messages[1].text

    deliver(14, 1, 1, 2)
    assert run_command(cli, DAY + 6 * HOUR) == (0, [(14, "pass"), (0, "pass")])
    assert "resolved after" in slack.messages[2].text
    assert strip(store) == {}
    frame = Monitor("c.yaml").history_frame().query("id == 't.x.minimum' and latest and windowed")
    assert (len(frame), set(frame["status"])) == (21, {"pass"})


def test_a_stored_report_is_the_one_that_the_run_returned(store):
    deliver_days(3)
    run()
    deliver(3, -1)
    reports = [run(HOUR), run(2 * DAY)]
    history = Monitor("c.yaml").history()
    assert [report.status for report in reports] == ["fail", "warn"]
    assert all(report in history for report in reports)


def test_a_breach_that_nobody_repairs_is_closed_after_thirty_days(slack):
    deliver_days(3)
    run()
    deliver(2, -1)
    assert [run(later).status for later in (HOUR, 30 * DAY, 30 * DAY + HOUR, 31 * DAY)] == [
        "fail",
        "warn",
        "pass",
        "pass",
    ]
    assert "closed, not repaired" in slack.messages[-1].text
    assert not [message for message in slack.messages if "resolved" in message.text]


def test_resolve_waives_the_known_rows_and_no_others(store, slack, cli):
    deliver_days(3)
    deliver(1, 1, -1)
    assert run().status == "fail"
    cli("resolve", "c", "--reason", "test orders", "--by", "ana", "--as-of", NOW.isoformat())
    waived = result(run(HOUR), "minimum")
    assert waived.status == "pass" and "waived: test orders" in waived.message
    deliver(1, 1, -2)  # as many bad rows as before, but another one
    assert run(2 * HOUR).status == "fail"
    assert titles(slack).count("1 check failing") == 2


def test_what_the_first_run_finds_in_the_past_opens_nothing_but_a_new_row_there_does(slack):
    deliver_days(20)
    deliver(15, -1)
    first = run()
    assert (first.status, slack.messages) == ("pass", [])
    assert "not counting 1 known failure in other windows" in result(first, "minimum").message
    deliver(15, 7, name="late")
    assert run(HOUR).status == "pass"
    deliver(15, -7, name="later")
    assert run(2 * HOUR).status == "fail"


def test_rows_older_than_the_first_run_are_unchecked_until_they_change_or_are_asked_for(cli):
    deliver_days(1)
    for days_ago in (100, 200, 300):
        deliver(days_ago, 1, -1)
    (unchecked,) = run().unchecked
    assert unchecked == Unchecked("t", 6, "no run has evaluated their windows; 'run --from DATE' does")
    deliver(200, 1, 1)
    report = run(HOUR)
    assert (report.status, report.unchecked[0].rows, report.covers.start) == ("pass", 4, MIDNIGHT - 99 * DAY)
    day = (MIDNIGHT - 100 * DAY).date().isoformat()
    assert run_command(cli, 2 * HOUR, "--from", day, "--to", day) == (1, [(100, "fail")])
    assert (run(3 * HOUR).status, run(3 * HOUR).unchecked[0].rows) == ("fail", 2)


def test_days_are_evaluated_again_on_request_with_both_ends(cli):
    deliver_days(20)
    run()
    assert run_command(cli, HOUR, "--from", "2026-02-15", "--to", "2026-02-17") == (
        0,
        [(15, "pass"), (14, "pass"), (13, "pass")],
    )
    assert run(2 * HOUR, start="2026-02-28").window.start == MIDNIGHT - DAY
    assert run(2 * HOUR, start="2026-02-20", end=date(2026, 2, 21)).window.start == MIDNIGHT - 9 * DAY


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--to", "2026-02-01"], "add --from DATE"),
        (["--from", "1 March"], "'1 March' is not a day"),
        (["--from", "2026-02-02", "--to", "2026-02-01"], "swap them"),
        (["--from", "2026-04-01"], "no closed window"),
        (["--from", "1900-01-01"], "more than 10,000 windows"),
        (["--from", "2026-02-01", "--data", "lake/1.parquet"], "a batch has no windows"),
    ],
)
def test_days_that_cannot_be_evaluated_are_refused(cli, flags, words):
    deliver_days(2)
    finished = cli("run", "c.yaml", "--as-of", NOW.isoformat(), *flags)
    assert finished.code == 2 and words in finished.err


def test_a_rewritten_file_has_only_its_changed_windows_evaluated_again(cli):
    def write(changed):
        rows = (f"{MIDNIGHT - days * DAY:%Y-%m-%d}T01:00:00Z,{changed if days == 30 else 1}" for days in range(1, 41))
        text("t.csv", "at,x\n" + "\n".join(rows))

    write_contract(path="t.csv")
    write(1)
    run()
    write(-1)
    assert run_command(cli) == (1, [(30, "fail"), (1, "fail")])


def test_a_changed_rule_is_applied_to_every_window(cli, slack):
    deliver_days(20)
    deliver(12, 99)
    run()
    write_contract(field("x", "integer", minimum=0, maximum=10))
    assert run_command(cli) == (1, [(12, "fail"), (1, "fail")])
    write_contract(field("x", "integer", minimum=0, maximum=100))
    assert run_command(cli, 2 * HOUR) == (0, [(12, "pass"), (1, "pass")])
    assert titles(slack) == ["1 check failing", "resolved after 1 h"]


def with_parent():
    child = field("x", "integer", relationships=[{"to": "parent.x"}])
    parent = {"name": "parent", "properties": [X], **NO_DRIFT}
    write_contract(child, path="{model}/*.parquet", tables=[parent])
    for days_ago in range(1, 21):
        parquet(f"t/{days_ago}.parquet", at=[MIDNIGHT - days_ago * DAY], x=[2 if days_ago in (3, 15) else 1])
    parquet("parent/all.parquet", x=[1, 2])


def test_a_deleted_parent_row_is_found_in_the_windows_of_its_orphans(cli):
    with_parent()
    run()
    parquet("parent/all.parquet", x=[1])
    assert run_command(cli) == (1, [(15, "fail"), (3, "fail"), (1, "fail")])
    parquet("parent/all.parquet", x=[1, 2])
    assert run_command(cli, 2 * HOUR) == (0, [(15, "pass"), (3, "pass"), (1, "pass")])


def test_a_rule_that_could_not_be_measured_sees_the_windows_that_changed_meanwhile():
    write_contract(quality=[query("SELECT count(*) FROM t WHERE y < 0")])
    for days_ago in range(1, 16):
        deliver(days_ago)
    assert run().status == "error"
    parquet("lake/1.parquet", at=[MIDNIGHT - DAY], x=[1], y=[1])
    parquet("lake/12.parquet", at=[MIDNIGHT - 12 * DAY + HOUR], x=[1], y=[-1])
    assert "in the window of 2026-02-18" in result(run(HOUR), "sql").message


def test_checking_only_the_healthy_object_leaves_the_status_and_the_incident(cli, slack):
    with_parent()
    parquet("parent/all.parquet", x=[1, 2, -1])
    run()
    for hours in range(1, 5):
        report = run(hours * HOUR, object="t")
        assert (report.status, [unchecked.object for unchecked in report.unchecked]) == ("pass", ["parent"])
    assert cli("status", "--format", "json").records[0]["status"] == "fail"
    assert titles(slack) == ["1 check failing"]


def test_a_clean_batch_does_not_clear_a_breach_on_the_server(cli, slack):
    deliver_days(3)
    deliver(1, -1)
    run()
    assert [run(hours * HOUR, data="lake/2.parquet").status for hours in range(1, 5)] == ["pass"] * 4
    assert cli("status", "--format", "json").records[0]["status"] == "fail"
    assert titles(slack) == ["1 check failing"]


def test_days_that_are_deleted_for_their_age_are_no_breach_but_a_lost_day_is(tmp_path):
    write_contract(quality=[SOME_ROWS])
    deliver_days(20)
    run()
    deliver(20_000)  # a stray row from 1971 does not make the others any less the oldest
    run()
    for days_ago in (20, 19):
        (tmp_path / f"lake/{days_ago}.parquet").unlink()
    assert run(HOUR).status == "pass"
    (tmp_path / "lake/12.parquet").unlink()
    assert result(run(2 * HOUR), "rowCount").message == "in the window of 2026-02-18, 0 rows"


def database(statement):
    with duckdb.connect("w.duckdb") as connection:
        connection.execute(f"SET TimeZone = 'UTC'; {statement}")


@pytest.mark.parametrize("has_updated_column", [True, False])
def test_an_update_in_a_database_is_found_by_its_updated_column_or_else_by_the_full_check(has_updated_column):
    database(f"""CREATE TABLE t AS SELECT TIMESTAMPTZ '{NOW}' - n * INTERVAL 1 DAY AS "at", "at" AS updated, 1 AS x
                 FROM range(1, 41) AS days(n)""")
    window = DAILY | ({"updatedColumn": "t.updated"} if has_updated_column else {"fullCheck": "P3D"})
    server = {"server": "db", "type": "duckdb", "database": "w.duckdb", "schema": "main"}
    write_contract(X, field("updated", "timestamp"), window=window, servers=[server])
    assert run().unchecked == ()
    database(f"""UPDATE t SET x = -1, updated = '{NOW}' WHERE "at" = '{NOW - 30 * DAY}'""")
    report = run(HOUR)
    if has_updated_column:
        assert (report.status, report.unchecked) == ("fail", ())
    else:
        (unchecked,) = report.unchecked
        assert (report.status, unchecked.rows) == (
            "pass",
            32,
        ) and "set the window's 'updatedColumn'" in unchecked.reason
        assert (run(3 * DAY).status, report.covers.start) == ("fail", MIDNIGHT - 8 * DAY)
    database("UPDATE t SET x = 1")  # by hand, which leaves `updated` as it is
    assert run(3 * DAY + HOUR).status == "pass"


def test_a_run_with_a_mistyped_month_leaves_no_breach_behind(monkeypatch):
    monkeypatch.setattr(Clock, "now", lambda _: NOW + HOUR)
    write_contract(quality=[SOME_ROWS])
    deliver_days(3)
    run()
    assert Monitor("c.yaml").run(as_of="2026-04-02").status == "fail"
    assert run(HOUR).status == "pass"


def null_limit(percent):
    return {"metric": "nullValues", "mustBeLessThan": percent, "unit": "percent"}


def test_a_rule_keeps_its_id_its_history_and_its_mute_when_a_sibling_comes_and_goes(store, slack, cli):
    def ids_by_limit(*limits, hours):
        write_contract(field("x", "integer", quality=list(map(null_limit, limits))))
        results = [r for r in run(hours * HOUR).results if r.rule == "nullValues"]
        return dict(zip(limits, (r.id for r in results), strict=True))

    deliver(1, 1, 2)
    assert ids_by_limit(10, hours=0) == {10: "t.x.nullValues"}
    cli("mute", "c", "--rule", "t.x.nullValues", "--for", "P9D", "--reason", "known", "--as-of", NOW.isoformat())
    deliver(1, 1, None)
    both = ids_by_limit(90, 10, hours=1)
    assert both[10] == "t.x.nullValues" and both[90].startswith("t.x.nullValues.")
    assert ids_by_limit(20, 90, hours=2) == {20: "t.x.nullValues", 90: both[90]}
    assert slack.messages == []
    assert ids_by_limit(90, hours=3) == {90: both[90]}
    assert ids_by_limit(80, hours=4)[80] not in both.values()


@pytest.mark.parametrize("days_ago", [3, 120])
def test_a_breach_stays_open_when_the_contract_gains_a_window(days_ago, slack):
    write_any_contract(field("at", "timestamp"), X, path="lake/*.parquet", table=NO_DRIFT)
    deliver_days(4)
    deliver(days_ago, -1)
    run()
    write_contract()
    assert [run(hours * HOUR).status for hours in range(1, 5)] == ["fail"] * 4
    deliver(days_ago, 1)
    assert (run(5 * HOUR).status, titles(slack)) == ("pass", ["1 check failing", "resolved after 5 h"])


@pytest.mark.parametrize("window", [{"every": "PT12H"}, {"timezone": "Europe/Berlin"}])
def test_bad_rows_keep_their_state_when_the_windows_change(window, slack):
    deliver_days(5)
    deliver(4, -1)
    run()
    deliver(3, -1)
    assert [run(later).status for later in (HOUR, DAY + 2 * HOUR)] == ["fail", "warn"]
    announced = titles(slack)
    write_contract(window=DAILY | window)
    assert (failures(run(DAY + 3 * HOUR)), titles(slack)) == ({"x.minimum.unrepaired": 1}, announced)


def test_a_window_that_loses_all_its_rows_is_not_called_resolved(slack, tmp_path):
    deliver_days(3)
    deliver(1, -1)
    run()
    (tmp_path / "lake/1.parquet").unlink()
    run(HOUR)
    assert slack.messages[-1].payload["text"] == "c: closed. Its rows are no longer where they failed: t.x.minimum."


def test_rows_that_a_sql_rule_cannot_see_are_unchecked_and_resolve_nothing(slack):
    no_negatives = {"type": "sql", "query": "SELECT count(*) FROM {object} WHERE x < 0", "mustBe": 0}
    write_contract(field("x", "integer"), table=NO_DRIFT | {"quality": [no_negatives]})
    deliver(1, 1, -1)
    run()
    parquet("lake/1.parquet", at=[MIDNIGHT - HOUR, None], x=[1, -1])
    (unchecked,) = run(HOUR).unchecked
    assert (unchecked.rows, "not the SQL rules" in unchecked.reason) == (1, True)
    assert titles(slack) == ["1 check failing", "closed"]


def test_a_recent_breach_is_announced_again_only_if_it_becomes_far_worse(slack):
    for hours, bad_rows in enumerate([1, 2, 3, 500, 501]):
        deliver(1, *[-1] * bad_rows)
        run(hours * HOUR)
    assert titles(slack) == ["1 check failing", "1 check failing on more data"]


def test_a_repair_is_announced_though_a_warning_keeps_the_incident_open(slack):
    for hours, x in enumerate([-1, 1, 1, -1]):
        parquet("lake/1.parquet", at=[MIDNIGHT - HOUR], x=[x], undeclared=[1])
        run(hours * HOUR)
    assert titles(slack) == ["2 checks failing", "1 check passing again", "1 more check failing"]


def test_the_terminal_names_the_bad_rows_that_a_pass_leaves_out(cli):
    deliver_days(5)
    deliver(4, -1)
    run()
    printed = " ".join(cli("run", "c.yaml", "--as-of", NOW.isoformat()).out.split())
    assert "WAIVED t.x.minimum" in printed and "in the window of 2026-02-26, 1 of 1 rows are below 0" in printed
