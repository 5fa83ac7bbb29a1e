"""Reach a contract's Kafka cluster. The contract gives the address, and the environment everything else."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import quote_value, truncate
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import expand_variables

with require_extra("Kafka", "kafka"):
    from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

VARIABLE_PREFIX = "CONTRACT_OPS_KAFKA_"
TIMEOUT_VARIABLE = f"{VARIABLE_PREFIX}TIMEOUT"
TIMEOUT_SECONDS = 15.0

_CONSUMER_DEFAULTS = {"fetch.queue.backoff.ms": 10}  # the default idles for a second whenever its queue was full
_CONSUMER_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
}
_PRODUCER_DEFAULTS = {
    "partitioner": "murmur2_random",  # as Java clients place keys
    "message.max.bytes": 100_000_000,  # the broker decides what is too large
    "message.timeout.ms": 120_000,  # well inside the time that a group waits for a member's next poll
    "linger.ms": 20,
}
_PRODUCER_FIXED = {"acks": "all", "enable.idempotence": True, "delivery.report.only.error": True}


def topic_name(server: Server, table: Table) -> str:
    named = expand_variables(str(server.settings.get("topic", "{object}")))
    return named.replace("{model}", table.physical_name).replace("{object}", table.physical_name)


def _timeout() -> float:
    try:
        if 0 < (seconds := float(os.environ.get(TIMEOUT_VARIABLE) or TIMEOUT_SECONDS)) <= 3600:
            return seconds
    except ValueError:
        pass
    raise SourceError(f"{TIMEOUT_VARIABLE} must be a number of seconds, above 0 and at most 3600")


class KafkaCluster:
    def __init__(self, server: Server) -> None:
        self._given = {
            name.removeprefix(VARIABLE_PREFIX).lower().replace("_", "."): value
            for name, value in os.environ.items()
            if name.startswith(VARIABLE_PREFIX) and name != TIMEOUT_VARIABLE and value
        }
        # Messages keep a variable's name and never show its value.
        self.label = "${" + VARIABLE_PREFIX + "BOOTSTRAP_SERVERS}"
        if "bootstrap.servers" not in self._given:
            self.label = str(server.settings["host"])
            self._given["bootstrap.servers"] = expand_variables(self.label)
        self.timeout = _timeout()
        self._last_fault: KafkaError | None = None

    @contextmanager
    def consumer(self, group: str, fixed: Mapping[str, Any]) -> Iterator[Consumer]:
        """Inside the block, the client's own exceptions become SourceError."""
        settings = self._settings(_CONSUMER_DEFAULTS, {**_CONSUMER_FIXED, **fixed, "group.id": group})
        try:
            with closing(Consumer(settings)) as consumer:
                yield consumer
        except KafkaException as error:
            raise self.translate_error(error.args[0]) from None

    def producer(self, on_failure: Any) -> Producer:
        return Producer(self._settings(_PRODUCER_DEFAULTS, {**_PRODUCER_FIXED, "on_delivery": on_failure}))

    def _settings(self, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        return {"client.id": "contract-ops", "log_level": 2, **defaults, **self._given, **fixed, "error_cb": self._note}

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = error

    def describe_topic(self, consumer: Consumer, topic: str) -> tuple[str, list[int]]:
        """The cluster's id, and the topic's partitions."""
        try:
            metadata = consumer.list_topics(topic, timeout=self.timeout)
        except KafkaException as error:
            if not consumer.assignment():
                consumer.poll(0)  # hands over the reason, which tells a wrong password from a wrong address
            raise self.unreachable_error(error.args[0]) from None
        found = metadata.topics[topic]
        if found.error and found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise SourceError(
                f"Kafka at {self.label} has no topic {quote_value(topic)}; create it, or correct its name"
            )
        if found.error or not found.partitions:
            why = found.error.str() if found.error else "it has no partitions"
            raise SourceError(f"the topic {quote_value(topic)} cannot be used ({why}); check its name and your rights")
        return metadata.cluster_id or "", sorted(found.partitions)

    def unreachable_error(self, error: KafkaError | None = None) -> SourceError:
        cause = self._last_fault or error
        why = KafkaError(cause.code()).str() if cause else f"no answer in {self.timeout:g} s"
        return SourceError(f"Kafka at {self.label} cannot be reached ({why}); check the address and {VARIABLE_PREFIX}*")

    def translate_error(self, error: KafkaError) -> SourceError:
        if error.code() == KafkaError._INVALID_ARG:
            return SourceError(f"a Kafka setting is wrong ({truncate(error.str(), 300)}); correct {VARIABLE_PREFIX}*")
        if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._ALL_BROKERS_DOWN):
            return self.unreachable_error(error)
        return SourceError(f"Kafka at {self.label} reported: {truncate(error.str(), 300)}")
