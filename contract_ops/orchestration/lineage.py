"""The edges of the asset graph: between contracts by their foreign keys, and from contracts to their consumers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import dagster as dg

from contract_ops.contracts.model import Consumer, Contract
from contract_ops.reporting.dagster_names import to_identifier
from contract_ops.reporting.escaping import escape_markdown

DEFAULT_GROUP = "contracts"


def asset_group(contract: Contract) -> str:
    """Return the Dagster group of a contract's assets, which is its domain if it has one."""
    return to_identifier(contract.domain) if contract.domain else DEFAULT_GROUP


def find_upstream_contracts(contracts: Collection[Contract]) -> dict[Contract, set[Contract]]:
    """Return, for each contract, those of the others that its foreign keys refer to.

    Dagster allows no cycle, so the edge that would close one is left out.
    """
    contract_by_file = {contract.path.resolve(): contract for contract in contracts}
    parents: dict[Contract, set[Contract]] = {contract: set() for contract in contracts}
    for contract in contracts:
        for file in referenced_files(contract):
            parent = contract_by_file.get(file)
            if parent and contract not in _self_and_ancestors(parent, parents):
                parents[contract].add(parent)
    return parents


def build_consumer_specs(keys: Mapping[Contract, dg.AssetKey]) -> list[dg.AssetSpec]:
    """Build one asset spec for each consumer's name, downstream of all the contracts that register it."""
    registrations: dict[str, list[tuple[Contract, Consumer]]] = {}
    for contract in keys:
        for consumer in contract.consumers:
            registrations.setdefault(to_identifier(consumer.name, keep="_-"), []).append((contract, consumer))
    return [_consumer_spec(name, registered, keys) for name, registered in registrations.items()]


def referenced_files(contract: Contract) -> Iterator[Path]:
    """Yield the absolute path of each contract file that one of this contract's foreign keys refers to."""
    targets = (target for table in contract.tables for key in table.foreign_keys for target in key.targets)
    for target in targets:
        file = target.rpartition("#")[0].removeprefix("file://")
        if file:
            with suppress(OSError, ValueError, RuntimeError):  # no file can have that path, as the key's rule will say
                yield (contract.path.parent / file).resolve()


def _consumer_spec(
    name: str, registrations: Sequence[tuple[Contract, Consumer]], keys: Mapping[Contract, dg.AssetKey]
) -> dg.AssetSpec:
    """Build one consumer's spec, in the group of the first contract that registers it."""
    contracts = [contract for contract, _ in registrations]
    contract_ids = ", ".join(dict.fromkeys(contract.id for contract in contracts))
    return dg.AssetSpec(
        ["consumers", name],
        deps={keys[contract] for contract in contracts},
        group_name=asset_group(contracts[0]),
        owners=sorted({f"team:{to_identifier(consumer.team)}" for _, consumer in registrations if consumer.team}),
        description=escape_markdown(f"A consumer of {contract_ids}"),
    )


def _self_and_ancestors(contract: Contract, parents: Mapping[Contract, set[Contract]]) -> set[Contract]:
    """Return a contract and every contract that is upstream of it, directly or not."""
    found = {contract}
    to_visit = [contract]
    while to_visit:
        new_parents = parents[to_visit.pop()] - found
        found |= new_parents
        to_visit += new_parents
    return found
