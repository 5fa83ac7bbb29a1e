"""The weekly audit of every contract, as an asset with its job and schedule."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from contract_ops.common.clock import Clock
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.orchestration.step_failures import failing_step
from contract_ops.reporting.dagster_names import AUDIT_ASSET
from contract_ops.store.database import Store

AUDIT_JOB = "audit_contracts"
_MONDAY_MORNINGS = "20 8 * * 1"


def build_audit_definitions(contracts: Sequence[Contract], settings: Settings) -> dg.Definitions:
    """Build the audit's asset, its job and its schedule."""

    @dg.asset(
        name=AUDIT_ASSET, group_name="contract_ops", description="Which promises to relax, drop or tighten first."
    )
    def audit() -> dg.MaterializeResult[None]:
        return dg.MaterializeResult(metadata=_run_audit(contracts, settings))

    job = dg.define_asset_job(AUDIT_JOB, [audit], executor_def=dg.in_process_executor)
    schedule = dg.ScheduleDefinition(
        name=f"{AUDIT_JOB}_weekly",
        job=job,
        cron_schedule=_MONDAY_MORNINGS,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    return dg.Definitions(assets=[audit], jobs=[job], schedules=[schedule])


def _run_audit(contracts: Sequence[Contract], settings: Settings) -> dict[str, Any]:
    """Audit the contracts and send the digests. Return metadata with a page for each contract that has any news."""
    from contract_ops.governance.audit import digest, recommendations, render

    store = Store(settings.store)
    clock = Clock()
    with failing_step():
        audits = recommendations.audit_contracts(contracts, settings.query_paths, store, settings, clock.now())
        digest.send_digests(audits, store, settings, clock)
    metadata: dict[str, Any] = {"proposals": sum(len(audit.recommendations) for audit in audits)}
    for audit in audits:
        if audit.recommendations or audit.findings:
            page = render.render_markdown(audit, clock.now().date())
            metadata[f"for {audit.contract.id} {audit.contract.version}"] = dg.MetadataValue.md(page)
    return metadata
