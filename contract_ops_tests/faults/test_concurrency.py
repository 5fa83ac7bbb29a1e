import time
from datetime import timedelta

import pytest
from filelock import FileLock, Timeout

from contract_ops import Monitor
from contract_ops.boundary.dead_letters import DeadLetterTable
from contract_ops_tests.building import NOW, parquet, write_contract
from contract_ops_tests.faults.ledger import ID, LAX, REPLAY, SPLIT, STORE, X, batch, failing, heard, ids, recorded
from contract_ops_tests.faults.processes import Process, times

RUNS = 8


def test_eight_runs_at_once_lose_nothing_and_a_reader_sees_each_whole(slack, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_STORE", store := STORE)
    acknowledged, seen = [], set()
    for turn in range(times(1)):
        runs = [Process(*arguments) for arguments in [failing(f"c{turn}-{run}") for run in range(RUNS)]]
        while any(run.running for run in runs):
            before, seen = seen, recorded(store)
            assert before <= seen
            time.sleep(0.2)
        finished = [run.finish() for run in runs]
        assert [process.code for process in finished] == [1] * RUNS, finished
        acknowledged += [record for process in finished for record in process.records]
    names = recorded(store, acknowledged)
    assert (len(names), heard(store, slack)) == (times(RUNS), dict.fromkeys(names, 1))


def test_eight_runs_of_one_contract_are_all_recorded_and_alert_once(store, slack):
    write_contract(X)
    parquet(x=[-1])
    moments = [NOW + timedelta(minutes=minute) for minute in range(times(RUNS))]
    for first in range(0, len(moments), RUNS):
        runs = [Process("run", "c.yaml", "--as-of", moment.isoformat()) for moment in moments[first : first + RUNS]]
        assert [run.finish().code for run in runs] == [1] * RUNS
    assert ([report.as_of for report in Monitor("c.yaml").history()], heard(store, slack)) == (moments, {"c": 1})


def test_replays_and_splits_at_once_release_each_row_once(cli):
    for turn in range(times(1)):
        good, mended, bad = batch(30)
        letters = ("--rejected", f"bad{turn}.csv", "--accepted")
        split = ("split", write_contract(ID, X, file="strict.yaml"), *letters, "good.csv")
        assert cli(*split).code == 0
        write_contract(ID, LAX)
        outputs = [f"later{turn}-{run}.csv" for run in range(RUNS // 2 + 1)]
        runs = [
            Process(*arguments) for name in outputs[1:] for arguments in (("replay", "c.yaml", *letters, name), split)
        ]
        assert [run.finish().code for run in runs] == [0] * RUNS
        assert cli("replay", "c.yaml", *letters, outputs[0]).code == 0
        assert [row_id for name in outputs for row_id in ids(name) or ()] == mended
        assert (ids("good.csv"), ids(letters[1], "_released IS NULL")) == (good, bad)


@pytest.mark.parametrize(
    "command", [SPLIT, REPLAY, ("dead-letters", "bad.csv", "--expire")], ids=lambda command: command[0]
)
def test_whoever_rewrites_letters_keeps_others_out_from_when_it_reads_them(command, cli, monkeypatch):
    def watched(context, path):
        with pytest.raises(Timeout), FileLock(".bad.csv.lock", timeout=0):
            pass
        reads.append(path.name)
        return read(context, path)

    batch(3)
    cli(*SPLIT)
    read, reads = DeadLetterTable.read, []
    monkeypatch.setattr(DeadLetterTable, "read", watched)
    assert (cli(*command).code, reads) == (0, ["bad.csv"])
