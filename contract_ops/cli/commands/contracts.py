"""The commands that write, convert and validate contracts: `lint`, `infer`, `import` and `export`."""

from __future__ import annotations

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import exit_with_worst, print_json, print_note
from contract_ops.common.atomic_files import write_text
from contract_ops.common.errors import ContractOpsError, ContractProblem
from contract_ops.common.formatting import pluralize, quote_value
from contract_ops.model.results import Health
from contract_ops.reporting.terminal import escape_control_chars

if TYPE_CHECKING:
    from contract_ops.contracts.yaml_reader import YamlMap
    from contract_ops.governance.infer.database.drafts import Outcome

# Any address but those of files. One with a slash too few is taken for a URL too, so that no error quotes its password.
_DATABASE_URL = re.compile(r"(?!(s3a?|file|https?|gs|abfss?):)[a-z][\w+:]+:(//|/[^/]*@)", re.IGNORECASE)

Strict = Annotated[bool, typer.Option("--strict", help="Make warnings fail.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]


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
    force: Force = False,
) -> None:
    """Write a contract from observed data. A comment gives the evidence for each guess."""
    from contract_ops.governance.infer.draft import draft_contract

    path = Path(output) if output else None
    if not _DATABASE_URL.match(data):
        _write_output(draft_contract(data, path.parent if path else Path(), object_name, reader or []), path, force)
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
    _write_output(outcome.text, path, force)
    for warning in outcome.warnings:
        print_note(f"  {quote_value(outcome.table)}: {warning}")
    return True


def import_(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A .avsc, .json, .proto or .sql file, a folder of migrations, a registry's subject, dbt's "
            "manifest.json, or a contract that is not ODCS.",
        ),
    ],
    output: options.Output = None,
    dialect: options.Dialect = None,
    force: Force = False,
    object_names: Annotated[
        list[str] | None,
        typer.Option("--object", metavar="NAME", help="Only this table or record of a schema. Repeat it for several."),
    ] = None,
    select: Annotated[
        list[str] | None,
        typer.Option("--select", metavar="SELECTOR", help="Only these nodes of a dbt project, as in tag:finance."),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option("--exclude", metavar="SELECTOR", help="Not these nodes of a dbt project.")
    ] = None,
    server_settings: Annotated[
        list[str] | None,
        typer.Option("--server-setting", metavar="KEY=VALUE", help="What a dbt manifest lacks, as in host=localhost."),
    ] = None,
) -> None:
    """Write a contract from a producer's schema. It reads Avro, JSON Schema, Protobuf, SQL DDL and dbt projects.

    It also converts the short form and the Data Contract Specification to ODCS. A dbt project gives a folder of
    contracts, which importing again brings up to date.
    """
    from contract_ops.contracts.interop.dbt.detection import is_dbt_artifact

    if is_dbt_artifact(file):
        if dialect:
            raise ContractOpsError("a dbt manifest names its own dialect; leave out --dialect")
        selected = [*(select or ()), *(object_names or ())]
        _import_dbt(Path(file), output, selected, exclude or [], server_settings or [], force)
    elif select or exclude or server_settings:
        raise ContractOpsError(f"--select, --exclude and --server-setting are for a dbt manifest, and {file} is none")
    else:
        _import_contract(file, output, dialect, force, object_names)


def _import_dbt(
    manifest: Path, folder: Path | None, selected: list[str], excluded: list[str], settings: list[str], force: bool
) -> None:
    """Write or update a dbt project's contracts, and say what is left out."""
    from contract_ops.contracts.interop.dbt.importer import import_project

    if folder is None:
        raise ContractOpsError("a dbt project gives a contract for each table; name their folder, as in -o contracts/")
    result = import_project(
        manifest, folder, selected=selected, excluded=excluded, server_settings=settings, force=force
    )
    for line in (*result.notes.describe(), *result.problems, result.summarize(folder)):
        print_note(line)
    exit_with_worst(["error"] if result.problems else [])


def _import_contract(
    file: str, output: Path | None, dialect: str | None, force: bool, object_names: list[str] | None
) -> None:
    """Write one contract from a schema, or from a contract that is not ODCS."""
    from contract_ops.contracts.interop.odcs import to_contract, to_odcs
    from contract_ops.contracts.interop.readers import is_schema_source, read_objects, read_schema
    from contract_ops.contracts.loader import expand_short_form, is_dcs, load_document
    from contract_ops.contracts.yaml_reader import read_document
    from contract_ops.contracts.yaml_writer import to_yaml

    if is_schema_source(file) or dialect or object_names:
        schema = read_objects(file, object_names, dialect) if object_names else read_schema(file, dialect)
        text = to_yaml(to_odcs(schema))
        to_contract(schema, text)  # raises if the text would not load
        _write_output(text, output, force)
        for remark in (*schema.notes, *schema.dropped.describe()):
            print_note(remark)
        print_note(
            f"{schema.format} carries no owner, server, units, SLOs or consumers; add them, then set status: active"
        )
        return
    document = read_document(Path(file))
    if is_dcs(document):
        _import_dcs(document, Path(file), output, force)
        return
    odcs = expand_short_form(document, Path(file))
    load_document(odcs, Path(file))  # raises if it is no valid contract
    if odcs is document:
        raise ContractOpsError(f"{file} is ODCS already; use it as it is")
    _write_output(to_yaml(odcs), output, force)


def _import_dcs(document: YamlMap, path: Path, output: Path | None, force: bool) -> None:
    """Write a contract in the Data Contract Specification as ODCS, and say what is left out."""
    from contract_ops.contracts.interop.dcs.convert import convert_dcs
    from contract_ops.contracts.loader import load_document
    from contract_ops.contracts.yaml_writer import to_yaml

    odcs, remarks = convert_dcs(document, path)
    text = to_yaml(odcs)
    load_document(odcs, path)  # raises if it is no valid contract
    _write_output(text, output, force)
    for remark in remarks:
        print_note(remark)


def export(
    path: options.OneContract,
    to: Annotated[str, typer.Option("--to", metavar="avro|jsonschema", help="The format to write.")],
    object_name: options.ObjectOption = None,
    output: options.Output = None,
    force: Force = False,
) -> None:
    """Write one object of a contract as Avro or JSON Schema."""
    from contract_ops.contracts.interop.export import export_schema
    from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA
    from contract_ops.contracts.loader import load

    schema_formats = {"avro": AVRO, "jsonschema": JSON_SCHEMA, "json-schema": JSON_SCHEMA}
    if to.lower() not in schema_formats:
        raise ContractOpsError(f"cannot export to {quote_value(to)}; use --to avro or --to jsonschema")
    text, remarks = export_schema(load(path), schema_formats[to.lower()], object_name)
    _write_output(text, output, force)
    for remark in remarks:
        print_note(remark)


def _print_problems(problems: list[ContractProblem], severity: str, form: OutputFormat) -> None:
    """Print a line for each problem, with its place in the contract's file and its severity."""
    for problem in problems:
        if form is OutputFormat.JSON:
            print_json(asdict(problem) | {"severity": severity})
        else:
            labelled = ContractProblem(problem.file, problem.line, f"{severity}: {problem.message}")
            print(escape_control_chars(str(labelled)))


def _write_output(text: str, output: Path | None, force: bool) -> None:
    """Write text to a file, or with no file to standard output. An existing file is replaced only with `force`."""
    if output and output.exists() and not force:
        raise ContractOpsError(f"{output} exists; choose another name, or pass --force to replace it")
    write_text(text, output)
    if output:
        print_note(f"wrote {output}")
