"""Print or write a command's results, print its notes, and end it with its exit code.

Results go to standard output and everything else to standard error, so that results can be piped.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any

import typer
from rich.console import Console, RenderableType

from contract_ops.common.atomic_files import write_text
from contract_ops.common.errors import ContractOpsError
from contract_ops.model.results import Health
from contract_ops.reporting.terminal import join_safe_lines

_PIPED_WIDTH = 160  # wide enough that a log keeps a finding on one line


class ExitCode(IntEnum):
    """The exit codes of every command, from the best to the worst."""

    HOLDS = 0
    BREACHED = 1
    NOT_EVALUATED = 2


def print_view(view: RenderableType) -> None:
    """Print a table or other rich renderable to standard output, without trailing spaces."""
    console = Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(view)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(record: dict[str, Any]) -> None:
    """Print a record to standard output as one line of JSON."""
    print(json.dumps(record, allow_nan=False))


def print_note(message: object) -> None:
    """Print a message to standard error, with its control characters escaped."""
    print(join_safe_lines(str(message).split("\n")), file=sys.stderr)


def exit_with_worst(statuses: Iterable[Health]) -> None:
    """End the command with the exit code of the worst status. A warning counts as a pass."""
    codes = {"error": ExitCode.NOT_EVALUATED, "fail": ExitCode.BREACHED}
    raise typer.Exit(max((codes.get(status, ExitCode.HOLDS) for status in statuses), default=ExitCode.HOLDS))


def write_output(text: str, output: Path | None, force: bool) -> None:
    """Write text to a file, or with no file to standard output. An existing file is replaced only with `force`."""
    if output and output.exists() and not force:
        raise ContractOpsError(f"{output} exists; choose another name, or pass --force to replace it")
    write_text(text, output)
    if output:
        print_note(f"wrote {output}")
