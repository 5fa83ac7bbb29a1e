"""Trino, against a real server."""

from contextlib import closing

import jwt
import pyarrow as pa
import pytest

from contract_ops.common.errors import SourceError
from contract_ops.common.settings import load_settings
from contract_ops.sources.databases.connecting import database_of_url, open_session
from contract_ops.sources.databases.session import explain_errors
from contract_ops_tests.building import DAILY, check, failures, field, own, result
from contract_ops_tests.databases import on_databases
from contract_ops_tests.relay import Relay
from contract_ops_tests.servers import free_port
from contract_ops_tests.sources.remote import source_error

pytestmark = on_databases("trino")
X = field("x", "integer")


def create(database, select):
    database.execute(f"CREATE TABLE {database.table('t')} AS {select}")


def test_every_digit_of_a_time_or_a_decimal_counts(database):
    pairs = {
        "nano": ("TIMESTAMP '2026-01-01 00:00:00.00000000{}'", "timestamp"),
        "pico": ("TIMESTAMP '2026-01-01 00:00:00.00000000{}999 Asia/Kathmandu'", "timestamp"),
        "far": ("TIMESTAMP '9999-12-31 23:59:59.99999999{}'", "timestamp"),
        "zoned": ("TIMESTAMP '2026-01-01 05:45:00.00000000{} Asia/Kathmandu'", "timestamp"),
        "autumn": ("at_timezone(TIMESTAMP '2025-10-26 0{}:30:00 +01:00', 'Europe/Berlin')", "timestamp"),
        "clock": ("TIME '23:59:59.99999999{}'", "time"),
        "wide": (f"DECIMAL '{'9' * 37}{{}}'", "integer"),
        "id": ("UUID '12151fd2-7586-11e9-8f9e-2a86e4085a5{}'", "string"),
    }
    rows = [f"({', '.join(value.format(digit) for value, _ in pairs.values())})" for digit in (1, 2, 2)]
    create(database, f"SELECT * FROM (VALUES {', '.join(rows)}) v ({', '.join(pairs)})")
    fields = [field(name, logical, unique=True) for name, (_, logical) in pairs.items()]
    in_utc = own("condition", expression="zoned = TIMESTAMP '2026-01-01 00:00:00'")
    report = check(*fields, quality=[in_utc], servers=database.servers)
    assert failures(report) == {f"{name}.unique": 1 for name in pairs}


def test_nested_values_keep_their_types(database):
    row_type = 'ROW("Unit, ""price""" DECIMAL(38, 2), seen TIMESTAMP(6) WITH TIME ZONE, raw VARBINARY, day DATE)'
    row = f"CAST(ROW(DECIMAL '{'9' * 36}.99', TIMESTAMP '2026-01-01 01:00:00 +01:00', X'6162', NULL) AS {row_type})"
    others = "MAP(ARRAY[1], ARRAY[nan()]) m, JSON '{\"a\": -1}' j, ROW(1, 'a') pair, IPADDRESS '10.0.0.1' ip"
    create(database, f"SELECT TIMESTAMP '2026-03-01 12:00:00' \"at\", ARRAY[{row}, NULL] items, {others}")
    members = [
        field('Unit, "price"', "number", physicalType="decimal(38,2)", maximum=0),
        field("seen", "timestamp", minimum="2026-01-01T00:00:00Z", maximum="2026-01-01T00:00:00Z"),
        field("day", "date", required=True),
        field("raw", physicalType="binary", minLength=2, maxLength=2),
    ]
    fields = [
        field("at", "timestamp"),
        field("items", "array", items={"logicalType": "object", "properties": members}),
        field("j", "object", properties=[field("a", "integer", minimum=0)]),
        field("m", "map", map={"key": field(None, "integer"), "value": field(None, "number")}),
        field("pair", "object"),
        field("ip", enum=["10.0.0.1"]),
    ]
    quality = [own("condition", expression="isnan(m[1])")]
    report = check(*fields, quality=quality, servers=database.servers, ours={"window": DAILY})
    broken = {name.rpartition(".")[2] for name in failures(report)} - {"undeclared"}
    assert (broken, result(report, "condition").status) == ({"maximum", "required", "minimum"}, "pass")
    assert sum(name.endswith(("maximum", "minimum")) for name in failures(report)) == 2


def test_a_password_or_a_token_logs_in_over_tls(database, monkeypatch):
    server = database.server
    create(database, "SELECT 1 x")
    database.entry["port"] = server.tls_port
    monkeypatch.setenv("TRINO_USER", server.USER)
    monkeypatch.setenv("TRINO_PASSWORD", server.PASSWORD)
    assert "REQUESTS_CA_BUNDLE" in source_error(check(X, servers=database.servers))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(server.certificate))
    assert not failures(check(X, servers=database.servers))
    monkeypatch.setenv("TRINO_PASSWORD", "hunter2 of old")
    message = source_error(check(X, servers=database.servers))
    assert "the login for t on the server 'db' was refused" in message and "hunter2" not in message
    monkeypatch.setenv("TRINO_ACCESS_TOKEN", jwt.encode({"sub": server.USER}, server.TOKEN_KEY))
    assert not failures(check(X, servers=database.servers))
    database.entry |= {"host": "http://127.0.0.1", "port": server.port}
    assert "TLS/SSL is required" in source_error(check(X, servers=database.servers))


def test_queries_are_tagged_and_the_bytes_are_counted(database):
    database.store({"t": pa.table({"x": range(100)})})
    name = database.entry["schema"]
    assert "the server scanned " in result(check(X, servers=database.servers, id=name), "source").message
    tagged = f"SELECT DISTINCT source FROM system.runtime.queries WHERE query LIKE '/* contract-ops contract={name} %'"
    assert database.execute(tagged) == [["contract-ops"]]


def test_a_session_cannot_write_and_outlives_an_error(database):
    url = f"trino://monitor@127.0.0.1:{database.server.port}/memory/{database.entry['schema']}"
    trino = database_of_url(url, "c", load_settings())
    with open_session(trino, "t") as session:
        with pytest.raises(SourceError, match="read-only"), explain_errors(trino, "t", is_private=False):
            list(session.stream_rows("CREATE TABLE written AS SELECT 1 x"))
        with closing(session.stream_rows("SELECT 7")) as rows:
            assert list(rows) == [(7,)]


def test_each_error_names_its_cause(database, monkeypatch):
    def error(**entry):
        return source_error(check(X, servers=[database.servers[0] | entry]))

    database.execute(f"CREATE VIEW {database.table('t')} AS SELECT max(orderkey) x FROM tpch.sf1000.lineitem")
    assert "cannot be opened (" in error(schema="absent")
    assert "cannot be reached" in error(port=free_port())
    with Relay(database.server.port) as relay:
        relay.overrides["contract_ops_0"] = None
        assert "the connection was lost" in error(port=relay.port)
    monkeypatch.setenv("CONTRACT_OPS_QUERY_TIMEOUT", "2")
    assert "ran out of time" in error()
    monkeypatch.delenv("CONTRACT_OPS_QUERY_TIMEOUT")
    monkeypatch.setenv("TRINO_USER", "stranger")
    assert "access to t on the server 'db' was refused" in error()
