"""Find the weak spots of a valid contract, without reading data.

The warnings are of two sorts: what would keep an alert from reaching anyone, such as a missing owner, and what cannot
be enforced, such as limits that contradict each other.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from contract_ops.alerts.slack.recipients import describe_unreachable_recipients
from contract_ops.common.errors import ContractProblem
from contract_ops.common.formatting import format_duration, quote_value, suggest_alternative
from contract_ops.common.settings import load_settings
from contract_ops.contracts.limits import ANY_NUMBER_RULES
from contract_ops.contracts.loader import is_contract_file, load_all
from contract_ops.contracts.model import (
    NUMERIC_TYPES,
    Contract,
    Field,
    QualityRule,
    Server,
    Table,
    iter_field_paths,
    list_references,
)
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS
from contract_ops.contracts.servers import unusable_reason
from contract_ops.contracts.thresholds import Limit
from contract_ops.governance.gate.sql_text import SQL_ARGUMENTS
from contract_ops.governance.lint_aggregates import check_aggregate_rule
from contract_ops.rules.ecma_regex import compile_pattern
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule
from contract_ops.sources.databases.registry import OTHER_SERVER_TYPES, find_kind, unreadable_reason

_Warning = tuple[int | None, str]  # its line in the contract, if it has one, and its message

_FILE_SERVER_TYPES = ("local", "s3")
_TABLE_FORMATS = ("delta", "iceberg", "duckdb")  # kept in files, but read as one table
_MONEY_WORDS = set("amount balance cents cost fare fee fees price refund revenue salary subtotal tax total".split())
_NOT_MONEY_WORDS = set("count id items pct percent quantity rate ratio rows seconds time".split())
_SIZE_OPTION_PAIRS = (("minLength", "maxLength"), ("minItems", "maxItems"), ("minProperties", "maxProperties"))
_SMALLEST_TOLERANCE_PERCENT = Fraction(1, 1000)  # a limit that allows this share of rows means to tolerate some
_PERCENT_STEP = Fraction(1, 10**12)  # finer than any percentage that a contract would state
# For each option, whether a value violates its argument.
_VIOLATES_OPTION: dict[str, Callable[[Any, Any], Any]] = {
    "minimum": operator.lt,
    "maximum": operator.gt,
    "exclusiveMinimum": operator.le,
    "exclusiveMaximum": operator.ge,
    "minLength": lambda value, length: len(value) < length,
    "maxLength": lambda value, length: len(value) > length,
    "multipleOf": lambda value, step: Fraction(value) % Fraction(step) != 0,
    "pattern": lambda value, pattern: _fails_pattern(value, pattern),
}


def lint(contract: Contract) -> list[ContractProblem]:
    """Return a contract's warnings in the order of their lines, with those that were found when it was loaded."""
    rules = plan_rules(contract)
    warnings = [
        *_check_alert_details(contract, rules),
        *((None, message) for message in describe_unreachable_recipients(contract)),
        *_check_window(contract),
        *_check_updates_show(contract),
        *_check_rules_can_run(contract, rules),
        *_check_sql(contract, rules),
        *_check_consumer_uses(contract),
        *_check_servers(contract),
    ]
    for table in contract.tables:
        warnings += _check_table(table)
    problems = [*contract.warnings, *(ContractProblem(str(contract.path), line, message) for line, message in warnings)]
    return sorted(problems, key=lambda problem: problem.line or 0)


def lint_upstream(contracts: Sequence[Contract]) -> Iterator[ContractProblem]:
    """Warn of each id in `upstream` that is the contract's own, or that of none of these and of no file beside them."""
    known_ids = {contract.id for contract in contracts}
    folders = {contract.path.parent for contract in contracts if not known_ids.issuperset(contract.upstream)}
    beside = [file for folder in folders for file in folder.iterdir() if is_contract_file(file.relative_to(folder))]
    if files := [file for file in beside if file.is_file()]:
        known_ids |= {contract.id for contract in load_all(files).contracts}
    for contract in contracts:
        for name in contract.upstream:
            if name == contract.id:
                problem = "'upstream' names the contract itself; remove that id"
            elif name not in known_ids:
                remedy = suggest_alternative(name, known_ids - {contract.id})
                problem = f"'upstream' names the unknown contract {quote_value(name)}; {remedy}"
            else:
                continue
            yield ContractProblem(str(contract.path), contract.upstream_line, problem)


def _check_alert_details(contract: Contract, rules: Sequence[Rule]) -> Iterator[_Warning]:
    """Warn of what an alert would lack: an owner, a channel, a runbook, or the consumers who are affected."""
    if not contract.owner:
        yield None, "no owner is named, so an alert cannot say whose it is; add 'team'"
    if not contract.channel:
        yield None, "no Slack channel is named for alerts; add a 'support' entry with 'tool: slack'"
    has_rule_without_runbook = any(not rule.runbook for rule in rules if rule.table)
    if has_rule_without_runbook or not (contract.tables or contract.runbook):
        yield None, "no runbook covers every rule; add an 'authoritativeDefinitions' entry with 'type: runbook'"
    if not contract.consumers:
        yield None, "no consumer is registered, so nobody knows whom a break hurts; add the 'consumers' property"


def _check_window(contract: Contract) -> Iterator[_Warning]:
    """Warn once if the contract has no window, although an object that is watched for drift has dated rows."""
    if contract.window:
        return
    for table in contract.tables:
        if table.drift and any(field.type in ("date", "timestamp") for field in table.fields):
            yield table.line, f"if '{table.name}' grows, old rows will dilute any drift; add the 'window' property"
            return


def _check_updates_show(contract: Contract) -> Iterator[_Warning]:
    """Warn of each windowed object with no `updatedColumn`, if a server cannot show which of its rows have changed."""
    window = contract.window
    server = next((server for server in contract.servers if _hides_updates(contract, server)), None)
    if not (window and server) or window.all_rows:
        return
    for table in contract.tables:
        if window.time_column_of(table) and not window.updated_column_of(table):
            problem = (
                f"the server {quote_value(server.name)} does not show which rows of '{table.name}' were updated, "
                f"so a bad update may go unseen for {format_duration(window.full_check)}"
            )
            yield table.line, f"{problem}; add 'updatedColumn' to the 'window' property"


def _hides_updates(contract: Contract, server: Server) -> bool:
    """Return whether a server holds anything but plain files, a topic, or tables whose rows it can hash."""
    if server.type not in _FILE_SERVER_TYPES:
        kind = find_kind(contract, server, load_settings())
        return server.type != "kafka" and not (kind and kind.hashes_rows)
    return str(server.settings.get("format")).lower() in _TABLE_FORMATS


def _check_rules_can_run(contract: Contract, rules: Sequence[Rule]) -> Iterator[_Warning]:
    """Warn of each rule that will be skipped or cannot be measured, whatever the data."""
    for rule in rules:
        if rule.unmeasured:
            consequence = "will be skipped" if rule.unmeasured.status == "skip" else "cannot be measured"
            yield rule.line or None, f"{rule.id} {consequence}: {rule.unmeasured.reason}"
        elif rule.name == "sql" and contract.engine == "spark":
            yield rule.line or None, f"{rule.id} cannot be distributed on Spark; write it as a condition"
        elif rule.kind in AGGREGATE_KINDS:
            yield from ((rule.line or None, f"{rule.id} {problem}") for problem in check_aggregate_rule(contract, rule))


def _check_sql(contract: Contract, rules: Sequence[Rule]) -> Iterator[_Warning]:
    """Warn of SQL that is not in the dialect in which it will be read, if the contract has a database."""
    if all(server.type in OTHER_SERVER_TYPES for server in contract.servers):
        return
    for rule in rules:
        if rule.name in SQL_ARGUMENTS and not rule.unmeasured:
            from contract_ops.governance.lint_sql import check_sql  # imports DuckDB and sqlglot, which is slow

            yield from ((rule.line or None, f"{rule.id} {problem}") for problem in check_sql(contract, rule))


def _check_consumer_uses(contract: Contract) -> Iterator[_Warning]:
    """Warn of each entry in a consumer's `uses` that names neither an object nor a field."""
    object_names = [table.name for table in contract.tables]
    for consumer in contract.consumers:
        for reference in consumer.uses or ():
            if reference.removesuffix(".*") not in object_names and not contract.resolve(reference):
                problem = f"the consumer {quote_value(consumer.name)} uses the unknown field {quote_value(reference)}"
                yield consumer.line, f"{problem}; {suggest_alternative(reference, list_references(contract.tables))}"


def _check_servers(contract: Contract) -> Iterator[_Warning]:
    """Warn of each server that cannot be read."""
    for server in contract.servers:
        if reason := unusable_reason(server) or unreadable_reason(contract, server, load_settings()):
            yield server.line or None, reason


def _check_table(table: Table) -> Iterator[_Warning]:
    """Warn of the problems in one object's quality rules and fields."""
    yield from _check_limits_can_be_met(table.quality, field=None)
    for *_, field in iter_field_paths(table.fields):
        for check in (_check_unit, _check_bounds, _check_enum, _check_field_rules):
            for problem in check(field):
                yield field.line, f"'{field.path}' {problem}"
        yield from _check_limits_can_be_met(field.quality, field)


def _check_unit(field: Field) -> Iterator[str]:
    """Yield a problem if a number's name suggests money, and it has no unit."""
    snake_case_name = re.sub("(?<=[a-z])(?=[A-Z])", "_", field.name).lower()
    words = set(re.findall("[a-z]+", snake_case_name))
    if field.type in NUMERIC_TYPES and not field.unit and words & _MONEY_WORDS and not words & _NOT_MONEY_WORDS:
        yield "looks like money but has no unit, so cents could become euros unnoticed; add the 'unit' property"


def _check_bounds(field: Field) -> Iterator[str]:
    """Yield a problem for each lower and upper bound of a field that leave no value between them."""
    value_pairs = [(low, high) for low in ("minimum", "exclusiveMinimum") for high in ("maximum", "exclusiveMaximum")]
    for low, high in (*value_pairs, *_SIZE_OPTION_PAIRS):
        if low not in field.options or high not in field.options:
            continue
        is_exclusive = low == "exclusiveMinimum" or high == "exclusiveMaximum"
        is_empty = operator.ge if is_exclusive else operator.gt
        if is_empty(field.options[low], field.options[high]):
            yield f"can hold no value, as its {low} and its {high} contradict each other; correct one"


def _check_enum(field: Field) -> Iterator[str]:
    """Yield a problem for each value of a field's enum that one of its options forbids."""
    for value in field.enum or ():
        for option, argument in field.options.items():
            if option in _VIOLATES_OPTION and _VIOLATES_OPTION[option](value, argument):
                yield f"allows {quote_value(value)} in its enum, which contradicts its {option}; correct one"
                break


def _fails_pattern(value: str, pattern: str) -> bool:
    """Return whether a value does not match a pattern. An invalid or too slow pattern shows nothing of the value."""
    try:
        return not compile_pattern(pattern).is_found_in(value)
    except (ValueError, TimeoutError):
        return False


def _check_field_rules(field: Field) -> Iterator[str]:
    """Yield a problem for each quality rule of a field that contradicts its `required`, `unique` or enum."""
    for rule in field.quality:
        constraint = _constraint_forbidding(rule.kind, field)
        if constraint and rule.limit and _tolerates_violations(rule.limit):
            yield f"is {constraint}, which contradicts the tolerance of its {rule.kind} rule; remove one"
        valid_values = rule.arguments.get("validValues")
        if valid_values and field.enum and not set(valid_values) & set(field.enum):
            yield "can hold no value, as its enum and its validValues contradict each other; correct one"


def _constraint_forbidding(metric: str, field: Field) -> str | None:
    """Return "required" or "unique" if a field is so, and thereby forbids all of what a metric counts."""
    if metric == "nullValues" and (field.required or field.key_position is not None):
        return "required"
    if metric == "duplicateValues" and field.unique:
        return "unique"
    return None


def _tolerates_violations(limit: Limit) -> bool:
    """Return whether a limit allows a few violations, or even demands some."""
    fewest = _SMALLEST_TOLERANCE_PERCENT if limit.percent else 1
    return limit.is_met_by(fewest) or not limit.is_met_by(0)


def _check_limits_can_be_met(rules: tuple[QualityRule, ...], field: Field | None) -> Iterator[_Warning]:
    """Warn of limits on one metric that no count or percentage can meet together."""
    of_field = f" of '{field.path}'" if field else ""
    for group in _group_by_metric(rules):
        limits = [rule.limit for rule in group if rule.limit]
        if not _can_meet_all(limits):
            first = group[0]
            problem = f"no data can meet the {first.kind} limits{of_field}, which contradict each other or any count"
            yield first.line, f"{problem} ({' and '.join(map(str, limits))})"


def _group_by_metric(rules: tuple[QualityRule, ...]) -> list[list[QualityRule]]:
    """Group the rules that limit the same count in the same unit. Those in SQL are left out: they may give anything."""
    groups: dict[tuple[str, str, bool], list[QualityRule]] = {}
    for rule in rules:
        if rule.limit and rule.kind not in ANY_NUMBER_RULES:
            metric = (rule.kind, repr(dict(rule.arguments)), rule.limit.percent)
            groups.setdefault(metric, []).append(rule)
    return list(groups.values())


def _can_meet_all(limits: list[Limit]) -> bool:
    """Return whether some value meets all these limits, which are all on counts or all on percentages."""
    return any(all(limit.is_met_by(value) for limit in limits) for value in _values_to_try(limits))


def _values_to_try(limits: list[Limit]) -> list[Fraction]:
    """Return zero and the possible values at and beside each bound. If any value meets all, one of these does."""
    percent = limits[0].percent
    bounds = [Fraction(bound if percent else int(bound)) for limit in limits for bound in limit.bounds]
    step = _PERCENT_STEP if percent else Fraction(1)
    values = [Fraction(0)]
    for bound in bounds:
        values += [bound - step, bound, bound + step]
    return [value for value in values if value >= 0 and (value <= 100 or not percent)]
