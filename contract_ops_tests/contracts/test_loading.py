import dataclasses
from datetime import timedelta
from decimal import Decimal

import pytest

import contract_ops
from contract_ops import ContractError
from contract_ops.contracts.loader import load_all
from contract_ops_tests.building import DAILY, ROOT, contract, custom, field, own, text, write_contract

HEAD = "apiVersion: v3.1.0\nkind: DataContract\nid: c\nversion: 1.0.0\nschema:\n  - name: t\n    properties:\n"


def problems(yaml):
    with pytest.raises(ContractError) as raised:
        contract_ops.load(text("c.yaml", yaml))
    assert raised.value.file == "c.yaml"
    return [(problem.line, problem.message) for problem in raised.value.problems]


@pytest.mark.parametrize(
    ("fields", "line", "words"),
    [
        ("      - name: a\n        requird: true\n", 9, "unknown key 'requird'; did you mean 'required'?"),
        ("      - name: a\n        quality:\n          - {metric: nulValues, mustBe: 0}\n", 10, "'nullValues'?"),
        ("      - name: a\n      - name: a\n", 9, "declared twice (first on line 8)"),
        ("      - name: a\n        name: b\n", 9, "repeats the key on line 8"),
        ("      - {name: a, logicalType: strng}\n", 8, "did you mean 'string'?"),
        ("      - {name: a, logicalType: string, logicalTypeOptions: {maxLenght: 3}}\n", 8, "'maxLength'?"),
        ("      - {name: a, required: yes}\n", 8, "must be true or false"),
        ("      - {name: a, quality: [{metric: nullValues}]}\n", 8, "exactly one of: mustBe"),
        ("      - {name: a, quality: [{metric: nullValues, mustBe: 0, mustNotBe: 1}]}\n", 8, "exactly one of"),
        ("      - {name: a, quality: [{metric: nullValues, mustBee: 0}]}\n", 8, "did you mean 'mustBe'?"),
        ("      - {name: a, quality: [{metrc: nullValues}]}\n", 8, "unknown key 'metrc'"),
        ("      - {name: a, quality: [{rule: ownRule, mustBe: 0}]}\n", 8, "unknown metric 'ownRule'"),
        ("      - {name: a, quality: [{type: sql, query: SELECT 1}]}\n", 8, "exactly one of"),
        ("      - {name: a, logicalType: integer, logicalTypeOptions: {exclusiveMinimum: true}}\n", 8, "a number"),
        ("      - {name: a, logicalTypeOptions: {minimum: 1}}\n", 8, "need a 'logicalType'"),
        ("      - name: a\n\tlogicalType: string\n", 9, "invalid YAML"),
        ("      - name: a\n---\nid: d\n", 10, "one contract in each file"),
        ("      - name: a\nslaProperties:\n  - {property: latency, value: 5, unti: h}\n", 10, "'unit'?"),
        ("      - name: a\nsupport:\n  - {channel: x, tol: slack}\n", 10, "'tool'?"),
        ("      - name: a\ncustomProperties:\n  - {property: schedule, value: {corn: x}}\n", 10, "'cron'?"),
        ("      - name: a\ncustomProperties:\n  - {property: schedule, value: {cron: 61 * * * *}}\n", 10, "not a cron"),
        ("      - name: a\ncustomProperties:\n  - {property: schedule, value: {cron: 0 6 LW * *}}\n", 10, "Dagster"),
        (
            "      - name: a\ncustomProperties:\n  - {property: window, value: {column: t.b, every: P1D}}\n",
            10,
            "'t.a'?",
        ),
        ("      - name: a\ncustomProperties:\n  - {property: window, value: {column: t.a}}\n", 10, "lacks 'every'"),
        ("      - name: a\nteam: {name: x, member: []}\n", 9, "'members'?"),
    ],
)
def test_an_error_is_reported_once_with_its_line_and_remedy(fields, line, words):
    ((found_line, message),) = problems(HEAD + fields)
    assert (found_line, words in message) == (line, True), message


def windowed(**keys):
    times = field("at", "timestamp"), field("changed", "date")
    other = {"name": "u", "properties": list(times)}
    return contract(*times, field("n", "integer"), tables=[other], ours={"window": DAILY | keys})


def test_a_window_says_how_updates_are_found():
    assert (windowed().window.updated_columns, windowed().window.full_check) == ((), timedelta(days=7))
    window = windowed(column=["t.at", "u.at"], updatedColumn=["t.changed", "u.at"], fullCheck="12 h").window
    assert (list(map(str, window.updated_columns)), window.full_check) == (["t.changed", "u.at"], timedelta(hours=12))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"updatedColumn": "t.change"}, "unknown updatedColumn 't.change'; did you mean 't.changed'?"),
        ({"updatedColumn": "t.n"}, "the updatedColumn 't.n' must be a date or timestamp"),
        ({"updatedColumn": "u.changed"}, "the updatedColumn 'u.changed' is in an object that has no windows"),
        ({"updatedColumn": ["t.at", "t.changed"]}, "the updatedColumn of the object 't' is declared twice"),
        ({"updatedColumn": "t.changed", "column": "t.n"}, "the window column 't.n' must be"),
        ({"fullCheck": "weekly"}, "'weekly'"),
    ],
)
def test_a_wrong_updated_column_or_full_check_is_one_error(keys, words):
    with pytest.raises(ContractError) as raised:
        windowed(**keys)
    assert [words in problem.message for problem in raised.value.problems] == [True], raised.value


def test_one_load_reports_every_error():
    assert [
        line for line, _ in problems(HEAD + "      - {name: a, uniq: true}\n      - {name: b, requird: true}\n")
    ] == [8, 9]


@pytest.mark.parametrize(
    "content", ["", "- a\n", "just words", "\x00\x01", "a: [", "a: *nowhere", "a: &x [*x]", "? [a]\n: b"]
)
def test_what_is_no_contract_is_rejected(content):
    assert problems(content)


def test_unquoted_scalars_of_a_string_field_are_their_text():
    values = "".join(
        f"          - value: {value}\n" for value in ("NO", "on", "012", "12", "2024-01-01", "1.10", "true")
    )
    loaded = contract_ops.load(
        text("c.yaml", f"{HEAD}      - name: 2024\n        logicalType: string\n        enum:\n{values}")
    )
    (only,) = loaded.tables[0].fields
    assert (only.name, only.enum) == ("2024", ("NO", "on", "012", "12", "2024-01-01", "1.10", "true"))


def test_anchors_and_merge_keys():
    loaded = contract_ops.load(
        text("c.yaml", HEAD + "      - &id {name: a, required: true}\n      - {<<: *id, name: b}\n")
    )
    assert [(column.name, column.required) for column in loaded.tables[0].fields] == [("a", True), ("b", True)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_contract_saved_on_windows(encoding):
    path = text("c.yaml", (HEAD + "      - name: größe\n").replace("\n", "\r\n"), encoding)
    assert contract_ops.load(path).tables[0].fields[0].name == "größe"


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("# " + "x" * 2_000_001, "2,000,000 bytes"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30)), "100,000 values"),
        ("a: " + "[" * 100_000, "40 levels"),
        (HEAD + "      - " + "{name: a, properties: [" * 10 + "]}" * 10, "limit of 8"),
    ],
    ids=["bytes", "aliases", "depth", "fields"],
)
def test_input_past_a_limit_is_rejected(content, limit):
    assert limit in problems(content)[0][1]


def segmented_by(value):
    fields = [field("a"), field("b"), field("secret", classification="restricted")]
    fields.append(field("home", "object", properties=[field("town")]))
    fields.append(field("lines", "array", items=field(None, "object", properties=[field("sku")])))
    return contract(*fields, table={"customProperties": custom(drift={"segmentBy": value})})


@pytest.mark.parametrize(
    ("value", "names"), [("a", ("a",)), (["b", "home.town", "b"], ("b", "home.town")), (False, ()), (True, None)]
)
def test_segments_are_named_turned_off_or_left_to_be_chosen(value, names):
    loaded = segmented_by(value)
    assert (loaded.tables[0].drift.segment_by, loaded.warnings) == (names, ())


@pytest.mark.parametrize(
    ("name", "reason"), [("secret", "is classified"), ("lines.sku", "inside an array"), ("home", "holds other fields")]
)
def test_a_field_that_cannot_be_a_segment_is_reported(name, reason, cli):
    (warning,) = segmented_by(["a", name]).warnings
    assert f"'{name}', which" in warning.message and reason in warning.message
    assert cli("lint", "--strict", "c.yaml").code == 1


def test_an_unknown_segment_field_is_an_error():
    with pytest.raises(ContractError, match="no field 'secert'; did you mean 'secret'"):
        segmented_by(["a", "secert"])


def test_an_unknown_key_on_a_server_only_warns():
    loaded = contract(servers=[{"server": "s", "type": "local", "path": "x", "format": "csv", "theirOption": 1}])
    assert ["theirOption" in warning.message for warning in loaded.warnings] == [True]


def test_other_vendors_properties_are_left_alone_and_near_misses_of_ours_warn():
    theirs = [{"property": "window", "value": 3, "vendor": "acme"}, *custom(windw={}, refRulesetName="x")]
    loaded = contract(customProperties=theirs)
    assert loaded.window is None
    assert ["did you mean 'window'" in warning.message for warning in loaded.warnings] == [True]


def test_the_syntax_of_odcs_3_0():
    rules = [{"rule": "validValues", "validValues": [1, 2]}, {"rule": "duplicateCount", "mustBeLessThan": 3}]
    amount = field("a", "integer", minimum=0, exclusiveMinimum=True, quality=rules)
    loaded = contract(amount, field("at", "date"), apiVersion="v3.0.2", team=[{"username": "me@example.com"}])
    a, at = loaded.tables[0].fields
    assert dict(a.options) == {"exclusiveMinimum": 0}
    assert [(rule.kind, str(rule.limit)) for rule in a.quality] == [
        ("invalidValues", "0"),
        ("duplicateValues", "less than 3"),
    ]
    assert (at.type, at.accepts_dates, loaded.owner) == ("timestamp", True, "me@example.com")


def test_every_extension_reaches_the_model():
    lifecycle = {"stage": "deprecated", "deprecatedOn": "2026-11-01", "sunsetOn": "2027-05-01", "replacedBy": "b"}
    steady = own("distance", method="KS", threshold=0.15) | {"schedule": "0 20 * * *"}
    objective = custom(objective={"targetPercent": 99.5, "window": "P7D"}, calendar={"days": ["mon"], "holidays": "DE"})
    loaded = contract(
        field("a", "integer", ours={"unit": "cents", "lifecycle": lifecycle, "drift": False}, quality=[steady]),
        field("at", "timestamp"),
        table={"customProperties": custom(drift={"segmentBy": "a"}, undeclaredFields="fail")},
        slaProperties=[{"property": "latency", "value": 1.5, "unit": "h", "customProperties": objective}],
        support=[
            {"channel": "#chat", "tool": "slack"},
            {"channel": "#alerts", "tool": "slack", "scope": "notifications"},
        ],
        ours={
            "schedule": {"cron": "15 * * * *", "timezone": "Europe/Berlin"},
            "window": {"column": "t.at", "every": "P1D", "delay": "PT2H"},
            "consumers": [{"name": "report", "uses": ["t.a"]}],
            "changePolicy": {"noticePeriod": "P90D", "approvals": [{"consumer": "report", "version": "2.0.0"}]},
            "alerting": {"mention": "S01", "samples": False},
            "deadLetter": {"maxRejectedPercent": 1},
        },
    )
    table, sla = loaded.tables[0], loaded.slas[0]
    assert (table.fields[0].unit, table.fields[0].lifecycle.sunset_on.year, table.fields[0].drift) == (
        "cents",
        2027,
        False,
    )
    assert (table.drift.segment_by, table.undeclared_fields, loaded.channel) == (("a",), "fail", "#alerts")
    assert (sla.within, sla.objective.target_percent, sla.calendar.days) == (
        timedelta(minutes=90),
        Decimal("99.5"),
        {0},
    )
    assert loaded.schedule.crons == ("15 * * * *", "0 20 * * *")
    assert (loaded.window.delay, loaded.consumers[0].uses) == (timedelta(hours=2), ("t.a",))
    assert (
        loaded.change_policy.notice_period.days,
        loaded.alerting.mention,
        loaded.dead_letter.max_rejected_percent,
    ) == (90, ("S01",), 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        loaded.version = "2"


def test_a_broken_or_doubled_file_leaves_the_others_loaded():
    write_contract(file="all/a.yaml")
    write_contract(file="all/b.yaml")
    write_contract(file="all/c.yaml", version="2.0.0")
    text("all/d.yml", "id: [")
    found = load_all(["all"])
    assert [loaded.version for loaded in found.contracts] == ["1.0.0", "2.0.0"]
    assert [error.file for error in found.errors] == ["all/b.yaml", "all/d.yml"]


def test_the_sample_contracts_are_clean(cli):
    finished = cli("lint", "--strict", ROOT / "data/contracts")
    assert (finished.code, finished.out) == (0, "")
