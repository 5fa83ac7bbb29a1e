"""The same rows give the same results from every source.

A case is a function that stores the tables, sets up the environment, and returns the server entry.
"""

import csv
from contextlib import chdir
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pytest

import contract_ops
from contract_ops.boundary.failed_rows import write_failed_rows
from contract_ops.common.settings import load_settings
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, check, contract, failures, field
from contract_ops_tests.conformance import shop
from contract_ops_tests.databases import DATABASES
from contract_ops_tests.sources import writing

_FILE_STARTS = [day * shop.ROWS_A_DAY for day in (0, 1, 2, 12, shop.DAYS + 1)]  # two are older than any window


def files(tables, request=None, form="parquet"):
    for name, rows in tables.items():
        Path("lake", name).mkdir(parents=True)
        for start, end in pairwise([*(edge for edge in _FILE_STARTS if edge < len(rows)), len(rows)]):
            piece = rows[start:end]
            path = f"lake/{name}/{start:04}.{form}"
            with duckdb.connect() as connection:
                connection.execute("SET TimeZone = 'UTC'").register("piece", piece).execute(f"COPY piece TO '{path}'")
    return {"type": "local", "path": "lake/{object}", "format": form}


def in_s3(local, tables, request):
    s3, entry = request.getfixturevalue("s3"), local(tables, request)
    folder = s3.upload(entry["path"].removesuffix("/{object}"), s3.new_folder())
    return {"type": "s3", "location": folder + "/{object}", "format": entry["format"]}


def in_database(name, tables, request):
    return DATABASES[name](request).store(tables).entry


def databricks(tables, request):
    """Through the real connector, with Spark behind it."""
    return request.getfixturevalue("databricks").store(tables, request.getfixturevalue("spark"))


def delta(tables, request):
    return writing.delta(tables)


def iceberg(tables, request, s3=False):
    return writing.iceberg(tables, writing.iceberg_catalog(request.getfixturevalue("s3") if s3 else None))


def plugin(tables, request):
    return writing.documented_plugin(tables, request.getfixturevalue("monkeypatch"))


def spark(tables, request):
    """The executors fetch from S3 themselves, so they learn its address from the contract."""
    request.getfixturevalue("spark")
    request.getfixturevalue("monkeypatch").setenv("CONTRACT_OPS_ENGINE", "spark")
    return in_s3(files, tables, request) | {"endpointUrl": request.getfixturevalue("s3").endpoint}


def case(name, store, server=None):
    return pytest.param(store, id=name, marks=pytest.mark.xdist_group(server or "conformance"))


CASES = [
    *(case(f"s3-{form}", partial(in_s3, partial(files, form=form)), "s3") for form in ("parquet", "csv", "json")),
    case("s3-delta", partial(in_s3, delta), "s3"),
    case("s3-iceberg", partial(iceberg, s3=True), "s3"),
    *(case(name, partial(in_database, name), kind.group) for name, kind in DATABASES.items()),
    case("databricks", databricks, "spark"),
    case("delta", delta),
    case("iceberg", iceberg),
    case("plugin", plugin),
]


def outcomes(entry):
    """Every result of a check with keys and SQL, and of a first run without them, by window and id."""
    loaded = {}
    for keyed in (True, False):
        fields, options = shop.terms(keyed)
        loaded[keyed] = contract(*fields, **options, servers=[{"server": "prod", **entry}])
    monitor = contract_ops.Monitor(loaded[False], store=":memory:")
    monitor.run(as_of=NOW)
    reports = {"check": contract_ops.check(loaded[True], as_of=NOW)}
    reports |= {f"{report.window.start:%m-%d}": report for report in monitor.history()}
    options = {"as_of": NOW, "windows": ["2026-02-27"]}
    count, _ = write_failed_rows(loaded[False], "t.discount.maximum", Path("rows.csv"), load_settings(), **options)
    with Path("rows.csv").open(newline="") as rows:
        names = next(rows).strip().lower().split(",")  # a column keeps its name, which in Snowflake is in upper case
        written = sorted((row["id"], row["note"]) for row in csv.DictReader(rows, names))
    return {("failed-rows", "t.discount.maximum"): ("written", count, written, None)} | {
        (when, result.id): (result.status, result.value, result.rows, result.cause, result.segment)
        for when, report in reports.items()
        for result in report.results
    }


@cache
def from_local_parquet():
    with TemporaryDirectory() as folder, chdir(folder):
        return outcomes(files(shop.tables()))


@pytest.mark.xdist_group("conformance")
def test_local_parquet_shows_every_error():
    expected = from_local_parquet()
    failed = {
        rule: value for (when, rule), (status, value, *_) in expected.items() if (when, status) == ("check", "fail")
    }
    once = """undeclared id.required id.unique at.required customer.required customer.foreignKey total.minimum
        discount.maximum status.enum status.pattern due.required sql"""
    others = {"t.condition": 2, "t.at.freshness": 6 * 3600, "customers.id.primaryKey": 1}
    assert failed == {f"t.{rule}": 1 for rule in once.split()} | others
    assert expected["03-01", "t.total.drift"][3] == "scale"
    located = {rule: found[-1].to_dict() for (when, rule), found in expected.items() if when == "02-27" and found[-1]}
    sent = {"field": "status", "value": "sent", "share": 1}
    assert [located[f"t.{rule}"] for rule in ("customer.foreignKey", "discount.maximum", "discount.drift")] == [
        sent
    ] * 3
    assert expected["failed-rows", "t.discount.maximum"][1] == expected["02-27", "t.discount.maximum"][1]
    assert "error" not in {status for status, *_ in expected.values()}


@pytest.mark.parametrize("store", CASES)
def test_every_source_gives_the_results_of_local_parquet(store, request):
    expected = from_local_parquet()
    assert outcomes(store(shop.tables(), request)) == expected


@pytest.mark.xdist_group("spark")
def test_so_does_spark_but_for_the_rules_that_it_cannot_distribute(request):
    refused = {("check", rule_id): ("error", None, None, None, None) for rule_id in ("t.sql", "t.metric")}
    expected = from_local_parquet() | refused
    assert outcomes(spark(shop.tables(), request)) == expected


@pytest.mark.parametrize("store", [case("s3", partial(in_s3, files), "s3"), case("delta", delta)])
def test_a_time_of_day_among_dates_is_found_however_early_it_is(store, request):
    days = [MIDNIGHT - 50 * DAY + HOUR] + [MIDNIGHT - 40 * DAY] * (_FILE_STARTS[1] + 1) + [MIDNIGHT - DAY]
    entry = store({"t": pa.table({"at": [day.replace(tzinfo=None) for day in days]})}, request)
    assert failures(check(field("at", "date"), ours={"window": DAILY}, servers=[{"server": "prod", **entry}])) == {
        "at.type": 1
    }
