"""The loop of the `stream` command: consume a micro-batch, validate it, deliver it, and only then commit it.

Delivery is therefore at least once. After a crash some messages may be delivered twice, and none is lost.
"""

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
    read_headers,
)

# isort: split
from contract_ops.boundary.kafka.consumer import BatchConsumer
from contract_ops.boundary.kafka.producer import RelayProducer
from contract_ops.boundary.kafka.validator import DecodedMessage, MessageValidator

# While the schema registry is down, the pause between attempts doubles from the first to the longest.
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RelayOptions:
    """What to relay, to which topics, and in what batches. These are the options of the `stream` command."""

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
    """Counts of the messages whose delivery was confirmed. Tombstones are among the accepted."""

    rows: int = 0
    accepted: int = 0
    rejected: int = 0
    tombstones: int = 0


def relay(
    contract: Contract, options: RelayOptions, stop: Event, on_batch: Callable[[RelayCounts], None] = lambda _: None
) -> RelayCounts:
    """Split the contract's topic into an accepted and a rejected topic, and return the counts.

    It runs until `stop` is set, and then finishes its batch. `on_batch` is given the counts so far after each batch.
    """
    server = _choose_server(contract, options.server)
    table = _choose_table(contract, options.object)
    topic = topic_name(server, table)
    cluster = KafkaCluster(server)
    decode = make_decoder(server, topic)
    topics = (topic, options.accepted, options.rejected)
    if len(set(topics)) < len(topics):
        raise ContractOpsError(
            f"--accepted, --rejected and the source {quote_value(topic)} must be three different topics"
        )
    group = options.group or f"contract-ops.{contract.id}.{table.name}"
    with tempdirs.temporary_folder() as folder, cluster.consumer(group, {"auto.offset.reset": "earliest"}) as client:
        partitions = {name: cluster.describe_topic(client, name)[1] for name in topics}
        aligned_topics = {name for name in topics if partitions[name] == partitions[topic]}
        producer = RelayProducer(cluster, contract, options.accepted, options.rejected, aligned_topics)
        validator = MessageValidator(contract, server, table, folder)
        validator.check_contract()
        consumer = BatchConsumer(cluster, client, topic, stop)
        return _RelayLoop(consumer, decode, validator, producer, stop).run(options, on_batch)


def _choose_server(contract: Contract, name: str | None) -> Server:
    """Return the Kafka server of that name. With no name, it is the only one, or else the contract's default."""
    kafka_servers = [server for server in contract.servers if server.type == "kafka"]
    if not kafka_servers:
        raise ContractOpsError(f"{contract.path} has no server of type 'kafka'; add one under 'servers'")
    if name is None and len(kafka_servers) == 1:
        return kafka_servers[0]
    chosen = contract.server(name)
    if chosen.type != "kafka":
        names = join_limited(server.name for server in kafka_servers)
        raise ContractOpsError(f"the server {quote_value(chosen.name)} is not Kafka; choose one with --server: {names}")
    return chosen


def _choose_table(contract: Contract, name: str | None) -> Table:
    """Return the object of that name, or with no name the contract's only one."""
    if name is not None:
        return contract.table(name)
    if len(contract.tables) != 1:
        names = join_limited(table.name for table in contract.tables)
        remedy = f"choose one with --object: {names}" if names else "add one under 'schema'"
        raise ContractOpsError(f"{contract.path} does not have exactly one object; {remedy}")
    return contract.tables[0]


@dataclass(frozen=True)
class _RelayLoop:
    """The stages that each batch passes through, in their order."""

    consumer: BatchConsumer
    decode: PayloadDecoder
    validator: MessageValidator
    producer: RelayProducer
    stop: Event

    def run(self, options: RelayOptions, on_batch: Callable[[RelayCounts], None]) -> RelayCounts:
        """Relay batches until stopped or drained. A cluster that does not answer is an error only when draining."""
        counts = RelayCounts()
        while not (self.stop.is_set() or (options.drain and self.consumer.is_caught_up)):
            if messages := self.consumer.next_batch(options.batch_size, options.batch_seconds):
                messages, decoded = self._decode_batch(messages)
                if messages:
                    self._deliver_batch(messages, decoded, counts)
                on_batch(counts)
            elif error := self.consumer.probe_if_quiet():
                if options.drain:
                    raise error
                log.warning("%s; still trying", error)
        return counts

    def _decode_batch(self, messages: list[Any]) -> tuple[list[Any], list[DecodedMessage]]:
        """Return the messages and their decoded payloads, waiting for the schema registry as long as it takes.

        More messages may join the batch during a wait. If the relay is stopped meanwhile, both lists are empty, which
        leaves the batch to the next start.
        """
        pause_seconds = FIRST_PAUSE_SECONDS
        while True:
            try:
                decoded = [_decode_message(message, self.decode) for message in messages]
            except RegistryUnavailableError as error:
                log.warning("paused for %g s: %s", pause_seconds, error)
                messages = self.consumer.pause(messages, pause_seconds)
                pause_seconds = min(2 * pause_seconds, LONGEST_PAUSE_SECONDS)
                if self.stop.is_set():
                    return [], []
            else:
                self.consumer.resume()
                return messages, decoded

    def _deliver_batch(self, messages: list[Any], decoded: list[DecodedMessage], counts: RelayCounts) -> None:
        """Send each message to its topic, commit once the brokers have confirmed them, and add them to `counts`."""
        for indexes, violations in self.validator.validate(decoded):
            for index in indexes:
                if index in violations:
                    self.producer.reject(messages[index], violations[index])
                else:
                    self.producer.accept(messages[index])
            self.producer.flush()
            self.consumer.commit(messages[indexes.start : indexes.stop])
            counts.rows += len(indexes)
            counts.accepted += len(indexes) - len(violations)
            counts.rejected += len(violations)
            counts.tombstones += decoded[indexes.start : indexes.stop].count(None)


def _decode_message(message: Any, decode: PayloadDecoder) -> DecodedMessage:
    """Return a message's payload as a line of JSON, None for a tombstone, or the error that makes it malformed."""
    if read_headers(message) is None:
        return MalformedMessageError("a header's name is not UTF-8")
    if message.value() is None:
        return None
    try:
        return decode(message)
    except MalformedMessageError as error:
        return error.with_traceback(None)
