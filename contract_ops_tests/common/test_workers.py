import os
import signal
import time
from pathlib import Path

import pytest

from contract_ops.common import workers
from contract_ops.common.workers import Unfinished, WorkerPool


def wait_for(file):
    while not Path(file).exists():
        time.sleep(0.01)


def run(work, tasks, max_seconds=600):
    return dict(WorkerPool(work, str.upper, max_seconds).run(tasks))


def test_an_error_and_a_crash_end_only_their_own_tasks():
    def work(name, argument):
        if name == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return argument if name != "error" else 1 / 0

    assert run(work, dict.fromkeys(["crash", "error", "a", "b", "c"], ())) == {
        "crash": Unfinished("its process ended with code -9"),
        "error": Unfinished("ZeroDivisionError: division by zero"),
        **{name: name.upper() for name in "abc"},
    }


def test_a_task_waits_for_those_before_it(monkeypatch):
    monkeypatch.setattr(workers, "SLOW_SECONDS", 600)

    def work(name, _):
        time.sleep(0.1 * (name == "a"))
        Path(name).touch()
        return "".join(sorted(file.name for file in Path().iterdir()))

    assert run(work, {"c": ["b", "elsewhere"], "b": ["a"], "a": []}) == {"a": "a", "b": "ab", "c": "abc"}


def test_slow_tasks_hold_up_neither_the_next_nor_their_dependants(monkeypatch):
    monkeypatch.setattr(workers, "SLOW_SECONDS", 0.05)
    monkeypatch.setattr(os, "cpu_count", lambda: 1)

    def work(name, _):
        return Path("done").touch() if name == "last" else wait_for("done")

    assert run(work, {"a": [], "b": [], "last": ["a"]}) == dict.fromkeys(["a", "b", "last"])


def test_a_task_that_is_out_of_time_is_killed():
    def work(*_):
        Path("pid").write_text(str(os.getpid()))
        wait_for("never")

    assert run(work, {"a": []}, max_seconds=1) == {"a": Unfinished("it took more than 1 s")}
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


@pytest.mark.parametrize(
    ("recent", "limit"), [([], 20), ([0.1] * 9, 20), ([0.1] * 4 + [30] * 8, 20), ([2] * 9, 80), ([60] * 9, 200)]
)
def test_the_limits_grow_only_if_nearly_every_task_is_slow(recent, limit):
    pool = WorkerPool(print, str, 20)
    pool._recent_seconds.extend(recent)
    assert pool._scale(pool.max_seconds) == limit
