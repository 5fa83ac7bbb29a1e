"""Take micro-batches from a topic as a member of a consumer group, and commit those that have been delivered."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from threading import Event
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from contract_ops.common.errors import SourceError
from contract_ops.sources.kafka.cluster import KafkaCluster

MAX_BATCH_BYTES = 64_000_000

_MAX_MESSAGES_PER_POLL = 250  # the batch's size in bytes is checked between polls
_POLL_SECONDS = 0.05
# After these the partitions have moved, and their next owner starts from the last commit.
_REBALANCE_ERROR_CODES = (
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError._ASSIGNMENT_LOST,
    KafkaError._MAX_POLL_EXCEEDED,
)

log = logging.getLogger(__name__)


class BatchConsumer:
    """Subscribes to one topic, and reads it in batches. Setting `stop` cuts any wait short."""

    def __init__(self, cluster: KafkaCluster, consumer: Consumer, topic: str, stop: Event) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._topic = topic
        self._stop = stop
        # Our partitions whose end has not been reached. None while waiting for the group to assign partitions.
        self._unfinished_partitions: set[int] | None = None
        self._was_reassigned = False
        self._is_paused = False
        self._last_contact = time.monotonic()
        consumer.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_revoke)

    @property
    def is_caught_up(self) -> bool:
        """Whether the consumer has joined its group, and has reached the end of each of its partitions."""
        return self._unfinished_partitions is not None and not self._unfinished_partitions

    def next_batch(self, max_messages: int, max_seconds: float) -> list[Any]:
        """Return the next messages, which may be none, waiting up to `max_seconds` for the batch to fill."""
        messages: list[Any] = []
        total_bytes = 0
        deadline = time.monotonic() + max_seconds
        while len(messages) < max_messages and total_bytes < MAX_BATCH_BYTES and not self._stop.is_set():
            polled = self._poll(min(_MAX_MESSAGES_PER_POLL, max_messages - len(messages)))
            messages += polled
            total_bytes += sum(map(len, polled))
            if time.monotonic() >= deadline:
                break
        return self._drop_rereads(messages)

    def pause(self, messages: list[Any], seconds: float) -> list[Any]:
        """Stop fetching and wait, without leaving the group. Fetching stays off until `resume`.

        Returns `messages`, followed by any that a newly assigned partition brought meanwhile.
        """
        deadline = time.monotonic() + seconds
        held = list(messages)
        while time.monotonic() < deadline and not self._stop.is_set():
            self._consumer.pause(self._consumer.assignment())
            self._is_paused = True
            held += self._poll(1)
        return self._drop_rereads(held)

    def resume(self) -> None:
        """Fetch messages again, if the consumer is paused."""
        if self._is_paused:
            self._consumer.resume(self._consumer.assignment())
            self._is_paused = False

    def probe_if_quiet(self) -> SourceError | None:
        """After a long time without messages, contact the cluster, and return an error if it does not answer.

        The client would otherwise retry for ever, and report nothing.
        """
        if time.monotonic() - self._last_contact < self._cluster.timeout:
            return None
        try:
            self._consumer.list_topics(self._topic, timeout=self._cluster.timeout)
        except KafkaException as error:
            return self._cluster.unreachable_error(error.args[0])
        finally:
            self._last_contact = time.monotonic()
        return None

    def commit(self, delivered: Iterable[Any]) -> None:
        """Commit the offsets that follow these messages. A rebalance that prevents it is only logged."""
        last_offsets = {message.partition(): message.offset() for message in delivered}
        offsets = [TopicPartition(self._topic, partition, offset + 1) for partition, offset in last_offsets.items()]
        try:
            for committed in self._consumer.commit(offsets=offsets, asynchronous=False) or ():
                if committed.error:
                    raise KafkaException(committed.error)
        except KafkaException as error:
            if error.args[0].code() not in _REBALANCE_ERROR_CODES:
                raise
            log.warning("the group was rebalanced before a commit, so some messages will be delivered twice")

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        """Take note of the partitions that the group has given to this consumer."""
        assigned = {partition.partition for partition in partitions}
        self._unfinished_partitions = (self._unfinished_partitions or set()) | assigned
        self._was_reassigned = True

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Forget the partitions that the group has taken away. Losing them does not count as catching up."""
        if self._is_paused:  # or they would still be paused if they came back later
            consumer.resume(partitions)
        revoked = {partition.partition for partition in partitions}
        remaining = (self._unfinished_partitions or set()) - revoked
        self._unfinished_partitions = remaining or None

    def _poll(self, max_messages: int) -> list[Any]:
        """Return the messages that are ready, and handle the events that the client mixes in with them."""
        polled = self._consumer.consume(max_messages, _POLL_SECONDS)
        if polled:
            self._last_contact = time.monotonic()
        for message in polled:
            if message.error() is not None:
                self._handle_event(message)
        return [message for message in polled if message.error() is None]

    def _handle_event(self, event: Any) -> None:
        """Handle the end of a partition or a rebalance, and raise any other error."""
        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            if self._unfinished_partitions:
                self._unfinished_partitions.discard(event.partition())
        elif error.code() in _REBALANCE_ERROR_CODES:
            log.warning("%s; rejoining the group", error.str())
        else:
            raise KafkaException(error)

    def _drop_rereads(self, messages: list[Any]) -> list[Any]:
        """Keep one copy of each message, so that none is rejected as a duplicate of itself.

        A partition that is assigned again is read again from its last commit.
        """
        if not self._was_reassigned:
            return messages
        self._was_reassigned = False
        return list({(message.partition(), message.offset()): message for message in messages}.values())
