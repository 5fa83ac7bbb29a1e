import math
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest

from contract_ops import ContractOpsError, Monitor
from contract_ops.store.database import Store
from contract_ops_tests.building import DAY, HOUR, NOW, contract, field, own, parquet, result
from contract_ops_tests.store.outside import stored

X = field("x", "number", minimum=0, quality=[own("distance", method="ks", threshold=0.5)])


def batch(*values):
    return pd.DataFrame({"x": [float(value) for value in values]})


def test_history_returns_what_was_reported_as_reports_a_frame_and_a_view(store):
    monitor = Monitor(contract(X), store)
    reports = [monitor.run(batch(1, 2), as_of=NOW), monitor.run(batch(-1, 2.5), as_of=NOW + HOUR)]
    assert Monitor("c.yaml", store).history() == reports
    frame = monitor.history_frame()
    assert frame[frame.rule == "minimum"][["as_of", "status", "value"]].to_numpy().tolist() == [
        [NOW, "pass", 0],
        [NOW + HOUR, "fail", 1],
    ]
    failed = stored(store, "SELECT contract, as_of, message FROM results WHERE status = 'fail'")
    assert failed == [("c", datetime(2026, 3, 2, 7), "1 of 2 rows are below 0")]


def test_an_empty_history_is_an_empty_frame_and_makes_no_store(store):
    monitor = Monitor(contract(X), store)
    assert (monitor.history(), len(monitor.history_frame()), "status" in monitor.history_frame()) == ([], 0, True)
    assert not Store(store).exists and not list(Path().glob("h.*"))


def test_without_recording_a_batch_is_evaluated_against_history_and_nothing_is_stored_or_sent(store, slack, cli):
    monitor = Monitor(contract(X), store)
    monitor.run(batch(1, 2, 3), as_of=NOW)
    assert result(monitor.run(batch(10, 20), as_of=NOW + DAY, record=False), "distance").status == "fail"
    assert cli("check", "c.yaml", "--data", parquet(x=[10.0]), "--store", store, "--as-of", "2026-03-03").code == 1
    assert cli("check", "c.yaml", "--data", "t.parquet").code == 0
    assert (len(monitor.history()), slack.messages) == (1, [])


def test_an_unchanged_batch_enters_the_baseline_once_and_is_not_its_own_baseline(store):
    monitor = Monitor(contract(X), store)
    statuses = [result(monitor.run(batch(1, 2), as_of=NOW + n * HOUR), "distance").status for n in range(3)]
    assert statuses == ["skip"] * 3
    assert "against 1 earlier run " in result(monitor.run(batch(2, 3), as_of=NOW + DAY), "distance").message


def test_nan_and_infinity_crash_no_statistic(store):
    monitor = Monitor(contract(X), store)
    for day, values in enumerate([[1.0, math.inf], [math.nan, -math.inf, 1e308, -1e308], [math.nan]]):
        report = monitor.run(parquet(x=values), as_of=NOW + day * DAY)
        assert report.status == "fail"


def test_history_belongs_to_an_id_a_major_version_and_a_server(store, cli):
    servers = [{"server": name, "type": "local", "path": "t.parquet", "format": "parquet"} for name in ("a", "b")]
    parquet(x=[1.0])
    for version, server in [("1.0.0", "a"), ("1.1.0", "a"), ("2.0.0", "a"), ("1.1.0", "b")]:
        Monitor(contract(X, version=version, servers=servers), server=server).run(as_of=NOW)

    def versions(*arguments):
        return [report["version"] for report in cli("history", *arguments, "--format", "json").records]

    assert (versions("c"), versions("c@1", "--server", "a")) == (["2.0.0"], ["1.0.0", "1.1.0"])
    assert len(cli("status", "--format", "json").records) == 3


def test_runs_out_of_order_are_all_recorded_and_the_incident_follows_the_latest(store, slack):
    monitor = Monitor(contract(field("x", "number", minimum=0)), store)
    monitor.run(batch(1), as_of=NOW)
    monitor.run(batch(-1), as_of=NOW - HOUR)
    assert ([report.status for report in monitor.history()], slack.messages) == (["fail", "pass"], [])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"as_of": "soon"}, "not a time"), ({"data": 3}, "must be a path"), ({"object": "u"}, "objects are: t")],
)
def test_bad_arguments_name_their_remedy(store, arguments, words):
    with pytest.raises(ContractOpsError, match=words):
        Monitor(contract(X), store).run(**arguments)
