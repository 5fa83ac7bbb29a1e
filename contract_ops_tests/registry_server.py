"""A local schema registry that answers as Confluent's does, with contexts, GUIDs and soft deletion."""

import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

CREDENTIALS = "me:secret"


@dataclass
class Schema:
    id: int  # each context counts its own
    subject: str  # `:.context:name` outside the default context
    schema: object
    version: int = 1
    references: list = field(default_factory=list)
    type: str = "AVRO"
    deleted: bool = False

    @property
    def guid(self):
        return uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(self.schema))

    @property
    def name(self):
        return self.subject.rpartition(":")[2]

    def to_json(self):
        text = self.schema if isinstance(self.schema, str) else json.dumps(self.schema)
        answer = {"subject": self.subject, "version": self.version, "guid": str(self.guid), "schema": text}
        if self.type != "AVRO":
            answer["schemaType"] = self.type
        return answer | ({"references": self.references} if self.references else {})


class RegistryServer(HTTPServer):
    def __init__(self, *schemas):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.schemas = list(schemas)
        self.canned = {}  # by path, a status and a body
        self.outages, self.on_outage = 0, lambda: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, target):
        if self.outages:
            self.outages -= 1
            self.on_outage()
            return 503, {}
        if target in self.canned:
            return self.canned[target]
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        if match := re.fullmatch(r"/schemas/ids/(\d+)", url.path):
            found, code = self._by_id(int(match[1]), query.get("subject")), 40403
        elif match := re.fullmatch(r"/schemas/guids/([-0-9a-f]{36})", url.path):
            found, code = [schema for schema in self.schemas if str(schema.guid) == match[1]], 40403
        elif match := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+|latest)", url.path):
            found, code = self._by_subject(unquote(match[1]), match[2], query.get("deleted") == "true"), 40401
        else:
            found, code = [], 404
        return (200, found[0].to_json()) if found else (404, {"error_code": code, "message": "Not found"})

    def _by_id(self, number, subject):
        """Under the subject in any context, or else under any subject in the default one."""
        with_id = [schema for schema in self.schemas if schema.id == number]
        in_default = [schema for schema in with_id if schema.subject == schema.name]
        return [schema for schema in (*in_default, *with_id) if schema.name == subject] or in_default

    def _by_subject(self, subject, version, with_deleted):
        visible = [schema for schema in reversed(self.schemas) if with_deleted or not schema.deleted]
        return [
            schema for schema in visible if schema.subject == subject and version in ("latest", str(schema.version))
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Basic bWU6c2VjcmV0":
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        elif "schemaregistry.v1+json" not in self.headers["Accept"]:
            status, body = 406, {}
        else:
            status, body = self.server.answer(self.path)
        self.send_response(status)
        self.send_header("Location", "/schemas/ids/7")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
