"""Read a topic as a table: the messages after the stored offsets, up to the present end.

The messages are staged as the records of JSON files are, with a partition for a file and an offset for a line.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb

from contract_ops.common.errors import require_extra
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Server, Table
from contract_ops.model.measurements import Offsets, Partition, TopicProgress
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.context import SourceContext
from contract_ops.sources.files.json import STAGED_RECORD_TYPES, StagedRecord, part_from_records
from contract_ops.sources.kafka.cluster import KafkaCluster, topic_name
from contract_ops.sources.kafka.payloads import MalformedMessageError, PayloadDecoder, make_decoder
from contract_ops.sources.model import Source, SourceFile
from contract_ops.sources.registry import unreadable_source_error

with require_extra("Kafka", "kafka"):
    from confluent_kafka import Consumer, KafkaError, TopicPartition

_GROUP_ID = "contract-ops.checks"  # the client wants one, though it neither joins the group nor commits
_CONSUMER_SETTINGS = {
    "auto.offset.reset": "error",  # messages that expire in the middle of a read end it, and the next run reports them
    "fetch.wait.max.ms": 50,
}
_MAX_POLL_MESSAGES = 1000
_POLL_SECONDS = 0.05
_MAX_CLOCK_SKEW_SECONDS = 60  # a message stamped further ahead is misdated, and must not hold its partition back


def read_topic(
    context: SourceContext, table: Table, server: Server, stored: Offsets, now: datetime | None
) -> tuple[Source, TopicProgress]:
    """Read a table's topic from the `stored` offsets, and return its rows and how far it was read.

    Messages written after `now` are left for the next run, whose freshness can count them. Raises SourceError.
    """
    cluster = KafkaCluster(server)
    topic = topic_name(server, table)
    decode = make_decoder(server, topic)
    declared_columns = tuple(field.column for field in table.fields)
    source = Source(context, f"the topic {quote_value(topic)}", server.reader, declared_columns, line_noun="offset")
    source.private = table.has_private_values
    reader = _TopicReader(cluster, topic, stored, now)
    try:
        staged = stage_rows(source, reader.read_records(source, decode), STAGED_RECORD_TYPES)
        source.parts.append(part_from_records(source, reader.partition_files, staged))
    except duckdb.Error as error:
        raise unreadable_source_error(source.origin, error, source) from None
    return source, TopicProgress(reader.next_offsets, tuple(reader.gaps))


class _TopicReader:
    """One pass over a topic. Its public attributes are complete once `read_records` is exhausted."""

    def __init__(self, cluster: KafkaCluster, topic: str, stored_offsets: Offsets, now: datetime | None) -> None:
        self.partition_files: list[SourceFile] = []  # by partition number, to label the rows
        self.next_offsets: dict[Partition, int] = {}  # where the next run starts
        self.gaps: list[str] = []  # what could not be read from where the last run stopped
        self._cluster = cluster
        self._topic = topic
        self._stored_offsets = stored_offsets
        self._cutoff_milliseconds = now.timestamp() * 1000 if now else float("inf")
        self._cluster_id = ""
        self._end_offsets: dict[int, int] = {}  # of the partitions that are still being read

    def read_records(self, source: Source, decode: PayloadDecoder) -> Iterator[StagedRecord]:
        """Yield the partition, offset and JSON of each message, and report those that are malformed to the source."""
        for message in self._read_messages():
            number, offset = message.partition(), message.offset()
            try:
                yield number, offset, decode(message)
            except MalformedMessageError as error:
                text = message.value().decode(errors="backslashreplace")
                source.add_malformed(self.partition_files[number], offset, str(error), text)

    def _read_messages(self) -> Iterator[Any]:
        """Yield each message that is no tombstone, until every partition has reached its end."""
        with self._cluster.consumer(_GROUP_ID, _CONSUMER_SETTINGS) as consumer:
            self._assign_partitions(consumer)
            last_heard = time.monotonic()
            while self._end_offsets:
                if messages := consumer.consume(_MAX_POLL_MESSAGES, _POLL_SECONDS):
                    yield from self._take_messages(consumer, messages)
                    last_heard = time.monotonic()
                elif time.monotonic() - last_heard > self._cluster.timeout:
                    raise self._cluster.unreachable_error()

    def _assign_partitions(self, consumer: Consumer) -> None:
        """Note where each partition ends now, and assign the consumer those that have unread messages."""
        self._cluster_id, numbers = self._cluster.describe_topic(consumer, self._topic)
        self.partition_files = [SourceFile(Path(), f"partition {number}") for number in range(numbers[-1] + 1)]
        assignments = []
        for number in numbers:
            watermarks = consumer.get_watermark_offsets(TopicPartition(self._topic, number), self._cluster.timeout)
            if watermarks is None:
                raise self._cluster.unreachable_error()
            low, high = watermarks
            partition = Partition(self._cluster_id, self._topic, number)
            self.next_offsets[partition] = high
            start = self._choose_start(partition, low, high)
            if start < high:
                self._end_offsets[number] = high
                assignments.append(TopicPartition(self._topic, number, start))
        consumer.assign(assignments)

    def _choose_start(self, partition: Partition, low: int, high: int) -> int:
        """Return the stored offset. If the partition no longer has it, note the gap and return its first offset."""
        stored = self._stored_offsets.get(partition, low)
        if low <= stored <= high:
            return stored
        if stored < low:
            self.gaps.append(f"offsets {stored:,} to {low - 1:,} of partition {partition.number} expired unread")
        else:
            self.gaps.append(f"partition {partition.number} is shorter than it was, and was read from its start")
        return low

    def _take_messages(self, consumer: Consumer, messages: list[Any]) -> Iterator[Any]:
        """Yield the messages of one poll that belong to this run, and finish each partition that reaches its end."""
        for message in messages:
            error = message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise self._cluster.translate_error(error)
            number = message.partition()
            offset = message.offset()
            end = self._end_offsets.get(number)
            if end is None or offset is None:
                continue
            # An open transaction ends a partition early, and its messages are read once it commits.
            if error or offset >= end or self._is_after_cutoff(message.timestamp()[1]):
                self._finish_partition(consumer, number, min(offset, end))
                continue
            if message.value() is not None:  # None is a tombstone
                yield message
            if offset == end - 1:
                self._finish_partition(consumer, number, end)

    def _finish_partition(self, consumer: Consumer, number: int, next_offset: int) -> None:
        """Stop reading a partition, and note where the next run starts in it."""
        self.next_offsets[Partition(self._cluster_id, self._topic, number)] = next_offset
        del self._end_offsets[number]
        consumer.pause([TopicPartition(self._topic, number)])

    def _is_after_cutoff(self, milliseconds: int) -> bool:
        """Return whether a message's timestamp is later than this run reads, and not so late that it is misdated."""
        return self._cutoff_milliseconds < milliseconds <= (time.time() + _MAX_CLOCK_SKEW_SECONDS) * 1000
