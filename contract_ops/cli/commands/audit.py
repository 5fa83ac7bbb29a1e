"""`audit`."""

from __future__ import annotations

from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contracts, open_existing_store
from contract_ops.cli.options import exit_with_worst, note, show, show_json
from contract_ops.common.clock import parse_time
from contract_ops.common.formatting import join_limited

if TYPE_CHECKING:
    from contract_ops.governance.audit.findings import Audit
    from contract_ops.store.database import Store


class AuditFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"


def audit(
    paths: options.Paths = None,
    queries: Annotated[
        list[Path] | None,
        typer.Option(
            "--queries", metavar="FILE_OR_FOLDER", help="Consumers' .sql files, or query logs. May be repeated."
        ),
    ] = None,
    dialect: options.Dialect = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the first phase to the contract's file.")] = False,
    store: options.StoreOption = None,
    server: options.ServerOption = None,
    as_of: options.AsOf = None,
    form: Annotated[AuditFormat, options.FORMAT] = AuditFormat.TABLE,
) -> None:
    """Weigh promises against delivery and use. It proposes which to relax, drop or tighten first."""
    from contract_ops.common.settings import load_settings
    from contract_ops.governance.audit import recommendations, render
    from contract_ops.store.database import Store

    settings, now = load_settings(store=store, server=server, sql_dialect=dialect), parse_time(as_of, datetime.now(UTC))
    history = open_existing_store(store) if store and not queries else Store(settings.store)
    contracts, statuses = load_contracts(paths)
    for each in recommendations.audit_contracts(contracts, queries or settings.query_paths, history, settings, now):
        if form is AuditFormat.JSON:
            show_json(each.to_dict())
        elif form is AuditFormat.MARKDOWN:
            print(render.markdown_view(each, now.date()))
        else:
            show(render.terminal_view(each))
        if write:
            _write(each, history, now.date())
    exit_with_worst(statuses)


def _write(found: Audit, store: Store, today: date) -> None:
    from contract_ops.governance.audit.apply import apply
    from contract_ops.governance.gate.render import format_heading
    from contract_ops.store import gate_results

    with store.reading() as db:
        observed = gate_results.load_observed_consumers(db).get(found.contract.id, [])
    if not (verdict := apply(found, today, observed)):
        note(f"{found.contract.path}: the first phase is empty, so nothing was written")
        return
    note(f"wrote {found.contract.path}")
    note(f"The gate's verdict is {'blocked' if verdict.blocked else 'allowed'}: {format_heading(verdict)}")
    for finding in (each for each in verdict.changes if each.blocks):
        needs = (
            f"it needs the approval of {join_limited(finding.missing_approvals, 20)}"
            if finding.missing_approvals
            else finding.remedy
        )
        note(f"  {finding.subject}: {finding.change.message}; {needs}")
