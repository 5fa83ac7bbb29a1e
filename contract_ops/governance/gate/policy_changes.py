"""Changes to what protects consumers from later changes: the policy, their registration, and deprecation dates."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta

from contract_ops.common.formatting import format_duration, quote_value
from contract_ops.contracts.model import Contract, Field, iter_field_paths
from contract_ops.contracts.usage import consumer_uses
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import MODES, Change, Found
from contract_ops.governance.gate.pairing import Pairing

IN_REVIEW = timedelta(days=3)  # a deprecation may be dated when its pull request was opened
MATURITIES = ("ad-hoc", "defined", "strict")
UNWATCHED = ("draft", "retired")


def policy(old: Contract, new: Contract) -> Iterator[Change]:
    before, after = old.change_policy, new.change_policy
    settings = (
        (
            "compatibility",
            before.compatibility,
            after.compatibility,
            not MODES[after.compatibility] >= MODES[before.compatibility],
        ),
        (
            "the notice period",
            format_duration(before.notice_period),
            format_duration(after.notice_period),
            after.notice_period < before.notice_period,
        ),
        (
            "maturity",
            before.maturity,
            after.maturity,
            MATURITIES.index(after.maturity) < MATURITIES.index(before.maturity),
        ),
    )
    for name, a, b, weaker in settings:
        if a != b or weaker:
            yield Change(
                change_types.POLICY_WEAKENED if weaker else change_types.DETAIL_CHANGED, f"{name} went from {a} to {b}"
            )
    if old.status != new.status:
        retired = new.status == "retired" or (new.status in UNWATCHED and old.status not in UNWATCHED)
        yield Change(
            change_types.CONTRACT_RETIRED if retired else change_types.DETAIL_CHANGED,
            f"the status went from {old.status} to {new.status}",
        )


def consumers(pairing: Pairing) -> Iterator[Change]:
    old, new = pairing.old, pairing.new
    staying = {each.name: each for each in new.consumers}
    for before in old.consumers:
        name, after = quote_value(before.name), staying.get(before.name)
        if not after:
            yield Change(change_types.CONSUMER_DROPPED, f"the consumer {name} was dropped", consumer=before.name)
            continue
        dropped = [
            (table.name, field.path)
            for table, now in pairing.tables.items()
            for field in (chain[-1] for chain in iter_field_paths(table.fields))
            if before.uses != after.uses
            and field in pairing.fields
            and consumer_uses(old, before, table.name, field.path)
            and not any(consumer_uses(new, after, now.name, each.path) for each in (field, pairing.fields[field]))
        ]
        if dropped:
            for table_name, path in dropped:
                words = f"{name} is no longer said to use it"
                yield Change(change_types.CONSUMER_DROPPED, words, table_name, path, after.line, before.name)
        elif (before.team, before.channel, before.criticality) != (after.team, after.channel, after.criticality):
            yield Change(change_types.DETAIL_CHANGED, f"the details of the consumer {name} changed", line=after.line)
    for name in sorted(staying.keys() - {each.name for each in old.consumers}):
        yield Change(
            change_types.DETAIL_CHANGED, f"the consumer {quote_value(name)} was registered", line=staying[name].line
        )


def lifecycle(old: Field, new: Field, today: date, notice: timedelta) -> Iterator[Found]:
    before, after = old.lifecycle, new.lifecycle
    if after.stage == "experimental" and before.stage != "experimental":
        yield change_types.MADE_EXPERIMENTAL, "it is now experimental, and so could change freely"
    elif after.deprecated_on and after.deprecated_on < min(before.deprecated_on or today, today - IN_REVIEW):
        yield (
            change_types.DEPRECATION_BACKDATED,
            f"its deprecation is dated {after.deprecated_on}, before it was announced",
        )
    elif after.sunset_on and before.sunset_on and after.sunset_on < before.sunset_on:
        yield change_types.DEPRECATION_BACKDATED, f"its sunset moved up from {before.sunset_on} to {after.sunset_on}"
    elif after.sunset_on and not before.sunset_on and after.sunset_on < today - IN_REVIEW:
        yield change_types.DEPRECATION_BACKDATED, f"its sunset is dated {after.sunset_on}, before it was announced"
    elif (after.deprecated_on and not before.deprecated_on) or (after.stage == "deprecated" != before.stage):
        full = after.deprecated_on and after.sunset_on and after.sunset_on - after.deprecated_on >= notice
        lacking = f"; to be removed by this route it needs deprecatedOn, and sunsetOn at least {format_duration(notice)} later"
        yield (
            change_types.FIELD_DEPRECATED,
            "it is deprecated" + (f", and may go on {after.sunset_on}" if full else lacking),
        )
    elif before != after:
        yield change_types.DETAIL_CHANGED, "its lifecycle changed"
