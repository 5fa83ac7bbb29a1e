"""Read a topic as a table: the messages after the stored offsets, up to the present end."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import duckdb

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Server, Table
from contract_ops.model.measurements import Offsets, Partition, TopicProgress
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.files.json import records_part
from contract_ops.sources.kafka.cluster import KafkaCluster, topic_name
from contract_ops.sources.kafka.payloads import MalformedMessageError, PayloadDecoder, make_decoder
from contract_ops.sources.model import Source, SourceFile
from contract_ops.sources.registry import unreadable_source_error

_GROUP = "contract-ops.checks"  # the client wants a name, though it neither joins nor commits
_SLICE = 1000
_POLL_SECONDS = 0.05
_CLOCK_SLACK_SECONDS = 60  # a message stamped further ahead is misdated, and must not hold its partition back


def read_topic(
    connection: duckdb.DuckDBPyConnection, table: Table, server: Server, stored: Offsets, now: datetime | None
) -> tuple[Source, TopicProgress]:
    """Messages written after `now` are left for the next run, whose freshness can count them. Raises SourceError."""
    cluster, topic, decode = KafkaCluster(server), topic_name(server, table), make_decoder(server)
    declared = tuple(field.column for field in table.fields)
    source = Source(connection, f"the topic {quote_value(topic)}", server.reader, declared)
    reading = _Reading(cluster, topic, stored, now)
    try:
        staged = stage_rows(source, reading.records(source, decode), ["int64", "int64", "large_string"])
        source.parts.append(replace(records_part(source, reading.files, staged), row_noun="offset"))
    except duckdb.Error as error:
        raise unreadable_source_error(source.origin, error) from None
    source.malformed_samples = [
        replace(sample, place=sample.place.replace(" line ", " offset ", 1)) for sample in source.malformed_samples
    ]
    return source, TopicProgress(reading.reached, tuple(reading.gaps))


class _Reading:
    def __init__(self, cluster: KafkaCluster, topic: str, stored: Offsets, now: datetime | None) -> None:
        self.cluster, self.topic, self.stored = cluster, topic, stored
        self.cutoff = now.timestamp() * 1000 if now else float("inf")
        self.files: list[SourceFile] = []
        self.reached: dict[Partition, int] = {}
        self.gaps: list[str] = []

    def records(self, source: Source, decode: PayloadDecoder) -> Iterator[tuple[int, int, str]]:
        for partition, offset, payload in self._messages():
            try:
                yield partition, offset, decode(payload)
            except MalformedMessageError as fault:
                source.add_malformed(
                    self.files[partition], offset, str(fault), payload.decode(errors="backslashreplace")
                )

    def _messages(self) -> Iterator[tuple[int, int, bytes]]:
        from confluent_kafka import KafkaError, TopicPartition

        # Messages that expire in the middle of a read end it, and the next run reports them.
        with self.cluster.consumer(_GROUP, {"auto.offset.reset": "error", "fetch.wait.max.ms": 50}) as consumer:
            cluster_id, numbers = self.cluster.describe_topic(consumer, self.topic)
            self.files = [SourceFile(Path(), f"partition {number}") for number in range(numbers[-1] + 1)]
            unread, starts = {}, []
            for number in numbers:
                marks = consumer.get_watermark_offsets(TopicPartition(self.topic, number), self.cluster.timeout)
                if marks is None:
                    raise self.cluster.unreachable_error()
                partition = Partition(cluster_id, self.topic, number)
                self.reached[partition] = marks[1]
                if (start := self._start(partition, *marks)) < marks[1]:
                    unread[number] = marks[1]
                    starts.append(TopicPartition(self.topic, number, start))
            consumer.assign(starts)
            heard = time.monotonic()
            while unread:
                for message in (messages := consumer.consume(_SLICE, _POLL_SECONDS)):
                    number, offset, error = message.partition(), message.offset(), message.error()  # type: ignore[assignment]
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        raise self.cluster.translate_error(error)
                    if (end := unread.get(number)) is None or offset is None:
                        continue
                    # An open transaction ends a partition early, and its messages are read once it commits.
                    stop = bool(error) or offset >= end or self._is_newer(message.timestamp()[1])
                    if not stop and (payload := message.value()) is not None:
                        yield number, offset, payload
                    if stop or offset == end - 1:
                        self.reached[Partition(cluster_id, self.topic, number)] = min(offset, end) if stop else end
                        del unread[number]
                        consumer.pause([TopicPartition(self.topic, number)])
                if messages:
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.cluster.timeout:
                    raise self.cluster.unreachable_error()

    def _is_newer(self, stamp: int) -> bool:
        return stamp > self.cutoff and stamp <= (time.time() + _CLOCK_SLACK_SECONDS) * 1000

    def _start(self, partition: Partition, low: int, high: int) -> int:
        stored = self.stored.get(partition, low)
        if stored < low:
            self.gaps.append(f"offsets {stored:,} to {low - 1:,} of partition {partition.number} expired unread")
        elif stored > high:
            self.gaps.append(f"partition {partition.number} is shorter than it was, and was read from its start")
        return stored if low <= stored <= high else low
