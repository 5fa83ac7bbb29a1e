"""Consume, judge, deliver, and only then commit."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Any

from contract_ops.common import tempdirs
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.sources.kafka.cluster import KafkaCluster, topic_name  # first, as it reports a missing extra
from contract_ops.sources.kafka.payloads import (
    MalformedMessageError,
    PayloadDecoder,
    RegistryUnavailableError,
    make_decoder,
)

# isort: split
from contract_ops.boundary.kafka.consumer import BatchConsumer
from contract_ops.boundary.kafka.producer import RelayProducer, headers_of
from contract_ops.boundary.kafka.validator import Decoded, MessageValidator

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RelayOptions:
    accepted: str
    rejected: str
    server: str | None = None
    object: str | None = None
    group: str | None = None
    batch_size: int = 50_000
    batch_seconds: float = 0.5
    drain: bool = False  # stop at the end of the topic


@dataclass
class RelayCounts:
    """Of the messages whose delivery was confirmed. Tombstones are among the accepted."""

    rows: int = 0
    accepted: int = 0
    rejected: int = 0
    tombstones: int = 0


def relay(
    contract: Contract, route: RelayOptions, stop: Event, on_batch: Callable[[RelayCounts], None] = lambda _: None
) -> RelayCounts:
    """Runs until `stop` is set, and then finishes its batch."""
    server, table = _server(contract, route.server), _table(contract, route.object)
    topic, cluster, decode = topic_name(server, table), KafkaCluster(server), make_decoder(server)
    if len({topic, route.accepted, route.rejected}) < 3:
        raise ContractOpsError(
            f"--accepted, --rejected and the source {quote_value(topic)} must be three different topics"
        )
    group = route.group or f"contract-ops.{contract.id}.{table.name}"
    with (
        tempdirs.temporary_folder() as folder,
        cluster.consumer(group, {"auto.offset.reset": "earliest"}) as consumer,
    ):
        partitions = {
            name: cluster.describe_topic(consumer, name)[1] for name in (topic, route.accepted, route.rejected)
        }
        aligned = {name for name, numbers in partitions.items() if numbers == partitions[topic]}
        outlet = RelayProducer(cluster, contract, route.accepted, route.rejected, aligned)
        judge, tally = MessageValidator(contract, server, table, folder), RelayCounts()
        judge.rehearse()
        intake = BatchConsumer(cluster, consumer, topic, stop)
        while not (stop.is_set() or (route.drain and intake.caught_up)):
            if messages := intake.batch(route.batch_size, route.batch_seconds):
                _pass_on(*_decoded(messages, decode, intake, stop), judge, outlet, intake, tally)
                on_batch(tally)
            elif fault := intake.silence():
                if route.drain:
                    raise fault
                log.warning("%s; still trying", fault)
        return tally


def _server(contract: Contract, name: str | None) -> Server:
    topics = [server for server in contract.servers if server.type == "kafka"]
    if not topics:
        raise ContractOpsError(f"{contract.path} has no server of type 'kafka'; add one under 'servers'")
    server = topics[0] if name is None and len(topics) == 1 else contract.server(name)
    if server.type != "kafka":
        names = join_limited(each.name for each in topics)
        raise ContractOpsError(f"the server {quote_value(server.name)} is not Kafka; choose one with --server: {names}")
    return server


def _table(contract: Contract, name: str | None) -> Table:
    if name is None and len(contract.tables) != 1:
        names = join_limited(table.name for table in contract.tables)
        remedy = f"choose one with --object: {names}" if names else "add one under 'schema'"
        raise ContractOpsError(f"{contract.path} does not have exactly one object; {remedy}")
    return contract.tables[0] if name is None else contract.table(name)


def _decoded(
    messages: list[Any], decode: PayloadDecoder, intake: BatchConsumer, stop: Event
) -> tuple[list[Any], list[Decoded]]:
    """Waits for the registry as long as it takes. If stopped meanwhile, it leaves the batch to the next start."""
    pause = FIRST_PAUSE_SECONDS
    while True:
        try:
            decoded = [_record(message, decode) for message in messages]
        except RegistryUnavailableError as fault:
            log.warning("paused for %g s: %s", pause, fault)
            messages, pause = intake.hold(messages, pause), min(2 * pause, LONGEST_PAUSE_SECONDS)
            if stop.is_set():
                return [], []
        else:
            intake.resume()
            return messages, decoded


def _record(message: Any, decode: PayloadDecoder) -> Decoded:
    if headers_of(message) is None:
        return MalformedMessageError("a header's name is not UTF-8")
    try:
        return None if (payload := message.value()) is None else decode(payload)
    except MalformedMessageError as fault:
        return fault.with_traceback(None)


def _pass_on(
    messages: list[Any],
    decoded: list[Decoded],
    judge: MessageValidator,
    outlet: RelayProducer,
    intake: BatchConsumer,
    tally: RelayCounts,
) -> None:
    for span, verdicts in judge.verdicts(decoded) if messages else ():
        for at in span:
            if at in verdicts:
                outlet.reject(messages[at], verdicts[at])
            else:
                outlet.accept(messages[at])
        outlet.confirm()
        intake.commit(messages[span.start : span.stop])
        tally.rows += len(span)
        tally.accepted += len(span) - len(verdicts)
        tally.rejected += len(verdicts)
        tally.tombstones += decoded[span.start : span.stop].count(None)
