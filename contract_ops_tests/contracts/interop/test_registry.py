import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.merge import overlay_schema
from contract_ops.contracts.interop.registry import AUTH_VARIABLE, fetch_schema_by_id, fetch_subject
from contract_ops_tests.building import contract, field

ENUM = json.dumps({"type": "enum", "name": "S", "symbols": ["A", "B"]})
RECORD = json.dumps({"type": "record", "name": "t", "fields": [{"name": "a", "type": "S"}]})
ANSWERS = {
    "/subjects/t-value/versions/latest": {"schema": RECORD, "references": [{"subject": "x/s", "version": 2}]},
    "/subjects/x%2Fs/versions/2": {"schema": ENUM},
    "/subjects/odd/versions/latest": [],
    "/schemas/ids/7": {"schema": "message t {}", "schemaType": "PROTOBUF"},
}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        code = 302 if "moved" in self.path else 200 if self.path in ANSWERS else 404
        code = code if "schemaregistry.v1+json" in self.headers["Accept"] else 406
        self.send_response(code if self.headers["Authorization"] == "Basic bWU6c2VjcmV0" else 401)
        self.send_header("Location", "/schemas/ids/7")
        self.end_headers()
        self.wfile.write(json.dumps(ANSWERS.get(self.path)).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv(AUTH_VARIABLE, "me:secret")
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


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
    with HTTPServer(("127.0.0.1", 0), Registry) as server, pytest.raises(ContractOpsError, match="timed out"):
        fetch_schema_by_id(f"http://127.0.0.1:{server.server_port}", 7, timeout=0.05)
