"""Remind a contract's owner, and the consumers who still use a deprecated field, of the field's sunset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from contract_ops.alerts.messages import Notification
from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.contracts.model import Consumer, Contract, ResolvedField, iter_field_paths
from contract_ops.contracts.usage import consumer_uses
from contract_ops.model.incidents import OWNER_AUDIENCE


def build_sunset_notifications(contract: Contract, today: date) -> Iterator[Notification]:
    """Yield a notification for the owner, and one for each channel whose consumers use a field that has a sunset.

    Nothing is yielded if no field is deprecated with a sunset.
    """
    consumers_by_field = {field: _find_consumers(contract, field) for field in _find_sunset_fields(contract, today)}
    if not consumers_by_field:
        return
    consumer_channels = dict.fromkeys(
        consumer.channel
        for consumers in consumers_by_field.values()
        for consumer in consumers
        if consumer.channel and consumer.channel != contract.channel
    )
    for audience in (OWNER_AUDIENCE, *consumer_channels):
        lines = _list_sunsets_for(audience, consumers_by_field, today)
        title = f"{contract.id}: {pluralize(len(lines), 'field')} going away"
        channel = contract.channel if audience == OWNER_AUDIENCE else audience
        yield Notification(audience, channel, title, lines, contract.owner)


def _find_sunset_fields(contract: Contract, today: date) -> Iterator[ResolvedField]:
    """Yield the fields that have a sunset date, except those whose deprecation has not begun."""
    for table in contract.tables:
        for field_path in iter_field_paths(table.fields):
            lifecycle = field_path[-1].lifecycle
            if lifecycle.sunset_on and (lifecycle.deprecated_on or today) <= today:
                yield ResolvedField(table, field_path)


def _find_consumers(contract: Contract, field: ResolvedField) -> list[Consumer]:
    """Return the contract's consumers that use a field."""
    return [
        consumer
        for consumer in contract.consumers
        if consumer_uses(contract, consumer, field.table.name, field.field.path)
    ]


def _list_sunsets_for(
    audience: str, consumers_by_field: Mapping[ResolvedField, Sequence[Consumer]], today: date
) -> list[str]:
    """Return a line for each field that concerns an audience: all for the owner, and for a channel those it uses."""
    lines = []
    for field, consumers in consumers_by_field.items():
        if names := [consumer.name for consumer in consumers if audience in (OWNER_AUDIENCE, consumer.channel)]:
            lines.append(f"{_describe_sunset(field, today)} Still used by {join_limited(names)}.")
        elif audience == OWNER_AUDIENCE:
            lines.append(_describe_sunset(field, today))
    return lines


def _describe_sunset(field: ResolvedField, today: date) -> str:
    """Return the sentences that say when a field goes, and what replaces it."""
    lifecycle = field.field.lifecycle
    assert lifecycle.sunset_on
    days_left = (lifecycle.sunset_on - today).days
    if days_left > 0:
        sentence = f"{field} goes on {lifecycle.sunset_on}, in {pluralize(days_left, 'day')}."
    else:
        sentence = f"{field} may go at any time: its sunset was {lifecycle.sunset_on}."
    return f"{sentence} Use {lifecycle.replaced_by}." if lifecycle.replaced_by else sentence
