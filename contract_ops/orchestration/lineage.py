"""Place contracts in the asset graph: in groups, and upstream of their consumers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import dagster as dg

from contract_ops.contracts.model import Consumer, Contract
from contract_ops.reporting.dagster_names import to_identifier
from contract_ops.reporting.escaping import escape_markdown

DEFAULT_GROUP = "contracts"


def asset_group(contract: Contract) -> str:
    """Return the Dagster group of a contract's assets, which is its domain if it has one."""
    return to_identifier(contract.domain) if contract.domain else DEFAULT_GROUP


def build_consumer_specs(keys: Mapping[Contract, dg.AssetKey]) -> list[dg.AssetSpec]:
    """Build one asset spec for each consumer's name, downstream of all the contracts that register it."""
    registrations: dict[str, list[tuple[Contract, Consumer]]] = {}
    for contract in keys:
        for consumer in contract.consumers:
            registrations.setdefault(to_identifier(consumer.name, keep="_-"), []).append((contract, consumer))
    return [_consumer_spec(name, registered, keys) for name, registered in registrations.items()]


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
