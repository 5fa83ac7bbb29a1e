"""librdkafka's mock cluster on loopback, which other processes can reach too."""

from confluent_kafka import Consumer, Producer, TopicPartition

PARTITIONS = 4  # of every topic that the mock makes


class Broker:
    def __init__(self, **settings):
        self._producer = Producer(
            {"test.mock.num.brokers": 1, "log_level": 2, "queue.buffering.max.messages": 0, **settings}
        )
        (broker,) = self._producer.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"
        self._watcher = None

    def close(self):
        if self._watcher:
            self._watcher.close()
        self._producer = self._watcher = None

    def create(self, *topics):
        for topic in topics:
            self._producer.list_topics(topic, timeout=10)

    def send(self, topic, values, partition=0, **options):
        for value in values:
            self._producer.produce(topic, value, partition=partition, **options)
        assert not self._producer.flush(30)

    def _consumer(self, group):
        settings = {"enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 10, "log_level": 2}
        return Consumer(
            {"bootstrap.servers": self.address, "group.id": group, "fetch.queue.backoff.ms": 10, **settings}
        )

    def read(self, topic):
        """In the order of partition and offset. Fails if the mock has dropped any."""
        consumer, messages, ends = self._consumer("reader"), [], 0
        partitions = [TopicPartition(topic, number, 0) for number in range(PARTITIONS)]
        assert not any(consumer.get_watermark_offsets(partition, 10)[0] for partition in partitions)
        consumer.assign(partitions)
        while ends < PARTITIONS:
            taken = consumer.consume(10_000, 0.02)
            messages += [message for message in taken if not message.error()]
            ends += sum(bool(message.error()) for message in taken)
        consumer.close()
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))

    def written(self, *topics):
        self._watcher = self._watcher or self._consumer("watcher")
        partitions = (TopicPartition(topic, number) for topic in topics for number in range(PARTITIONS))
        return sum(self._watcher.get_watermark_offsets(partition, 10)[1] for partition in partitions)

    def committed(self, group, topic):
        consumer = self._consumer(group)
        found = consumer.committed([TopicPartition(topic, number) for number in range(PARTITIONS)], 10)
        consumer.close()
        return sum(max(partition.offset, 0) for partition in found)
