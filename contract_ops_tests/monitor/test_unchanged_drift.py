"""A run on unchanged windows reuses the last run's drift results, and any change ends that."""

import numpy as np
import pytest

from contract_ops import Monitor
from contract_ops.monitor import runner
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, field, own, parquet, write_contract


def write_day(days_ago, scale=1):
    values = np.random.default_rng(days_ago).normal(100, 10, 200) * scale
    parquet(f"t/{days_ago}.parquet", x=values, at=[MIDNIGHT - days_ago * DAY + HOUR] * len(values))


def write(**table):
    metric = own("metric", expression="sum(x)") | {"id": "total"}
    fields = field("x", "number"), field("at", "timestamp")
    write_contract(*fields, path="t/*.parquet", ours={"window": DAILY}, quality=[metric], table=table)


@pytest.fixture
def run(isolated, monkeypatch):
    """Runs an hour later each time, and returns the report and whether it was compared with the history."""
    compared, hours = [], iter(range(9))
    evaluator = runner.DriftEvaluator
    monkeypatch.setattr(runner, "DriftEvaluator", lambda *arguments: compared.append(1) or evaluator(*arguments))
    write()
    for days_ago in range(1, 17):
        write_day(days_ago)

    def run():
        compared.clear()
        return Monitor("c.yaml", "h.duckdb").run(as_of=NOW + next(hours) * HOUR), bool(compared)

    return run


def test_the_results_and_the_metrics_stay_as_they_were_while_rows_arrive_only_in_the_open_window(run):
    first, _ = run()
    metrics = Monitor("c.yaml", "h.duckdb").metrics_frame()
    write_day(0)
    second, was_compared = run()
    judged = [[r.to_dict() for r in report.results if r.rule in ("drift", "metric")] for report in (first, second)]
    assert not was_compared and judged[0] == judged[1] and {r["status"] for r in judged[0]} == {"pass"}
    assert Monitor("c.yaml", "h.duckdb").metrics_frame().equals(metrics)


@pytest.mark.parametrize(
    "change",
    [
        lambda: write_day(1, scale=1.001),
        lambda: write_day(12, scale=1.001),
        lambda: write(customProperties=[{"property": "drift", "value": {"sensitivity": "high"}}]),
    ],
    ids=["the window", "its baseline", "the contract"],
)
def test_it_is_compared_again_after_a_change(run, change):
    run()
    change()
    assert [run()[1], run()[1]] == [True, False]


def test_a_finding_is_never_reused(run):
    run()
    write_day(1, scale=100)
    assert [(report.status, was_compared) for report, was_compared in (run(), run())] == [("fail", True)] * 2
