"""List every difference between two versions of a contract, without yet asking whether it is allowed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Contract, Field, Table, iter_field_paths
from contract_ops.governance.gate import change_types, fields, policy_changes, quality_and_slas
from contract_ops.governance.gate.change_types import Change, Found
from contract_ops.governance.gate.pairing import Pairing

_STRICTNESS = ("ignore", "warn", "fail")


def compare_contracts(old: Contract, new: Contract, today: date = date.min + policy_changes.IN_REVIEW) -> list[Change]:
    """Without `today`, no new deprecation counts as backdated."""
    pairing = Pairing(old, new)
    changes = [
        Change(change_types.OBJECT_REMOVED, "the object was removed", t.name)
        for t in old.tables
        if t not in pairing.tables
    ]
    changes += [
        Change(change_types.OBJECT_ADDED, "the object was added", t.name, line=t.line)
        for t in new.tables
        if t not in pairing.tables.values()
    ]
    for before, after in pairing.tables.items():
        changes += _members(pairing, before.name, before.fields, after.fields, after.line, today)
        changes += [Change(kind, words, before.name, line=after.line) for kind, words in _table(pairing, before, after)]
        changes += _table_rules(pairing, before, after)
    changes += [
        *quality_and_slas.service_levels(pairing),
        *quality_and_slas.window(pairing),
        *quality_and_slas.dead_letters(pairing),
    ]
    changes += [*policy_changes.policy(old, new), *policy_changes.consumers(pairing)]
    return changes + [Change(kind, words) for kind, words in _contract(old, new)]


def _members(
    pairing: Pairing, table: str, old: Sequence[Field], new: Sequence[Field], line: int, today: date
) -> Iterator[Change]:
    for before in old:
        if not (after := pairing.fields.get(before)):
            yield Change(change_types.FIELD_REMOVED, "the field was removed", table, before.path, line)
            continue
        found = [each for rule in fields.RULES for each in rule(before, after)]
        found += [each for _, each in quality_and_slas.quality(before.quality, after.quality, before.classified)]
        found += policy_changes.lifecycle(before, after, today, pairing.old.change_policy.notice_period)
        yield from (Change(kind, words, table, before.path, after.line) for kind, words in found)
        if before.type == after.type:
            yield from _members(pairing, table, before.members, after.members, after.line, today)
    kept = {pairing.fields.get(each) for each in old}
    for after in (each for each in new if each not in kept):
        kind, words = (
            (change_types.REQUIRED_FIELD_ADDED, "a required")
            if after.required
            else (change_types.FIELD_ADDED, "an optional")
        )
        yield Change(kind, f"{words} field was added", table, after.path, after.line)
        # A field that arrives with its notice already served could be relied on today and removed tomorrow.
        for kind, words in policy_changes.lifecycle(
            Field(name="", path="", column=""), after, today, pairing.old.change_policy.notice_period
        ):
            if kind is change_types.DEPRECATION_BACKDATED:
                yield Change(kind, words, table, after.path, after.line)


def _table(pairing: Pairing, old: Table, new: Table) -> Iterator[Found]:
    if (old.name, old.physical_name) != (new.name, new.physical_name):
        yield (
            change_types.OBJECT_RENAMED,
            f"it was renamed to {quote_value(new.name if old.name != new.name else new.physical_name)}",
        )
    yield from fields.reworded(old.description, new.description)
    before, after = _primary_key(old), _primary_key(new)
    if {pairing.fields.get(each, each) for each in before} != set(after):
        kind = (
            change_types.KEY_CHANGED
            if before and after
            else change_types.KEY_ADDED
            if after
            else change_types.KEY_REMOVED
        )
        yield kind, f"the primary key went from {_paths(before)} to {_paths(after)}"
    if old.undeclared_fields != new.undeclared_fields:
        looser = _STRICTNESS.index(new.undeclared_fields) < _STRICTNESS.index(old.undeclared_fields)
        yield (
            change_types.RULE_DOWNGRADED if looser else change_types.RULE_TIGHTENED,
            f"undeclaredFields went from {old.undeclared_fields} to {new.undeclared_fields}",
        )
    if bool(old.drift) != bool(new.drift):
        yield (
            (change_types.RULE_ADDED, "drift is now watched")
            if new.drift
            else (change_types.RULE_REMOVED, "drift is no longer watched")
        )
    elif (old.drift, old.runbook) != (new.drift, new.runbook):
        yield change_types.DETAIL_CHANGED, "its drift settings or its runbook changed"


def _table_rules(pairing: Pairing, old: Table, new: Table) -> Iterator[Change]:
    """A rule that goes along with a field that it names is part of that field's change. A rename excuses nothing."""
    gone = [f for f in old.fields if f not in pairing.fields]
    names = {
        was: now
        for f in old.fields
        if (after_it := pairing.fields.get(f))
        for was, now in ((f.column, after_it.column), (f.name, after_it.name))
        if was != now
    }
    asked = [rule if rule in new.quality else quality_and_slas.respelt(rule, names) for rule in old.quality]
    for rule, (kind, words) in quality_and_slas.quality(asked, new.quality):
        yield Change(
            kind,
            words,
            old.name,
            next((f.path for f in gone if quality_and_slas.rule_mentions_field(rule, f)), None),
            new.line,
        )
    before, after = (
        {
            (tuple(pairing.same(f, side) for f in key.fields), tuple(pairing.same(t, side) for t in key.targets)): key
            for key in table.foreign_keys
        }
        for table, side in ((old, pairing.old), (new, pairing.new))
    )
    for ours, theirs, side, kind, verb in (
        (before, after, pairing.old, change_types.KEY_REMOVED, "removed"),
        (after, before, pairing.new, change_types.KEY_ADDED, "added"),
    ):
        for key in (key for identity, key in ours.items() if identity not in theirs):
            target = side.resolve(key.fields[0]) if len(key.fields) == 1 else None
            yield Change(
                kind,
                f"the foreign key to {join_limited(key.targets)} was {verb}",
                old.name,
                target.field.path if target else None,
                new.line,
            )


def _contract(old: Contract, new: Contract) -> Iterator[Found]:
    if old.owner and not new.owner:
        yield change_types.OWNER_REMOVED, "the contract no longer has an owner"
    elif (old.team, set(old.owners)) != (new.team, set(new.owners)):
        yield change_types.DETAIL_CHANGED, f"the owner is {quote_value(new.owner)}, or its members changed"
    yield from fields.reworded(old.purpose, new.purpose)
    now = {server.name: server for server in new.servers}
    if moved := [server.name for server in old.servers if now.get(server.name) != server]:
        yield (
            change_types.LOCATION_CHANGED,
            f"the server {join_limited(map(quote_value, moved))} changed or was removed",
        )
    details = [
        name
        for name in ("name", "domain", "channel", "runbook", "alerting")
        if getattr(old, name) != getattr(new, name)
    ]
    details += ["schedule"] * (
        (set(old.schedule.crons), old.schedule.timezone) != (set(new.schedule.crons), new.schedule.timezone)
    )
    details += ["servers"] * bool(now.keys() - {server.name for server in old.servers})
    if details:
        yield change_types.DETAIL_CHANGED, f"its {join_limited(details)} changed"


def _primary_key(table: Table) -> list[Field]:
    return [chain[-1] for chain in iter_field_paths(table.fields) if chain[-1].key_position is not None]


def _paths(key: Iterable[Field]) -> str:
    return join_limited(each.path for each in key) or "none"
