"""Compare what protects consumers from later changes: the change policy, their registration, and deprecation dates.

Without these comparisons, one pull request could remove a protection and the next could make the breaking change.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta

from contract_ops.common.formatting import format_duration, quote_value
from contract_ops.contracts.model import ChangePolicy, Consumer, Lifecycle, iter_field_paths
from contract_ops.contracts.usage import consumer_uses
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import PROTECTED_DIRECTIONS, Change, Difference
from contract_ops.governance.gate.pairing import Pairing

REVIEW_GRACE_PERIOD = timedelta(days=3)  # a deprecation may be dated when its pull request was opened
INACTIVE_STATUSES = ("draft", "retired")

_MATURITY_LEVELS = ("ad-hoc", "defined", "strict")  # the weakest first


def compare_change_policy(old: ChangePolicy, new: ChangePolicy) -> Iterator[Change]:
    """Yield the changes to the compatibility mode, the notice period and the maturity."""
    protects_less = not PROTECTED_DIRECTIONS[new.compatibility] >= PROTECTED_DIRECTIONS[old.compatibility]
    yield from _compare_setting("compatibility", old.compatibility, new.compatibility, is_weaker=protects_less)
    yield from _compare_setting(
        "the notice period",
        format_duration(old.notice_period),
        format_duration(new.notice_period),
        is_weaker=new.notice_period < old.notice_period,
    )
    is_less_mature = _MATURITY_LEVELS.index(new.maturity) < _MATURITY_LEVELS.index(old.maturity)
    yield from _compare_setting("maturity", old.maturity, new.maturity, is_weaker=is_less_mature)


def _compare_setting(name: str, old: str, new: str, is_weaker: bool) -> Iterator[Change]:
    """Yield the change to one setting of the change policy. A weaker one counts even if both print alike."""
    message = f"{name} went from {old} to {new}"
    if is_weaker:
        yield Change(change_types.POLICY_WEAKENED, message)
    elif old != new:
        yield Change(change_types.DETAIL_CHANGED, message)


def compare_status(old: str, new: str) -> Iterator[Change]:
    """Yield the change to a contract's status. Making an active contract a draft counts as retiring it."""
    if old != new:
        is_retired = new == "retired" or (new in INACTIVE_STATUSES and old not in INACTIVE_STATUSES)
        change_type = change_types.CONTRACT_RETIRED if is_retired else change_types.DETAIL_CHANGED
        yield Change(change_type, f"the status went from {old} to {new}")


def compare_consumers(pairing: Pairing) -> Iterator[Change]:
    """Yield a change for each consumer that was dropped, edited or registered."""
    new_consumers = {consumer.name: consumer for consumer in pairing.new.consumers}
    for old in pairing.old.consumers:
        if new := new_consumers.get(old.name):
            yield from _compare_consumer(pairing, old, new)
        else:
            message = f"the consumer {quote_value(old.name)} was dropped"
            yield Change(change_types.CONSUMER_DROPPED, message, consumer=old.name)
    for name in sorted(new_consumers.keys() - {consumer.name for consumer in pairing.old.consumers}):
        message = f"the consumer {quote_value(name)} was registered"
        yield Change(change_types.DETAIL_CHANGED, message, line=new_consumers[name].line)


def _compare_consumer(pairing: Pairing, old: Consumer, new: Consumer) -> Iterator[Change]:
    """Yield a change for each field that a consumer no longer lists, or else one for its other details."""
    name = quote_value(old.name)
    if dropped_uses := list(_find_dropped_uses(pairing, old, new)):
        message = f"{name} is no longer said to use it"
        for object_name, path in dropped_uses:
            yield Change(change_types.CONSUMER_DROPPED, message, object_name, path, new.line, old.name)
    elif (old.team, old.channel, old.criticality) != (new.team, new.channel, new.criticality):
        yield Change(change_types.DETAIL_CHANGED, f"the details of the consumer {name} changed", line=new.line)


def _find_dropped_uses(pairing: Pairing, old: Consumer, new: Consumer) -> Iterator[tuple[str, str]]:
    """Yield the object's name and the path of each field that still exists, but that a consumer no longer lists."""
    if old.uses == new.uses:
        return
    for old_table, new_table in pairing.tables.items():
        for *_, old_field in iter_field_paths(old_table.fields):
            new_field = pairing.fields.get(old_field)
            if not new_field or not consumer_uses(pairing.old, old, old_table.name, old_field.path):
                continue
            paths = (old_field.path, new_field.path)  # the consumer may still list a renamed field by its old name
            if not any(consumer_uses(pairing.new, new, new_table.name, path) for path in paths):
                yield old_table.name, old_field.path


def compare_lifecycle(old: Lifecycle, new: Lifecycle, today: date, notice_period: timedelta) -> Iterator[Difference]:
    """Yield the most serious change to a field's lifecycle, if there is any."""
    newly_dated = new.deprecated_on and not old.deprecated_on
    newly_deprecated = new.stage == "deprecated" and old.stage != "deprecated"
    if new.stage == "experimental" and old.stage != "experimental":
        yield change_types.MADE_EXPERIMENTAL, "it is now experimental, and so could change freely"
    elif backdating := _describe_backdating(old, new, today):
        yield change_types.DEPRECATION_BACKDATED, backdating
    elif newly_dated or newly_deprecated:
        yield change_types.FIELD_DEPRECATED, _describe_deprecation(new, notice_period)
    elif old != new:
        yield change_types.DETAIL_CHANGED, "its lifecycle changed"


def find_backdating_of_added_field(lifecycle: Lifecycle, today: date) -> Iterator[Difference]:
    """Yield a change if a new field that is not experimental arrives with a backdated deprecation.

    With its notice already served, such a field could be relied on today and removed tomorrow.
    """
    if lifecycle.stage != "experimental" and (backdating := _describe_backdating(Lifecycle(), lifecycle, today)):
        yield change_types.DEPRECATION_BACKDATED, backdating


def gives_full_notice(lifecycle: Lifecycle, notice_period: timedelta) -> bool:
    """Return whether a field has both a deprecation and a sunset date, at least the notice period apart."""
    if not lifecycle.deprecated_on or not lifecycle.sunset_on:
        return False
    return lifecycle.sunset_on - lifecycle.deprecated_on >= notice_period


def _describe_backdating(old: Lifecycle, new: Lifecycle, today: date) -> str | None:
    """Return how a lifecycle's dates would shorten the notice that consumers really get, or None if they do not."""
    earliest_allowed = today - REVIEW_GRACE_PERIOD
    if new.deprecated_on and new.deprecated_on < min(old.deprecated_on or today, earliest_allowed):
        return f"its deprecation is dated {new.deprecated_on}, before it was announced"
    if not new.sunset_on:
        return None
    if old.sunset_on and new.sunset_on < old.sunset_on:
        return f"its sunset moved up from {old.sunset_on} to {new.sunset_on}"
    if not old.sunset_on and new.sunset_on < earliest_allowed:
        return f"its sunset is dated {new.sunset_on}, before it was announced"
    return None


def _describe_deprecation(lifecycle: Lifecycle, notice_period: timedelta) -> str:
    """Return the message for a new deprecation: when the field may be removed, or which dates it still needs."""
    if gives_full_notice(lifecycle, notice_period):
        return f"it is deprecated, and may go on {lifecycle.sunset_on}"
    return (
        "it is deprecated; to be removed by this route it needs deprecatedOn, "
        f"and sunsetOn at least {format_duration(notice_period)} later"
    )
