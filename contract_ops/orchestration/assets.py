"""Build one asset for each contract, and one for each contract file that does not load."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from contract_ops.common.errors import ContractError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.results import AGE_RULES, Report
from contract_ops.model.status import ColumnSummary, ContractSummary
from contract_ops.monitor.requested_days import RequestedPeriod
from contract_ops.orchestration.boundary_assets import build_boundary_assets
from contract_ops.orchestration.checks import check_specs, run_asset_checks
from contract_ops.orchestration.lineage import asset_group
from contract_ops.orchestration.windows_asset import WindowsAsset
from contract_ops.reporting.dagster_names import is_web_url, to_identifier
from contract_ops.reporting.escaping import escape_markdown
from contract_ops.reporting.markdown import contract_description
from contract_ops.reporting.terminal import format_result_counts, format_window
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.rules.rule import Rule

_EMAIL_ADDRESS = re.compile(r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}", re.ASCII)
_MAX_SHOWN_PROBLEMS = 20  # of a contract that does not load; the run's failure has them all
# The ops and jobs that are about all contracts. Dagster lets no contract's op share a name with one.
_MONITORS_OWN_NAME = re.compile("contract_(health|audit|(acknowledge|mute|accept|resolve)(_op)?)")


def definition_name(asset_name: str, role: str) -> str:
    """Return the name of an asset's op, job or schedule, which starts with its `role`.

    These names take no hyphen, so a name with an underscore gains a checksum that keeps `a-b` and `a_b` apart. So
    does a name that the monitor uses itself.
    """
    name = f"{role}_{asset_name.replace('-', '_')}"
    return f"{name}_{_short_checksum(asset_name)}" if "_" in asset_name or _MONITORS_OWN_NAME.fullmatch(name) else name


def build_contract_asset(
    contract: Contract,
    rules: Sequence[Rule],
    summary: ContractSummary,
    upstream: Mapping[Contract, dg.AssetKey],
    settings: Settings,
    windows: WindowsAsset | None = None,
) -> dg.AssetsDefinition:
    """Build a contract's asset with its checks and, if it declares `deadLetter`, the assets of its split rows.

    They are one step, which evaluates the contract once for whichever of them are selected.
    """
    key = dg.AssetKey.from_user_string(summary.asset)
    group = asset_group(contract)
    contract_spec = dg.AssetSpec(
        key,
        deps=sorted(upstream.values()),
        description=contract_description(contract.id, summary) + (f"\n\n{windows.links}" if windows else ""),
        group_name=group,
        owners=_asset_owners(contract),
        metadata=_definition_metadata(summary),
        skippable=True,
    )
    boundaries = build_boundary_assets(contract, key, settings)
    boundary_specs = [spec for boundary in boundaries for spec in boundary.specs(group)]
    boundary_rules = [rejection_rate_rule(contract, boundary.table) for boundary in boundaries]
    rate_check_names = {check.name for check in check_specs(contract, boundary_rules, key)}

    @dg.multi_asset(
        name=definition_name(key.path[-1], "contract"),
        specs=[contract_spec, *boundary_specs],
        check_specs=check_specs(contract, [*rules, *boundary_rules], key),
        can_subset=True,
    )
    def evaluate(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        selected_checks = context.selected_asset_check_keys
        is_rate_checked = any(check.name in rate_check_names for check in selected_checks)
        rejection_rates = []
        split_materializations = []
        for boundary in boundaries:
            rate, materializations = boundary.split_rows(context.selected_asset_keys, is_rate_checked)
            rejection_rates.append(rate)
            split_materializations += materializations
        report, checks = run_asset_checks(
            contract, settings, key, selected_checks, extra_results=rejection_rates, upstream=upstream
        )
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=_run_metadata(report))
        yield from split_materializations
        yield from checks
        if windows:
            windows.report(context)

    return evaluate


def build_windows_asset(
    contract: Contract,
    rules: Sequence[Rule],
    upstream: Mapping[Contract, dg.AssetKey],
    settings: Settings,
    windows: WindowsAsset,
) -> dg.AssetsDefinition:
    """Build the asset of a contract's windows. Its runs also bring the checks of the contract's own up to date."""
    key = windows.contract_key

    def recheck(context: dg.AssetExecutionContext, period: RequestedPeriod | None) -> Report:
        unsplit = [boundary.split_rows((), False)[0] for boundary in build_boundary_assets(contract, key, settings)]
        check_keys = [spec.key for spec in check_specs(contract, rules, key)]
        report, checks = run_asset_checks(
            contract, settings, key, check_keys, extra_results=unsplit, upstream=upstream, recheck=period
        )
        for check in checks:
            evaluation = dg.AssetCheckEvaluation(
                key,
                str(check.check_name),
                check.passed,
                check.metadata,
                severity=check.severity,
                description=check.description,
            )
            context.instance.report_runless_asset_event(evaluation)
        return report

    return windows.build(definition_name(key.path[-1], "windows"), _asset_owners(contract), recheck)


def build_broken_asset(error: ContractError, attempt: int) -> dg.AssetsDefinition:
    """Build the asset that stands for a contract file which does not load. Its one check and its run always fail.

    From the second `attempt` to find a name that is free, the name ends in that number.
    """
    file = error.file.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    name = f"broken_{to_identifier(Path(file).name.split('.')[0])}_{_short_checksum(file)}"
    if attempt > 1:
        name += f"_{attempt}"
    problems = "\n".join(f"- {escape_markdown(str(problem))}" for problem in error.problems[:_MAX_SHOWN_PROBLEMS])

    @dg.asset(
        name=name,
        group_name="broken_contracts",
        description=f"This contract does not load, so its data is not monitored. Mend it and reload.\n\n{problems}",
        check_specs=[dg.AssetCheckSpec("loads", asset=name)],
        output_required=False,
    )
    def report_error() -> Iterator[dg.AssetCheckResult]:
        yield dg.AssetCheckResult(passed=False, description=problems)
        raise dg.Failure(str(error))

    return report_error


def _short_checksum(text: str) -> str:
    """Return four hexadecimal digits that tell similar names apart."""
    return f"{zlib.crc32(text.encode()) % 0x10000:04x}"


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


def _run_metadata(report: Report) -> dict[str, Any]:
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
