import json
import random
import subprocess
from contextlib import closing
from threading import Event

import pytest

import contract_ops
from contract_ops.boundary.kafka import relay
from contract_ops.boundary.kafka.producer import MAX_VIOLATION_BYTES, RelayProducer
from contract_ops.boundary.kafka.validator import MessageValidator
from contract_ops.sources.kafka.cluster import KafkaCluster
from contract_ops_tests.boundary.kafka import killing
from contract_ops_tests.boundary.kafka.broker import Broker
from contract_ops_tests.boundary.kafka.messages import GROUP, RECORD, as_avro, as_json, on_kafka
from contract_ops_tests.building import failures, field, own, parquet, write_contract
from contract_ops_tests.registry_server import Schema

DEFAULT_MAX_MESSAGE_BYTES = 1_048_588  # a real broker's, which the mock does not enforce


@pytest.fixture
def stream(cli):
    def run(path, *options):
        topics = ["--accepted", "good", "--rejected", "bad"]
        return cli("stream", path, *topics, "--drain", "--format", "json", "--batch-ms", 200, *options)

    return run


def values(broker, topic):
    return [message.value() for message in broker.read(topic)]


def violations(message):
    return json.loads(dict(message.headers())["contract-ops.violations"])


def broken(broker):
    return [[violation["rule"] for violation in violations(message)] for message in broker.read("bad")]


def test_messages_keep_all_that_they_came_with(broker, stream):
    headers = [("trace", b"\xff"), ("trace", None), ("contract-ops.offset", b"9")]
    sent = [b' {\r\n "id": 1,\n "state": "\xc3\xa9\xe2\x80\xa8"}\n', None, as_json(-1, price=11), as_json(1)]
    broker.send("t", sent, 3, key=b"\0k", headers=headers, timestamp=1234)
    path = on_kafka(broker.address)
    assert stream(path).records == [{"rows": 4, "accepted": 2, "rejected": 2, "tombstones": 1}]
    good, bad = broker.read("good"), broker.read("bad")
    assert [(m.value(), m.key(), m.partition(), m.timestamp()[1]) for m in good + bad] == [
        (value, b"\0k", 3, 1234) for value in sent
    ]
    assert good[0].headers() == headers and bad[0].headers()[:2] == headers[:2]
    assert [(name.removeprefix("contract-ops."), value) for name, value in bad[0].headers()[2:8]] == [
        *[("format", b"1"), ("contract", b"c"), ("version", b"1.0.0")],
        *[("topic", b"t"), ("partition", b"3"), ("offset", b"2")],
    ]
    assert broken(broker) == [["minimum", "maximum"], ["unique"]]
    assert broker.committed(GROUP, "t") == 4
    assert stream(path).records[0]["rows"] == 0


def test_poison_is_dead_lettered_and_its_neighbours_pass(broker, stream):
    poison = [b'{"id": {}', b"", b" \n", b"\xff\xfe{\0}\0", b"\x1f\x8b", b"[]", b"null", b'{"id": 91}\n{"id": 92}']
    poison += [b'{"id": 93, "state": "a\nb"}', b'{"id": 94, "id": 95}', b'{"id": 96,}', b'{"id": 97, "state": "\0"}']
    poison += [b'{"id": 98, "state": "\xe9"}', json.dumps(dict.fromkeys(map(str, range(10_001)))).encode()]
    poison += [b'{"a":' * 50_000 + b"}"]
    good = [as_json(number) for number in range(len(poison))]
    broker.send("t", [payload for pair in zip(poison, good, strict=True) for payload in pair])
    assert stream(on_kafka(broker.address)).code == 0
    assert (values(broker, "good"), values(broker, "bad")) == (good, poison)
    assert broken(broker) == [["wellFormed"]] * len(poison)


def test_nothing_is_relayed_or_dead_lettered_while_the_parents_cannot_be_read(broker, stream, monkeypatch):
    monkeypatch.setattr(MessageValidator, "check_contract", lambda _: None)  # as if they vanished after the start
    write_contract(field("k", "integer"), file="parents.yaml")
    path = on_kafka(broker.address, [field("id", "integer", relationships=[{"to": "parents.yaml#t.k"}])])
    broker.send("t", sent := [b'{"id": 1}', b'{"id": 2}'])
    assert (stream(path).code, values(broker, "good"), values(broker, "bad")) == (2, [], [])
    parquet(k=[1])
    assert (stream(path).code, values(broker, "good"), values(broker, "bad")) == (0, sent[:1], sent[1:])


def test_a_message_on_which_a_condition_raises_blocks_nothing(broker, stream):
    broker.send("t", sent := [as_json(1, state="1"), as_json(2, state="x"), as_json(3, state="0")])
    stream(on_kafka(broker.address, quality=[own("condition", expression="CAST(state AS INTEGER) > 0")]))
    assert (values(broker, "good"), values(broker, "bad")) == (sent[:1], sent[1:])


def test_a_rule_that_cannot_be_applied_rejects_nothing(broker, stream):
    broker.send("t", [as_json(1)])
    assert stream(on_kafka(broker.address, quality=[own("condition", expression="no_such > 0")])).code == 2
    assert broker.written("good", "bad") == broker.committed(GROUP, "t") == 0


def test_the_violations_of_a_letter_are_bounded(broker, stream):
    broker.send("t", [b"{}"])
    stream(on_kafka(broker.address, [field(f"{'long' * 50}{n}", required=True) for n in range(50)]))
    (letter,) = broker.read("bad")
    headers = dict(letter.headers())
    assert len(headers["contract-ops.violations"]) <= MAX_VIOLATION_BYTES + 1
    assert 0 < len(violations(letter)) < int(headers["contract-ops.violation-count"]) == 50


def test_the_servers_encoding_is_used(broker, stream):
    broker.send("t", sent := ['{"state": "é"}'.encode("utf-16-le")])
    stream(on_kafka(broker.address, [field("state", enum=["é"])], {"encoding": "UTF-16LE"}))
    assert values(broker, "good") == sent


def test_avro_is_evaluated_by_its_registered_schema(broker, registry, stream):
    poison = [as_avro(3)[:-1], as_avro(4) + b"\0", as_avro(5, schema=404), as_avro(6, schema=7), as_json(7), b"\0" * 4]
    poison += [as_avro(8, schema=2**31)]
    broker.send("t", [as_avro(1), as_avro(2, "10.01"), *poison])
    stream(on_kafka(broker.address, server={"format": "avro"}))
    assert values(broker, "good") == [as_avro(1)]
    assert broken(broker) == [["maximum"], *[["wellFormed"]] * len(poison)]


def test_avro_without_bytes_is_evaluated_alike(broker, registry, stream):
    registry.schemas[0].schema = RECORD | {"fields": [*RECORD["fields"][:3], {"name": "price", "type": "int"}]}
    sent = [as_avro(number, "0")[:-2] + zigzag for number, zigzag in enumerate((b"\x14", b"\x16"))]  # 10 and 11
    broker.send("t", sent)
    stream(on_kafka(broker.address, server={"format": "avro"}))
    assert (values(broker, "good"), broken(broker)) == (sent[:1], [["maximum"]])


def test_a_schema_id_is_read_from_its_header_and_in_its_context(broker, registry, stream):
    for schema in registry.schemas:
        schema.subject = f":.eu:{schema.subject}"
    registry.schemas.insert(0, Schema(1, "unrelated-value", {"type": "string"}))
    guid, by_id = b"\1" + registry.schemas[1].guid.bytes, b"\0\0\0\0\1"
    good = [(as_avro(1)[5:], [guid]), (as_avro(2)[5:], [b"stale", by_id]), (as_avro(3), [None]), (as_avro(4), [])]
    bad = [(as_avro(5, "11")[5:], [guid]), *((as_avro(6)[5:], [frame]) for frame in (b"", guid[:-1], b"\1" * 17))]
    for value, frames in good + bad:
        broker.send("t", [value], headers=[("__value_schema_id", frame) for frame in frames])
    path = on_kafka(broker.address, server={"format": "avro"})
    stream(path)
    assert values(broker, "good") == [value for value, _ in good]
    assert broker.read("good")[0].headers() == [("__value_schema_id", guid)]
    assert broken(broker) == [["maximum"], *[["wellFormed"]] * 3]
    assert failures(contract_ops.check(path)) == {"price.maximum": 1, "wellFormed": 3}


def test_a_message_that_fits_a_broker_only_compressed_is_relayed_compressed(broker, stream, monkeypatch):
    def with_statistics(cluster, *settings):
        return client_settings(cluster, *settings) | {"statistics.interval.ms": 10, "stats_cb": statistics.append}

    def flush_and_report(producer):
        flush(producer)
        producer._producer.poll(10)  # returns at the next report

    statistics, client_settings, flush = [], KafkaCluster._client_settings, RelayProducer.flush
    monkeypatch.setattr(KafkaCluster, "_client_settings", with_statistics)
    monkeypatch.setattr(RelayProducer, "flush", flush_and_report)
    with closing(Broker(**{"compression.type": "zstd", "message.max.bytes": 10_000_000})) as compressing:
        compressing.create("t", "good", "bad")
        compressing.send("t", sent := [as_json(1, state="shipped " * 400_000)])
        assert stream(on_kafka(compressing.address)).code == 0
        assert values(compressing, "good") == sent
    last = [report for report in map(json.loads, statistics) if report["type"] == "producer"][-1]
    assert last["tx_bytes"] < DEFAULT_MAX_MESSAGE_BYTES < last["txmsg_bytes"]


def test_the_clients_log_can_be_turned_on(broker, stream, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_LOG_LEVEL", "6")
    broker.send("t", [as_json(1)])
    assert stream(on_kafka(broker.address)).records[0]["accepted"] == 1


def test_a_registry_that_is_down_pauses_the_stream(broker, registry, stream, monkeypatch):
    monkeypatch.setattr(relay, "FIRST_PAUSE_SECONDS", 0.05)
    seen = []
    registry.outages, registry.on_outage = 3, lambda: seen.append(broker.written("good", "bad"))
    broker.send("t", sent := [as_avro(number) for number in range(7)])
    stream(on_kafka(broker.address, server={"format": "avro"}), "--batch-size", 3)
    assert (seen, values(broker, "good"), values(broker, "bad")) == ([0, 0, 0], sent, [])


def test_a_wrong_registry_address_rejects_nothing(broker, registry, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_REGISTRY_URL", f"{registry.url}/wrong")
    stop, pauses = Event(), []
    monkeypatch.setattr(relay.log, "warning", lambda *words: (pauses.append(str(words[-1])), stop.set()))
    broker.send("t", [as_avro(1)])
    contract = contract_ops.load(on_kafka(broker.address, server={"format": "avro"}))
    assert relay.relay(contract, relay.RelayOptions(accepted="good", rejected="bad"), stop).rows == 0
    assert "404" in pauses[0] and broker.written("good", "bad") == broker.committed(GROUP, "t") == 0


def test_nothing_is_committed_when_a_message_is_too_large(broker, stream, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_MESSAGE_MAX_BYTES", "1000")
    broker.send("t", [as_json(-1, state="x" * 2000)])
    finished = stream(on_kafka(broker.address))
    assert (finished.code, broker.committed(GROUP, "t")) == (2, 0)
    assert "max.message.bytes" in finished.err


def test_nothing_is_committed_when_delivery_is_not_confirmed(broker, closed_port, stream, monkeypatch):
    def cut_off(producer, _, contract, *topics):
        server = contract_ops.load(on_kafka(closed_port, file="other.yaml")).server()
        connect(producer, KafkaCluster(server), contract, *topics)

    connect = RelayProducer.__init__
    monkeypatch.setattr(RelayProducer, "__init__", cut_off)
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_TIMEOUT", "10")
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_MESSAGE_TIMEOUT_MS", "100")
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_ENABLE_AUTO_COMMIT", "true")
    broker.send("t", [as_json(1)])
    finished = stream(on_kafka(broker.address))
    assert (finished.code, broker.committed(GROUP, "t")) == (2, 0)
    assert "could not be delivered to 'good'" in finished.err


def test_errors_name_their_remedy(broker, closed_port, stream, monkeypatch):
    assert "cannot be reached" in stream(on_kafka(closed_port)).err
    monkeypatch.delenv("CONTRACT_OPS_KAFKA_TIMEOUT")
    assert "no server of type 'kafka'" in stream(write_contract(field("a"))).err
    assert "--object" in stream(on_kafka(broker.address, tables=[{"name": "u"}])).err
    assert "three different topics" in stream(on_kafka(broker.address), "--accepted", "t").err
    assert "no topic 'typo'" in stream(on_kafka(broker.address), "--rejected", "typo").err


def test_a_signal_lets_the_batch_finish(broker):
    broker.send("t", [as_json(1)])
    with subprocess.Popen(killing.command(on_kafka(broker.address)), stdout=subprocess.PIPE) as process:
        try:
            killing.wait_for_output(broker, process, 0)
        finally:
            process.terminate()
        assert json.loads(process.communicate(timeout=60)[0])["accepted"] == 1
    assert (process.returncode, broker.committed(GROUP, "t")) == (0, 1)


def test_a_kill_loses_nothing(broker):
    outcome = killing.survive(broker, 1, 4000, random.Random(0))
    assert (outcome["sent"], outcome["lost"], outcome["misplaced"]) == (4000, 0, 0)
