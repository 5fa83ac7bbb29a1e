"""List every difference between two versions of a contract.

This module walks the contract, its objects and their fields, and attaches a place to each difference. Then
`enforcement` adds the rules that have lapsed as a side effect. Whether a change is allowed is decided in `policy`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import date

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Contract, Field, ForeignKey, Table, iter_field_paths
from contract_ops.governance.gate import change_types, fields, monitoring, policy_changes
from contract_ops.governance.gate.change_types import Change, ChangeType, Difference
from contract_ops.governance.gate.enforcement import find_lapsed_rules
from contract_ops.governance.gate.pairing import Pairing
from contract_ops.governance.gate.plans import Plans
from contract_ops.governance.gate.quality import compare_quality
from contract_ops.governance.gate.schedules import compare_schedules
from contract_ops.governance.gate.servers import compare_servers
from contract_ops.governance.gate.slas import compare_slas
from contract_ops.governance.gate.unrated import find_unrated_changes
from contract_ops.governance.gate.wire import compare_wire_forms

_UNDECLARED_FIELDS_SETTINGS = ("ignore", "warn", "fail")  # the loosest first
_DESCRIPTIVE_ATTRIBUTES = ("name", "domain", "channel", "runbook", "alerting", "engine")
_BEFORE_ANY_DATE = date.min + policy_changes.REVIEW_GRACE_PERIOD


def compare_contracts(old: Contract, new: Contract, today: date = _BEFORE_ANY_DATE) -> list[Change]:
    """Return every change from one version of a contract to another.

    Without `today`, no new deprecation counts as backdated.
    """
    pairing = Pairing(old, new)
    plans = Plans.of(old, new)
    changes = list(_find_removed_and_added_tables(pairing))
    for old_table, new_table in pairing.tables.items():
        changes += _compare_fields(pairing, old_table.name, old_table.fields, new_table.fields, new_table.line, today)
        for change_type, message in _compare_table(pairing, old_table, new_table):
            changes.append(Change(change_type, message, old_table.name, line=new_table.line))
        changes += compare_quality(pairing, old_table, new_table)
        changes += _compare_foreign_keys(pairing, old_table, new_table)
    changes += compare_wire_forms(pairing)
    changes += compare_slas(pairing, plans)
    changes += monitoring.compare_window(pairing)
    changes += monitoring.compare_dead_letter_policy(old.dead_letter, new.dead_letter)
    changes += compare_schedules(old.schedule, new.schedule)
    changes += compare_servers(old, new)
    changes += policy_changes.compare_change_policy(old.change_policy, new.change_policy)
    changes += policy_changes.compare_status(old.status, new.status)
    changes += policy_changes.compare_consumers(pairing)
    changes += [Change(change_type, message) for change_type, message in _compare_metadata(old, new)]
    changes += find_unrated_changes(pairing)
    return changes + list(find_lapsed_rules(pairing, plans, reported=changes))


def _find_removed_and_added_tables(pairing: Pairing) -> Iterator[Change]:
    """Yield a change for each object that only one version has."""
    for table in pairing.old.tables:
        if table not in pairing.tables:
            yield Change(change_types.OBJECT_REMOVED, "the object was removed", table.name)
    for table in pairing.new.tables:
        if table not in pairing.tables.values():
            yield Change(change_types.OBJECT_ADDED, "the object was added", table.name, line=table.line)


def _compare_fields(
    pairing: Pairing, object_name: str, old: Sequence[Field], new: Sequence[Field], parent_line: int, today: date
) -> Iterator[Change]:
    """Yield the changes among sibling fields and their members. A removed field is reported at `parent_line`."""
    notice_period = pairing.old.change_policy.notice_period
    for old_field in old:
        new_field = pairing.fields.get(old_field)
        if not new_field:
            yield Change(change_types.FIELD_REMOVED, "the field was removed", object_name, old_field.path, parent_line)
            continue
        differences = [
            *fields.compare_field(old_field, new_field),
            *policy_changes.compare_lifecycle(old_field.lifecycle, new_field.lifecycle, today, notice_period),
        ]
        for change_type, message in differences:
            yield Change(change_type, message, object_name, old_field.path, new_field.line)
        if old_field.type == new_field.type:
            yield from _compare_fields(
                pairing, object_name, old_field.members, new_field.members, new_field.line, today
            )

    kept = {pairing.fields.get(old_field) for old_field in old}
    for new_field in new:
        if new_field not in kept:
            for change_type, message in _describe_added_field(new_field, today):
                yield Change(change_type, message, object_name, new_field.path, new_field.line)


def _describe_added_field(field: Field, today: date) -> Iterator[Difference]:
    """Yield the addition of a field, and a second change if it arrives with a backdated deprecation."""
    if field.required:
        yield change_types.REQUIRED_FIELD_ADDED, "a required field was added"
    else:
        yield change_types.FIELD_ADDED, "an optional field was added"
    yield from policy_changes.find_backdating_of_added_field(field.lifecycle, today)


def _compare_table(pairing: Pairing, old: Table, new: Table) -> Iterator[Difference]:
    """Yield the changes to an object's names, description, primary key and monitoring settings."""
    if old.name != new.name:
        yield change_types.OBJECT_RENAMED, f"it was renamed to {quote_value(new.name)}"
    elif old.physical_name != new.physical_name:
        yield change_types.OBJECT_RENAMED, f"it was renamed to {quote_value(new.physical_name)}"
    yield from fields.compare_descriptions(old.description, new.description)
    yield from _compare_primary_key(pairing, old, new)
    if old.undeclared_fields != new.undeclared_fields:
        strictness = _UNDECLARED_FIELDS_SETTINGS.index
        is_looser = strictness(new.undeclared_fields) < strictness(old.undeclared_fields)
        change_type = change_types.RULE_DOWNGRADED if is_looser else change_types.RULE_TIGHTENED
        yield change_type, f"undeclaredFields went from {old.undeclared_fields} to {new.undeclared_fields}"
    yield from monitoring.compare_drift(pairing, old, new)
    if old.runbook != new.runbook:
        yield change_types.DETAIL_CHANGED, "its runbook changed"


def _compare_primary_key(pairing: Pairing, old: Table, new: Table) -> Iterator[Difference]:
    """Yield a change if the primary key is made of other fields. Their order and their names do not matter."""
    old_key = _primary_key_fields(old)
    new_key = _primary_key_fields(new)
    if {pairing.fields.get(field, field) for field in old_key} == set(new_key):
        return
    message = f"the primary key went from {_describe_key(old_key)} to {_describe_key(new_key)}"
    if not old_key:
        yield change_types.KEY_ADDED, message
    elif not new_key:
        yield change_types.KEY_REMOVED, message
    else:
        yield change_types.KEY_CHANGED, message


def _primary_key_fields(table: Table) -> list[Field]:
    """Return the fields of an object's primary key, in the order in which they are declared."""
    return [field for *_, field in iter_field_paths(table.fields) if field.key_position is not None]


def _describe_key(key: Iterable[Field]) -> str:
    """Return the paths of a key's fields for a message."""
    return join_limited(field.path for field in key) or "none"


def _compare_foreign_keys(pairing: Pairing, old: Table, new: Table) -> Iterator[Change]:
    """Yield a change for each foreign key that only one version of an object has."""

    def change_to(key: ForeignKey, contract: Contract, change_type: ChangeType, verb: str) -> Change:
        source = contract.resolve(key.fields[0]) if len(key.fields) == 1 else None
        message = f"the foreign key to {join_limited(key.targets)} was {verb}"
        return Change(change_type, message, old.name, source.field.path if source else None, new.line)

    old_keys = _index_foreign_keys(pairing, old, pairing.old)
    new_keys = _index_foreign_keys(pairing, new, pairing.new)
    for identity, key in old_keys.items():
        if identity not in new_keys:
            yield change_to(key, pairing.old, change_types.KEY_REMOVED, "removed")
    old_spellings = {(key.fields, key.targets) for key in old.foreign_keys}  # one that lost its target is not new
    for identity, key in new_keys.items():
        if identity not in old_keys and (key.fields, key.targets) not in old_spellings:
            yield change_to(key, pairing.new, change_types.KEY_ADDED, "added")


def _index_foreign_keys(pairing: Pairing, table: Table, contract: Contract) -> dict[Hashable, ForeignKey]:
    """Return an object's foreign keys by the fields at their two ends, which a rename does not change."""

    def identify(references: tuple[str, ...]) -> tuple[object, ...]:
        return tuple(pairing.identify(reference, contract) for reference in references)

    return {(identify(key.fields), identify(key.targets)): key for key in table.foreign_keys}


def _compare_metadata(old: Contract, new: Contract) -> Iterator[Difference]:
    """Yield the changes to a contract's owner, purpose and other details."""
    if old.owner and not new.owner:
        yield change_types.OWNER_REMOVED, "the contract no longer has an owner"
    elif (old.team, set(old.owners)) != (new.team, set(new.owners)):
        yield change_types.DETAIL_CHANGED, f"the owner is {quote_value(new.owner)}, or its members changed"
    if old.channel and not new.channel:
        yield change_types.OWNER_REMOVED, "it no longer has a Slack channel, so its alerts do not reach the owner"
    if new.alerting.samples and not old.alerting.samples:
        yield change_types.DEFINITION_REWORDED, "its values are no longer private, and may be shown in alerts"
    if set(old.upstream) != set(new.upstream):
        yield change_types.DETAIL_CHANGED, f"it is now built from {join_limited(new.upstream) or 'no other contract'}"
    yield from fields.compare_descriptions(old.purpose, new.purpose)
    if details := [name for name in _DESCRIPTIVE_ATTRIBUTES if getattr(old, name) != getattr(new, name)]:
        yield change_types.DETAIL_CHANGED, f"its {join_limited(details)} changed"
