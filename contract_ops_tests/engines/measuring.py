"""Measure a contract with an engine alone, in chosen windows."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from contract_ops.common.settings import Settings
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.registry import choose_engine
from contract_ops.model.measurements import ViolationCount
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.windows import newest_closed_window, open_windows, window_at
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, contract, field, own, parquet

PLACEHOLDER = datetime(1, 1, 1, tzinfo=UTC)


def measure(terms, older=(), *, as_of=NOW, now=NOW, cache=None, settings=None, data=None, with_open=True):
    """The table `t`, in the windows of the `older` times and the newest closed one. A `cache` stands for a history."""
    location = DataLocation.for_contract(terms, data=data)
    spec = terms.window if data is None else None
    windows = sorted({newest_closed_window(spec, as_of), *(window_at(spec, time) for time in older)}) if spec else ()
    request = MeasureRequest(
        source_timeout=30,
        contract=terms,
        rules=plan_rules(terms, windowed=bool(spec)),
        location=location,
        as_of=as_of,
        now=now,
        windows=windows,
        open_windows=open_windows(spec, as_of) if spec and with_open else (),
        window_cache=cache,
    )
    return choose_engine(terms, location, settings or Settings()).measure(request)["t"]


def counts(measured, rule_id):
    """A rule's counts, by scope."""
    return {scope: count for (name, scope), count in measured.measurements.items() if name == f"t.{rule_id}"}


def violations(measured, rule_id):
    """A rule's number of violations in each scope that has any."""
    return {scope: count.violations for scope, count in counts(measured, rule_id).items() if count.violations}


def comparable(measured):
    """What two engines must agree on."""
    measurements = {
        key: replace(value, sample_order=()) if isinstance(value, ViolationCount) else value
        for key, value in measured.measurements.items()
    }
    profiles = {window: profile.to_bytes() for window, profile in measured.profiles.items()}
    cached = {window: entry.cache_key for window, entry in measured.cached_windows.items()}
    return vars(replace(measured, schema=None, measurements=measurements, profiles=profiles, cached_windows=cached))


def untidy_table(zone="UTC"):
    """A contract whose files have duplicates and orphans at every age. The oldest has no `id` column."""
    chance = random.Random(1)
    for number in range(4):
        times = [MIDNIGHT - chance.randrange(-60, 200) * HOUR for _ in range(47)]
        parquet(
            f"t/{number}.parquet",
            at=pa.array([None, PLACEHOLDER, NOW + 900 * DAY, *times], pa.timestamp("us", "UTC")),
            id=[None if row == 9 else chance.randrange(150) for row in range(50)],
            tags=[[chance.randrange(300) for _ in range(chance.randrange(4))] for _ in range(50)],
            buyer=[chance.randrange(12) for _ in range(50)],
            secret=[str(chance.randrange(400)) for _ in range(50)],
        )
    parquet("t/old.parquet", at=[MIDNIGHT - 30 * DAY] * 2, tags=[[1], [1]], buyer=[1, 11], secret=["a", "b"])
    parquet("buyers/0.parquet", id=[float(number) for number in range(10)])
    return contract(
        field("at", "timestamp", required=True, unique=True),
        field("id", "integer", primaryKey=True),
        field("tags", "array", items=field(None, "integer", unique=True)),
        field("buyer", "integer", maximum=8, relationships=[{"to": "buyers.id"}]),
        field("secret", unique=True, classification="restricted"),
        quality=[own("condition", expression="buyer <> 3")],
        tables=[{"name": "buyers", "properties": [field("id", "number")]}],
        path="{model}/*.parquet",
        ours={"window": DAILY | {"timezone": zone}},
    )
