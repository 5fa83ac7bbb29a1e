"""kill -9. The moments are seeded shares of the time that the same command took unharmed."""

import time
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from contract_ops_tests.building import write_contract
from contract_ops_tests.faults.ledger import (
    ID,
    LAX,
    REPLAY,
    SPLIT,
    STORE,
    batch,
    failing,
    heard,
    ids,
    leftovers,
    recorded,
    remove,
)
from contract_ops_tests.faults.processes import HANG_TIMEOUT_SECONDS, Process, die_before_rename, times


def seconds_of(*arguments):
    process = Process(*arguments)
    began = time.monotonic()
    assert process.finish().code in (0, 1)
    return time.monotonic() - began


@pytest.fixture(params=["at random", "before each rename"])
def kills(request, chance):
    """Runs a command and kills it, for each turn of the loop. `reset` puts the files back first."""

    def at_random(command, reset):
        reset()
        whole = seconds_of(*command)
        for _ in range(times(2)):
            reset()
            yield Process(*command).killed_after(chance.uniform(0, whole))

    def before_each_rename(command, reset):
        for number in count(1):
            reset()
            finished = Process(*command, prepare=partial(die_before_rename, number)).killed_after(HANG_TIMEOUT_SECONDS)
            if finished.code >= 0:
                assert number > 1
                return
            yield finished

    return at_random if request.param == "at random" else before_each_rename


def test_killed_runs_lose_no_acknowledged_result_and_no_alert(store, slack, chance):
    whole, acknowledged, names = seconds_of(*failing("a", "b")), [], set()
    for turn in range(times(3)):
        acknowledged += Process(*failing(f"a{turn}", f"b{turn}")).killed_after(chance.uniform(0, whole)).records
        before, names = names, recorded(store, acknowledged)
        assert before <= names
    assert Process(*failing("last")).finish().code == 1
    told = heard(store, slack)
    assert set(told) == recorded(store, acknowledged) == {*names, "last"}
    assert told.total() - len(told) <= times(3)  # a kill may repeat the one message that was on its way


def test_a_killed_first_run_leaves_a_whole_store_or_none(kills, slack, cli):
    command = (*failing("a"), "--store", STORE)
    for killed in kills(command, lambda: remove(f"{STORE}*")):
        before = recorded(STORE, killed.records)
        assert cli(*failing("b"), "--store", STORE).code == 1
        assert recorded(STORE, killed.records) == {*before, "b"}


def test_a_killed_split_publishes_whole_files_and_the_letters_first(kills, cli):
    good, mended, bad = batch(300)
    rejects = sorted(mended + bad)
    for _ in kills(SPLIT, lambda: remove("*.csv")):
        assert (ids("good.csv"), ids("bad.csv")) in [(None, None), (None, rejects), (good, rejects)]
        assert cli(*SPLIT).code == 0
        assert (ids("good.csv"), ids("bad.csv"), leftovers()) == (good, rejects, [])


def test_a_killed_replay_is_finished_by_the_next_and_releases_each_row_once(kills, cli):
    _, mended, bad = batch(300)
    cli(*SPLIT)
    letters = Path("bad.csv").read_bytes()
    write_contract(ID, LAX)
    for _ in kills(REPLAY, lambda: (remove("later.csv"), Path("bad.csv").write_bytes(letters))):
        assert ids("later.csv") in (None, mended) and ids("bad.csv") == sorted(mended + bad)
        assert cli(*REPLAY).code == 0
        assert (ids("later.csv"), ids("bad.csv", "_released IS NULL"), leftovers()) == (mended, bad, [])


def test_finishing_a_killed_replay_replaces_no_file(cli):
    _, mended, _ = batch(30)
    cli(*SPLIT)
    write_contract(ID, LAX)
    assert Process(*REPLAY, prepare=partial(die_before_rename, 3)).killed_after(HANG_TIMEOUT_SECONDS).code == -9
    Path("later.csv").write_text("id\n77\n")
    refused = cli(*REPLAY)
    assert (refused.code, "move it away" in refused.err, ids("later.csv")) == (2, True, [77])
    remove("later.csv")
    assert (cli(*REPLAY).code, ids("later.csv")) == (0, mended)


def test_a_killed_infer_leaves_a_whole_contract_or_none(kills, cli):
    batch(30)
    command, output = ("infer", "t.parquet", "-o", "new.yaml", "--force"), Path("new.yaml")
    for _ in kills(command, lambda: remove(output.name)):
        left = output.read_text() if output.exists() else None
        assert cli(*command).code == 0
        assert left in (None, output.read_text()) and not leftovers()
