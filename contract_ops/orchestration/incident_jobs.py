"""The jobs with which people answer an alert from the Dagster UI."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.monitor.incident_actions import IncidentActions
from contract_ops.store.database import Store


def response_jobs(contracts: Sequence[Contract], settings: Settings) -> list[dg.JobDefinition]:
    several = len({contract.id for contract in contracts}) < len(contracts)
    names = sorted(f"{c.id}@{c.major}" if several else c.id for c in contracts)
    kind = f"Contract_{zlib.crc32(repr(names).encode()):08x}"  # Dagster takes two enums of one name for the same
    which = {"contract": dg.Field(dg.Enum(kind, [dg.EnumValue(name) for name in names]))}
    by = {"by": dg.Field(str, default_value="someone in Dagster", description="Your name.")}

    @contextmanager
    def responder(context: dg.OpExecutionContext) -> Iterator[IncidentActions]:
        try:
            yield IncidentActions(Store(settings.store), settings, context.op_config["contract"])
        except ContractOpsError as error:
            raise dg.Failure(str(error)) from None

    @dg.op(config_schema=which | by)
    def acknowledge(context: dg.OpExecutionContext) -> None:
        """Say that someone is on a contract's open incident, which stops its reminders and its escalation."""
        with responder(context) as to:
            context.log.info(to.acknowledge(context.op_config["by"]))

    muting = {
        "for": dg.Field(str, description="How long, such as P2D or 4h."),
        "reason": dg.Field(str),
        "rule": dg.Field(str, is_required=False, description="A result's id. Leave it out to mute every rule."),
    }

    @dg.op(config_schema=which | muting | by)
    def mute(context: dg.OpExecutionContext) -> None:
        """Hold back a contract's alerts, or one rule's, for a time. Its checks still run and are recorded."""
        config = context.op_config
        with responder(context) as to:
            context.log.info(to.mute(config.get("rule"), config["for"], config["reason"], config["by"]))

    @dg.op(config_schema=which | {"field": dg.Field(str, is_required=False, description="Only this field.")})
    def accept(context: dg.OpExecutionContext) -> None:
        """Take the drift that was last found as the new normal. The next check judges against it."""
        with responder(context) as to:
            context.log.info(to.accept(context.op_config.get("field")))

    return [_job(op) for op in (acknowledge, mute, accept)] if contracts else []


def _job(op: dg.OpDefinition) -> dg.JobDefinition:
    """Its configuration is the op's own, with no nesting to write."""
    name = f"contract_{op.name}"
    renamed = op.with_replaced_properties(f"{name}_op")
    mapping = dg.ConfigMapping(lambda given: {"ops": {renamed.name: {"config": given}}}, op.config_schema.config_type)
    graph = dg.GraphDefinition(name=name, node_defs=[renamed])
    return graph.to_job(description=op.description, config=mapping, executor_def=dg.in_process_executor)
