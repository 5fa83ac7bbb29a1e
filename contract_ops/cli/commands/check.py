"""`check` and `run`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import load_contracts, open_existing_store
from contract_ops.cli.options import OutputFormat, exit_with_worst, note, show, show_json
from contract_ops.common import progress
from contract_ops.common.formatting import pluralize
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Report
from contract_ops.reporting.ci import CiCase, render_github_annotations, render_junit
from contract_ops.reporting.terminal import render_report

Baseline = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH_OR_URL", help="Also judge drift against this history, without changing it."),
]


class EngineChoice(StrEnum):
    DUCKDB = "duckdb"
    SPARK = "spark"


EngineOption = Annotated[
    EngineChoice | None,
    typer.Option("--engine", help="Measure here, or on a Spark cluster.", show_default="the contract's"),
]


class CheckFormat(StrEnum):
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
    engine: EngineOption = None,
    form: Annotated[CheckFormat, options.FORMAT] = CheckFormat.TABLE,
    verbose: options.Verbose = False,
) -> None:
    """Evaluate contracts, with no recording and no alerts."""
    from contract_ops.common.settings import load_settings
    from contract_ops.monitor.evaluation import run_check

    settings = load_settings(server=server, engine=engine)
    cases: list[CiCase] = []
    contracts, statuses = load_contracts(paths, cases)
    for contract in progress.track(contracts, lambda each: each.id):
        if store:
            from contract_ops.monitor.runner import Runner

            runner = Runner(contract, open_existing_store(store), settings)
            report = runner.run(data, as_of, record=False, object_name=object_name)[-1]
        else:
            report = run_check(contract, settings, data, as_of, object_name)
        if form.value in tuple(OutputFormat):
            _print([report], OutputFormat(form.value), verbose)
        else:
            cases += _cases(contract, report)
        statuses.append(report.status)
    if form.value not in tuple(OutputFormat):
        print(render_github_annotations(cases) if form is CheckFormat.GITHUB else render_junit(cases), end="")
    exit_with_worst(statuses)


def run(
    paths: options.Paths = None,
    data: options.Data = None,
    server: options.ServerOption = None,
    object_name: options.ObjectOption = None,
    as_of: options.AsOf = None,
    store: options.StoreOption = None,
    engine: EngineOption = None,
    form: options.FormatOption = OutputFormat.TABLE,
    verbose: options.Verbose = False,
) -> None:
    """Evaluate contracts, record the results and alert owners. This is the main job, once, without Dagster."""
    from contract_ops.common.settings import load_settings
    from contract_ops.monitor.runner import Runner
    from contract_ops.store.database import Store

    settings = load_settings(store=store, server=server, engine=engine)
    history = Store(settings.store)
    contracts, statuses = load_contracts(paths)
    runners = [Runner(contract, history, settings) for contract in contracts]
    for runner in progress.track(runners, lambda each: each.contract.id):
        reports = runner.run(data, as_of, object_name=object_name)
        _print(reports, form, verbose)
        statuses.append(reports[-1].status)
    if runners:
        runners[-1].deliver_alerts()  # the outbox is shared, so this sends every contract's alerts
    exit_with_worst(statuses)


def _cases(contract: Contract, report: Report) -> Iterator[CiCase]:
    from contract_ops.rules.plan import plan_rules

    lines = {rule.id: rule.line for rule in plan_rules(contract, report.server, drift=True)}
    for result in report.results:
        words = [f"{result.subject}: {result.message}", result.expected and f"Expected: {result.expected}"]
        outcome = "skip" if result.status == "skip" else result.health
        yield CiCase(
            contract.id, result.id, outcome, "\n".join(filter(None, words)), str(contract.path), lines.get(result.id)
        )


def _print(reports: list[Report], form: OutputFormat, verbose: bool) -> None:
    if form is OutputFormat.JSON:
        for report in reports:
            show_json(report.to_dict())
        return
    if older := reports[:-1]:
        outcomes = ", ".join(
            f"{count} {status}" for status, count in Counter(report.status for report in older).items()
        )
        note(
            f"{reports[-1].contract}: also judged {pluralize(len(older), 'earlier window')} ({outcomes}); see 'history'"
        )
    show(render_report(reports[-1], verbose))
