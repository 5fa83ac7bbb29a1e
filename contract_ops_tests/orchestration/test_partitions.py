from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
import duckdb
import numpy as np
import pandas as pd
import pytest

import contract_ops
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import load_settings
from contract_ops.contracts.model import Period, WindowSpec
from contract_ops.model.results import Window
from contract_ops.monitor.partitions.in_value import ValuePartitionRunner
from contract_ops.monitor.partitions.model import Partition, PartitionSet
from contract_ops.orchestration import contract_checks
from contract_ops.store import incidents
from contract_ops.store.database import Store
from contract_ops_tests.building import DAILY, DAY, HOUR, field, latency, own, query, result, write_contract

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
START = f"{TODAY - 80 * DAY:%Y-%m-%d}"
DAYS = dg.DailyPartitionsDefinition(START, end_offset=1)
HOURS = dg.HourlyPartitionsDefinition(f"{START}-00:00")
COUNTRIES = dg.StaticPartitionsDefinition(["DE", "FR"])
DAYS_BY_COUNTRY = dg.MultiPartitionsDefinition({"day": DAYS, "country": COUNTRIES})
VOLUME = {"metric": "rowCount", "mustBeBetween": [20, 30]}
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def day(age):
    return f"{TODAY - age * DAY:%Y-%m-%d}"


def hour(age, number):
    return f"{day(age)}-{number:02}:00"


def rows(*ages, bad=(), country="DE"):
    """A row for each hour of these days. `bad` holds the age and the hour of those with a negative `x`."""
    places = [(age, number) for age in ages for number in range(24)]
    return pd.DataFrame(
        {
            "at": pd.to_datetime([TODAY - age * DAY + number * HOUR for age, number in places], utc=True),
            "x": pd.Series([-1 if place in bad else 1 for place in places], dtype="int64"),
            "country": pd.Series([country] * len(places), dtype="string"),
        }
    )


def write(*frames):
    pd.concat(frames).to_parquet("t.parquet", index=False)


def a_contract(time_type="timestamp", window=DAILY, drift=False, **options):
    fields = field("at", time_type, required=True), field("x", "integer", minimum=0), field("country")
    table = {"customProperties": [] if drift else [{"property": "drift", "value": False}]}
    options = {"quality": [VOLUME], "ours": {"window": window} if window else {}} | options
    return write_contract(*fields, table=table, **options)


class Values(dg.IOManager):
    """Loads several partitions as a dict by key, as Dagster's own does, or else as one frame, as a database's does."""

    def __init__(self, by_key, as_one_frame=False):
        self.by_key, self.as_one_frame = by_key, as_one_frame

    def handle_output(self, context, obj):
        pass

    def load_input(self, context):
        frames = {key: self.by_key[key] for key in context.asset_partition_keys if key in self.by_key}
        is_one = self.as_one_frame or len(context.asset_partition_keys) == 1
        return pd.concat(frames.values()) if is_one else frames


class Pipeline:
    """An asset with a contract's blocking checks, and an asset downstream of it."""

    def __init__(self, contract, partitions, values=None, by_key=False, **options):
        @dg.asset(partitions_def=partitions)
        def mine():
            return "stored"

        @dg.asset(partitions_def=partitions, deps=[mine])
        def downstream() -> None:
            pass

        checks = contract_checks(contract, "mine" if by_key else mine, blocking=True, **options)
        self.assets, self.values = [mine, downstream, checks], values or Values({})

    def run(self, first, last=None):
        """Return the names of the checks that block, having made sure that they alone decide what runs next."""
        tags = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
        chosen = {"tags": tags} if last else {"partition_key": first}
        resources = {"io_manager": self.values}
        run = dg.materialize(self.assets, QUIET, resources=resources, raise_on_error=False, **chosen)
        self.checks = {check.check_name: check for check in run.get_asset_check_evaluations()}
        if not self.checks:
            raise ContractOpsError(run.get_step_failure_events()[0].event_specific_data.error.message)
        failed = {name for name, check in self.checks.items() if not check.passed and check.severity.value == "ERROR"}
        assert bool(run.asset_materializations_for_node("downstream")) != bool(failed)
        return failed


def states(cli):
    return [(found["server"], found["state"]) for found in cli("incidents", "--format", "json").records]


def test_a_bad_partition_blocks_and_alerts_and_a_good_one_beside_it_does_not_block(slack, cli):
    write(rows(4, 3, 2, 1, bad=[(3, 5), (3, 6)]))
    pipeline = Pipeline(a_contract(), DAYS)
    assert pipeline.run(day(3)) == {"field_x"}
    assert pipeline.checks["field_x"].partition == day(3)
    assert f"in the window of {day(3)}, 2 of 24 rows" in pipeline.checks["field_x"].description
    assert f"--window {day(3)}" in pipeline.checks["field_x"].description
    assert pipeline.run(day(4)) == pipeline.run(day(2), day(1)) == set()
    assert pipeline.run(day(4), day(2)) == {"field_x"}
    assert (len(slack.messages), states(cli)) == (1, [("lake", "open")])
    write(rows(4, 3, 2, 1))
    assert (pipeline.run(day(3)), states(cli)) == (set(), [("lake", "resolved")])


def test_an_asset_that_is_only_a_key_has_the_runs_partition_checked():
    write(rows(3, 2, 1, bad=[(3, 5)]))
    pipeline = Pipeline(a_contract(), DAYS, by_key=True)
    assert (pipeline.run(day(3)), pipeline.run(day(2))) == ({"field_x"}, set())


def test_an_old_good_day_leaves_the_incident_and_the_series_of_the_table_alone(cli):
    write(rows(3, 2, 1, bad=[(1, 0)]))
    pipeline = Pipeline(a_contract(drift=True, slaProperties=latency(0.001)), DAYS)
    assert pipeline.run(day(1)) == {"field_x"}
    assert [pipeline.run(day(3)) for _ in range(3)] == [set()] * 3
    assert not pipeline.checks["slo_at_freshness"].passed
    assert states(cli) == [("lake", "open")]
    counts = contract_ops.Monitor("c.yaml").metrics_frame().query("metric == 'rows'")
    assert list(counts["value"]) == [24] * 3


def test_an_empty_partition_fails_its_volume_once_it_has_ended_even_within_the_delay():
    write(rows(4, 2), rows(0, bad=[(0, 0)]).head(1))
    pipeline = Pipeline(a_contract(window=DAILY | {"delay": "P2D"}), DAYS)
    assert pipeline.run(day(9)) == pipeline.run(day(3)) == pipeline.run(day(1)) == {"slo_rowCount"}
    assert pipeline.run(day(2)) == set()
    assert pipeline.run(day(0)) == {"field_x"}


def test_a_part_of_a_window_is_checked_on_its_own_rows():
    write(rows(2, bad=[(2, 5)]), rows(1).head(12))
    pipeline = Pipeline(a_contract(), HOURS)
    assert pipeline.run(hour(2, 5)) == {"field_x"}
    assert pipeline.run(hour(2, 6)) == pipeline.run(hour(2, 6), hour(1, 3)) == set()
    assert pipeline.run(hour(2, 6), hour(1, 23)) == {"slo_rowCount"}


def test_a_week_is_checked_window_by_window():
    weeks = dg.WeeklyPartitionsDefinition(START)
    *_, first, second = weeks.get_partition_keys()
    age = (TODAY.date() - date.fromisoformat(first)).days
    write(rows(*(found for found in range(age, 0, -1) if found != age - 9)))
    pipeline = Pipeline(a_contract(), weeks)
    assert (pipeline.run(first), pipeline.run(second)) == (set(), {"slo_rowCount"})
    assert f"in the window of {day(age - 9)}, 0 rows" in pipeline.checks["slo_rowCount"].description


def test_days_in_another_zone_are_their_own_rows_and_keep_their_volume_rule():
    write(rows(4, 3, 2, bad=[(4, 20)]))
    pipeline = Pipeline(a_contract(), dg.DailyPartitionsDefinition(START, timezone="Asia/Tokyo"))
    assert [pipeline.run(day(age)) for age in (4, 3, 2)] == [{"slo_rowCount"}, {"field_x"}, set()]


def test_a_date_belongs_to_the_partition_of_its_name_in_any_zone():
    frame = rows(3, 2, bad=[(3, 0)])
    write(frame.assign(at=frame["at"].dt.date))
    pipeline = Pipeline(a_contract("date"), dg.DailyPartitionsDefinition(START, timezone="America/New_York"))
    assert (pipeline.run(day(3)), pipeline.run(day(2))) == ({"field_x"}, set())


def test_rows_without_a_time_count_against_every_partition():
    frame = rows(2, 1)
    write(frame.assign(at=frame["at"].mask(frame.index == 30)))
    assert Pipeline(a_contract(), DAYS).run(day(2)) == {"field_at"}


def test_a_dimension_named_like_a_field_leaves_out_the_other_partitions_rows_and_no_more():
    write(
        rows(2, 1, bad=[(2, 0)], country="FR").iloc[::2], rows(2, 1).iloc[::2], rows(1, bad=[(1, 0)], country="?")[:1]
    )
    pipeline = Pipeline(a_contract(), DAYS_BY_COUNTRY)
    assert (pipeline.run(f"FR|{day(2)}"), pipeline.run(f"DE|{day(2)}")) == ({"field_x"}, set())
    assert pipeline.run(f"DE|{day(1)}") == {"field_x"}
    assert pipeline.run(f"DE|{day(3)}", f"FR|{day(3)}") == {"slo_rowCount"}


@pytest.mark.parametrize(
    ("options", "partitions", "problem"),
    [
        ({}, COUNTRIES, "not by time"),
        ({}, dg.DynamicPartitionsDefinition(name="files"), "not by time"),
        ({}, dg.MultiPartitionsDefinition({"a": DAYS, "b": HOURS}), "two time dimensions"),
        ({"window": None}, DAYS, "has no window"),
        ({"time_type": "date"}, HOURS, "is a date"),
        ({"time_type": "date"}, dg.DailyPartitionsDefinition(START, hour_offset=6), "is a date"),
    ],
)
def test_partitions_that_a_server_cannot_tell_apart_are_refused_with_a_remedy_that_loads(options, partitions, problem):
    spec = dg.AssetSpec("mine", partitions_def=partitions)
    with pytest.raises(ContractOpsError, match=f"c.yaml: the asset 'mine' .*{problem}.*read='value'.*read='table'"):
        contract_checks(a_contract(**options), spec)
    assert contract_checks("c.yaml", spec, read="value").check_keys
    assert contract_checks("c.yaml", spec, read="table").check_keys


def test_an_asset_that_is_only_a_key_is_refused_in_the_run_if_its_partition_cannot_be_honoured():
    write(rows(1, bad=[(1, 0)]))
    with pytest.raises(ContractOpsError, match="not by time"):
        Pipeline(a_contract(), COUNTRIES, by_key=True).run("DE")
    assert Pipeline("c.yaml", COUNTRIES, by_key=True, read="table").run("DE") == {"field_x"}
    values = Values({day(2): rows(2), day(1): rows(1, bad=[(1, 0)])}, as_one_frame=True)
    with pytest.raises(ContractOpsError, match="its partitions_def"):
        Pipeline(a_contract(servers=[]), DAYS, values, by_key=True).run(day(2))
    assert Pipeline("c.yaml", DAYS, values, by_key=True, partitions_def=DAYS).run(day(2)) == set()

    @dg.asset(partitions_def=DAYS)
    def other() -> None:
        pass

    assets = [other, contract_checks(a_contract(), "elsewhere")]
    everything = dg.AssetSelection.all() | dg.AssetSelection.all_asset_checks()
    with pytest.raises(dg.Failure, match="not in this code location"):
        dg.materialize(assets, QUIET, partition_key=day(2), selection=everything)


@pytest.mark.parametrize("by_key", [False, True])
def test_dagsters_own_storage_gives_the_checks_the_partitions_value(by_key):
    @dg.asset(partitions_def=DAYS)
    def mine(context):
        return rows(2, bad=[(2, 0)]) if context.partition_key == day(2) else rows(1)

    assets = [mine, contract_checks(a_contract(servers=[]), "mine" if by_key else mine, blocking=True)]
    storage = {"io_manager": dg.FilesystemIOManager(base_dir=str(Path("values").absolute()))}
    runs = (
        dg.materialize(assets, QUIET, resources=storage, partition_key=day(n), raise_on_error=False) for n in (2, 1)
    )
    assert [run.success for run in runs] == [False, True]


def test_an_old_value_replaces_its_record_and_cannot_resolve_the_incident(slack, cli):
    values = Values({day(3): rows(3), day(2): rows(2), day(1): rows(1, bad=[(1, 0)])})
    pipeline = Pipeline(a_contract(servers=[], drift=True), DAYS, values)
    assert pipeline.run(day(3), day(1)) == {"field_x"}
    assert f"in the partition {day(1)}, 1 of 24" in pipeline.checks["field_x"].description
    values.by_key[day(3)] = rows(3).head(22)
    assert [pipeline.run(day(3)) for _ in range(3)] == [set()] * 3
    (incident,) = cli("incidents", "--format", "json").records
    assert (len(slack.messages), incident["state"]) == (1, "open")
    assert datetime.fromisoformat(incident["opened_at"]) > TODAY
    monitor = contract_ops.Monitor("c.yaml")
    assert [report.as_of for report in monitor.history()] == [TODAY - 2 * DAY, TODAY - DAY, TODAY]
    assert list(monitor.metrics_frame().query("metric == 'rows'")["value"]) == [22, 24, 24]
    with Store(load_settings().store).reading() as db:
        assert len(db.query("SELECT key FROM profiles")) == 3


def test_an_old_bad_value_alerts(slack):
    pipeline = Pipeline(a_contract(servers=[]), DAYS, Values({day(1): rows(1), day(5): rows(5, bad=[(5, 0)])}))
    assert (pipeline.run(day(1)), pipeline.run(day(5))) == (set(), {"field_x"})
    (message,) = slack.messages
    assert f"in the partition {day(5)}, 1 of 24" in message.text


def test_a_value_that_is_not_one_window_has_its_volume_taken_by_window():
    by_day = {day(3): rows(3), day(2): rows(2), day(1): rows(1).head(0), day(0): rows(0).head(1)}
    pipeline = Pipeline(a_contract(servers=[], drift=True), DAYS, Values(by_day, as_one_frame=True))
    assert pipeline.run(day(3), day(2)) == pipeline.run(day(0)) == set()
    assert contract_ops.Monitor("c.yaml").metrics_frame().empty
    assert pipeline.run(day(3), day(1)) == pipeline.run(day(1)) == {"slo_rowCount"}
    assert Pipeline("c.yaml", HOURS, Values({hour(1, 0): rows(1).head(1)})).run(hour(1, 0)) == set()


def test_good_days_in_a_value_do_not_dilute_a_bad_one_and_a_skip_does_not_end_its_incident(cli):
    by_day = {day(3): rows(3), day(2): rows(2), day(1): rows(1).head(10).assign(x=None), day(0): rows(0).head(1)}
    mostly_there = {"metric": "nullValues", "unit": "percent", "mustBeLessThan": 50}
    fields = field("at", "timestamp"), field("x", "integer", quality=[mostly_there])
    contract = write_contract(*fields, quality=[VOLUME], servers=[], ours={"window": DAILY})
    pipeline = Pipeline(contract, DAYS, Values(by_day, as_one_frame=True))
    assert pipeline.run(day(3), day(1)) == {"slo_rowCount", "slo_x_nullValues"}
    assert pipeline.run(day(0)) == set()
    with Store(load_settings().store).reading() as db:
        (incident,) = incidents.load_unresolved(db)
    assert not incident.failures["t.rowCount"].is_over


def test_a_databases_keys_conditions_and_queries_see_only_the_partition():
    frame = rows(2, bad=[(2, 5)])
    with duckdb.connect("t.duckdb") as database:
        database.from_df(pd.concat([frame, frame[5:6]])).create("t")
    quality = [
        query("SELECT count(*) FROM {object} WHERE x < 0") | {"id": "query"},
        own("condition", expression="x > 0") | {"id": "condition"},
        own("metric", expression="min(x)") | {"id": "least", "mustBeGreaterThan": 0},
        {"id": "key", "metric": "duplicateValues", "mustBe": 0},
    ]
    server = {"server": "db", "type": "duckdb", "database": "t.duckdb"}
    pipeline = Pipeline(a_contract(quality=quality, servers=[server]), HOURS)
    assert (len(pipeline.run(hour(2, 5))), pipeline.run(hour(2, 6))) == (5, set())


def test_each_static_partition_has_a_history_of_its_own(slack, cli):
    values = Values({"DE": rows(1), "FR": rows(1, bad=[(1, 0)])})
    pipeline = Pipeline(a_contract(servers=[]), COUNTRIES, values)
    assert pipeline.run("DE", "FR") == {"field_x"}
    assert [pipeline.run("DE") for _ in range(3)] == [set()] * 3
    assert states(cli) == [("FR", "open")]
    assert "contract-ops ack c --server FR" in slack.messages[0].text
    assert cli("ack", "c", "--server", "FR").code == 0


def test_a_drifted_value_passes_once_it_is_repaired_or_accepted(store):
    loaded, random = contract_ops.load(write_contract(field("x", "number"), servers=[])), np.random.default_rng(1)

    def drift(age, frame):
        written = PartitionSet([Partition(day(age), Window(TODAY - age * DAY, TODAY - (age - 1) * DAY))])
        runner = ValuePartitionRunner(loaded, Store(store), load_settings(), written, "mine")
        return result(runner.run_partitions(frame), "drift", "x").status

    def frame(scale=1):
        return pd.DataFrame({"x": random.normal(50, 5, 200) * scale})

    for age in range(16, 1, -1):
        drift(age, frame())
    scaled = frame(100)
    assert [drift(1, scaled), drift(1, frame()), drift(1, scaled)] == ["fail", "pass", "fail"]
    contract_ops.Monitor(loaded).accept()
    assert drift(1, scaled) == "pass"


@pytest.mark.parametrize(
    ("every", "first", "days", "whole"),
    [
        (Period(seconds=86_400), date(2026, 3, 29), 1, [True]),  # 23 hours long
        (Period(seconds=3600), date(2026, 10, 25), 1, [True] * 25),
        (Period(months=1), date(2026, 2, 1), 28, [True]),
        (Period(months=1), date(2026, 2, 26), 7, [False, False]),
        (Period(seconds=7 * 86_400), date(2026, 3, 1), 31, [False, True, True, True, True, False]),
        (Period(seconds=7 * 86_400), date(2026, 3, 1), 7, [True]),  # from Sunday, while windows begin on Monday
    ],
)
def test_a_period_is_cut_into_pieces_that_cover_it(every, first, days, whole):
    edges = (first, first + timedelta(days))
    period = Window(
        *(datetime(*edge.timetuple()[:3], tzinfo=ZoneInfo("Europe/Berlin")).astimezone(UTC) for edge in edges)
    )
    pieces = PartitionSet([Partition("p", period)]).cut(
        WindowSpec(columns=(), every=every, timezone="Europe/Berlin"), period.end
    )
    assert [piece.is_whole for piece in pieces] == whole
    assert [period.start, *(p.period.end for p in pieces)] == [*(p.period.start for p in pieces), period.end]
