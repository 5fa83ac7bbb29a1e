"""Snowflake, through its real connector. fakesnow holds the data, and a relay gives the errors that it lacks."""

import json
from pathlib import Path

import jwt
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from contract_ops_tests.building import check, failures, field
from contract_ops_tests.databases import on_databases
from contract_ops_tests.relay import Relay
from contract_ops_tests.servers import free_port
from contract_ops_tests.sources.remote import source_error

pytestmark = on_databases("snowflake")
X = field("x", "integer")


@pytest.fixture
def relay(database):
    database.store({"t": pa.table({"x": [1]})})
    with Relay(database.server.port) as relay:
        database.entry["port"] = relay.port
        yield relay


def log_in(database, relay):
    assert check(X, servers=database.servers, id="shop.orders").status == "pass"
    return relay.bodies("login-request")[-1]["data"]


def refusal(code, message, state=None):
    return 200, {"success": False, "code": code, "message": message, "data": {"errorCode": code, "sqlState": state}}


def test_numbers_variants_and_upper_case_names(database):
    table = database.table("t")
    database.execute(
        f"CREATE TABLE {table} (n INT, wide NUMBER(37, 0), exact NUMBER(38, 10), f REAL, v VARIANT, a ARRAY)"
    )
    for digit in (1, 2):
        numbers = f"{digit}, {'9' * 36}{digit}, {'9' * 28}.000000000{digit}, 1.5"
        database.execute(f"""INSERT INTO {table} SELECT {numbers}, PARSE_JSON('{{"k": {digit}}}'), [{digit}]""")
    fields = [
        field("n", "integer", physicalType="BIGINT"),
        field("wide", "integer", physicalType="NUMBER(37,0)", unique=True),
        field("exact", "number", physicalType="NUMBER(38,9)", unique=True),
        field("f", "number", physicalType="REAL"),
        field("v", "object", properties=[field("k", "integer", maximum=1)]),
        field("a", "array", physicalType="ARRAY", minItems=2),
    ]
    assert set(failures(check(*fields, servers=database.servers))) == {
        "exact.physicalType",
        "v.k.maximum",
        "a.minItems",
    }


def test_a_session_has_the_time_limit_the_tag_and_no_limit_on_rows(database, relay, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_QUERY_TIMEOUT", "90")
    login = log_in(database, relay)
    parameters = {name: str(value) for name, value in login["SESSION_PARAMETERS"].items()}
    expected = {"QUERY_TAG": "contract-ops contract=shop.orders", "STATEMENT_TIMEOUT_IN_SECONDS": "90"}
    assert parameters.items() >= (expected | {"TIMEZONE": "UTC", "ROWS_PER_RESULTSET": "0"}).items()
    assert (login["LOGIN_NAME"], login["PASSWORD"]) == ("monitor", "hunter2")


@pytest.mark.parametrize("variable", ["SNOWFLAKE_PRIVATE_KEY_FILE", "SNOWFLAKE_PRIVATE_KEY_RAW"])
def test_a_key_pair_logs_in(database, relay, monkeypatch, variable):
    key, encryption = rsa.generate_private_key(65537, 2048), serialization.BestAvailableEncryption(b"hunter2")
    path = Path("key.p8").absolute()
    path.touch(0o600)
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption))
    monkeypatch.delenv("SNOWFLAKE_PASSWORD")
    monkeypatch.setenv(variable, str(path) if variable.endswith("FILE") else path.read_text())
    monkeypatch.setenv("PRIVATE_KEY_PASSPHRASE", "hunter2")
    assert jwt.decode(log_in(database, relay)["TOKEN"], key.public_key(), ["RS256"])["sub"] == "ACME.MONITOR"


def test_only_a_login_for_the_entrys_account_is_used(database, relay, monkeypatch):
    connections = '[default]\naccount="other"\nuser="a"\npassword="a"\n[work]\naccount="ACME"\nuser="b"\npassword="old"'
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS", connections)  # which the connector reads in place of the file
    monkeypatch.setenv("SNOWFLAKE_CONNECTIONS_WORK_PASSWORD", "newer")
    login = log_in(database, relay)
    assert (login["LOGIN_NAME"], login["PASSWORD"]) == ("b", "newer")
    monkeypatch.delenv("SNOWFLAKE_CONNECTIONS")
    monkeypatch.setenv("SNOWFLAKE_ACCOUNT", "other")
    relay.requests.clear()
    assert "add a connection for this account" in source_error(check(X, servers=database.servers))
    assert not relay.requests


def test_a_url_replaces_the_entrys_address(database, relay, monkeypatch):
    path = f"shop/{database.entry['schema']}?account=acme"
    monkeypatch.setenv("CONTRACT_OPS_DATABASE_URLS", json.dumps({"db": f"snowflake://127.0.0.1:{relay.port}/{path}"}))
    database.entry["port"] = free_port()
    assert log_in(database, relay)["LOGIN_NAME"] == "monitor"


@pytest.mark.parametrize(
    ("sign", "answer", "expected"),
    [
        ("login-request", refusal("390100", "Incorrect username or password was specified."), "the login for t"),
        ("login-request", refusal("390144", "JWT token is invalid."), "the login for t"),
        ("login-request", None, "cannot be reached"),
        ("contract_ops_0", refusal("000630", "Statement reached its timeout.", "57014"), "ran out of time"),
        ("contract_ops_0", refusal("000606", "No active warehouse selected.", "57P03"), "USAGE on them"),
        ("contract_ops_0", refusal("003001", "Insufficient privileges", "42501"), "access to t"),
        ("contract_ops_0", None, "the connection was lost"),
    ],
)
def test_each_error_names_its_cause(database, relay, sign, answer, expected):
    relay.overrides[sign] = answer
    message = source_error(check(field("x", "integer", classification="secret"), servers=database.servers))
    assert expected in message and "hunter2" not in message, message
