"""The `audit` command, which recommends changes to contracts and can apply them."""

from __future__ import annotations

from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contracts, open_existing_store
from contract_ops.cli.output import exit_with_worst, print_json, print_note, print_view
from contract_ops.common.clock import parse_time
from contract_ops.common.formatting import join_limited

if TYPE_CHECKING:
    from contract_ops.governance.audit.findings import Audit
    from contract_ops.store.database import Store


MAX_SHOWN_APPROVERS = 20


class AuditFormat(StrEnum):
    """The values of `--format` for `audit`, which can also write a proposal in Markdown."""

    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"


def audit(
    paths: options.Paths = None,
    queries: Annotated[
        list[Path] | None,
        typer.Option(
            "--queries",
            metavar="FILE_OR_FOLDER",
            help="Consumers' .sql files, query logs, or dbt's manifest.json. May be repeated.",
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
    from contract_ops.contracts.interop.dbt.detection import is_dbt_artifact
    from contract_ops.governance.audit import recommendations, render
    from contract_ops.store.database import Store

    manifests = list(filter(is_dbt_artifact, paths or ()))  # named after the contracts, as for `gate`
    paths = [path for path in paths or () if path not in manifests]
    queries = [*(queries or ()), *manifests]
    settings = load_settings(store=store, server=server, sql_dialect=dialect)
    now = parse_time(as_of, datetime.now(UTC))
    # Queries alone are enough for an audit, so with them a store that was named need not exist yet.
    history = open_existing_store(store) if store and not queries else Store(settings.store)
    contracts, statuses = load_contracts(paths)
    audits = recommendations.audit_contracts(contracts, queries or settings.query_paths, history, settings, now)
    for contract_audit in audits:
        if form is AuditFormat.JSON:
            print_json(contract_audit.to_dict())
        elif form is AuditFormat.MARKDOWN:
            print(render.render_markdown(contract_audit, now.date()))
        else:
            print_view(render.render_terminal(contract_audit))
        if write:
            _apply_and_report(contract_audit, history, now.date())
    exit_with_worst(statuses)


def _apply_and_report(contract_audit: Audit, store: Store, today: date) -> None:
    """Apply an audit's first phase to the contract's file, and print what the gate says of the change."""
    from contract_ops.governance.audit.apply import apply_first_phase
    from contract_ops.governance.gate.render import format_heading
    from contract_ops.store import gate_results

    contract = contract_audit.contract
    with store.reading() as db:
        observed = gate_results.load_observed_consumers(db).get(contract.id, [])
    result = apply_first_phase(contract_audit, today, observed)
    if not result:
        print_note(f"{contract.path}: the first phase is empty, so nothing was written")
        return
    print_note(f"wrote {contract.path}")
    print_note(f"The gate's verdict is {'blocked' if result.blocked else 'allowed'}: {format_heading(result)}")
    for assessed in result.changes:
        if not assessed.blocks:
            continue
        remedy = assessed.remedy
        if assessed.missing_approvals:
            remedy = f"it needs the approval of {join_limited(assessed.missing_approvals, MAX_SHOWN_APPROVERS)}"
        print_note(f"  {assessed.subject}: {assessed.change.message}; {remedy}")
