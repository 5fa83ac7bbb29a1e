"""A contract's rules as asset checks, and a run's report as their results."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Report, Result, urgency_key
from contract_ops.monitor.failure_details import explain_results
from contract_ops.monitor.runner import Runner
from contract_ops.reporting import escaping, markdown
from contract_ops.reporting.dagster_names import check_name, to_identifier
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.store.database import Store


def contract_checks(
    contract: ContractLike,
    asset: dg.AssetsDefinition | dg.AssetSpec | dg.AssetKey | str | Sequence[str],
    *,
    blocking: bool = False,
    store: str | os.PathLike[str] | None = None,
    server: str | None = None,
) -> dg.AssetChecksDefinition:
    """A contract's checks on an asset of your own. They read the contract's server, or else the asset's value.

    They record and alert like any run. With `blocking`, an error stops what is downstream in the same run.
    """
    loaded, settings = (
        as_contract(contract),
        load_settings(store=store and os.fspath(store), server=server).with_absolute_paths(),
    )
    key = asset.key if isinstance(asset, dg.AssetsDefinition | dg.AssetSpec) else dg.AssetKey.from_coercible(asset)
    define = dg.multi_asset_check(
        name=f"contract_{to_identifier(loaded.id)}_on_{to_identifier(key.to_user_string())}",
        specs=check_specs(loaded, plan_rules(loaded, drift=True), key, blocking),
        can_subset=True,
        ins={} if loaded.servers else {"data": dg.AssetIn(key)},
    )

    def on_server(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        yield from run_asset_checks(loaded, settings, key, context.selected_asset_check_keys)[1]

    def on_value(context: dg.AssetCheckExecutionContext, data: Any) -> Iterator[dg.AssetCheckResult]:
        yield from run_asset_checks(loaded, settings, key, context.selected_asset_check_keys, data)[1]

    return define(on_server if loaded.servers else on_value)


def check_specs(
    contract: Contract, rules: Sequence[Rule], key: dg.AssetKey, blocking: bool = False
) -> list[dg.AssetCheckSpec]:
    """A rule that is always skipped gets no check, which would show as a green tick."""
    results = (
        make_result(rule, "skip", "") for rule in rules if not rule.unmeasured or rule.unmeasured.status == "error"
    )
    return [
        dg.AssetCheckSpec(name, asset=key, description=_describe_check(group), blocking=blocking)
        for name, group in _group_by_check(contract, results).items()
    ]


def run_asset_checks(
    contract: Contract,
    settings: Settings,
    asset: dg.AssetKey,
    keys: Iterable[dg.AssetCheckKey],
    data: Any = None,
    extra_results: Sequence[Result] = (),
) -> tuple[Report, list[dg.AssetCheckResult]]:
    try:
        runner = Runner(contract, Store(settings.store), settings, asset=asset.to_user_string())
        report = runner.run(data, extra_results=extra_results)[-1]
        runner.deliver_alerts()
        groups = _group_by_check(contract, report.results)
        worst = [each for group in groups.values() if (each := min(group, key=urgency_key)).health != "pass"]
        with runner.store.reading() as db:
            explained = explain_results(db, runner.history_key, runner.summary, report, worst)
    except ContractOpsError as error:
        raise dg.Failure(str(error)) from None
    causes = [result for result in report.problems if result.rule in ("source", "present", "type")]
    checks = []
    for key in sorted(keys):
        results = groups[key.name]
        healths = {result.health for result in results}
        # What a missing source or column kept from being measured must not look green.
        blind = all(r.status == "skip" for r in results) and any(_hides_result(cause, results[0]) for cause in causes)
        checks.append(
            dg.AssetCheckResult(
                asset_key=key.asset_key,
                check_name=key.name,
                passed=healths == {"pass"} and not blind,
                severity=dg.AssetCheckSeverity.ERROR if healths & {"fail", "error"} else dg.AssetCheckSeverity.WARN,
                description=markdown.check_description(results, explained),
                metadata=_plot_metadata(results),
            )
        )
    return report, checks


def _group_by_check(contract: Contract, results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(check_name(result, len(contract.tables) > 1), []).append(result)
    return groups


def _describe_check(results: Sequence[Result]) -> str:
    subjects = {result.subject for result in results}
    rules = join_limited(dict.fromkeys(result.rule for result in results), 12)
    return escaping.escape_markdown(f"{subjects.pop()}: {rules}" if len(subjects) == 1 else rules)


def _hides_result(cause: Result, result: Result) -> bool:
    return cause.object == result.object and (
        cause.field in (None, result.field) or cause.status == "error" or "is absent" in result.message
    )


def _plot_metadata(results: list[Result]) -> dict[str, Any]:
    """Dagster plots each numeric key, so a check gets one."""
    values = [result.value for result in results if result.value is not None]
    if len(results) == 1:
        return {"value": float(values[0])} if values else {}
    return {"failing rules": sum(result.health != "pass" for result in results)}
