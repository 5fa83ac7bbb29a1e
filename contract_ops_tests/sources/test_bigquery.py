"""BigQuery, through its real client. bqemulator holds the data, and a relay gives the errors that it lacks."""

import grpc
import pyarrow as pa
import pytest

from contract_ops_tests.building import check, failures, field, result
from contract_ops_tests.databases import on_databases
from contract_ops_tests.relay import Relay
from contract_ops_tests.sources.remote import source_error

pytestmark = on_databases("bigquery")
X = field("x", "integer", minimum=0)


@pytest.fixture
def relay(database, monkeypatch):
    database.store({"t": pa.table({"x": [1, -1]})})
    with Relay(database.server.port) as relay:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{relay.port}")
        yield relay


def refusal(status, reason, message):
    return status, {"error": {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}}


def test_nested_values_json_and_wide_numbers(database, relay):
    from google.cloud.bigquery import SchemaField, Table

    line = SchemaField("lines", "RECORD", "REPEATED", fields=[SchemaField("n", "INT64"), SchemaField("day", "DATE")])
    schema = [SchemaField("mixed", "INT64"), SchemaField("big", "NUMERIC"), SchemaField("j", "JSON"), line]
    database.server.client.create_table(
        Table(f"{database.entry['project']}.{database.entry['dataset']}.Mixed", schema), retry=None
    )
    relay.edit = lambda content: content.replace(b'"NUMERIC"', b'"BIGNUMERIC"')  # which the emulator cannot store
    for digit in (1, 2):
        values = (
            f"""NUMERIC '{"9" * 25}{digit}', JSON '{{"k": {digit}}}', [STRUCT({digit} AS n, CURRENT_DATE() AS day)]"""
        )
        database.execute(f"INSERT INTO {database.table('Mixed')} SELECT {digit}, {values}")
    fields = [
        field("mixed", "integer", physicalType="INTEGER", maximum=1),
        field("big", "number", unique=True),
        field("j", "object", properties=[field("k", "integer", maximum=1)]),
        field("lines", "array", items={"properties": [field("n", "integer", maximum=1), field("day", "date")]}),
    ]
    report = check(*fields, servers=database.servers, table={"physicalName": "mixed"})
    assert [name.split(".")[0] for name in failures(report)] == ["mixed", "j", "lines[]"]


def test_each_job_has_the_label_the_time_limit_and_what_is_left_of_the_bytes(database, relay, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_QUERY_TIMEOUT", "90")
    monkeypatch.setenv("CONTRACT_OPS_MAX_BYTES_BILLED", "3000")
    billed = b'"totalBytesProcessed":"1500","totalBytesBilled":"2000"'
    relay.edit = lambda content: content.replace(b'"totalBytesProcessed":"0"', billed)
    others = {name: pa.table({"x": [1]}) for name in ("u", "v")}
    tables = [{"name": name, "properties": [X]} for name in others]
    report = check(X, servers=database.store(others).servers, tables=tables, id="urn:Shop." + "o" * 70)
    assert "the server scanned 1.5 kB" in result(report, "source", "t").message
    jobs = [job["configuration"] for job in relay.bodies("/jobs")]
    assert [job["query"]["maximumBytesBilled"] for job in jobs] == ["3000", "1000", "1"]
    assert (jobs[0]["labels"], jobs[0]["jobTimeoutMs"]) == ({"contract-ops": "urn_shop_" + "o" * 54}, "90000")


@pytest.mark.parametrize("is_allowed", [True, False])
def test_rows_come_from_the_storage_api_if_the_login_may_use_it(database, relay, monkeypatch, is_allowed):
    from google.api_core.exceptions import PermissionDenied
    from google.cloud.bigquery_storage import BigQueryReadClient
    from google.cloud.bigquery_storage_v1.services.big_query_read.transports import BigQueryReadGrpcTransport

    class Storage(BigQueryReadClient):
        def create_read_session(self, *arguments, **options):
            if not is_allowed:
                raise PermissionDenied("the user does not have 'bigquery.readsessions.create' permission")
            # The emulator cannot stream a query's result, but the table has the same rows.
            options["read_session"].table = "projects/{project}/datasets/{dataset}/tables/t".format(**database.entry)
            return super().create_read_session(*arguments, **options)

    def open_storage_client(client):
        channel = grpc.insecure_channel(f"127.0.0.1:{database.server.grpc_port}")
        return Storage(transport=BigQueryReadGrpcTransport(channel=channel))

    monkeypatch.setattr("contract_ops.sources.databases.bigquery.open_storage_client", open_storage_client)
    monkeypatch.setattr("google.cloud.bigquery.table.RowIterator._is_almost_completely_cached", lambda _: False)
    database.store({"t": pa.table({"x": [1, -1, -2]})})
    assert failures(check(X, servers=database.servers)) == {"x.minimum": 2}


def test_without_credentials_the_error_names_them(database, monkeypatch):
    monkeypatch.delenv("BIGQUERY_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")
    assert "was not found.); set GOOGLE_APPLICATION" in source_error(check(X, servers=database.servers))


OVER_THE_LIMIT = "Query exceeded limit for bytes billed: 500. 10485760 or higher required."


@pytest.mark.parametrize(
    ("sign", "answer", "expected"),
    [
        ("/tables", refusal(401, "authError", "Invalid Credentials"), "the login for t"),
        ("/tables", refusal(404, "notFound", "Not found: Dataset"), "check the server's 'project' and 'dataset'"),
        ("/tables", None, "cannot be reached"),
        ("/jobs", refusal(403, "accessDenied", "Access Denied: Project"), "BigQuery Job User"),
        (
            "/jobs",
            refusal(500, "bytesBilledLimitExceeded", OVER_THE_LIMIT),
            "required.); raise the setting max_bytes_b",
        ),
        ("/jobs", refusal(499, "stopped", "Job execution was cancelled: Job timed out after 1s"), "ran out of time"),
        ("/queries/", None, "the connection was lost"),
    ],
)
def test_each_error_names_its_cause(database, relay, sign, answer, expected):
    relay.overrides[sign] = answer
    message = source_error(check(field("x", "integer", classification="secret"), servers=database.servers))
    assert expected in message, message
