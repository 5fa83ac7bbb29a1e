"""The jobs with which people acknowledge, mute, accept, dismiss or resolve from the Dagster UI."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import dagster as dg

from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.monitor.incident_actions import IncidentActions
from contract_ops.orchestration.step_failures import failing_step
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.store.database import Store

JOBS_THAT_CHANGE_RESULTS = ("contract_accept", "contract_dismiss", "contract_resolve")


def build_incident_jobs(contracts: Sequence[Contract], settings: Settings) -> list[dg.JobDefinition]:
    """Build a job for each action, named as `contract_mute` is, or none without contracts."""
    contract_by_name = name_contracts(contracts)
    contract_config = {"contract": dg.Field(_contract_enum(contract_by_name))}
    by_config = {"by": dg.Field(str, default_value="someone in Dagster", description="Your name.")}

    @contextmanager
    def open_actions(context: dg.OpExecutionContext) -> Iterator[IncidentActions]:
        contract = contract_by_name[context.op_config["contract"]]
        with failing_step():
            yield IncidentActions(Store(settings.store), settings, f"{contract.id}@{contract.major}")

    @dg.op(config_schema=contract_config | by_config)
    def acknowledge(context: dg.OpExecutionContext) -> None:
        """Say that someone is on a contract's open incident, which stops its reminders and its escalation."""
        with open_actions(context) as actions:
            context.log.info(actions.acknowledge(context.op_config["by"]))

    mute_config = {
        "for": dg.Field(str, description="How long, such as P2D or 4h."),
        "reason": dg.Field(str),
        "rule": dg.Field(
            str, is_required=False, description="A check's name, or a result's id. Leave it out to mute every rule."
        ),
    }

    @dg.op(config_schema=contract_config | mute_config | by_config)
    def mute(context: dg.OpExecutionContext) -> None:
        """Hold back a contract's alerts, or one rule's, for a time. Its checks still run and are recorded."""
        config = context.op_config
        with open_actions(context) as actions:
            context.log.info(actions.mute(config.get("rule"), config["for"], config["reason"], config["by"]))

    accept_config = {"field": dg.Field(str, is_required=False, description="Only this field.")}

    @dg.op(config_schema=contract_config | accept_config)
    def accept(context: dg.OpExecutionContext) -> None:
        """Take the drift that was last found as the new normal. The contract is then checked again."""
        config = context.op_config
        with open_actions(context) as actions:
            context.log.info(actions.accept([config["field"]] if "field" in config else []))

    dismiss_config = {
        "rule": dg.Field(str, description="The check's name, such as drift_total, or the drift result's id."),
        "reason": dg.Field(str, description="Why it is a false alarm."),
    }

    @dg.op(config_schema=contract_config | dismiss_config | by_config)
    def dismiss(context: dg.OpExecutionContext) -> None:
        """Mark a drift finding as a false alarm. The contract is checked again, and the like needs more evidence."""
        config = context.op_config
        with open_actions(context) as actions:
            context.log.info(actions.dismiss([config["rule"]], config["reason"], config["by"]))

    resolve_config = {"reason": dg.Field(str, description="Why the bad rows may stay.")}

    @dg.op(config_schema=contract_config | resolve_config | by_config)
    def resolve(context: dg.OpExecutionContext) -> None:
        """Close a contract's incident, and waive the bad rows that are known. A new breach alerts again."""
        with open_actions(context) as actions:
            context.log.info(actions.resolve(context.op_config["reason"], context.op_config["by"]))

    return [_single_op_job(op) for op in (acknowledge, mute, accept, dismiss, resolve)] if contracts else []


def name_contracts(contracts: Sequence[Contract]) -> dict[str, Contract]:
    """Return the contracts by every name that a job takes for them: their asset's name, their id, and ID@MAJOR.

    An id that several major versions share means version 1, as an asset's name does.
    """
    id_counts = Counter(contract.id for contract in contracts)
    by_name = {asset_name(contract): contract for contract in contracts}
    by_name |= {contract.id: contract for contract in contracts if id_counts[contract.id] == 1 or contract.major == 1}
    return by_name | {f"{contract.id}@{contract.major}": contract for contract in contracts}


def _contract_enum(contract_names: Iterable[str]) -> dg.Enum:
    """Return the names that a job offers to choose from."""
    names = sorted(contract_names)
    checksum = zlib.crc32(repr(names).encode())  # Dagster takes two enums of one name for the same
    return dg.Enum(f"Contract_{checksum:08x}", [dg.EnumValue(name) for name in names])


def _single_op_job(op: dg.OpDefinition) -> dg.JobDefinition:
    """Wrap an op in a job whose configuration is the op's own, so that there is no nesting to write."""
    name = f"contract_{op.name}"
    renamed = op.with_replaced_properties(f"{name}_op")
    mapping = dg.ConfigMapping(lambda config: {"ops": {renamed.name: {"config": config}}}, op.config_schema.config_type)
    graph = dg.GraphDefinition(name=name, node_defs=[renamed])
    return graph.to_job(description=op.description, config=mapping, executor_def=dg.in_process_executor)
