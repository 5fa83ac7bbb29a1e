"""Build a windowed contract's second asset, `<id>_windows`, which has a partition for each window.

It has no edge to the contract's asset, and a group of its own, so that a selection of a group or of all that is
downstream stays free of partitions.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, WindowSpec
from contract_ops.model.results import HistoryKey, Report
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.orchestration.dagster_internals import AnyContext, is_loading_for_run
from contract_ops.orchestration.step_failures import failing_step
from contract_ops.orchestration.window_events import WindowWriter
from contract_ops.orchestration.window_partitions import MAX_PARTITIONS, build_partitions, choose_start, count_back
from contract_ops.reporting.dagster_names import WINDOWS_SUFFIX, asset_url
from contract_ops.reporting.escaping import escape_markdown
from contract_ops.store import history_starts
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

WINDOWS_GROUP = "contract_windows"

_LOAD_LOCK_WAIT_SECONDS = 2
_PARTITIONS_WITHOUT_STORE = 1_000  # shown while the store does not say where a history begins

# Runs the contract with the windows of a period, reports its present health, and returns its newest report.
Recheck = Callable[[dg.AssetExecutionContext, RequestedPeriod | None], Report]


@dataclass(frozen=True)
class WindowsAsset:
    """The asset that shows a contract's windows."""

    writer: WindowWriter
    contract_key: dg.AssetKey
    history_starts: Mapping[HistoryKey, datetime] | None  # None if the store was not read

    @property
    def key(self) -> dg.AssetKey:
        """The asset's key."""
        return self.writer.key

    @property
    def links(self) -> str:
        """A line of Markdown that leads to the grid and the plots."""
        url = asset_url("", self.key.to_user_string())
        return f"History by window: [which windows failed]({url}?view=partitions) · [plots]({url})"

    def report(self, context: AnyContext, store: Store | None = None) -> bool:
        """Write the windows that have changed, and return whether that is done. The rest is left to the next run."""
        try:
            self.writer.write(context, store=store)
        except ContractOpsError as error:
            context.log.warning(f"{self.key.to_user_string()} was not brought up to date: {error}")
            return False
        return self.writer.is_complete(context.instance)

    def build(self, op_name: str, owners: list[str], recheck: Recheck) -> dg.AssetsDefinition:
        """Build the definition. Materializing a range of its partitions is one run."""
        spec = dg.AssetSpec(
            self.key,
            description=self._describe(),
            group_name=WINDOWS_GROUP,
            owners=owners,
            partitions_def=build_partitions(self.writer.spec, self._choose_start()),
            skippable=True,
        )

        @dg.multi_asset(name=op_name, specs=[spec], backfill_policy=dg.BackfillPolicy.single_run())
        def evaluate_again(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
            with failing_step():
                self._evaluate_again(context, recheck)
            yield from ()  # each partition's materialization has been logged, with metadata of its own

        return evaluate_again

    def _evaluate_again(self, context: dg.AssetExecutionContext, recheck: Recheck) -> None:
        """Evaluate the run's partitions and write them. Without any, as in a job of all assets, do an ordinary run."""
        if not (context.has_partition_key or context.has_partition_key_range):
            recheck(context, None)
            self.writer.write(context)
            return
        started = datetime.now(UTC)
        start, end = context.partition_time_window
        report = recheck(context, RequestedPeriod(start.astimezone(UTC), end.astimezone(UTC)))
        keys = context.partition_keys
        written = set(self.writer.write(context, started, keys))
        if left_out := [key for key in keys if key not in written]:
            if errors := [result.message for result in report.problems if result.rule == "source"]:
                raise dg.Failure(f"The windows could not be evaluated: {errors[0]}")
            context.log.warning(
                f"Not evaluated: {join_limited(left_out)}. A window must be closed, including its delay, "
                "have its time column, and not lie before the first row."
            )

    def _choose_start(self) -> datetime:
        """Return where the partitions start. A run accepts any partition that the UI may have offered."""
        spec, now = self.writer.spec, datetime.now(UTC)
        if is_loading_for_run():
            return count_back(spec, 10 * MAX_PARTITIONS, now)
        if self.history_starts is None:
            return choose_start(spec, count_back(spec, _PARTITIONS_WITHOUT_STORE, now), now)
        history_key = history_key_for(self.writer.contract, self.writer.settings)
        return choose_start(spec, self.history_starts.get(history_key), now)

    def _describe(self) -> str:
        """Return the asset's description. Dagster's catalog shows its first line as it is written."""
        name = self.contract_key.to_user_string()
        grid = f"{asset_url('', self.key.to_user_string())}?view=partitions"
        return (
            f"The history of {escape_markdown(self.writer.contract.id)}, window by window.\n\n"
            f"In [Partitions]({grid}), a window is red if its rows break the contract, and green if they pass or only "
            "warn. Materialize a partition or a range to evaluate it again. **Plots**, under Metadata, shows rows, "
            "pass rate and the fields' metrics.\n\n"
            f"Present health, with freshness and the rules on the whole table, is on "
            f"[{escape_markdown(name)}]({asset_url('', name)}?view=checks)."
        )


def plan_windows_assets(keys: Mapping[Contract, dg.AssetKey], settings: Settings) -> dict[Contract, WindowsAsset]:
    """Return the windows asset of each contract that has windows, given the keys of all the contracts' own assets."""
    specs = {contract: spec for contract in keys if (spec := _find_window_spec(contract, settings))}
    starts = _load_history_starts(settings) if specs and not is_loading_for_run() else None
    taken = set(keys.values())
    return {
        contract: WindowsAsset(
            WindowWriter(contract, spec, _choose_key(keys[contract], taken), settings), keys[contract], starts
        )
        for contract, spec in specs.items()
    }


def _find_window_spec(contract: Contract, settings: Settings) -> WindowSpec | None:
    """Return how a contract's runs divide its data, or None if they do not, as on a topic."""
    servers = contract.servers
    with suppress(ContractOpsError):
        servers = (contract.server(settings.server),)
    return contract.window if any(server.type != "kafka" for server in servers) else None


def _load_history_starts(settings: Settings) -> dict[HistoryKey, datetime] | None:
    """Return where each history begins, or None if the store cannot be read just now."""
    with suppress(ContractOpsError):
        store = Store(settings.store, max_wait_seconds=_LOAD_LOCK_WAIT_SECONDS)
        with store.reading() as db:
            return history_starts.load(db)
    return None


def _choose_key(contract_key: dg.AssetKey, taken: Collection[dg.AssetKey]) -> dg.AssetKey:
    """Return the key of a contract's windows asset. It is numbered if another contract has that name as its id."""
    *prefix, name = contract_key.path
    numbers = (f"_{number}" if number > 1 else "" for number in count(1))
    keys = (dg.AssetKey([*prefix, f"{name}{WINDOWS_SUFFIX}{number}"]) for number in numbers)
    return next(key for key in keys if key not in taken)
