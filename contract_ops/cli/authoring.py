"""`lint`, `infer` and `import`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import Format, finish, note, show_json
from contract_ops.errors import ContractOpsError, Problem
from contract_ops.files import write_text
from contract_ops.phrases import counted
from contract_ops.render.terminal import inert
from contract_ops.results import Health

Strict = Annotated[bool, typer.Option("--strict", help="Make warnings fail.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]


def lint(paths: options.Paths = None, strict: Strict = False, form: options.FormatOption = Format.TABLE) -> None:
    """Validate contracts without reading data, and find what would leave them unenforced."""
    from contract_ops.contracts.loader import load_all
    from contract_ops.rules import lint as paperwork

    found = load_all(paths or ())
    errors = [problem for error in found.broken for problem in error.problems]
    warnings = [problem for contract in found.contracts for problem in paperwork.lint(contract)]
    for severity, problems in (("error", errors), ("warning", warnings)):
        for problem in problems:
            if form is Format.JSON:
                show_json(asdict(problem) | {"severity": severity})
            else:
                print(inert(str(Problem(problem.file, problem.line, f"{severity}: {problem.message}"))))
    total = len(found.contracts) + len(found.broken)
    note(f"{counted(total, 'contract')}: {counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}")
    statuses: list[Health] = ["error" if errors else "fail" if strict and warnings else "pass"]
    finish(statuses)


def infer(
    data: Annotated[str, typer.Argument(help="A file, a folder or a glob.")],
    output: options.Output = None,
    object_name: Annotated[
        str | None, typer.Option("--object", help="The object's name, or a database's table.")
    ] = None,
    reader: Annotated[
        list[str] | None, typer.Option("--reader", metavar="KEY=VALUE", help="A reader setting, as in dayFirst=true.")
    ] = None,
    force: Force = False,
) -> None:
    """Write a contract from observed data, with the evidence for each guess."""
    from contract_ops.infer.draft import draft

    write(draft(data, output.parent if output else Path(), object_name, reader or []), output, force)


def import_(
    file: Annotated[Path, typer.Argument(help="A contract in the short form.")],
    output: options.Output = None,
    force: Force = False,
) -> None:
    """Rewrite a short-form contract as ODCS."""
    from contract_ops.contracts.document import read_document
    from contract_ops.contracts.loader import as_odcs, from_document
    from contract_ops.contracts.writer import to_yaml

    document = read_document(file)
    odcs = as_odcs(document, file)
    from_document(odcs, file)
    if odcs is document:
        raise ContractOpsError(f"{file} is ODCS already; use it as it is")
    write(to_yaml(odcs), output, force)


def write(text: str, output: Path | None, force: bool) -> None:
    if output and output.exists() and not force:
        raise ContractOpsError(f"{output} exists; choose another name, or pass --force to replace it")
    write_text(text, output)
    if output:
        note(f"wrote {output}")
