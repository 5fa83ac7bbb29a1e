from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType

from contract_ops import Monitor
from contract_ops.common.errors import StoreError
from contract_ops.orchestration import build_definitions, window_events
from contract_ops.orchestration.lazy_repository import code_location
from contract_ops.orchestration.retention import RETENTION_JOB
from contract_ops.orchestration.window_partitions import build_partitions, choose_start, list_partition_keys
from contract_ops.rules.windows import midnight_of, windows_between
from contract_ops.store.database import Store
from contract_ops_tests.building import DAILY, DAY, NOW, contract, field, parquet, text, write_contract

pytestmark = pytest.mark.xdist_group("dagster")

KEY = dg.AssetKey("c_windows")
AT, X = field("at", "timestamp"), field("x", "integer", minimum=0)
# Days end at about noon, so that none ends during a test.
ZONE = "UTC" if 6 <= datetime.now(UTC).hour < 18 else "Etc/GMT-12"
TODAY = datetime.now(ZoneInfo(ZONE)).replace(hour=1, minute=0, second=0, microsecond=0)


def day(days_ago):
    return str((TODAY - days_ago * DAY).date())


def write(*fields, **options):
    write_contract(AT, *fields or [X], ours={"window": DAILY | {"timezone": ZONE}} | options.pop("ours", {}), **options)


def load(values_by_days_ago):
    times = [(TODAY - ago * DAY).astimezone(UTC) for ago in values_by_days_ago]
    parquet(at=times, x=list(values_by_days_ago.values()))


@pytest.fixture
def instance():
    with dg.instance_for_test() as made:
        yield made


def run(instance, job="check_c"):
    assert build_definitions("c.yaml").resolve_job_def(job).execute_in_process(instance=instance).success


def evaluate_again(instance, first, last):
    tags = {"dagster/asset_partition_range_start": day(first), "dagster/asset_partition_range_end": day(last)}
    asset = build_definitions("c.yaml").resolve_assets_def(KEY)
    return dg.materialize([asset], instance=instance, tags=tags, raise_on_error=False)


def grid(instance):
    """The colours that the UI shows, by how many days ago."""
    partitions = build_definitions("c.yaml").resolve_assets_def(KEY).partitions_def
    statuses = instance.get_status_by_partition(KEY, partitions.get_partition_keys(), partitions)
    colours = {"MATERIALIZED": "green", "FAILED": "red"}
    return {
        (TODAY.date() - date.fromisoformat(key)).days: status and colours[status.value]
        for key, status in statuses.items()
    }


def shown(instance, days_ago):
    """The metadata of a partition's latest materialization, which is what the UI plots."""
    (record,) = instance.fetch_materializations(dg.AssetRecordsFilter(KEY, [day(days_ago)]), 1).records
    return {name: value.value for name, value in record.asset_materialization.metadata.items()}


def count_events(instance):
    return len(instance.fetch_materializations(KEY, 1000).records)


def health(instance, name):
    key = dg.AssetCheckKey(dg.AssetKey("c"), name)
    return instance.get_latest_asset_check_evaluation_record(key).evaluation.passed


def test_the_grid_shows_the_stored_past_and_only_changes_are_written(instance, monkeypatch):
    write(X, quality=[{"type": "custom", "engine": "contract-ops", "id": "sales", "implementation": {
        "check": "metric", "expression": "sum(x)"}}])  # fmt: skip
    load({4: 1, 3: -5, 2: 2, 1: 3})
    Monitor("c.yaml").run()
    run(instance)
    assert grid(instance) == {4: "green", 3: "red", 2: "green", 1: "green"}
    failed = shown(instance, 3)
    assert (failed["Status"], failed["Rows"], failed["field x: median"], failed["declared sales"]) == (
        "fail",
        1,
        -5,
        -5,
    )
    assert "below 0" in failed["Problems"] and failed["Pass rate, %"] < shown(instance, 2)["Pass rate, %"] == 100

    run(instance)
    assert count_events(instance) == 4
    load({4: 1, 3: 5, 2: -2, 1: 3})
    Monitor("c.yaml").run()
    run(instance)
    with monkeypatch.context() as patched:
        patched.setattr("contract_ops.orchestration.retention.timedelta", lambda days: -DAY)  # everything is old
        run(instance, RETENTION_JOB)
    instance.wipe_asset_cached_status([KEY])
    assert (grid(instance), count_events(instance)) == ({4: "green", 3: "green", 2: "red", 1: "green"}, 6)


def test_materializing_a_range_evaluates_it_again_and_keeps_present_health(instance):
    write()
    load({4: 1, 3: -5, 2: -2, 1: 3})
    run(instance)
    load({4: 1, 3: 5, 2: -2, 1: -3})
    finished = evaluate_again(instance, 3, 2)
    assert finished.success
    assert [event.partition for event in finished.get_asset_materialization_events()] == [day(3), day(2)]
    assert grid(instance) == {4: "green", 3: "green", 2: "red", 1: "red"}
    assert (shown(instance, 3)["field x: median"], health(instance, "field_x")) == (5, False)
    load({4: 1, 3: 5, 2: 2, 1: 3})
    evaluate_again(instance, 2, 2)
    assert (set(grid(instance).values()), health(instance, "field_x")) == ({"green"}, True)


def test_the_grid_is_mended_after_a_failed_run_a_wipe_a_deleted_run_and_a_new_store(instance, monkeypatch):
    write()
    load({3: 1, 2: -2, 1: 3})
    run(instance)
    expected = {3: "green", 2: "red", 1: "green"}
    Path("t.parquet").rename("away")
    assert not evaluate_again(instance, 3, 3).success
    assert grid(instance) == expected
    Path("away").rename("t.parquet")
    with monkeypatch.context() as patched:
        patched.setenv("CONTRACT_OPS_STORE", text("bad.duckdb", "not a database" * 1000))
        assert not evaluate_again(instance, 3, 3).success
    assert grid(instance)[3] == "red"
    run(instance)
    assert grid(instance) == expected

    instance.wipe_assets([KEY])
    with monkeypatch.context() as patched:
        patched.setattr(window_events, "MAX_WRITES_PER_RUN", 2)
        run(instance)
        assert grid(instance) == expected | {3: None}
        run(instance)
    instance.delete_run(*instance.get_run_ids(dg.RunsFilter(job_name=window_events.FAILED_WINDOWS_JOB)))
    instance.wipe_asset_cached_status([KEY])
    run(instance)
    assert grid(instance) == expected

    monkeypatch.setenv("CONTRACT_OPS_STORE", "new.duckdb")
    load({2: 2, 1: 3})
    run(instance)
    assert (grid(instance), count_events(instance)) == ({2: "green", 1: "green"}, 2)


def test_a_window_that_could_not_be_checked_is_not_green(instance):
    write()
    run(instance)
    assert grid(instance) == {1: "red"}
    parquet(at=[(TODAY - DAY).astimezone(UTC)])
    run(instance)
    assert grid(instance) == {1: "red"} and "absent" in shown(instance, 1)["Problems"]


@pytest.mark.parametrize("private", [{"classification": "restricted"}, {}])
def test_a_field_that_becomes_private_keeps_only_its_counts(instance, private):
    write()
    load({2: -7654321, 1: 7654321})
    run(instance)
    write(field("x", "integer", minimum=0, **private), ours={} if private else {"alerting": {"samples": False}})
    run(instance)
    assert "7654321" not in repr(instance.fetch_materializations(KEY, 100)).replace(",", "")
    assert (shown(instance, 1)["field x: nulls, %"], grid(instance)) == (0, {2: "red", 1: "green"})


def test_an_hour_of_a_wide_table_has_a_bounded_number_of_plots(instance, store):
    write(*(field(f"f{number}", "number") for number in range(20)), ours={"window": DAILY | {"every": "1 h"}})
    hour = datetime.now(UTC) - timedelta(hours=2)
    parquet(at=[hour], **{f"f{number}": [1.5] for number in range(20)})
    Monitor("c.yaml").run()
    asset = build_definitions("c.yaml").resolve_assets_def(KEY)
    finished = dg.materialize([asset], instance=instance, partition_key=f"{hour:%Y-%m-%d-%H}:00")
    (event,) = finished.get_asset_materialization_events()
    assert [name for name in event.materialization.metadata if "f0" in name or "f19" in name] == ["field f0: median"]


def test_a_window_that_cron_cannot_express_colours_each_of_its_partitions(instance):
    write(ours={"window": DAILY | {"timezone": ZONE, "every": "2 d"}})
    first = 6 + (TODAY.toordinal() - 1) % 2  # how many days ago a window began
    load({first: -1, first - 2: 1})
    run(instance)
    assert [grid(instance)[first - days] for days in range(4)] == ["red", "red", "green", "green"]
    load({first: 1, first - 2: 1})
    evaluate_again(instance, first - 1, first - 1)
    assert set(grid(instance).values()) - {None} == {"green"}


LENGTHS = ["20 min", "45 min", "1 h", "90 min", "2 h", "8 h", "1 d", "2 d", "7 d", "14 d", "1 mo", "5 mo"]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_every_window_has_partitions_of_its_own_across_changes_of_the_clock(zone):
    changes = [date(2026, 3, 8), date(2026, 3, 29), date(2026, 4, 5), date(2026, 10, 4), date(2026, 10, 25)]
    for every in [*LENGTHS, "3 mo", "2 y", "100 y"]:
        spec = contract(AT, ours={"window": DAILY | {"every": every, "timezone": zone}}).window
        partitions = build_partitions(spec, choose_start(spec, None, NOW))
        assert partitions.get_last_partition_key()
        for changed in [*changes, date(2026, 11, 1)]:
            start = midnight_of(changed, ZoneInfo(zone))
            windows = list(windows_between(spec, start, start + timedelta(hours=5)))
            keys = [list_partition_keys(partitions, window) for window in windows]
            assert all(keys) and len(set().union(*keys)) == sum(map(len, keys)), (every, changed)
            for window, (first, *_) in zip(windows, keys, strict=True):
                assert window.start <= partitions.time_window_for_partition_key(first).start < window.end


def test_the_partitions_start_with_the_history_and_load_without_the_store(monkeypatch):
    def count_partitions():
        return build_definitions("c.yaml", store="h.duckdb").resolve_assets_def(KEY).partitions_def.get_num_partitions()

    write()
    assert count_partitions() == 90 and not Path("h.duckdb").exists()
    load({15_000: -1, 120: -1, 1: 1})
    for days_ago in (15_000, 120):
        Monitor("c.yaml", "h.duckdb").run(start=day(days_ago), end=day(days_ago))
    assert count_partitions() == 120
    text("h.duckdb", "not a database" * 1000)
    with pytest.raises(StoreError), Store("h.duckdb").reading():
        pass
    assert count_partitions() == 1000


def test_a_run_loads_only_its_contract_and_gives_way_to_a_contract_of_the_same_name(monkeypatch):
    for name in ("c", "c_windows", "other-one"):
        write(id=name, file=f"contracts/{name}.yaml")
    write_contract(X, id="whole", file="contracts/whole.yaml")
    whole = build_definitions().get_repository_def()
    partitioned = {node.key.path[-1] for node in whole.asset_graph.asset_nodes if node.is_partitioned}
    assert partitioned == {"c_windows_2", "c_windows_windows", "other-one_windows"}
    monkeypatch.setattr(DefinitionsLoadContext, "_instance", DefinitionsLoadContext(DefinitionsLoadType.RECONSTRUCTION))
    loaded = []
    monkeypatch.setattr(
        "contract_ops.orchestration.lazy_repository.build_definitions",
        lambda *files: loaded.append([file.stem for file in files]) or build_definitions(*files),
    )
    for name in ("other-one_windows", "c_windows_2", "c_windows", "contract_health"):
        job = code_location([]).get_maybe_subset_job_def("__ASSET_JOB", asset_selection={dg.AssetKey(name)})
        assert job.asset_layer.selected_asset_keys == {dg.AssetKey(name)}
    assert loaded == [["other-one"], ["c", "c_windows"], ["c", "c_windows"], []]
