"""The front page in Dagster: an asset whose first check is the board, and whose others watch the monitor.

A sensor draws it, and the status checks of contracts and consumers, from the store. That takes no run.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import dagster as dg

from contract_ops.model.incidents import Failure
from contract_ops.monitor.watchdog import HEALTH_CHECKS
from contract_ops.orchestration.board import BoardState, BoardVersion, HealthBoard
from contract_ops.orchestration.check_events import CheckEvent, build_check_result, report_outside_run, to_step_events
from contract_ops.orchestration.dagster_internals import load_shown_evaluations
from contract_ops.orchestration.lineage import consumer_key
from contract_ops.orchestration.status_checks import (
    CONSUMER_STATUS_DESCRIPTION,
    build_consumer_statuses,
    report_changed_statuses,
)
from contract_ops.reporting.dagster_names import BOARD_CHECK, HEALTH_ASSET, STATUS_CHECK, check_url, short_digest
from contract_ops.reporting.escaping import escape_markdown
from contract_ops.reporting.status_pages import render_board
from contract_ops.store.status import RECENT_DAYS

HEALTH_JOB = "refresh_contract_health"
BOARD_SENSOR = "contract_ops_board"
SENSOR_INTERVAL_SECONDS = 10
BOARD_KEY = dg.AssetCheckKey(dg.AssetKey(HEALTH_ASSET), BOARD_CHECK)

# Dagster stores every drawing. So if only times and bars have changed, a large board waits: 5 minutes at 1,000.
_WAIT_SECONDS_PER_CONTRACT = 0.3
# Reading a large board takes seconds, so it is not read at every tick.
_MAX_CONTRACTS_ALWAYS_READ = 20
_READ_SECONDS_PER_CONTRACT = 0.1  # between two readings, while only reports are new
_MAX_UNREAD_SECONDS = 300  # as a contract becomes overdue by time alone
_LEGEND = "Worst first. Each bar is a day, up to today: low if it passed, middling if it warned, tall if it failed."


class _Cursor(NamedTuple):
    """What the sensor remembers of its last reading. Dagster stores it with spaces between."""

    findings: str = ""  # a digest of those that are drawn
    read_at: str = "0"  # in seconds since 1970
    reports: str = ""  # this and the next are the `BoardVersion`
    incidents: str = ""


def build_health_definitions(board: HealthBoard) -> dg.Definitions:
    """Build the health asset, the consumers' status checks, the sensor that keeps them current, and the board's job."""
    asset = _build_health_asset(board)
    job = dg.define_asset_job(
        HEALTH_JOB,
        dg.AssetSelection.assets(asset).without_checks(),
        run_tags={"dagster/priority": "1"},
        executor_def=dg.in_process_executor,
    )

    @dg.sensor(
        name=BOARD_SENSOR,
        description="Draws the board, and the status of contracts and consumers, whenever they would look different.",
        minimum_interval_seconds=SENSOR_INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        cursor = _Cursor(*(context.cursor or "").split())
        version = board.read_version() if len(board.summaries) > _MAX_CONTRACTS_ALWAYS_READ else None
        if version and not _is_due(cursor, version, len(board.summaries)):
            return dg.SkipReason("The board is current, or was read a moment ago.")
        state = board.read()
        findings = _digest_findings(state)
        is_drawn = _draw_if_changed(context.instance, state, has_same_findings=findings == cursor.findings)
        statuses = report_changed_statuses(context.instance, state)
        context.update_cursor(" ".join(_Cursor(findings, str(time.time()), *version or ())).strip())
        return dg.SkipReason(f"The board {'was drawn' if is_drawn else 'is current'}. Statuses changed: {statuses}.")

    return dg.Definitions(assets=[asset], asset_checks=_build_consumer_checks(board), jobs=[job], sensors=[sensor])


def _build_health_asset(board: HealthBoard) -> dg.AssetsDefinition:
    """Build the asset that has the board, and the checks on the monitor itself."""
    key = BOARD_KEY.asset_key
    descriptions = {BOARD_CHECK: _LEGEND} | {name: check.description for name, check in HEALTH_CHECKS.items()}
    link = f"**[Open the board]({check_url('', HEALTH_ASSET, BOARD_CHECK)})**"

    @dg.multi_asset(
        name=HEALTH_ASSET,
        specs=[
            dg.AssetSpec(
                key, description=f"Every contract's health.\n\n{link}", group_name="contract_ops", skippable=True
            )
        ],
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in descriptions.items()],
        can_subset=True,
    )
    def health(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | CheckEvent]:
        state = board.read()
        results = _build_results(state)
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=_count_breached(state))
        yield from to_step_events(results, context.selected_asset_check_keys)
        if context.selected_asset_check_keys:  # the sensor may have drawn over their spinners, and would stay on top
            report_outside_run(context.instance, results)

    return health


def _build_consumer_checks(board: HealthBoard) -> list[dg.AssetChecksDefinition]:
    """Build the status checks of the consumers, if there are any."""
    keys = {consumer_key(consumer) for contract in board.summaries for consumer in contract.consumers}
    if not keys:
        return []
    specs = [
        dg.AssetCheckSpec(STATUS_CHECK, asset=key, description=CONSUMER_STATUS_DESCRIPTION) for key in sorted(keys)
    ]

    @dg.multi_asset_check(name="consumer_status", specs=specs, can_subset=True)
    def consumer_status(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        selected: Collection[dg.AssetKey] = {key.asset_key for key in context.selected_asset_check_keys}
        yield from (result for result in build_consumer_statuses(board.read()) if result.asset_key in selected)

    return [consumer_status]


def _is_due(cursor: _Cursor, version: BoardVersion, contracts: int) -> bool:
    """Return whether a large board is to be read: at once for news, soon for a report, and else now and then."""
    if version.incidents != cursor.incidents:
        return True
    wait_seconds = _READ_SECONDS_PER_CONTRACT * contracts if version.reports != cursor.reports else _MAX_UNREAD_SECONDS
    return abs(time.time() - float(cursor.read_at)) >= min(wait_seconds, _MAX_UNREAD_SECONDS)


def _draw_if_changed(instance: dg.DagsterInstance, state: BoardState, has_same_findings: bool) -> bool:
    """Draw the board unless Dagster shows it as it is, and return whether it was drawn."""
    shown = load_shown_evaluations(instance, [BOARD_KEY]).get(BOARD_KEY) if has_same_findings else None
    if shown and abs(time.time() - shown.timestamp) < _WAIT_SECONDS_PER_CONTRACT * len(state.contracts):
        return False
    results = _build_results(state)
    if shown and shown.evaluation.description == results[0].description:
        return False
    instance.report_runless_asset_event(dg.AssetMaterialization(BOARD_KEY.asset_key, metadata=_count_breached(state)))
    report_outside_run(instance, results)
    return True


def _digest_findings(state: BoardState) -> str:
    """Return a short hash of what fails and how it was answered, without times and measured values."""
    findings = [
        (
            status.history_key,
            status.status,
            status.monitoring_error,
            status.report and [result.id for result in (*status.report.problems, *status.waived)],
            status.incident and (status.incident.state(status.mutes), status.incident.acknowledged_by),
            status.mutes,
        )
        for status in state.worst_first
    ]
    monitor_failures = sorted(failure.id for failure in state.monitor_failures)
    return short_digest((findings, monitor_failures))


def _count_breached(state: BoardState) -> dict[str, int]:
    """Return the metadata that Dagster plots: how many contracts fail or are not measured."""
    return {"breached contracts": sum(status.status in ("fail", "error") for status in state.worst_first)}


def _build_results(state: BoardState) -> list[dg.AssetCheckResult]:
    """Return the results of the health asset's checks, with the board first."""
    contracts, today = state.worst_first, datetime.now(UTC).date()
    board = build_check_result(
        BOARD_KEY, contracts[0].status if contracts else "pass", render_board(contracts, RECENT_DAYS, today)
    )
    monitor_results = [_build_monitor_result(name, state.monitor_failures) for name in HEALTH_CHECKS]
    return [board.with_metadata(_count_breached(state)), *monitor_results]


def _build_monitor_result(name: str, failures: Sequence[Failure]) -> dg.AssetCheckResult:
    """Return the result of one check on the monitor itself, which lists its own among these failures."""
    texts = [f"{failure.subject}: {failure.found}" for failure in failures if failure.rule == name]
    description = "\n".join(f"- {escape_markdown(text)}" for text in texts)
    return build_check_result(dg.AssetCheckKey(BOARD_KEY.asset_key, name), "fail" if texts else "pass", description)
