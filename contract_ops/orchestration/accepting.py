"""The job that takes a contract's drift as the new normal."""

import dagster as dg
from pydantic import Field

from contract_ops.contracts.model import Contract
from contract_ops.errors import ContractOpsError
from contract_ops.monitor import accepting
from contract_ops.monitor.monitor import Runner
from contract_ops.orchestration.assets import definition_name
from contract_ops.render.links import asset_name
from contract_ops.settings import Settings
from contract_ops.store.database import Store


class Choice(dg.Config):
    field: str | None = Field(default=None, description="Only this field. Leave it out to accept every finding.")


def accept_job(contract: Contract, settings: Settings) -> dg.JobDefinition:
    @dg.op(name=definition_name(asset_name(contract), "adopt"))
    def adopt(context: dg.OpExecutionContext, config: Choice) -> None:
        try:
            runner = Runner(contract, Store(settings.store), settings)
            with runner.store.writing() as db:
                context.log.info(accepting.summary(accepting.accept(db, runner.stream, config.field)))
        except ContractOpsError as error:
            raise dg.Failure(str(error)) from None

    @dg.job(
        name=definition_name(asset_name(contract), "accept"),
        description="Take the drift that was last found as the new normal. The next check judges against it.",
        executor_def=dg.in_process_executor,
    )
    def accept() -> None:
        adopt()

    return accept
