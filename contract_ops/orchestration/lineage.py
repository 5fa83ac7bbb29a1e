"""Place contracts in the asset graph: in groups, and upstream of their consumers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import dagster as dg

from contract_ops.contracts.model import Consumer, Contract
from contract_ops.model.status import ConsumerSummary
from contract_ops.reporting.dagster_names import STATUS_CHECK, check_url, to_identifier
from contract_ops.reporting.escaping import escape_markdown

DEFAULT_GROUP = "contracts"


def asset_group(contract: Contract) -> str:
    """Return the Dagster group of a contract's assets, which is its domain if it has one."""
    return to_identifier(contract.domain) if contract.domain else DEFAULT_GROUP


def consumer_key(consumer: Consumer | ConsumerSummary) -> dg.AssetKey:
    """Return the key of a consumer's asset."""
    return dg.AssetKey(["consumers", to_identifier(consumer.name, keep="_-")])


def build_consumer_specs(keys: Mapping[Contract, dg.AssetKey]) -> list[dg.AssetSpec]:
    """Build one asset spec for each consumer's name, downstream of all the contracts that register it."""
    registrations: dict[dg.AssetKey, list[tuple[Contract, Consumer]]] = {}
    for contract in keys:
        for consumer in contract.consumers:
            registrations.setdefault(consumer_key(consumer), []).append((contract, consumer))
    return [_consumer_spec(key, registered, keys) for key, registered in registrations.items()]


def _consumer_spec(
    key: dg.AssetKey, registrations: Sequence[tuple[Contract, Consumer]], keys: Mapping[Contract, dg.AssetKey]
) -> dg.AssetSpec:
    """Build one consumer's spec, in the group of the first contract that registers it."""
    contracts = [contract for contract, _ in registrations]
    contract_ids = ", ".join(dict.fromkeys(contract.id for contract in contracts))
    status_url = check_url("", key.to_user_string(), STATUS_CHECK)
    status_link = f"**[Whether its data is healthy now, and the SLOs that it can rely on]({status_url})**"
    is_monitored = any(contract.status != "retired" for contract in contracts)
    return dg.AssetSpec(
        key,
        deps={keys[contract] for contract in contracts},
        group_name=asset_group(contracts[0]),
        owners=sorted({f"team:{to_identifier(consumer.team)}" for _, consumer in registrations if consumer.team}),
        description=escape_markdown(f"A consumer of {contract_ids}") + (f"\n\n{status_link}" if is_monitored else ""),
    )
