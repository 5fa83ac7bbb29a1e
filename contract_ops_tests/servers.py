"""Real servers on loopback, for the tests and the benchmarks."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar
from unittest import mock

from contract_ops_tests.building import ROOT, program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """A cluster of its own, which trusts the user `postgres`."""

    def __init__(self):
        self.programs = Path(program("pg_ctl", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="postgres-")), free_port()

    def __enter__(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--auth=trust", "--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -F"
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder}/server.log", "-o", options)

    def stop(self):
        """At once, as in a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return name

    def _run(self, name, *arguments):
        command = [self.programs / name, *arguments, "-D", self.folder]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


class S3:
    """A SeaweedFS of its own, which knows one pair of keys. For its first 15 s it holds up writes, but not reads."""

    KEY, SECRET, REGION = "test-key", "test-secret-of-the-store", "us-east-1"
    CREDENTIALS: ClassVar = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }

    def __init__(self):
        self.program = program("weed", ROOT / ".tools/seaweedfs/bin")
        self.folder, self.ports = Path(tempfile.mkdtemp(prefix="s3-")), {}
        for name in (f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")):
            self.ports[name] = next(port for port in iter(free_port, None) if port not in self.ports.values())
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.environment = {"AWS_ENDPOINT_URL": self.endpoint, **self.CREDENTIALS}

    def __enter__(self):
        import boto3
        from botocore.config import Config

        keys = [{"accessKey": self.KEY, "secretKey": self.SECRET}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        session = boto3.Session(self.KEY, self.SECRET, region_name=self.REGION)
        # It may refuse a write while it adds a volume.
        config = Config(retries={"mode": "standard", "total_max_attempts": 6}, proxies={})
        self.client = session.client("s3", endpoint_url=self.endpoint, config=config)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = self.ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "filer.localSocket": self.folder / "filer.sock",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": self.folder / "keys.json",
        }
        command = [self.program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 90
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"SeaweedFS did not start: {(self.folder / 'server.log').read_text()[-2000:]}")
            time.sleep(0.1)

    def stop(self):
        """At once, as in a crash."""
        self.process.kill()
        self.process.wait()
        for part in ("s3", "master", "volume", "filer"):  # it has no option to put these elsewhere
            Path(f"/tmp/seaweedfs-{part}-grpc-{self.ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def new_folder(self):
        """In one bucket for all, as each bucket takes volumes of its own."""
        return f"s3://lake/{uuid.uuid4().hex}"

    def put(self, url, content):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self.client.put_object(Bucket=bucket, Key=key, Body=content)

    def upload(self, local, url):
        """A folder's files, under the same names."""
        for path in Path(local).rglob("*"):
            if path.is_file():
                self.put(f"{url}/{path.relative_to(local)}", path.read_bytes())
        return url

    def _is_ready(self):
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            socket.create_connection(("127.0.0.1", self.ports["s3.port"])).close()
            if not self.client.list_buckets().get("Buckets"):
                self.client.create_bucket(Bucket="lake")
            if not self.client.list_objects_v2(Bucket="lake", Prefix="ready").get("Contents"):
                self.put("s3://lake/ready", b"ready")
            self.client.get_object(Bucket="lake", Key="ready")["Body"].read()
        except (OSError, BotoCoreError, ClientError):
            return False
        return True


@contextmanager
def spark_cluster(folder):
    """A master and two executors, each a process of its own."""
    program("java")
    import pyspark.sql

    variables = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    # Executors work in a folder under Spark's home, so that is a copy made of links.
    for name in ("bin", "jars", "python", "RELEASE"):
        (folder / name).symlink_to(Path(pyspark.__file__).with_name(name))
    variables |= {"SPARK_HOME": str(folder), "SPARK_SCALA_VERSION": "2.13"} | S3.CREDENTIALS
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2", "spark.log.level": "ERROR"}
    settings |= {"spark.master.rest.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    # A JVM that lives for a minute is better off without its optimising compiler.
    settings |= {f"spark.{role}.extraJavaOptions": "-XX:TieredStopAtLevel=1" for role in ("driver", "executor")}
    attempts_left = 400
    with mock.patch.dict(os.environ, variables):
        session = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    try:
        while session.sparkContext._jsc.sc().getExecutorMemoryStatus().size() < 3:  # the driver is one
            attempts_left -= 1
            assert attempts_left, "two executors did not start"
            time.sleep(0.5)
        yield session
    finally:
        session.stop()
