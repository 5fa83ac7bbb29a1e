"""Edits that switch a check off or loosen it from afar, and harmless ones that look like them."""

import dataclasses
from dataclasses import dataclass
from datetime import date

import pytest

from contract_ops.contracts.model import Field
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops.governance.gate.policy import ContractChange
from contract_ops.governance.gate.sql_text import SqlText
from contract_ops_tests.building import DAILY, contract, custom, field, own, query

TODAY = date(2026, 3, 2)
AT, SEEN = field("at", "timestamp"), field("seen", "timestamp")
A, B, C = (field(name, "integer") for name in "abc")
KEY = A | {"primaryKey": True}
U = {"name": "u", "properties": [field("k", "integer"), SEEN]}
LATENCY = {"property": "latency", "value": 6, "unit": "h"}
DUPLICATES = {"metric": "duplicateValues", "mustBe": 0}
NULLS = {"metric": "nullValues", "mustBeLessThan": 5}
FILTERED_NULLS = NULLS | {"arguments": {"where": "b > 0"}}
PROD = {"server": "prod", "type": "local", "path": "t.csv", "format": "csv"}
DEV = PROD | {"server": "dev"}
LIVE = {"environment": "prod"}


def side(*fields, **options):
    return fields, options


def fresh(*fields, sla=None, **options):
    return side(*fields, slaProperties=[LATENCY | (sla or {})], **options)


def condition(expression):
    return own("condition", expression=expression)


def revenue(**arguments):
    return side(A, B, quality=[own("metric", **{"expression": "sum(a)"} | arguments)])


def reconciled(**arguments):
    return side(A, quality=[own("reconcile", **{"expression": "sum(a)", "against": "o.yaml#t"} | arguments)])


def under(name, rule, **keys):
    return field(name, "integer", quality=[rule], **keys)


def on_object(*fields, **ours):
    return side(*fields, table={"customProperties": custom(**ours)})


def segmented(by, *fields):
    return on_object(*fields, drift={"segmentBy": by})


def cron(expression, **more):
    return side(ours={"schedule": {"cron": expression, **more}})


def servers(*entries):
    return side(servers=list(entries))


def number(kind="integer", **options):
    return side(field("n", kind, **options))


def deadline(value):
    return side(AT, slaProperties=[{"property": "timeOfAvailability", "value": value}])


def weekdays(zone):
    return fresh(AT, sla={"customProperties": custom(calendar={"days": ["mon", "tue"], "timezone": zone})})


CASES = {
    "a second timestamp": (fresh(AT), fresh(AT, SEEN), "field-added slo-loosened"),
    "a second timestamp and an element": (fresh(AT), fresh(AT, SEEN, sla={"element": "at"}), "field-added"),
    "an object with a timestamp": (fresh(AT), fresh(AT, tables=[U]), "object-added slo-loosened"),
    "an SLA made measurable": (fresh(AT, SEEN), fresh(AT, SEEN, sla={"element": "at"}), "slo-tightened"),
    "another element": (
        fresh(AT, SEEN, sla={"element": "at"}),
        fresh(AT, SEEN, sla={"element": "seen"}),
        "slo-loosened slo-tightened",
    ),
    "one more element": (
        fresh(AT, SEEN, sla={"element": "at"}),
        fresh(AT, SEEN, sla={"element": "at, seen"}),
        "slo-tightened",
    ),
    "a deadline that is later in summer": (deadline("09:00 Europe/Berlin"), deadline("09:00+01:00"), "slo-loosened"),
    "days off in another zone": (weekdays("UTC"), weekdays("Asia/Tokyo"), "slo-loosened"),
    "a window": (side(AT), side(AT, ours={"window": DAILY}), "slo-loosened"),
    "a window for a second object": (
        side(AT, tables=[U], ours={"window": DAILY}),
        side(AT, tables=[U], ours={"window": DAILY | {"column": ["t.at", "u.seen"]}}),
        "slo-loosened",
    ),
    "hourly to daily": (side(), cron("@daily"), "slo-loosened"),
    "no weekends": (cron("0 6 * * *"), cron("0 6 * * 1-5"), "slo-loosened"),
    "as many runs, bunched": (cron("0 0,12 * * *"), cron("0 0,1 * * *"), "slo-loosened"),
    "fewer runs, the same longest gap": (cron("0 8-18 * * *"), cron("0 8,18 * * *"), "slo-loosened"),
    "hardly ever": (cron("0 0 1 1 *"), cron("0 0 29 2 *"), "slo-loosened"),
    "more often": (side(), cron("* * * * *"), "detail-changed"),
    "another minute": (side(), cron("15 * * * *"), "detail-changed"),
    "another weekday": (cron("0 6 * * 1"), cron("0 9 * * 5"), "detail-changed"),
    "another day of the month": (cron("0 6 1 * *"), cron("0 6 L * *"), "detail-changed"),
    "another zone": (cron("0 6 * * *"), cron("0 6 * * *", timezone="Asia/Tokyo"), "detail-changed"),
    "lower sensitivity": (on_object(A), on_object(A, drift={"sensitivity": "low"}), "rule-loosened"),
    "higher sensitivity": (on_object(A), on_object(A, drift={"sensitivity": "high"}), "rule-tightened"),
    "no segments": (on_object(A, drift={"segmentBy": "a"}), on_object(A), "rule-loosened"),
    "segments off": (on_object(A), segmented(False, A), "rule-loosened"),
    "segments on": (segmented(False, A), on_object(A), "rule-tightened"),
    "one segment fewer": (segmented(["a", "s"], A, field("s")), segmented("a", A, field("s")), "rule-loosened"),
    "one segment more": (segmented("a", A, field("s")), segmented(["s", "a"], A, field("s")), "rule-tightened"),
    "declared segments off": (segmented("a", A), segmented(False, A), "rule-loosened"),
    "drift holidays": (on_object(A), on_object(A, drift={"holidays": ["2026-12-25"]}), "rule-loosened"),
    "no drift": (on_object(A), on_object(A, drift=False), "rule-removed"),
    "null texts": (side(), side(reader={"nullValues": ["-1"]}), "format-changed"),
    "null texts reordered": (side(reader={"nullValues": ["a", "b"]}), side(reader={"nullValues": ["b", "a"]}), ""),
    "day first": (side(reader={"dayFirst": True}), side(reader={"dayFirst": False}), "format-changed"),
    "another file format": (servers(PROD), servers(PROD | {"format": "json"}), "format-changed"),
    "no server": (servers(PROD), servers(), "slo-loosened"),
    "no default server": (servers(PROD), servers(PROD, DEV), "slo-loosened detail-changed"),
    "a second server": (servers(PROD | LIVE), servers(PROD | LIVE, DEV), "detail-changed"),
    "a second server, and a mark on the first": (servers(PROD), servers(PROD | LIVE, DEV), "detail-changed"),
    "another default": (servers(PROD | LIVE, DEV), servers(PROD, DEV | LIVE), "slo-loosened detail-changed"),
    "a renamed server": (servers(PROD), servers(DEV), "location-changed"),
    "a described server": (servers(PROD), servers(PROD | {"description": "The lake."}), "detail-changed"),
    "SQL on Spark": (
        side(A, quality=[query("SELECT 0"), condition("a > 0")]),
        side(A, quality=[query("SELECT 0"), condition("a > 0")], ours={"checkEngine": "spark"}),
        "detail-changed rule-removed",
    ),
    "a metric removed": (revenue(), side(A, B), "rule-removed"),
    "a metric's layout": (revenue(), revenue(expression="SUM( a )"), ""),
    "a metric's groups dropped": (revenue(by="b"), revenue(), "rule-loosened"),
    "a metric's limit lowered": (revenue(mustBeGreaterThan=-0.5), revenue(mustBeGreaterThan=-0.6), "rule-loosened"),
    "a metric's limit raised": (revenue(mustBeGreaterThan=0.5), revenue(mustBeGreaterThan=0.6), "rule-tightened"),
    "a metric's limit dropped": (revenue(mustBe=0), revenue(), "rule-loosened rule-downgraded"),
    "a metric on Spark": (
        revenue(),
        side(A, B, **revenue()[1], ours={"checkEngine": "spark"}),
        "detail-changed rule-removed",
    ),
    "a wider tolerance": (reconciled(), reconciled(tolerancePercent=0.1), "rule-loosened"),
    "a narrower tolerance": (reconciled(tolerancePercent=0.2), reconciled(tolerancePercent=0.1), "rule-tightened"),
    "another other side": (reconciled(), reconciled(against="p.yaml#t"), "rule-loosened"),
    "another expression there": (reconciled(), reconciled(againstExpression="sum(b)"), "rule-loosened"),
    "a default spelled out": (reconciled(), reconciled(againstExpression="SUM(a)"), ""),
    "a wider whole row": (side(A, quality=[DUPLICATES]), side(A, B, quality=[DUPLICATES]), "field-added rule-loosened"),
    "a wider closed object": (
        on_object(A, undeclaredFields="fail"),
        on_object(A, B, undeclaredFields="fail"),
        "field-added constraint-loosened",
    ),
    "a query of all columns that counts rows": (
        side(A, quality=[query("SELECT count(*) FROM (SELECT * FROM t WHERE a < 0)")]),
        side(A, B, quality=[query("SELECT count(*) FROM (SELECT * FROM t WHERE a < 0)")]),
        "field-added",
    ),
    "a condition's field removed": (
        side(under("a", condition("a > b")), B),
        side(under("a", condition("a > b"))),
        "field-removed rule-removed",
    ),
    "a query's object removed": (
        side(under("a", query("SELECT count(*) FROM t ANTI JOIN u ON a = k")), tables=[U]),
        side(under("a", query("SELECT count(*) FROM t ANTI JOIN u ON a = k"))),
        "object-removed rule-removed",
    ),
    "a foreign key's target removed": (
        side(field("a", "integer", relationships=[{"to": "u.k"}]), tables=[U]),
        side(field("a", "integer", relationships=[{"to": "u.k"}]), tables=[U | {"properties": [SEEN]}]),
        "key-removed field-removed",
    ),
    "a condition moved": (side(under("a", condition("a > b")), B), side(A, B, quality=[condition("a > b")]), ""),
    "a placeholder moved": (
        side(under("a", condition("{property} > 0")), B),
        side(A, under("b", condition("{property} > 0"))),
        "rule-removed rule-added",
    ),
    "a rename followed": (
        side(under("a", condition("a > b")), field("b", "integer", id="f")),
        side(under("a", condition("a > c")), field("c", "integer", id="f")),
        "field-renamed",
    ),
    "a rule that cannot be enforced": (side(under("a", NULLS)), side(under("a", FILTERED_NULLS)), "rule-removed"),
    "a rule that now can": (side(under("a", FILTERED_NULLS)), side(under("a", NULLS)), "rule-tightened"),
    "an SLA in words": (fresh(AT), fresh(AT, sla={"value": "real-time", "unit": ""}), "slo-loosened"),
    "an SLA in figures": (fresh(AT, sla={"value": "real-time", "unit": ""}), fresh(AT), "slo-tightened slo-reworded"),
    "the Slack channel is removed": (side(A), side(A, support=[]), "owner-removed detail-changed"),
    "samples are turned on": (
        side(A, ours={"alerting": {"samples": False}}),
        side(A),
        "definition-reworded detail-changed",
    ),
    "a key is also called required": (side(KEY), side(KEY | {"required": True}), ""),
    "a key is no longer called required": (side(KEY | {"required": True}), side(KEY), ""),
    "another name for UTC": (
        side(AT, ours={"window": DAILY}),
        side(AT, ours={"window": DAILY | {"timezone": "Etc/UTC"}}),
        "",
    ),
    "a bound that cannot be enforced": (
        number("date", minimum="2020-01-01"),
        number("date", minimum="today"),
        "constraint-loosened",
    ),
    "a bound that never could": (number("date", minimum="today"), number("date"), "definition-reworded"),
    "to exclusive": (number(minimum=0), number(exclusiveMinimum=0), "constraint-tightened"),
    "to inclusive": (number("number", exclusiveMaximum=1), number("number", maximum=1), "constraint-loosened"),
    "the same integers": (number(minimum=1), number(exclusiveMinimum=0), ""),
    "other numbers": (number("number", minimum=1), number("number", exclusiveMinimum=0), "constraint-loosened"),
    "an idle bound dropped": (number(minimum=5, exclusiveMinimum=0), number(minimum=5), ""),
    "no physical type": (number(physicalType="bigint"), number(), "rule-removed"),
    "a width respelt": (number(format="i32"), number(physicalType="int"), ""),
    "a date stored otherwise": (
        number("date", physicalType="text"),
        number("date", physicalType="date"),
        "type-changed",
    ),
    "a least count to a share of none": (
        side(under("a", {"metric": "nullValues", "mustBeGreaterThan": 5})),
        side(under("a", {"metric": "nullValues", "mustBe": 0, "unit": "percent"})),
        "rule-loosened",
    ),
}


def build(spec):
    fields, options = spec
    return contract(*fields, **options)


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_an_edit_is_rated_by_what_it_does_to_the_checks(before, after, expected):
    assert [change.type.name for change in compare_contracts(build(before), build(after))] == expected.split()


def test_sql_is_compared_by_its_tokens():
    (table,) = contract(A).tables
    same = [
        ("a>0 and b<-1", "A > 0\n  AND b < - 1 -- why"),
        ("SELECT count(*) FROM {object};", 'select COUNT( * ) /* all /* of */ them */ from "T"'),
        ("a>/* c */1", "a > 1"),
    ]
    different = [
        ("a > 0 -- why\nAND b > 0", "a > 0 -- why AND b > 0"),
        ("a > 0 -- it's so\nAND b = 'x  y'", "a > 0 -- it's so\nAND b = 'x y'"),
        ("a = 'X'", "a = 'x'"),
        ("a = '--' AND b", "a = '--' OR b"),
        (r"a = E'\' X'", r"a = E'\' x'"),
        ("a = $$X  -- y$$", "a = $$X  -- z$$"),
        ('"a  b" > 0', '"a b" > 0'),
        ('a = "null"', "a = null"),
        ("a > ${LOW}", "a > ${low}"),
        ("a - -1 > 0", "a --1 > 0"),
        ("a > 0", "a > 0 /* open"),
    ]
    equal = [pair for pair in same + different if len({SqlText.parse(sql, table, ()) for sql in pair}) == 1]
    assert equal == same


EXPERIMENTAL = {"lifecycle": {"stage": "experimental"}}
SUNSET = {"lifecycle": {"deprecatedOn": "2026-01-01", "sunsetOn": "2026-03-01"}}
RULE = condition("a = b * 100")


@pytest.mark.parametrize(
    ("before", "after", "approval", "blocked_for"),
    [
        ([A, under("b", RULE)], [A, B], None, ["of-a"]),
        ([A, under("b", RULE)], [A, B], "t.a", []),
        ([A, under("b", RULE)], [A], None, ["of-a"]),
        ([A, under("b", condition("b > 0 -- as a is"))], [A, B], None, []),
        (
            [A, under("b", query("SELECT count(*) FROM u WHERE k = 0 OR k IN (SELECT b FROM t)"))],
            [A, B],
            None,
            ["of-k"],
        ),
        ([A, under("b", RULE, ours=EXPERIMENTAL)], [A, field("b", "integer", ours=EXPERIMENTAL)], None, ["of-a"]),
        ([A, under("b", RULE, ours=SUNSET)], [A, field("b", "integer", ours=SUNSET)], None, ["of-a"]),
        ([A, under("b", RULE, ours=SUNSET)], [A], None, []),
        ([under("a", RULE), B], [under("a", RULE)], None, ["of-a"]),
    ],
)
def test_a_rule_protects_the_consumers_of_every_field_that_it_reads(before, after, approval, blocked_for):
    consumers = {"consumers": [{"name": "of-a", "uses": ["t.a"]}, {"name": "of-k", "uses": ["u.k"]}]}
    approvals = {"changePolicy": {"approvals": [{"consumer": "of-a", "field": approval}]}} if approval else {}
    old = contract(*before, tables=[U], ours=consumers)
    new = contract(*after, tables=[U], ours=consumers | approvals, version="2.0.0")
    result = ContractChange(old, new, TODAY).evaluate()
    assert [name for change in result.changes for name in change.missing_approvals] == blocked_for
    assert result.blocked == bool(blocked_for)


def test_an_attribute_that_the_gate_does_not_know_is_never_safe():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class FilteredField(Field):
        row_filter: str

    def filtered(row_filter):
        plain = contract(A)
        (table,) = plain.tables
        fields = (FilteredField(**vars(table.fields[0]), row_filter=row_filter),)
        return dataclasses.replace(plain, tables=(dataclasses.replace(table, fields=fields),))

    (change,) = compare_contracts(filtered("true"), filtered("false"))
    assert (change.type.name, change.message) == ("rule-loosened", "its row filter changed, which may weaken a check")


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("a <= b", "((a) <= b)", True),
        ("a > 1.5 AND b > 0 OR c = 1", "((a > 1.5) AND(b > 0)) OR (c = 1)", True),
        ("SELECT count(*) FROM t WHERE a < 0", "SELECT count(*) FROM t WHERE (a < 0)", True),
        ("a > 0 AND b > 0 OR c = 1", "a > 0 AND (b > 0 OR c = 1)", False),
        ("a - b - c > 0", "a - (b - c) > 0", False),
        ("a = ' 1 '", "a = '(1)'", False),
        ("a > 0", "(a > 0", False),
    ],
)
def test_parentheses_count_only_where_they_change_the_meaning(old, new, is_same):
    (table,) = contract(A, B, C).tables
    assert (SqlText.parse(old, table, ()) == SqlText.parse(new, table, ())) == is_same
