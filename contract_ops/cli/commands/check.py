"""`check` and `run`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.inputs import existing_store, loaded
from contract_ops.cli.options import Format, finish, note, show, show_json
from contract_ops.common import progress
from contract_ops.common.formatting import counted
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Report
from contract_ops.reporting.ci import Case, github, junit
from contract_ops.reporting.terminal import report_view

Baseline = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH_OR_URL", help="Also judge drift against this history, without changing it."),
]


class Engine(StrEnum):
    DUCKDB = "duckdb"
    SPARK = "spark"


EngineOption = Annotated[
    Engine | None, typer.Option("--engine", help="Measure here, or on a Spark cluster.", show_default="the contract's")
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
    from contract_ops.monitor.evaluation import checked

    settings = load_settings(server=server, engine=engine)
    cases: list[Case] = []
    contracts, statuses = loaded(paths, cases)
    for contract in progress.through(contracts, lambda each: each.id):
        if store:
            from contract_ops.monitor.runner import Runner

            runner = Runner(contract, existing_store(store), settings)
            report = runner.run(data, as_of, record=False, only=object_name)[-1]
        else:
            report = checked(contract, settings, data, as_of, object_name)
        if form.value in tuple(Format):
            _print([report], Format(form.value), verbose)
        else:
            cases += _cases(contract, report)
        statuses.append(report.status)
    if form.value not in tuple(Format):
        print(github(cases) if form is CheckFormat.GITHUB else junit(cases), end="")
    finish(statuses)


def run(
    paths: options.Paths = None,
    data: options.Data = None,
    server: options.ServerOption = None,
    object_name: options.ObjectOption = None,
    as_of: options.AsOf = None,
    store: options.StoreOption = None,
    engine: EngineOption = None,
    form: options.FormatOption = Format.TABLE,
    verbose: options.Verbose = False,
) -> None:
    """Evaluate contracts, record the results and alert owners. This is the main job, once, without Dagster."""
    from contract_ops.common.settings import load_settings
    from contract_ops.monitor.runner import Runner
    from contract_ops.store.database import Store

    settings = load_settings(store=store, server=server, engine=engine)
    history = Store(settings.store)
    contracts, statuses = loaded(paths)
    runners = [Runner(contract, history, settings) for contract in contracts]
    for runner in progress.through(runners, lambda each: each.contract.id):
        reports = runner.run(data, as_of, only=object_name)
        _print(reports, form, verbose)
        statuses.append(reports[-1].status)
    if runners:
        runners[-1].deliver()  # the outbox is shared, so this sends every contract's alerts
    finish(statuses)


def _cases(contract: Contract, report: Report) -> Iterator[Case]:
    from contract_ops.rules.plan import plan

    lines = {rule.id: rule.line for rule in plan(contract, report.server, drift=True)}
    for result in report.results:
        words = [f"{result.subject}: {result.message}", result.expected and f"Expected: {result.expected}"]
        outcome = "skip" if result.status == "skip" else result.health
        yield Case(
            contract.id, result.id, outcome, "\n".join(filter(None, words)), str(contract.path), lines.get(result.id)
        )


def _print(reports: list[Report], form: Format, verbose: bool) -> None:
    if form is Format.JSON:
        for report in reports:
            show_json(report.to_dict())
        return
    if older := reports[:-1]:
        outcomes = ", ".join(
            f"{count} {status}" for status, count in Counter(report.status for report in older).items()
        )
        note(f"{reports[-1].contract}: also judged {counted(len(older), 'earlier window')} ({outcomes}); see 'history'")
    show(report_view(reports[-1], verbose))
