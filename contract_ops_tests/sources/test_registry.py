"""What every source shares: listings, versions, pruning, retries, credentials, extras and plug-ins."""

import os
import pickle
import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from contract_ops.common.errors import SourceError
from contract_ops.governance.lint import lint
from contract_ops.sources import retry
from contract_ops.sources.registry import raise_if_changed
from contract_ops_tests.building import (
    DAILY,
    DAY,
    MIDNIGHT,
    ROOT,
    check,
    contract,
    failures,
    field,
    parquet,
    text,
    write_contract,
)
from contract_ops_tests.sources.remote import SINCE_MIDNIGHT, listed, opened, servers, source_error, values
from contract_ops_tests.sources.writing import install

X, AT = field("x", "integer", minimum=0), field("at", "date")
DATABASE = {"type": "postgres", "host": "127.0.0.1", "port": 1, "database": "d", "schema": "s"}
BUCKET = {"type": "s3", "location": "s3://lake/t", "endpointUrl": "http://127.0.0.1:1"}
CATALOG = {"type": "iceberg", "catalog": "lake", "catalogUrl": "sqlite:///absent.db"}
EXTRAS = {"s3": "botocore", "postgres": "adbc_driver_manager", "delta": "deltalake", "iceberg": "pyiceberg"}


def test_only_the_files_of_a_listing_are_read():
    for n in range(3):
        parquet(f"lake/{n}.parquet", x=[n])
    loaded = contract(X, path="lake")
    listing = pickle.loads(pickle.dumps(listed(loaded)))
    assert [file.size for file in listing.files] == [path.stat().st_size for path in sorted(Path("lake").iterdir())]
    with opened(loaded, listing=replace(listing, files=listing.files[1:])) as source:
        assert values(source, "x") == ["1", "2"]
    database = contract(X, servers=servers(**DATABASE))
    assert listed(database) is None


def test_a_file_rewritten_with_its_old_size_and_time_has_changed():
    loaded, before = contract(X, path=text("t.csv", "x\n1\n")), Path("t.csv").stat()
    with opened(loaded) as source:
        raise_if_changed(source)
        text("t.csv", "x\n2\n")
        os.utime("t.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(retry.SourceChangedError, match=r"t\.csv changed"):
            raise_if_changed(source)
        with opened(loaded) as again:
            assert again.versions["t.csv"] != source.versions["t.csv"]
            Path("t.csv").unlink()
            with pytest.raises(retry.SourceChangedError, match=r"t\.csv changed"):
                raise_if_changed(again)


@pytest.mark.parametrize(
    ("folders", "content", "read"),
    [
        ("at=2026-02-01 at=2026-02-02 at=2026-02-03 at=2026-03-02", "x\n{}\n", "23"),
        ("at=2026-02-01 at=2026-02-02 at=2026-02-30 at=01.02.2026 at=NULL", "x\n{}\n", "1234"),
        ("day=2026-02-01 day=2026-02-02", "x,at\n{},2026-03-02\n", "01"),
        ("at=2026-02-01 at=2026-02-02", "x,at\n{},2026-03-02\n", "01"),
    ],
    ids=["all but the latest", "no ISO date", "another key", "the file's own column"],
)
def test_early_partitions_are_left_out_only_where_the_folder_dates_the_rows(folders, content, read):
    for n, folder in enumerate(folders.split()):
        text(f"lake/{folder}/a.csv", content.format(n))
    loaded = contract(AT, X, path="lake/*/a.csv")
    with opened(loaded, selection=SINCE_MIDNIGHT) as source:
        assert values(source, "x") == list(read)
        assert ("earlier partitions not read" in source.origin) == (len(read) < len(folders.split()))
    with opened(loaded, selection=replace(SINCE_MIDNIGHT, early_row_columns=frozenset("x"))) as source:
        assert len(values(source, "x")) == len(folders.split())


def test_the_latest_early_row_is_read_though_its_partition_is_not_the_latest():
    text("lake/at=2026-02-01/a.csv", "x\n1\n")
    text("lake/at=2026-02-02/a.csv", "x\n")
    with opened(contract(AT, X, path="lake/*/a.csv"), selection=SINCE_MIDNIGHT) as source:
        assert values(source, "at") == ["2026-02-01"]


def test_retries_back_off_until_the_time_limit(monkeypatch):
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses))
    monkeypatch.setattr("tenacity.time", clock)
    monkeypatch.setattr("tenacity.nap.time", clock)

    def attempt():
        raise retry.TransientSourceError("it is down")

    with pytest.raises(SourceError, match=r"it is down \(gave up after") as raised:
        retry.with_retry(attempt, 30)
    assert not isinstance(raised.value, retry.TransientSourceError)
    assert sum(pauses) == pytest.approx(30) and pauses[:6] == sorted(pauses[:6]) and max(pauses) <= 8


@pytest.mark.parametrize(
    "entry",
    [
        DATABASE | {"password": "hunter2"},
        DATABASE | {"host": "me:hunter2@127.0.0.1"},
        BUCKET | {"secretAccessKey": "hunter2"},
        BUCKET | {"location": "s3://me:hunter2@lake/t"},
        BUCKET | {"endpointUrl": "http://me:hunter2@127.0.0.1:1"},
        CATALOG | {"catalogUrl": "http://127.0.0.1:1/?token=hunter2"},
    ],
)
def test_a_credential_in_a_contract_is_refused_and_not_repeated(entry):
    for message in source_error(check(X, servers=servers(**entry))), str(lint(contract(X, servers=servers(**entry)))):
        assert "holds a credential" in message and "hunter2" not in message


def test_an_s3_server_cannot_name_a_local_path():
    assert "begin its 'location' with s3://" in source_error(
        check(X, servers=servers(type="s3", location=parquet(x=[1])))
    )


def test_the_base_install_neither_needs_nor_imports_an_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    locked = {package["name"]: package for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]}
    needed = ["contract-ops"]
    for name in needed:
        needed += {package["name"] for package in locked[name].get("dependencies", ())} - set(needed)
    optional = [requirement for extra in (*EXTRAS, "spark") for requirement in project["optional-dependencies"][extra]]
    assert not {re.split("[^a-z0-9-]", requirement)[0] for requirement in optional} & set(needed)

    entries = [{"type": "local", "path": parquet(x=[1]), "format": "parquet"}, BUCKET, DATABASE]
    entries += [{"type": "local", "path": "t", "format": "delta"}, CATALOG]
    paths = [str(write_contract(X, file=f"{n}.yaml", servers=servers(**entry))) for n, entry in enumerate(entries)]
    absent = [*EXTRAS.values(), "boto3", "adbc_driver_postgresql", "psycopg", "pyspark"]
    script = f"""import sys; sys.modules.update(dict.fromkeys({absent})); import contract_ops, contract_ops.cli.app
for path in {paths}: print(contract_ops.check(path).results[0].message)"""
    local, *remote = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert local.startswith("read 1 row")
    for line, extra in zip(remote, EXTRAS, strict=True):
        assert f"needs the extra contract-ops[{extra}]; run: pip install '" in line


FLAKY = """
import os
import pyarrow as pa

errors = [{}]

def read(server, table):
    def batches():
        yield pa.record_batch({{"x": [-1]}})
        if errors:
            raise errors.pop()(f"no {{server['host']}} for {{os.environ['DB_PASSWORD']}}")
        yield pa.record_batch({{"x": [-2]}})
    return pa.RecordBatchReader.from_batches(pa.schema([("x", pa.int64())]), batches())
"""


def test_a_plugins_error_is_retried_or_named_but_its_first_rows_are_never_evaluated(monkeypatch):
    entry = servers(type="mysql", host="${DB_HOST}", port=1, database="d")
    assert "install a source plug-in" in source_error(check(X, servers=servers(type="custom", format="other")))
    monkeypatch.setenv("DB_HOST", "inner.invalid")
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    install(monkeypatch, "mysql", "flaky:read", FLAKY.format("ConnectionResetError, TimeoutError"))
    assert failures(check(X, servers=entry)) == {"x.minimum": 2}
    install(monkeypatch, "mysql", "flaky:read", FLAKY.format("ValueError"))
    assert "(ValueError: no ${DB_HOST} for ***)" in source_error(check(X, servers=entry))
    install(monkeypatch, "mysql", "flaky:read", "read = lambda server, table: []")
    assert "it returned a list, not Arrow" in source_error(check(X, servers=entry))
    install(monkeypatch, "mysql", "rival:read", "")
    assert "uninstall all but one" in source_error(check(X, servers=entry))


SCANNING = """
import pyarrow.parquet as pq

scans = []

def read(server, table, *, scan):
    scans.append(scan)
    return pq.read_table("t.parquet", columns=scan.columns and list(scan.columns))  # which ignores the times
"""


def test_a_plugin_may_ask_which_columns_and_times_are_needed_and_may_still_give_more(monkeypatch):
    parquet(at=[MIDNIGHT - 9 * DAY, MIDNIGHT - DAY, None], id=[1, 1, 2], x=[-1, 0, -2], other=[1, 2, 3])
    install(monkeypatch, "mine", "scanning:read", SCANNING)
    fields = field("at", "timestamp"), field("id", "integer", unique=True), X
    report = check(*fields, ours={"window": DAILY}, servers=servers(type="custom", format="mine"))
    assert failures(report) == {"id.unique": 1, "x.minimum": 1, "undeclared": 1}
    schema, late, early = sys.modules["scanning"].scans
    assert (schema.schema_only, late.columns, early.columns) == (True, ("at", "id", "x"), ("at", "id"))
    assert (late.time_filter.boundary, late.time_filter.early, early.time_filter.early) == (MIDNIGHT - DAY, False, True)
