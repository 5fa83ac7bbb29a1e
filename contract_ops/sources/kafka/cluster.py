"""Connect to a contract's Kafka cluster, and explain the client's errors.

The contract gives the address. Every other client setting comes from a `CONTRACT_OPS_KAFKA_*` variable, so that
`CONTRACT_OPS_KAFKA_SASL_USERNAME` sets `sasl.username`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import quote_value, truncate
from contract_ops.contracts.model import Server, Table
from contract_ops.sources.locations import MAX_CAUSE_CHARACTERS, expand_variables

with require_extra("Kafka", "kafka"):
    from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

VARIABLE_PREFIX = "CONTRACT_OPS_KAFKA_"
TIMEOUT_VARIABLE = f"{VARIABLE_PREFIX}TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 15.0
MAX_TIMEOUT_SECONDS = 3600
_NAMES_WITH_UNDERSCORES = ("log_level", "enabled_events")  # librdkafka's other settings have dots

# A variable can override a default, but not a fixed setting.
_CLIENT_DEFAULTS = {"client.id": "contract-ops", "log_level": 2}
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
    # A broker limits the compressed size, so a message that came compressed may only fit so. Every client reads gzip.
    "compression.type": "gzip",
    "message.timeout.ms": 120_000,  # well inside the time that a group waits for a member's next poll
    "linger.ms": 20,
}
_PRODUCER_FIXED = {"acks": "all", "enable.idempotence": True, "delivery.report.only.error": True}


def topic_name(server: Server, table: Table) -> str:
    """Return the topic that holds a table: the server's `topic`, or else the table's physical name."""
    pattern = expand_variables(str(server.settings.get("topic", "{object}")))
    return pattern.replace("{model}", table.physical_name).replace("{object}", table.physical_name)


class KafkaCluster:
    """Makes the consumers and producers for one server entry."""

    def __init__(self, server: Server) -> None:
        self._user_settings = {
            _setting_name(name): value
            for name, value in os.environ.items()
            if name.startswith(VARIABLE_PREFIX) and name != TIMEOUT_VARIABLE and value
        }
        # How messages name the cluster. They keep a variable's name and never show its value.
        self.label = "${" + VARIABLE_PREFIX + "BOOTSTRAP_SERVERS}"
        if "bootstrap.servers" not in self._user_settings:
            self.label = str(server.settings["host"])
            self._user_settings["bootstrap.servers"] = expand_variables(self.label)
        self.timeout = _read_timeout()
        self._last_error: KafkaError | None = None

    @contextmanager
    def consumer(self, group: str, fixed: Mapping[str, Any]) -> Iterator[Consumer]:
        """Open a consumer, with `fixed` settings that no variable overrides.

        Inside the block, the client's own exceptions become SourceError.
        """
        settings = self._client_settings(_CONSUMER_DEFAULTS, {**_CONSUMER_FIXED, **fixed, "group.id": group})
        try:
            with closing(Consumer(settings)) as consumer:
                yield consumer
        except KafkaException as error:
            raise self.translate_error(error.args[0]) from None

    def producer(self, on_failure: Any) -> Producer:
        """Return an idempotent producer, which calls `on_failure` for each message that it cannot deliver."""
        return Producer(self._client_settings(_PRODUCER_DEFAULTS, {**_PRODUCER_FIXED, "on_delivery": on_failure}))

    def describe_topic(self, consumer: Consumer, topic: str) -> tuple[str, list[int]]:
        """Return the cluster's id and the topic's sorted partition numbers. Raises SourceError."""
        try:
            metadata = consumer.list_topics(topic, timeout=self.timeout)
        except KafkaException as error:
            if not consumer.assignment():
                consumer.poll(0)  # hands over the reason, which tells a wrong password from a wrong address
            raise self.unreachable_error(error.args[0]) from None
        found = metadata.topics[topic]
        name = quote_value(topic)
        if found.error and found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise SourceError(f"Kafka at {self.label} has no topic {name}; create it, or correct its name")
        if found.error or not found.partitions:
            cause = found.error.str() if found.error else "it has no partitions"
            raise SourceError(f"the topic {name} cannot be used ({cause}); check its name and your rights")
        return metadata.cluster_id or "", sorted(found.partitions)

    def unreachable_error(self, error: KafkaError | None = None) -> SourceError:
        """Return the error for a cluster that does not answer, with the most telling cause that the client gave."""
        error = self._last_error or error
        cause = KafkaError(error.code()).str() if error else f"no answer in {self.timeout:g} s"
        remedy = f"check the address and {VARIABLE_PREFIX}*"
        return SourceError(f"Kafka at {self.label} cannot be reached ({cause}); {remedy}")

    def translate_error(self, error: KafkaError) -> SourceError:
        """Return the SourceError for an error of the client."""
        if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._ALL_BROKERS_DOWN):
            return self.unreachable_error(error)
        cause = truncate(error.str(), MAX_CAUSE_CHARACTERS)
        if error.code() == KafkaError._INVALID_ARG:
            return SourceError(f"a Kafka setting is wrong ({cause}); correct {VARIABLE_PREFIX}*")
        return SourceError(f"Kafka at {self.label} reported: {cause}")

    def _client_settings(self, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        """Return a client's settings: the defaults, overridden by the user's, overridden by the fixed ones."""
        return {**_CLIENT_DEFAULTS, **defaults, **self._user_settings, **fixed, "error_cb": self._record_error}

    def _record_error(self, error: KafkaError) -> None:
        """Keep the client's latest background error, unless it only says that every broker is down."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error


def _setting_name(variable: str) -> str:
    """Return the name of the librdkafka setting that a variable holds."""
    name = variable.removeprefix(VARIABLE_PREFIX).lower()
    return name if name in _NAMES_WITH_UNDERSCORES else name.replace("_", ".")


def _read_timeout() -> float:
    """Return the seconds to wait for the cluster, from the environment. Raises SourceError for a bad value."""
    with suppress(ValueError):
        seconds = float(os.environ.get(TIMEOUT_VARIABLE) or DEFAULT_TIMEOUT_SECONDS)
        if 0 < seconds <= MAX_TIMEOUT_SECONDS:
            return seconds
    raise SourceError(f"{TIMEOUT_VARIABLE} must be a number of seconds, above 0 and at most {MAX_TIMEOUT_SECONDS}")
