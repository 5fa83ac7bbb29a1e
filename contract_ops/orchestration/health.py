"""The front page: one asset whose first check is the board, and whose others are about the monitor itself."""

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
from contract_ops.reporting import escaping, markdown
from contract_ops.reporting.dagster_names import BOARD_CHECK, HEALTH_ASSET, check_url
from contract_ops.store import incidents, status
from contract_ops.store.database import Store

HEALTH_JOB = "refresh_contract_health"
DIGEST_TAG = "contract_ops/board"
SENSOR_SECONDS = 15

_KEY = dg.AssetKey(HEALTH_ASSET)
_LEGEND = "Every contract, worst first. Each bar is a day: low if it passed, middling if it warned, tall if it failed."


@dataclass(frozen=True)
class HealthBoard:
    """Of the contracts in this code location, whatever else the store holds."""

    summaries: Mapping[HistoryKey, ContractSummary]
    broken: Sequence[ContractStatus]
    settings: Settings

    def read(self) -> tuple[list[ContractStatus], list[Failure]]:
        """With what is wrong with the monitor."""
        try:
            with Store(self.settings.store).reading() as db:
                stored = {each.stream: each for each in status.load_all(db, datetime.now(UTC))}
                own = incidents.find_unresolved(db, MONITOR_HISTORY_KEY)
            faults = [failure for failure in (own.causes if own else ()) if failure.failing]
            troubles = {failure.subject: HEALTH_CHECKS[failure.rule].failure_text for failure in faults}
        except StoreError as error:
            stored, troubles = {}, {stream.contract: "the history cannot be read" for stream in self.summaries}
            faults = [
                Failure(id=name, health="error", subject="history", rule=name, found=str(error))
                for name in HEALTH_CHECKS
            ]
        found = [
            replace(
                stored.get(stream) or ContractStatus(stream=stream, summary=summary),
                summary=summary,
                monitoring_error=troubles.get(stream.contract),
            )
            for stream, summary in self.summaries.items()
        ]
        return sorted([*self.broken, *found], key=lambda standing: standing.sort_key), faults

    def digest(self) -> str:
        standings, faults = self.read()
        shown = markdown.render_board(standings, status.RECENT_DAYS), sorted(fault.id for fault in faults)
        return hashlib.sha256(repr(shown).encode()).hexdigest()[:16]


def health_definitions(of: HealthBoard) -> dg.Definitions:
    about = {BOARD_CHECK: _LEGEND} | {name: check.description for name, check in HEALTH_CHECKS.items()}

    @dg.asset(
        key=_KEY,
        description=f"Every contract's health.\n\n**[Open the board]({check_url('', HEALTH_ASSET, BOARD_CHECK)})**",
        group_name="contract_ops",
        check_specs=[dg.AssetCheckSpec(name, asset=_KEY, description=words) for name, words in about.items()],
    )
    def health() -> Iterator[dg.MaterializeResult[None]]:
        standings, faults = of.read()
        breached = {"breached contracts": sum(each.status in ("fail", "error") for each in standings)}
        board = dg.AssetCheckResult(
            check_name=BOARD_CHECK,
            passed=all(each.status == "pass" for each in standings),
            severity=dg.AssetCheckSeverity.ERROR if any(breached.values()) else dg.AssetCheckSeverity.WARN,
            description=markdown.render_board(standings, status.RECENT_DAYS),
            metadata=breached,
        )
        yield dg.MaterializeResult(metadata=breached, check_results=[board, *_own_checks(faults)])

    job = dg.define_asset_job(
        HEALTH_JOB, [health], run_tags={"dagster/priority": "1"}, executor_def=dg.in_process_executor
    )

    @dg.sensor(
        name="contract_ops_board",
        job=job,
        description="Draws the board again whenever it would look different.",
        minimum_interval_seconds=SENSOR_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        digest = of.digest()
        last = context.instance.get_runs(dg.RunsFilter(job_name=HEALTH_JOB), limit=1)
        if last and (not last[0].is_finished or (last[0].is_success and last[0].tags.get(DIGEST_TAG) == digest)):
            return dg.SkipReason("The board is current.")
        return dg.RunRequest(tags={DIGEST_TAG: digest})

    return dg.Definitions(assets=[health], jobs=[job], sensors=[sensor])


def _own_checks(faults: Sequence[Failure]) -> Iterator[dg.AssetCheckResult]:
    for name in HEALTH_CHECKS:
        lines = [
            f"- {escaping.escape_markdown(f'{fault.subject}: {fault.found}')}" for fault in faults if fault.rule == name
        ]
        yield dg.AssetCheckResult(check_name=name, passed=not lines, description="\n".join(lines))
