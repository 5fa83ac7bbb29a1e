"""Show what a long command is working on, as one transient line on the terminal.

The line lists the steps of `common.progress`. `rich.live` draws and erases it, and is imported only when there is a
line to show.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TextIO

from contract_ops.common import progress
from contract_ops.common.formatting import format_duration

if TYPE_CHECKING:
    from rich.live import Live

DELAY_SECONDS = 1.0  # a command that ends sooner shows no line
REFRESH_SECONDS = 0.2

_DEFAULT_COLUMNS = 80
_TERMINALS_THAT_CANNOT_ERASE = ("dumb", "unknown")


@contextmanager
def show_progress() -> Iterator[None]:
    """Keep the progress line up to date while the block runs, if standard error is a terminal that can erase it."""
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") in _TERMINALS_THAT_CANNOT_ERASE:
        yield
        return
    line = _ProgressLine(sys.stderr)
    thread = threading.Thread(target=line.refresh_until_done, daemon=True)
    stdout: Any = _StreamAboveLine(sys.stdout, line) if sys.stdout.isatty() else sys.stdout
    stderr: Any = _StreamAboveLine(sys.stderr, line)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        thread.start()
        try:
            yield
        finally:
            line.done.set()
            thread.join()


class _ProgressLine:
    """The progress line. Its live display runs only while a step does, and leaves the terminal alone otherwise."""

    def __init__(self, terminal: TextIO) -> None:
        self.done = threading.Event()
        self._terminal = terminal
        self._started_at = time.monotonic()
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._is_mid_line = False  # other output has yet to end its line, which drawing would overwrite

    def refresh_until_done(self) -> None:
        """Redraw the line at intervals until `done` is set, and then erase it."""
        with suppress(OSError):  # the terminal has gone
            self.done.wait(DELAY_SECONDS)
            while not self.done.is_set():
                if steps := progress.current_steps():
                    self._draw(steps)
                else:
                    self._erase()
                self.done.wait(REFRESH_SECONDS)
            self._erase()

    def write_above(self, stream: TextIO, text: str) -> int:
        """Erase the line and write text to a stream of the same terminal. The next refresh draws the line below it."""
        with self._lock:
            self._erase()
            written = stream.write(text)
            stream.flush()
            if text:
                self._is_mid_line = not text.endswith("\n")
            return written

    def _draw(self, steps: list[str]) -> None:
        """Show the time so far and the steps, cut off before the terminal's last column."""
        from rich.text import Text

        from contract_ops.reporting.terminal import escape_control_chars

        elapsed = format_duration(timedelta(seconds=int(time.monotonic() - self._started_at)))
        text = Text(f"[{elapsed}] {escape_control_chars(': '.join(steps))}", no_wrap=True, overflow="crop")
        live = self._live or _create_live_display(self._terminal)
        with self._lock:
            if self._is_mid_line:
                return
            self._live = live
            live.console.width = (os.get_terminal_size(self._terminal.fileno()).columns or _DEFAULT_COLUMNS) - 1
            if not live.is_started:
                live.start()
                live.console.show_cursor()  # rich hides it, and a killed process would leave it hidden
            live.update(text, refresh=True)

    def _erase(self) -> None:
        """Take the line off the terminal, if it is there."""
        with self._lock:
            if self._live:
                self._live.stop()


def _create_live_display(terminal: TextIO) -> Live:
    """Create a display that is erased when it stops.

    rich's own redirection is off. It would rewrap the command's output, and send standard output to standard error.
    """
    from rich.console import Console
    from rich.live import Live

    console = Console(file=terminal, force_terminal=True, force_interactive=True)
    return Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)


class _StreamAboveLine:
    """Wraps a stream that goes to the progress line's terminal, so that the line is erased before each write."""

    def __init__(self, stream: TextIO, line: _ProgressLine) -> None:
        self._stream = stream
        self._line = line

    def write(self, text: str) -> int:
        """Write text to the stream, unchanged, in place of the progress line."""
        return self._line.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
