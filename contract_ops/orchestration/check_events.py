"""Report check results to Dagster without a run having planned them.

Dagster hides the last result of a check behind a spinner from the moment that a run plans it. So our jobs select no
checks, and report their results as events.
"""

from collections.abc import Collection, Iterable, Iterator

import dagster as dg

from contract_ops.model.results import Health
from contract_ops.orchestration.dagster_internals import store_runless_evaluations

CheckEvent = dg.AssetCheckResult | dg.AssetCheckEvaluation


def build_check_result(key: dg.AssetCheckKey, health: Health, description: str) -> dg.AssetCheckResult:
    """Return the result of a check with this health."""
    return dg.AssetCheckResult(
        asset_key=key.asset_key,
        check_name=key.name,
        passed=health == "pass",
        severity=dg.AssetCheckSeverity.WARN if health == "warn" else dg.AssetCheckSeverity.ERROR,
        description=description,
    )


def to_step_events(
    results: Iterable[dg.AssetCheckResult], selected: Collection[dg.AssetCheckKey]
) -> Iterator[CheckEvent]:
    """Yield what a step must yield to report these results, whether its run has selected their checks or not."""
    for result in results:
        evaluation = to_evaluation(result)
        yield result if evaluation.asset_check_key in selected else evaluation


def to_evaluation(result: dg.AssetCheckResult) -> dg.AssetCheckEvaluation:
    """Return a result as an event that any step, or a sensor, may report."""
    assert result.asset_key and result.check_name
    return dg.AssetCheckEvaluation(
        result.asset_key,
        result.check_name,
        result.passed,
        result.metadata,
        severity=result.severity,
        description=result.description,
    )


def report_outside_run(instance: dg.DagsterInstance, results: Iterable[dg.AssetCheckResult]) -> None:
    """Store these results as the latest of their checks, as part of no run."""
    store_runless_evaluations(instance, [to_evaluation(result) for result in results])
