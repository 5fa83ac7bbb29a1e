"""`lint`, `infer`, `import` and `export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import OutputFormat, exit_with_worst, note, show_json
from contract_ops.common.atomic_files import write_text
from contract_ops.common.errors import ContractOpsError, ContractProblem
from contract_ops.common.formatting import pluralize, quote_value
from contract_ops.model.results import Health
from contract_ops.reporting.terminal import escape_control_chars

Strict = Annotated[bool, typer.Option("--strict", help="Make warnings fail.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]


def lint(paths: options.Paths = None, strict: Strict = False, form: options.FormatOption = OutputFormat.TABLE) -> None:
    """Validate contracts without reading data. It also finds what would leave them unenforced."""
    from contract_ops.contracts.loader import load_all
    from contract_ops.governance import lint as paperwork

    found = load_all(paths or ())
    errors = [problem for error in found.errors for problem in error.problems]
    warnings = [problem for contract in found.contracts for problem in paperwork.lint(contract)]
    for severity, problems in (("error", errors), ("warning", warnings)):
        for problem in problems:
            if form is OutputFormat.JSON:
                show_json(asdict(problem) | {"severity": severity})
            else:
                print(
                    escape_control_chars(
                        str(ContractProblem(problem.file, problem.line, f"{severity}: {problem.message}"))
                    )
                )
    total = len(found.contracts) + len(found.errors)
    note(f"{pluralize(total, 'contract')}: {pluralize(len(errors), 'error')}, {pluralize(len(warnings), 'warning')}")
    statuses: list[Health] = ["error" if errors else "fail" if strict and warnings else "pass"]
    exit_with_worst(statuses)


def infer(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A file, a folder, a glob or an s3:// address.")],
    output: options.Output = None,
    object_name: Annotated[
        str | None, typer.Option("--object", metavar="NAME", help="The object's name, or a database's table.")
    ] = None,
    reader: Annotated[
        list[str] | None,
        typer.Option("--reader", metavar="KEY=VALUE", help="A reader setting, as in dayFirst=true. May be repeated."),
    ] = None,
    force: Force = False,
) -> None:
    """Write a contract from observed data. A comment gives the evidence for each guess."""
    from contract_ops.governance.infer.draft import draft_contract

    write(draft_contract(data, output.parent if output else Path(), object_name, reader or []), output, force)


def import_(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A .avsc, .json, .proto or .sql file, a registry's subject, or a short-form contract."
        ),
    ],
    output: options.Output = None,
    dialect: options.Dialect = None,
    force: Force = False,
) -> None:
    """Write a contract from a producer's schema. It reads Avro, JSON Schema, Protobuf, SQL DDL and the short form."""
    from contract_ops.contracts.interop.odcs import to_contract, to_odcs
    from contract_ops.contracts.interop.readers import is_schema_source, read_schema
    from contract_ops.contracts.loader import expand_short_form, load_document
    from contract_ops.contracts.yaml_reader import read_document
    from contract_ops.contracts.yaml_writer import to_yaml

    if is_schema_source(file) or dialect:
        schema = read_schema(file, dialect)
        text = to_yaml(to_odcs(schema))
        to_contract(schema, text)
        write(text, output, force)
        for remark in schema.notes:
            note(remark)
        note(f"{schema.format} carries no owner, server, units, SLOs or consumers; add them, then set status: active")
        return
    document = read_document(Path(file))
    odcs = expand_short_form(document, Path(file))
    load_document(odcs, Path(file))
    if odcs is document:
        raise ContractOpsError(f"{file} is ODCS already; use it as it is")
    write(to_yaml(odcs), output, force)


def export(
    path: options.OneContract,
    to: Annotated[str, typer.Option("--to", metavar="avro|jsonschema", help="The format to write.")],
    object_name: options.ObjectOption = None,
    output: options.Output = None,
    force: Force = False,
) -> None:
    """Write one object of a contract as Avro or JSON Schema."""
    from contract_ops.contracts.interop import export as exporting
    from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA
    from contract_ops.contracts.loader import load

    forms = {"avro": AVRO, "jsonschema": JSON_SCHEMA, "json-schema": JSON_SCHEMA}
    if to.lower() not in forms:
        raise ContractOpsError(f"cannot export to {quote_value(to)}; use --to avro or --to jsonschema")
    text, remarks = exporting.export_schema(load(path), forms[to.lower()], object_name)
    write(text, output, force)
    for remark in remarks:
        note(remark)


def write(text: str, output: Path | None, force: bool) -> None:
    if output and output.exists() and not force:
        raise ContractOpsError(f"{output} exists; choose another name, or pass --force to replace it")
    write_text(text, output)
    if output:
        note(f"wrote {output}")
