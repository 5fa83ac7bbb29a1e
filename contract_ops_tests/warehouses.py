"""Database servers and warehouse emulators on loopback, for the tests and the benchmarks."""

import base64
import getpass
import hashlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from contract_ops_tests.building import ROOT, program
from contract_ops_tests.servers import free_port


def new_name():
    return f"test_{uuid.uuid4().hex}"


def write_certificate(path):
    """A key and its self-signed certificate for 127.0.0.1, in one file."""
    key, certificate = path.with_suffix(".key"), path.with_suffix(".crt")
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request], check=True, capture_output=True)
    path.write_text(key.read_text() + certificate.read_text())
    return certificate


class Server:
    """A process with a folder and a port of its own. A subclass has `command`, and `is_ready` for the wait."""

    environment = None

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-")), free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """Write what the server needs in its folder before its first start."""

    def start(self):
        log = self.folder / "server.log"
        with log.open("a") as output:
            options = {"cwd": self.folder, "env": self.environment, "stdout": output, "stderr": output}
            self.process = subprocess.Popen(self.command(), **options)
        deadline = time.monotonic() + 180
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{type(self).__name__} did not start: {log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self):
        """At once, as in a crash."""
        self.process.kill()
        self.process.wait()


class MariaDB(Server):
    """Its user `root` has no password. The default collation ignores case and trailing spaces, as in most set-ups."""

    def __init__(self):
        self.daemon, self.installer = program("mariadbd", "/usr/sbin"), program("mariadb-install-db")

    def prepare(self):
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([self.installer, *self._options(), *options], check=True, stdout=subprocess.DEVNULL)

    def command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        text = ["--character-set-server=utf8mb4", "--collation-server=utf8mb4_general_ci"]
        return [self.daemon, *self._options(), *address, *text, f"--user={getpass.getuser()}"]

    def is_ready(self):
        import pymysql

        try:
            return self.execute("SELECT 1")
        except pymysql.OperationalError:
            return False

    def url(self, database=""):
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        import pymysql

        return pymysql.connect(host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True)

    def execute(self, statement, database=None):
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def new_database(self):
        name = new_name()
        self.execute(f"CREATE DATABASE {name}")
        return name

    def _options(self):
        quick = ["--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0", "--skip-name-resolve"]
        return ["--no-defaults", f"--datadir={self.folder}/data", *quick]


class Trino(Server):
    """One node, whose catalog `memory` holds the tables and whose catalog `tpch` makes up large ones.

    `port` speaks HTTP and trusts any user's name. `tls_port` asks for PASSWORD or a token that TOKEN_KEY signed.
    The user `stranger` may see the tables, but not read them.
    """

    USER, PASSWORD, TOKEN_KEY = "monitor", "hunter2 of Trino", b"a key of 32 bytes or more, for tests"

    def __init__(self):
        self.prefix = Path(program("trino-server", ROOT / ".tools/trino/bin")).parent.parent
        self.home = self.prefix / "opt/trino-server"

    def prepare(self):
        self.tls_port = next(port for port in iter(free_port, None) if port != self.port)
        for name in ("plugin", "etc/catalog"):
            (self.folder / name).mkdir(parents=True)
        for name in ("memory", "tpch", "password-authenticators"):
            (self.folder / "plugin" / name).symlink_to(self.home / "plugin" / name)
        self.certificate = write_certificate(self.folder / "etc/tls.pem")
        digest = hashlib.pbkdf2_hmac("sha1", self.PASSWORD.encode(), b"salt", 1000)
        grants = [{"user": "stranger", "privileges": ["INSERT"]}, {"privileges": _ALL_PRIVILEGES}]
        files = {
            "hosts": f"127.0.0.1 localhost {socket.gethostname()}",  # so that Java never asks a name server
            "passwords": f"{self.USER}:1000:{b'salt'.hex()}:{digest.hex()}",
            "token.key": base64.b64encode(self.TOKEN_KEY).decode(),
            "rules.json": json.dumps({"tables": grants}),
            "access-control.properties": "access-control.name=file\nsecurity.config-file=etc/rules.json",
            "password-authenticator.properties": "password-authenticator.name=file\nfile.password-file=etc/passwords",
            "catalog/memory.properties": "connector.name=memory",
            "catalog/tpch.properties": "connector.name=tpch",
            "config.properties": _TRINO_SETTINGS.format(port=self.port, tls_port=self.tls_port),
        }
        for name, content in files.items():
            (self.folder / "etc" / name).write_text(content)

    def command(self):
        small = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseG1GC", "-XX:-UsePerfData"]
        properties = ["config=etc/config.properties", "jdk.net.hosts.file=etc/hosts", "java.net.preferIPv4Stack=true"]
        properties += ["jdk.attach.allowAttachSelf=true", "user.timezone=Pacific/Chatham", "file.encoding=UTF-8"]
        options = [*small, *(f"-D{setting}" for setting in properties), "-cp", f"{self.home}/lib/*"]
        return [self.prefix / "bin/java", *options, "io.trino.server.TrinoServer"]

    def is_ready(self):
        from trino.exceptions import Error

        if "SERVER STARTED" not in (self.folder / "server.log").read_text():
            return False
        try:
            return self.execute("SELECT count(*) FROM tpch.tiny.region")
        except Error:  # the node has not announced itself yet
            return False

    def execute(self, statement):
        from trino.dbapi import connect

        with connect("127.0.0.1", self.port, user="owner", catalog="memory", timezone="UTC") as connection:
            return connection.cursor().execute(statement).fetchall()

    def new_schema(self):
        """The server entry of an empty schema."""
        name = new_name()
        self.execute(f"CREATE SCHEMA {name}")
        return {"type": "trino", "host": "127.0.0.1", "port": self.port, "catalog": "memory", "schema": name}


_ALL_PRIVILEGES = ["SELECT", "INSERT", "DELETE", "UPDATE", "OWNERSHIP", "GRANT_SELECT"]
_TRINO_SETTINGS = """
node.environment=test
node.bind-ip=127.0.0.1
node.internal-address=127.0.0.1
plugin.dir=plugin
discovery.uri=http://127.0.0.1:{port}
internal-communication.shared-secret=of-one-node
http-server.log.enabled=false
http-server.http.port={port}
http-server.https.enabled=true
http-server.https.port={tls_port}
http-server.https.keystore.path=etc/tls.pem
http-server.authentication.type=PASSWORD,JWT
http-server.authentication.jwt.key-file=etc/token.key
http-server.authentication.allow-insecure-over-http=true
web-ui.enabled=false
task.concurrency=1
"""


class Emulator(Server):
    """A program in a Python environment of its own, under .tools."""

    def __init__(self):
        self.python = Path(program(self.NAME, ROOT / ".tools" / self.NAME / "bin")).with_name("python")

    def prepare(self):
        self.environment = {"HOME": str(self.folder), "TMPDIR": str(self.folder), "PATH": os.defpath}

    def command(self):
        return [self.python, "-P", Path(__file__).with_name("emulate.py"), self.NAME, str(self.port)]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Snowflake(Emulator):
    """fakesnow, which accepts any login."""

    NAME = "fakesnow"

    @property
    def variables(self):
        return {"SNOWFLAKE_USER": "monitor", "SNOWFLAKE_PASSWORD": "hunter2", "SNOWFLAKE_PROTOCOL": "http"}

    def execute(self, statement):
        from snowflake.connector import connect

        address = {"host": "127.0.0.1", "port": self.port, "protocol": "http", "account": "acme", "database": "SHOP"}
        options = {"session_parameters": {"CLIENT_TELEMETRY_ENABLED": False}, "retry_max_attempts": 1}
        options["enable_server_session_keep_alive_auto_detection"] = False
        with connect(**address, user="owner", password="any", **options) as connection:
            return connection.cursor().execute(statement).fetchall()

    def new_schema(self):
        """The server entry of an empty schema."""
        name = new_name()
        self.execute(f"CREATE SCHEMA shop.{name}")
        address = {"account": "acme", "host": "127.0.0.1", "port": self.port}
        return {"type": "snowflake", **address, "database": "shop", "schema": name}


class BigQuery(Emulator):
    """bqemulator, which asks for no login."""

    NAME, PROJECT = "bqemulator", "test-project"

    def prepare(self):
        super().prepare()
        self.grpc_port = next(port for port in iter(free_port, None) if port != self.port)

    def command(self):
        return [*super().command(), str(self.grpc_port)]

    @property
    def variables(self):
        return {"BIGQUERY_EMULATOR_HOST": f"http://127.0.0.1:{self.port}"}

    @property
    def client(self):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.bigquery import Client

        endpoint = {"api_endpoint": f"http://127.0.0.1:{self.port}"}
        return Client(self.PROJECT, AnonymousCredentials(), client_options=endpoint)

    def execute(self, statement):
        return [tuple(row) for row in self.client.query(statement, job_retry=None, retry=None).result(retry=None)]

    def new_schema(self):
        """The server entry of an empty dataset."""
        name = new_name()
        self.client.create_dataset(name)
        return {"type": "bigquery", "project": self.PROJECT, "dataset": name}
