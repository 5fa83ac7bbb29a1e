"""`stream`."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import OutputFormat, note, show_json
from contract_ops.common.formatting import pluralize

if TYPE_CHECKING:
    from contract_ops.boundary.kafka.relay import RelayCounts

PROGRESS_SECONDS = 10


def stream(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A contract with a Kafka server.")],
    accepted: Annotated[str, typer.Option("--accepted", metavar="TOPIC", help="For the good messages.")],
    rejected: Annotated[str, typer.Option("--rejected", metavar="TOPIC", help="For the dead letters.")],
    server: options.ServerOption = None,
    object_name: options.ObjectOption = None,
    group: Annotated[
        str | None,
        typer.Option("--group", metavar="NAME", help="The consumer group.", show_default="contract-ops.ID.OBJECT"),
    ] = None,
    batch_size: Annotated[
        int,
        typer.Option(
            "--batch-size", metavar="N", min=1, max=1_000_000, help="The most messages that are judged together."
        ),
    ] = 50_000,
    batch_ms: Annotated[
        int, typer.Option("--batch-ms", metavar="N", min=1, max=60_000, help="The longest wait for a batch to fill.")
    ] = 500,
    drain: Annotated[bool, typer.Option("--drain", help="Stop at the end of the topic.")] = False,
    form: options.FormatOption = OutputFormat.TABLE,
) -> None:
    """Divide a Kafka topic into good messages and dead letters."""
    from contract_ops.boundary.kafka.relay import RelayOptions, relay
    from contract_ops.common.settings import load_settings
    from contract_ops.contracts.loader import load

    route = RelayOptions(
        accepted=accepted,
        rejected=rejected,
        server=load_settings(server=server).server,
        object=object_name,
        group=group,
        batch_size=batch_size,
        batch_seconds=batch_ms / 1000,
        drain=drain,
    )
    said = time.monotonic()

    def progress(tally: RelayCounts) -> None:
        nonlocal said
        if time.monotonic() - said >= PROGRESS_SECONDS:
            said = time.monotonic()
            note(_in_words(tally))

    with _stopped_by_signals() as stop:
        tally = relay(load(path), route, stop, progress)
    if form is OutputFormat.JSON:
        show_json(asdict(tally))
    else:
        print(_in_words(tally))


def _in_words(tally: RelayCounts) -> str:
    tombstones = f" ({pluralize(tally.tombstones, 'tombstone')})" if tally.tombstones else ""
    return f"{pluralize(tally.rows, 'message')}: {tally.accepted:,} accepted{tombstones}, {tally.rejected:,} rejected"


@contextmanager
def _stopped_by_signals() -> Iterator[Event]:
    """The first signal lets the batch finish. The second ends the process, which loses nothing either."""
    stop = Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
