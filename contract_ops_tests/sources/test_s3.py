import gzip
import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.response import StreamingBody

import contract_ops
from contract_ops.common.errors import SourceError
from contract_ops.sources.files import listing as listing_module
from contract_ops.sources.model import Selection
from contract_ops.sources.s3.client import S3Client
from contract_ops_tests.building import (
    DAY,
    HOUR,
    MIDNIGHT,
    check,
    contract,
    failures,
    field,
    own,
    parquet,
    query,
    result,
    text,
    write_contract,
)
from contract_ops_tests.servers import S3
from contract_ops_tests.sources.remote import SINCE_MIDNIGHT, listed, opened, servers, source_error, values

pytestmark = pytest.mark.xdist_group("s3")

X, AT = field("x", "integer", minimum=0), field("at", "timestamp")


def at(location, form="csv", **more):
    return servers(type="s3", location=location, **({"format": form} if form else {}), **more)


@pytest.fixture
def copied(monkeypatch):
    """The bytes that were fetched, by label."""
    sizes, copy = {}, S3Client.copy_range

    def counting(self, file, start, end, into):
        sizes[file.label] = sizes.get(file.label, 0) + max(end - start, 0)
        copy(self, file, start, end, into)

    monkeypatch.setattr(S3Client, "copy_range", counting)
    return sizes


def test_a_pattern_finds_the_same_files_as_on_disk(s3):
    names = (
        "a.csv a.csv.bak b/c.csv b/d/e.csv b/part-0 b/_SUCCESS b/_temporary/f.csv b/.g.csv b2/h.csv k=1/i.csv [x]/j.csv"
    )
    for name in [*names.split(), "ü +%20/l.csv"]:
        text(f"lake/{name}", "x\n1\n")
    url = s3.upload("lake", s3.new_folder())
    s3.put(f"{url}/b/empty/", b"")
    for pattern in [
        "",
        "a.csv",
        "b",
        "b/",
        "*.csv",
        "b*",
        "*/",
        "**/*.csv",
        "b/**",
        "*/?.csv",
        "k=*/*",
        "[x]",
        "ü +%20",
    ]:
        local, remote = contract(X, path=f"lake/{pattern}"), contract(X, servers=at(f"{url}/{pattern}"))
        local = replace(
            local, servers=(replace(local.servers[0], settings={"path": f"lake/{pattern}", "format": "csv"}),)
        )
        found = [listed(loaded).files for loaded in (local, remote)]
        on_disk, in_bucket = ([(file.label, file.partitions, file.size) for file in files] for files in found)
        assert in_bucket == on_disk, pattern


def test_a_listing_of_several_pages_is_complete(s3):
    url = s3.new_folder()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: s3.put(f"{url}/{n:04}.csv", b""), range(1010)))
    loaded = contract(X, servers=at(url))
    files = listed(loaded).files
    assert [file.label for file in files] == [f"{n:04}.csv" for n in range(1010)]


def test_an_untidy_file_is_read_as_on_disk(s3):
    url = s3.new_folder()
    s3.put(f"{url}/t/a.csv.gz", gzip.compress("Bericht März\r\nx;y\r\n-1;ä\r\n2;b;c\r\n".encode("cp1252")))
    report = check(X, field("y", enum=["ä"]), servers=at(url + "/{object}", None))
    assert failures(report) == {"x.minimum": 1, "wellFormed": 1}
    assert "a.csv.gz line 4" in result(report, "wellFormed").message


def test_part_of_a_listing_can_be_read_elsewhere(s3):
    url = s3.new_folder()
    for n in range(3):
        s3.put(f"{url}/{n}.csv", f"x\n{n}\n".encode())
    loaded = contract(X, servers=at(url))
    sent = pickle.dumps(listed(loaded))
    assert S3.SECRET.encode() not in sent
    listing = replace(listing := pickle.loads(sent), files=listing.files[1:])
    with opened(loaded, listing=listing) as source:
        assert values(source, "x") == ["1", "2"]
        versions = source.versions
    s3.put(f"{url}/2.csv", b"x\n9\n")
    with pytest.raises(SourceError, match=r"2\.csv changed while"), opened(loaded, listing=listing):
        pass
    with opened(loaded) as source:
        assert [source.versions[label] == version for label, version in versions.items()] == [True, False]


def test_an_object_that_changes_after_the_listing_is_listed_again(s3, monkeypatch):
    url, read, rewritten = s3.new_folder(), listing_module._read_files, []
    s3.put(f"{url}/a.csv", b"x\n1\n")

    def after_a_rewrite(*arguments):
        if not rewritten:
            rewritten.extend(s3.put(f"{url}/{name}.csv", b"x\n-1\n-2\n") for name in "ab")
        read(*arguments)

    monkeypatch.setattr(listing_module, "_read_files", after_a_rewrite)
    assert failures(check(X, servers=at(url))) == {"x.minimum": 4}


def test_fetched_data_is_private_and_goes_with_the_context(s3, scratch):
    parquet("lake/a.parquet", x=[1, -1])
    entry = at(s3.upload("lake", s3.new_folder()), "parquet")
    with opened(contract(X, servers=entry)):
        assert [stat.S_IMODE(folder.stat().st_mode) for folder in scratch.iterdir()] == [0o700]
        assert list(scratch.glob("*/*"))
    report = check(
        X, quality=[query("SELECT count(*) FROM {object}"), own("condition", expression="x > 0")], servers=entry
    )
    assert sorted(failures(report).values()) == [1, 1, 2]
    s3.put(entry[0]["location"] + "/b.parquet", b"PAR1 but cut short")
    assert "b.parquet" in source_error(check(X, servers=entry))
    assert not list(scratch.glob("*/*"))


def wide(path, times, **options):
    rows = 400
    columns = {"at": pa.array((times * rows)[:rows]), "noise": [os.urandom(1000) for _ in range(rows)], "x": [1] * rows}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns).select(options.pop("columns", list(columns))), path, **options)


def test_early_parquet_files_give_only_their_schema_and_their_count(s3, copied):
    wide("lake/old.parquet", [MIDNIGHT - 3 * DAY], columns=["at", "noise"])
    wide("lake/older.parquet", [MIDNIGHT - 4 * DAY])
    wide("lake/latest.parquet", [MIDNIGHT - HOUR])
    wide("lake/edge.parquet", [MIDNIGHT - DAY, MIDNIGHT])
    wide("lake/null.parquet", [MIDNIGHT - DAY, None])
    wide("lake/placeholder.parquet", [MIDNIGHT - DAY, MIDNIGHT.replace(year=999)])
    wide("lake/unknown.parquet", [MIDNIGHT - DAY], write_statistics=False)
    loaded = contract(AT, X, servers=at(s3.upload("lake", s3.new_folder()), "parquet"))
    with opened(loaded, selection=SINCE_MIDNIGHT) as source:
        assert (source.skipped_rows, len(values(source, "at"))) == (800, 2000)
        assert [part.labels for part in source.parts if len(part.columns) == 2] == [("old.parquet",)]
    assert {label for label, size in copied.items() if size > 400_000} == {
        "edge.parquet",
        "null.parquet",
        "placeholder.parquet",
        "unknown.parquet",
    }
    with opened(loaded, selection=replace(SINCE_MIDNIGHT, early_row_columns=frozenset(["x"]))) as source:
        assert (source.skipped_rows, len(values(source, "at")), values(source, "x")) == (0, 2800, ["1"] * 2400)


def test_columns_that_are_not_wanted_are_not_fetched(s3, copied):
    wide("lake/a.parquet", [MIDNIGHT])
    loaded = contract(X, servers=at(s3.upload("lake", s3.new_folder()), "parquet"))
    with opened(loaded, selection=Selection(frozenset(["x", "at"]))) as source:
        assert [str(column.type) for column in source.parts[0].columns] == [
            "TIMESTAMP WITH TIME ZONE",
            "BLOB",
            "BIGINT",
        ]
        assert (values(source, "x"), values(source, "noise")) == (["1"] * 400, [None] * 400)
        assert set(values(source, "at")) == {"2026-03-02 00:00:00+00"}
    assert copied["a.parquet"] < 100_000


def test_a_folder_dates_a_parquet_file_only_if_the_file_does_not(s3):
    for day in ("2026-02-26", "2026-02-27", "2026-03-02"):
        parquet(f"lake/at={day}/a.parquet", x=[1])
    parquet("lake/at=2026-02-01/late.parquet", x=[2], at=[MIDNIGHT])
    loaded = contract(AT, X, servers=at(s3.upload("lake", s3.new_folder()), "parquet"))
    with opened(loaded, selection=SINCE_MIDNIGHT) as source:
        assert (source.skipped_rows, values(source, "x")) == (1, ["1", "1", "2"])


def test_early_partitions_of_text_are_not_fetched(s3, copied):
    for day in ("2026-02-26", "2026-02-27", "2026-03-02"):
        text(f"lake/at={day}/a.csv", "x\n1\n")
    with opened(contract(AT, X, servers=at(s3.upload("lake", s3.new_folder()))), selection=SINCE_MIDNIGHT):
        assert sorted(copied) == ["at=2026-02-27/a.csv", "at=2026-03-02/a.csv"]


def test_infer_check_and_split_take_an_address(s3, cli):
    url = s3.new_folder()
    s3.put(f"{url}/orders/a.csv", b"x\n1\n-2\n")
    assert cli("infer", f"{url}/orders", "-o", "inferred/orders.yaml").code == 0
    assert contract_ops.check("inferred/orders.yaml").status == "pass"
    assert cli("check", write_contract(X), "--data", f"{url}/orders/*.csv").code == 1
    split = cli("split", "c.yaml", "--data", url, "--accepted", "a.csv", "--rejected", "r.csv", "--format", "json")
    assert split.records == [{"rows": 2, "accepted": 1, "rejected": 1, "published": True}]


def test_each_error_is_named(s3, monkeypatch):
    assert "the bucket of s3://absent/t does not exist" in source_error(check(X, servers=at("s3://absent/t")))
    assert "no file matches s3://lake/absent" in source_error(check(X, servers=at("s3://lake/absent")))
    assert "no valid bucket" in source_error(check(X, servers=at("s3:///t")))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    refused = source_error(check(X, servers=at("s3://lake/t")))
    assert "login to s3://lake/t was refused" in refused and "not-the-secret" not in refused
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "no AWS credentials" in source_error(check(X, servers=at("s3://lake/t")))


def test_a_store_that_stops_mid_scan_gives_an_error_and_then_a_clean_run(monkeypatch, scratch):
    chunks = StreamingBody.iter_chunks

    def until_it_stops(self, size):
        for chunk in chunks(self, size):
            yield chunk
            server.stop()

    with S3() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        parquet("lake/a.parquet", x=[-1] * 400, noise=[os.urandom(100_000) for _ in range(400)])
        entry = at(server.upload("lake", server.new_folder()), "parquet", endpointUrl=server.endpoint)
        fields = X, field("noise", format="binary", required=True)
        with monkeypatch.context() as patch:
            patch.setattr(StreamingBody, "iter_chunks", until_it_stops)
            assert "gave up after" in source_error(check(*fields, servers=entry))
        assert not list(scratch.glob("contract-ops-*/*"))
        monkeypatch.setenv("CONTRACT_OPS_SOURCE_TIMEOUT", "60")
        with ThreadPoolExecutor(1) as pool:  # the next run begins before the store is back, and waits for it
            pool.submit(server.start)
            assert failures(check(*fields, servers=entry)) == {"x.minimum": 400}
