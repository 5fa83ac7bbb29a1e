"""Remind the owner, and the consumers who still use a field, of its sunset."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date

from contract_ops.alerts.messages import Bulletin
from contract_ops.common.formatting import counted, listed
from contract_ops.contracts.model import Contract, Target, chains
from contract_ops.contracts.usage import uses
from contract_ops.model.incidents import OWNER


def sunsets(contract: Contract, today: date) -> Iterator[Bulletin]:
    ending = [
        Target(table, chain)
        for table in contract.tables
        for chain in chains(table.fields)
        if chain[-1].lifecycle.sunset_on and (chain[-1].lifecycle.deprecated_on or today) <= today
    ]
    users = {
        each: [c for c in contract.consumers if uses(contract, c, each.table.name, each.field.path)] for each in ending
    }
    channels = dict.fromkeys(
        c.channel for group in users.values() for c in group if c.channel and c.channel != contract.channel
    )
    for audience in (OWNER, *channels) if ending else ():
        lines = []
        for each in ending:
            if names := [c.name for c in users[each] if audience in (OWNER, c.channel)]:
                lines.append(f"{_when(each, today)} Still used by {listed(names)}.")
            elif audience == OWNER:
                lines.append(_when(each, today))
        title = f"{contract.id}: {counted(len(lines), 'field')} going away"
        yield Bulletin(audience, contract.channel if audience == OWNER else audience, title, lines, contract.owner)


def _when(target: Target, today: date) -> str:
    life = target.field.lifecycle
    assert life.sunset_on
    days = (life.sunset_on - today).days
    when = (
        f"goes on {life.sunset_on}, in {counted(days, 'day')}"
        if days > 0
        else f"may go at any time: its sunset was {life.sunset_on}"
    )
    return f"{target} {when}." + (f" Use {life.replaced_by}." if life.replaced_by else "")
