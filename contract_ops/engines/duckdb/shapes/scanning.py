"""Choose the rules that give a text the same verdict as its shape, and measure them by it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from contract_ops.common import sql
from contract_ops.contracts.model import FieldPath
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.scan import RuleAggregate, Scanner
from contract_ops.engines.duckdb.shapes.byte_classes import build_shape_table
from contract_ops.rules import formats
from contract_ops.rules.ecma_regex import compile_pattern
from contract_ops.rules.rule import Rule

_MIN_ROWS = 500_000  # the regular expressions run on fewer in less time than Arrow takes to import
_MIN_ROWS_PER_FILE = 20_000  # as the column's own pass opens all the table's files
_MIN_BYTES_PER_ROW = 12  # less is matched in the time that passing it to Arrow takes
_MAX_BYTES_PER_ROW = 1000  # more would make a batch large, and has many shapes
_PREVIEW_ROWS = 10_000
_RULES_OF_LENGTH_OR_NULL = ("required", "nullValues", "minLength", "maxLength")


def scan_by_shapes(
    scanner: Scanner, aggregates: Sequence[RuleAggregate], key_rules: Sequence[Rule]
) -> list[RuleAggregate]:
    """Measure the rules that are quicker to measure by shapes, and return the aggregates of the others.

    A column that is the key of one of the `key_rules` is hashed while it is read.
    """
    min_rows = max(_MIN_ROWS, _MIN_ROWS_PER_FILE * scanner.relation.schema.files)
    by_column: dict[tuple[FieldPath, str], list[RuleAggregate]] = defaultdict(list)
    for aggregate in aggregates:
        rule = aggregate.rule
        is_text = rule.field and rule.field.type == "string" and rule.field in scanner.relation.well_typed_fields
        if is_text and scanner.count_rows_for(rule) >= min_rows and _depends_on_shape_alone(aggregate):
            by_column[rule.field_path, scanner.rows_for(rule)].append(aggregate)
    measured = set()
    for (field_path, rows), shared in by_column.items():
        is_whole_key = rows == scanner.relation.sql and any(list(rule.key_paths) == [field_path] for rule in key_rules)
        if _scan_column(scanner, shared, rows, is_whole_key):
            measured |= {aggregate.rule for aggregate in shared}
    return [aggregate for aggregate in aggregates if aggregate.rule not in measured]


def _scan_column(scanner: Scanner, aggregates: Sequence[RuleAggregate], rows: str, with_hashes: bool) -> bool:
    """Measure some rules of one column by its shapes. Returns false, with none measured, if that would not pay."""
    relation = scanner.relation
    regexes = [regex for aggregate in aggregates if (regex := _find_regex(aggregate)) is not None]
    cell = relation.locate(aggregates[0].rule.field_path).cell
    if not (any(map(_reads_whole_text, aggregates)) and _has_suitable_length(relation, rows, cell)):
        return False
    shape_table = build_shape_table(regexes, relation.connection)
    if shape_table is None:
        return False
    from contract_ops.engines.duckdb.shapes.screening import screen_column  # imports NumPy and Arrow, which is slow

    breaks_any = " OR ".join(f"({aggregate.predicate})" for aggregate in aggregates)
    screened = screen_column(relation, rows, cell, breaks_any, shape_table, with_hashes)
    if screened is None:
        return False
    if screened.duplicate_hashes is not None:
        scanner.duplicate_hashes[cell.value] = screened.duplicate_hashes
    scanner.scan_screened(aggregates, screened.table)
    return True


def _reads_whole_text(aggregate: RuleAggregate) -> bool:
    """Return whether a rule has a regular expression that must reach a text's end. Any other may stop at once."""
    regex = _find_regex(aggregate)
    return regex is not None and (aggregate.rule.name == "format" or "$" in regex)


def _has_suitable_length(relation: Relation, rows: str, cell: Cell) -> bool:
    """Return whether a column's first rows hold enough text for shapes to pay, and not too much."""
    query = f"SELECT avg(coalesce(strlen({cell.value}), 0)) FROM (FROM {rows} LIMIT {_PREVIEW_ROWS})"
    (bytes_per_row,) = relation.connection.execute(query).fetchall()[0]
    return bool(_MIN_BYTES_PER_ROW <= (bytes_per_row or 0) <= _MAX_BYTES_PER_ROW)


def _depends_on_shape_alone(aggregate: RuleAggregate) -> bool:
    """Return whether a rule on a string looks only at its length, at whether it is null, or at what RE2 finds in it."""
    rule = aggregate.rule
    if rule.name == "physicalType":
        return aggregate.predicate != "FALSE" and rule.argument.kinds[0] == "VARCHAR"
    return rule.name in _RULES_OF_LENGTH_OR_NULL or _find_regex(aggregate) is not None


def _find_regex(aggregate: RuleAggregate) -> str | None:
    """Return the regular expression of a rule that asks for nothing else, unless it is Python that runs it."""
    rule, regex = aggregate.rule, None
    if rule.name == "pattern":
        regex = compile_pattern(rule.argument).re2_source
    elif rule.name == "invalidValues" and "validValues" not in rule.argument:
        regex = compile_pattern(rule.argument["pattern"]).re2_source
    elif rule.name == "format" and rule.argument not in formats.FORMATS_WITH_DATE:
        regex = formats.PATTERNS.get(rule.argument)
    return regex if regex is not None and sql.literal(regex) in aggregate.predicate else None
