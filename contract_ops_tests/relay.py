"""An HTTP server in a thread, which stands before an emulator to see the requests and to give the service's errors."""

import gzip
import json
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ThreadServer(ThreadingHTTPServer):
    """A subclass has `answer(request, body)`, which gives a status and a content, or None to hang up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if answer:
            status, content = answer
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Relay(ThreadServer):
    """`overrides` has answers for the requests whose path or body holds some text. `edit` may change any other."""

    def __init__(self, target_port):
        super().__init__()
        self.target_port, self.overrides, self.requests = target_port, {}, []
        self.edit = lambda content: content

    def bodies(self, path):
        return [json.loads(body) for seen, body in self.requests if path in seen and body]

    def answer(self, request, body):
        text = (gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body).decode()
        self.requests.append((request.path, text))
        for sign, answer in self.overrides.items():
            if sign in request.path + text:
                return answer
        target = HTTPConnection("127.0.0.1", self.target_port)
        headers = {name: value for name, value in request.headers.items() if name.lower() != "accept-encoding"}
        target.request(request.command, request.path, body, headers)
        response = target.getresponse()
        return response.status, self.edit(response.read())
