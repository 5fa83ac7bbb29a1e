"""The commands for incidents and their alerts: `incidents`, those that answer an alert, and `test-alert`."""

from __future__ import annotations

import getpass
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contracts, open_existing_store
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import exit_with_worst, print_json, print_note, print_view
from contract_ops.reporting.incidents import incident_to_dict, render_incidents
from contract_ops.reporting.terminal import join_safe_lines, safe_text, status_badge

if TYPE_CHECKING:
    from contract_ops.contracts.model import Contract
    from contract_ops.monitor.incident_actions import IncidentActions

By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who is answering.", show_default="your login")]


def incidents(
    name: Annotated[str | None, typer.Argument(metavar="ID", help="A contract's id.", show_default="all")] = None,
    only_open: Annotated[bool, typer.Option("--open", help="Leave out those that have ended.")] = False,
    store: options.StoreOption = None,
    as_of: options.AsOf = None,
    form: options.FormatOption = OutputFormat.TABLE,
) -> None:
    """List incidents, oldest first. Each has its time to acknowledge and to resolve."""
    from contract_ops.common.clock import parse_time
    from contract_ops.store.incidents import load_all_active_mutes
    from contract_ops.store.lookup import find_history_key
    from contract_ops.store.past_incidents import load_all, load_unresolved

    now = parse_time(as_of, datetime.now(UTC))
    until = now if as_of else None
    with open_existing_store(store).reading() as db:
        contract_id = name and find_history_key(db, name, None).contract
        stored = load_unresolved(db, until) if only_open else load_all(db, until)
        listed = [incident for incident in stored if contract_id in (None, incident.stream.contract)]
        mutes = load_all_active_mutes(db, now, until)
    if form is OutputFormat.JSON:
        for incident in listed:
            print_json(incident_to_dict(incident, mutes.get(incident.stream, [])))
    elif listed:
        print_view(render_incidents(listed, mutes))
    else:
        print_note("there are no incidents open" if only_open else "there are no incidents")


def ack(
    name: options.ContractId,
    by: By = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    as_of: options.AsOf = None,
) -> None:
    """Acknowledge a contract's open incident. That stops its reminders and its escalation."""
    actions = _incident_actions(name, store, server, as_of)
    print(join_safe_lines([actions.acknowledge(_user_name(by))]))


def mute(
    name: options.ContractId,
    length: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as P2D or 4h. PT0S ends a mute.")],
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for whoever finds it later.")],
    rule: Annotated[
        str | None, typer.Option("--rule", metavar="RESULT_ID", help="Only this rule, or this Dagster check.")
    ] = None,
    by: By = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    as_of: options.AsOf = None,
) -> None:
    """Hold back a contract's alerts for a time. Its checks still run and are recorded."""
    actions = _incident_actions(name, store, server, as_of)
    print(join_safe_lines([actions.mute(rule, length, reason, _user_name(by))]))


def accept(
    name: options.ContractId,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            "--field", metavar="NAME", help="Only this field; an object's name means its rows. May be repeated."
        ),
    ] = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    as_of: Annotated[
        str | None, typer.Option("--as-of", metavar="TIME", help="Only the drift that had begun by this time.")
    ] = None,
) -> None:
    """Take the present distribution as the new normal."""
    actions = _incident_actions(name, store, server, as_of)
    print(join_safe_lines(actions.accept(fields or ()).splitlines()))


def dismiss(
    name: options.ContractId,
    rules: Annotated[
        list[str], typer.Option("--rule", metavar="RESULT_ID", help="A drift rule that fails. May be repeated.")
    ],
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why it is a false alarm.")],
    by: By = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    as_of: options.AsOf = None,
) -> None:
    """Mark a drift finding as a false alarm. A like one then needs more evidence."""
    actions = _incident_actions(name, store, server, as_of)
    print(join_safe_lines(actions.dismiss(rules, reason, _user_name(by)).splitlines()))


def resolve(
    name: options.ContractId,
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why the bad rows may stay.")],
    by: By = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    as_of: options.AsOf = None,
) -> None:
    """Close an incident and waive the known bad rows. A new breach alerts again."""
    actions = _incident_actions(name, store, server, as_of)
    print(join_safe_lines(actions.resolve(reason, _user_name(by)).splitlines()))


def test_alert(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH", help="Contracts whose channels to try.", show_default="none")
    ] = None,
    channel: Annotated[
        list[str] | None,
        typer.Option(
            "--channel", metavar="NAME", help="A channel to try. May be repeated.", show_default="the fallback"
        ),
    ] = None,
) -> None:
    """Send a test alert to Slack. It explains what is wrong with the set-up."""
    from contract_ops.alerts.slack.mentions import names_people
    from contract_ops.alerts.slack.setup_check import check_slack_setup
    from contract_ops.common.settings import load_settings

    settings = load_settings()
    contracts, statuses = load_contracts(paths) if paths else ((), [])
    recipients: list[str | None] = list(channel or ())
    for contract in contracts:
        recipients += _recipients_of(contract)
    distinct_recipients = dict.fromkeys(recipients or [settings.fallback_channel])
    channels = [recipient for recipient in distinct_recipients if recipient and not names_people(recipient)]
    for health, text in check_slack_setup(settings, channels):
        print_view(status_badge(health) + safe_text(f"  {text}"))
        statuses.append(health)
    exit_with_worst(statuses)


def _recipients_of(contract: Contract) -> list[str | None]:
    """Return where a contract's alerts, its escalations and its consumers' alerts go, with None for any not set."""
    return [contract.channel, contract.alerting.escalate_to, *(consumer.channel for consumer in contract.consumers)]


def _incident_actions(name: str, store: str | None, server: str | None, as_of: str | None) -> IncidentActions:
    """Return the actions on the incidents of the contract with this id, in a store that must exist."""
    from contract_ops.common.settings import load_settings
    from contract_ops.monitor.incident_actions import IncidentActions

    return IncidentActions(open_existing_store(store), load_settings(store=store, server=server), name, as_of)


def _user_name(given: str | None) -> str:
    """Return the name to record for an action: the one that was given, or else the user's login."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return given or getpass.getuser()
    return "someone"
