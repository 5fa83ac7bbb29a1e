"""The commands that start Dagster on this machine: `up` and `demo`."""

from __future__ import annotations

from contextlib import chdir, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contracts
from contract_ops.cli.output import print_note, print_view
from contract_ops.reporting.terminal import render_status

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings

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
    reset: Annotated[
        bool, typer.Option("--reset", help="Remove the demo's data and history, and start again.")
    ] = False,
) -> None:
    """Open a sample workspace in Dagster. It is built if there is none yet, and its alerts are printed, never sent."""
    from contract_ops.cli.demo import workspace
    from contract_ops.cli.demo.runbooks import serve_runbooks
    from contract_ops.common.settings import DEFAULT_STORE, finds_other_store

    folder = workspace.choose_folder()
    names_store = finds_other_store(str((folder / DEFAULT_STORE).absolute()))
    folder.mkdir(exist_ok=True)
    without_ui = nullcontext(str(folder / workspace.RUNBOOKS))
    with chdir(folder), workspace.claim_folder():
        settings = workspace.demo_settings(f"http://127.0.0.1:{port}", names_store)
        pages = serve_runbooks(workspace.RUNBOOKS.absolute(), port + 1) if ui else without_ui
        with pages as runbooks, workspace.export_variables(settings, runbooks):
            now = datetime.now(UTC)
            if not reset and workspace.can_carry_on(settings):
                print_note(f"Carrying on with the sample workspace in {Path.cwd()}; --reset starts again\n")
                workspace.carry_on(settings, now)
            else:
                print_note(f"Building the sample workspace in {Path.cwd()}\n")
                workspace.build(settings, now)
            _print_health(settings.store, workspace.SERVER, now)
            print_note(f"\nTo see which promises to renegotiate:\n  {workspace.audit_command(settings, folder)}")
            if ui:
                _serve_demo(settings, port)


def _serve_demo(settings: Settings, port: int) -> None:
    """Run Dagster on the demo's contracts until it is interrupted."""
    from contract_ops.cli.demo.workspace import CONTRACT_PATHS, DAGSTER_HOME
    from contract_ops.orchestration.dev_server import DevServer

    DevServer(list(CONTRACT_PATHS.values()), settings, port, home=DAGSTER_HOME).serve(print_note)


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
