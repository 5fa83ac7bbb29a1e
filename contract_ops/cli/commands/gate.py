"""`gate`."""

from __future__ import annotations

import atexit
import gc
from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import exit_with_worst, note, show, show_json
from contract_ops.common.clock import parse_time
from contract_ops.common.errors import ContractOpsError

if TYPE_CHECKING:
    from contract_ops.contracts.model import Consumer
    from contract_ops.governance.gate.policy import GateResult
    from contract_ops.governance.gate.versions import ObservedConsumerLookup


class GateFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    GITHUB = "github"
    JUNIT = "junit"


class CompatibilityChoice(StrEnum):
    BACKWARD = "backward"
    FORWARD = "forward"
    FULL = "full"
    NONE = "none"


def gate(
    sides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OLD NEW | PATH",
            help="Contract files or folders: the two sides, or with --against the new one. NEW may be a schema.",
        ),
    ] = None,
    against: Annotated[
        str | None, typer.Option("--against", metavar="GIT_REF", help="Take the old side from git.")
    ] = None,
    compatibility: Annotated[
        CompatibilityChoice | None, typer.Option("--compatibility", help="Overrides the contracts' policy.")
    ] = None,
    object_name: Annotated[
        str | None, typer.Option("--object", metavar="NAME", help="The object that a schema describes.")
    ] = None,
    dialect: options.Dialect = None,
    as_of: options.AsOf = None,
    store: Annotated[
        str | None,
        typer.Option(
            "--store",
            metavar="PATH_OR_URL",
            help="Record the verdicts in this history, and count the readers that audits saw.",
        ),
    ] = None,
    form: Annotated[GateFormat, options.FORMAT] = GateFormat.TABLE,
) -> None:
    """Stop a change that would break a consumer. It says whom the change would break."""
    atexit.register(gc.freeze)  # collecting every module on the way out would be a tenth of the run
    now = parse_time(as_of, datetime.now(UTC))
    readers: dict[str, list[Consumer]] = {}
    if store:
        from contract_ops.store import gate_results
        from contract_ops.store.database import Store

        with Store(store).reading() as db:
            readers = gate_results.load_observed_consumers(db)
    mode = compatibility and compatibility.value
    verdicts = _judged(
        sides or [], against, mode, (object_name, dialect), now.date(), lambda old: readers.get(old.id, ())
    )
    if store:
        with Store(store).writing() as db:
            for verdict in verdicts:
                gate_results.add(db, verdict.to_dict(), now)
    _print(verdicts, form, now.date())
    exit_with_worst("fail" if verdict.blocked else "pass" for verdict in verdicts)


def _judged(
    given: list[str],
    against: str | None,
    mode: str | None,
    reading: tuple[str | None, str | None],
    today: date,
    observed: ObservedConsumerLookup,
) -> list[GateResult]:
    from contract_ops.contracts.interop.readers import is_schema_source
    from contract_ops.governance.gate import versions
    from contract_ops.governance.gate.policy import ContractChange

    if against is not None:
        return versions.evaluate_all(
            *versions.load_from_git(against, [Path(each) for each in given]), today, mode, observed
        )
    if len(given) != 2:
        raise ContractOpsError("name the two sides, as 'gate OLD NEW', or a git ref, as 'gate --against origin/main'")
    old = versions.load_from_files([Path(given[0])])
    if not is_schema_source(given[1]):
        return versions.evaluate_all(old, versions.load_from_files([Path(given[1])]), today, mode, observed)
    if len(old) != 1:
        raise ContractOpsError(
            f"a schema is compared with one contract, and {given[0]} holds {len(old)}; name its file"
        )
    from contract_ops.contracts.interop.merge import overlay_schema  # most runs of the gate have no schema

    new, remarks = overlay_schema(old[0], given[1], *reading)
    for remark in remarks:
        note(remark)
    return [ContractChange(old[0], new, today, mode, observed_consumers=observed(old[0]), has_version=False).evaluate()]


def _print(verdicts: list[GateResult], form: GateFormat, today: date) -> None:
    if form is GateFormat.JSON:
        for verdict in verdicts:
            show_json(verdict.to_dict())
        return
    from contract_ops.governance.gate import render
    from contract_ops.reporting import ci

    if form is GateFormat.TABLE:
        for verdict in sorted(verdicts, key=lambda each: (each.blocked, bool(each.changes))):
            show(render.render_terminal(verdict))
    elif form is GateFormat.MARKDOWN:
        print(render.render_markdown(verdicts, today), end="")
    else:
        cases = [case for verdict in verdicts for case in render.to_ci_cases(verdict)]
        print(ci.render_github_annotations(cases) if form is GateFormat.GITHUB else ci.render_junit(cases), end="")
