"""The weekly audit of every contract."""

from collections.abc import Sequence

import dagster as dg

from contract_ops.common.clock import Clock
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.reporting.dagster_names import AUDIT_ASSET
from contract_ops.store.database import Store

AUDIT_JOB = "audit_contracts"


def audit_definitions(contracts: Sequence[Contract], settings: Settings) -> dg.Definitions:
    @dg.asset(
        name=AUDIT_ASSET, group_name="contract_ops", description="Which promises to relax, drop or tighten first."
    )
    def weekly() -> dg.MaterializeResult[None]:
        from contract_ops.governance.audit import digest, recommendations, render

        store, clock = Store(settings.store), Clock()
        try:
            audits = recommendations.audit_contracts(contracts, settings.query_paths, store, settings, clock.now())
            digest.send_digests(audits, store, settings, clock)
        except ContractOpsError as error:
            raise dg.Failure(str(error)) from None
        proposals = {
            f"for {each.contract.id} {each.contract.version}": dg.MetadataValue.md(
                render.markdown_view(each, clock.now().date())
            )
            for each in audits
            if each.recommendations or each.findings
        }
        return dg.MaterializeResult(
            metadata={"proposals": sum(len(each.recommendations) for each in audits), **proposals}
        )

    job = dg.define_asset_job(AUDIT_JOB, [weekly], executor_def=dg.in_process_executor)
    mondays = dg.ScheduleDefinition(
        name=f"{AUDIT_JOB}_weekly", job=job, cron_schedule="20 8 * * 1", default_status=dg.DefaultScheduleStatus.RUNNING
    )
    return dg.Definitions(assets=[weekly], jobs=[job], schedules=[mondays])
