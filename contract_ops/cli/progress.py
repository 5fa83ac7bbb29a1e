"""One transient line on a terminal, which says what long work is at."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import timedelta
from typing import Any, TextIO

from rich.cells import set_cell_size

from contract_ops.common import progress
from contract_ops.common.formatting import format_duration
from contract_ops.reporting.terminal import escape_control_chars

QUIET_SECONDS, TICK_SECONDS = 1.0, 0.2
_ERASE = "\r\x1b[K"


@contextmanager
def showing_progress() -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield
        return
    line = _Line(sys.stderr)
    thread = threading.Thread(target=line.keep_up, daemon=True)
    out: Any = _Sharing(sys.stdout, line) if sys.stdout.isatty() else sys.stdout
    err: Any = _Sharing(sys.stderr, line)
    with redirect_stdout(out), redirect_stderr(err):
        thread.start()
        try:
            yield
        finally:
            line.done.set()
            thread.join()


class _Line:
    def __init__(self, terminal: TextIO) -> None:
        self.done = threading.Event()
        self._terminal, self._lock, self._began = terminal, threading.RLock(), time.monotonic()
        self._shown = ""
        self._mid_line = False  # other output has yet to end its line

    def keep_up(self) -> None:
        with suppress(OSError):  # the terminal has gone
            self.done.wait(QUIET_SECONDS)
            while not self.done.is_set():
                self._show(self._text())
                self.done.wait(TICK_SECONDS)
            self._show("")

    def write_above(self, stream: TextIO, text: str) -> int:
        with self._lock:
            self._show("")
            written = stream.write(text)
            stream.flush()
            self._mid_line = not text.endswith("\n") if text else self._mid_line
            return written

    def _text(self) -> str:
        if not (steps := progress.current_steps()):
            return ""
        text = f"[{format_duration(timedelta(seconds=int(time.monotonic() - self._began)))}] {escape_control_chars(': '.join(steps))}"
        width = os.get_terminal_size(self._terminal.fileno()).columns or 80
        return set_cell_size(text, width - 1).rstrip()  # a line that wraps cannot be erased

    def _show(self, text: str) -> None:
        with self._lock:
            if text != self._shown and not self._mid_line:
                self._terminal.write(_ERASE + text)
                self._terminal.flush()
                self._shown = text


class _Sharing:
    """A stream that goes to the same terminal, and so takes the line away before it writes."""

    def __init__(self, stream: TextIO, line: _Line) -> None:
        self._stream, self._line = stream, line

    def write(self, text: str) -> int:
        return self._line.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
