"""One asset for each contract, and one for each contract file that does not load."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from contract_ops.contracts.model import Contract, chains
from contract_ops.errors import ContractError, ContractOpsError
from contract_ops.monitor.monitor import Runner
from contract_ops.orchestration.checks import check_results, check_specs
from contract_ops.render import markdown
from contract_ops.render.links import asset_name, identifier, is_web
from contract_ops.render.terminal import tally, window_text
from contract_ops.results import Report
from contract_ops.settings import Settings
from contract_ops.store.database import Store

DEFAULT_GROUP = "contracts"


def definition_name(asset: str, role: str) -> str:
    """For ops, jobs and schedules, whose names take no hyphen: `a-b` and `a_b` must stay apart."""
    checksum = f"_{zlib.crc32(asset.encode()) % 0x10000:04x}" if "_" in asset else ""
    return f"{role}_{asset.replace('-', '_')}{checksum}"


def contract_asset(contract: Contract, settings: Settings) -> dg.AssetsDefinition:
    key = dg.AssetKey(asset_name(contract))
    spec = dg.AssetSpec(
        key,
        description=markdown.contract_description(contract),
        group_name=identifier(contract.domain) if contract.domain else DEFAULT_GROUP,
        owners=_owners(contract),
        metadata=_terms(contract),
        skippable=True,
    )

    @dg.multi_asset(
        name=definition_name(key.path[0], "contract"),
        specs=[spec],
        check_specs=check_specs(contract, key),
        can_subset=True,
    )
    def evaluate(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        try:
            runner = Runner(contract, Store(settings.store), settings)
            report = runner.run()[-1]
            runner.deliver()
        except ContractOpsError as error:
            raise dg.Failure(str(error)) from None
        if key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=_figures(report))
        yield from check_results(contract, report, context.selected_asset_check_keys)

    return evaluate


def broken_asset(error: ContractError) -> dg.AssetsDefinition:
    name = f"broken_{identifier(Path(error.file).name.split('.')[0])}_{zlib.crc32(error.file.encode()) % 0x10000:04x}"
    problems = "\n".join(f"- {markdown.text(str(problem))}" for problem in error.problems[:20])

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
    return [*([f"team:{identifier(team)}"] if team else []), *addresses]


def _terms(contract: Contract) -> dict[str, Any]:
    several = len(contract.tables) > 1
    columns = [
        dg.TableColumn(
            f"{table.name}.{field.path}" if several else field.path,
            field.type or "any",
            markdown.text(field.description or ""),
            dg.TableColumnConstraints(nullable=not field.required, unique=field.unique),
        )
        for table in contract.tables
        for field in (chain[-1] for chain in chains(table.fields))
    ]
    terms: dict[str, Any] = {"dagster/column_schema": dg.TableSchema(columns), "version": contract.version}
    if contract.runbook:
        terms["runbook"] = dg.MetadataValue.url(contract.runbook) if is_web(contract.runbook) else contract.runbook
    return terms


def _figures(report: Report) -> dict[str, Any]:
    rows = sum(result.rows or 0 for result in report.results if result.rule == "source")
    return {
        "status": report.status,
        "results": tally(report),
        "window": window_text(report.window),
        "dagster/row_count": rows,
    }
