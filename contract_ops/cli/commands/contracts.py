"""The commands that validate contracts and draft them from data: `lint` and `infer`."""

from __future__ import annotations

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import exit_with_worst, print_json, print_note, write_output
from contract_ops.common.errors import ContractOpsError, ContractProblem
from contract_ops.common.formatting import pluralize, quote_value
from contract_ops.model.results import Health
from contract_ops.reporting.terminal import escape_control_chars

if TYPE_CHECKING:
    from contract_ops.governance.infer.database.drafts import Outcome

# Any address but those of files. One with a slash too few is taken for a URL too, so that no error quotes its password.
_DATABASE_URL = re.compile(r"(?!(s3a?|file|https?|gs|abfss?):)[a-z][\w+:]+:(//|/[^/]*@)", re.IGNORECASE)

Strict = Annotated[bool, typer.Option("--strict", help="Make warnings fail.")]


def lint(paths: options.Paths = None, strict: Strict = False, form: options.FormatOption = OutputFormat.TABLE) -> None:
    """Validate contracts without reading data. It also finds what would leave them unenforced."""
    from contract_ops.contracts.loader import load_all
    from contract_ops.governance.lint import lint as lint_contract
    from contract_ops.governance.lint import lint_upstream

    loaded = load_all(paths or ())
    errors = [problem for error in loaded.errors for problem in error.problems]
    warnings = [problem for contract in loaded.contracts for problem in lint_contract(contract)]
    warnings += lint_upstream(loaded.contracts)
    _print_problems(errors, "error", form)
    _print_problems(warnings, "warning", form)
    total = len(loaded.contracts) + len(loaded.errors)
    print_note(
        f"{pluralize(total, 'contract')}: {pluralize(len(errors), 'error')}, {pluralize(len(warnings), 'warning')}"
    )
    status: Health = "pass"
    if errors:
        status = "error"
    elif strict and warnings:
        status = "fail"
    exit_with_worst([status])


def infer(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A file, a folder, a glob, an s3:// address or a database's URL.")
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE|FOLDER/",
            help="The file to write, or a folder for a contract for each of a database's tables.",
            show_default="standard output",
        ),
    ] = None,
    object_name: Annotated[
        str | None, typer.Option("--object", metavar="NAME", help="The object's name, or a database's table.")
    ] = None,
    reader: Annotated[
        list[str] | None,
        typer.Option("--reader", metavar="KEY=VALUE", help="A reader setting, as in dayFirst=true. May be repeated."),
    ] = None,
    force: options.Force = False,
) -> None:
    """Write a contract from observed data. A comment gives the evidence for each guess."""
    from contract_ops.governance.infer.draft import draft_contract

    path = Path(output) if output else None
    if not _DATABASE_URL.match(data):
        write_output(draft_contract(data, path.parent if path else Path(), object_name, reader or []), path, force)
    elif reader:
        raise ContractOpsError("--reader is for files, and a database has types of its own; leave it out")
    else:
        is_folder = bool(path and (str(output).endswith(("/", os.sep)) or path.is_dir() or not path.suffix))
        _infer_from_database(data, path, is_folder, object_name, force)


def _infer_from_database(url: str, output: Path | None, is_folder: bool, table: str | None, force: bool) -> None:
    """Write a contract for one table, or for each into a folder. Exit with 2 if any could not be written."""
    from contract_ops.governance.infer.database.drafts import DatabaseDrafter

    folder = Path() if output is None else output if is_folder else output.parent
    drafter = DatabaseDrafter(url, folder)
    tables = drafter.tables if is_folder and not table else [drafter.choose_table(table)]
    paths = {name: drafter.path_of(name) if is_folder else output for name in tables}
    kept = [name for name, path in paths.items() if path and path.exists() and not force]
    for name in kept:
        print_note(f"{paths[name]} exists, and is kept; pass --force to replace it")
    outcomes = drafter.draft([name for name in tables if name not in kept])
    written = sum(_save_outcome(outcome, paths[outcome.table], force) for outcome in outcomes)
    if written and drafter.login_note:
        print_note(drafter.login_note)
    exit_with_worst(["pass" if written == len(tables) else "error"])


def _save_outcome(outcome: Outcome, path: Path | None, force: bool) -> bool:
    """Write a table's contract and print its warnings, or print why it has none. Return whether it has one."""
    if outcome.text is None:
        print_note(f"{quote_value(outcome.table)} has no contract: {outcome.error}")
        return False
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_output(outcome.text, path, force)
    for warning in outcome.warnings:
        print_note(f"  {quote_value(outcome.table)}: {warning}")
    return True


def _print_problems(problems: list[ContractProblem], severity: str, form: OutputFormat) -> None:
    """Print a line for each problem, with its place in the contract's file and its severity."""
    for problem in problems:
        if form is OutputFormat.JSON:
            print_json(asdict(problem) | {"severity": severity})
        else:
            labelled = ContractProblem(problem.file, problem.line, f"{severity}: {problem.message}")
            print(escape_control_chars(str(labelled)))
