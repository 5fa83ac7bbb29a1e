"""Put a contract's checks on an asset that a team defines itself."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from contract_ops.common.settings import load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.orchestration.checks import check_specs, run_asset_checks
from contract_ops.reporting.dagster_names import to_identifier
from contract_ops.rules.plan import plan_rules


def contract_checks(
    contract: ContractLike,
    asset: dg.AssetsDefinition | dg.AssetSpec | dg.AssetKey | str | Sequence[str],
    *,
    blocking: bool = False,
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
) -> dg.AssetChecksDefinition:
    """Define a contract's checks on an asset of your own.

    They read the contract's server, or else the asset's value, and they record and alert like any run. With `blocking`,
    an error stops what is downstream in the same run.
    """
    loaded = as_contract(contract)
    settings = load_settings(store=store and os.fspath(store), server=server).with_absolute_paths()
    key = asset.key if isinstance(asset, dg.AssetsDefinition | dg.AssetSpec) else dg.AssetKey.from_coercible(asset)
    define = dg.multi_asset_check(
        name=f"contract_{to_identifier(loaded.id)}_on_{to_identifier(key.to_user_string())}",
        specs=check_specs(loaded, plan_rules(loaded, drift=True), key, blocking),
        can_subset=True,
        ins={} if loaded.servers else {"data": dg.AssetIn(key)},
    )

    def on_server(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        yield from run_asset_checks(loaded, settings, key, context.selected_asset_check_keys)[1]

    def on_value(context: dg.AssetCheckExecutionContext, data: Any) -> Iterator[dg.AssetCheckResult]:
        yield from run_asset_checks(loaded, settings, key, context.selected_asset_check_keys, data)[1]

    return define(on_server if loaded.servers else on_value)
