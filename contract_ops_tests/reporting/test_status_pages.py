"""The wording and the pictures of the boards and the status pages."""

import re
from base64 import b64decode
from datetime import timedelta
from pathlib import Path

from contract_ops import Monitor
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.reporting.board import format_failure
from contract_ops.reporting.markdown import check_description
from contract_ops.reporting.status_pages import render_board
from contract_ops_tests.building import NOW, field, parquet, write_contract

KEY = HistoryKey("c", 1, "lake")


def test_the_bars_of_a_contract_that_has_stopped_end_before_today():
    today = NOW.date()
    status = ContractStatus(history_key=KEY, summary=ContractSummary(version="1"), days={today - timedelta(2): "pass"})
    svg = b64decode(re.search(r"base64,(\S+)", render_board([status], 3, today))[1]).decode()
    bars_by_look = [path.count("M") for path in re.findall(r'd="(M1\.5[^"]*)"', svg)]
    assert bars_by_look == [1]  # the first day looks like neither of the other two


def test_a_field_of_one_of_several_objects_is_named_with_it_and_a_runbook_stays_one_link():
    runbook = [{"type": "runbook", "url": "https://wiki.example.com/Data Team/orders"}]
    write_contract(field("x", "integer", minimum=0), authoritativeDefinitions=runbook)
    parquet(x=[-1])
    (failure,) = Monitor("c.yaml").run().problems
    assert [format_failure(failure), format_failure(failure, several_objects=True)] == ["x: minimum", "t.x: minimum"]
    assert failure.runbook == "https://wiki.example.com/Data%20Team/orders"


def test_a_check_that_measured_nothing_does_not_say_that_it_covers_any_rows():
    write_contract(field("x", "integer", minimum=0), path="absent.parquet")
    skipped = [result for result in Monitor("c.yaml").run().results if result.rule == "minimum"]
    description = check_description(skipped, {}, "Covers all rows.")
    assert ("could not be read" in description, "Covers" in description) == (True, False)


def test_the_html_report_names_a_draft_and_waived_rows(cli):
    parquet(x=[-1])
    for name, status in (("c", "active"), ("d", "draft")):
        write_contract(field("x", "integer", minimum=0), id=name, file=f"{name}.yaml", status=status)
        Monitor(f"{name}.yaml").run()
    cli("resolve", "c", "--reason", "known")
    Monitor("c.yaml").run()
    cli("report", "-o", "report.html")
    page = Path("report.html").read_text()
    assert [page.count(said) for said in ("(draft)", "some bad rows are waived", "passes with waived rows")] == [1] * 3
