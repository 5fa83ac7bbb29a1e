"""A schema registry on loopback whose id 1 is one Avro schema."""

import json
import threading
from contextlib import contextmanager
from http.server import HTTPServer

from contract_ops_tests.boundary.kafka.messages import ENUM
from contract_ops_tests.contracts.interop.test_registry import Registry


class ById(Registry):
    """Adds an Avro schema with a reference, the error code for an unknown id, and outages."""

    def do_GET(self):
        if self.server.outages:
            self.server.outages -= 1
            self.server.on_outage()
            self.answer(503, {})
        elif self.path == "/schemas/ids/1":
            self.answer(200, {"schema": json.dumps(self.server.schema), "references": [{"subject": "s", "version": 1}]})
        elif self.path == "/subjects/s/versions/1":
            self.answer(200, {"schema": json.dumps(ENUM)})
        elif self.path == "/schemas/ids/404":
            self.answer(404, {"error_code": 40403, "message": "Schema 404 not found"})
        else:
            super().do_GET()

    def answer(self, code, body):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@contextmanager
def serving(schema):
    with HTTPServer(("127.0.0.1", 0), ById) as server:
        server.schema, server.outages, server.on_outage = schema, 0, lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
