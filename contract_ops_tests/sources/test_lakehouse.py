import base64
import json
import string
import struct
import threading
from dataclasses import replace
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
import pytest

import contract_ops
from contract_ops_tests.building import DAY, HOUR, MIDNIGHT, check, contract, failures, field, parquet, result, text
from contract_ops_tests.sources import writing
from contract_ops_tests.sources.remote import SINCE_MIDNIGHT, opened, servers, source_error, values

X = field("x", "integer", minimum=0)
ROWS = {"t": pa.table({"x": [1, -1]})}
WRITERS = {"delta": writing.delta, "iceberg": lambda tables: writing.iceberg(tables, writing.iceberg_catalog())}


@pytest.mark.parametrize("kind", [pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.date32()], ids=str)
@pytest.mark.parametrize("form", WRITERS)
def test_only_the_wanted_rows_and_columns_are_kept(form, kind):
    times = pa.array([MIDNIGHT - 3 * DAY, MIDNIGHT - DAY, MIDNIGHT - 2 * DAY, MIDNIGHT, None]).cast(kind)
    rows = pa.table({'At "x".y': times, "x": [1, 2, 3, 4, 5], "y": [{"a": [1]}] * 5})
    loaded = contract(X, servers=servers(**WRITERS[form]({"t": rows})))
    selection = replace(SINCE_MIDNIGHT, columns=frozenset("x"), time_column='at "x".y')
    with opened(loaded, selection=selection) as source:
        assert (source.skipped_rows, values(source, "x"), values(source, "y")) == (2, [None, "4", "5"], [None] * 3)
        assert [at[:10] for at in values(source, 'At "x".y')[1:]] == ["2026-03-01", "2026-03-02"]
    with opened(
        loaded, selection=replace(selection, start=MIDNIGHT - HOUR, early_row_columns=frozenset("y"))
    ) as source:
        assert (source.skipped_rows, values(source, "x")) == (0, [None, None, None, "4", "5"])
        assert values(source, "y") == [None, None, *["{'a': [1]}"] * 3]


@pytest.mark.parametrize("kind", [pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.date32()], ids=str)
@pytest.mark.parametrize("form", WRITERS)
def test_a_row_with_a_placeholder_for_its_time_is_kept_whole(form, kind):
    times = pa.array([datetime(1, 1, 1, tzinfo=UTC), MIDNIGHT - 2 * DAY, MIDNIGHT - DAY]).cast(kind)
    loaded = contract(X, servers=servers(**WRITERS[form]({"t": pa.table({"at": times, "x": [1, 2, 3]})})))
    with opened(loaded, selection=SINCE_MIDNIGHT) as source:
        assert (source.skipped_rows, values(source, "x")) == (1, [None, "1"])


def versions(loaded):
    with opened(loaded) as source:
        return source.versions


def test_rows_deleted_from_a_delta_table_are_gone_however_it_is_named(cli):
    from deltalake import DeltaTable

    rows = pa.table({"x": [1, -1, 2], "day": [date(2026, 3, 1)] * 3})
    loaded = contract(X, field("day", "date"), servers=servers(**writing.delta({"t": rows}, partition_by=["day"])))
    before = versions(loaded)
    assert failures(contract_ops.check(loaded)) == {"x.minimum": 1} and versions(loaded) == before
    DeltaTable("delta/t").delete("x < 0")
    assert versions(loaded) != before
    assert contract_ops.check(loaded).status == contract_ops.check(loaded, "delta/t").status == "pass"
    assert "format: delta" in source_error(check(X, path="delta/t"))
    assert "format: delta" in cli("infer", "delta/t").out


def test_deletion_vectors_and_column_mapping_are_applied():
    from pyroaring import BitMap

    parquet("t/part.parquet", **{"col-1": [1, -1, -2, 3]})
    vector = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([1]).serialize()
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    schema = {"type": "struct", "fields": [{"name": "x", "type": "long", "nullable": True, "metadata": mapping}]}
    features = ["columnMapping", "deletionVectors"]
    actions = {
        "protocol": {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        },
        "metaData": {
            "id": "t",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(schema),
            "partitionColumns": [],
            "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"},
        },
        "add": {
            "path": "part.parquet",
            "partitionValues": {},
            "size": Path("t/part.parquet").stat().st_size,
            "modificationTime": 0,
            "dataChange": True,
            "stats": json.dumps({"numRecords": 4}),
            "deletionVector": {
                "storageType": "i",
                "pathOrInlineDv": z85(vector),
                "sizeInBytes": len(vector),
                "cardinality": 1,
            },
        },
    }
    text(f"t/_delta_log/{0:020}.json", "\n".join(json.dumps({kind: action}) for kind, action in actions.items()))
    report = check(X, servers=servers(type="local", path="t", format="delta"))
    assert (failures(report), result(report, "source").rows) == ({"x.minimum": 1}, 3)


def z85(content):
    """Delta's spelling of bytes: base 85, in another alphabet."""
    digits = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    usual = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
    return base64.b85encode(content, pad=True).decode().translate(str.maketrans(usual, digits))


@pytest.mark.parametrize("form", WRITERS)
def test_a_table_that_is_absent_or_lacks_a_file_is_an_error(form):
    entry = servers(**WRITERS[form](ROWS))
    assert "there is no table" in source_error(check(X, table={"name": "absent"}, servers=entry))
    next(Path().rglob("*.parquet")).unlink()
    assert "cannot be read" in source_error(check(X, servers=entry))


@pytest.mark.parametrize("form", WRITERS)
def test_a_table_with_no_rows_has_its_columns(form):
    report = check(X, servers=servers(**WRITERS[form]({"t": ROWS["t"].slice(0, 0)})))
    assert (report.status, result(report, "source").rows) == ("pass", 0)


def test_an_iceberg_table_is_read_at_its_snapshot_and_with_its_present_names():
    catalog = writing.iceberg_catalog()
    loaded = contract(X, servers=servers(**writing.iceberg({"t": pa.table({"old": [1, -1, -2]})}, catalog)))
    seen, table = [versions(loaded)], catalog.load_table("shop.t")
    with table.update_schema() as update:
        update.rename_column("old", "x")
    seen.append(versions(loaded))
    assert failures(contract_ops.check(loaded)) == {"x.minimum": 2}
    table.delete("x = -2")
    assert versions(loaded) not in seen and seen[0] != seen[1]
    assert failures(contract_ops.check(loaded)) == {"x.minimum": 1}
    by_file = servers(type="local", path=table.metadata_location, format="iceberg")
    assert failures(check(X, servers=by_file)) == {"x.minimum": 1}
    assert "version-hint" in source_error(
        check(X, servers=servers(type="local", path=table.location(), format="iceberg"))
    )


@pytest.fixture
def rest_catalog():
    """Serves one table to one token, after the statuses in `errors`."""
    catalog = writing.iceberg_catalog()
    writing.iceberg(ROWS, catalog)
    location = catalog.load_table("shop.t").metadata_location
    table = {"metadata-location": location, "metadata": json.loads(Path(location.removeprefix("file://")).read_text())}
    answers = {"/v1/config": {"defaults": {}, "overrides": {}}, "/v1/namespaces/shop/tables/t": table}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, known = answers.get(self.path.partition("?")[0]), self.headers["Authorization"] == "Bearer sesame"
            status = server.errors.pop() if server.errors else 401 if not known else 200 if body else 404
            self.send_response(status)
            self.end_headers()
            error = {"error": {"message": self.responses[status][0], "type": "Exception", "code": status}}
            self.wfile.write(json.dumps(body if status == 200 else error).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.errors, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_rest_catalog_takes_its_token_from_pyicebergs_configuration(rest_catalog, monkeypatch):
    entry = servers(type="iceberg", catalog="lake", catalogUrl=rest_catalog.url, namespace="shop")
    assert "was refused" in source_error(check(X, servers=entry))
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__TOKEN", "sesame")
    rest_catalog.errors = [503]
    assert failures(check(X, servers=entry)) == {"x.minimum": 1}
    assert "there is no table shop.absent" in source_error(check(X, table={"name": "absent"}, servers=entry))
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", rest_catalog.url + "/another")
    assert "another 'catalogUrl'" in source_error(check(X, servers=entry))


@pytest.mark.xdist_group("s3")
def test_tables_in_a_bucket_are_found_without_a_catalog(s3):
    writing.delta(ROWS)
    url, catalog = s3.upload("delta", s3.new_folder()), writing.iceberg_catalog(s3)
    assert failures(check(X, data=f"{url}/t")) == {"x.minimum": 1}
    assert "format: delta" in source_error(check(X, servers=servers(type="s3", location=f"{url}/t", format="parquet")))
    assert "no Delta table" in source_error(check(X, servers=servers(type="s3", location=f"{url}/u", format="delta")))
    writing.iceberg(ROWS, catalog)
    location = catalog.load_table("shop.t").metadata_location
    assert failures(check(X, servers=servers(type="s3", location=location, format="iceberg"))) == {"x.minimum": 1}
