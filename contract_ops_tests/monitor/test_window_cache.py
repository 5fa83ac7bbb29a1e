"""A run costs what is new, and finds all that a run from scratch would."""

import os
import random
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest

from contract_ops import Monitor
from contract_ops.engines.duckdb import measure, scan
from contract_ops.engines.duckdb.profiling.profiler import Profiler
from contract_ops.sources.model import Selection
from contract_ops.store import window_cache
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    contract,
    field,
    latency,
    own,
    parquet,
    query,
    result,
    text,
)


def terms(path="lake/*.parquet", lowest=0, zone="UTC", **time):
    return contract(
        field("at", "timestamp", required=True, minimum="2026-02-01 00:00:00", **time),
        field("id", "integer", primaryKey=True),
        field("x", "integer", minimum=lowest, required=True),
        quality=[own("condition", expression="x <> 7"), query("SELECT sum(x) FROM {object}", mustBeLessThan=20)],
        path=path,
        ours={"window": DAILY | {"timezone": zone}},
        slaProperties=latency(30),
    )


def write(name, times, ids, values, form="parquet"):
    if form == "csv":
        cells = (["" if cell is None else str(cell) for cell in row] for row in zip(times, ids, values, strict=True))
        return text(f"lake/{name}.csv", "\n".join(["at,id,x", *map(",".join, cells)]))
    return parquet(f"lake/{name}.parquet", at=pa.array(times, pa.timestamp("us")), id=ids, x=pa.array(values, "int64"))


def change(chance, now, form):
    """Add, rewrite or delete a file, with rows that may be late, early, undated, repeated or wrong."""
    files = sorted(Path("lake").glob("*"))
    if len(files) > 2 and chance.random() < 0.2:
        return chance.choice(files).unlink()
    name = chance.choice(files).stem if files and chance.random() < 0.3 else f"{chance.random():.6f}"
    ages = [chance.choice([5, 12, 20, 30, 30, 50, 75, 130, 300, 900, -20]) for _ in range(chance.randint(1, 4))]
    times = [None if chance.random() < 0.05 else (now - age * HOUR).replace(tzinfo=None) for age in ages]
    values = [chance.choice([-1, 0, 1, 2, 7, None]) for _ in ages]
    return write(name, times, [chance.randrange(60) for _ in ages], values, form)


@pytest.mark.parametrize(
    ("form", "options"),
    [("parquet", {}), ("parquet", {"zone": "Asia/Tokyo", "defaultTimezone": "America/Chicago"}), ("csv", {})],
)
def test_incremental_equals_from_scratch(form, options, monkeypatch):
    chance, now, lowest = random.Random(f"{form}{options}"), NOW, 0
    change(chance, now, form)
    for _ in range(10):
        for _ in range(chance.choice([0, 1, 1, 3])):
            change(chance, now, form)
        now += chance.choice([HOUR, DAY, DAY, 2 * DAY])
        lowest = lowest if chance.random() < 0.8 else 1 - lowest
        rules = terms(f"lake/*.{form}", lowest, **options)
        Monitor(rules, "incremental.duckdb").run(as_of=now)
        with monkeypatch.context() as patch:
            patch.setattr(window_cache, "load", lambda *_: {})
            patch.setattr(measure, "plan_selection", lambda *_: Selection())
            patch.setattr(
                scan, "select_windows", lambda relation, _, due: f'(FROM {relation.sql} WHERE "#window" IN {list(due)})'
            )
            Monitor(rules, "scratch.duckdb").run(as_of=now)
    ours, theirs = (Monitor(rules, f"{name}.duckdb").history() for name in ("incremental", "scratch"))
    assert len(ours) > 15
    assert ours == theirs


@pytest.fixture
def profiled(monkeypatch):
    """For each run, how many days before midnight the windows that it measured begin."""
    runs, accumulate = [], Profiler.accumulate

    def noted(self, *arguments):
        runs.append([(MIDNIGHT - window.start).days for window in self.window_keys.values()])
        return accumulate(self, *arguments)

    monkeypatch.setattr(Profiler, "accumulate", noted)
    return runs


def deliver(days_ago, value=1):
    return write(days_ago, [(MIDNIGHT - days_ago * DAY).replace(tzinfo=None)], [days_ago], [value])


def test_only_a_new_or_changed_window_is_measured(profiled):
    for days_ago in range(1, 12):
        deliver(days_ago, -1)
    monitor = Monitor(terms(), ":memory:")
    first, again = monitor.run(as_of=NOW), monitor.run(as_of=NOW + HOUR)
    assert result(again, "minimum", "x") == result(first, "minimum", "x")
    assert result(again, "minimum", "x").samples[0].key == {"id": "1"}
    deliver(0)
    monitor.run(as_of=NOW + DAY)
    Path("lake/3.parquet").unlink()
    monitor.run(as_of=NOW + DAY)
    assert profiled[1:] == [[], [0], [3]]


def test_a_rewrite_is_noticed_though_the_size_and_the_date_are_kept():
    path, monitor = Path(deliver(1, 5)), Monitor(terms(), ":memory:")
    assert result(monitor.run(as_of=NOW), "condition").status == "pass"
    before = path.stat()
    deliver(1, 7)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert result(monitor.run(as_of=NOW), "condition").status == "fail"


def test_a_rule_that_reads_the_clock_is_measured_on_every_run():
    deliver(1)
    recent = own("condition", expression='"at" > now() - INTERVAL 32 HOUR')
    rules = contract(field("at", "timestamp"), quality=[recent], path="lake/*.parquet", ours={"window": DAILY})
    monitor = Monitor(rules, ":memory:")
    assert [result(monitor.run(as_of=NOW + hours * HOUR), "condition").value for hours in (0, 3)] == [0, 1]


def test_old_files_are_not_decoded_but_still_count_and_show_freshness():
    for days_ago in (1, 20):
        deliver(days_ago)
    old = Path("lake/20.parquet")
    footer = int.from_bytes(old.read_bytes()[-8:-4], "little") + 8
    fields = field("at", "timestamp", required=True), field("x", "integer", minimum=0)
    rules = contract(*fields, path="lake/*.parquet", ours={"window": DAILY}, slaProperties=latency(31))
    monitor = Monitor(rules, ":memory:")
    monitor.run(as_of=NOW)
    whole = old.read_bytes()
    old.write_bytes(b"PAR1" + b"\xff" * (len(whole) - footer - 4) + whole[-footer:])
    report = monitor.run(as_of=NOW)
    assert (report.status, result(report, "source").value) == ("warn", 2)  # `id` is undeclared
    old.write_bytes(whole)
    Path("lake/1.parquet").unlink()
    assert (
        result(monitor.run(as_of=NOW), "freshness").value == (NOW - datetime(2026, 2, 10, tzinfo=UTC)).total_seconds()
    )
