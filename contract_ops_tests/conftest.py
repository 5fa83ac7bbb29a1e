import ipaddress
import os
import socket
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from contract_ops.cli.app import main
from contract_ops_tests import OFFLINE_CLIENTS
from contract_ops_tests.building import json_lines
from contract_ops_tests.databases import DATABASES
from contract_ops_tests.databricks_server import DatabricksServer
from contract_ops_tests.servers import S3, Postgres, spark_cluster
from contract_ops_tests.slack_server import TOKEN, SlackServer
from contract_ops_tests.warehouses import BigQuery, MariaDB, Snowflake, Trino

# HYPOTHESIS_PROFILE=deep searches far longer, from a new seed each time.
_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=40, derandomize=True, **_QUIET)
settings.register_profile("deep", max_examples=1500, **_QUIET)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

_SETTINGS = ("CONTRACT_OPS_", "SLACK_", "DAGSTER_", "PG", "MYSQL_", "AWS_", "PYICEBERG_")
_SETTINGS += ("TRINO_", "SNOWFLAKE_", "PRIVATE_KEY_", "BIGQUERY_", "GOOGLE_", "CLOUDSDK_", "DATABRICKS_", "ARM_")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working folder, no settings from the machine, and no address but loopback."""
    isolate(monkeypatch, tmp_path)


def isolate(monkeypatch, folder):
    monkeypatch.chdir(folder)
    for name in list(os.environ):
        if (name.startswith(_SETTINGS) and name not in OFFLINE_CLIENTS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture
def slack(isolated, monkeypatch):
    with SlackServer() as server:
        monkeypatch.setenv("SLACK_BOT_TOKEN", TOKEN)
        monkeypatch.setenv("CONTRACT_OPS_SLACK_API_URL", server.api_url)
        yield server
    assert not server.refused, "Slack would have refused these as malformed"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def awkward_database(postgres):
    """Set up unlike DuckDB in every way that could change an answer."""
    postgres.execute("CREATE DATABASE history TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
    for setting in (
        "TimeZone = 'Pacific/Chatham'",
        "DateStyle = 'German'",
        "extra_float_digits = -3",
        "standard_conforming_strings = off",
        "default_transaction_isolation = 'repeatable read'",
    ):
        postgres.execute(f"ALTER DATABASE history SET {setting}")
    return "history"


@pytest.fixture
def postgres_store(postgres, awkward_database):
    """The URL of a store that does not exist yet."""
    postgres.execute("DROP SCHEMA IF EXISTS contract_ops CASCADE", awkward_database)
    return postgres.url(awkward_database).replace("@", ":hunter2@")


@pytest.fixture(params=["duckdb", "postgres"])
def store(request, isolated, monkeypatch):
    """Each kind of store in turn, which is also the default one."""
    location = "h.duckdb" if request.param == "duckdb" else request.getfixturevalue("postgres_store")
    monkeypatch.setenv("CONTRACT_OPS_STORE", location)
    return location


@pytest.fixture(scope="session")
def s3_server():
    with S3() as server:
        yield server


@pytest.fixture
def s3(s3_server, isolated, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def trino():
    with Trino() as server:
        yield server


@pytest.fixture(scope="session")
def snowflake_server():
    with Snowflake() as server:
        yield server


@pytest.fixture
def snowflake(snowflake_server, isolated, monkeypatch):
    for name, value in snowflake_server.variables.items():
        monkeypatch.setenv(name, value)
    return snowflake_server


@pytest.fixture(scope="session")
def bigquery_server():
    with BigQuery() as server:
        yield server


@pytest.fixture
def bigquery(bigquery_server, isolated, monkeypatch):
    for name, value in bigquery_server.variables.items():
        monkeypatch.setenv(name, value)
    return bigquery_server


@pytest.fixture
def database(request, isolated):
    """An empty database, for a test that is marked with `on_databases`."""
    return DATABASES[request.param](request)


@pytest.fixture
def databricks(isolated, tmp_path, monkeypatch):
    with DatabricksServer(tmp_path) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return json_lines(self.out)


@pytest.fixture
def cli(capsys):
    def invoke(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert "Traceback" not in err and "hunter2" not in out + err, err
        return Finished(stopped.value.code or 0, out, err)

    return invoke


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    with spark_cluster(tmp_path_factory.mktemp("spark")) as session:
        yield session
