import socket

import pytest

from contract_ops.contracts.interop.registry import AUTH_VARIABLE
from contract_ops.sources.kafka.payloads import REGISTRY_VARIABLE
from contract_ops_tests.boundary.kafka.broker import Broker
from contract_ops_tests.boundary.kafka.messages import RECORD
from contract_ops_tests.boundary.kafka.registry import serving


@pytest.fixture
def broker(monkeypatch):
    # Under the classic protocol, the mock makes every new group wait three seconds.
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_GROUP_PROTOCOL", "consumer")
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_FETCH_WAIT_MAX_MS", "20")
    made = Broker()
    made.create("t", "good", "bad")
    yield made
    made.close()


@pytest.fixture
def closed_port(monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_KAFKA_TIMEOUT", "0.3")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def registry(monkeypatch):
    with serving(RECORD) as server:
        monkeypatch.setenv(AUTH_VARIABLE, "me:secret")
        monkeypatch.setenv(REGISTRY_VARIABLE, server.url)
        yield server
