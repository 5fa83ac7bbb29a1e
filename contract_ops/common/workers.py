"""Run tasks in worker processes, so that one which is slow or crashes neither holds up nor fails the others.

The workers are forked, and so start with all that this process has imported and loaded. On a busy machine every task
is slow, and more workers would only make it worse. So the time limits grow with what tasks usually take.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from contract_ops.common.formatting import truncate

SLOW_SECONDS = 5.0  # after this, another worker takes a task's place, and the tasks that wait for it go ahead

_USUAL_SECONDS = 0.5  # the limits are for tasks that usually take no longer than this
_RECENT_TASKS = 20  # whose times say what is usual
_MAX_SLOWDOWN = 10  # beyond which the limits grow no more
_MAX_QUICK_TASKS = 8  # at once, however many cores there are
_MAX_SLOW_TASKS = 8  # at once, as each may need much memory
_POLL_SECONDS = 0.2
_OBJECTS_PER_COLLECTION = 100_000  # at the default of 700, collecting garbage is a tenth of a task
_MAX_ERROR_CHARS = 500

Argument = TypeVar("Argument")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Unfinished:
    """Why a task has no outcome."""

    reason: str


class _Worker:
    """A process that runs one task at a time."""

    def __init__(self, work: Callable[[str, Any], object]) -> None:
        context = multiprocessing.get_context("fork")
        self.connection, own_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(work, own_end, self.connection))
        self._process.start()
        own_end.close()
        self._started_at = 0.0

    @property
    def seconds(self) -> float:
        """For how long it has been at its task."""
        return time.monotonic() - self._started_at

    def begin(self, name: str, argument: object) -> None:
        """Give it a task. If it has died meanwhile, `receive` says so."""
        self._started_at = time.monotonic()
        try:
            self.connection.send((name, argument))
        except OSError:
            self._process.kill()

    def receive(self) -> Any:
        """Return the outcome that is waiting, or how the process ended."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self._process.join(_POLL_SECONDS)
            return Unfinished(f"its process ended with code {self._process.exitcode}")

    def stop(self) -> None:
        """End the process, whatever it is doing."""
        self._process.kill()
        self._process.join()
        self.connection.close()


@dataclass(frozen=True)
class WorkerPool(Generic[Argument, Outcome]):
    """Calls `work` with each task's name and argument. Arguments and outcomes must be picklable."""

    work: Callable[[str, Argument], Outcome]
    find_argument: Callable[[str], Argument]  # is called in this process, just before the task begins
    max_seconds: float  # for one task, after which its worker is killed
    _recent_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT_TASKS), init=False)

    def run(self, tasks: Mapping[str, Collection[str]]) -> Iterator[tuple[str, Outcome | Unfinished]]:
        """Yield each task's name and outcome as it ends. `tasks` has, in order, the names that each one waits for."""
        waiting = dict(tasks)
        busy: dict[str, _Worker] = {}
        idle: list[_Worker] = []
        try:
            self._begin_tasks(waiting, busy, idle)
            while busy:
                ended = self._collect(busy, idle)
                self._begin_tasks(waiting, busy, idle)
                yield from ended
        finally:
            for worker in (*busy.values(), *idle):
                worker.stop()

    def _scale(self, seconds: float) -> float:
        """Return a time limit, raised if even the quickest quarter of the recent tasks took longer than usual."""
        recent = sorted(self._recent_seconds) or [_USUAL_SECONDS]
        slowdown = recent[len(recent) // 4] / _USUAL_SECONDS
        return seconds * min(max(slowdown, 1), _MAX_SLOWDOWN)

    def _begin_tasks(self, waiting: dict[str, Collection[str]], busy: dict[str, _Worker], idle: list[_Worker]) -> None:
        """Begin as many of the waiting tasks as there is room for."""
        max_quick = min(os.cpu_count() or 1, _MAX_QUICK_TASKS)
        while len(busy) < max_quick + _MAX_SLOW_TASKS:
            quick = {name for name, worker in busy.items() if worker.seconds < self._scale(SLOW_SECONDS)}
            ready = (name for name, before in waiting.items() if not any(n in waiting or n in quick for n in before))
            name = next(ready, None)
            if name is None or len(quick) >= max_quick:
                return
            argument = self.find_argument(name)
            del waiting[name]
            busy[name] = idle.pop() if idle else _Worker(self.work)
            busy[name].begin(name, argument)

    def _collect(self, busy: dict[str, _Worker], idle: list[_Worker]) -> list[tuple[str, Outcome | Unfinished]]:
        """Wait a moment, and return the tasks that have ended or are out of time. A fault ends its worker."""
        answered = wait([worker.connection for worker in busy.values()], _POLL_SECONDS)
        ended: list[tuple[str, Outcome | Unfinished]] = []
        for name, worker in list(busy.items()):
            if worker.connection in answered:
                self._recent_seconds.append(worker.seconds)
                outcome = worker.receive()
            elif worker.seconds > (limit := self._scale(self.max_seconds)):
                outcome = Unfinished(f"it took more than {limit:.0f} s")
            else:
                continue
            del busy[name]
            if isinstance(outcome, Unfinished):
                worker.stop()
            else:
                idle.append(worker)
            ended.append((name, outcome))
        return ended


def _serve(work: Callable[[str, Any], object], connection: Connection, parents_end: Connection) -> None:
    """Answer tasks until the parent has gone."""
    parents_end.close()
    gc.freeze()  # collecting the parent's objects would take long, and would copy their memory
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.SIG_DFL)
    while True:
        try:
            name, argument = connection.recv()
        except (EOFError, OSError):
            return
        try:
            connection.send(work(name, argument))
        except Exception as error:
            connection.send(Unfinished(truncate(f"{type(error).__name__}: {error}", _MAX_ERROR_CHARS)))
