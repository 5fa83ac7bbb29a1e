"""A directory bucket, as the S3 API reference describes it. No packaged server has one, so this one is a stand-in."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from contract_ops_tests.building import check, failures, field
from contract_ops_tests.servers import S3
from contract_ops_tests.sources.remote import servers

BUCKET = "lake--use1-az4--x-s3"
CONTENT = b"x\n-1\n"
KEYS = ["t/b2.csv", "t/deep/c.csv", "top.csv", "t/b1.csv", "t/a.csv.bak", "t/a.csv", "t2/d.csv"]  # in no order
SESSION = """<CreateSessionResult><Credentials><SessionToken>t</SessionToken><SecretAccessKey>s</SecretAccessKey>
<AccessKeyId>k</AccessKeyId><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"""


class DirectoryBucket(BaseHTTPRequestHandler):
    def do_GET(self):
        query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query, True).items()}
        if "session" in query:
            self.answer(200, SESSION.encode())
        elif "list-type" not in query:
            self.answer(206, CONTENT)
        elif query["prefix"] and not query["prefix"].endswith("/"):
            self.answer(400, b"<Error><Code>InvalidRequest</Code></Error>")
        else:
            self.answer(200, self.page(query).encode())

    def page(self, query):
        """One key for each page."""
        prefix, position = query["prefix"], int(query.get("continuation-token", 0))
        keys = [key for key in KEYS if key.startswith(prefix)]
        keys = [key for key in keys if "delimiter" not in query or "/" not in key.removeprefix(prefix)]
        details = f'<Size>{len(CONTENT)}</Size><ETag>"v"</ETag>'
        body = "".join(f"<Contents><Key>{key}</Key>{details}</Contents>" for key in keys[position : position + 1])
        if position + 1 < len(keys):
            body += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{position + 1}</NextContinuationToken>"
        return f"<ListBucketResult>{body}</ListBucketResult>"

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("ETag", '"v"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    for name, value in S3.CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    with ThreadingHTTPServer(("127.0.0.1", 0), DirectoryBucket) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("pattern", "files"), [("t/a.csv", 1), ("top.csv", 1), ("t", 4), ("t/b*.csv", 2), ("", 6)])
def test_a_key_a_folder_and_a_glob_are_found(endpoint, pattern, files):
    location = servers(type="s3", location=f"s3://{BUCKET}/{pattern}", format="csv", endpointUrl=endpoint)
    assert failures(check(field("x", "integer", minimum=0), servers=location)) == {"x.minimum": files}
