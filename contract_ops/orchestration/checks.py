"""A contract's rules as asset checks, and a report as their results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from contract_ops.contracts.model import Contract
from contract_ops.phrases import listed
from contract_ops.render import markdown
from contract_ops.render.links import check_name
from contract_ops.results import Report, Result
from contract_ops.rules.plan import plan
from contract_ops.rules.verdicts import verdict


def _grouped(contract: Contract, results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(check_name(contract, result), []).append(result)
    return groups


def check_specs(contract: Contract, key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    """A rule that is always skipped gets no check, which would show as a green tick."""
    rules = [rule for rule in plan(contract, drift=True) if not rule.unmeasured or rule.unmeasured.status == "error"]
    return [
        dg.AssetCheckSpec(
            name, asset=key, description=markdown.text(listed(dict.fromkeys(result.rule for result in group), 12))
        )
        for name, group in _grouped(contract, (verdict(rule, "skip", "") for rule in rules)).items()
    ]


def check_results(
    contract: Contract, report: Report, keys: Iterable[dg.AssetCheckKey]
) -> Iterator[dg.AssetCheckResult]:
    groups = _grouped(contract, report.results)
    causes = [result for result in report.problems if result.rule in ("source", "present", "type")]
    for key in sorted(keys):
        results = groups[key.name]
        healths = {result.health for result in results}
        # What a missing source or column kept from being measured must not look green.
        blind = all(r.status == "skip" for r in results) and any(_hides(cause, results[0]) for cause in causes)
        yield dg.AssetCheckResult(
            asset_key=key.asset_key,
            check_name=key.name,
            passed=healths == {"pass"} and not blind,
            severity=dg.AssetCheckSeverity.ERROR if healths & {"fail", "error"} else dg.AssetCheckSeverity.WARN,
            description=markdown.check_description(results),
            metadata=_plotted(results),
        )


def _hides(cause: Result, result: Result) -> bool:
    return cause.object == result.object and (
        cause.field in (None, result.field) or cause.status == "error" or "is absent" in result.message
    )


def _plotted(results: list[Result]) -> dict[str, Any]:
    """Dagster plots each numeric key, so a check gets one."""
    values = [result.value for result in results if result.value is not None]
    if len(results) == 1:
        return {"value": float(values[0])} if values else {}
    return {"failing rules": sum(result.health != "pass" for result in results)}
