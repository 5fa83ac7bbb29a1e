"""The arguments and options that several commands share, as annotated types for their parameters."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class OutputFormat(StrEnum):
    """The values of `--format` that every command with that option takes."""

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
Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]
Port = Annotated[int, typer.Option("--port", metavar="N", min=1, max=65535, help="The UI's port on 127.0.0.1.")]
