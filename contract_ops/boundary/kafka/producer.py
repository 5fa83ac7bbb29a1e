"""Deliver messages unchanged to the accepted or the rejected topic. A dead letter gains headers that say why."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, truncate
from contract_ops.contracts.model import Contract
from contract_ops.rules.row_level import Violation
from contract_ops.sources.kafka.cluster import KafkaCluster
from contract_ops.sources.kafka.payloads import read_headers

HEADER_PREFIX = "contract-ops."
HEADER_FORMAT_VERSION = "1"
MAX_VIOLATION_BYTES = 16_000  # so that a letter fits wherever its message did, with a little room
MAX_REASON_CHARACTERS = 500  # of one violation's message, so that it leaves room for the others

_ANY_PARTITION = -1
_POLL_SECONDS = 0.1

Headers = list[tuple[str, Any]]


class RelayProducer:
    """Queues messages for the accepted and the rejected topic. Call `flush` to be sure that they have arrived.

    `aligned_topics` have the same partitions as the source, and in them a message keeps its partition's number.
    """

    def __init__(
        self,
        cluster: KafkaCluster,
        contract: Contract,
        accepted_topic: str,
        rejected_topic: str,
        aligned_topics: set[str],
    ) -> None:
        self._accepted_topic = accepted_topic
        self._rejected_topic = rejected_topic
        self._aligned_topics = aligned_topics
        self._contract_headers = [
            (f"{HEADER_PREFIX}format", HEADER_FORMAT_VERSION),
            (f"{HEADER_PREFIX}contract", contract.id),
            (f"{HEADER_PREFIX}version", contract.version),
        ]
        self._failures: list[tuple[KafkaError, str]] = []  # each with its topic
        self._producer = cluster.producer(self._on_delivery)

    def accept(self, message: Any) -> None:
        """Queue a message for the accepted topic."""
        self._produce(self._accepted_topic, message, message.headers())

    def reject(self, message: Any, violations: Sequence[Violation]) -> None:
        """Queue a message for the rejected topic, with headers for its contract, its source and its violations.

        A letter that was replayed and failed again carries only its newest reasons.
        """
        own_headers = [header for header in read_headers(message) or () if not header[0].startswith(HEADER_PREFIX)]
        source = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
        source_headers = [(HEADER_PREFIX + name, str(value)) for name, value in source.items()]
        headers = [*own_headers, *self._contract_headers, *source_headers, *_violation_headers(tuple(violations))]
        self._produce(self._rejected_topic, message, headers)

    def flush(self) -> None:
        """Wait until the brokers have acknowledged every message. Raises `ContractOpsError` if they refused one."""
        while self._producer.flush(_POLL_SECONDS) and not self._failures:
            pass
        if self._failures:
            raise _undelivered_error(*self._failures[0])

    def _on_delivery(self, error: KafkaError | None, message: Any) -> None:
        """Record a failed delivery, for `flush` to raise."""
        if error:
            self._failures.append((error, message.topic()))

    def _produce(self, topic: str, message: Any, headers: Headers | None) -> None:
        """Queue a message with its key, value and timestamp, waiting for room if the client's queue is full."""
        partition = message.partition() if topic in self._aligned_topics else _ANY_PARTITION
        timestamp = max(message.timestamp()[1], 0)  # 0 stands for now
        while True:
            try:
                self._producer.produce(
                    topic, message.value(), message.key(), partition, timestamp=timestamp, headers=headers
                )
                return
            except BufferError:
                self._producer.poll(_POLL_SECONDS)
            except KafkaException as error:
                raise _undelivered_error(error.args[0], topic) from None


@lru_cache(maxsize=1024)
def _violation_headers(violations: tuple[Violation, ...]) -> tuple[tuple[str, str], ...]:
    """Return two headers: a JSON list of as many of the violations as fit, and the number of all of them."""
    items = []
    total_bytes = 0
    for violation in violations:
        item = json.dumps(replace(violation, message=truncate(violation.message, MAX_REASON_CHARACTERS)).to_dict())
        total_bytes += len(item) + len(",")
        if total_bytes > MAX_VIOLATION_BYTES:
            break
        items.append(item)
    return (
        (f"{HEADER_PREFIX}violations", f"[{','.join(items)}]"),
        (f"{HEADER_PREFIX}violation-count", str(len(violations))),
    )


def _undelivered_error(error: KafkaError, topic: str) -> ContractOpsError:
    """Return the error for a message that could not be delivered, with its remedy."""
    is_too_large = error.code() == KafkaError.MSG_SIZE_TOO_LARGE
    remedy = "raise the topic's max.message.bytes" if is_too_large else "mend that"
    return ContractOpsError(
        f"a message could not be delivered to {quote_value(topic)} ({error.str()}); "
        f"its batch was not committed, so {remedy} and start again"
    )
