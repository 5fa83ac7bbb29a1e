"""What is valid under its own version of ODCS loads, and what cannot be enforced costs only its own rule."""

import json
from contextlib import suppress
from datetime import timedelta
from importlib.resources import files

import jsonschema
import pytest

import contract_ops
from contract_ops import ContractError, ContractOpsError
from contract_ops.contracts.interop.export import export_schema
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA
from contract_ops.governance.gate.policy import ContractChange
from contract_ops.governance.lint import lint
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.summary import summarise_contract
from contract_ops_tests.building import (
    DAILY,
    DAY,
    NOW,
    check,
    contract,
    custom,
    failures,
    field,
    own,
    parquet,
    query,
    result,
    text,
    write_contract,
)
from contract_ops_tests.contracts.generating import Generator

OFFICIAL_SCHEMA = json.loads(files("open_data_contract_standard").joinpath("schema.json").read_bytes())
OFFICIAL = jsonschema.Draft201909Validator(OFFICIAL_SCHEMA)
OLD = {"apiVersion": "v3.0.2"}


def use_in_every_way(document):
    loaded = contract_ops.load(text("c.yaml", json.dumps(document, indent=1)))
    rules = plan_rules(loaded, drift=True)
    assert len({rule.id for rule in rules}) == len(rules)
    summarise_contract(loaded, rules, "asset")
    warnings = "\n".join(warning.message for warning in lint(loaded))
    assert [rule.id for rule in plan_rules(loaded) if rule.unmeasured and rule.id not in warnings] == []
    for table in loaded.tables:
        for schema_format in (AVRO, JSON_SCHEMA):
            with suppress(ContractOpsError):  # such as for an object with no fields
                export_schema(loaded, schema_format, table.name)
    assert ContractChange(loaded, contract_ops.load("c.yaml"), NOW.date()).evaluate().changes == []


def test_generated_contracts_load_and_can_be_used():
    documents = (Generator(OFFICIAL_SCHEMA, seed).document() for seed in range(60))
    valid = list(filter(OFFICIAL.is_valid, documents))
    assert len(valid) >= 25
    for document in valid:
        use_in_every_way(document)


def metric(name, **keys):
    return {"metric": name, "mustBe": 0, **keys}


def on_x(*rules, kind="string", **top):
    return {"x": field("x", kind, quality=list(rules)), **top}


def sla(name, value, **keys):
    return {"slaProperties": [{"property": name, "value": value, "element": "t.at", **keys}]}


UNENFORCED = [
    (on_x(metric("invalidValues", arguments={"format": "email"})), "skip", "invalidValues has no argument 'format'"),
    (on_x(metric("invalidValues", arguments={"validValue": ["a"]})), "error", "did you mean 'validValues'?"),
    (on_x(metric("invalidValues", arguments={"validValues": "a"})), "error", "must be a list"),
    (on_x(metric("missingValues", arguments={"missingValue": ["a"]})), "error", "did you mean 'missingValues'?"),
    (on_x(metric("nullValues", arguments={"where": "n > 0"})), "skip", "no argument 'where'"),
    (on_x(metric("nullValues", unit="percnt")), "error", "did you mean 'percent'?"),
    (on_x(metric("nullValues", mustBe="0%")), "error", "must be a number"),
    (on_x({"metric": "nullValues", "mustBeBetween": [5, 1]}), "error", "the smaller number first"),
    (on_x(query("SELECT 0") | {"metric": "nullValues"}), "error", "a rule of its own"),
    (on_x(own("conditon", expression="true")), "error", "did you mean 'condition'?"),
    (on_x(own("condition", expresion="true")), "error", "did you mean 'expression'?"),
    (on_x(own("distance", method="ks", threshold=0.1)), "error", "needs an integer or number field"),
    (on_x(own("condition") | {"engine": "contractops"}), "error", "did you mean 'contract-ops'?"),
    ({"quality": [metric("nullValues")]}, "error", "move the rule under that field"),
    ({"quality": [metric("duplicateValues", arguments={"properties": ["att"]})]}, "error", "did you mean 'at'?"),
    ({"x": field("x", "number", enum=["1e999999999"])}, "error", "correct or remove it"),
    ({"x": field("x", "date", format="YYYY-MM-DD")}, "error", "use yyyy MM dd"),
    ({"x": field("x", "timestamp", defaultTimezone="Europe/Berln")}, "error", "'Europe/Berlin'?"),
    ({"x": field("x", "boolean", trueValues=["Y"])}, "skip", "no option 'trueValues'"),
    ({"x": field("x", relationships=[{"to": ["t.at", "t.n"]}])}, "error", "as many fields"),
    ({"at": field("at", "timestamp", maximum="today"), "ours": {"window": DAILY}}, "error", "not a date"),
    (sla("frequency", "real-time"), "skip", "write a duration"),
    (sla("frequency", "quartely"), "error", "did you mean 'quarterly'?"),
    (sla("latency", 2, unit="business days"), "skip", "write a duration"),
    (sla("latency", 5, unit="m"), "error", "ambiguous"),
    (sla("latency", 5), "error", "not a duration"),
    (sla("latncy", 5, unit="h"), "error", "did you mean 'latency'?"),
    (sla("timeOfAvailability", "25:00"), "error", "not a time of day"),
    (sla("timeOfAvailability", "start of business"), "skip", "write a time of day"),
    (sla("timeOfAvailability", "09:00-17:00"), "skip", "and no range"),
    (sla("distance", 5), "skip", "data cannot show"),
    (sla("latency", 5, unit="h", elemnt="t.x") | OLD, "error", "did you mean 'element'?"),
    (on_x({"rule": "countCheck", "type": "library"}, **OLD), "skip", "the rule 'countCheck' is not one"),
    (on_x({"rule": "unique"}, **OLD), "skip", "the rule 'unique' is not one"),
    (on_x({"rule": "nulCount"}, **OLD), "error", "did you mean 'nullCount'?"),
    (on_x({"rule": "nullCount", "mustBeLessThen": 5}, **OLD), "error", "did you mean 'mustBeLessThan'?"),
    (on_x({"rule": "nullCount", "mustEqual": 5}, **OLD), "error", "unknown operator 'mustEqual'"),
    (on_x({"rule": "validValues", "validValue": ["a"]}, **OLD), "error", "did you mean 'validValues'?"),
    (on_x({"type": "sql", "query": "SELECT 0"}, **OLD), "skip", "it has no limit"),
    (on_x(query("SELECT 0", mustBeBetween=3), **OLD), "error", "a list of two numbers"),
    ({"quality": [{"rule": "rowCount"}], **OLD}, "skip", "it has no limit"),
    ({"quality": [{"rule": "duplicateCount", "columns": ["n"]}], **OLD}, "skip", "the key 'columns' may change"),
]


@pytest.mark.parametrize(("declared", "status", "words"), UNENFORCED, ids=[words for *_, words in UNENFORCED])
def test_what_cannot_be_enforced_costs_only_its_rule(declared, status, words):
    options = {key: value for key, value in declared.items() if key not in ("x", "at")}
    fields = declared.get("x", field("x")), declared.get("at", field("at", "timestamp"))
    loaded = contract(*fields, field("n", "integer", minimum=1), **options)
    parquet(x=[None], at=[NOW - DAY], n=[0])
    report = contract_ops.check(loaded, as_of=NOW)
    (unenforced,) = (found for found in report.results if found.status in ("skip", "error"))
    assert (unenforced.status, words in unenforced.message) == (status, True), unenforced.message
    assert [found.id for found in report.results if found.status == "fail" and found.field != "x"] == ["t.n.minimum"]
    (warning,) = (warning for warning in lint(loaded) if unenforced.message in warning.message)
    assert (warning.file, warning.line > 1) == ("c.yaml", True)


@pytest.mark.parametrize(
    ("limit", "version", "passing_counts", "expected"),
    [
        ({"mustBeGreaterThan": 1, "mustBeLessThan": 4}, "v3.0.2", [2, 3], "more than 1 and less than 4 rows"),
        ({"mustBeLessOrEqualTo": 2, "mustBeGreaterOrEqualTo": 1}, "v3.1.0", [1, 2], "at least 1 and at most 2 rows"),
        ({"mustNotBe": 2, "mustBeLessThan": 4}, "v3.0.0", [1, 3], "anything but 2 and less than 4 rows"),
    ],
)
def test_every_operator_of_a_rule_is_enforced(limit, version, passing_counts, expected):
    rule = {"rule": "rowCount", **limit}
    results = {
        rows: result(check(field("x"), quality=[rule], apiVersion=version, data={"x": ["a"] * rows}), "rowCount")
        for rows in range(1, 5)
    }
    assert [rows for rows, found in results.items() if found.status == "pass"] == passing_counts
    assert results[4].expected == expected


def test_the_standards_own_timestamp_format_takes_a_z_or_an_offset():
    values = ["2026-03-01T14:22:35Z", "2026-03-01T14:22:35+10:00", "2026-03-01 14:22:35Z", "2026-03-01T14:22:35"]
    declared = field("x", "timestamp", format="yyyy-MM-ddTHH:mm:ssZ")
    assert failures(check(declared, data=text("t.csv", "\n".join(["x", *values])))) == {"x.format": 2}
    validator = contract_ops.RecordValidator("c.yaml")
    assert [value for value in values if not validator.validate({"x": value})] == values[:2]


@pytest.mark.parametrize(
    ("value", "unit", "within"),
    [
        ("quarterly", None, 92 * DAY),
        (2, "quarters", 184 * DAY),
        ("Annually", None, 366 * DAY),
        ("daily", "d", DAY),
        ("P2D", "d", 2 * DAY),
        ("every 15 minutes", None, timedelta(minutes=15)),
    ],
)
def test_a_frequency_in_words(value, unit, within):
    loaded = contract(field("at", "timestamp"), **sla("frequency", value, **{"unit": unit} if unit else {}))
    assert loaded.slas[0].within == within


def test_a_deadlines_unit_may_be_its_time_zone():
    loaded = contract(field("at", "timestamp"), **sla("timeOfAvailability", "06:00", unit="Europe/Berlin"))
    assert str(loaded.slas[0].deadline.tzinfo) == "Europe/Berlin"


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (sla("latency", 2, unit="d", valueExt=3), "'valueExt' has no effect"),
        (sla("latency", 2, unit="d", note="x") | OLD, "the key 'note' has no effect"),
        (on_x({"rule": "nullCount", "owner": "me"}, **OLD), "the key 'owner' has no effect"),
        ({"x": field("x", "integer", exclusiveMinimum=True, exclusiveMaximum=False), **OLD}, "without 'minimum'"),
        ({"team": [{"name": "me", "email": "me@example.com"}, {"role": "owner"}], **OLD}, "unknown key 'email'"),
        ({"support": [{"channel": "#a", "tol": "slack"}], **OLD}, "did you mean 'tool'?"),
        ({"customProperties": [{"name": "tier", "value": 1}], **OLD}, "unknown key 'name'"),
        ({"customProperties": custom(schedule="daily")}, "give it the keys cron, timezone"),
        ({"customProperties": custom(consumers=["finance"])}, "'consumers' has no effect"),
        ({"customProperties": custom(alerting={"pager": "x"})}, "'alerting' has no effect"),
        (on_x(metric("nullValues", id="a"), metric("nullValues", id="a", unit="percent")), "declared twice"),
    ],
)
def test_what_changes_no_rule_only_warns(declared, words):
    options = {key: value for key, value in declared.items() if key != "x"}
    loaded = contract(declared.get("x", field("x")), field("at", "timestamp"), **options)
    assert [words in warning.message for warning in loaded.warnings] == [True], loaded.warnings
    assert [rule.id for rule in plan_rules(loaded) if rule.unmeasured] == []


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"x": field("x") | {"requird": True}, **OLD}, "did you mean 'required'?"),
        (on_x({"rul": "nullCount"}, **OLD), "unknown key 'rul'"),
        (on_x({"metric": "nullValues", "mustBee": 0}, **OLD), "did you mean 'mustBe'?"),
        ({"customProperties": [{"property": "schedule", "value": "daily", "vendor": "contract-ops"}]}, "a mapping"),
        ({"apiVersion": "v2.2.2", "dataset": []}, "ODCS 2 is not supported"),
    ],
)
def test_what_its_version_refuses_does_not_load(declared, words):
    options = {key: value for key, value in declared.items() if key != "x"}
    with pytest.raises(ContractError) as raised:
        contract(declared.get("x", field("x")), **options)
    assert [words in problem.message for problem in raised.value.problems] == [True], raised.value


@pytest.mark.parametrize(
    ("support", "channel"),
    [
        ([{"channel": "#a"}], "#a"),
        ([{"channel": "a", "url": "https://acme.slack.com/archives/C01"}], "a"),
        ([{"channel": "#a"}, {"channel": "#b", "tool": "slack"}], "#b"),
        ([{"channel": "#a", "url": "https://chat.example.com/a"}, {"channel": "helpdesk"}], None),
    ],
)
def test_a_support_entry_without_a_tool(support, channel):
    assert contract(support=support).channel == channel


@pytest.mark.parametrize("schedule", ["0 30 * * *", "0 6 LW * *", "0 0 6 * * ?", "nightly", ""])
def test_a_schedule_that_cannot_be_run_costs_only_that_schedule(schedule):
    rules = [metric("nullValues", schedule=schedule), metric("duplicateValues", schedule="0 20 * * *")]
    promise = sla("latency", 2, unit="d", scheduler="cron", schedule=schedule)
    loaded = contract(field("x", quality=rules), field("at", "timestamp"), **promise)
    assert loaded.schedule.crons == ("0 * * * *", "0 20 * * *")
    assert len([warning for warning in lint(loaded) if "this schedule is ignored" in warning.message]) == 2
    parquet(x=[None], at=[NOW - 3 * DAY])
    assert set(failures(contract_ops.check(loaded, as_of=NOW))) == {"x.nullValues", "at.freshness"}


def test_a_server_that_cannot_be_used_costs_only_that_server(cli):
    server = {"type": "local", "path": "t.csv", "format": "csv"}
    servers = [server | {"server": name} for name in ("good", "twin", "twin")]
    write_contract(field("x"), servers=[*servers, server | {"server": "odd", "encoding": "EBCDIC"}])
    text("t.csv", "x\na\n")
    good, twin, odd = (cli("check", "c.yaml", "--server", name) for name in ("good", "twin", "odd"))
    assert (good.code, twin.code, odd.code) == (0, 2, 2)
    assert "several servers named 'twin'" in twin.out + twin.err
    assert "unknown 'encoding'" in odd.out + odd.err


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (on_x(metric("nullValues")), on_x(metric("nullValues", arguments={"where": "false"}))),
        (on_x({"rule": "nullCount"}, **OLD), on_x({"rule": "noNulls"}, **OLD)),
        (on_x(metric("nullValues")), on_x({"metric": "nullValues", "mustBeGreaterOrEqualTo": 0, "mustBeLessThan": 9})),
        ({"x": field("x", "date", minimum="2026-01-01")}, {"x": field("x", "date", minimum="today")}),
        (sla("frequency", "daily"), sla("frequency", "real-time")),
    ],
)
def test_the_gate_blocks_a_change_that_leaves_a_rule_unenforced(old, new):
    for file, declared in (("old.yaml", old), ("new.yaml", new)):
        options = {key: value for key, value in declared.items() if key != "x"}
        write_contract(declared.get("x", field("x")), field("at", "timestamp"), file=file, **options)
    change = ContractChange(contract_ops.load("old.yaml"), contract_ops.load("new.yaml"), NOW.date())
    assert change.evaluate().changes[0].blocks
