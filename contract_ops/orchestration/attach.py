"""Put contracts' checks on the assets that a team defines itself: in steps of their own, or inside dbt's."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import load_settings
from contract_ops.contracts.loader import as_contract
from contract_ops.contracts.model import Contract
from contract_ops.orchestration.dagster_internals import Partitions
from contract_ops.orchestration.dbt_nodes import is_dbt
from contract_ops.orchestration.dbt_stages import build_in_stages
from contract_ops.orchestration.own_assets import OwnAssetChecks, Read, choose_read, define_step
from contract_ops.orchestration.placement import Contracts, Options, Placed, place_contracts
from contract_ops.reporting.dagster_names import short_checksum

OneAsset = dg.AssetsDefinition | dg.AssetSpec | dg.AssetKey | str | Sequence[str]
Assets = dg.AssetsDefinition | Sequence[dg.AssetsDefinition]

_MAX_NAMED_ASSETS = 20


def contract_checks(
    contract: Contracts,
    asset: OneAsset | Assets,
    *,
    blocking: bool | Collection[str] = False,
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
    partitions_def: Partitions | None = None,
    read: Read | Mapping[str, Read] | None = None,
) -> Any:  # an `AssetChecksDefinition` for a file and a list of them for a folder, whose paths have the same type
    """Define contracts' checks on assets of your own. They record and alert like any run.

    One contract gives one definition, and a folder or a list of contracts gives a list of them. In a multi-asset such
    as `@dbt_assets`, or in a list of definitions, each contract finds its asset by what `import` recorded, or by name.

    `read` says what is checked: the run's `partition` on the contract's server, the server's whole `table`, or the
    asset's `value`. By default it is the first, or the value if the contract has no server. `partitions_def` is for an
    asset that is given by its key. With `blocking`, an error stops the steps that are downstream in the same run.
    `blocking` may also list contracts' ids, and `read` may map them.

    Raises `ContractOpsError` if the rows of an asset's partitions cannot be found on the server.
    """
    options = _load_options(store, server, blocking, read)
    one = _find_one_contract(contract)
    definitions = _list_definitions(asset)
    if one and (not definitions or (isinstance(asset, dg.AssetsDefinition) and len(asset.keys) == 1)):
        checks = _plan_on_one_asset(one, asset, partitions_def, options)
        return define_step(checks.step_name, [checks])
    if not definitions:
        raise ContractOpsError("several contracts need the assets' definitions, and not a key; or pass one contract")
    if partitions_def:
        raise ContractOpsError("partitions_def is for an asset that is given by its key; leave it out")
    placed = place_contracts(one or contract, definitions, options)
    _warn_of_unblocked(placed, definitions, in_stages=False)
    steps = _define_steps(placed, definitions)
    return steps[0] if one else steps


def with_contract_checks(
    contract: Contracts,
    asset: Assets,
    *,
    blocking: bool | Collection[str] = False,
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
    read: Read | Mapping[str, Read] | None = None,
) -> list[dg.AssetsDefinition]:
    """Return definitions to use in place of `@dbt_assets`, in which dbt's own step checks each model that it builds.

    With `blocking`, the step calls your function once for each stage, and checks between the stages. So an error stops
    the dbt models that are downstream, and no others. The arguments are those of `contract_checks`.
    """
    definitions = _list_definitions(asset)
    if not definitions or not all(map(is_dbt, definitions)):
        raise ContractOpsError("with_contract_checks takes what @dbt_assets returns; for others, use contract_checks")
    placed = place_contracts(contract, definitions, _load_options(store, server, blocking, read))
    _warn_of_unblocked(placed, definitions, in_stages=True)
    on_sources = {checks: target for checks, target in placed.items() if target.is_source}
    return [*(build_in_stages(found, placed) for found in definitions), *_define_steps(on_sources, definitions)]


def _load_options(
    store: str | os.PathLike[str] | None,
    server: str | None,
    blocking: bool | Collection[str],
    read: Read | Mapping[str, Read] | None,
) -> Options:
    return Options(load_settings(store=store and os.fspath(store), server=server).with_absolute_paths(), blocking, read)


def _find_one_contract(given: Contracts) -> Contract | None:
    """Return the contract that is given by itself, or None for a folder or a list."""
    if isinstance(given, Contract) or (isinstance(given, str | os.PathLike) and not Path(given).is_dir()):
        return as_contract(given)
    return None


def _list_definitions(asset: OneAsset | Assets) -> list[dg.AssetsDefinition]:
    """Return the definitions that are given, of which a key or a spec has none."""
    items = asset if isinstance(asset, list | tuple) else [asset]
    return [item for item in items if isinstance(item, dg.AssetsDefinition)]


def _plan_on_one_asset(
    contract: Contract, asset: Any, partitions: Partitions | None, options: Options
) -> OwnAssetChecks:
    """Return a contract's checks on an asset, whatever its name."""
    options.require_known_ids([contract])
    if isinstance(asset, dg.AssetsDefinition | dg.AssetSpec):
        key, partitions = asset.key, asset.partitions_def or partitions
    else:
        key = dg.AssetKey.from_coercible(asset)
    read = choose_read(contract, options.read_of(contract))
    checks = OwnAssetChecks(contract, key, partitions, options.settings, read, options.is_blocking(contract))
    if partitions:
        checks.require_mappable(partitions)
    return checks


def _define_steps(placed: Placed, assets: Sequence[dg.AssetsDefinition]) -> list[dg.AssetChecksDefinition]:
    """Define as few steps as will do, as Dagster starts a process for each.

    The checks on sources come before dbt if they block, and otherwise after it. Running beside it, they would lock a
    DuckDB file against it.
    """
    groups: dict[tuple[str, bool], list[OwnAssetChecks]] = defaultdict(list)
    for checks, target in placed.items():
        owner = target.owner
        if target.is_source:
            name = f"contracts_{'before' if checks.blocking else 'after'}_{owner.node_def.name}"
        elif checks.read == "value" or not owner.is_executable:
            name = checks.step_name
        elif not target.node and owner.get_asset_spec(target.key).skippable:
            name = checks.step_name  # Dagster skips a whole step if one of its assets was left out
        else:
            name = f"contracts_on_{owner.node_def.name}"
        groups[name, target.is_source and not checks.blocking].append(checks)
    steps = []
    for (name, is_after_dbt), group in groups.items():
        readers = _find_readers({checks.key for checks in group}, assets) if is_after_dbt else ()
        checksum = short_checksum(min(key.to_user_string() for key in group[0].keys))  # keeps two calls' steps apart
        steps.append(define_step(f"{name}_{checksum}", group, readers))
    return steps


def _find_readers(keys: Collection[dg.AssetKey], assets: Sequence[dg.AssetsDefinition]) -> list[dg.AssetKey]:
    """Return the assets that depend directly on any of these."""
    specs = [spec for asset in assets for spec in asset.specs if spec.key not in keys]
    return sorted(spec.key for spec in specs if any(dep.asset_key in keys for dep in spec.deps))


def _warn_of_unblocked(placed: Placed, assets: Sequence[dg.AssetsDefinition], in_stages: bool) -> None:
    """Warn of the assets that are built although a blocking check on an asset that they read has failed."""
    blocking = {checks.key for checks in placed if checks.blocking}
    for asset in assets:
        if not in_stages and (pairs := _name_readers(blocking & asset.keys, asset)):
            remedy = (
                "use with_contract_checks, or the component DbtProjectWithContracts, which build them in stages"
                if is_dbt(asset)
                else "define them as assets of their own"
            )
            warnings.warn(f"blocking cannot stop what the same step builds: {pairs}; {remedy}", stacklevel=3)
        # Dagster lets no check block a step that has its own check on the same asset.
        tested_upstream = {key.asset_key for key in asset.check_keys} - asset.keys
        if pairs := _name_readers(blocking & tested_upstream, asset):
            remedy = "turn off the translator's setting enable_source_tests_as_checks"
            warnings.warn(f"blocking cannot stop a step that tests the same source: {pairs}; {remedy}", stacklevel=3)


def _name_readers(keys: Collection[dg.AssetKey], asset: dg.AssetsDefinition) -> str:
    """Return a text such as `revenue after orders` for each asset of a definition that depends on one of these."""
    pairs = [
        f"{spec.key.to_user_string()} after {dep.asset_key.to_user_string()}"
        for spec in asset.specs
        for dep in spec.deps
        if dep.asset_key in keys and dep.asset_key != spec.key
    ]
    return join_limited(sorted(pairs), _MAX_NAMED_ASSETS)
