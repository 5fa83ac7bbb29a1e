"""Put a contract's checks on an asset that a team defines itself."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value
from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Report
from contract_ops.monitor.partitions.in_value import ValuePartitionRunner, combine_reports
from contract_ops.monitor.partitions.model import PartitionSet
from contract_ops.monitor.partitions.on_server import ServerPartitionRunner
from contract_ops.monitor.runner import Runner
from contract_ops.orchestration import dagster_internals
from contract_ops.orchestration.check_events import CheckEvent, to_step_events
from contract_ops.orchestration.checks import build_check_results, check_specs, run_asset_checks
from contract_ops.orchestration.dagster_internals import Partitions
from contract_ops.orchestration.partitions import explain_unmappable, read_partitions
from contract_ops.reporting.dagster_names import to_identifier
from contract_ops.rules.plan import plan_rules
from contract_ops.store.database import Store

Read = Literal["partition", "value", "table"]

_NAME_PARTITIONS = "pass the asset itself to contract_checks, or its partitions_def"


def contract_checks(
    contract: ContractLike,
    asset: dg.AssetsDefinition | dg.AssetSpec | dg.AssetKey | str | Sequence[str],
    *,
    blocking: bool = False,
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
    partitions_def: Partitions | None = None,
    read: Read | None = None,
) -> dg.AssetChecksDefinition:
    """Define a contract's checks on an asset of your own. They record and alert like any run.

    `read` says what is checked: the run's `partition` on the contract's server, the server's whole `table`, or the
    asset's `value`. By default it is the first, or the value if the contract has no server. `partitions_def` is for an
    asset that is given by its key. With `blocking`, an error stops what is downstream in the same run.

    Raises `ContractOpsError` if the rows of the asset's partitions cannot be found on the server.
    """
    settings = load_settings(store=store and os.fspath(store), server=server).with_absolute_paths()
    if isinstance(asset, dg.AssetsDefinition | dg.AssetSpec):
        key, partitions_def = asset.key, asset.partitions_def or partitions_def
    else:
        key = dg.AssetKey.from_coercible(asset)
    return build_contract_checks(as_contract(contract), key, partitions_def, settings, blocking=blocking, read=read)


def build_contract_checks(
    contract: Contract,
    key: dg.AssetKey,
    partitions_def: Partitions | None,
    settings: Settings,
    *,
    blocking: bool = False,
    read: Read | None = None,
) -> dg.AssetChecksDefinition:
    """Build the checks of a loaded contract on one asset, as `contract_checks` describes them."""
    checks = _OwnAssetChecks(contract, key, partitions_def, settings, _choose_read(contract, read))
    if partitions_def:
        checks.require_mappable(partitions_def)
    define = dg.multi_asset_check(
        name=f"contract_{to_identifier(contract.id)}_on_{to_identifier(key.to_user_string())}",
        specs=checks.build_specs(blocking),
        can_subset=True,
        ins={"data": dg.AssetIn(key)} if checks.read == "value" else {},
    )

    def on_server(context: dg.AssetCheckExecutionContext) -> Iterator[CheckEvent]:
        yield from checks.evaluate(context, None)

    def on_value(context: dg.AssetCheckExecutionContext, data: Any) -> Iterator[CheckEvent]:
        yield from checks.evaluate(context, data)

    if checks.read != "value":
        return define(on_server)
    definition = define(on_value)
    if not partitions_def:  # if the asset has partitions after all, Dagster loads every one
        dagster_internals.allow_missing_partitions(definition)
    return definition


def _choose_read(contract: Contract, read: Read | None) -> Read:
    """Return what the checks read. Raise `ContractOpsError` for a choice that the contract does not allow."""
    if read is None:
        return "partition" if contract.servers else "value"
    if read not in get_args(Read):
        raise ContractOpsError(f"read is {quote_value(read)}; write one of: {', '.join(get_args(Read))}")
    if read != "value" and not contract.servers:
        raise ContractOpsError(f"{contract.path}: read='{read}' needs a server; declare one, or pass read='value'")
    return read


@dataclass(frozen=True)
class _OwnAssetChecks:
    """One contract's checks on one asset."""

    contract: Contract
    key: dg.AssetKey
    partitions_def: Partitions | None  # None if the asset has none, or if they were not known when it was defined
    settings: Settings
    read: Read

    def build_specs(self, blocking: bool) -> list[dg.AssetCheckSpec]:
        """Return the checks' specs. They have the asset's partitions, unless they are about its whole table."""
        specs = check_specs(self.contract, plan_rules(self.contract, drift=True), self.key, blocking)
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            return [
                dg.AssetCheckSpec(
                    spec.name,
                    asset=self.key,
                    description=spec.description,
                    blocking=spec.blocking,
                    metadata=spec.metadata,
                    partitions_def=None if self.read == "table" else self.partitions_def,
                )
                for spec in specs
            ]

    def require_mappable(self, definition: Partitions) -> None:
        """Raise `ContractOpsError` if partitions are to be read from the server, and their rows cannot be found."""
        if self.read == "partition" and (reason := explain_unmappable(self.contract, self.settings.server, definition)):
            raise self._refuse(reason)

    def evaluate(self, context: dg.AssetCheckExecutionContext, data: Any) -> Sequence[CheckEvent]:
        """Run the contract on what the run has materialized, and return its checks' results."""
        selected = context.selected_asset_check_keys
        try:
            if self.read == "value" and data is None:
                raise self._refuse("the asset has no value; return its rows, or let the checks read a server")
            written = self._find_partitions(context)
            if written is None:
                return self._run_whole(data, selected)
            runner, report = self._run_on_server(written) if data is None else self._run_on_value(written, data)
            runner.deliver_alerts()
            return build_check_results(runner, report, selected)
        except ContractOpsError as error:
            raise dg.Failure(str(error)) from None

    def _run_whole(self, data: Any, selected: Collection[dg.AssetCheckKey]) -> list[CheckEvent]:
        """Run the contract on the whole asset. Checks without partitions are all reported, selected or not."""
        has_partitions = self.partitions_def is not None and self.read != "table"
        keys = selected if has_partitions else [spec.key for spec in self.build_specs(blocking=False)]
        _, results = run_asset_checks(self.contract, self.settings, self.key, keys, data)
        return list(to_step_events(results, selected))

    def _find_partitions(self, context: dg.AssetCheckExecutionContext) -> PartitionSet | None:
        """Return the asset's partitions that the run is for, or None if the asset is to be checked as a whole."""
        if self.read == "table":
            return None
        definition = dagster_internals.find_partitions(context, self.key) or self.partitions_def
        if not (context.has_partition_key or context.has_partition_key_range):
            if definition and self.read == "value":
                raise self._refuse("the run names no partition; materialize the partitions that are to be checked")
            return None
        if definition is None:
            if dagster_internals.is_undefined(context, self.key):
                remedy = f"{_NAME_PARTITIONS}, or read='table' if it has none"
                raise self._refuse(f"the run has a partition, but the asset is not in this code location; {remedy}")
            return None  # the partition is that of other assets in the run
        self.require_mappable(definition)
        return read_partitions(context, self.contract, definition)

    def _run_on_server(self, written: PartitionSet) -> tuple[Runner, Report]:
        """Run the contract on its server, and return the report of these partitions with its runner."""
        store = Store(self.settings.store)
        runner = ServerPartitionRunner(self.contract, store, self.settings, asset=self.key.to_user_string())
        return runner, runner.run_partitions(written)

    def _run_on_value(self, written: PartitionSet, data: Any) -> tuple[Runner, Report]:
        """Run the contract on each batch of the asset's value, and return their one report with the last runner."""
        store = Store(self.settings.store)
        reports = {}
        for partitions, batch in self._divide_value(written, data):
            runner = ValuePartitionRunner(self.contract, store, self.settings, partitions, self.key.to_user_string())
            reports[partitions.partitions[0].key] = runner.run_partitions(batch)
        return runner, combine_reports(reports)

    def _divide_value(self, written: PartitionSet, data: Any) -> list[tuple[PartitionSet, Any]]:
        """Return each batch with its partitions. An I/O manager loads several as one table, or as a dict by key."""
        is_one_batch = self.partitions_def is not None and len(written.partitions) == 1
        if is_one_batch or not (isinstance(data, Mapping) and any(found.key in data for found in written.partitions)):
            if self.partitions_def is None:
                raise self._refuse(f"Dagster did not load {written.name} alone; {_NAME_PARTITIONS}")
            return [(written, data)]
        batches = []
        for partition in written.partitions:
            if data.get(partition.key) is None:
                raise self._refuse(f"the partition {partition.key} has no value; materialize it")
            batches.append((written.narrow_to(partition), data[partition.key]))
        return batches

    def _refuse(self, reason: str) -> ContractOpsError:
        """Return the error that says why the contract cannot check the asset."""
        asset = quote_value(self.key.to_user_string())
        return ContractOpsError(f"{self.contract.path}: the asset {asset} cannot be checked: {reason}")
