"""The arguments that commands share, and their output."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console, RenderableType

from contract_ops.model.results import Health
from contract_ops.reporting.terminal import join_safe_lines

_PIPED_WIDTH = 160  # wide enough that a log keeps a finding on one line


class ExitCode(IntEnum):
    HOLDS = 0
    BREACHED = 1
    NOT_EVALUATED = 2


class OutputFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


ID_HELP = "A contract's id. ID@2 is its major version 2."
FORMAT = typer.Option("--format", help="How to print the results. JSON is one object a line.")

Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH", help="Contract files or folders.", show_default="data/contracts, else contracts"),
]
OneContract = Annotated[Path, typer.Argument(metavar="PATH", help="A contract file.")]
ContractId = Annotated[str, typer.Argument(metavar="ID", help=ID_HELP)]
FormatOption = Annotated[OutputFormat, FORMAT]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH_OR_URL",
        help="The history: a file, or a postgresql:// URL.",
        show_default=".contract-ops/history.duckdb",
    ),
]
ServerOption = Annotated[
    str | None,
    typer.Option("--server", metavar="NAME", help="The server's name.", show_default="the only one, else prod"),
]
RecordedServer = Annotated[
    str | None, typer.Option("--server", metavar="NAME", help="The server's name.", show_default="the last evaluated")
]
Dialect = Annotated[
    str | None, typer.Option("--dialect", metavar="NAME", help="The SQL's dialect, such as mysql or snowflake.")
]
AsOf = Annotated[str | None, typer.Option("--as-of", metavar="ISO_TIME", help="The time that stands for now.")]
Data = Annotated[str | None, typer.Option("--data", metavar="FILE", help="One whole batch, in place of the server.")]
ObjectOption = Annotated[str | None, typer.Option("--object", metavar="NAME", help="Only this object of the contract.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Also list what passed.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="The file to write.", show_default="standard output"),
]
Port = Annotated[int, typer.Option("--port", metavar="N", min=1, max=65535, help="The UI's port on 127.0.0.1.")]


def show(view: RenderableType) -> None:
    console = Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(view)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False))


def note(message: object) -> None:
    print(join_safe_lines(str(message).split("\n")), file=sys.stderr)


def exit_with_worst(statuses: Iterable[Health]) -> None:
    codes = {"error": ExitCode.NOT_EVALUATED, "fail": ExitCode.BREACHED}
    raise typer.Exit(max((codes.get(status, ExitCode.HOLDS) for status in statuses), default=ExitCode.HOLDS))
