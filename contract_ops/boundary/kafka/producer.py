"""Deliver judged messages as they came, and a dead letter with its reasons."""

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

HEADER = "contract-ops."
FORMAT = "1"
MAX_VIOLATION_BYTES = 16_000  # so that a letter fits wherever its message did, with a little room

_ANY_PARTITION = -1
_POLL_SECONDS = 0.1

Headers = list[tuple[str, Any]]


@lru_cache(maxsize=1024)
def _described(violations: tuple[Violation, ...]) -> tuple[tuple[str, str], ...]:
    shown, size = [], 0
    for each in violations:
        text = json.dumps(replace(each, message=truncate(each.message, 500)).to_dict())
        if (size := size + len(text) + 1) > MAX_VIOLATION_BYTES:
            break
        shown.append(text)
    return (f"{HEADER}violations", f"[{','.join(shown)}]"), (f"{HEADER}violation-count", str(len(violations)))


def headers_of(message: Any) -> Headers | None:
    """None if a name is not UTF-8, which the client can neither read nor write."""
    try:
        return message.headers() or []
    except (UnicodeError, SystemError):
        return None


class RelayProducer:
    def __init__(
        self, cluster: KafkaCluster, contract: Contract, accepted: str, rejected: str, aligned: set[str]
    ) -> None:
        """In the `aligned` topics, a message keeps its partition's number."""
        self._accepted, self._rejected, self._aligned = accepted, rejected, aligned
        self._stamp = [(f"{HEADER}format", FORMAT), (f"{HEADER}contract", contract.id)]
        self._stamp.append((f"{HEADER}version", contract.version))
        self._failures: list[tuple[KafkaError, str]] = []
        self._producer = cluster.producer(self._report)

    def _report(self, error: KafkaError | None, message: Any) -> None:
        if error:
            self._failures.append((error, message.topic()))

    def accept(self, message: Any) -> None:
        self._produce(self._accepted, message, message.headers())

    def reject(self, message: Any, violations: Sequence[Violation]) -> None:
        """A letter that was replayed and failed again carries only its newest reasons."""
        own = [header for header in headers_of(message) or () if not header[0].startswith(HEADER)]
        place = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
        source = [(HEADER + name, str(value)) for name, value in place.items()]
        self._produce(self._rejected, message, [*own, *self._stamp, *source, *_described(tuple(violations))])

    def _produce(self, topic: str, message: Any, headers: Headers | None) -> None:
        partition = message.partition() if topic in self._aligned else _ANY_PARTITION
        stamp = max(message.timestamp()[1], 0)  # 0 stands for now
        while True:
            try:
                self._producer.produce(
                    topic, message.value(), message.key(), partition, timestamp=stamp, headers=headers
                )
                return
            except BufferError:
                self._producer.poll(_POLL_SECONDS)
            except KafkaException as error:
                raise _undelivered(error.args[0], topic) from None

    def confirm(self) -> None:
        """Returns once the brokers have acknowledged every message, and raises if they refused one."""
        while self._producer.flush(_POLL_SECONDS) and not self._failures:
            pass
        if self._failures:
            raise _undelivered(*self._failures[0])


def _undelivered(error: KafkaError, topic: str) -> ContractOpsError:
    too_large = error.code() == KafkaError.MSG_SIZE_TOO_LARGE
    remedy = "raise the topic's max.message.bytes" if too_large else "mend that"
    return ContractOpsError(
        f"a message could not be delivered to {quote_value(topic)} ({error.str()}); "
        f"its batch was not committed, so {remedy} and start again"
    )
