"""A local Slack Web API that is as strict as Slack's documentation."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "xoxb-test-token"
WEBHOOK_PATH = "/services/T000/B000/hook-secret"

MAX_BLOCKS, MAX_SECTION, MAX_FIELDS, MAX_FIELD, MAX_HEADER, MAX_CONTEXT = 50, 3000, 10, 2000, 150, 10
MAX_BLOCKS_TOTAL, MAX_TEXT = 13_000, 4000


class MalformedPayloadError(Exception):
    pass


def _require(holds, error="invalid_blocks"):
    if not holds:
        raise MalformedPayloadError(error)


def _text_object(value, limit, kinds=("plain_text", "mrkdwn")):
    _require(isinstance(value, dict) and value.get("type") in kinds and 0 < len(value.get("text", "")) <= limit)
    _require(value.keys() <= {"type", "text", "emoji" if value["type"] == "plain_text" else "verbatim"})


def validate(payload):
    _require(payload.get("text"), "no_text")
    _require(len(payload["text"]) <= MAX_TEXT, "msg_too_long")
    blocks = payload.get("blocks", [])
    _require(len(blocks) <= MAX_BLOCKS)
    _require(len(json.dumps(blocks, ensure_ascii=False)) <= MAX_BLOCKS_TOTAL, "msg_blocks_too_long")
    for block in blocks:
        if block["type"] == "header":
            _text_object(block["text"], MAX_HEADER, ["plain_text"])
        elif block["type"] == "section":
            _require(block.keys() & {"text", "fields"} and len(block.get("fields", ())) <= MAX_FIELDS)
            for text, limit in [(block.get("text"), MAX_SECTION), *((f, MAX_FIELD) for f in block.get("fields", ()))]:
                if text is not None:
                    _text_object(text, limit)
        elif block["type"] == "context":
            _require(0 < len(block["elements"]) <= MAX_CONTEXT)
            for element in block["elements"]:
                _text_object(element, MAX_SECTION)
        else:
            _require(block["type"] == "divider")


@dataclass
class Message:
    channel: str
    ts: str
    payload: dict
    edits: list = field(default_factory=list)
    reactions: dict = field(default_factory=dict)

    @property
    def thread(self):
        return self.payload.get("thread_ts")

    @property
    def broadcast(self):
        return bool(self.payload.get("reply_broadcast"))

    @property
    def text(self):
        """All that was first posted."""
        return all_text_of(self.payload)

    @property
    def shown(self):
        return all_text_of(self.edits[-1] if self.edits else self.payload)


def all_text_of(payload):
    texts = [payload["text"]]
    for block in payload.get("blocks", ()):
        texts += [t["text"] for t in (block.get("text"), *block.get("fields", ()), *block.get("elements", ())) if t]
    return "\n".join(texts)


class SlackServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages, self.refused, self.calls = [], [], []
        self.down = False
        self.script = []  # for the next calls: an HTTP status, (429, seconds), "drop", "trickle" or a Slack error
        self.closed_channels = {}  # the error that each gives
        self.failing_methods = {}  # the error that each gives
        self.closing = threading.Event()
        self.scopes = ["chat:write", "chat:write.public", "reactions:read"]
        self.after_post = lambda: None
        self.lock = threading.Lock()
        self._ids = {}
        base = f"http://127.0.0.1:{self.server_port}"
        self.api_url, self.webhook_url = f"{base}/api/", base + WEBHOOK_PATH

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that was killed has hung up."""

    def next_failure(self):
        """How the next call fails, or None if it does not."""
        if self.script:
            return self.script.pop(0)
        return 503 if self.down else None

    def call(self, method, payload):
        if method == "auth.test":
            return {"team": "Example", "user": "contract-ops", "user_id": "U0BOT"}
        scope = "reactions:read" if method == "reactions.get" else "chat:write"
        if scope not in self.scopes:
            return {"ok": False, "error": "missing_scope", "needed": scope}
        if method in self.failing_methods:
            return {"ok": False, "error": self.failing_methods[method]}
        if method == "chat.postMessage":
            return self._post(payload)
        _require(method in ("chat.update", "reactions.get"), "unknown_method")
        _require(payload["channel"] in self._ids.values(), "channel_not_found")  # these take an id, never a name
        ts = payload.get("ts") or payload["timestamp"]
        found = [m for m in self.messages if m.ts == ts and self._ids[m.channel] == payload["channel"]]
        if not found:
            return {"ok": False, "error": "message_not_found"}
        if method == "reactions.get":
            reactions = [{"name": name, "users": users} for name, users in found[0].reactions.items()]
            return {"message": {"reactions": reactions} if reactions else {}}
        if error := self.closed_channels.get(found[0].channel):
            return {"ok": False, "error": "is_inactive" if error == "is_archived" else error}
        validate(payload)
        found[0].edits.append(payload)
        return {"channel": payload["channel"], "ts": ts}

    def _post(self, payload):
        _require(payload.get("channel"), "channel_not_found")
        name = {number: name for name, number in self._ids.items()}.get(payload["channel"], payload["channel"])
        if name in self.closed_channels:
            return {"ok": False, "error": self.closed_channels[name]}
        validate(payload)
        if "thread_ts" in payload:
            _require(any((m.channel, m.ts) == (name, payload["thread_ts"]) for m in self.messages), "thread_not_found")
        self.messages.append(Message(name, f"1700000000.{len(self.calls) * 100:06d}", payload))
        self.after_post()
        return {"channel": self._ids.setdefault(name, f"C{len(self._ids):08d}"), "ts": self.messages[-1].ts}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_json = self.headers.get("Content-Type", "").startswith("application/json")
        payload = json.loads(body) if is_json else dict(parse_qsl(body or url.query))
        with server.lock:
            server.calls.append(url.path.removeprefix("/api/"))
            failure = server.next_failure()
        if failure == "trickle":
            return self._trickle()
        with server.lock:
            try:
                self._answer(url.path, payload, failure)
            except MalformedPayloadError as error:
                server.refused.append((str(error), payload))
                self._send(200, json.dumps({"ok": False, "error": str(error)}))

    do_GET = do_POST

    def _trickle(self):
        """Never finish the answer, but never fall silent for long."""
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n")
        while not self.server.closing.wait(0.01):
            self.wfile.write(b" ")

    def _answer(self, path, payload, failure):
        if failure == "drop":
            return None
        if isinstance(failure, tuple):
            return self._send(429, json.dumps({"ok": False, "error": "ratelimited"}), {"Retry-After": failure[1]})
        if isinstance(failure, int):
            return self._send(failure, "<html>upstream error</html>")
        if path == WEBHOOK_PATH:
            _require(not payload.keys() & {"thread_ts", "channel"}, "invalid_payload")
            if failure:
                return self._send(404, failure)
            self.server.call("chat.postMessage", payload | {"channel": "webhook"})
            return self._send(200, "ok")
        if not path.startswith("/api/"):
            return self._send(404, "no_service")
        if not failure and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            failure = "invalid_auth"
        if failure:
            answer = {"ok": False, "error": failure}
        else:
            answer = {"ok": True} | self.server.call(path.removeprefix("/api/"), payload)
        return self._send(200, json.dumps(answer), {"x-oauth-scopes": ",".join(self.server.scopes)})

    def _send(self, status, body, headers=None):
        self.send_response(status)
        kind = "application/json" if body.startswith("{") else "text/html"
        for name, value in {"Content-Type": kind, "Content-Length": len(body.encode()), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())
