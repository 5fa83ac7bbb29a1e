"""Schedule the contracts: each in a run of its own or, where many are due together, all of those in a shared run.

Every contract has a schedule in either case. That of a contract in a shared run skips its ticks, and is only the switch
that takes the contract out.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Schedule
from contract_ops.orchestration.checked_assets import BuiltContract, CheckedAsset
from contract_ops.orchestration.dagster_internals import list_stopped_schedules, skip_tick
from contract_ops.orchestration.shared_run import SHARED_JOB, build_shared_job, request_shared_run


@dataclass(frozen=True)
class SharedRuns:
    """The contracts that share runs, by their schedule, and the job of those runs."""

    by_schedule: Mapping[Schedule, Sequence[BuiltContract]]
    job: dg.JobDefinition

    @property
    def jobs(self) -> list[dg.JobDefinition]:
        """The job, if any contract needs it."""
        return [self.job] if self.by_schedule else []

    @property
    def subject_by_schedule_name(self) -> dict[str, str]:
        """What an alert calls the runs of each schedule that starts the job."""
        return {_name_shared_schedule(when): _describe_shared_run(when) for when in self.by_schedule}

    @property
    def subject_by_contract(self) -> dict[Contract, str]:
        """What an alert calls the run that each of the contracts shares."""
        return {each.contract: _describe_shared_run(when) for when, due in self.by_schedule.items() for each in due}

    @cached_property
    def name_by_own_job(self) -> dict[str, str]:
        """The name by which the shared job knows each of the contracts, by the name of its own job."""
        members = (each for due in self.by_schedule.values() for each in due)
        return {each.checked.job.name: each.evaluator.name for each in members}


def plan_shared_runs(built: Sequence[BuiltContract], settings: Settings) -> SharedRuns:
    """Return the contracts that share runs. One that splits its rows or uses Spark never does."""
    by_schedule: dict[Schedule, list[BuiltContract]] = {}
    for each in built:
        is_heavy = each.contract.dead_letter or (settings.engine or each.contract.engine) == "spark"
        if each.checked.schedule and not is_heavy:
            by_schedule.setdefault(each.checked.schedule, []).append(each)
    shared = {when: due for when, due in by_schedule.items() if len(due) >= settings.shared_run_min_contracts}
    evaluators = {each.evaluator.name: each.evaluator for due in shared.values() for each in due}
    return SharedRuns(shared, build_shared_job(lambda names: evaluators, settings, offered=evaluators))


def build_schedules(checked_assets: Iterable[CheckedAsset], shared: SharedRuns) -> dg.Definitions:
    """Build each asset's own schedule, and the schedules of the shared runs with their job."""
    schedules = [_build_shared_schedule(shared.job, when, due) for when, due in shared.by_schedule.items()]
    for checked in checked_assets:
        if checked.schedule:
            shares_run = checked.job.name in shared.name_by_own_job
            schedules.append(_build_own_schedule(checked, checked.schedule, shares_run))
    return dg.Definitions(jobs=shared.jobs, schedules=schedules)


def _build_own_schedule(checked: CheckedAsset, when: Schedule, shares_run: bool) -> dg.ScheduleDefinition:
    """Build the schedule of one asset's job."""
    note = f"It is checked in a shared run, by {_name_shared_schedule(when)}. Stop this schedule to leave it out."
    return dg.ScheduleDefinition(
        name=checked.schedule_name,
        job=checked.job,
        cron_schedule=_to_cron_schedule(when),
        execution_timezone=when.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description=note if shares_run else None,
        execution_fn=(lambda context: skip_tick(context, note)) if shares_run else None,
    )


def _build_shared_schedule(
    job: dg.JobDefinition, when: Schedule, members: Sequence[BuiltContract]
) -> dg.ScheduleDefinition:
    """Build the schedule of the contracts that are due together."""

    def request_run(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        stopped = list_stopped_schedules(context.instance) if context.instance_ref else set()
        names = [each.evaluator.name for each in members if each.checked.schedule_name not in stopped]
        return request_shared_run(names) if names else dg.SkipReason("The schedule of every contract is stopped.")

    return dg.ScheduleDefinition(
        name=_name_shared_schedule(when),
        job=job,
        cron_schedule=_to_cron_schedule(when),
        execution_timezone=when.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description=f"Checks the {len(members):,} contracts that have this schedule, in one run.",
        execution_fn=request_run,
    )


def _name_shared_schedule(when: Schedule) -> str:
    """Return the name of the shared run's schedule, which stays the same while its times do."""
    times = repr([when.timezone, *when.crons])
    return f"{SHARED_JOB}_{zlib.crc32(times.encode()):08x}"


def _describe_shared_run(when: Schedule) -> str:
    """Return what an alert calls the shared run of a schedule."""
    return f"the shared run of {_name_shared_schedule(when)}"


def _to_cron_schedule(when: Schedule) -> str | list[str]:
    """Return a schedule's cron expressions as Dagster takes them."""
    return when.crons[0] if len(when.crons) == 1 else list(when.crons)
