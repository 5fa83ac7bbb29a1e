"""The commands that evaluate contracts against their data: `check` and `run`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contract_files, load_contracts, open_existing_store
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import exit_with_worst, print_json, print_note, print_view
from contract_ops.common import progress
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import pluralize
from contract_ops.contracts.model import Contract
from contract_ops.model.measurements import MAX_SAMPLES
from contract_ops.model.results import Health, Report, Result
from contract_ops.reporting.ci import CiCase, render_github_annotations, render_junit
from contract_ops.reporting.commands import failed_rows_command
from contract_ops.reporting.terminal import render_report

_MAX_COMMANDS_SHOWN = 3  # for one report

Baseline = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH_OR_URL", help="Also judge drift against this history, without changing it."),
]

FirstDay = Annotated[
    str | None, typer.Option("--from", metavar="DATE", help="Evaluate the windows from this day on again.")
]
LastDay = Annotated[
    str | None, typer.Option("--to", metavar="DATE", help="The last day for --from.", show_default="the newest window")
]


class EngineChoice(StrEnum):
    """The values of `--engine`."""

    DUCKDB = "duckdb"
    SPARK = "spark"


EngineOption = Annotated[
    EngineChoice | None,
    typer.Option("--engine", help="Measure here, or on a Spark cluster.", show_default="the contract's"),
]


class CheckFormat(StrEnum):
    """The values of `--format` for `check`, which can also report to CI."""

    TABLE = "table"
    JSON = "json"
    GITHUB = "github"
    JUNIT = "junit"


def check(
    paths: options.Paths = None,
    data: options.Data = None,
    server: options.ServerOption = None,
    object_name: options.ObjectOption = None,
    as_of: options.AsOf = None,
    store: Baseline = None,
    all_rows: Annotated[bool, typer.Option("--all", help="Check every row together, whatever its window.")] = False,
    engine: EngineOption = None,
    form: Annotated[CheckFormat, options.FORMAT] = CheckFormat.TABLE,
    verbose: options.Verbose = False,
) -> None:
    """Evaluate contracts, with no recording and no alerts."""
    from contract_ops.common.settings import load_settings
    from contract_ops.monitor.check import run_check

    if all_rows and store:
        raise ContractOpsError("--all checks the rows together, and --store compares windows; give one or the other")
    settings = load_settings(server=server, engine=engine)
    is_for_ci = form in (CheckFormat.GITHUB, CheckFormat.JUNIT)
    cases: list[CiCase] = []
    contracts, statuses = load_contracts(paths, cases)
    for contract in progress.track(contracts, lambda contract: contract.id):
        if store:
            from contract_ops.monitor.runner import Runner

            runner = Runner(contract, open_existing_store(store), settings)
            report = runner.run(data, as_of, record=False, object_name=object_name)[-1]
        else:
            report = run_check(contract, settings, data, as_of, object_name, all_rows)
        if is_for_ci:
            cases += _to_ci_cases(contract, report)
        else:
            _print_reports([report], OutputFormat(form.value), verbose)
        statuses.append(report.status)
    if is_for_ci:
        print(render_github_annotations(cases) if form is CheckFormat.GITHUB else render_junit(cases), end="")
    exit_with_worst(statuses)


def run(
    paths: options.Paths = None,
    data: options.Data = None,
    server: options.ServerOption = None,
    object_name: options.ObjectOption = None,
    as_of: options.AsOf = None,
    first_day: FirstDay = None,
    last_day: LastDay = None,
    store: options.StoreOption = None,
    engine: EngineOption = None,
    form: options.FormatOption = OutputFormat.TABLE,
    verbose: options.Verbose = False,
) -> None:
    """Evaluate contracts, record the results and alert owners. This is the main job, once, without Dagster."""
    from contract_ops.alerts.dispatcher import drain_outbox
    from contract_ops.common.clock import Clock, parse_time
    from contract_ops.common.settings import load_settings
    from contract_ops.contracts.upstream import sort_upstream_first
    from contract_ops.monitor.contract_files import ContractFiles, review_contract_files
    from contract_ops.monitor.requested_days import parse_days
    from contract_ops.monitor.runner import Runner
    from contract_ops.store.database import Store

    days = parse_days(first_day, last_day)
    settings = load_settings(store=store, server=server, engine=engine)
    history = Store(settings.store)
    loaded = load_contract_files(paths)
    statuses: list[Health] = ["error"] * len(loaded.errors)
    runners = [Runner(contract, history, settings) for contract in sort_upstream_first(loaded.contracts)]
    for runner in progress.track(runners, lambda runner: runner.contract.id):
        reports = runner.run(data, as_of, object_name=object_name, days=days)
        if days:
            _print_requested_reports(runner.contract, reports, form, verbose)
            statuses += [report.status for report in reports] or ["error"]
        else:
            _print_reports(reports, form, verbose)
            statuses.append(reports[-1].status)
    files = ContractFiles(loaded.contracts, loaded.errors, paths or ())
    review_contract_files(files, history, settings, Clock(), parse_time(as_of, Clock().now()))
    drain_outbox(history, settings, Clock())
    exit_with_worst(statuses)


def _to_ci_cases(contract: Contract, report: Report) -> Iterator[CiCase]:
    """Yield a CI test case for each result, pointing to the line of the contract that declares its rule."""
    from contract_ops.rules.plan import plan_rules

    line_by_rule_id = {rule.id: rule.line for rule in plan_rules(contract, report.server, drift=True)}
    for result in report.results:
        message = f"{result.subject}: {result.message}"
        if result.expected:
            message += f"\nExpected: {result.expected}"
        outcome = "skip" if result.status == "skip" else result.health
        yield CiCase(
            contract.id,
            result.id,
            outcome,
            message,
            str(contract.path),
            line_by_rule_id.get(result.planned_id or result.rule_id),
        )


def _print_requested_reports(contract: Contract, reports: list[Report], form: OutputFormat, verbose: bool) -> None:
    """Print the reports of the windows that were asked for. As a table, those that pass are only counted."""
    if not reports:
        print_note(f"{contract.id}: no closed window of its history lies in those days; choose others")
        return
    shows_all = form is OutputFormat.JSON or verbose or len(reports) == 1
    for report in reports:
        if shows_all or report.status != "pass":
            _print_reports([report], form, verbose)
    if form is not OutputFormat.JSON:
        print_note(f"{contract.id}: evaluated {pluralize(len(reports), 'window')} again ({_count_statuses(reports)})")


def _count_statuses(reports: list[Report]) -> str:
    """Count reports by their status: "6 pass, 1 fail"."""
    counts = Counter(report.status for report in reports)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _print_reports(reports: list[Report], form: OutputFormat, verbose: bool) -> None:
    """Print one contract's reports: all of them in JSON, or the newest as a table with a note on the others."""
    if form is OutputFormat.JSON:
        for report in reports:
            print_json(report.to_dict())
        return
    *earlier, newest = reports
    if earlier:
        windows = pluralize(len(earlier), "earlier window")
        print_note(f"{newest.contract}: also judged {windows} ({_count_statuses(earlier)}); see 'history'")
    print_view(render_report(newest, verbose))
    commands = [failed_rows_command(newest, result) for result in newest.problems if not _shows_every_row(result)]
    for command in list(filter(None, commands))[:_MAX_COMMANDS_SHOWN]:
        print_note(f"every failing row: {command}")


def _shows_every_row(result: Result) -> bool:
    """Return whether a failure has so few rows that the report has given the place of each."""
    return (result.counts_rows or result.rule == "wellFormed") and (result.value or 0) <= MAX_SAMPLES
