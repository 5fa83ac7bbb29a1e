"""`incidents`, `ack`, `mute`, `accept` and `test-alert`."""

from __future__ import annotations

import getpass
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import existing_store, loaded
from contract_ops.cli.options import Format, finish, note, show, show_json
from contract_ops.reporting.incidents import incident_record, incidents_view
from contract_ops.reporting.terminal import badge, lines, plain

if TYPE_CHECKING:
    from contract_ops.monitor.incident_actions import Responder

By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Who is answering.", show_default="your login")]


def _responder(name: str, store: str | None, server: str | None, as_of: str | None = None) -> Responder:
    from contract_ops.common.settings import load_settings
    from contract_ops.monitor.incident_actions import Responder

    return Responder(existing_store(store), load_settings(server=server), name, as_of)


def _who(given: str | None) -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return given or getpass.getuser()
    return "someone"


def incidents(
    name: Annotated[str | None, typer.Argument(metavar="ID", help="A contract's id.", show_default="all")] = None,
    only_open: Annotated[bool, typer.Option("--open", help="Leave out those that are resolved.")] = False,
    store: options.StoreOption = None,
    as_of: options.AsOf = None,
    form: options.FormatOption = Format.TABLE,
) -> None:
    """List incidents, oldest first. Each has its time to acknowledge and to resolve."""
    from contract_ops.common.clock import as_time
    from contract_ops.store import incidents as stored
    from contract_ops.store.lookup import find_stream

    now = as_time(as_of, datetime.now(UTC))
    with existing_store(store).reading() as db:
        wanted = name and find_stream(db, name, None).contract
        found = [
            each
            for each in (stored.unresolved if only_open else stored.every)(db)
            if wanted in (None, each.stream.contract)
        ]
        mutes = {stream: stored.mutes(db, stream, now) for stream in {each.stream for each in found}}
    if form is Format.JSON:
        for each in found:
            show_json(incident_record(each, mutes[each.stream]))
    elif found:
        show(incidents_view(found, mutes))
    else:
        note("there are no incidents" + " open" * only_open)


def ack(
    name: options.ContractId,
    by: By = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    as_of: options.AsOf = None,
) -> None:
    """Acknowledge a contract's open incident. That stops its reminders and its escalation."""
    print(lines([_responder(name, store, server, as_of).acknowledge(_who(by))]))


def mute(
    name: options.ContractId,
    length: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as P2D or 4h. PT0S ends a mute.")],
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for whoever finds it later.")],
    rule: Annotated[str | None, typer.Option("--rule", metavar="RESULT_ID", help="Only this rule.")] = None,
    by: By = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    as_of: options.AsOf = None,
) -> None:
    """Hold back a contract's alerts for a time. Its checks still run and are recorded."""
    print(lines([_responder(name, store, server, as_of).mute(rule, length, reason, _who(by))]))


def accept(
    name: options.ContractId,
    field: Annotated[
        str | None, typer.Option("--field", metavar="NAME", help="Only this field; an object's name means its rows.")
    ] = None,
    store: options.StoreOption = None,
    server: options.RecordedServer = None,
    # Taken so that a script can give `ack`, `mute` and `accept` the same flags; accepting does not depend on the time.
    as_of: Annotated[str | None, typer.Option("--as-of", hidden=True)] = None,
) -> None:
    """Take the present distribution as the new normal."""
    print(lines(_responder(name, store, server, as_of).accept(field).splitlines()))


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
    from contract_ops.alerts.policy import names_people
    from contract_ops.alerts.slack.setup_check import trial
    from contract_ops.common.settings import load_settings

    settings = load_settings()
    contracts, statuses = loaded(paths) if paths else ((), [])
    named = [each for c in contracts for each in (c.channel, c.alerting.escalate_to, *(u.channel for u in c.consumers))]
    channels = [*(channel or ()), *named] or [settings.fallback_channel]
    for health, text in trial(settings, [each for each in dict.fromkeys(channels) if each and not names_people(each)]):
        show(badge(health) + plain(f"  {text}"))
        statuses.append(health)
    finish(statuses)
