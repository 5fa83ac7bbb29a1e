"""The `stream` command, which splits a Kafka topic as `split` does a batch."""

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
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import print_json, print_note
from contract_ops.common.formatting import pluralize

if TYPE_CHECKING:
    from contract_ops.boundary.kafka.relay import RelayCounts

PROGRESS_INTERVAL_SECONDS = 10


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

    relay_options = RelayOptions(
        accepted=accepted,
        rejected=rejected,
        server=load_settings(server=server).server,
        object=object_name,
        group=group,
        batch_size=batch_size,
        batch_seconds=batch_ms / 1000,
        drain=drain,
    )
    last_printed_at = time.monotonic()

    def print_progress(counts: RelayCounts) -> None:
        nonlocal last_printed_at
        if time.monotonic() - last_printed_at >= PROGRESS_INTERVAL_SECONDS:
            last_printed_at = time.monotonic()
            print_note(_format_counts(counts))

    with _stop_on_signals() as stop:
        counts = relay(load(path), relay_options, stop, print_progress)
    if form is OutputFormat.JSON:
        print_json(asdict(counts))
    else:
        print(_format_counts(counts))


def _format_counts(counts: RelayCounts) -> str:
    """Return the numbers of accepted and rejected messages as one line."""
    tombstones = f" ({pluralize(counts.tombstones, 'tombstone')})" if counts.tombstones else ""
    return (
        f"{pluralize(counts.rows, 'message')}: {counts.accepted:,} accepted{tombstones}, {counts.rejected:,} rejected"
    )


@contextmanager
def _stop_on_signals() -> Iterator[Event]:
    """Yield an event that SIGINT or SIGTERM sets, which lets the present batch finish.

    The same signal a second time ends the process, which loses no message either.
    """
    stop = Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    previous_handlers = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
