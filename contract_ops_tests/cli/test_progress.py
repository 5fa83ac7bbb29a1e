import re

import pytest

from contract_ops.cli import progress as ticker
from contract_ops.common import progress
from contract_ops.store.database import Store
from contract_ops_tests.faults.ledger import STORE, failing
from contract_ops_tests.faults.processes import Process

ERASE = "\r\x1b[K"


@pytest.fixture(autouse=True)
def terminal(isolated, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("CONTRACT_OPS_STORE", STORE)


def at_once():
    """As if every step were long."""
    ticker.QUIET_SECONDS, ticker.TICK_SECONDS = 0, 0.005


def on_screen(written):
    """What is left when each erasure has taken the rest of its line with it."""
    return [line.rpartition(ERASE)[2] for line in written.split("\r\n")]


def test_long_work_shows_one_line_on_a_terminal_and_takes_it_away():
    long = "b" * 100
    with Store(STORE).writing():  # which the run has to wait for
        run = Process(*failing("a", long), prepare=at_once, on_terminal=["err"]).until("] a (1 of 2)")
    finished = run.finish()
    shown = re.findall(re.escape(ERASE) + r"(\[\d[^\r]*)", finished.err)
    assert re.fullmatch(r"\[\d+ \w+\] .+", shown[0]) and max(map(len, shown)) < 80
    left = on_screen(finished.err)
    assert not [line for line in left if any(each in line for each in shown)] and left[-1] == ""
    assert sum("1 check failing" in line for line in left) == 2
    assert ([record["contract"] for record in finished.records], "\x1b" in finished.out) == (["a", long], False)


@pytest.mark.parametrize(("on_terminal", "term"), [([], "xterm"), (["out"], "xterm"), (["err"], "dumb")])
def test_no_line_goes_to_a_pipe_or_a_terminal_that_cannot_erase(on_terminal, term, slack, monkeypatch):
    monkeypatch.setenv("TERM", term)
    finished = Process(*failing("a"), prepare=at_once, on_terminal=on_terminal).finish()
    assert (finished.code, finished.err, len(finished.records), "\x1b" in finished.out) == (1, "", 1, False)


def test_a_step_ends_with_its_loop_even_by_an_error():
    with pytest.raises(ZeroDivisionError):
        for number in progress.track([1, 0], str):
            seen = progress.current_steps()
            1 / number
    assert (seen, progress.current_steps()) == (["0 (2 of 2)"], [])
