"""Take micro-batches from a topic as a member of a consumer group, and commit what is done."""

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

_SLICE = 250  # messages taken between looks at the batch's size
_POLL_SECONDS = 0.05
# The partitions have moved, and their next owner starts from the last commit.
_MOVED = (
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError._ASSIGNMENT_LOST,
    KafkaError._MAX_POLL_EXCEEDED,
)

log = logging.getLogger(__name__)


class BatchConsumer:
    def __init__(self, cluster: KafkaCluster, consumer: Consumer, topic: str, stop: Event) -> None:
        self._cluster, self._consumer, self._topic, self._stop = cluster, consumer, topic, stop
        self._behind: set[int] | None = None  # our partitions whose end we have not met; None until we have joined
        self._moved = self._paused = False
        self._heard = time.monotonic()
        consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._revoked)

    @property
    def caught_up(self) -> bool:
        return self._behind is not None and not self._behind

    def _assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._behind = (self._behind or set()) | {each.partition for each in partitions}
        self._moved = True

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._paused:  # or they would still be paused if they came back later
            consumer.resume(partitions)
        self._behind = (self._behind or set()) - {each.partition for each in partitions} or None

    def batch(self, most: int, seconds: float) -> list[Any]:
        """Waits no longer than `seconds` from its start for the batch to fill."""
        messages: list[Any] = []
        size, deadline = 0, time.monotonic() + seconds
        while len(messages) < most and size < MAX_BATCH_BYTES and not self._stop.is_set():
            taken = self._poll(min(_SLICE, most - len(messages)))
            messages += taken
            size += sum(map(len, taken))
            if time.monotonic() >= deadline:
                break
        return self._once_each(messages)

    def hold(self, messages: list[Any], seconds: float) -> list[Any]:
        """Wait without leaving the group. Returns the messages, with any that a new partition brought meanwhile."""
        deadline, held = time.monotonic() + seconds, list(messages)
        while time.monotonic() < deadline and not self._stop.is_set():
            self._consumer.pause(self._consumer.assignment())
            self._paused = True
            held += self._poll(1)
        return self._once_each(held)

    def resume(self) -> None:
        if self._paused:
            self._consumer.resume(self._consumer.assignment())
            self._paused = False

    def _poll(self, most: int) -> list[Any]:
        taken = self._consumer.consume(most, _POLL_SECONDS)
        if taken:
            self._heard = time.monotonic()
        for event in (message for message in taken if message.error() is not None):
            self._event(event)
        return [message for message in taken if message.error() is None]

    def _event(self, message: Any) -> None:
        error = message.error()
        if error.code() == KafkaError._PARTITION_EOF:
            if self._behind:
                self._behind.discard(message.partition())
        elif error.code() in _MOVED:
            log.warning("%s; rejoining the group", error.str())
        else:
            raise KafkaException(error)

    def _once_each(self, messages: list[Any]) -> list[Any]:
        """A partition that came back is read again from its commit, and no message is its own duplicate."""
        moved, self._moved = self._moved, False
        return list({(m.partition(), m.offset()): m for m in messages}.values()) if moved else messages

    def silence(self) -> SourceError | None:
        """The client retries for ever and says nothing, so after a long quiet the cluster is asked if it is there."""
        if time.monotonic() - self._heard < self._cluster.timeout:
            return None
        try:
            self._consumer.list_topics(self._topic, timeout=self._cluster.timeout)
        except KafkaException as error:
            return self._cluster.unreachable_error(error.args[0])
        finally:
            self._heard = time.monotonic()
        return None

    def commit(self, delivered: Iterable[Any]) -> None:
        last = {message.partition(): message.offset() for message in delivered}
        offsets = [TopicPartition(self._topic, number, offset + 1) for number, offset in last.items()]
        try:
            for each in self._consumer.commit(offsets=offsets, asynchronous=False) or ():
                if each.error:
                    raise KafkaException(each.error)
        except KafkaException as error:
            if error.args[0].code() not in _MOVED:
                raise
            log.warning("the group was rebalanced before a commit, so some messages will be delivered twice")
