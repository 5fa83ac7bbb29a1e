"""Databricks, through its real connector and SDK, against a stand-in. Nothing here has met the service."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from contract_ops_tests.building import DAILY, DAY, MIDNIGHT, check, contract, failures, field, result
from contract_ops_tests.databricks_server import CLIENT_ID, CLIENT_SECRET, TOKEN, WAREHOUSE
from contract_ops_tests.engines.test_survey import survey
from contract_ops_tests.servers import free_port
from contract_ops_tests.sources.remote import source_error


def error_of(server, **entry):
    message = source_error(check(field("x"), servers=[{"server": "db", **server.entry, **entry}], id="shop.orders"))
    assert "hunter2" not in message
    return message


def test_a_session_has_the_time_limit_the_tag_and_utc(databricks, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_QUERY_TIMEOUT", "90")
    databricks.run = lambda statement: pa.table({"database": ["s"], "tableName": ["tt"]})
    assert "did you mean 'tt'" in error_of(databricks, host="127.0.0.1")
    (configuration,) = databricks.configurations
    assert (configuration["STATEMENT_TIMEOUT"], configuration["QUERY_TAGS"]) == ("90", "contract-ops:shop.orders")
    assert "SET TIME ZONE 'UTC'" in databricks.statements


def test_a_service_principal_or_a_profile_logs_in(databricks, monkeypatch):
    monkeypatch.delenv("DATABRICKS_TOKEN")
    monkeypatch.setenv("DATABRICKS_CLIENT_ID", CLIENT_ID)
    monkeypatch.setenv("DATABRICKS_CLIENT_SECRET", CLIENT_SECRET)
    assert "there is no table" in error_of(databricks)
    monkeypatch.setenv("DATABRICKS_CLIENT_SECRET", "hunter2-of-old")
    assert "the login for t on the server 'db' was refused" in error_of(databricks)
    for name in ("CLIENT_ID", "CLIENT_SECRET", "HOST", "WAREHOUSE_ID"):
        monkeypatch.delenv(f"DATABRICKS_{name}")
    Path("profiles").write_text(f"[DEFAULT]\nhost={databricks.host}\ntoken={TOKEN}\nwarehouse_id={WAREHOUSE}\n")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", "profiles")
    assert "there is no table" in error_of(databricks, host=databricks.host)


def test_a_login_is_not_sent_to_another_workspace(databricks):
    assert "for another workspace" in error_of(databricks, host=f"localhost:{free_port()}")


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("DATABRICKS_TOKEN", "hunter2-of-old", "was refused (.*); set DATABRICKS_TOKEN"),
        ("DATABRICKS_WAREHOUSE_ID", "", "set DATABRICKS_HTTP_PATH or DATABRICKS_WAREHOUSE_ID"),
        ("DATABRICKS_HTTP_PATH", "/sql/1.0/warehouses/other", "cannot be opened"),
    ],
)
def test_a_bad_setting_is_named(databricks, monkeypatch, variable, value, expected):
    monkeypatch.setenv(variable, value)
    message = error_of(databricks)
    assert all(part in message for part in expected.split(".*")), message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[INSUFFICIENT_PERMISSIONS] Insufficient privileges", "grant the monitor USE CATALOG"),
        ("[QUERY_EXECUTION_TIMEOUT_EXCEEDED] Query execution was cancelled", "ran out of time"),
        ("Invalid SessionHandle: SessionHandle [01]", "the connection was lost"),
    ],
)
def test_a_failed_statement_names_its_cause(databricks, text, expected):
    succeed = databricks.run

    def run(statement):
        if statement.startswith("SHOW"):
            raise RuntimeError(text)
        return succeed(statement)

    databricks.run = run
    assert expected in error_of(databricks)


@pytest.mark.xdist_group("spark")
def test_spark_hashes_and_sends_every_kind_of_value(databricks, spark):
    moment = datetime(1969, 12, 31, 23, 59, 59, 999998)
    later = moment.replace(microsecond=999999)
    pairs = {
        "wide": pa.array([Decimal(10**38 - 1), Decimal(10**38 - 2)], pa.decimal128(38, 0)),
        "naive": pa.array([moment, later]),
        "cased": pa.array(["a", "A"]),
        "items": pa.array([[1, None], [None, 1]]),
        "inner": pa.array([{"at": moment}, {"at": later}], pa.struct({"at": pa.timestamp("us", "UTC")})),
        "labels": pa.array([{"a": 1.0}, {"a": float("nan")}], pa.map_(pa.string(), pa.float64())),
    }
    count = len(pairs) + 1
    times = {"at": [(MIDNIGHT - day * DAY).replace(tzinfo=None) for day in range(1, count + 1)]}
    fields = [field("at", "timestamp"), field("wide", "number"), field("naive", "timestamp"), field("cased")]
    fields += [field("items", "array"), field("inner", "object"), {"name": "labels"}]
    options = {"servers": [{"server": "db", **databricks.entry}], "ours": {"window": DAILY}}
    digests = []
    for changes in (False, True):
        columns = {
            name: values.take([int(changes and row == position) for row in range(count)])
            for position, (name, values) in enumerate(pairs.items())
        }
        databricks.store({"t": pa.table(times | columns)}, spark)
        digests.append(survey(contract(*fields, **options)).windows)
    assert sum(digests[0][window] == digests[1][window] for window in digests[0]) == 1
    report = check(*fields, field("missing"), **options)
    assert (failures(report), result(report, "source").rows) == ({"missing.present": 1}, count)
