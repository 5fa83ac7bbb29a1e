"""Remind the owner, and the consumers who still use a field, of its sunset."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date

from contract_ops.alerts.messages import Notification
from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.contracts.model import Contract, ResolvedField, iter_field_paths
from contract_ops.contracts.usage import consumer_uses
from contract_ops.model.incidents import OWNER_AUDIENCE


def build_sunset_notifications(contract: Contract, today: date) -> Iterator[Notification]:
    ending = [
        ResolvedField(table, chain)
        for table in contract.tables
        for chain in iter_field_paths(table.fields)
        if chain[-1].lifecycle.sunset_on and (chain[-1].lifecycle.deprecated_on or today) <= today
    ]
    users = {
        each: [c for c in contract.consumers if consumer_uses(contract, c, each.table.name, each.field.path)]
        for each in ending
    }
    channels = dict.fromkeys(
        c.channel for group in users.values() for c in group if c.channel and c.channel != contract.channel
    )
    for audience in (OWNER_AUDIENCE, *channels) if ending else ():
        lines = []
        for each in ending:
            if names := [c.name for c in users[each] if audience in (OWNER_AUDIENCE, c.channel)]:
                lines.append(f"{_when(each, today)} Still used by {join_limited(names)}.")
            elif audience == OWNER_AUDIENCE:
                lines.append(_when(each, today))
        title = f"{contract.id}: {pluralize(len(lines), 'field')} going away"
        yield Notification(
            audience, contract.channel if audience == OWNER_AUDIENCE else audience, title, lines, contract.owner
        )


def _when(target: ResolvedField, today: date) -> str:
    life = target.field.lifecycle
    assert life.sunset_on
    days = (life.sunset_on - today).days
    when = (
        f"goes on {life.sunset_on}, in {pluralize(days, 'day')}"
        if days > 0
        else f"may go at any time: its sunset was {life.sunset_on}"
    )
    return f"{target} {when}." + (f" Use {life.replaced_by}." if life.replaced_by else "")
