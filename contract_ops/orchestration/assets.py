"""Build one asset for each contract, and one for each contract file that does not load."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from contract_ops.common.errors import ContractError
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import LOADS
from contract_ops.model.results import AGE_RULES, Report, Result
from contract_ops.model.status import ColumnSummary, ContractSummary
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.orchestration.check_events import CheckEvent, build_check_result, report_outside_run, to_step_events
from contract_ops.orchestration.checks import list_planned_results
from contract_ops.orchestration.evaluator import ContractEvaluator
from contract_ops.orchestration.lineage import asset_group
from contract_ops.orchestration.status_checks import CONTRACT_STATUS_DESCRIPTION
from contract_ops.orchestration.windows_asset import WindowsAsset
from contract_ops.reporting.dagster_names import (
    STATUS_CHECK,
    definition_name,
    is_slo,
    is_web_url,
    short_checksum,
    to_identifier,
)
from contract_ops.reporting.escaping import escape_markdown
from contract_ops.reporting.markdown import contract_description
from contract_ops.reporting.terminal import format_result_counts, format_window

_EMAIL_ADDRESS = re.compile(r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}", re.ASCII)
_MAX_SHOWN_PROBLEMS = 20  # of a contract that does not load; the run's failure has them all


def build_contract_asset(evaluator: ContractEvaluator) -> dg.AssetsDefinition:
    """Build a contract's asset with its checks and, if it declares `deadLetter`, the assets of its split rows.

    They are one step. Whichever of them are selected, it evaluates the contract once and reports every check.
    """
    contract, key, summary, windows = evaluator.contract, evaluator.key, evaluator.summary, evaluator.windows
    group = asset_group(contract)
    slos = [result for result in list_planned_results(evaluator.rules) if is_slo(result)]
    contract_spec = dg.AssetSpec(
        key,
        deps=sorted(evaluator.upstream.values()),
        description=contract_description(contract.id, summary, slos, windows.links if windows else ""),
        group_name=group,
        owners=_asset_owners(contract),
        metadata=_definition_metadata(summary),
        skippable=True,
    )
    boundary_specs = [spec for boundary in evaluator.boundaries for spec in boundary.specs(group)]
    status_check = dg.AssetCheckSpec(STATUS_CHECK, asset=key, description=CONTRACT_STATUS_DESCRIPTION)

    @dg.multi_asset(
        name=definition_name(key.path[-1], "contract"),
        specs=[contract_spec, *boundary_specs],
        check_specs=[*evaluator.rule_checks, *evaluator.rate_checks, status_check],
        can_subset=True,
    )
    def evaluate(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | CheckEvent]:
        rejection_rates, split_materializations = _split_rows_if_selected(evaluator, context)
        report, checks = evaluator.evaluate(rejection_rates)
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=describe_materialization(report))
        else:
            context.log_event(dg.AssetObservation(key, metadata=describe_materialization(report)))
        yield from split_materializations
        yield from to_step_events(checks, context.selected_asset_check_keys)
        evaluator.report_status(context.instance)
        if windows:
            windows.report(context)

    return evaluate


def _split_rows_if_selected(
    evaluator: ContractEvaluator, context: dg.AssetExecutionContext
) -> tuple[list[Result] | None, list[dg.MaterializeResult[None]]]:
    """Split the rows if a run selects their assets or a rate's check. Return the rates, or None, and what to yield."""
    is_rate_selected = any(spec.key in context.selected_asset_check_keys for spec in evaluator.rate_checks)
    if not (is_rate_selected or context.selected_asset_keys - {evaluator.key}):
        return None, []
    splits = [boundary.split_rows(context.selected_asset_keys) for boundary in evaluator.boundaries]
    return [rate for rate, _ in splits], [result for _, materializations in splits for result in materializations]


def build_windows_asset(evaluator: ContractEvaluator, windows: WindowsAsset) -> dg.AssetsDefinition:
    """Build the asset of a contract's windows. Its runs also bring the checks of the contract's own up to date."""

    def recheck(context: dg.AssetExecutionContext, period: RequestedPeriod | None) -> Report:
        report, checks = evaluator.evaluate(recheck=period)
        report_outside_run(context.instance, checks)
        evaluator.report_status(context.instance)
        return report

    op_name = definition_name(evaluator.key.path[-1], "windows")
    return windows.build(op_name, _asset_owners(evaluator.contract), recheck)


def build_broken_asset(error: ContractError, attempt: int) -> dg.AssetsDefinition:
    """Build the asset that stands for a contract file which does not load. Its one check and its run always fail.

    From the second `attempt` to find a name that is free, the name ends in that number.
    """
    file = error.file.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    name = f"broken_{to_identifier(Path(file).name.split('.')[0])}_{short_checksum(file)}"
    if attempt > 1:
        name += f"_{attempt}"
    problems = "\n".join(f"- {escape_markdown(str(problem))}" for problem in error.problems[:_MAX_SHOWN_PROBLEMS])

    description = f"This contract does not load, so its data is not monitored. Mend it and reload.\n\n{problems}"
    check = dg.AssetCheckSpec(LOADS, asset=name)

    @dg.multi_asset(
        name=name,
        specs=[dg.AssetSpec(name, group_name="broken_contracts", description=description, skippable=True)],
        check_specs=[check],
        can_subset=True,
    )
    def report_error(context: dg.AssetExecutionContext) -> Iterator[CheckEvent]:
        yield from to_step_events([build_check_result(check.key, "error", problems)], context.selected_asset_check_keys)
        raise dg.Failure(str(error))

    return report_error


def _asset_owners(contract: Contract) -> list[str]:
    """Return a contract's owners in the two forms that Dagster accepts: "team:name", and email addresses."""
    addresses = [owner for owner in contract.owners if _EMAIL_ADDRESS.fullmatch(owner)]
    team = contract.team or (None if addresses else contract.owner)
    return [f"team:{to_identifier(team)}", *addresses] if team else addresses


def _definition_metadata(summary: ContractSummary) -> dict[str, Any]:
    """Return the metadata of a contract's asset: its columns, version and runbook."""
    schema = dg.TableSchema([_table_column(column) for column in summary.columns])
    metadata: dict[str, Any] = {"dagster/column_schema": schema, "version": summary.version}
    if summary.runbook:
        metadata["runbook"] = dg.MetadataValue.url(summary.runbook) if is_web_url(summary.runbook) else summary.runbook
    return metadata


def _table_column(column: ColumnSummary) -> dg.TableColumn:
    """Describe a field for Dagster's column schema, with its unit after its type, and its stage unless it is stable."""
    stage = "" if column.stage == "stable" else f"({column.stage}) "
    return dg.TableColumn(
        column.name,
        f"{column.type} ({column.unit})" if column.unit else column.type,
        escape_markdown(stage + (column.description or "")),
        dg.TableColumnConstraints(nullable=not column.required, unique=column.unique),
    )


def describe_materialization(report: Report) -> dict[str, Any]:
    """Return the metadata of one materialization. Dagster plots the numbers in it over time."""
    metadata: dict[str, Any] = {
        "status": report.status,
        "results": format_result_counts(report),
        "window": format_window(report.window),
    }
    results = report.results
    if row_counts := [result.rows for result in results if result.rule == "source" and result.rows is not None]:
        metadata["dagster/row_count"] = sum(row_counts)
    if ages := [result.value for result in results if result.rule in AGE_RULES and result.value is not None]:
        metadata["freshness, hours"] = round(max(ages) / 3600, 2)
    if statuses := [result.status for result in results if result.status != "skip"]:
        metadata["pass rate, %"] = round(100 * statuses.count("pass") / len(statuses), 1)
    return metadata
