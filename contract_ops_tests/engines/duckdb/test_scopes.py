"""Every row is in one scope or is counted as unmeasured, and bad rows are noticed at any age and told apart."""

import hashlib
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.model.measurements import MAX_ROW_IDS, NO_WINDOW, Unmeasured, ViolationCount
from contract_ops.model.results import HistoryKey, Window
from contract_ops.store import window_cache
from contract_ops.store.database import Store
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, contract, field, latency, own, parquet, text
from contract_ops_tests.engines.measuring import PLACEHOLDER, counts, measure, untidy_table, violations

AT = field("at", "timestamp")
X = field("x", "integer", minimum=0)
KEY = field("id", "integer", primaryKey=True)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def day(days_ago):
    return Window(MIDNIGHT - days_ago * DAY, MIDNIGHT - (days_ago - 1) * DAY)


def daily(*fields, window=None, **options):
    return contract(*fields, ours={"window": DAILY | (window or {})}, **options)


def row_id(*texts):
    joined = ",".join("null" if value is None else f'"{value}"' for value in texts)
    return int(hashlib.md5(f"[{joined}]".encode()).hexdigest()[:13], 16)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_each_row_has_its_scope(form):
    now = NOW + 2 * DAY
    no_window = [None, PLACEHOLDER, now + HOUR, datetime(9999, 12, 31, tzinfo=UTC)]
    not_asked = [EPOCH - DAY, EPOCH + DAY, day(2).start]
    times = [*no_window, *not_asked, EPOCH, day(1).start, MIDNIGHT, NOW, NOW + HOUR, now]
    parquet(at=times, x=[-1] * len(times))
    text("t.csv", "at,x\n" + "".join(f"{time.isoformat() if time else 'soon'},-1\n" for time in times))
    terms = daily(AT, X, path=f"t.{form}")
    measured = measure(terms, [EPOCH], now=now)
    expected = {Window(EPOCH, EPOCH + DAY): 1, day(1): 1, day(0): 2, NO_WINDOW: 4}
    assert violations(measured, "x.minimum") == expected
    assert measured.row_counts == expected | {None: 11}
    assert (measured.rows_before, measured.timeless_rows, measured.has_uncounted_rows) == (3, 2, False)

    closed_only = measure(terms, now=now, with_open=False)
    assert (closed_only.row_counts, closed_only.rows_before) == ({None: 13, day(1): 1}, 4)
    assert list(counts(closed_only, "x.minimum")) == [day(1)]


def test_a_date_is_at_the_start_of_its_day_in_the_windows_zone():
    parquet(at=[date(2026, 3, number) for number in (1, 2, 2, 3, 4, 4, 4)], x=[-1] * 7)
    terms = daily(field("at", "date"), X, window={"timezone": "Asia/Tokyo"})
    measured = measure(terms, now=MIDNIGHT + 15 * HOUR)  # when the 3rd begins there
    assert list(violations(measured, "x.minimum").values()) == [1, 2, 3]
    assert (measured.row_counts[None], measured.rows_before) == (6, 0)


def test_empty_scopes_have_counts_and_blocked_rules_have_reasons():
    parquet(at=[day(2).start], x=[1])
    rules = [{"metric": "rowCount", "mustBe": 1}]
    measured = measure(daily(AT, X, field("gone", required=True), window={"delay": "PT12H"}, quality=rules))
    empty = dict.fromkeys([day(1), day(0), NO_WINDOW], ViolationCount(0, 0))
    assert counts(measured, "x.minimum") == {day(2): ViolationCount(0, 1)} | empty
    assert [counts(measured, "gone.required")[scope].status for scope in empty] == ["skip"] * 3


def test_a_condition_stands_at_as_of_outside_the_closed_windows():
    parquet(at=[day(3).start, MIDNIGHT, None], x=[1, 1, 1])
    terms = daily(AT, X, quality=[own("condition", expression="now() <> TIMESTAMP '2026-03-02 06:00:00' OR x = 0")])
    assert violations(measure(terms, [day(3).start]), "condition") == {day(0): 1, NO_WINDOW: 1}


def test_a_key_belongs_to_its_first_scope_in_time():
    future, hidden = NOW + 9 * DAY, NOW + HOUR
    rows = [(day(1).start, 1), (None, 1), (future, 2), (MIDNIGHT, 2), (hidden, 3), (future, 3)]
    rows += [(day(5).start, 4), (day(9).start, 4), (day(1).start, 5), (day(5).start, 5)]
    parquet(at=[time for time, _ in rows], id=[key for _, key in rows])
    measured = measure(daily(AT, KEY), [day(9).start], now=NOW + DAY, cache={})
    (rule_id,) = measured.violations_elsewhere
    assert violations(measured, rule_id.removeprefix("t.")) == {day(1): 2, NO_WINDOW: 1}
    assert measured.violations_elsewhere[rule_id] == {day(5): 1}


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_violations_elsewhere_are_those_that_measuring_there_gives(zone):
    terms = untidy_table(zone)
    some = measure(terms, [day(4).start], cache={})
    every = measure(terms, [day(days_ago).start for days_ago in range(1, 33)], cache={})
    assert len(some.violations_elsewhere) == 4
    for rule_id, elsewhere in some.violations_elsewhere.items():
        found = counts(every, rule_id.removeprefix("t."))
        assert len(elsewhere) > 3
        assert elsewhere == {
            scope: count.violations
            for scope, count in found.items()
            if scope not in some.row_counts and isinstance(count, ViolationCount) and count.violations
        }
        assert counts(some, rule_id.removeprefix("t.")).items() <= found.items()
    assert measure(terms).violations_elsewhere == {}


@pytest.mark.parametrize("zone", [None, "UTC"])
@pytest.mark.parametrize("layout", ["files", "row groups"])
def test_what_lies_between_the_windows_is_not_decoded(layout, zone):
    times = pa.array([day(days_ago).start for days_ago in (9, 5, 1)] + [None], pa.timestamp("us", zone))
    table = pa.table({"at": times, "x": [-1] * 4})
    Path("t").mkdir()
    for number, rows in enumerate([table] if layout == "row groups" else [table.slice(row, 1) for row in range(4)]):
        pq.write_table(rows, f"t/{number}.parquet", row_group_size=1)
    path, group = ("t/0.parquet", 1) if layout == "row groups" else ("t/1.parquet", 0)
    chunks = pq.read_metadata(path).row_group(group)
    with Path(path).open("r+b") as file:
        for chunk in map(chunks.column, range(2)):
            file.seek(chunk.dictionary_page_offset)
            file.write(b"\xff" * chunk.total_compressed_size)
    terms = daily(AT, X, path="t/*.parquet", slaProperties=latency())
    measured = measure(terms, [day(9).start], cache={})
    assert (violations(measured, "x.minimum"), measured.rows_before) == ({day(9): 1, day(1): 1, NO_WINDOW: 1}, 1)
    assert isinstance(measure(terms, [day(5).start]), Unmeasured)


def test_many_gaps_lose_no_row_and_the_newest_row_may_lie_in_one():
    parquet(at=[day(days_ago).start for days_ago in range(3, 103)], x=[-1] * 100)
    asked = [day(days_ago) for days_ago in range(4, 103, 2)]
    measured = measure(daily(AT, X, slaProperties=latency()), [window.start for window in asked])
    assert (violations(measured, "x.minimum"), measured.rows_before) == (dict.fromkeys(asked, 1), 50)
    assert [metric.newest for metric in measured.measurements.values() if hasattr(metric, "newest")] == [day(3).start]


def test_unread_partitions_are_flagged_and_a_placeholder_is_read():
    for name in ("0001-01-01", "2026-01-01", "2026-01-02", "2026-03-01"):
        text(f"t/at={name}/rows.csv", "x\n-1\n")
    measured = measure(daily(field("at", "date"), X, path="t/*/*.csv"))
    assert violations(measured, "x.minimum") == {day(1): 1, NO_WINDOW: 1}
    assert (measured.rows_before, measured.has_uncounted_rows) == (1, True)


def test_with_a_history_a_foreign_key_reads_early_partitions():
    for name in ("2026-01-01", "2026-01-02", "2026-03-01"):
        text(f"t/at={name}/rows.csv", f"x\n{name[-1]}\n")
    text("parent/all/rows.csv", "id\n2\n")
    child = field("x", "integer", relationships=[{"to": "parent.id"}])
    terms = daily(field("at", "date"), child, path="{model}/*/*.csv", tables=[{"name": "parent", "properties": [KEY]}])
    assert list(measure(terms, cache={}).violations_elsewhere.values()) == [{day(60): 1}]
    assert measure(terms).has_uncounted_rows


def test_an_id_is_made_of_the_key_and_the_bad_value():
    parquet(at=[day(1).start] * 4 + [None], id=[1.0, 2.0, 3.0, 3.0, 4.0], x=[-1, -2, 0, 0, -1])
    terms = daily(field("at", "timestamp", required=True), field("id", "number", primaryKey=True), X)
    measured = measure(terms, cache={})
    ids = {key: count.row_ids for key, count in measured.measurements.items() if count.row_ids}
    (key_rule,) = measured.violations_elsewhere
    assert ids == {
        ("t.x.minimum", day(1)): tuple(sorted([row_id(1, -1), row_id(2, -2)])),
        ("t.x.minimum", NO_WINDOW): (row_id(4, -1),),
        ("t.at.required", None): (row_id(4, None),),
        (key_rule, day(1)): (row_id(3),),
    }
    for without_ids in (measure(terms), measure(terms, cache={}, data="t.parquet")):
        assert not any(count.row_ids for count in without_ids.measurements.values())


def test_no_classified_value_enters_an_id():
    parquet(at=[day(1).start] * 2, x=[-1, -1])
    secret = X | {"classification": "restricted", "unique": True}
    measured = measure(daily(AT, secret), cache={})
    assert counts(measured, "x.minimum")[day(1)].row_ids == (row_id("2026-03-01 00:00:00"),)
    assert counts(measured, "x.unique")[day(1)].row_ids == ()
    assert counts(measure(contract(AT, secret), cache={}), "x.minimum")[None].row_ids == ()


@pytest.mark.parametrize("is_large", [False, True])
def test_rules_that_share_a_pass_get_the_ids_of_their_own_rows(monkeypatch, is_large):
    monkeypatch.setattr(Scanner, "_is_worth_splitting", lambda *_: is_large)
    parquet(at=[day(1).start, day(1).start, day(2).start], x=[-1, None, -2])
    measured = measure(daily(AT, X | {"required": True}), [day(2).start, day(1).start], cache={})
    assert {key: count.row_ids for key, count in measured.measurements.items() if count.row_ids} == {
        ("t.x.minimum", day(1)): (row_id("2026-03-01 00:00:00", -1),),
        ("t.x.minimum", day(2)): (row_id("2026-02-28 00:00:00", -2),),
        ("t.x.required", day(1)): (row_id("2026-03-01 00:00:00", None),),
    }


def test_more_failing_rules_than_share_a_query_all_get_ids():
    parquet(**{f"x{number}": [-number, 0] for number in range(1, 26)})
    measured = measure(contract(*(X | {"name": f"x{number}"} for number in range(1, 26))), cache={})
    for number in range(1, 26):
        assert counts(measured, f"x{number}.minimum")[None].row_ids == (row_id(-number),)


def test_only_the_lowest_ids_are_kept():
    values = range(-MAX_ROW_IDS - 50, 0)
    parquet(x=[*values, *values])
    terms = contract(field("x", "integer"), quality=[own("condition", expression="x >= 0")])
    lowest = tuple(sorted(map(row_id, values))[:MAX_ROW_IDS])
    assert counts(measure(terms, cache={}), "condition")[None].row_ids == lowest


def test_cached_windows_keep_their_ids_and_empty_scopes_add_no_pass(monkeypatch):
    parquet(at=[day(9).start, day(1).start], x=[-1, -2])
    terms, key = daily(AT, X), HistoryKey("c", 1, "lake")
    first = measure(terms, [day(9).start], cache={})
    with Store(":memory:").writing() as db:
        window_cache.save(db, key, "t", first.cached_windows)
        cache = window_cache.load(db, key)
    scanned, run_pass = [], Scanner._run_pass
    monkeypatch.setattr(Scanner, "_run_pass", lambda *call: scanned.extend(call[1]) or run_pass(*call))
    again = counts(measure(terms, [day(9).start], cache=cache), "x.minimum")
    assert again[day(9)].row_ids == (row_id("2026-02-21 00:00:00", -1),)
    assert again[NO_WINDOW] == ViolationCount(0, 0)
    assert not [aggregate for aggregate in scanned if aggregate.rule.windowed]
