"""Run a contract as the checks of an asset that a team defines itself."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Report
from contract_ops.monitor.partitions.in_value import ValuePartitionRunner, combine_reports
from contract_ops.monitor.partitions.model import PartitionSet
from contract_ops.monitor.partitions.on_server import ServerPartitionRunner
from contract_ops.monitor.runner import Runner
from contract_ops.orchestration import dagster_internals
from contract_ops.orchestration.check_events import CheckEvent, to_step_events
from contract_ops.orchestration.checks import build_check_results, check_specs
from contract_ops.orchestration.dagster_internals import Partitions, StepContext
from contract_ops.orchestration.partitions import OTHER_WAYS, explain_unmappable, read_partitions
from contract_ops.orchestration.step_failures import failing_step
from contract_ops.reporting.dagster_names import to_identifier
from contract_ops.rules.plan import plan_rules
from contract_ops.store.database import Store

Read = Literal["partition", "value", "table"]

_NAME_PARTITIONS = "pass the asset itself to contract_checks, or its partitions_def"


def choose_read(contract: Contract, read: Read | None) -> Read:
    """Return what the checks read. Raise `ContractOpsError` for a choice that the contract does not allow."""
    if read is None:
        return "partition" if contract.servers else "value"
    if read not in get_args(Read):
        raise ContractOpsError(f"read is {quote_value(read)}; write one of: {', '.join(get_args(Read))}")
    if read != "value" and not contract.servers:
        raise ContractOpsError(f"{contract.path}: read='{read}' needs a server; declare one, or pass read='value'")
    return read


@dataclass(frozen=True, eq=False)
class OwnAssetChecks:
    """One contract's checks on one asset."""

    contract: Contract
    key: dg.AssetKey
    partitions_def: Partitions | None  # None if the asset has none, or if they were not known when it was defined
    settings: Settings
    read: Read
    blocking: bool = False
    prefix: str = ""  # of the checks' names, if the asset has other checks of the same names

    @property
    def step_name(self) -> str:
        """The name of a step that runs only these checks."""
        return f"contract_{self.prefix}{to_identifier(self.contract.id)}_on_{to_identifier(self.key.to_user_string())}"

    @property
    def has_partitions(self) -> bool:
        """Whether the checks have the asset's partitions, which they do unless they are about its whole table."""
        return self.partitions_def is not None and self.read != "table"

    @cached_property
    def keys(self) -> frozenset[dg.AssetCheckKey]:
        """The keys of the checks."""
        return frozenset(dg.AssetCheckKey(self.key, self.prefix + spec.name) for spec in self._plain_specs)

    @cached_property
    def _plain_specs(self) -> list[dg.AssetCheckSpec]:
        return check_specs(self.contract, plan_rules(self.contract, drift=True), self.key)

    def build_specs(self, after: Collection[dg.AssetKey] = ()) -> list[dg.AssetCheckSpec]:
        """Return the checks' specs. They also wait for the assets of `after`."""
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            return [
                dg.AssetCheckSpec(
                    self.prefix + spec.name,
                    asset=self.key,
                    description=spec.description,
                    additional_deps=after,
                    blocking=self.blocking,
                    metadata=spec.metadata,
                    partitions_def=self.partitions_def if self.has_partitions else None,
                )
                for spec in self._plain_specs
            ]

    def require_mappable(self, definition: Partitions, other_ways: str = OTHER_WAYS) -> None:
        """Raise `ContractOpsError` if partitions are to be read from the server, and their rows cannot be found."""
        if self.read != "partition":
            return
        if reason := explain_unmappable(self.contract, self.settings.server, definition, other_ways):
            raise self.refuse(reason)

    def evaluate(self, context: StepContext, data: Any, selected: Collection[dg.AssetCheckKey]) -> list[CheckEvent]:
        """Run the contract on what the run has materialized, and return its checks' results.

        Checks without partitions are all reported, selected or not.
        """
        with failing_step():
            if self.read == "value" and data is None:
                raise self.refuse("the asset has no value; return its rows, or let the checks read a server")
            written = self._find_partitions(context)
            reported = selected if written is not None or self.has_partitions else self.keys
            plain_keys = [dg.AssetCheckKey(self.key, key.name.removeprefix(self.prefix)) for key in reported]
            results = self._run(written, data, plain_keys)
        return list(to_step_events(map(self._add_prefix, results), selected))

    def _run(
        self, written: PartitionSet | None, data: Any, keys: Collection[dg.AssetCheckKey]
    ) -> list[dg.AssetCheckResult]:
        """Run the contract on these partitions or else on the whole asset, and return the results of some checks."""
        if written is None:
            runner = Runner(self.contract, Store(self.settings.store), self.settings, asset=self.key.to_user_string())
            report = runner.run(data)[-1]
        else:
            runner, report = self._run_on_server(written) if data is None else self._run_on_value(written, data)
        runner.deliver_alerts()
        return build_check_results(runner, report, keys)

    def _add_prefix(self, result: dg.AssetCheckResult) -> dg.AssetCheckResult:
        """Return a result under the name that its check has on this asset."""
        return dg.AssetCheckResult(
            asset_key=self.key,
            check_name=f"{self.prefix}{result.check_name}",
            passed=result.passed,
            severity=result.severity,
            description=result.description,
            metadata=result.metadata,
        )

    def _find_partitions(self, context: StepContext) -> PartitionSet | None:
        """Return the asset's partitions that the run is for, or None if the asset is to be checked as a whole."""
        if self.read == "table":
            return None
        definition = dagster_internals.find_partitions(context, self.key) or self.partitions_def
        if not (context.has_partition_key or context.has_partition_key_range):
            if definition and self.read == "value":
                raise self.refuse("the run names no partition; materialize the partitions that are to be checked")
            return None
        if definition is None:
            if dagster_internals.is_undefined(context, self.key):
                remedy = f"{_NAME_PARTITIONS}, or read='table' if it has none"
                raise self.refuse(f"the run has a partition, but the asset is not in this code location; {remedy}")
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
                raise self.refuse(f"Dagster did not load {written.name} alone; {_NAME_PARTITIONS}")
            return [(written, data)]
        batches = []
        for partition in written.partitions:
            if data.get(partition.key) is None:
                raise self.refuse(f"the partition {partition.key} has no value; materialize it")
            batches.append((written.narrow_to(partition), data[partition.key]))
        return batches

    def refuse(self, reason: str) -> ContractOpsError:
        """Return the error that says why the contract cannot check the asset."""
        asset = quote_value(self.key.to_user_string())
        return ContractOpsError(f"{self.contract.path}: the asset {asset} cannot be checked: {reason}")


def define_step(
    name: str, group: Sequence[OwnAssetChecks], after: Collection[dg.AssetKey] = ()
) -> dg.AssetChecksDefinition:
    """Define one step that runs these contracts, once their assets and those of `after` are materialized.

    A contract that reads its asset's value must be alone in its group.
    """
    first = group[0]
    define = dg.multi_asset_check(
        name=name,
        specs=[spec for checks in group for spec in checks.build_specs(after)],
        can_subset=True,
        ins={"data": dg.AssetIn(first.key)} if first.read == "value" else {},
    )

    def on_server(context: dg.AssetCheckExecutionContext) -> Iterator[CheckEvent]:
        selected = context.selected_asset_check_keys
        failures = []
        for checks in group:
            try:
                if keys := checks.keys & selected:
                    yield from checks.evaluate(context, None, keys)
            except dg.Failure as failure:  # which must not keep the other contracts from running
                failures.append(failure)
        if failures:
            raise dg.Failure("\n".join(map(str, failures)))

    def on_value(context: dg.AssetCheckExecutionContext, data: Any) -> Iterator[CheckEvent]:
        yield from first.evaluate(context, data, context.selected_asset_check_keys)

    if first.read != "value":
        return define(on_server)
    definition = define(on_value)
    if not first.partitions_def:  # if the asset has partitions after all, Dagster loads every one
        dagster_internals.allow_missing_partitions(definition)
    return definition
