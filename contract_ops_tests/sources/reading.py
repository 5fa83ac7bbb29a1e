"""What a contract's own SQL sees of a source."""

import re
from datetime import date, datetime
from decimal import Decimal

from contract_ops_tests.building import check, field, query, result

FIELDS = (
    field("id", "integer"),
    field("amount", "number"),
    field("paid", "boolean"),
    field("day", "date"),
    field("at", "timestamp"),
    field("city"),
)
NAMES = [declared["name"] for declared in FIELDS]
ROWS = [
    (1200, Decimal("1234.5"), True, date(2026, 2, 13), datetime(2026, 2, 13, 14, 5, 9), "Zürich"),
    (2, Decimal("-0.25"), False, date(2026, 2, 3), datetime(2026, 2, 3, 0, 30), 'São "Paulo", SP'),
    (3, None, None, None, None, None),
]


def as_text(value):
    return "~" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def assert_reads(rows, *fields, malformed=0, **options):
    """The source holds exactly these rows, in any order, and nothing is wrong with them."""
    cells = ", ".join(f"""coalesce(CAST("{f["name"]}"{_as_double(f)} AS VARCHAR), '~')""" for f in fields)
    expected = "\n".join(sorted("^".join(map(as_text, row)) for row in rows)).replace("'", "''")
    seen = f"SELECT concat_ws('^', {cells}) AS line FROM t"
    rule = query(f"SELECT coalesce(string_agg(line, chr(10) ORDER BY line), '') = '{expected}' FROM ({seen})", mustBe=1)
    report = check(*fields, quality=[rule], **options)
    assert [(r.id, r.message) for r in report.problems if r.rule != "wellFormed"] == []
    assert result(report, "source").value == len(rows)
    assert sum(r.value for r in report.problems) == malformed
    return report


def malformed_lines(report):
    return [int(line) for line in re.findall(r"line (\d+) \(", result(report, "wellFormed").message)]


def _as_double(declared):
    return "::DOUBLE" if declared["logicalType"] == "number" else ""


def error_message(*fields, rule="source", **options):
    report = check(*fields, **options)
    assert report.status == result(report, rule).status == "error"
    return result(report, rule).message
