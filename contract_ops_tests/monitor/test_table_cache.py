"""A run does not read a table that has not changed, and finds all that a run from scratch would."""

import json
import os
import random
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.csv
import pytest

from contract_ops import Monitor
from contract_ops.common.clock import Clock
from contract_ops.common.settings import load_settings
from contract_ops.engines.duckdb import measure
from contract_ops.engines.table_cache import TableCache
from contract_ops.monitor.runner import Runner
from contract_ops.rules import windows
from contract_ops.sources.files import glob
from contract_ops.sources.model import SourceFile
from contract_ops.store import metrics, table_cache, window_cache
from contract_ops.store.database import Store
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    NOW,
    contract,
    custom,
    failures,
    field,
    latency,
    own,
    query,
    result,
    text,
    write_contract,
)
from contract_ops_tests.databases import DATABASES, on_databases
from contract_ops_tests.engines.test_server_side import fetched

every_server = on_databases(*(name for name, kind in DATABASES.items() if kind.summarises))
AT, ID, X = field("at", "timestamp"), field("id", "integer", primaryKey=True), field("x", "integer", minimum=0)
PARENT = {"name": "parent", "properties": [ID, X]}
CHILD = field("x", "integer", relationships=[{"to": "parent.id"}])
SEEDS = range(int(os.environ.get("MODEL_SEEDS", "1")))
STEPS = 6 if len(SEEDS) == 1 else 12


class Folder:
    """Keeps each table in a file, behind the interface of a test database."""

    def __init__(self, form):
        self.form = form
        self.servers = [{"server": "lake", "type": "local", "path": f"{{model}}.{form}", "format": form}]

    def store(self, tables):
        for name, rows in tables.items():
            if self.form == "csv":
                pyarrow.csv.write_csv(rows, f"{name}.csv")
            else:
                text(f"{name}.json", "\n".join(json.dumps(row, default=str) for row in rows.to_pylist()))


@pytest.fixture
def opened(monkeypatch):
    """The names of the tables that were read and measured."""
    names, open_and_count = [], measure.open_and_count

    def noted(catalog, table, request):
        names.append(table.name)
        return open_and_count(catalog, table, request)

    monkeypatch.setattr(measure, "open_and_count", noted)
    return names


def table(rows=30, **columns):
    return pa.table({"id": range(rows), "at": [NOW - HOUR] * rows, "x": [1] * rows} | columns)


def change(chance, rows, now):
    """Return the rows after an insert, an update or a deletion, with values that may be wrong or in the future."""
    at = None if chance.random() < 0.1 else now - chance.choice([-900, -3, 0.5, 2, 20, 50]) * HOUR
    row = {"id": chance.randrange(40), "at": at, "x": chance.choice([-1, 0, 1, 2, 7, None])}
    index = chance.randrange(len(rows))
    return (
        rows[:index]
        + chance.choice([[row], [rows[index], row], [rows[index] | {"x": row["x"]}], []])
        + rows[index + 1 :]
    )


def random_terms(chance, place, window):
    quality = [
        own("condition", expression="x <> 7"),
        own("metric", expression="sum(x)", mustBeLessThan=40) | {"id": "total"},
        query("SELECT (SELECT count(*) FROM {object}) - count(*) FROM parent WHERE x = 1"),
    ]
    if chance.random() < 0.1:
        quality.append(own("condition", expression='"at" > now() - INTERVAL 30 HOUR'))
    child = CHILD | field("x", "integer", minimum=chance.choice([0, 1]), required=True)
    child |= {"classification": "restricted"} if chance.random() < 0.15 else {}
    return contract(
        AT,
        ID,
        child,
        field("absent", "integer", minimum=0),
        quality=quality,
        tables=[PARENT],
        servers=place.servers,
        slaProperties=latency(3),
        ours={"window": DAILY | {"column": "t.at"}} if window else {},
    )


def without_transfer(report):
    results = (replace(found, message=re.sub("; fetched .*", "", found.message)) for found in report.results)
    return replace(report, results=tuple(results))


def list_metrics(runner):
    with runner.store.reading() as db:
        return metrics.load_rows(db, metrics.Selection(runner.history_key))


def compare_with_runs_from_scratch(place, seed, opened, monkeypatch, window=False):
    chance, now = random.Random(f"{seed}{type(place).__name__}{window}"), NOW
    monkeypatch.setattr(windows, "FIRST_RUN_WINDOWS", 8)
    monkeypatch.setattr(Clock, "now", lambda _: now)
    rows = {"t": table(x=[-1] * 12 + [1] * 18).to_pylist(), "parent": table().to_pylist()}
    place.store({name: pa.Table.from_pylist(each) for name, each in rows.items()})
    terms, reused = random_terms(chance, place, window), 0
    stores = Store(":memory:"), Store(":memory:")
    for _ in range(STEPS):
        if name := chance.choice([None, None, None, "t", "parent"]):
            rows[name] = change(chance, rows[name], now)
            place.store({name: pa.Table.from_pylist(rows[name])})
        if chance.random() < 0.15:
            terms = random_terms(chance, place, window)
        now += chance.choice([timedelta(minutes=10), HOUR, HOUR, 3 * HOUR, DAY])
        opened.clear()
        ours, theirs = (Runner(terms, store, load_settings()) for store in stores)
        cached = ours.run()
        reused += "t" not in opened
        with monkeypatch.context() as patch:
            patch.setattr(table_cache, "load", lambda *_: None)
            patch.setattr(window_cache, "load", lambda *_: {})
            assert list(map(without_transfer, cached)) == list(map(without_transfer, theirs.run()))
    assert list_metrics(ours) == list_metrics(theirs)
    assert reused or seed


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("form", "window"), [("csv", True), ("json", False)])
def test_cached_files_equal_from_scratch(form, window, seed, opened, monkeypatch):
    compare_with_runs_from_scratch(Folder(form), seed, opened, monkeypatch, window)


@pytest.mark.parametrize("seed", SEEDS)
@on_databases("sqlite", "postgres")
def test_cached_tables_equal_from_scratch(database, seed, opened, monkeypatch):
    compare_with_runs_from_scratch(database, seed, opened, monkeypatch)


@every_server
def test_only_a_changed_table_is_fetched(database):
    database.store({"t": table(), "parent": table(20)})
    day = "date('2026-03-03')" if database.group == "trino" else "'2026-03-03'"
    rule = query(f"SELECT count(*) FROM {{object}} WHERE x > 0 AND current_timestamp > {day}")
    servers = [database.servers[0] | {"customProperties": custom(sqlDialect="server")}]
    options = {"quality": [rule], "tables": [PARENT], "slaProperties": latency(6), "servers": servers}
    monitor = Monitor(contract(ID, AT, CHILD, **options), ":memory:")

    def run(statement=None, as_of=NOW):
        if statement:
            database.execute(statement.format(t=database.table("t"), parent=database.table("parent")))
        report = monitor.run(as_of=as_of)
        return fetched(report), fetched(report, "parent"), {key for key in failures(report) if "undeclared" not in key}

    assert [run(), run()] == [(30, 20, set()), (0, 0, set())]
    assert run("UPDATE {parent} SET x = -1 WHERE id = 5") == (0, 20, {"parent.x.minimum"})
    assert run("UPDATE {t} SET id = 0 WHERE id = 5") == (30, 1, {"parent.x.minimum", "id.primaryKey"})
    run("UPDATE {t} SET id = 5 WHERE id = 0")
    broken = {"parent.x.minimum", "id.primaryKey", "x.foreignKey"}
    assert run("DELETE FROM {parent} WHERE id = 1") == (30, 19, broken)
    assert run(as_of=NOW + 2 * DAY) == (0, 0, broken | {"sql", "at.freshness"})


@on_databases("url")
def test_a_server_that_cannot_hash_sends_every_row(database):
    database.store({"t": table()})
    monitor = Monitor(contract(ID, AT, X, servers=database.servers), ":memory:")
    assert [fetched(monitor.run(as_of=NOW)) for _ in range(2)] == [30, 30]


def test_rows_that_changed_while_they_were_read_are_not_cached(monkeypatch):
    folder, restore = Folder("csv"), TableCache.restore
    folder.store({"t": table(x=[-1] * 30)})
    monkeypatch.setattr(glob, "file_version", lambda status: f"{status.st_size}:1")  # it can return, like an ETag
    monkeypatch.setattr("contract_ops.sources.registry.file_version", glob.file_version)
    monitor = Monitor(contract(ID, AT, X, servers=folder.servers), ":memory:")
    with monkeypatch.context() as patch:
        patch.setattr(TableCache, "restore", lambda cache: (restore(cache), folder.store({"t": table()}))[0])
        assert not failures(monitor.run(as_of=NOW))
    folder.store({"t": table(x=[-1] * 30)})
    assert failures(monitor.run(as_of=NOW)) == {"x.minimum": 30}


def test_freshness_follows_the_clock_in_both_directions(opened, monkeypatch):
    Folder("csv").store({"t": table(3, at=[NOW - 5 * HOUR, NOW - HOUR, NOW + 10 * HOUR])})
    monitor = Monitor(contract(ID, AT, X, path="t.csv", slaProperties=latency(6)), ":memory:")
    monkeypatch.setattr(Clock, "now", lambda _: NOW)
    seen = []
    for hours in (0, 2, 9.5, 11, 12, -2):
        opened.clear()
        found = result(monitor.run(as_of=NOW + hours * HOUR), "freshness")
        seen.append((found.value / 3600, "future" in found.message, bool(opened)))
    assert seen == [
        (1, True, True),
        (3, True, False),
        (10.5, False, True),
        (1, False, True),
        (2, False, False),
        (3, True, True),
    ]


@pytest.mark.parametrize(
    "expression", ["x < year(now())", "x < year(ago(INTERVAL 1 DAY))", "x < 5 + random()", "x < ${LIMIT}"]
)
def test_sql_that_may_answer_otherwise_is_measured_on_every_run(expression, opened, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_VAR_LIMIT", "5")
    Folder("csv").store({"t": table()})
    monitor = Monitor(contract(ID, AT, X, path="t.csv", quality=[own("condition", expression=expression)]), ":memory:")
    assert [result(monitor.run(as_of=NOW), "condition").status for _ in range(2)] == ["pass", "pass"]
    assert opened == ["t", "t"]


def test_a_reader_setting_a_parent_contract_and_a_release_each_invalidate(opened, monkeypatch):
    text("t.csv", "x,y\n1,1\n-,1\n1,1\n3,4,5\n")
    text("parent.csv", "id\n1\n")

    def run(reader=None, **of_parent):
        Path(write_contract(field("id", "integer", **of_parent), path="parent.csv")).rename("parent.yaml")
        child = field("x", "integer", relationships=[{"to": "parent.yaml#t.id"}])
        opened.clear()
        report = Monitor(contract(child, field("y"), path="t.csv", reader=reader), "store.duckdb").run(as_of=NOW)
        return report, bool(opened)

    (first, _), (again, was_read) = run(), run()
    assert (again, was_read) == (first, False)
    assert failures(again) == {"x.type": 1, "wellFormed": 1}
    assert failures(run({"nullValues": ["-"]})[0]) == {"wellFormed": 1}
    assert [run()[1], run()[1], run(classification="restricted")[1], run()[1]] == [True, False, True, True]
    monkeypatch.setattr("contract_ops.engines.window_cache.version", lambda _: "99")
    assert [run()[1], run()[1]] == [True, False]


def test_a_private_measurement_is_not_stored():
    Folder("csv").store({"t": table()})
    for at, entries in ((AT, 1), (AT | {"classification": "restricted"}, 0)):
        Monitor(contract(ID, at, X, path="t.csv", slaProperties=latency(6)), "store.duckdb").run(as_of=NOW)
        with duckdb.connect("store.duckdb") as store:
            assert store.sql("SELECT count(*) FROM measured_windows").fetchall() == [(entries,)]


def test_a_cached_table_is_not_used_with_the_profile_of_a_window_that_has_changed(store, opened, monkeypatch):
    monkeypatch.setattr(Clock, "now", lambda _: NOW)
    place = Folder("csv")
    place.store({"t": table(at=[NOW - DAY] * 30)})
    monitor = Monitor(contract(ID, AT, X, servers=place.servers, ours={"window": DAILY}))
    monitor.run(as_of=NOW), monitor.run(as_of=NOW)  # the first measures too many windows to be cached
    opened.clear()
    assert monitor.run(as_of=NOW).status == "pass" and opened == []
    with Store(store).writing() as db:
        db.query("UPDATE measured_windows SET stamp = 'of other rows' WHERE window_start < window_end")
    assert monitor.run(as_of=NOW).status == "pass" and opened == ["t"]


def test_the_cache_is_kept_in_either_store(store, opened):
    Folder("csv").store({"t": table(x=[-1] * 30)})
    monitor = Monitor(contract(ID, AT, X, path="t.csv"), store)
    assert monitor.run(as_of=NOW) == monitor.run(as_of=NOW)
    assert opened == ["t"]


@pytest.mark.parametrize(
    ("changed_at", "now", "waits"),
    [(7.5, 7.505, [0.015]), (7.5, 7.6, []), (7, 7.5, [1.5]), (7, 9.5, []), (900.5, 7, [0.02])],
)
def test_a_file_is_not_read_within_the_tick_in_which_it_was_written(changed_at, now, waits, monkeypatch):
    slept = []
    monkeypatch.setattr(glob, "time", SimpleNamespace(time_ns=lambda: round(now * 10**9), sleep=slept.append))
    glob.wait_for_next_tick([SourceFile(Path("t.csv"), "t.csv", version=f"1:2:{round(changed_at * 10**9)}")])
    assert slept == pytest.approx(waits)
