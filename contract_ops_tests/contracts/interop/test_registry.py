import json
import socket

import pytest

from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.merge import overlay_schema
from contract_ops.contracts.interop.registry import AUTH_VARIABLE, fetch_schema_by_id, fetch_subject
from contract_ops_tests.building import contract, field
from contract_ops_tests.registry_server import CREDENTIALS, RegistryServer, Schema

ENUM = {"type": "enum", "name": "S", "symbols": ["A", "B"]}
RECORD = {"type": "record", "name": "t", "fields": [{"name": "a", "type": "S"}]}
REFERENCES = [{"name": "S", "subject": "x/s", "version": 2}]


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setenv(AUTH_VARIABLE, CREDENTIALS)
    with RegistryServer(
        Schema(1, "x/s", ENUM, version=2),
        Schema(2, "t-value", RECORD, references=REFERENCES),
        Schema(7, "p-value", "message t {}", type="PROTOBUF"),
    ) as server:
        server.canned["/subjects/odd/versions/latest"] = (200, [])
        server.canned["/subjects/moved/versions/latest"] = (302, None)
        yield server


@pytest.fixture
def url(registry):
    return registry.url


def test_a_subject_is_read_with_its_references(url):
    new, _ = overlay_schema(contract(field("a", enum=["A"])), f"{url}/subjects/t-value")
    assert new.tables[0].fields[0].enum == ("A", "B")
    assert fetch_schema_by_id(url, 7).type == "PROTOBUF"


@pytest.mark.parametrize(
    ("path", "words"),
    [("/subjects/none", "404"), ("/subjects/moved", "redirects"), ("/subjects/odd", "not an Avro"), ("/x", "NAME")],
)
def test_errors_name_their_remedy(url, path, words):
    with pytest.raises(ContractOpsError, match=words):
        fetch_subject(url + path)


def test_a_password_is_never_shown(url, monkeypatch):
    monkeypatch.setenv(AUTH_VARIABLE, "me:hunter2")
    for base in (url, url.replace("//", "//me:hunter2@")):
        with pytest.raises(ContractOpsError, match=AUTH_VARIABLE) as caught:
            fetch_subject(f"{base}/subjects/t-value")
        assert "hunter2" not in str(caught.value)


def test_a_silent_registry_times_out():
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(ContractOpsError, match="timed out"):
        fetch_schema_by_id(f"http://127.0.0.1:{server.getsockname()[1]}", 7, timeout=0.05)


def test_ids_and_references_are_found_in_the_subjects_context(registry):
    other_enum = ENUM | {"symbols": ["C"]}
    registry.schemas += [
        Schema(1, ":.eu:x/s", other_enum, version=2, deleted=True),
        Schema(7, ":.eu:u-value", RECORD, references=REFERENCES),
    ]
    for found in (
        fetch_schema_by_id(registry.url, 7, "u-value"),
        fetch_subject(f"{registry.url}/subjects/:.eu:u-value"),
    ):
        assert [json.loads(text) for text in (found.text, *found.references)] == [RECORD, other_enum]


@pytest.mark.parametrize("answer", [(404, {"error_code": 40403}), (403, {"error_code": 40301})])
def test_an_id_that_is_refused_under_the_topics_subject_is_asked_for_alone(registry, answer):
    registry.canned["/schemas/ids/7?subject=t-value"] = answer
    assert fetch_schema_by_id(registry.url, 7, "t-value").type == "PROTOBUF"
