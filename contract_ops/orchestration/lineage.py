"""The edges between contracts, by their foreign keys, and from contracts to their consumers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import dagster as dg

from contract_ops.contracts.model import Consumer, Contract
from contract_ops.reporting import escaping
from contract_ops.reporting.dagster_names import to_identifier

DEFAULT_GROUP = "contracts"


def group_of(contract: Contract) -> str:
    return to_identifier(contract.domain) if contract.domain else DEFAULT_GROUP


def upstream(keys: Mapping[Contract, dg.AssetKey]) -> dict[Contract, set[Contract]]:
    """The contracts that each refers to. Dagster allows no cycle, so the edge that would close one is left out."""
    by_file = {contract.path.resolve(): contract for contract in keys}
    parents: dict[Contract, set[Contract]] = {contract: set() for contract in keys}
    for contract in keys:
        for parent in filter(None, map(by_file.get, referred_files(contract))):
            if contract not in _ancestry(parent, parents):
                parents[contract].add(parent)
    return parents


def consumer_specs(keys: Mapping[Contract, dg.AssetKey]) -> list[dg.AssetSpec]:
    """One for each name, however many contracts register it."""
    uses: dict[str, list[tuple[Contract, Consumer]]] = {}
    for contract in keys:
        for consumer in contract.consumers:
            uses.setdefault(to_identifier(consumer.name, keep="_-"), []).append((contract, consumer))
    return [
        dg.AssetSpec(
            ["consumers", name],
            deps={keys[contract] for contract, _ in used},
            group_name=group_of(used[0][0]),
            owners=sorted({f"team:{to_identifier(consumer.team)}" for _, consumer in used if consumer.team}),
            description=escaping.escape_markdown(
                f"A consumer of {', '.join(dict.fromkeys(contract.id for contract, _ in used))}"
            ),
        )
        for name, used in uses.items()
    ]


def referred_files(contract: Contract) -> Iterator[Path]:
    for target in (target for table in contract.tables for key in table.foreign_keys for target in key.targets):
        file = target.rpartition("#")[0].removeprefix("file://")
        if file and "\0" not in file:
            yield (contract.path.parent / file).resolve()


def _ancestry(contract: Contract, parents: Mapping[Contract, set[Contract]]) -> set[Contract]:
    seen, left = {contract}, [contract]
    while left:
        new = parents[left.pop()] - seen
        seen |= new
        left += new
    return seen
