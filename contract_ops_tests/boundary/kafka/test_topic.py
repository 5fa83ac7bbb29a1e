import sys
import time

import pytest

import contract_ops
from contract_ops.model.measurements import Partition
from contract_ops.model.results import HistoryKey
from contract_ops.store import offsets
from contract_ops.store.database import Store
from contract_ops_tests.boundary.kafka.messages import as_avro, as_json, on_kafka
from contract_ops_tests.building import DAILY, HOUR, NOW, custom, failures, field, latency, result


def rows(report, name="t"):
    return result(report, "source", name).value


def test_each_message_is_evaluated_by_one_recorded_run(broker):
    path = on_kafka(broker.address, ours={"window": DAILY})
    monitor = contract_ops.Monitor(path, "h.duckdb")
    broker.send("t", [as_json(1), None, as_json(-2), b"{oops}", b"\xff"], partition=2)
    assert rows(monitor.run(record=False)) == 2
    first = monitor.run()
    assert (failures(first), first.window) == ({"id.minimum": 1, "wellFormed": 2}, None)
    assert "partition 2 offset 3" in result(first, "wellFormed").message
    assert result(first, "minimum").samples[0].place == "partition 2 offset 2"
    broker.send("t", [as_json(3)])
    assert rows(contract_ops.check(path)) == 3
    assert [rows(monitor.run(record=record)) for record in (False, True, True)] == [1, 1, 0]
    assert broker.committed("contract-ops.checks", "t") == 0


def test_offsets_stay_when_the_results_are_not_recorded(broker, monkeypatch):
    monitor = contract_ops.Monitor(on_kafka(broker.address), "h.duckdb")
    broker.send("t", [as_json(1)])
    advance = offsets.advance
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(offsets, "advance", lambda *arguments: (advance(*arguments), 1 / 0))
        monitor.run()
    assert monitor.history() == []
    assert rows(monitor.run()) == 1


def test_a_quiet_topic_grows_stale_from_its_newest_row(broker):
    monitor = contract_ops.Monitor(on_kafka(broker.address, slaProperties=latency(6)), ":memory:")
    assert result(monitor.run(as_of=NOW), "freshness").message == "there are no rows"
    broker.send("t", [as_json(1)])
    reports = [monitor.run(as_of=NOW + hours * HOUR) for hours in (1, 5)]
    broker.send("t", [as_json(2, NOW - 9 * HOUR)])
    reports += [monitor.run(as_of=NOW + hours * HOUR) for hours in (6, 7)]
    assert [failures(report) for report in reports[:3]] == [{}, {}, {}]
    assert [result(report, "freshness").value / 3600 for report in reports] == [1, 5, 6, 7]
    assert reports[-1].status == "fail"


def test_a_message_written_during_a_run_waits_but_a_misdated_one_does_not(broker):
    monitor = contract_ops.Monitor(on_kafka(broker.address), ":memory:")
    for partition, ahead in enumerate((50, 86_400)):
        broker.send("t", [as_json(partition)], partition, timestamp=int((time.time() + ahead) * 1000))
    assert [rows(monitor.run()), rows(monitor.run())] == [1, 0]


def test_messages_that_expired_unread_are_a_warning(broker):
    monitor = contract_ops.Monitor(on_kafka(broker.address), ":memory:")
    monitor.run()
    for number in range(8):  # the mock keeps about 5 MB
        broker.send("t", [as_json(number, state="x" * 900_000)])
    source = result(monitor.run(), "source")
    assert (source.health, "expired unread" in source.message) == ("warn", True)
    assert result(monitor.run(), "source").status == "pass"


def test_a_topic_that_was_made_again_is_read_from_its_start(broker):
    monitor = contract_ops.Monitor(on_kafka(broker.address), "h.duckdb")
    broker.send("t", [as_json(1)])
    monitor.run()
    with Store("h.duckdb").writing() as db:
        db.query("UPDATE topic_offsets SET next_offset = 99 WHERE number = 0")
    assert [(source.health, source.value) for source in (result(monitor.run(), "source") for _ in "12")] == [
        ("warn", 1),
        ("pass", 0),
    ]


def test_a_slower_run_does_not_take_the_offsets_back():
    stream, partition = HistoryKey("c", 1, "k"), Partition("", "t", 0)
    with Store(":memory:").writing() as db:
        for reached in (9, 5):
            offsets.advance(db, stream, {}, {"t": {partition: reached}})
        assert offsets.load(db, stream) == {"t": {partition: 9}}


def test_a_foreign_key_sees_parents_that_earlier_runs_read(broker):
    child = field("id", "integer", relationships=[{"to": "good.id"}])
    parent = {"name": "good", "properties": [field("id", "integer")]}
    monitor = contract_ops.Monitor(on_kafka(broker.address, [child], tables=[parent]), ":memory:")
    broker.send("good", [b'{"id": 1}'])
    monitor.run()
    broker.send("t", [b'{"id": 1}', b'{"id": 2}'])
    report = monitor.run()
    assert (failures(report), rows(report, "good")) == ({"id.foreignKey": 1}, 0)


def test_avro_timestamps_in_nanoseconds_are_timestamps(broker, registry):
    zoned, local = ({"type": "long", "logicalType": name} for name in ("timestamp-nanos", "local-timestamp-nanos"))
    members = [{"name": "at", "type": ["null", zoned]}, {"name": "local", "type": local}]
    registry.schemas[0].schema = {"type": "record", "name": "t", "fields": members}
    broker.send("t", [b"\0\0\0\0\1\2" + zigzag * 2 for zigzag in (b"\1", b"\2", b"\4")])  # -1, 1 and 2
    fields = [
        field("at", "timestamp", unique=True, timezone=True, minimum="1970-01-01T00:00:00Z"),
        field("local", "timestamp", unique=True, timezone=False),
    ]
    report = contract_ops.check(on_kafka(broker.address, fields, server={"format": "avro"}))
    assert failures(report) == {"at.minimum": 1}
    assert result(report, "minimum").samples[0].values == {"at": "1969-12-31T23:59:59.999999999Z"}


def test_avro_is_not_passed_over_while_the_registry_is_down(broker, registry):
    monitor = contract_ops.Monitor(on_kafka(broker.address, server={"format": "avro"}), ":memory:")
    broker.send("t", [as_avro(1), as_avro(2, "10.01"), as_avro(3, schema=404)])
    registry.outages = 1
    assert result(monitor.run(), "source").status == "error"
    assert failures(monitor.run()) == {"price.maximum": 1, "wellFormed": 1}


@pytest.mark.parametrize(
    ("server", "variables", "words"),
    [
        ({"customProperties": custom(topic="{object}.v2")}, {}, "has no topic 't.v2'"),
        ({"format": "xml"}, {}, "use 'json' or 'avro'"),
        ({"format": "avro"}, {}, "CONTRACT_OPS_REGISTRY_URL"),
        ({}, {"CONTRACT_OPS_KAFKA_NO_SUCH": "hunter2"}, "no.such"),
        ({}, {"CONTRACT_OPS_KAFKA_TIMEOUT": "soon"}, "number of seconds"),
    ],
)
def test_a_topic_that_cannot_be_read_is_an_error(broker, monkeypatch, server, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    source = result(contract_ops.check(on_kafka(broker.address, server=server)), "source")
    assert source.status == "error"
    assert words in source.message and "hunter2" not in source.message


def test_an_unreachable_broker_is_an_error_that_keeps_variables_unexpanded(closed_port, monkeypatch):
    monkeypatch.setenv("BROKERS", closed_port)
    source = result(contract_ops.check(on_kafka("${BROKERS}")), "source")
    assert source.status == "error"
    assert "${BROKERS} cannot be reached" in source.message and closed_port not in source.message


def test_a_missing_extra_names_its_install_command(cli, closed_port, monkeypatch):
    for name in [
        name for name in sys.modules if name.startswith(("contract_ops.boundary.kafka.", "contract_ops.sources.kafka."))
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    path = on_kafka(closed_port)
    assert "contract-ops[kafka]" in result(contract_ops.check(path), "source").message
    assert "contract-ops[kafka]" in cli("stream", path, "--accepted", "a", "--rejected", "b").err
