"""A run over a database fetches only what is new, and finds what it would find in all the rows."""

import re
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contract_ops import Monitor, check
from contract_ops.engines.server_side.partial_read import PartialRead
from contract_ops.rules import windows
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, contract, failures, field, latency, result
from contract_ops_tests.databases import DATABASES, on_databases
from contract_ops_tests.engines.test_survey import spans, survey

every_server = on_databases(*(name for name, kind in DATABASES.items() if kind.summarises))
AT, ID, X = field("at", "timestamp"), field("id", "integer", primaryKey=True), field("x", "integer", minimum=0)
NO_DRIFT = {"customProperties": [{"property": "drift", "value": False}]}
OLD, RECENT, NEWEST = (MIDNIGHT - days * DAY + HOUR for days in (12, 3, 1))
DAYS, ROWS_A_DAY = 12, 10


@pytest.fixture(autouse=True)
def short_history(monkeypatch):
    monkeypatch.setattr(windows, "FIRST_RUN_WINDOWS", DAYS + 1)


def orders(**columns):
    times = [MIDNIGHT - day * DAY + n * HOUR for day in range(DAYS, 0, -1) for n in range(ROWS_A_DAY)]
    made = {"id": range(len(times)), "at": times, "x": [1] * len(times)}
    return pa.table(made | {name: [make(at) for at in times] for name, make in columns.items()})


def terms(database, *fields, window=DAILY, **options):
    return contract(*fields, table=NO_DRIFT, ours={"window": window}, servers=database.servers, **options)


def fetched(report, table="t"):
    return int(re.search(r"fetched ([\d,]+) row", result(report, "source", table).message)[1].replace(",", ""))


def update(database, change, where):
    database.execute(f"UPDATE {database.table('t')} SET {change} WHERE {where}")


@every_server
def test_a_run_fetches_only_new_and_changed_windows_and_the_candidates(database):
    database.store({"t": orders(loaded=lambda at: at + HOUR)})
    bounded = field("at", "timestamp", required=True, minimum=f"{OLD - HOUR:%Y-%m-%dT%H:%M:%SZ}")
    slas = [*latency(30), {"property": "latency", "value": 30, "unit": "h", "element": "t.loaded"}]
    monitor = Monitor(terms(database, ID, bounded, X, field("loaded", "timestamp"), slaProperties=slas), ":memory:")
    first, again = monitor.run(as_of=NOW), monitor.run(as_of=NOW)
    assert (fetched(first), fetched(again), again.status, again.unchecked) == (DAYS * ROWS_A_DAY, 0, "pass", ())
    assert [found for found in again.results if found.rule != "source"] == [
        found for found in first.results if found.rule != "source"
    ]
    assert re.fullmatch(
        r"read 120 rows from .*; fetched 0 rows and \d+ summary rows \(.*", result(again, "source").message
    )

    database.insert("t", [(1000 + n, MIDNIGHT + n * HOUR, 1, MIDNIGHT + n * HOUR) for n in range(5)])
    assert [fetched(monitor.run(as_of=as_of)) for as_of in (NOW, NOW + HOUR, NOW + DAY, NOW + DAY)] == [5, 0, 5, 0]

    update(database, "x = -1", "id = 0")  # in place, with no `updatedColumn`
    report = monitor.run(as_of=NOW + DAY)
    assert (failures(report), fetched(report)) == ({"x.minimum": 1}, ROWS_A_DAY)
    update(database, "x = 1", "id = 0")
    update(database, "id = 15", "id = 1004")
    report = monitor.run(as_of=NOW + DAY)
    assert (failures(report), fetched(report)) == ({"id.primaryKey": 1}, ROWS_A_DAY + 5 + 1)
    report = monitor.run(as_of=NOW + DAY)
    assert (failures(report), fetched(report)) == ({"id.primaryKey": 1}, 2)


@every_server
def test_only_the_parents_of_fetched_rows_are_fetched_and_a_deleted_parent_shows(database):
    database.store({"t": orders().set_column(2, "x", pa.array(range(120))), "parent": orders()})
    parent = {"name": "parent", "properties": [ID, AT, X], **NO_DRIFT}
    child = field("x", "integer", relationships=[{"to": "parent.id"}])
    window = DAILY | {"column": ["t.at", "parent.at"]}
    monitor = Monitor(terms(database, ID, AT, child, tables=[parent], window=window), ":memory:")
    monitor.run(as_of=NOW)
    report = monitor.run(as_of=NOW)
    assert (report.status, fetched(report), fetched(report, "parent")) == ("pass", 0, 0)
    database.execute(f"DELETE FROM {database.table('parent')} WHERE id = 100")
    database.execute(f"UPDATE {database.table('t')} SET x = 101 WHERE id = 25")
    report = monitor.run(as_of=NOW)
    assert failures(report) == {"x.foreignKey": 1}
    # The parent gives the two windows that are due, and the keys that those eleven rows refer to.
    assert (fetched(report), fetched(report, "parent")) == (ROWS_A_DAY + 1, 3 * ROWS_A_DAY - 1)


WORDS = ["a", "A", "a ", "á", "ss", "ß", "😀", "😁"]
LOOSE_TEXT = {
    "postgres": "TEXT COLLATE loose",
    "mariadb": "VARCHAR(20) COLLATE utf8mb4_unicode_ci",
    "sqlite": "TEXT COLLATE NOCASE",
}


@on_databases(*LOOSE_TEXT)
def test_a_collation_neither_hides_a_violation_nor_makes_one(database, request):
    kind = request.node.callspec.id
    if kind == "postgres":
        database.execute("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    database.types = {**database.types, "string": LOOSE_TEXT[kind]}
    database.store({"t": pa.table({"at": [OLD] * 8, "word": WORDS}), "parent": pa.table({"word": WORDS})})
    word = field("word", unique=True, relationships=[{"to": "parent.word"}])
    parent = {"name": "parent", "properties": [field("word")], **NO_DRIFT}
    monitor = Monitor(terms(database, AT, word, tables=[parent]), ":memory:")
    monitor.run(as_of=NOW)
    report = monitor.run(as_of=NOW)
    assert (failures(report), fetched(report)) == ({}, 0)
    database.store({"parent": pa.table({"word": WORDS[::2]})})
    assert failures(monitor.run(as_of=NOW)) == {"word.foreignKey": 4}
    database.store({"parent": pa.table({"word": WORDS}), "t": pa.table({"at": [OLD] * 8, "word": ["A", *WORDS[1:]]})})
    assert failures(monitor.run(as_of=NOW)) == {"word.unique": 1}  # a change of case alone changes the hash


SPRING = datetime(2025, 3, 30, 2, 30)  # which Berlin's clocks skip
# The server takes each pair for different, and the engine for equal.
EQUAL_TO_THE_ENGINE = {
    "spellings of a time": (field("k", "timestamp", unique=True), ["2026-01-01T01:00:00+01:00", "2026-01-01 00:00:00"]),
    "spellings of a date": (field("k", "date", unique=True), ["2026-01-31", " 31.01.2026"]),
    "a skipped hour": (field("k", "timestamp", unique=True, defaultTimezone="Europe/Berlin"), [SPRING, SPRING + HOUR]),
    "zeros": (field("k", "number", unique=True), [0.0, -0.0]),
}


@on_databases("postgres", "mariadb", "sqlite")
def test_values_that_only_the_engine_finds_equal_are_duplicates(database):
    fields = [declared | {"name": f"k{n}"} for n, (declared, _) in enumerate(EQUAL_TO_THE_ENGINE.values())]
    columns = {f"k{n}": values for n, (_, values) in enumerate(EQUAL_TO_THE_ENGINE.values())}
    database.store({"t": pa.table({"at": [OLD, NEWEST], **columns})})
    for declared in fields:
        assert result(check(terms(database, AT, declared), as_of=NOW), "unique").value == 1, declared


@on_databases("sqlite")
@pytest.mark.parametrize(
    ("declared", "values", "null_values", "expected"),
    [
        (field("k", "integer", unique=True), "1, 1.0", [], {"k.unique": 1}),
        (field("k", "integer", unique=True), "'1', 1", [], {}),
        ({"name": "k", "unique": True}, "'1', 1", [], {"k.unique": 1}),
        (field("k", unique=True), "'NA', 'NA'", ["NA"], {}),
    ],
)
def test_storage_classes_and_null_markers_are_compared_as_the_engine_does(
    database, declared, values, null_values, expected
):
    old, new = values.split(", ")
    database.execute(f"CREATE TABLE t (at, k); INSERT INTO t VALUES ('{OLD}', {old}), ('{NEWEST}', {new})")
    database.entry["customProperties"] = [{"property": "reader", "value": {"nullValues": null_values}}]
    assert failures(check(terms(database, AT, declared), as_of=NOW)) == expected


@every_server
def test_a_key_that_is_partly_null_repeats_one_from_an_old_window(database):
    database.store({"t": pa.table({"at": [OLD, OLD, NEWEST], "a": [1, 2, 1], "b": [None, 5, None]})})
    pair = [{"metric": "duplicateValues", "arguments": {"properties": ["a", "b"]}, "mustBe": 0}]
    report = check(terms(database, AT, field("a", "integer"), field("b", "integer"), quality=pair), as_of=NOW)
    assert (result(report, "duplicateValues").value, fetched(report)) == (1, 2)


@on_databases("postgres", "sqlite")
@pytest.mark.parametrize(
    ("time_field", "window", "convert"),
    [
        (
            field("at", "timestamp", defaultTimezone="America/New_York", maximum="2026-02-25T00:00:00Z"),
            DAILY | {"timezone": "Asia/Kathmandu"},
            lambda at: at.replace(tzinfo=None),
        ),
        (field("at", "date", minimum="2026-02-20"), DAILY | {"timezone": "Pacific/Auckland"}, datetime.date),
        (AT, DAILY | {"timezone": "Europe/Berlin"}, lambda at: at),
    ],
    ids=["local times", "dates", "instants"],
)
def test_every_run_gives_the_results_of_a_file(database, time_field, window, convert):
    times = [MIDNIGHT + hours * HOUR for hours in range(-300, 100, 7)]
    times += [datetime(1, 1, 1, tzinfo=UTC), datetime(1969, 12, 31, 23, 59, 59, 999999, UTC), NOW + 9000 * DAY]
    rows = pa.table({"at": [*map(convert, times), None], "id": [n % 50 for n in range(len(times) + 1)]})
    database.store({"t": rows})
    pq.write_table(rows, "t.parquet")
    options = {"table": NO_DRIFT, "ours": {"window": window}, "slaProperties": latency(3)}
    ours = Monitor(contract(ID, time_field, servers=database.servers, **options), ":memory:")
    files = Monitor(contract(ID, time_field, path="t.parquet", **options), ":memory:")
    for as_of in (NOW, NOW + timedelta(minutes=1), NOW + DAY):
        found, expected = (
            ([(each.id, each.status, each.value, each.rows) for each in report.results], report.unchecked)
            for report in (ours.run(as_of=as_of), files.run(as_of=as_of))
        )
        assert found == expected


@on_databases("sqlite")
@pytest.mark.parametrize("start", [datetime(2025, 10, 24, tzinfo=UTC), datetime(1945, 7, 1, tzinfo=UTC)], ids=str)
def test_windows_in_a_zone_take_two_summary_rows_a_day_unless_its_offset_was_unusual(database, start):
    rows = pa.table({"at": [start + n * HOUR / 4 for n in range(4 * 96)]})
    pq.write_table(rows, "t.parquet")
    berlin = DAILY | {"timezone": "Europe/Berlin"}
    on_server = terms(database.store({"t": rows}), AT, window=berlin)
    assert spans(survey(on_server)) == spans(survey(contract(AT, ours={"window": berlin})))
    on_server = terms(database, AT, window=berlin)
    assert ("and 9 summary rows" in result(check(on_server, as_of=NOW), "source").message) == (start.year == 2025)


@on_databases("sqlite")
def test_a_failure_in_an_unchanged_window_is_still_located_and_its_rows_are_written(database, cli):
    count = 80
    status = ["sent" if n % 2 else "paid" for n in range(count)]
    rows = {"at": [NEWEST] * count, "x": [n % 2 * 100 for n in range(count)], "status": status}
    database.store({"t": pa.table(rows), "parent": pa.table({"x": [0]})})
    child = field("x", "integer", relationships=[{"to": "parent.x"}])
    monitor = Monitor(
        terms(database, AT, child, field("status"), tables=[{"name": "parent", "properties": [X]}]), ":memory:"
    )
    assert [result(monitor.run(as_of=NOW), "foreignKey").segment.value for _ in range(2)] == ["sent", "sent"]
    cli("failed-rows", "c.yaml", "--rule", "t.x.foreignKey", "--as-of", NOW.isoformat(), "-o", "bad.parquet")
    assert pq.read_table("bad.parquet")["status"].to_pylist() == ["sent"] * (count // 2)


@on_databases("sqlite")
def test_a_time_that_only_the_engine_can_read_is_in_its_window_and_the_report_says_what_may_be_missed(database):
    database.store({"t": orders()}).insert("t", [(500, "2026-02-25 10:00", -1)])
    monitor = Monitor(terms(database, ID, AT, X), ":memory:")
    monitor.run(as_of=NOW)
    assert [report.window.start.date() for report in monitor.history() if report.status == "fail"] == [
        date(2026, 2, 25)
    ]
    assert "set the window's 'updatedColumn'" in monitor.run(as_of=NOW).unchecked[0].reason


@on_databases("postgres")
def test_an_update_of_a_recent_row_shows_though_it_leaves_the_updated_column_alone(database):
    database.store({"t": orders(changed=lambda at: at)})
    window = DAILY | {"updatedColumn": "t.changed"}
    monitor = Monitor(terms(database, ID, AT, X, field("changed", "timestamp"), window=window), ":memory:")
    monitor.run(as_of=NOW)
    assert fetched(monitor.run(as_of=NOW)) == 0
    update(database, "x = -1", "id IN (0, 100)")
    assert failures(monitor.run(as_of=NOW)) == {"x.minimum": 1}
    assert failures(monitor.run(as_of=NOW + 7 * DAY))["x.minimum"] == 1  # the full check finds the old one


@on_databases("sqlite")
def test_a_member_that_only_unchanged_windows_have_is_still_reported(database):
    database.store({"t": orders(doc=lambda at: '{"a": 1, "b": 2}' if at == RECENT else '{"a": 1}')})
    monitor = Monitor(terms(database, AT, field("doc", "object", properties=[field("a", "integer")])), ":memory:")
    for _ in range(2):
        assert "doc.b" in result(monitor.run(as_of=NOW), "undeclared").message


@on_databases("mariadb")
@pytest.mark.parametrize("row", [0, 100], ids=["old", "cached"])
def test_without_a_snapshot_a_window_is_remembered_by_the_rows_that_were_read(database, monkeypatch, row):
    database.store({"t": orders()}).execute("ALTER TABLE t ENGINE = MyISAM")
    monitor = Monitor(terms(database, ID, AT, X), ":memory:")
    monitor.run(as_of=NOW)
    update(database, "x = -1", f"id = {row}")
    fetch = PartialRead._fetch_due_rows
    with monkeypatch.context() as patch:
        patch.setattr(
            PartialRead, "_fetch_due_rows", lambda *given: update(database, "x = 2", f"id = {row}") or fetch(*given)
        )
        assert monitor.run(as_of=NOW).status == "pass"
    update(database, "x = -1", f"id = {row}")  # as it was surveyed
    assert failures(monitor.run(as_of=NOW)) == {"x.minimum": 1}


@on_databases("postgres", "mariadb", "sqlite")
def test_the_survey_and_the_scan_see_one_snapshot(database, monkeypatch):
    database.store({"t": orders()})
    spool = PartialRead.spool
    monkeypatch.setattr(PartialRead, "spool", lambda self: update(database, "x = -1", "id = 119") or spool(self))
    monitor = Monitor(terms(database, ID, AT, X), ":memory:")
    assert [failures(monitor.run(as_of=NOW)) for _ in range(2)] == [{}, {"x.minimum": 1}]
