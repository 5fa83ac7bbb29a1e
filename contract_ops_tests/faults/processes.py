"""The command in processes of its own, to kill or to starve. They are forked ready, as importing takes a second."""

import atexit
import multiprocessing
import os
import resource
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from contract_ops.cli.app import main
from contract_ops_tests.conftest import Finished

HANG_TIMEOUT_SECONDS = 600  # after which a process is taken to hang

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        __name__,
        "pandas",
        "contract_ops.alerts.slack.sender",
        "contract_ops.boundary.replay",
        "contract_ops.engines.duckdb.profiling.profiler",
        "contract_ops.governance.infer.draft",
        "contract_ops.monitor.runner",
    ]
)


def times(count):
    return count * int(os.environ.get("FAULT_SCALE", "1"))


class Process:
    """`prepare` is called in the new process first. `room` is the size in bytes beyond which no file can grow."""

    def __init__(self, *arguments, room=None, prepare=None, on_terminal=()):
        pipes = [[*map(Connection, os.openpty() if name in on_terminal else os.pipe())] for name in ("out", "err")]
        ends = [writer for _, writer in pipes]
        self._process = _FORKS.Process(
            target=_be, args=([*map(str, arguments)], dict(os.environ), ends, room, prepare), daemon=True
        )
        self._process.start()
        self._said = [bytearray(), bytearray()]
        self._listeners = [
            threading.Thread(target=_listen, args=(reader, said), daemon=True)
            for (reader, _), said in zip(pipes, self._said, strict=True)
        ]
        for end, listener in zip(ends, self._listeners, strict=True):
            end.close()
            listener.start()

    @property
    def running(self):
        return self._process.is_alive()

    def until(self, text):
        """Waits for it to appear on standard error."""
        deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
        while text.encode() not in self._said[1]:
            assert self._listeners[1].is_alive() or text.encode() in self._said[1], self._said
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return self

    def finish(self):
        finished = self.killed_after(HANG_TIMEOUT_SECONDS)
        assert finished.code >= 0, finished
        return finished

    def killed_after(self, seconds):
        """Unless it has ended by then."""
        self._process.join(seconds)
        self._process.kill()
        self._process.join()
        for listener in self._listeners:
            listener.join()
        out, err = (said.decode() for said in self._said)
        assert "Traceback" not in err, err
        return Finished(self._process.exitcode, out[: out.rfind("\n") + 1], err)


def _listen(reader, said):
    with reader, suppress(OSError):  # which is how a terminal ends
        while chunk := os.read(reader.fileno(), 65536):
            said += chunk


def _be(arguments, environment, ends, room, prepare):
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir, sys.dont_write_bytecode = None, True
    for number, end in enumerate(ends, 1):
        os.dup2(end.fileno(), number)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1, closefd=False) for number in (1, 2))
    if room is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    if prepare:
        prepare()
    try:
        main(arguments)
    finally:
        atexit._run_exitfuncs()  # which multiprocessing leaves out


def die_before_rename(number):
    """For `prepare`: kill -9, just before the process renames a file for the nth time."""
    renames = []

    def watch(event, arguments):
        if event == "os.rename":
            renames.append(arguments)
            if len(renames) == number:
                os.kill(os.getpid(), 9)

    sys.addaudithook(watch)
