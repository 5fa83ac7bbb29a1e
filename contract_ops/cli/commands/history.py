"""The commands that read and maintain the history store: `status`, `history`, `report`, `prune` and `copy-store`."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import open_existing_store
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import print_json, print_note, print_view
from contract_ops.common.atomic_files import atomic_write, write_text
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import pluralize
from contract_ops.reporting.terminal import join_safe_lines, render_history, render_status

MAX_SHOWN_BLOCKED_CHANGES = 5

Last = Annotated[int | None, typer.Option("--last", metavar="N", min=1, help="Only this many of the newest reports.")]


class StatusFormat(StrEnum):
    """The values of `--format` for `status`, which can also print metrics."""

    TABLE = "table"
    JSON = "json"
    OPENMETRICS = "openmetrics"


def status(
    store: options.StoreOption = None,
    as_of: options.AsOf = None,
    form: Annotated[StatusFormat, options.FORMAT] = StatusFormat.TABLE,
) -> None:
    """Show each contract's health, from its newest stored report."""
    from contract_ops.common.clock import parse_time
    from contract_ops.store import gate_results, metrics
    from contract_ops.store.status import load_all

    now = parse_time(as_of, datetime.now(UTC))
    until = now if as_of else None
    with open_existing_store(store).reading() as db:
        statuses = load_all(db, now, until, with_days=False)
        gate_summary = gate_results.load_summary(db, until)
        newest = {contract.history_key: contract.report for contract in statuses if contract.report}
        with_metrics = newest if form is StatusFormat.OPENMETRICS else {}
        points = {key: metrics.load_of_report(db, key, report, until) for key, report in with_metrics.items()}
    if form is StatusFormat.OPENMETRICS:
        from contract_ops.reporting.metrics import render_openmetrics

        print(render_openmetrics(statuses, points), end="")
    elif form is StatusFormat.JSON:
        oldest_first = sorted(statuses, key=lambda contract: (newest[contract.history_key].as_of, contract.history_key))
        for contract in oldest_first:
            print_json(contract.to_dict())
    else:
        if newest:
            overdue = {contract.history_key for contract in statuses if contract.overdue_since}
            print_view(render_status(newest, now, overdue))
        else:
            print_note("no contract had been evaluated by then")
        blocked_changes = gate_summary.blocked_changes[-MAX_SHOWN_BLOCKED_CHANGES:]
        lines = [f"  {blocked.at:%Y-%m-%d} {blocked.contract}: {blocked.change}" for blocked in blocked_changes]
        print(join_safe_lines(["", gate_summary.headline, *lines]))


def history(
    name: Annotated[
        str | None, typer.Argument(metavar="ID", help=f"{options.ID_HELP} With -o, the default is all.")
    ] = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    last: Last = None,
    form: options.FormatOption = OutputFormat.TABLE,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write every result to this Parquet file.")
    ] = None,
) -> None:
    """Show a contract's stored reports, or export them. The oldest comes first."""
    from contract_ops.common.settings import load_settings
    from contract_ops.store import reports
    from contract_ops.store.lookup import find_history_key

    server = load_settings(server=server).server
    if output:
        if output.suffix != ".parquet" or last:
            raise ContractOpsError(
                f"{output}: -o writes the whole history as Parquet; end the name in .parquet, and leave out --last"
            )
        with open_existing_store(store).reading() as db, atomic_write(output) as partial:
            reports.export_parquet(db, find_history_key(db, name, server) if name else None, partial)
        print_note(f"wrote {output}")
        return
    if not name:
        raise ContractOpsError("name a contract's id, which 'status' lists; or export them all with -o FILE.parquet")
    with open_existing_store(store).reading() as db:
        stored_reports = reports.load_history(db, find_history_key(db, name, server), last)
    if form is OutputFormat.JSON:
        for report in stored_reports:
            print_json(report.to_dict())
    else:
        print_view(render_history(stored_reports))


def report(output: options.Output = None, store: options.StoreOption = None, as_of: options.AsOf = None) -> None:
    """Write contract health as one self-contained HTML page."""
    from contract_ops.common.clock import parse_time
    from contract_ops.monitor.html_report import build_html_report

    now = parse_time(as_of, datetime.now(UTC))
    history = open_existing_store(store)
    if output and output.resolve() == Path(history.location).resolve():
        raise ContractOpsError(f"{output} is the history itself; choose another file")
    write_text(build_html_report(history, now, now if as_of else None), output)
    if output:
        print_note(f"wrote {output}")


def prune(store: options.StoreOption = None) -> None:
    """Thin old results, as the nightly Dagster job does."""
    from contract_ops.common.settings import load_settings
    from contract_ops.store.retention import downsample

    removed = downsample(open_existing_store(store), timedelta(days=load_settings().keep_days), datetime.now(UTC))
    print(f"Removed {pluralize(removed, 'old report')}.")


def copy_store(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A history file, or a postgresql:// URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="Another, which must be new or empty.")],
) -> None:
    """Copy a whole history to another file or database. Stop everything that uses it first."""
    from contract_ops.store import copy, outbox
    from contract_ops.store.database import Store

    source_store = Store(source)
    target_store = Store(target)
    copied = copy.copy_store(source_store, target_store)
    with target_store.reading() as db:
        queued = len(outbox.load_pending(db))
    print(f"Copied {pluralize(copied['reports'], 'report')} and {pluralize(copied['incidents'], 'incident')}.")
    print_note(
        f"Point every worker at {target_store.location}, and run nothing more on {source_store.location}: "
        f"each store would send the same alerts ({queued} queued now) and reminders."
    )
