from dataclasses import replace
from datetime import timedelta

from contract_ops.model.results import HistoryKey, Report, Result
from contract_ops.store import reports
from contract_ops.store.database import Store
from contract_ops.store.failure_starts import load_failure_starts
from contract_ops_tests.building import NOW

HOUR = timedelta(hours=1)


def test_a_failure_keeps_its_start_however_many_runs_follow(store):
    key = HistoryKey("c", 1, "")
    failure = Result(
        id="t.x.minimum", object="t", field="x", rule="minimum", status="fail", severity="error", message=""
    )
    statuses = ["fail", "pass", "fail", "skip", "error", *["fail"] * 450]
    history = [
        Report(
            contract="c", version="1", as_of=NOW + run * HOUR, window=None, results=(replace(failure, status=status),)
        )
        for run, status in enumerate(statuses)
    ]
    with Store(store).writing() as db:
        reports.add(db, key, [(report, None) for report in history], history[-1].as_of)
        starts = [load_failure_starts(db, key, history[run], [failure]) for run in (0, 1, 4, -1)]
    assert starts == [{failure.id: NOW}, {}, {failure.id: NOW + 2 * HOUR}, {failure.id: NOW + 2 * HOUR}]
