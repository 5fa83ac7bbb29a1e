"""The front page: one asset whose first check is the board, and whose others are about the monitor itself."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import dagster as dg

from contract_ops.errors import ContractOpsError
from contract_ops.incidents import SELF
from contract_ops.monitor.watchdog import CHECKS
from contract_ops.render import board, markdown
from contract_ops.render.links import BOARD_CHECK, HEALTH_ASSET, check_url
from contract_ops.results import Stream
from contract_ops.settings import Settings
from contract_ops.store import incidents, overview
from contract_ops.store.database import Store
from contract_ops.summaries import Standing, Summary

HEALTH_JOB = "refresh_contract_health"
DIGEST_TAG = "contract_ops/board"


@dataclass(frozen=True)
class Board:
    """Of the contracts in this code location, whatever else the store holds."""

    summaries: Mapping[Stream, Summary]
    broken: Sequence[Standing]
    settings: Settings

    def standings(self) -> list[Standing]:
        with Store(self.settings.store).reading() as db:
            stored = {each.stream: each for each in overview.standings(db, datetime.now(UTC))}
            own = incidents.current(db, SELF)
        troubles = {failure.subject: failure.found for failure in (own.causes if own else ()) if failure.failing}
        found = [
            replace(
                stored.get(stream) or Standing(stream=stream, summary=summary),
                summary=summary,
                trouble=troubles.get(stream.contract),
            )
            for stream, summary in self.summaries.items()
        ]
        return sorted([*self.broken, *found], key=lambda standing: standing.order)

    def digest(self) -> str:
        return hashlib.sha256(markdown.board(self.standings(), overview.RECENT_DAYS).encode()).hexdigest()[:16]


def health_definitions(of: Board) -> dg.Definitions:
    key, address = dg.AssetKey(HEALTH_ASSET), check_url("", HEALTH_ASSET, BOARD_CHECK)
    legend = (
        "Every contract, worst first. Each bar is a day: low if it passed, middling if it warned, tall if it failed."
    )

    @dg.multi_asset(
        name=HEALTH_ASSET,
        specs=[
            dg.AssetSpec(
                key,
                description=f"The health of every contract.\n\n**[Open the board]({address})**",
                group_name="contract_ops",
                skippable=True,
            )
        ],
        check_specs=[
            dg.AssetCheckSpec(name, asset=key, description=words)
            for name, words in {BOARD_CHECK: legend, **CHECKS}.items()
        ],
        can_subset=True,
    )
    def health(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        try:
            standings = of.standings()
        except ContractOpsError as error:
            raise dg.Failure(str(error)) from None
        breached = sum(each.status in ("fail", "error") for each in standings)
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(
                asset_key=key, metadata={"health": board.headline(standings), "breached contracts": breached}
            )
        if dg.AssetCheckKey(key, BOARD_CHECK) in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(
                asset_key=key,
                check_name=BOARD_CHECK,
                passed=all(each.status == "pass" for each in standings),
                severity=dg.AssetCheckSeverity.ERROR if breached else dg.AssetCheckSeverity.WARN,
                description=markdown.board(standings, overview.RECENT_DAYS),
                metadata={"breached contracts": breached},
            )

    # The monitor's checks are the sensor's to report, so the job leaves them as they are.
    selection = dg.AssetSelection.assets(key).without_checks() | dg.AssetSelection.checks(
        dg.AssetCheckKey(key, BOARD_CHECK)
    )
    job = dg.define_asset_job(
        HEALTH_JOB, selection, run_tags={"dagster/priority": "1"}, executor_def=dg.in_process_executor
    )

    @dg.sensor(
        name="contract_ops_board",
        job=job,
        description="Draws the board again whenever it would look different.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        digest = of.digest()
        last = context.instance.get_runs(dg.RunsFilter(job_name=HEALTH_JOB), limit=1)
        if last and (not last[0].is_finished or (last[0].is_success and last[0].tags.get(DIGEST_TAG) == digest)):
            return dg.SkipReason("The board is current.")
        return dg.RunRequest(tags={DIGEST_TAG: digest})

    return dg.Definitions(assets=[health], jobs=[job], sensors=[sensor])
