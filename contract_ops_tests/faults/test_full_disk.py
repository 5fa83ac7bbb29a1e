"""No file may grow past a seeded size, so the disk fills at a different write each time."""

from pathlib import Path

import pytest

from contract_ops.monitor.runner import Runner
from contract_ops_tests.building import write_contract
from contract_ops_tests.faults.ledger import (
    ID,
    LAX,
    REPLAY,
    SPLIT,
    STORE,
    batch,
    contents,
    failing,
    heard,
    ids,
    recorded,
    remove,
)
from contract_ops_tests.faults.processes import Process, times


@pytest.fixture(autouse=True)
def in_a_file(isolated, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_STORE", STORE)


def rooms(chance, count, least, most):
    """Sizes of every order of magnitude between the two."""
    steps = times(count)
    return [int(least * (most / least) ** ((step + chance.random()) / steps)) for step in range(steps)]


def size(path):
    return Path(path).stat().st_size


def says_so(finished):
    return finished.code == 2 and "full; free some space" in finished.err


def only_deliver():
    """As the sensor does, every half minute."""
    Runner.run = lambda runner, *_, **__: runner.deliver_alerts()


def test_a_run_records_all_or_nothing_and_no_alert_is_lost(slack, cli, chance):
    acknowledged, codes = cli(*failing("first")).records, set()
    for turn, room in enumerate(rooms(chance, 4, 500, 2 * size(STORE))):
        finished = Process(*failing(f"c{turn}"), room=room).finish()
        assert finished.code == 1 or says_so(finished), (room, finished)
        acknowledged += finished.records
        assert recorded(STORE, acknowledged) == {record["contract"] for record in acknowledged}
        codes.add(finished.code)
    assert (codes, cli(*failing("last")).code) == ({1, 2}, 1)
    assert set(heard(STORE, slack)) == recorded(STORE, acknowledged)


def test_a_first_run_leaves_a_whole_store_or_none(slack, cli, chance):
    cli(*failing("a"))
    for room in rooms(chance, 2, 500, size(STORE)):
        remove(f"{STORE}*")
        finished = Process(*failing("a"), room=room).finish()
        assert finished.code == 1 or says_so(finished), (room, finished)
        assert cli(*failing("b")).code == 1
        assert recorded(STORE, finished.records) == {"b", *(record["contract"] for record in finished.records)}


def test_an_alert_that_could_not_be_marked_as_sent_is_not_sent_over_and_over(slack, cli):
    slack.script = ["drop"]
    cli(*failing("a"))
    assert not slack.messages
    for _ in range(times(2)):
        assert says_so(Process(*failing("a"), room=1, prepare=only_deliver).finish())
    assert heard(STORE, slack) == {"a": 1}


def test_a_split_leaves_both_files_as_they_were(cli, chance):
    batch(30)
    cli(*SPLIT)
    batch(3000)
    before = contents()
    for room in rooms(chance, 2, 100, 100_000):
        assert says_so(finished := Process(*SPLIT, room=room).finish()), (room, finished)
        assert contents() == before


def test_a_replay_releases_nothing_and_can_be_run_again(cli, chance, temporary):
    _, mended, _ = batch(600)
    cli(*SPLIT)
    write_contract(ID, LAX)
    before = contents()
    for room in rooms(chance, 2, 100, size("bad.csv") // 2):
        assert says_so(finished := Process(*REPLAY, room=room).finish()), (room, finished)
        assert (contents(), list(temporary.iterdir())) == (before, [])
    assert (cli(*REPLAY).code, ids("later.csv")) == (0, mended)


@pytest.mark.parametrize(
    "command", ["infer t.parquet --force -o old.yaml", "history -o old.parquet", "report -o old.html"]
)
def test_an_output_keeps_its_old_contents(cli, command):
    cli(*failing("a"))
    Path(command.split()[-1]).write_text("old")
    before = contents()
    finished = Process(*command.split(), room=100).finish()
    assert says_so(finished) and finished.err.startswith(str(Path(command.split()[-1]).resolve())), finished
    assert contents() == before
