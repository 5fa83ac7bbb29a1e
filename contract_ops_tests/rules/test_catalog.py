"""The rule catalogue is complete, and the manual's three edits are all that a new row rule needs."""

import json
import re
import textwrap

import pandas as pd
import pytest

import contract_ops
from contract_ops.contracts import rule_catalog
from contract_ops.contracts.rule_catalog import CATALOG, DESCRIPTIVE_OPTIONS, MeasureKind
from contract_ops.contracts.standard import odcs_schema
from contract_ops.engines.duckdb import predicates as duckdb_predicates
from contract_ops.engines.python import predicates as python_predicates
from contract_ops.model.results import AGE_RULES
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops_tests.building import ROOT, text

GUIDE = (ROOT / "docs" / "guides" / "extending.md").read_text().partition("## Add a row rule")[2].partition("\n## ")[0]
CONTRACT = """
apiVersion: v3.1.0
kind: DataContract
id: shop
version: 1.0.0
status: active
schema:
  - name: orders
    properties:
      - name: order_id
        logicalType: string
"""


def blocks(language):
    return [textwrap.dedent(block) for block in re.findall(rf"(?s)```{language}\n(.*?) *```", GUIDE)]


def values_under(node, key):
    if isinstance(node, dict):
        if key in node:
            yield node[key]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from values_under(child, key)


@pytest.mark.parametrize("engine", [duckdb_predicates, python_predicates])
def test_an_engine_has_a_predicate_for_every_row_rule_and_no_other(engine):
    assert set(engine.PREDICATES) == {name for name, spec in CATALOG.items() if spec.kind is MeasureKind.ROWS}


def test_every_rule_that_counts_rows_has_its_wording():
    assert not [spec.name for spec in CATALOG.values() if spec.kind in ROW_LEVEL_KINDS and not spec.wording]


def test_every_option_and_metric_of_the_standard_is_in_the_catalogue():
    options = {
        name for node in values_under(odcs_schema(), "logicalTypeOptions") for name in node.get("properties", ())
    }
    metrics = {name for node in values_under(odcs_schema(), "metric") for name in node.get("enum", ())}
    assert "multipleOf" in options and options - set(CATALOG) == set(DESCRIPTIVE_OPTIONS)
    assert metrics == {name for name, spec in CATALOG.items() if spec.metric_arguments}


def test_the_rules_whose_value_is_an_age_are_those_about_freshness():
    assert set(AGE_RULES) == {name for name, spec in CATALOG.items() if spec.kind is MeasureKind.FRESHNESS}


@pytest.fixture
def contract_with_new_rule(monkeypatch):
    spec_entry, *predicate_entries = blocks("python")
    spec = eval(spec_entry, vars(rule_catalog))
    monkeypatch.setitem(CATALOG, spec.name, spec)
    for engine, entry in zip((duckdb_predicates, python_predicates), predicate_entries, strict=True):
        monkeypatch.setitem(engine.PREDICATES, spec.name, eval(f"{{{entry}}}", vars(engine))[spec.name])
    return text("c.yaml", CONTRACT + textwrap.indent(blocks("yaml")[0], " " * 8))


def test_the_manuals_new_rule_prints_what_the_manual_shows(cli, contract_with_new_rule):
    finished = cli("check", contract_with_new_rule, "--data", text("orders.csv", "order_id\nORD-1\nX-2\n"))
    assert finished.code == 1
    assert re.search(r"(?s)```text\n(.*?)```", GUIDE)[1] in finished.out


def test_the_manuals_new_rule_rejects_the_same_rows_in_both_engines(contract_with_new_rule):
    order_ids = ["ORD-1", "X-2", None]
    _, rejected = contract_ops.split(contract_with_new_rule, pd.DataFrame({"order_id": order_ids}))
    validator = contract_ops.RecordValidator(contract_with_new_rule)
    assert list(rejected["order_id"]) == ["X-2"]
    assert [order_id for order_id in order_ids if validator.validate({"order_id": order_id})] == ["X-2"]


def test_the_gate_blocks_the_removal_of_the_manuals_new_rule(cli, contract_with_new_rule):
    finished = cli("gate", contract_with_new_rule, text("new.yaml", CONTRACT), "--format", "json")
    assert finished.code == 1
    assert "startsWith" in json.dumps(finished.records)


def test_a_row_rule_on_a_whole_object_is_an_error(contract_with_new_rule):
    misplaced = text("object.yaml", CONTRACT + textwrap.indent(blocks("yaml")[0], " " * 4))
    (problem,) = contract_ops.check(misplaced, pd.DataFrame({"order_id": ["ORD-1"]})).problems
    assert (problem.status, problem.message) == ("error", "startsWith judges one field; move the rule under that field")
