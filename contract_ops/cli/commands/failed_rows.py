"""The command that writes every row which breaks a rule: `failed-rows`."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import print_json, print_note
from contract_ops.common.clock import parse_time
from contract_ops.common.formatting import format_time, pluralize
from contract_ops.reporting.terminal import escape_control_chars

RuleId = Annotated[str, typer.Option("--rule", metavar="RESULT_ID", help="The rule, such as orders.total.minimum.")]
Destination = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Parquet, CSV, TSV or JSON.")]
Windows = Annotated[
    list[str] | None,
    typer.Option(
        "--window",
        metavar="DATE",
        help="A day's windows, the window of a time, or 'none' for rows that have none. May be repeated.",
        show_default="what 'check' covers",
    ),
]


def failed_rows(
    path: options.OneContract,
    rule: RuleId,
    output: Destination,
    windows: Windows = None,
    all_rows: Annotated[bool, typer.Option("--all", help="Take every row together, whatever its window.")] = False,
    data: options.Data = None,
    server: options.ServerOption = None,
    as_of: options.AsOf = None,
    form: options.FormatOption = OutputFormat.TABLE,
) -> None:
    """Write every row that breaks a rule, with its place."""
    from contract_ops.boundary.failed_rows import write_failed_rows
    from contract_ops.common.settings import load_settings
    from contract_ops.contracts.loader import load

    contract = load(path)
    count, selection = write_failed_rows(
        contract,
        rule,
        output,
        load_settings(server=server),
        data=data,
        as_of=parse_time(as_of, datetime.now(UTC)) if as_of else None,
        windows=windows or (),
        all_rows=all_rows,
    )
    if form is OutputFormat.JSON:
        print_json({"rule": rule, "rows": count, "file": str(output)})
    else:
        print(escape_control_chars(f"wrote {pluralize(count, 'row')} to {output}"))
    if not windows and None not in selection.scopes:
        start = format_time(selection.closed_windows[-1].start)
        print_note(f"rows from before {start} were not looked at; to get them, add --window DATE or --all")
    if count and any(table.has_private_values and rule.startswith(f"{table.name}.") for table in contract.tables):
        print_note(f"{output} holds whole rows, private values included")
