"""`failed-rows` writes exactly the rows that a result counted, and the commands that messages offer work."""

import csv
import html
import json
import re
import shlex
from pathlib import Path

import dagster as dg
import pyarrow.parquet as pq
import pytest

import contract_ops
from contract_ops.boundary.failed_rows import write_failed_rows
from contract_ops.common.settings import load_settings
from contract_ops.contracts.rule_catalog import CATALOG
from contract_ops.orchestration import contract_checks
from contract_ops.reporting.commands import failed_rows_command
from contract_ops.rules.row_level import has_failing_rows
from contract_ops_tests.building import (
    DAILY,
    DAY,
    HOUR,
    MIDNIGHT,
    NOW,
    contract,
    field,
    json_lines,
    own,
    parquet,
    query,
    result,
    text,
    write_contract,
)

GOOD = {
    "n": 4,
    "s": "ab",
    "mail": "a@example.com",
    "seen": "2026-01-01T00:00:00Z",
    "tags": [1, 2],
    "home": {"zip": "1", "town": "x"},
    "v": [1, 0],
    "buyer": 1,
}
FAULTS = [
    *({"n": n} for n in ("x", None, -2, 0, 5, 10, 400)),
    *({"s": s} for s in ("", "toolong", "AB", None)),
    {"mail": "nobody"},
    {"seen": "2026-01-01T00:00:00"},
    *({"tags": tags} for tags in ([], [1, 1, -1, -1])),
    *({"home": home} for home in ({"zip": "123"}, {"town": "x"}, {"zip": "1", "town": "x", "more": 1})),
    *({"v": v} for v in ([1], [0.5, 0.5])),
    {"buyer": 9},
    {"id": 1},
    {"id": None},
]


def metric(name, **arguments):
    return {"metric": name, "mustBe": 0, **({"arguments": arguments} if arguments else {})}


def terms_with_every_rule():
    """Each fault is in an old window, the newest, the open one, and among the rows without a time."""
    times = [(MIDNIGHT - 3 * DAY).isoformat(), (MIDNIGHT - HOUR).isoformat(), (MIDNIGHT + HOUR).isoformat(), None]
    rows = [GOOD | {"at": at} | fault for at in times for fault in [{}, *FAULTS]]
    lines = [json.dumps({"id": number + 1} | row) for number, row in enumerate(rows)]
    text("t.jsonl", "\n".join([*lines, "{broken", "[1"]))
    text("buyers.jsonl", '{"id": 1}')
    bounds = {"minimum": 0, "maximum": 10, "multipleOf": 2}
    metrics = [metric("nullValues"), metric("missingValues"), metric("invalidValues", validValues=["ab"])]
    home = {"properties": [field("zip", maxLength=2), field("town")], "minProperties": 2, "maxProperties": 2}
    fields = (
        field("at", "timestamp", required=True),
        field("id", "integer", primaryKey=True),
        field("n", "integer", required=True, physicalType="tinyint", **bounds),
        field("buyer", "integer", exclusiveMinimum=1, exclusiveMaximum=9, relationships=[{"to": "buyers.id"}]),
        field("s", enum=["ab"], pattern="^[a-z]+$", minLength=1, maxLength=3, quality=metrics),
        field("mail", format="email", unique=True),
        field("seen", "timestamp", timezone=True),
        field(
            "tags",
            "array",
            minItems=1,
            maxItems=3,
            uniqueItems=True,
            items=field(None, "integer", minimum=0, unique=True),
        ),
        field("home", "object", **home),
        field("v", "vector", dimensions=2, elementType="int8", normalized=True),
    )
    quality = [own("condition", expression="n < 5"), metric("duplicateValues", properties=["s", "n"])]
    buyers = {"name": "buyers", "properties": [field("id", "integer")]}
    server = {"server": "lake", "type": "local", "path": "{model}.jsonl", "format": "json"}
    return contract(*fields, quality=quality, tables=[buyers], servers=[server], ours={"window": DAILY})


def test_every_kind_of_row_rule_gives_as_many_rows_as_it_counted():
    terms = terms_with_every_rule()
    failures = [found for found in contract_ops.check(terms, as_of=NOW).problems if has_failing_rows(found.rule)]
    assert {found.rule for found in failures} == set(filter(has_failing_rows, CATALOG))
    for found in failures:
        count, _ = write_failed_rows(terms, found.id, Path("rows.jsonl"), load_settings(), as_of=NOW)
        places = [f"{row['_source']} line {row['_position']}" for row in json_lines(Path("rows.jsonl").read_text())]
        assert count == len(set(places)) == len(places) == found.value, found.id
        assert {sample.place.replace(" row ", " line ") for sample in found.samples} <= set(places), found.id


def rows_of(cli, command):
    """Run a command as it was printed, in another folder, and return the rows that it writes."""
    program, *arguments = shlex.split(command)
    Path("elsewhere").mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("elsewhere")
        finished = cli(*arguments)
        assert (program, finished.code) == ("contract-ops", 0), finished.err
        with Path(arguments[-1]).open(newline="") as written:
            return list(csv.DictReader(written))


AT, X = field("at", "timestamp"), field("x", "number", minimum=0)


def deliver(path, *ages):
    parquet(path, at=[NOW - DAY, *(age and NOW - age for age in ages)], x=[1, *range(-1, -1 - len(ages), -1)])


def test_the_alert_s_command_gives_the_rows_of_every_window_that_it_counts(cli, slack):
    servers = [
        {"server": name, "type": "local", "path": f"{name}.parquet", "format": "parquet"} for name in ("prod", "a b")
    ]
    window = DAILY | {"every": "PT6H", "timezone": "Asia/Kolkata"}
    path = write_contract(AT, X, file="it's here/c d.yaml", servers=servers, ours={"window": window})
    monitor = contract_ops.Monitor(path, ":memory:", server="a b")
    deliver("it's here/a b.parquet")
    monitor.run(as_of=NOW - HOUR / 60)
    deliver("it's here/a b.parquet", DAY, DAY, 7 * HOUR, HOUR / 6, None, -HOUR / 6)  # the last does not exist yet
    assert result(monitor.run(as_of=NOW), "minimum").value == 5
    (command,) = re.findall("Every failing row: `(.*?)`", str([block["text"]["text"] for block in sections(slack)][1]))
    assert [row["x"] for row in rows_of(cli, html.unescape(command))] == ["-1", "-2", "-3", "-4", "-5"]

    warning = result(report := monitor.run(as_of=NOW + 2 * DAY), "unrepaired")
    assert len(rows_of(cli, failed_rows_command(report, warning))) == warning.value
    shortened = failed_rows_command(report, warning, max_chars=100)
    assert "--window" not in shortened and len(rows_of(cli, shortened)) == 6


def sections(slack):
    return [block for block in slack.messages[0].payload["blocks"] if "text" in block]


@pytest.mark.parametrize(("options", "rows"), [((), 4), (("--all",), 5), (("--data", "a batch.parquet"), 6)])
def test_check_prints_a_command_that_works(cli, options, rows):
    deliver("t.parquet", 9 * DAY, *[DAY] * 4)
    deliver("a batch.parquet", *[DAY] * 6)
    checked = cli("check", write_contract(AT, X, ours={"window": DAILY}), "--as-of", NOW.isoformat(), *options)
    assert len(rows_of(cli, checked.err.removeprefix("every failing row: "))) == rows


def test_dagster_s_check_gives_the_command(cli):
    deliver("t.parquet", DAY)
    checks = contract_checks(write_contract(AT, X), "table", store=":memory:")
    job = dg.Definitions([dg.AssetSpec("table")], asset_checks=[checks]).resolve_implicit_global_asset_job_def()
    (failed,) = (check for check in job.execute_in_process().get_asset_check_evaluations() if not check.passed)
    assert len(rows_of(cli, re.search("` (contract-ops .*) `", failed.description)[1])) == 1


def test_a_data_frame_gets_no_command():
    deliver("t.parquet", DAY)
    report = contract_ops.check(contract(AT, X), pq.read_table("t.parquet"))
    assert failed_rows_command(report, result(report, "minimum")) is None


def test_rows_are_written_as_they_came_in_each_format(cli):
    parquet("t/a.parquet", x=[-1.5, 1.0, float("nan")], _source=["=1+1", "", "b"], **{"@n": [1, 2, 3]})
    parquet("t/b.parquet", x=[-2.0], tags=[["a"]], **{"@n": ["one"]})
    path = write_contract(X, path="t/*.parquet")
    for name in ("rows.csv", "rows.parquet", "rows.jsonl"):
        finished = cli("failed-rows", path, "--rule", "t.x.minimum", "-o", name, "--format", "json")
        assert (finished.code, finished.records) == (0, [{"rule": "t.x.minimum", "rows": 3, "file": name}])
    assert Path("rows.csv").read_text().splitlines() == [
        "_source,_position,x,_source_,'@n,tags",
        "a.parquet,1,-1.5,'=1+1,1,",
        "a.parquet,3,nan,b,3,",
        'b.parquet,1,-2.0,,one,"[""a""]"',
    ]
    first = {"_source": "a.parquet", "_position": 1, "x": -1.5, "_source_": "=1+1", "@n": "1", "tags": None}
    assert pq.read_table("rows.parquet").to_pylist()[0] == json_lines(Path("rows.jsonl").read_text())[0] == first


@pytest.mark.parametrize(
    ("values", "rows"), [([None, float("nan"), 1.0], [1]), ([1.0, float("nan")], [2]), ([1.0], [])]
)
def test_nan_is_written_only_where_it_is_what_was_counted(cli, values, rows):
    parquet(x=values)
    cli("failed-rows", write_contract(field("x", "number", required=True)), "--rule", "t.x.required", "-o", "r.parquet")
    assert pq.read_table("r.parquet")["_position"].to_pylist() == rows


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--rule", "t.x.minimun"), "did you mean 't.x.minimum'?"),
        (("--rule", "t.rowCount"), "t.rowCount counts no failing rows"),
        (("--rule", "t.x.drift"), "t.x.drift counts no failing rows"),
        (("--rule", "t.sql"), "write it as a condition"),
        (("--rule", "t.gone.required"), "the column 'gone' is absent"),
        (("--rule", "t.condition"), "could not be measured"),
        (("--window", "yesterday"), "'yesterday' names no window"),
        (("--window", "2999-01-01"), "has not begun"),
        (("--window", "2026-03-01", "--all"), "leave --window out"),
        (("--server", "other"), "other"),
        (("-o", "rows.xlsx"), "end its name in one of"),
        (("-o", "t.parquet"), "would be overwritten"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_reason(cli, options, reason):
    deliver("t.parquet", DAY)
    quality = [{"metric": "rowCount", "mustBe": 0}, query("SELECT 1"), own("condition", expression="nothing > 0")]
    path = write_contract(AT, X, field("gone", required=True), quality=quality, ours={"window": DAILY})
    finished = cli("failed-rows", path, "--rule", "t.x.minimum", "-o", "rows.csv", *options)
    assert (finished.code, reason in finished.err) == (2, True), finished.err
    assert not Path("rows.csv").exists() and len(pq.read_table("t.parquet")) == 2
