"""The `metrics` command, which shows or exports a contract's stored time series."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import open_existing_store
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import print_json, print_note, print_view
from contract_ops.common.atomic_files import atomic_write
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative

TABLE_PERIODS = 20  # bars in a trend, which leaves room for the numbers beside it

Name = Annotated[str | None, typer.Argument(metavar="ID", help=f"{options.ID_HELP} With -o, the default is all.")]
Fields = Annotated[
    list[str] | None,
    typer.Option("--field", metavar="NAME", help="Only this field, declared metric or object. May be repeated."),
]
Last = Annotated[
    int | None,
    typer.Option(
        "--last",
        metavar="N",
        min=1,
        help="Only this many of the newest windows or batches.",
        show_default=f"{TABLE_PERIODS} in a table, else all",
    ),
]
ParquetOutput = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write this Parquet file.")]


def metrics(
    name: Name = None,
    fields: Fields = None,
    last: Last = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    form: options.FormatOption = OutputFormat.TABLE,
    output: ParquetOutput = None,
) -> None:
    """Show or export each field's statistics over time."""
    from contract_ops.common.settings import load_settings
    from contract_ops.reporting.metric_table import render_metrics
    from contract_ops.store.field_metrics import list_fields
    from contract_ops.store.lookup import find_history_key
    from contract_ops.store.metrics import Selection, export_parquet, load_points
    from contract_ops.store.rule_metrics import list_names

    _check_arguments(name, fields, output)
    if form is OutputFormat.TABLE and not output:
        last = last or TABLE_PERIODS
    with open_existing_store(store).reading() as db:
        history_key = find_history_key(db, name, load_settings(server=server).server) if name else None
        selection = Selection(history_key, last=last)
        if fields and history_key:
            chosen, declared = _find_series(fields, list_fields(db, history_key), list_names(db, history_key))
            selection = Selection(history_key, chosen, last, declared)
        if output:
            with atomic_write(output) as partial:
                export_parquet(db, selection, partial)
            print_note(f"wrote {output}")
            return
        points = list(load_points(db, selection))
        of_rows = {(point.object, "rows") for point in points if fields and form is OutputFormat.TABLE}
        row_counts = list(load_points(db, Selection(history_key, last=last, named=of_rows))) if of_rows else []
    if not points:
        print_note("no metrics are stored for that; a run stores them once it has read the data")
    elif form is OutputFormat.JSON:
        for point in points:
            print_json(point.to_dict())
    else:
        print_view(render_metrics(points, row_counts))


def _check_arguments(name: str | None, fields: Sequence[str] | None, output: Path | None) -> None:
    """Raise `ContractOpsError` if the arguments do not go together."""
    if output and output.suffix != ".parquet":
        raise ContractOpsError(f"{output}: -o writes Parquet; end the name in .parquet, or use --format json")
    if not name and (fields or not output):
        raise ContractOpsError("name a contract's id, which 'status' lists; or export them all with -o FILE.parquet")


def _find_series(
    names: Sequence[str], fields: Sequence[tuple[str, str | None]], declared: Sequence[tuple[str, str]]
) -> tuple[list[tuple[str, str | None]], list[tuple[str, str]]]:
    """Return the stored fields and the declared metrics that some names mean. A metric also goes by its result's id."""
    fields_by_name = _index_fields(fields)
    declared_by_name: dict[str, list[tuple[str, str]]] = {}
    for object_name, metric in declared:
        for spelling in (metric, f"{object_name}.{metric}", f"{object_name}.metric.{metric}"):
            declared_by_name.setdefault(spelling, []).append((object_name, metric))
    for name in names:
        if name not in fields_by_name and name not in declared_by_name:
            suggestion = suggest_alternative(name, {own or object_name for object_name, own in (*fields, *declared)})
            raise ContractOpsError(f"no field {quote_value(name)} has metrics; {suggestion}")
    return (
        [field for name in names for field in fields_by_name.get(name, ())],
        [metric for name in names for metric in declared_by_name.get(name, ())],
    )


def _index_fields(stored: Sequence[tuple[str, str | None]]) -> dict[str, list[tuple[str, str | None]]]:
    """Return the stored fields by each of their names: a path, `object.path` or an object, with or without `[]`."""
    by_name: dict[str, list[tuple[str, str | None]]] = {}
    for object_name, path in stored:
        for spelling in (path, f"{object_name}.{path}") if path else (object_name,):
            by_name.setdefault(spelling, []).append((object_name, path))
    return {spelling.replace("[]", ""): found for spelling, found in by_name.items()} | by_name
