"""A survey gives each window's rows, and a digest that changes with them and with nothing else."""

import json
import zlib
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from contract_ops.common.settings import load_settings
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.survey import subject
from contract_ops.engines.survey.tables import survey_tables
from contract_ops.model.results import Window
from contract_ops.model.surveys import TableSurvey, WindowDigest
from contract_ops_tests.building import DAILY, DAY, HOUR, contract, field, parquet, query, text
from contract_ops_tests.servers import free_port
from contract_ops_tests.sources.remote import servers

MARCH = datetime(2026, 3, 1, tzinfo=UTC)
FIELDS = (field("at", "timestamp"), field("n", "integer"), field("changed", "timestamp"))
BERLIN = DAILY | {"timezone": "Europe/Berlin"}
UPDATED = DAILY | {"updatedColumn": "t.changed"}
# In Berlin, 29 March has 23 hours, and 25 October has 25. These are the first and last moments of both, and the next.
CLOCK_CHANGES = ["03-28 23:00", "03-29 21:59:59.999999", "03-29 22:00", "10-24 22:00", "10-25 22:59", "10-25 23:00"]
BERLIN_DAYS = [("03-28 23:00", 23, 2), ("03-29 22:00", 24, 1), ("10-24 22:00", 25, 2), ("10-25 23:00", 24, 1)]


def windowed(path="d/*.parquet", window=DAILY, fields=FIELDS, **options):
    return contract(*fields, path=path, ours={"window": window}, **options)


def survey(made, previous=None, start=MARCH):
    """Of the object `t`, after a trip through the store's format."""
    location = DataLocation.for_contract(made)
    found = survey_tables(made, location, load_settings(), {"t": previous} if previous else {}, start).get("t")
    assert found is None or TableSurvey.from_bytes(found.to_bytes()) == found
    return found


def day(number):
    return MARCH + (number - 1) * DAY


def rows_by_day(found):
    return {(window.start - MARCH).days + 1: digest.rows for window, digest in found.windows.items()}


def changed_days(before, after):
    assert before.layout == after.layout
    differences = before.windows.items() ^ after.windows.items()
    return sorted({(window.start - MARCH).days + 1 for window, _ in differences})


def spans(found):
    """Each window's start, hours and rows."""
    return [
        (f"{window.start:%m-%d %H:%M}", (window.end - window.start) / HOUR, digest.rows)
        for window, digest in sorted(found.windows.items())
    ]


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that each opening of a table was given."""
    names = []
    open_table = subject.open_table

    def spy(*arguments, listing, **options):
        names.append(sorted(file.path.name for file in listing.files) if listing else None)
        return open_table(*arguments, listing=listing, **options)

    monkeypatch.setattr(subject, "open_table", spy)
    return names


def test_only_new_and_changed_files_are_read_and_only_their_changed_windows_differ(reads):
    made = windowed()
    parquet("d/a.parquet", at=[day(1), day(1), day(2), None], n=[1, 2, 3, 4])
    parquet("d/b.parquet", at=[day(2), day(3)], n=[5, 6])
    first = survey(made)
    assert (rows_by_day(first), first.unread_rows) == ({1: 2, 2: 2, 3: 1}, 0)
    assert first.is_exact and first.shows_updates
    assert survey(made, first) == first

    parquet("d/a.parquet", at=[day(1), day(1), day(2), None], n=[1, -1, 3, 4])
    updated = survey(made, first)
    assert changed_days(first, updated) == [1]
    parquet("d/late.parquet", at=[day(-400)], n=[7])
    Path("d/b.parquet").unlink()
    last = survey(made, updated)
    assert changed_days(updated, last) == [-400, 2, 3]
    assert reads == [["a.parquet", "b.parquet"], ["a.parquet"], ["late.parquet"]]
    assert last == survey(made)


def test_compacting_files_changes_no_window_but_swapping_values_between_rows_does():
    made = windowed(fields=FIELDS[:2])
    parquet("d/a.parquet", at=pa.array([day(1)], pa.timestamp("ms")), n=pa.array([-1], pa.int32()))
    parquet("d/b.parquet", at=pa.array([day(1) + HOUR], pa.timestamp("ns")), n=[2], undeclared=["x"])
    before = survey(made)
    Path("d/b.parquet").unlink()
    times = pa.array([day(1) + HOUR, day(1)], pa.timestamp("us"))
    parquet("d/a.parquet", at=times, n=[2, -1])
    assert changed_days(before, survey(made, before)) == []
    parquet("d/a.parquet", at=times, n=[-1, 2])
    assert changed_days(before, survey(made, before)) == [1]


def test_an_undeclared_column_counts_if_a_query_may_read_it():
    made = windowed("d/*.json", quality=[query("SELECT count(*) FROM t WHERE extra < 0")])
    text("d/a.json", '{"at": "2026-03-01T00:00:00", "extra": 1}')
    text("d/b.json", '{"at": "2026-03-02T00:00:00", "other": 1}')
    text("d/c.json", '{"at": "2026-03-03T00:00:00"}')
    before = survey(made)
    text("d/a.json", '{"at": "2026-03-01T00:00:00", "extra": -1}')
    text("d/c.json", '{"at":"2026-03-03T00:00:00"}')
    after = survey(made, before)
    assert (changed_days(before, after), after) == ([1], survey(made))


def test_a_value_that_changes_only_its_type_changes_its_window():
    made = windowed("d/*.json", fields=[FIELDS[0], field("code")])
    text("d/a.json", '{"at": "2026-03-01T00:00:00", "code": "5"}')
    before = survey(made)
    text("d/a.json", '{"at": "2026-03-01T00:00:00", "code": 5}')
    assert changed_days(before, survey(made, before)) == [1]


def test_a_digest_does_not_depend_on_the_files_that_were_read_with_it(reads):
    made = windowed("d/*.csv", fields=[FIELDS[0], field("n", "number")])
    text("d/a.csv", "at;n\n13/03/2026 10:00;1,5\n13/03/2026 11:00;\n")
    first = survey(made)
    text("d/b.csv", "at;n\n14/03/2026 10:00;1,234\n")
    second = survey(made, first)
    text("d/c.csv", "at;n\n02/03/2026 10:00;1\n")  # alone, it may be of February
    third = survey(made, second)
    assert reads == [["a.csv"], ["b.csv"], ["c.csv"], ["a.csv", "b.csv", "c.csv"]]
    assert (changed_days(second, third), rows_by_day(third)) == ([2], {2: 1, 13: 2, 14: 1})
    assert third == survey(made)


@pytest.mark.parametrize("content", ["", "at,n\n", "n\n1\n"])
def test_a_new_file_with_no_row_in_a_window_changes_nothing_and_is_read_once(content, reads):
    made = windowed("d/*.csv")
    text("d/a.csv", "at,n\n2026-03-01T10:00:00,1\n")
    before = survey(made)
    text("d/b.csv", content)
    after = survey(made, before)
    reads.clear()
    assert (after.windows, survey(made, after), reads) == (before.windows, after, [])


@pytest.mark.parametrize("content", [None, "", "n\n1\n", "at\n01/02/2026 10:00\n"])
def test_a_table_whose_times_cannot_be_read_is_left_out(content):
    if content is not None:
        text("d/a.csv", content)
    assert survey(windowed("d/*.csv")) is None


def test_a_damaged_file_leaves_its_table_out():
    parquet("d/a.parquet", at=[day(1)])
    before = survey(windowed())
    text("d/b.parquet", "PAR1")
    assert survey(windowed(), before) is None


def test_windows_follow_the_clock_and_a_new_layout_starts_afresh():
    parquet("d/a.parquet", at=[datetime.fromisoformat(f"2026-{moment}Z") for moment in CLOCK_CHANGES])
    daily = survey(windowed(window=BERLIN))
    assert spans(daily) == BERLIN_DAYS
    hourly = survey(windowed(window=BERLIN | {"every": "PT1H"}), daily)
    assert spans(hourly)[:3] == [("03-28 23:00", 1, 1), ("03-29 21:00", 1, 1), ("03-29 22:00", 1, 1)]
    assert hourly.layout != daily.layout
    reworded = [field("at", "timestamp", description="When it was placed."), *FIELDS[1:]]
    assert survey(windowed(window=BERLIN | {"delay": "PT1H"}, fields=reworded)) == daily


def test_a_time_inside_an_object_gives_the_window():
    parquet("d/a.parquet", head=[{"at": day(1)}, {"at": day(2)}, None])
    made = windowed(window=DAILY | {"column": "t.head.at"}, fields=[field("head", "object", properties=[FIELDS[0]])])
    assert rows_by_day(survey(made)) == {1: 1, 2: 1}


def test_early_partitions_stay_unread_until_they_change_or_the_history_reaches_them():
    made = windowed("d/**/*.csv", fields=[field("at", "date"), FIELDS[1]])
    for number in (1, 5, 10, 15, 20):
        text(f"d/at={day(number):%Y-%m-%d}/a.csv", "n\n1\n")
    first = survey(made, start=day(20))
    assert (rows_by_day(first), first.unread_rows) == ({15: 1, 20: 1}, None)
    assert survey(made, first, day(21)) == first
    extended = survey(made, first, day(10))
    assert (changed_days(first, extended), extended.unread_rows) == ([10], None)
    text("d/at=2026-03-01/a.csv", "n\n1\n2\n")
    changed = survey(made, extended, day(10))
    assert (rows_by_day(changed), changed.unread_rows) == ({1: 2, 10: 1, 15: 1, 20: 1}, 1)


def test_files_in_folders_whose_classified_values_are_masked_are_told_apart():
    made = windowed("d/**/*.parquet", fields=[FIELDS[0], field("who", classification="restricted")])
    parquet("d/who=alice/a.parquet", at=[day(1)])
    parquet("d/who=bobby/a.parquet", at=[day(2)])
    before = survey(made)
    Path("d/who=bobby").rename("d/who=carol")
    assert changed_days(before, survey(made, before)) == [2]
    assert b"alice" not in zlib.decompress(before.to_bytes())


def test_old_parquet_files_in_a_bucket_are_counted_by_their_footers(s3, reads):
    folder = s3.new_folder()

    def upload(number, rows):
        values = [hash((number, row)) for row in range(rows)]
        s3.put(f"{folder}/{number}.parquet", Path(parquet(at=[day(number)] * rows, n=values)).read_bytes())

    for number, rows in {1: 10, 2: 20, 3: 100_000, 10: 100_000}.items():
        upload(number, rows)
    made = windowed(servers=servers(type="s3", location=f"{folder}/*.parquet", format="parquet"))
    first = survey(made, start=day(10))
    assert (rows_by_day(first), first.unread_rows) == ({10: 100_000}, 100_030)
    assert survey(made, first, day(10)) == first
    upload(2, 21)
    second = survey(made, first, day(10))
    assert (rows_by_day(second), second.unread_rows) == ({2: 21, 10: 100_000}, 100_010)
    assert reads[1:] == [["2.parquet"]]
    assert survey(made, second, day(1)).windows == survey(made, start=day(1)).windows


@pytest.fixture(params=["postgres", "postgres as text", "duckdb", "delta"])
def database(request):
    """The `servers` of a table `t`, and a function that replaces its rows with some that are given in SQL."""
    kind = request.param
    select = 'SELECT a::{0} AS "at", b::int AS n, c::{0} AS changed FROM (VALUES {1}) AS v(a, b, c)'
    if kind == "duckdb":

        def fill(rows):
            with duckdb.connect("t.duckdb") as connection:
                connection.execute(f"CREATE OR REPLACE TABLE t AS {select.format('timestamp', rows)}")

        return servers(type="duckdb", database="t.duckdb"), fill
    if kind == "delta":
        from deltalake import write_deltalake

        def fill(rows):
            write_deltalake("t", pa.table(duckdb.sql(select.format("timestamp", rows))), mode="overwrite")

        return servers(type="local", path="t", format="delta"), fill
    entries, execute = request.getfixturevalue("new_postgres")
    column_type = "timestamp" if kind == "postgres" else "text"
    return entries, lambda rows: execute(
        f"DROP TABLE IF EXISTS t; CREATE TABLE t AS {select.format(column_type, rows)}"
    )


@pytest.fixture
def new_postgres(postgres, monkeypatch):
    """The `servers` of an empty database, and a function that runs SQL in it."""
    monkeypatch.setenv("PGUSER", "postgres")
    name = postgres.new_database()
    entries = servers(type="postgres", host="127.0.0.1", port=postgres.port, database=name, schema="public")
    return entries, lambda statement: postgres.execute(statement, name)


def test_a_database_shows_moved_counts_changed_times_and_changes_of_the_updated_column(database, request):
    entries, fill = database
    rows = [f"('2026-03-0{number} 10:00:00', 1, '2026-03-09 00:00:00')" for number in (1, 2, 3, 4, 5)]
    fill(", ".join([*rows, "(NULL, 1, NULL)", "('2026-03-06 10:00:00', 1, NULL)"]))
    made = windowed(window=UPDATED, servers=entries)
    before = survey(made)
    assert (rows_by_day(before), before.shows_updates, before.is_exact) == (dict.fromkeys(range(1, 7), 1), True, False)
    assert survey(made, before) == before
    assert survey(windowed(servers=entries)).shows_updates == (request.node.callspec.id == "postgres")  # by a hash

    rows[0] = rows[0].replace(", 1,", ", -1,")  # which nothing shows
    rows[1] = rows[1].replace("10:00:00", "10:00:00.000001")
    rows[2] = rows[2].replace("03-09", "03-08")
    fill(", ".join([*rows, rows[3], "('2026-03-06 10:00:00', 1, '2026-03-09 00:00:00')"]))
    assert changed_days(before, survey(made, before)) == [2, 3, 4, 6]


@pytest.mark.parametrize("column", ["1 AS other", "'soon'::text AS changed", "7 AS changed"])
def test_an_updated_column_that_is_absent_or_holds_no_times_has_every_column_hashed(new_postgres, column):
    entries, execute = new_postgres
    execute(f"CREATE TABLE t AS SELECT timestamp '2026-03-01' AS at, {column}")
    found = survey(windowed(window=UPDATED, servers=entries))
    assert (rows_by_day(found), found.is_exact) == ({1: 1}, True)


@pytest.mark.parametrize(
    ("column_type", "time_field"),
    [
        ("timestamptz", field("at", "timestamp")),
        ("timestamptz", field("at", "timestamp", defaultTimezone="Asia/Kathmandu")),
        ("timestamp", field("at", "timestamp")),
        ("timestamp", field("at", "timestamp", defaultTimezone="Asia/Kathmandu")),
        ("timestamp", field("at", "timestamp", defaultTimezone="Europe/Berlin")),
        ("date", field("at", "date")),
    ],
)
def test_postgres_groups_rows_into_the_windows_that_a_file_gives(new_postgres, reads, column_type, time_field):
    entries, execute = new_postgres
    moments = [datetime.fromisoformat(f"2026-{moment}") for moment in CLOCK_CHANGES]
    moments += [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(8000, 1, 1, 23, 59, 59, 999999)]
    moments += [
        datetime(2026, month, number) + step * HOUR / 6 for month, number in ((3, 29), (10, 25)) for step in range(40)
    ]
    texts = [*(f"{moment}+00" for moment in moments), "infinity", "-infinity", "0001-01-01", "20000-01-01"]
    execute(f'CREATE TABLE t AS SELECT unnest(ARRAY{texts})::{column_type} AS "AT" UNION ALL SELECT NULL')
    convert = {"timestamptz": lambda moment: moment.replace(tzinfo=UTC), "date": datetime.date}.get(column_type)
    parquet("d/a.parquet", at=list(map(convert, moments)) if convert else moments)
    for window in (DAILY, BERLIN, *([] if column_type == "date" else [BERLIN | {"every": "PT1H"}])):
        on_server = survey(windowed(window=window, fields=[time_field], servers=entries))
        assert not reads  # no column was copied
        assert on_server.count_rows(on_server.windows) == len(moments)
        assert spans(on_server) == spans(survey(windowed(window=window, fields=[time_field])))
        reads.clear()


def test_an_empty_postgres_table_has_no_windows_and_an_absent_one_is_left_out(new_postgres):
    entries, execute = new_postgres
    assert survey(windowed(servers=entries)) is None
    execute("CREATE TABLE t (at timestamptz)")
    assert survey(windowed(servers=entries)).windows == {}


def test_a_server_that_is_down_has_no_survey(monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_SOURCE_TIMEOUT", "1")
    made = windowed(servers=servers(type="postgres", host="127.0.0.1", port=free_port(), database="d", schema="public"))
    assert survey(made) is None


def test_the_stored_form_of_a_survey():
    digests = {Window(day(1), day(2)): WindowDigest(3, 2**64 - 1)}
    made = TableSurvey("abc", True, True, None, digests, {"f": digests}, {"g": None}, day(1), frozenset({True}))
    encoded = [[1772323200, 1772409600, 3, 2**64 - 1]]
    assert json.loads(zlib.decompress(made.to_bytes())) == {
        "version": 1,
        "layout": "abc",
        "shows_updates": True,
        "is_exact": True,
        "unread_rows": None,
        "windows": encoded,
        "files": {"f": encoded},
        "unread_files": {"g": None},
        "unread_before": 1772323200,
        "day_first": [True],
    }
    with pytest.raises(ValueError, match="version 2"):
        TableSurvey.from_bytes(zlib.compress(b'{"version": 2}'))
