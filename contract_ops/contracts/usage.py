"""Which consumers use what."""

from __future__ import annotations

from contract_ops.contracts.model import Consumer, Contract


def uses(contract: Contract, consumer: Consumer, table: str | None, path: str | None) -> bool:
    """With no path, whether it uses anything of the object; with no object, anything at all."""
    if consumer.uses is None or table is None:
        return True
    for name in consumer.uses:
        target = contract.resolve(name)
        if name == table:
            return True
        if target and target.table.name == table:
            used = target.field.path
            if path is None or is_within(used, path) or is_within(path, used):
                return True
    return False


def is_within(inner: str | None, outer: str | None) -> bool:
    """Whether one path is the other, or a member of it."""
    return bool(inner and outer and (inner == outer or inner.startswith((f"{outer}.", f"{outer}[", f"{outer}{{"))))
