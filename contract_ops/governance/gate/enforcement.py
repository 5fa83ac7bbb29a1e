"""Find the rules that the old contract enforces and the new one does not, though their own entries may be unchanged.

The other comparisons rate edits. This one compares the two plans, and so sees what an edit does elsewhere: a rule that
now skips, that reads a field which is gone, or that compares other columns. SLAs are left to `slas`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Field, Sla, Table, iter_field_paths
from contract_ops.contracts.usage import is_within
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.bounds import RANGE_ENDS
from contract_ops.governance.gate.change_types import FORWARD, Change, Difference
from contract_ops.governance.gate.pairing import Pairing, pair_by_keys
from contract_ops.governance.gate.plans import Plans
from contract_ops.governance.gate.reach import list_tables_read, place_rule_change
from contract_ops.governance.gate.sql_text import SQL_ARGUMENTS, SqlText, find_sql
from contract_ops.rules.rule import Rule

# The rules on one field whose removal is reported on their object.
_EXPLAINED_BY_OBJECT = ("primaryKey", "duplicateValues", "drift")
_CACHED_TABLES = 16  # both versions of all that one query is likely to read


def find_lapsed_rules(pairing: Pairing, plans: Plans, reported: Sequence[Change]) -> Iterator[Change]:
    """Yield a change for each old rule that has lapsed or weakened, unless a reported change already says so."""
    weakenings = [change for change in reported if change.type.breaks >= FORWARD]
    for old, new in _pair_rules(pairing, _select_enforced(pairing, plans.old), plans.new):
        for difference in _compare_enforcement(pairing, old, new):
            change = _place(pairing, old, difference)
            if not any(_explains(weakening, change, old) for weakening in weakenings):
                yield change


def _select_enforced(pairing: Pairing, rules: list[Rule]) -> list[Rule]:
    """Return the old rules that are measured, apart from SLAs and from those of removed objects and fields."""
    measured = (rule for rule in rules if not rule.unmeasured and not isinstance(rule.argument, Sla))
    return [
        rule for rule in measured if rule.table in pairing.tables and (not rule.field or rule.field in pairing.fields)
    ]


def _pair_rules(pairing: Pairing, old: list[Rule], new: list[Rule]) -> list[tuple[Rule, Rule | None]]:
    """Return each old rule with the new one that takes its place, or with None."""

    def table_of(rule: Rule) -> Table | None:
        return rule.table and pairing.tables.get(rule.table, rule.table)

    def subject(rule: Rule) -> Hashable:
        return rule.name, table_of(rule), rule.field and pairing.fields.get(rule.field, rule.field)

    def content(rule: Rule) -> Hashable:
        if sql := _sql_of(pairing, rule):
            return table_of(rule), rule.name, sql, _key_of(pairing, rule)
        return subject(rule), repr(rule.argument), _key_of(pairing, rule)

    pairs, removed, _ = pair_by_keys(
        old,
        new,
        lambda rule: None if rule.unmeasured else content(rule),
        content,
        lambda rule: None if rule.unmeasured else (subject(rule), _key_of(pairing, rule)),
        subject,
        # A rule on all columns is about a field only as long as its object has just one.
        lambda rule: table_of(rule) if rule.name == "duplicateValues" else None,
    )
    return [*pairs, *((rule, None) for rule in removed)]


def _sql_of(pairing: Pairing, rule: Rule) -> SqlText | None:
    """Return a rule's condition or query, if it has one."""
    if rule.name not in SQL_ARGUMENTS or not rule.table:
        return None
    return find_sql(pairing.contract_of(rule.table), rule.name, rule.argument, rule.table, rule.field_path)


def _key_of(pairing: Pairing, rule: Rule) -> frozenset[Field]:
    """Return the fields that a rule compares rows by, as the new version has them."""
    return frozenset(pairing.fields.get(field, field) for *_, field in rule.key_paths)


def _compare_enforcement(pairing: Pairing, old: Rule, new: Rule | None) -> Iterator[Difference]:
    """Yield the ways in which a new rule, or the lack of one, lets data pass that the old rule would have failed."""
    name = f"the {old.name} rule {quote_value(old.declared_id)}" if old.declared_id else f"the {old.name} rule"
    if new is None:
        if not _is_replaced(pairing, old):
            yield change_types.RULE_REMOVED, f"{name} is no longer checked"
    elif new.unmeasured:
        yield change_types.RULE_REMOVED, f"{name} is no longer checked: {new.unmeasured.reason}"
    elif lost := _find_lost_names(pairing, old, new):
        yield change_types.RULE_REMOVED, f"{name} can no longer run, as it names {join_limited(map(quote_value, lost))}"
    elif added := _find_added_columns(pairing, old, new):
        paths = join_limited(quote_value(field.path) for field in added)
        if old.name == "undeclared":
            yield change_types.CONSTRAINT_LOOSENED, f"it was closed to other columns, and may now have {paths}"
        else:
            yield change_types.RULE_LOOSENED, f"{name} now also reads {paths}, so rows that broke it may pass"


def _is_replaced(pairing: Pairing, rule: Rule) -> bool:
    """Return whether another key of the field does a vanished rule's job, or no field is left to need it."""
    if rule.name == "undeclared" and rule.table:
        return not pairing.tables[rule.table].fields
    field = pairing.fields.get(rule.field) if rule.field else None
    if field is None:
        return False
    keys = {
        "required": field.key_position is not None,
        "nullValues": field.required,  # `quality` reports the removal of a metric that asked more than the key does
        "duplicateValues": field.unique,
        "invalidValues": bool(field.enum),
    }
    if rule.name in keys:
        return keys[rule.name]
    for end in RANGE_ENDS:
        if rule.name in (end.inclusive, end.exclusive):
            return end.inclusive in field.options or end.exclusive in field.options
    return rule.name == "format" and field.type == "integer" and bool(field.physical and field.physical.kinds)


def _find_lost_names(pairing: Pairing, old: Rule, new: Rule) -> list[str]:
    """Return the names in a new rule's SQL that stood for an object or a stored field, and now stand for none."""
    sql = _sql_of(pairing, new)
    if not sql or not old.table:
        return []
    lost = set()
    for table in list_tables_read(sql, old.name, old.table, pairing.old.tables):
        if new_table := pairing.tables.get(table):
            lost |= _names_in_sql(table) - _names_in_sql(new_table)
        else:
            lost |= {table.name.lower(), table.physical_name.lower()}
    return sorted(lost & sql.names)


@lru_cache(maxsize=_CACHED_TABLES)
def _names_in_sql(table: Table) -> set[str]:
    """Return the names by which SQL can refer to an object and to its stored fields, in lower case."""
    stored = [path[-1] for path in iter_field_paths(table.fields) if not any(field.derived for field in path)]
    names = [table.name, table.physical_name, *(name for field in stored for name in (field.name, field.column))]
    return {name.lower() for name in names}


def _find_added_columns(pairing: Pairing, old: Rule, new: Rule) -> list[Field]:
    """Return the columns that a rule on all columns now takes in as well, or that a closed object now admits."""
    assert old.table
    sql = _sql_of(pairing, new)
    if sql and sql.depends_on_all_columns:
        tables = list_tables_read(sql, old.name, old.table, list(pairing.tables))
        return [field for table in tables for field in _list_new_columns(pairing, table)]
    if _closes_object(old):
        return _list_new_columns(pairing, old.table)
    old_key = _key_of(pairing, old)
    return [field for *_, field in new.key_paths if field not in old_key]


def _closes_object(rule: Rule) -> bool:
    """Return whether a rule fails any other column. Where the wire form says so too, `wire` reports the additions."""
    is_closed_on_the_wire = rule.table and rule.table.wire and rule.table.wire.content == "closed"
    return rule.name == "undeclared" and rule.severity == "error" and not is_closed_on_the_wire


def _list_new_columns(pairing: Pairing, old: Table) -> list[Field]:
    """Return the stored columns that the new version of an object has, and the old one lacks."""
    kept = {pairing.fields.get(field) for field in old.fields if not field.derived}
    return [field for field in pairing.tables[old].fields if not field.derived and field not in kept]


def _place(pairing: Pairing, rule: Rule, difference: Difference) -> Change:
    """Return a difference in an old rule as a change to the field or object that the rule is about."""
    assert rule.table
    new_field = pairing.fields.get(rule.field) if rule.field else None
    change = Change(*difference, line=(new_field or pairing.tables[rule.table]).line)
    arguments = rule.argument if isinstance(rule.argument, Mapping) else {}
    return place_rule_change(change, pairing, rule.table, rule.name, rule.field_path, arguments)


def _explains(reported: Change, lapse: Change, rule: Rule) -> bool:
    """Return whether a reported weakening covers a lapse: it is on the same field, and reaches as many consumers."""
    if reported.object != lapse.object:
        return False
    if reported.field is None and lapse.field is not None:
        return rule.name in _EXPLAINED_BY_OBJECT
    is_same_place = reported.field == lapse.field or is_within(lapse.field, reported.field)
    return is_same_place and set(lapse.other_places) <= set(reported.other_places)
