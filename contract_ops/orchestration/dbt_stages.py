"""Build dbt's assets in stages within their one step, and run the contracts between the stages.

A stage holds every selected model that is not downstream of a blocking contract which has yet to run. The team's own
function builds it, with a context from which dagster-dbt reads that stage's selection.

The stages are not steps, for three reasons. Dagster abandons a whole step for one failed check, and with it models that
do not depend on the bad one. It runs no checks after a step in which a dbt test has failed. And it runs steps side by
side, while DuckDB allows one writer or any readers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import dagster as dg

from contract_ops.common.formatting import join_limited
from contract_ops.orchestration import dagster_internals
from contract_ops.orchestration.check_events import CheckEvent
from contract_ops.orchestration.dbt_nodes import EXCLUDE_TAG, SELECT_TAG, SELECTOR_TAG, DbtNodes
from contract_ops.orchestration.own_assets import OwnAssetChecks
from contract_ops.orchestration.placement import Placed

Build = Callable[[dg.AssetExecutionContext], Iterable[Any] | None]  # the function that `@dbt_assets` decorates

_MAX_NAMED_MODELS = 20


def build_in_stages(asset: dg.AssetsDefinition, placed: Placed) -> dg.AssetsDefinition:
    """Define dbt assets again, with a step that also runs the contracts of their models and sources."""
    dbt = DbtNodes(asset)
    known = {*dbt.models.values(), *dbt.sources}
    contracts = {checks: target.node for checks, target in placed.items() if target.node and target.node in known}
    specs = [spec for checks in contracts if checks.key in asset.keys for spec in checks.build_specs()]

    def step(context: dg.AssetExecutionContext, build: Build) -> Iterator[Any]:
        return _StagedBuild(asset, dbt, contracts, context).run(build)

    return dagster_internals.wrap_multi_asset(asset, specs, step)


class _StagedBuild:
    """One run of the step. Models, sources and tests go by dbt's unique ids."""

    def __init__(
        self,
        asset: dg.AssetsDefinition,
        dbt: DbtNodes,
        contracts: Mapping[OwnAssetChecks, str],
        context: dg.AssetExecutionContext,
    ) -> None:
        self._asset, self._dbt, self._contracts, self._context = asset, dbt, contracts, context
        self._keys = {node: key for key, node in dbt.models.items()} | dbt.sources
        self._unbuilt = {dbt.models[key] for key in context.selected_asset_keys}
        self._is_whole = len(self._unbuilt) == len(dbt.models)
        read_keys = {dep.asset_key for key in context.selected_asset_keys for dep in asset.get_asset_spec(key).deps}
        self._read_sources = read_keys - asset.keys
        self._test_keys = {  # dagster-dbt also runs the tests of the sources that the models read
            key for key in dbt.tests if key in context.selected_asset_check_keys or key.asset_key in self._read_sources
        }
        self._unrun_tests = {dbt.tests[key] for key in self._test_keys}
        self._held_before: set[str] | None = None  # what the last stage left out, or None before the first
        self._stopped: set[str] = set()  # all that is downstream of a failure
        self._problems: list[str] = []
        self._may_retry = True  # false once a contract has failed, as Dagster retries no failed blocking check
        self._dbt_error: Exception | None = None

    def run(self, build: Build) -> Iterator[Any]:
        """Yield the events of dbt and of the contracts. Raise at the end if any of them has failed."""
        yield from self._check(filter(self._is_due_before_dbt, self._contracts))
        while True:
            gates = {node for checks, node in self._contracts.items() if checks.blocking and node in self._unbuilt}
            held = self._dbt.downstream(gates) | self._stopped
            models, tests = self._unbuilt - held, self._unrun_tests - held
            if not models and not tests:
                break
            built: set[str] = set()
            yield from self._build(build, models, tests, held, built)
            yield from self._check(checks for checks, node in self._contracts.items() if node in built)
        self._raise_if_failed()

    def _is_due_before_dbt(self, checks: OwnAssetChecks) -> bool:
        """Return whether a contract is to run although this step does not build its asset."""
        if checks.key in self._asset.keys:
            is_selected = not checks.keys.isdisjoint(self._context.selected_asset_check_keys)
            return is_selected and checks.key not in self._context.selected_asset_keys
        return checks.key in self._read_sources and not dagster_internals.is_in_run(self._context, checks.keys)

    def _build(self, build: Build, models: set[str], tests: set[str], held: set[str], built: set[str]) -> Iterator[Any]:
        """Yield the events of one stage, and add the models that it has built to `built`."""
        keys = {self._keys[node] for node in models}
        context = _StageContext(self._context, self._asset, keys, self._test_keys, self._select(models, tests, held))
        self._unbuilt -= models
        self._unrun_tests -= tests
        self._held_before = held
        by_output = {self._asset.get_output_name_for_asset_key(key): self._dbt.models[key] for key in keys}
        failed_keys = set()
        try:
            for event in build(context) or ():
                if node := by_output.get(_find_output_name(event)):
                    built.add(node)
                elif _is_failed_test(event):
                    failed_keys.add(event.asset_key)
                yield event
        except Exception as error:
            self._dbt_error = self._dbt_error or error
            self._stop_after_dbt_error(models - built, failed_keys)

    def _stop_after_dbt_error(self, unbuilt: set[str], failed_keys: set[dg.AssetKey]) -> None:
        """Stop what dbt would have skipped in a single build, or all the rest if it is unclear what has failed."""
        failed = {node for node, key in self._keys.items() if key in failed_keys}
        if (unbuilt or failed) and failed_keys <= set(self._keys.values()):
            self._stopped |= unbuilt | self._dbt.descendants(unbuilt) | self._dbt.downstream(failed)
        else:
            self._stopped |= self._unbuilt | self._unrun_tests

    def _select(self, models: set[str], tests: set[str], held: set[str]) -> dict[str, str]:
        """Return the op's tags for one stage. A test that reads models of several stages runs with the last of them."""
        tags = dict(self._asset.op.tags)
        excluded = self._list_excluded(models, held)
        is_first_of_whole = self._is_whole and self._held_before is None
        if not is_first_of_whole or (excluded and SELECTOR_TAG in tags):  # dbt ignores --exclude beside --selector
            tags[SELECT_TAG] = " ".join(self._list_included(models, tests, held))
            tags.pop(SELECTOR_TAG, None)
        tags[EXCLUDE_TAG] = " ".join([*tags.get(EXCLUDE_TAG, "").split(), *excluded])
        return tags

    def _list_included(self, models: set[str], tests: set[str], held: set[str]) -> list[str]:
        """Return the selectors of a stage's models, and of the tests that dbt may not select along with them."""
        dbt = self._dbt
        released = (self._held_before or set()) - held
        ephemeral = set(filter(dbt.is_ephemeral, released)) if self._is_whole else set()  # for their tests
        not_implied = {node for node in tests if not models.issuperset(dbt.parents(node) or [node])}
        return sorted(map(dbt.selector, models | ephemeral | not_implied))

    def _list_excluded(self, models: set[str], held: set[str]) -> list[str]:
        """Return the selectors of all that is held, and of the stage's tests that the run has not selected."""
        dbt = self._dbt
        first_held = [node for node in held if held.isdisjoint(dbt.parents(node))]
        deselected = [node for key, node in dbt.tests.items() if key not in self._test_keys]
        of_stage = [node for node in deselected if self._is_whole or models.intersection(dbt.parents(node))]
        return sorted([*(f"{dbt.selector(node)}+" for node in first_held), *map(dbt.selector, of_stage)])

    def _check(self, due: Iterable[OwnAssetChecks]) -> Iterator[CheckEvent]:
        """Run contracts, selected or not, and stop what is downstream of each blocking one that fails."""
        for checks in due:
            selected = checks.keys & self._context.selected_asset_check_keys
            try:  # only a result, and no bare evaluation, gets the run's partition from Dagster
                events = checks.evaluate(self._context, None, checks.keys if checks.has_partitions else selected)
            except dg.Failure as failure:
                self._problems.append(str(failure))
                has_failed = True
            else:
                yield from events
                has_failed = any(map(_is_failed_test, events))
                if has_failed and checks.blocking:
                    self._may_retry = False
                    self._problems.append(f"{checks.key.to_user_string()} breaks its contract, {checks.contract.path}")
            if has_failed and checks.blocking:
                self._stopped |= self._dbt.downstream([self._contracts[checks]])

    def _raise_if_failed(self) -> None:
        """Raise dbt's first error, or else one that names the failed contracts and the models that they stopped."""
        if stopped := sorted(self._keys[node].to_user_string() for node in self._unbuilt):
            self._problems.append(f"not built: {join_limited(stopped, _MAX_NAMED_MODELS)}")
        summary = "\n".join(self._problems)
        if self._dbt_error:
            if summary:
                self._context.log.error(summary)
            raise self._dbt_error
        if summary:
            raise dg.Failure(summary, allow_retries=self._may_retry)


def _find_output_name(event: Any) -> str:
    """Return the name of the output that an event materializes, or an empty text."""
    if isinstance(event, dg.MaterializeResult | dg.AssetMaterialization) and event.asset_key:
        return event.asset_key.to_python_identifier()
    return event.output_name if isinstance(event, dg.Output) else ""


def _is_failed_test(event: Any) -> bool:
    """Return whether an event is a check's error. dagster-dbt reports a test that is no check as an observation."""
    if isinstance(event, dg.AssetObservation):
        return "status" in event.metadata and event.metadata["status"].value in ("fail", "error")
    is_check = isinstance(event, dg.AssetCheckResult | dg.AssetCheckEvaluation)
    return is_check and not event.passed and event.severity == dg.AssetCheckSeverity.ERROR


class _StageContext(dg.AssetExecutionContext):
    """A step's context, narrowed to one stage.

    Its definition is the whole one, without the contracts' checks. For that, dagster-dbt selects by the op's tags.
    """

    def __init__(
        self,
        context: dg.AssetExecutionContext,
        asset: dg.AssetsDefinition,
        keys: Set[dg.AssetKey],
        check_keys: Set[dg.AssetCheckKey],
        tags: Mapping[str, str],
    ) -> None:
        super().__init__(context.op_execution_context)
        self._asset, self._keys, self._tags = asset, keys, tags
        self._check_keys: Set[dg.AssetCheckKey] = check_keys & context.selected_asset_check_keys

    @property
    def assets_def(self) -> dg.AssetsDefinition:
        return self._asset

    @property
    def selected_asset_keys(self) -> Set[dg.AssetKey]:
        return self._keys

    @property
    def selected_asset_check_keys(self) -> Set[dg.AssetCheckKey]:
        return self._check_keys

    @property
    def op(self) -> Any:
        return _WithTags(self.op_execution_context.op, self._tags)


class _WithTags:
    """An op with other tags."""

    def __init__(self, op: Any, tags: Mapping[str, str]) -> None:
        self._op, self.tags = op, tags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._op, name)
