"""The front page in Dagster: an asset whose first check is the status board, and whose others watch the monitor."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import dagster as dg

from contract_ops.common.errors import StoreError
from contract_ops.common.settings import Settings
from contract_ops.model.incidents import MONITOR_HISTORY_KEY, Failure
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.monitor.watchdog import HEALTH_CHECKS
from contract_ops.orchestration.sensors import SENSOR_LOCK_WAIT_SECONDS
from contract_ops.reporting.dagster_names import BOARD_CHECK, HEALTH_ASSET, check_url
from contract_ops.reporting.escaping import escape_markdown
from contract_ops.reporting.markdown import render_board
from contract_ops.store import incidents, status
from contract_ops.store.database import Store

HEALTH_JOB = "refresh_contract_health"
DIGEST_TAG = "contract_ops/board"  # on a run of that job: the digest of the board that it drew
SENSOR_INTERVAL_SECONDS = 15

_ASSET_KEY = dg.AssetKey(HEALTH_ASSET)
_LEGEND = "Every contract, worst first. Each bar is a day: low if it passed, middling if it warned, tall if it failed."


@dataclass(frozen=True)
class HealthBoard:
    """The status board of the contracts in this code location, whatever else the store holds."""

    summaries: Mapping[HistoryKey, ContractSummary]
    broken_files: Sequence[ContractStatus]
    settings: Settings

    def read(self) -> tuple[list[ContractStatus], list[Failure]]:
        """Return each contract's status, worst first, and what is wrong with the monitor itself.

        If the store cannot be read, every contract and every check on the monitor is in error.
        """
        try:
            stored, failures = self._read_store()
            monitoring_errors = {failure.subject: HEALTH_CHECKS[failure.rule].failure_text for failure in failures}
        except StoreError as error:
            stored = {}
            failures = [
                Failure(id=name, health="error", subject="history", rule=name, found=str(error))
                for name in HEALTH_CHECKS
            ]
            monitoring_errors = {history_key.contract: "the history cannot be read" for history_key in self.summaries}
        contracts = list(self.broken_files)
        for history_key, summary in self.summaries.items():
            latest = stored.get(history_key) or ContractStatus(history_key=history_key, summary=summary)
            monitoring_error = monitoring_errors.get(history_key.contract)
            contracts.append(replace(latest, summary=summary, monitoring_error=monitoring_error))
        return sorted(contracts, key=lambda contract: contract.sort_key), failures

    def compute_digest(self) -> str:
        """Return a short hash that changes whenever the board or the checks on the monitor would look different."""
        contracts, failures = self.read()
        shown = (render_board(contracts, status.RECENT_DAYS), sorted(failure.id for failure in failures))
        return hashlib.sha256(repr(shown).encode()).hexdigest()[:16]

    def _read_store(self) -> tuple[dict[HistoryKey, ContractStatus], list[Failure]]:
        """Return every stored status, and the present failures in the monitor's own incident."""
        with Store(self.settings.store, max_wait_seconds=SENSOR_LOCK_WAIT_SECONDS).reading() as db:
            stored = {contract.history_key: contract for contract in status.load_all(db, datetime.now(UTC))}
            incident = incidents.find_unresolved(db, MONITOR_HISTORY_KEY)
        failures = [failure for failure in incident.causes if failure.failing] if incident else []
        return stored, failures


def build_health_definitions(board: HealthBoard) -> dg.Definitions:
    """Build the health asset, the job that refreshes it, and the sensor that starts that job when the board changes."""
    descriptions = {BOARD_CHECK: _LEGEND} | {name: check.description for name, check in HEALTH_CHECKS.items()}

    @dg.asset(
        key=_ASSET_KEY,
        description=f"Every contract's health.\n\n**[Open the board]({check_url('', HEALTH_ASSET, BOARD_CHECK)})**",
        group_name="contract_ops",
        check_specs=[
            dg.AssetCheckSpec(name, asset=_ASSET_KEY, description=text) for name, text in descriptions.items()
        ],
    )
    def health() -> Iterator[dg.MaterializeResult[None]]:
        yield _materialize(board)

    job = dg.define_asset_job(
        HEALTH_JOB, [health], run_tags={"dagster/priority": "1"}, executor_def=dg.in_process_executor
    )

    @dg.sensor(
        name="contract_ops_board",
        job=job,
        description="Draws the board again whenever it would look different.",
        minimum_interval_seconds=SENSOR_INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        digest = board.compute_digest()
        if _is_board_current(context.instance, digest):
            return dg.SkipReason("The board is current.")
        return dg.RunRequest(tags={DIGEST_TAG: digest})

    return dg.Definitions(assets=[health], jobs=[job], sensors=[sensor])


def _is_board_current(instance: dg.DagsterInstance, digest: str) -> bool:
    """Return whether the health job's last run drew the board with this digest, or has yet to finish."""
    runs = instance.get_runs(dg.RunsFilter(job_name=HEALTH_JOB), limit=1)
    if not runs:
        return False
    last_run = runs[0]
    return not last_run.is_finished or (last_run.is_success and last_run.tags.get(DIGEST_TAG) == digest)


def _materialize(board: HealthBoard) -> dg.MaterializeResult[None]:
    """Read the board, and return it as the health asset's materialization with all its check results."""
    contracts, failures = board.read()
    breached = sum(contract.status in ("fail", "error") for contract in contracts)
    metadata = {"breached contracts": breached}
    board_check = dg.AssetCheckResult(
        check_name=BOARD_CHECK,
        passed=all(contract.status == "pass" for contract in contracts),
        severity=dg.AssetCheckSeverity.ERROR if breached else dg.AssetCheckSeverity.WARN,
        description=render_board(contracts, status.RECENT_DAYS),
        metadata=metadata,
    )
    monitor_checks = [_monitor_check_result(name, failures) for name in HEALTH_CHECKS]
    return dg.MaterializeResult(metadata=metadata, check_results=[board_check, *monitor_checks])


def _monitor_check_result(name: str, failures: Sequence[Failure]) -> dg.AssetCheckResult:
    """Return the result of one check on the monitor itself, which lists its own among these failures."""
    texts = [f"{failure.subject}: {failure.found}" for failure in failures if failure.rule == name]
    description = "\n".join(f"- {escape_markdown(text)}" for text in texts)
    return dg.AssetCheckResult(check_name=name, passed=not texts, description=description)
