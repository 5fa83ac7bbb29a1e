import re
import subprocess
import sys

import pytest

from contract_ops.cli import progress as progress_line
from contract_ops.common import progress
from contract_ops.store.database import Store
from contract_ops_tests.faults.ledger import STORE, failing
from contract_ops_tests.faults.processes import Process

ERASE_LINE, CURSOR_UP, HIDE_CURSOR, SHOW_CURSOR = "\x1b[2K", "\x1b[1A", "\x1b[?25l", "\x1b[?25h"


@pytest.fixture(autouse=True)
def terminal(isolated, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("CONTRACT_OPS_STORE", STORE)


def at_once():
    """As if every step were long."""
    progress_line.DELAY_SECONDS, progress_line.REFRESH_SECONDS = 0, 0.005


def on_screen(written):
    """The lines that a terminal is left with, down to the cursor's. Any below that must be empty."""
    lines, row, column = [""], 0, 0
    for token in re.findall(r"\x1b\[[?0-9]*[A-Za-z]|[\r\n]|[^\x1b\r\n]+", written):
        if token == "\r":
            column = 0
        elif token == "\n":
            row += 1
            lines.append("")
        elif token == CURSOR_UP:
            row -= 1
        elif token == ERASE_LINE:
            lines[row] = ""
        elif token not in (HIDE_CURSOR, SHOW_CURSOR):
            lines[row] = lines[row][:column].ljust(column) + token + lines[row][column + len(token) :]
            column += len(token)
    assert not any(lines[row + 1 :])
    return lines[: row + 1]


def test_long_work_shows_one_line_on_a_terminal_and_takes_it_away():
    long = "b" * 100
    with Store(STORE).writing():  # which the run has to wait for
        run = Process(*failing("a", long), prepare=at_once, on_terminal=["err"]).until("] a (1 of 2)")
    finished = run.finish()
    shown = re.findall(r"(?<!\x1b)\[\d[^\r\x1b]*", finished.err)
    assert re.fullmatch(r"\[\d+ \w+\] .+", shown[0]) and max(map(len, shown)) < 80
    left = on_screen(finished.err)
    assert not [line for line in left if any(text in line for text in shown)] and left[-1] == ""
    assert sum("1 check failing" in line for line in left) == 2
    assert ([record["contract"] for record in finished.records], "\x1b" in finished.out) == (["a", long], False)


def test_a_command_that_is_killed_leaves_the_cursor_visible():
    with Store(STORE).writing():
        run = Process(*failing("a"), prepare=at_once, on_terminal=["err"]).until("] a")
        written = run.killed_after(0).err
    assert written.rfind(HIDE_CURSOR) <= written.rfind(SHOW_CURSOR)


def test_the_live_display_and_sqlalchemy_are_not_imported_before_they_are_needed():
    script = "import sys, contract_ops.cli.app; sys.exit('rich.live' in sys.modules or 'sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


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
