"""The `contract-ops` command: the list of its subcommands, and the handling of errors that reach the top."""

from __future__ import annotations

import io
import logging
import sys
import traceback
from typing import Annotated

import typer

from contract_ops.cli.commands import (
    audit,
    check,
    contracts,
    convert,
    failed_rows,
    gate,
    history,
    incidents,
    metrics,
    split,
    stream,
    up,
)
from contract_ops.cli.output import ExitCode, print_note
from contract_ops.cli.progress import show_progress
from contract_ops.common.errors import ContractOpsError

app = typer.Typer(name="contract-ops", no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

# In the order of the help. A command's name is that of its function, and its help is the function's docstring.
for command in (
    up.demo,
    contracts.infer,
    convert.import_,
    convert.export,
    contracts.lint,
    check.check,
    check.run,
    failed_rows.failed_rows,
    up.up,
    history.status,
    history.history,
    metrics.metrics,
    history.report,
    incidents.incidents,
    incidents.ack,
    incidents.mute,
    incidents.accept,
    incidents.dismiss,
    incidents.resolve,
    incidents.test_alert,
    gate.gate,
    audit.audit,
    split.split,
    split.dead_letters,
    split.replay,
    stream.stream,
    history.prune,
    history.copy_store,
):
    app.command(command.__name__.strip("_").replace("_", "-"))(command)


def _print_version(is_requested: bool) -> None:
    """Print the installed version and exit, if `--version` was given."""
    if is_requested:
        from importlib.metadata import version

        print(f"contract-ops {version('contract-ops')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Enforce data contracts. Exit codes: 0 holds, 1 breached or blocked, 2 could not evaluate or bad usage."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit. Any error ends it with a message and exit code 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with show_progress():
            logging.basicConfig(format="%(message)s")
            app(arguments, prog_name="contract-ops")
    except ContractOpsError as error:
        print_note(error)
    except OSError as error:
        print_note(f"{error.filename or 'contract-ops'}: {error.strerror or error}")
    except Exception:  # Python's own exit code, 1, would read as a breach
        traceback.print_exc()
        print_note("This is a fault in contract-ops, not in your contract or your data; please report it.")
    sys.exit(ExitCode.NOT_EVALUATED)
