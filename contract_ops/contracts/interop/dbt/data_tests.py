"""Turn a table's dbt tests into rules that fail on exactly the same data.

A test becomes a library rule if one is the same, else a condition if it only filters rows, and else a SQL rule. One
that cannot be any of these is kept as a rule for the engine `dbt`, which is never run, but which the gate protects.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from contract_ops.contracts.interop.dbt.library_rules import add_library_rule, find_known_test
from contract_ops.contracts.interop.dbt.nodes import Config, Node
from contract_ops.contracts.interop.dbt.project import to_name
from contract_ops.contracts.interop.dbt.sql_rules import TableQuery, differs_only_in_ephemeral_models
from contract_ops.contracts.interop.dbt.table_draft import (
    Entry,
    NotCarriedError,
    TableDraft,
    clean_description,
)

KEPT_TEST = "left as it was imported, "  # begins the note on a test that the artifacts do not show

_COMPARISON = re.compile(r"(!=|<>|>=|<=|>|<|=)(-?[0-9]{1,30}(?:\.[0-9]{1,30})?)")
# A dbt threshold says when a test fails, and an ODCS operator when it passes.
_OPPOSITES = {
    "!=": "mustBe",
    "<>": "mustBe",
    "=": "mustNotBe",
    ">": "mustBeLessOrEqualTo",
    ">=": "mustBeLessThan",
    "<": "mustBeGreaterOrEqualTo",
    "<=": "mustBeGreaterThan",
}
_ANY_FAILURE = ("!=0", "<>0", ">0", ">=1")
_SOME_FAILURES = re.compile(r">[0-9]+|>=[1-9][0-9]*|!=0|<>0")
_READS_ENVIRONMENT = re.compile(r"\benv_var\s*\(")
_CHANGES_BETWEEN_RUNS = re.compile(r"\b(run_started_at|invocation_id|modules\.datetime|run_query|get_column_values)\b")
_WARNING_SUFFIX = "_warning"
_ID_DIGEST = re.compile(r"_[0-9a-f]{6}(?=_warning$|$)")
_MEASURE_KEYS = ("metric", "arguments", "query", "implementation")
_ENGINE = "dbt"


class _NotCompiledError(NotCarriedError):
    """The manifest lacks a test's SQL, so what an earlier import made of the test stays."""


@dataclass(frozen=True)
class _Threshold:
    """When a test fails at one severity: `condition` is SQL that follows the number of failures."""

    condition: str
    rule: Entry  # the id, and the severity if it is a warning

    @property
    def limit(self) -> Entry | None:
        """The ODCS operator that the number must meet, or None if the condition is no single comparison."""
        if not (comparison := _COMPARISON.fullmatch(_normalize(self.condition))):
            return None
        number = comparison[2]
        return {_OPPOSITES[comparison[1]]: Decimal(number) if "." in number else int(number)}


def add_tests(table: TableDraft) -> None:
    """Add the rules of all of a table's tests. Those of columns go first, as a test of the table may rely on them."""
    tests = [(test, _find_column(table, test)) for test in table.project.manifest.tests_of(table.node)]
    uses = Counter((column, _name_rule(test)) for test, column in tests)
    for test, column in sorted(tests, key=lambda pair: pair[1] is None):
        rule_id = _name_rule(test)
        if uses[column, rule_id] > 1:
            rule_id += f"_{hashlib.sha256(test.id.encode(errors='replace')).hexdigest()[:6]}"
        for threshold in _list_thresholds(test.config, rule_id):
            _add_rule_or_placeholder(table, test, column, threshold)
    if table.existing:
        for column in {column for _, column in tests}:
            _keep_ids(table.rules_of(column), table.existing_rules(column))


def _keep_ids(rules: list[Entry], existing: dict[str, Entry]) -> None:
    """Give a rule the id that it had before another test of its kind came or went, and so its edits and history."""

    def identify(rule: Entry) -> list[object]:
        return [_ID_DIGEST.sub("", str(rule.get("id"))), *map(rule.get, _MEASURE_KEYS)]

    free = existing.keys() - {rule["id"] for rule in rules}
    for rule in rules:
        if rule["id"] in existing:
            continue
        if former_ids := [rule_id for rule_id in free if identify(existing[rule_id]) == identify(rule)]:
            rule["id"] = min(former_ids)
            free.remove(rule["id"])


def _find_column(table: TableDraft, test: Node) -> str | None:
    """Return the key of the column that a test is about, if it is about one."""
    name = test.column_name or (test.generic.kwargs.get("column_name") if test.generic else None)
    return table.find_column(name) if isinstance(name, str) else None


def _name_rule(test: Node) -> str:
    """Return the id of a test's rule: its own name, or its macro's if dbt made the name up, which may list values."""
    is_made_up = test.generic and re.match(rf"(\w+_)?{re.escape(test.generic.name[:20])}\w*_", test.name)
    return to_name(test.generic.name if test.generic and is_made_up else test.name) or "test"


def _add_rule_or_placeholder(table: TableDraft, test: Node, column: str | None, threshold: _Threshold) -> None:
    """Add the rule for one threshold of a test or, with a note, a rule that only names the test."""
    rule_id = threshold.rule["id"]
    existing = table.existing_rules(column).get(rule_id)
    has_placeholder = existing is not None and existing.get("engine") == _ENGINE
    try:
        if table.keeps_columns and has_placeholder:
            raise NotCarriedError("it was not carried over before")
        _add_rule(table, test, column, threshold)
    except NotCarriedError as error:
        if isinstance(error, _NotCompiledError) and existing and not has_placeholder:
            table.unknown.add((*table.path_of(column), "quality", rule_id))
            table.keep_other_tables()
            table.notes.add(test.name, f"{KEPT_TEST}as {error}")
            return
        placeholder = {"id": rule_id, "type": "custom", "engine": _ENGINE, "implementation": _describe_test(test)}
        table.rules_of(column).append(placeholder | threshold.rule)
        table.notes.add_not_carried(test.name, error)


def _describe_test(test: Node) -> str:
    """Return a test's kind, and a digest of all that it is given, by which the gate sees that it has changed."""
    config = test.config
    given = [test.id, "" if test.generic else test.raw_code, config.warn_if, config.error_if]
    given.append(str(test.unrendered_config.get("where", config.where)))
    digest = hashlib.sha256(_normalize(" ".join(given)).encode(errors="replace")).hexdigest()[:8]
    return f"{_kind_of(test)} ({digest})"


def _kind_of(test: Node) -> str:
    """Return the name of a test's macro, or of a singular test."""
    return f"{test.generic.namespace}.{test.generic.name}".lstrip(".") if test.generic else test.name


def _normalize(text: str) -> str:
    """Return SQL in lower case and without white space, so that two spellings of it compare equal."""
    return "".join(text.lower().split())


def _list_thresholds(config: Config, rule_id: str) -> list[_Threshold]:
    """Return when a test is an error, and when else it is a warning. With `severity: warn`, dbt ignores `error_if`."""
    if config.severity.lower() == "warn":
        return [_Threshold(config.warn_if, {"id": rule_id, "severity": "warning"})]
    error_if, warn_if = _normalize(config.error_if), _normalize(config.warn_if)
    thresholds = [_Threshold(config.error_if, {"id": rule_id})]
    if error_if != warn_if and not (error_if in _ANY_FAILURE and _SOME_FAILURES.fullmatch(warn_if)):
        thresholds.append(_Threshold(config.warn_if, {"id": rule_id + _WARNING_SUFFIX, "severity": "warning"}))
    return thresholds


def _add_rule(table: TableDraft, test: Node, column: str | None, threshold: _Threshold) -> None:
    """Add the rule for one threshold of a test. Raises NotCarriedError."""
    config = test.config
    _require_constant(table, test)
    counts_rows = _normalize(config.fail_calc) == "count(*)"
    fails_for_any_row = counts_rows and config.limit != 0 and _normalize(threshold.condition) in _ANY_FAILURE
    # The gate must not take it for a change that the same test could now be written in a better form.
    existing = table.existing_rules(column).get(threshold.rule["id"], {}) if table.keeps_columns else {}
    form = existing.get("type")
    if fails_for_any_row and not form and add_library_rule(table, test, column, threshold.rule):
        return
    counts_all_nulls = counts_rows and config.limit is None and not config.where
    if counts_all_nulls and column and threshold.limit and find_known_test(table, test) == "not_null":
        entry = {"metric": "nullValues", **threshold.limit}
    else:
        query = _read_query(table, test, column)
        condition = query.to_condition() if fails_for_any_row and form != "sql" else None
        entry = condition or _to_sql_rule(query, test, threshold)
        _keep_query_of_same_test(entry, existing, table.project.dialect)
    if description := clean_description(test.description):
        entry["description"] = description
    table.rules_of(column).append({"id": threshold.rule["id"], **entry, **threshold.rule})


def _keep_query_of_same_test(entry: Entry, existing: Entry, dialect: str) -> None:
    """Give a rule its existing query if only an ephemeral model has changed, which is no change to the test."""
    if differs_only_in_ephemeral_models(str(existing.get("query", "")), entry.get("query", ""), dialect):
        entry["query"] = existing["query"]


def _require_constant(table: TableDraft, test: Node) -> None:
    """Raise NotCarriedError if a test's SQL holds a value of the moment, or of the environment, such as a secret."""
    macros = [macro.macro_sql for macro in table.project.manifest.list_own_macros(test)]
    given = [test.raw_code, str(test.generic.kwargs if test.generic else ""), str(test.unrendered_config)]
    code = " ".join([*given, *macros])
    if _READS_ENVIRONMENT.search(code):
        raise NotCarriedError("it reads an environment variable, which may hold a secret")
    if _CHANGES_BETWEEN_RUNS.search(code):
        raise NotCarriedError("its compiled SQL changes from run to run")


def _read_query(table: TableDraft, test: Node, column: str | None) -> TableQuery:
    """Return the query for a test's failures."""
    if not column and test.column_name.isidentifier():
        raise NotCarriedError("the table has no such column")
    if not test.compiled_code.strip():
        raise _NotCompiledError("the manifest has no compiled SQL for it; run 'dbt compile'")
    read = table.project.manifest.find_tables_read(test)
    return TableQuery(table, test.compiled_code, [node for node in read if node is not table.node])


def _to_sql_rule(query: TableQuery, test: Node, threshold: _Threshold) -> Entry:
    """Return the SQL rule that computes a test's number of failures as dbt does."""
    measure, limit = test.config.fail_calc, threshold.limit
    if not limit:
        measure, limit = f"case when {measure} {threshold.condition} then 1 else 0 end", {"mustBe": 0}
    return query.to_query(measure, test.config.limit) | limit | {"description": f"the failures of {_kind_of(test)}"}
