from datetime import timedelta

import pyarrow as pa

from contract_ops import Monitor
from contract_ops.model.measurements import Partition
from contract_ops.model.results import HistoryKey
from contract_ops.store import offsets
from contract_ops.store.database import Store
from contract_ops.store.retention import delete_history, downsample
from contract_ops_tests.alerts.timeline import NO_DRIFT, X
from contract_ops_tests.building import DAY, HOUR, NOW, contract, custom, field, latency, result
from contract_ops_tests.drift.shop import deliver, edited, end_of, findings, monitored
from contract_ops_tests.store.outside import stored

LATER = NOW + 300 * DAY


def downsample_to(store, days):
    return downsample(Store(store), timedelta(days=days), LATER)


def test_an_old_day_keeps_its_last_report_of_each_status(store, cli):
    monitor = Monitor(contract(X, table=NO_DRIFT), store)
    for hour, x in {0: 1, 1: -1, 2: -1, 3: 1, 4: 1, 5: 1, 960: 1, 961: 1}.items():
        monitor.run(pa.table({"x": [x]}), as_of=NOW + hour * HOUR)
    assert "Removed 4 old reports" in cli("prune", "--store", store).out
    assert [(report.as_of - NOW) / HOUR for report in monitor.history()] == [2, 5, 960, 961]
    assert len(cli("incidents", "--store", store, "--format", "json").records) == 1


def test_what_an_open_incident_or_a_budget_needs_stays(store):
    sla = latency(customProperties=custom(objective={"targetPercent": 90, "window": "P60D"}))
    budgeted = Monitor(contract(field("at", "timestamp"), slaProperties=sla, id="budgeted"), store)
    failing = Monitor(contract(X, id="failing"), store)
    for time in (NOW, NOW + HOUR, NOW + 50 * DAY):
        before = budgeted.run(pa.table({"at": [time]}), as_of=time)
        failing.run(pa.table({"x": [-1]}), as_of=time)
    assert downsample_to(store, 1) == 0
    after = budgeted.run(pa.table({"at": [time]}), as_of=time)
    assert result(after, "errorBudget") == result(before, "errorBudget")


def test_a_baseline_outlives_downsampling_however_long_the_drift(store, monkeypatch):
    monkeypatch.setattr("contract_ops.store.retention.MAX_BASELINE_WINDOWS", 5)
    change = edited("price", lambda s: s / 100, range(20, 99))
    monitor = monitored(50, change, "at", "price", store=store, status="draft")
    downsample_to(store, 1)
    assert stored(store, "SELECT count(*) FROM profiles") == [(25,)]
    deliver(51, change)
    assert findings(monitor.run(as_of=end_of(50))) == {"price": "scale"}
    assert len(monitor.history()) == 51


def test_a_deleted_history_reads_its_topic_from_the_start_and_others_keep_their_offsets(store):
    deleted, kept = HistoryKey("c", 1, "k"), HistoryKey("c", 2, "k")
    reached = {"t": {Partition("cluster", "orders", 0): 42}}
    with Store(store).writing() as db:
        for history_key in (deleted, kept):
            offsets.advance(db, history_key, {}, reached)
        delete_history(db, deleted)
        assert (offsets.load(db, deleted), offsets.load(db, kept)) == ({}, reached)
