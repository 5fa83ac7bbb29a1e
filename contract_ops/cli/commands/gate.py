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
from contract_ops.cli.options import finish, note, show, show_json
from contract_ops.common.clock import as_time
from contract_ops.common.errors import ContractOpsError

if TYPE_CHECKING:
    from contract_ops.contracts.model import Consumer
    from contract_ops.governance.gate.policy import Verdict
    from contract_ops.governance.gate.versions import Observed


class GateFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    GITHUB = "github"
    JUNIT = "junit"


class Mode(StrEnum):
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
        Mode | None, typer.Option("--compatibility", help="Overrides the contracts' policy.")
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
    now = as_time(as_of, datetime.now(UTC))
    readers: dict[str, list[Consumer]] = {}
    if store:
        from contract_ops.store import gate_results
        from contract_ops.store.database import Store

        with Store(store).reading() as db:
            readers = gate_results.observed(db)
    mode = compatibility and compatibility.value
    verdicts = _judged(
        sides or [], against, mode, (object_name, dialect), now.date(), lambda old: readers.get(old.id, ())
    )
    if store:
        with Store(store).writing() as db:
            for verdict in verdicts:
                gate_results.record(db, verdict.to_dict(), now)
    _print(verdicts, form, now.date())
    finish("fail" if verdict.blocked else "pass" for verdict in verdicts)


def _judged(
    given: list[str],
    against: str | None,
    mode: str | None,
    reading: tuple[str | None, str | None],
    today: date,
    observed: Observed,
) -> list[Verdict]:
    from contract_ops.contracts.interop.readers import is_schema
    from contract_ops.governance.gate import versions
    from contract_ops.governance.gate.policy import Proposal

    if against is not None:
        return versions.judge_all(*versions.from_git(against, [Path(each) for each in given]), today, mode, observed)
    if len(given) != 2:
        raise ContractOpsError("name the two sides, as 'gate OLD NEW', or a git ref, as 'gate --against origin/main'")
    old = versions.from_files([Path(given[0])])
    if not is_schema(given[1]):
        return versions.judge_all(old, versions.from_files([Path(given[1])]), today, mode, observed)
    if len(old) != 1:
        raise ContractOpsError(
            f"a schema is compared with one contract, and {given[0]} holds {len(old)}; name its file"
        )
    from contract_ops.contracts.interop.merge import overlay  # most runs of the gate have no schema

    new, remarks = overlay(old[0], given[1], *reading)
    for remark in remarks:
        note(remark)
    return [Proposal(old[0], new, today, mode, observed=observed(old[0]), has_version=False).judge()]


def _print(verdicts: list[Verdict], form: GateFormat, today: date) -> None:
    if form is GateFormat.JSON:
        for verdict in verdicts:
            show_json(verdict.to_dict())
        return
    from contract_ops.governance.gate import render
    from contract_ops.reporting import ci

    if form is GateFormat.TABLE:
        for verdict in sorted(verdicts, key=lambda each: (each.blocked, bool(each.findings))):
            show(render.terminal_view(verdict))
    elif form is GateFormat.MARKDOWN:
        print(render.markdown_view(verdicts, today), end="")
    else:
        cases = [case for verdict in verdicts for case in render.cases(verdict)]
        print(ci.github(cases) if form is GateFormat.GITHUB else ci.junit(cases), end="")
