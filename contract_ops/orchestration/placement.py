"""Decide for each of many contracts which asset gets its checks, what they read, and whether they block."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.common.settings import Settings
from contract_ops.contracts.loader import ContractLike, load_all
from contract_ops.contracts.model import Contract
from contract_ops.orchestration.matching import AssetIndex, Target
from contract_ops.orchestration.own_assets import OwnAssetChecks, Read, choose_read
from contract_ops.orchestration.partitions import OTHER_WAYS

Contracts = ContractLike | Sequence[ContractLike]
Placed = dict[OwnAssetChecks, Target]

_HOW_MATCHED = (
    "a contract goes on the dbt node that its import recorded, or else on the asset named like its id or table"
)


@dataclass(frozen=True)
class Options:
    """The arguments of `contract_checks` that say how contracts run. Some may differ by the contract's id."""

    settings: Settings
    blocking: bool | Collection[str]
    read: Read | Mapping[str, Read] | None

    def is_blocking(self, contract: Contract) -> bool:
        """Return whether a contract's errors stop what is downstream."""
        return contract.id in self.blocking if isinstance(self.blocking, Collection) else bool(self.blocking)

    def read_of(self, contract: Contract) -> Read | None:
        """Return what a contract was asked to read."""
        return self.read.get(contract.id) if isinstance(self.read, Mapping) else self.read

    def require_known_ids(self, contracts: Iterable[Contract]) -> None:
        """Raise `ContractOpsError` for an id that none of these contracts has."""
        if isinstance(self.blocking, str):
            raise ContractOpsError(f"blocking is {quote_value(self.blocking)}; write True, or a list of contract ids")
        ids = {contract.id for contract in contracts}
        for argument, given in (("blocking", self.blocking), ("read", self.read)):
            named = given if isinstance(given, Collection) and not isinstance(given, str) else ()
            if unknown := next((name for name in named if name not in ids), None):
                remedy = suggest_alternative(unknown, sorted(ids))
                raise ContractOpsError(f"{argument} names {quote_value(unknown)}, which is no contract's id; {remedy}")


def place_contracts(given: Contracts, assets: Sequence[dg.AssetsDefinition], options: Options) -> Placed:
    """Return the checks of each contract that has an asset, and warn of the others.

    Raises `ContractOpsError` with every contract that does not load or cannot check its asset, or if none has one.
    """
    contracts = _load(given)
    options.require_known_ids(contracts)
    index = AssetIndex(assets)
    taken_names = {_output_name(key) for asset in assets for key in asset.keys | asset.check_keys}
    placed: Placed = {}
    unmatched, refusals = [], []
    for contract in contracts:
        try:
            if target := index.find(contract):
                placed[_take_free_names(_plan_checks(contract, target, options), taken_names)] = target
            elif contract.status != "retired":
                unmatched.append(str(contract.path))
        except ContractOpsError as error:
            refusals.append(str(error))
    if refusals:
        raise ContractOpsError("\n".join(refusals))
    problem = f"no asset matches {', '.join(unmatched) or 'any contract'}"
    if not placed:
        raise ContractOpsError(f"{problem}; {_HOW_MATCHED}, so import again, rename it, or pass its asset's key")
    if unmatched:
        warnings.warn(f"{problem}, so those contracts are not checked here; {_HOW_MATCHED}", stacklevel=3)
    return placed


def _load(given: Contracts) -> list[Contract]:
    """Return the contracts among these, and those of these files and folders. Raise if one does not load."""
    items = [given] if isinstance(given, Contract | str | os.PathLike) else list(given)
    contracts = [item for item in items if isinstance(item, Contract)]
    paths = [item for item in items if not isinstance(item, Contract)]
    if not paths:
        return contracts
    loaded = load_all(paths)
    if loaded.errors:
        raise ContractOpsError("\n".join(map(str, loaded.errors)))
    return [*contracts, *loaded.contracts]


def _plan_checks(contract: Contract, target: Target, options: Options) -> OwnAssetChecks:
    """Return a contract's checks on its asset. Raise `ContractOpsError` if they cannot read it."""
    read = choose_read(contract, options.read_of(contract))
    partitions = None if target.is_source else target.owner.get_asset_spec(target.key).partitions_def
    checks = OwnAssetChecks(contract, target.key, partitions, options.settings, read, options.is_blocking(contract))
    if target.node and read == "value":
        remedy = "leave out read='value'" if contract.servers else "declare the contract's server"
        raise checks.refuse(f"dbt gives Dagster no value to check; {remedy}")
    if target.is_source:  # the partitions of a dbt run say nothing about the rows of its sources
        return replace(checks, read="table")
    if partitions:
        whole_table = f"pass read={{'{contract.id}': 'table'}} to check the whole table each time"
        checks.require_mappable(partitions, whole_table if target.node else OTHER_WAYS)
    return checks


def _take_free_names(checks: OwnAssetChecks, taken: set[str]) -> OwnAssetChecks:
    """Return the checks under the first prefix with which none has a name that is taken, and add theirs to those."""
    for attempt in count(1):
        names = set(map(_output_name, checks.keys))
        if taken.isdisjoint(names):
            break
        checks = replace(checks, prefix="contract_" if attempt == 1 else f"contract{attempt}_")
    taken |= names
    return checks


def _output_name(key: dg.AssetKey | dg.AssetCheckKey) -> str:
    """Return the name that an asset or a check has as an output, which must be unique in its step."""
    if isinstance(key, dg.AssetKey):
        return key.to_python_identifier()
    return f"{key.asset_key.to_python_identifier()}_{key.name}"
