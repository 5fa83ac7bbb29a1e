"""The commands that convert between contracts and other formats: `import` and `export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.output import exit_with_worst, print_note, write_output
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value

if TYPE_CHECKING:
    from contract_ops.contracts.yaml_reader import YamlMap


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
    force: options.Force = False,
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
        write_output(text, output, force)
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
    write_output(to_yaml(odcs), output, force)


def _import_dcs(document: YamlMap, path: Path, output: Path | None, force: bool) -> None:
    """Write a contract in the Data Contract Specification as ODCS, and say what is left out."""
    from contract_ops.contracts.interop.dcs.convert import convert_dcs
    from contract_ops.contracts.loader import load_document
    from contract_ops.contracts.yaml_writer import to_yaml

    odcs, remarks = convert_dcs(document, path)
    text = to_yaml(odcs)
    load_document(odcs, path)  # raises if it is no valid contract
    write_output(text, output, force)
    for remark in remarks:
        print_note(remark)


def export(
    path: options.OneContract,
    to: Annotated[str, typer.Option("--to", metavar="avro|jsonschema", help="The format to write.")],
    object_name: options.ObjectOption = None,
    output: options.Output = None,
    force: options.Force = False,
) -> None:
    """Write one object of a contract as Avro or JSON Schema."""
    from contract_ops.contracts.interop.export import export_schema
    from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA
    from contract_ops.contracts.loader import load

    schema_formats = {"avro": AVRO, "jsonschema": JSON_SCHEMA, "json-schema": JSON_SCHEMA}
    if to.lower() not in schema_formats:
        raise ContractOpsError(f"cannot export to {quote_value(to)}; use --to avro or --to jsonschema")
    text, remarks = export_schema(load(path), schema_formats[to.lower()], object_name)
    write_output(text, output, force)
    for remark in remarks:
        print_note(remark)
