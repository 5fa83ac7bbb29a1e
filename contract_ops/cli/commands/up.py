"""The commands that start Dagster on this machine: `up` and `demo`."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contracts
from contract_ops.cli.output import print_note, print_view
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

    load_contracts(paths)  # prints the errors of any that do not load, before Dagster starts
    DevServer(paths or [], load_settings(store=store, server=server), port).serve(print_note)


def demo(
    ui: Annotated[bool, typer.Option("--ui/--no-ui", help="Open Dagster after the health table.")] = True,
    port: options.Port = DEFAULT_PORT,
) -> None:
    """Build a sample workspace, and open it in Dagster. Its alerts are printed, never sent."""
    from contract_ops.cli.demo import workspace

    folder = workspace.choose_folder()
    now = datetime.now(UTC)
    print_note(f"Building the sample workspace in {folder.resolve()}\n")
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    settings = workspace.demo_settings(f"http://127.0.0.1:{port}")
    contract_paths = workspace.build(settings, now)
    _print_health(settings.store, workspace.SERVER, now)
    print_note(f"\nTo see which promises to renegotiate, run this in {Path.cwd()}:")
    print_note(f"  contract-ops audit --queries {workspace.QUERY_LOG}")
    if ui:
        from contract_ops.orchestration.dev_server import DevServer

        DevServer(contract_paths, settings, port, home="dagster-demo").serve(print_note)


def _print_health(store: str, server: str, now: datetime) -> None:
    """Print the status and the incidents of the contracts on one server."""
    from contract_ops.reporting.incidents import render_incidents
    from contract_ops.store import incidents, reports
    from contract_ops.store.database import Store

    with Store(store).reading() as db:
        newest_reports = {key: report for key, report in reports.load_newest(db).items() if key.server == server}
        print_view(render_status(newest_reports, now))
        server_incidents = [incident for incident in incidents.load_all(db) if incident.stream.server == server]
        print()
        print_view(render_incidents(server_incidents, {incident.stream: [] for incident in server_incidents}))
