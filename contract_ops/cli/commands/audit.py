"""`audit`."""

from __future__ import annotations

from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import existing_store, loaded
from contract_ops.cli.options import finish, note, show, show_json
from contract_ops.common.clock import as_time
from contract_ops.common.formatting import listed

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

    settings, now = load_settings(store=store, server=server, sql_dialect=dialect), as_time(as_of, datetime.now(UTC))
    history = existing_store(store) if store and not queries else Store(settings.store)
    contracts, statuses = loaded(paths)
    for each in recommendations.audit(contracts, queries or settings.query_paths, history, settings, now):
        if form is AuditFormat.JSON:
            show_json(each.to_dict())
        elif form is AuditFormat.MARKDOWN:
            print(render.markdown_view(each, now.date()))
        else:
            show(render.terminal_view(each))
        if write:
            _write(each, history, now.date())
    finish(statuses)


def _write(found: Audit, store: Store, today: date) -> None:
    from contract_ops.governance.audit.apply import apply
    from contract_ops.governance.gate.render import heading
    from contract_ops.store import gate_results

    with store.reading() as db:
        observed = gate_results.observed(db).get(found.contract.id, [])
    if not (verdict := apply(found, today, observed)):
        note(f"{found.contract.path}: the first phase is empty, so nothing was written")
        return
    note(f"wrote {found.contract.path}")
    note(f"The gate's verdict is {'blocked' if verdict.blocked else 'allowed'}: {heading(verdict)}")
    for finding in (each for each in verdict.findings if each.blocks):
        needs = f"it needs the approval of {listed(finding.waiting_for, 20)}" if finding.waiting_for else finding.remedy
        note(f"  {finding.subject}: {finding.change.message}; {needs}")
