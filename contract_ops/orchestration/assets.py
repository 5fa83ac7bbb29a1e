"""One asset for each contract, and one for each contract file that does not load."""

import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from contract_ops.common.errors import ContractError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.results import AGE_RULES, Report
from contract_ops.model.status import ContractSummary
from contract_ops.orchestration.boundary_assets import boundaries
from contract_ops.orchestration.checks import check_specs, run_asset_checks
from contract_ops.orchestration.lineage import group_of
from contract_ops.reporting import escaping, markdown
from contract_ops.reporting.dagster_names import is_web_url, to_identifier
from contract_ops.reporting.terminal import format_result_counts, format_window
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.rules.rule import Rule


def definition_name(asset: str, role: str) -> str:
    """For ops, jobs and schedules, whose names take no hyphen: `a-b` and `a_b` must stay apart."""
    checksum = f"_{zlib.crc32(asset.encode()) % 0x10000:04x}" if "_" in asset else ""
    return f"{role}_{asset.replace('-', '_')}{checksum}"


def contract_asset(
    contract: Contract,
    rules: Sequence[Rule],
    summary: ContractSummary,
    upstream: Sequence[dg.AssetKey],
    settings: Settings,
) -> dg.AssetsDefinition:
    key = dg.AssetKey.from_user_string(summary.asset)
    spec = dg.AssetSpec(
        key,
        deps=sorted(upstream),
        description=markdown.contract_description(contract.id, summary),
        group_name=group_of(contract),
        owners=_owners(contract),
        metadata=_terms(summary),
        skippable=True,
    )

    splits = boundaries(contract, key, settings)

    @dg.multi_asset(
        name=definition_name(key.path[-1], "contract"),
        specs=[spec, *(each for split in splits for each in split.specs(group_of(contract)))],
        check_specs=check_specs(
            contract, [*rules, *(rejection_rate_rule(contract, each.table) for each in splits)], key
        ),
        can_subset=True,
    )
    def monitored(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        checked = any("rejectionRate" in each.name for each in context.selected_asset_check_keys)
        divided = [each.run(context.selected_asset_keys, checked) for each in splits]
        report, checks = run_asset_checks(
            contract, settings, key, context.selected_asset_check_keys, extra_results=[rate for rate, _ in divided]
        )
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=_figures(report))
        yield from (each for _, written in divided for each in written)
        yield from checks

    return monitored


def broken_asset(error: ContractError) -> dg.AssetsDefinition:
    name = (
        f"broken_{to_identifier(Path(error.file).name.split('.')[0])}_{zlib.crc32(error.file.encode()) % 0x10000:04x}"
    )
    problems = "\n".join(f"- {escaping.escape_markdown(str(problem))}" for problem in error.problems[:20])

    @dg.asset(
        name=name,
        group_name="broken_contracts",
        description=f"This contract does not load, so its data is not monitored. Mend it and reload.\n\n{problems}",
        check_specs=[dg.AssetCheckSpec("loads", asset=name)],
        output_required=False,
    )
    def broken() -> Iterator[dg.AssetCheckResult]:
        yield dg.AssetCheckResult(passed=False, description=problems)
        raise dg.Failure(str(error))

    return broken


def _owners(contract: Contract) -> list[str]:
    addresses = [
        owner for owner in contract.owners if re.fullmatch(r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}", owner, re.ASCII)
    ]
    team = contract.team or (None if addresses else contract.owner)
    return [*([f"team:{to_identifier(team)}"] if team else []), *addresses]


def _terms(summary: ContractSummary) -> dict[str, Any]:
    columns = [
        dg.TableColumn(
            column.name,
            f"{column.type} ({column.unit})" if column.unit else column.type,
            escaping.escape_markdown(f"({column.stage}) " * (column.stage != "stable") + (column.description or "")),
            dg.TableColumnConstraints(nullable=not column.required, unique=column.unique),
        )
        for column in summary.columns
    ]
    terms: dict[str, Any] = {"dagster/column_schema": dg.TableSchema(columns), "version": summary.version}
    if summary.runbook:
        terms["runbook"] = dg.MetadataValue.url(summary.runbook) if is_web_url(summary.runbook) else summary.runbook
    return terms


def _figures(report: Report) -> dict[str, Any]:
    """Dagster plots the numbers."""
    figures: dict[str, Any] = {
        "status": report.status,
        "results": format_result_counts(report),
        "window": format_window(report.window),
    }
    if rows := [result.rows for result in report.results if result.rule == "source" and result.rows is not None]:
        figures["dagster/row_count"] = sum(rows)
    if ages := [r.value for r in report.results if r.rule in AGE_RULES and r.value is not None]:
        figures["freshness, hours"] = round(max(ages) / 3600, 2)
    if judged := [result.status == "pass" for result in report.results if result.status != "skip"]:
        figures["pass rate, %"] = round(100 * sum(judged) / len(judged), 1)
    return figures
