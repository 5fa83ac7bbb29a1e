"""The `gate` command, which compares two versions of contracts and blocks breaking changes."""

from __future__ import annotations

import atexit
import gc
from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.output import exit_with_worst, print_json, print_note, print_view
from contract_ops.common.clock import parse_time
from contract_ops.common.errors import ContractOpsError

if TYPE_CHECKING:
    from contract_ops.contracts.model import Consumer
    from contract_ops.governance.gate.policy import GateResult
    from contract_ops.governance.gate.versions import ObservedConsumerLookup


class GateFormat(StrEnum):
    """The values of `--format` for `gate`, which can also write Markdown and report to CI."""

    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    GITHUB = "github"
    JUNIT = "junit"


class CompatibilityChoice(StrEnum):
    """The values of `--compatibility`."""

    BACKWARD = "backward"
    FORWARD = "forward"
    FULL = "full"
    NONE = "none"


def gate(
    sides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OLD NEW | PATH",
            help="Contract files or folders: the two sides, or with --against the new one. NEW may be a schema, a "
            "folder of SQL migrations, or dbt's manifest.json.",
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
    readers = _load_observed_consumers(store) if store else {}
    results = _evaluate_changes(
        sides or [],
        against,
        compatibility=compatibility.value if compatibility else None,
        object_name=object_name,
        dialect=dialect,
        today=now.date(),
        observed=lambda old: readers.get(old.id, ()),
    )
    if store:
        _record_results(results, store, now)
    _print_results(results, form, now.date())
    exit_with_worst("fail" if result.blocked else "pass" for result in results)


def _load_observed_consumers(store: str) -> dict[str, list[Consumer]]:
    """Return the readers that audits have seen, by contract id."""
    from contract_ops.store import gate_results
    from contract_ops.store.database import Store

    with Store(store).reading() as db:
        return gate_results.load_observed_consumers(db)


def _record_results(results: list[GateResult], store: str, now: datetime) -> None:
    """Add the gate's results to the history."""
    from contract_ops.store import gate_results
    from contract_ops.store.database import Store

    with Store(store).writing() as db:
        for result in results:
            gate_results.add(db, result.to_dict(), now)


def _evaluate_changes(
    sides: list[str],
    git_ref: str | None,
    *,
    compatibility: str | None,
    object_name: str | None,
    dialect: str | None,
    today: date,
    observed: ObservedConsumerLookup,
) -> list[GateResult]:
    """Load the old and the new side, and evaluate the change to each contract.

    The old side is a git ref or a path. The new side is contracts or, after a path, a producer's schema or project.
    """
    from contract_ops.contracts.interop.dbt.detection import is_dbt_artifact
    from contract_ops.contracts.interop.readers import is_schema_source
    from contract_ops.governance.gate import git, references, versions
    from contract_ops.governance.gate.policy import ContractChange

    has_two_sides = git_ref is None and len(sides) == 2
    if any(map(is_dbt_artifact, sides[:1] if has_two_sides else sides)):
        raise ContractOpsError("a dbt manifest is the new side of two, as in 'gate contracts/ target/manifest.json'")
    if git_ref is not None:
        old_and_new = versions.load_from_git(git_ref, [Path(side) for side in sides])
        return versions.evaluate_all(*old_and_new, today, compatibility, observed, git.list_working_files())
    if not has_two_sides:
        raise ContractOpsError("name the two sides, as 'gate OLD NEW', or a git ref, as 'gate --against origin/main'")
    old_side, new_side = sides
    old_contracts = versions.load_from_files([Path(old_side)])
    if is_dbt_artifact(new_side):
        from contract_ops.governance.gate.dbt import evaluate_project

        if object_name or dialect:
            raise ContractOpsError("a dbt manifest names its own tables and dialect; leave out --object and --dialect")
        results, remarks = evaluate_project(old_contracts, Path(new_side), today, compatibility, observed)
        for remark in remarks:
            print_note(remark)
        return results
    if not is_schema_source(new_side):
        new_contracts = versions.load_from_files([Path(new_side)])
        neighbours = references.list_files_beside(old_contracts, new_contracts)
        return versions.evaluate_all(old_contracts, new_contracts, today, compatibility, observed, neighbours)
    if len(old_contracts) != 1:
        raise ContractOpsError(
            f"a schema is compared with one contract, and {old_side} holds {len(old_contracts)}; name its file"
        )
    from contract_ops.contracts.interop.merge import overlay_schema  # most runs of the gate have no schema

    old = old_contracts[0]
    new, remarks = overlay_schema(old, new_side, object_name, dialect)
    for remark in remarks:
        print_note(remark)
    broken = references.find_broken_beside(old, new)
    change = ContractChange(
        old, new, today, compatibility, observed_consumers=observed(old), has_version=False, broken_references=broken
    )
    return [change.evaluate()]


def _print_results(results: list[GateResult], form: GateFormat, today: date) -> None:
    """Print the gate's results. On a terminal the blocked contracts come last, where they stay in view."""
    if form is GateFormat.JSON:
        for result in results:
            print_json(result.to_dict())
        return
    from contract_ops.governance.gate import render
    from contract_ops.reporting import ci

    if form is GateFormat.TABLE:
        for result in sorted(results, key=lambda result: (result.blocked, bool(result.changes))):
            print_view(render.render_terminal(result))
    elif form is GateFormat.MARKDOWN:
        print(render.render_markdown(results, today), end="")
    else:
        cases = [case for result in results for case in render.to_ci_cases(result)]
        print(ci.render_github_annotations(cases) if form is GateFormat.GITHUB else ci.render_junit(cases), end="")
