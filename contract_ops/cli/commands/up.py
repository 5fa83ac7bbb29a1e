"""`up` and `demo`."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contracts
from contract_ops.cli.options import note, show
from contract_ops.reporting.terminal import render_status

DEFAULT_PORT = 3000


def up(
    paths: options.Paths = None,
    store: options.StoreOption = None,
    server: options.ServerOption = None,
    port: options.Port = DEFAULT_PORT,
) -> None:
    """Run contracts on their schedules, with the Dagster UI. Ctrl-C stops both."""
    from contract_ops.common.settings import load_settings
    from contract_ops.orchestration.dev_server import DevServer

    load_contracts(paths)
    DevServer(paths or [], load_settings(store=store, server=server), port).serve(note)


def demo(
    ui: Annotated[bool, typer.Option("--ui/--no-ui", help="Open Dagster after the health table.")] = True,
    port: options.Port = DEFAULT_PORT,
) -> None:
    """Build a sample workspace, and open it in Dagster. Its alerts are printed, never sent."""
    from contract_ops.cli.demo import workspace
    from contract_ops.reporting.incidents import render_incidents
    from contract_ops.store import incidents, reports
    from contract_ops.store.database import Store

    folder, now = workspace.choose_folder(), datetime.now(UTC)
    note(f"Building the sample workspace in {folder.resolve()}\n")
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    settings = workspace.settings(f"http://127.0.0.1:{port}")
    contracts = workspace.build(settings, now)
    with Store(settings.store).reading() as db:
        show(
            render_status(
                {s: report for s, report in reports.load_newest(db).items() if s.server == workspace.SERVER}, now
            )
        )
        ours = [each for each in incidents.load_all(db) if each.stream.server == workspace.SERVER]
        print()
        show(render_incidents(ours, {each.stream: [] for each in ours}))
    note(f"\nTo see which promises to renegotiate, run this in {Path.cwd()}:")
    note(f"  contract-ops audit --queries {workspace.QUERY_LOG}")
    if ui:
        from contract_ops.orchestration.dev_server import DevServer

        DevServer(contracts, settings, port, home="dagster-demo").serve(note, run_first=True)
