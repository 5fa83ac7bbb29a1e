"""The commands that keep bad rows out of a batch: `split`, `replay` and `dead-letters`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from contract_ops.cli import options
from contract_ops.cli.options import OutputFormat
from contract_ops.cli.output import exit_with_worst, print_json, print_note, print_view
from contract_ops.common.clock import parse_time
from contract_ops.common.formatting import pluralize
from contract_ops.reporting.terminal import new_table, safe_text

Accepted = Annotated[Path, typer.Option("--accepted", metavar="FILE", help="For the good rows: Parquet, CSV or JSON.")]
Rejected = Annotated[Path, typer.Option("--rejected", metavar="FILE", help="The dead letters: Parquet, CSV or JSON.")]
MAX_SHOWN_LETTERS = 20


class _WaitingLetter(NamedTuple):
    """What `dead-letters` may show of a letter, which is none of its values."""

    violations: list[dict[str, Any]]
    source: str
    position: str
    rejected_at: str


def split(
    path: options.OneContract,
    accepted: Accepted,
    rejected: Rejected,
    data: options.Data = None,
    server: options.ServerOption = None,
    object_name: options.ObjectOption = None,
    as_of: options.AsOf = None,
    form: options.FormatOption = OutputFormat.TABLE,
) -> None:
    """Divide a batch into good rows and dead letters."""
    from contract_ops.boundary.split import split_to_files
    from contract_ops.common.settings import load_settings
    from contract_ops.contracts.loader import load

    now = parse_time(as_of, datetime.now(UTC))
    result = split_to_files(load(path), data, object_name, accepted, rejected, load_settings(server=server), now)
    _print_counts(result.to_dict(), form)
    for remark in result.remarks:
        print_note(remark)
    for breach in result.breaches:
        print_note(f"{breach.health}: {breach.subject}: {breach.message}; expected {breach.expected}")
    if result.blockers:
        print_note(f"nothing was published, because {'; and '.join(result.blockers)}")
        print_note(f"the rejects are in {rejected}")
    exit_with_worst(["fail" if result.blockers else "pass", *(breach.health for breach in result.breaches)])


def replay(
    path: options.OneContract,
    rejected: Rejected,
    accepted: Accepted,
    server: options.ServerOption = None,
    as_of: options.AsOf = None,
    form: options.FormatOption = OutputFormat.TABLE,
) -> None:
    """Release the dead letters that now pass. Mend them or the contract first; each is released once."""
    from contract_ops.boundary.replay import replay_letters
    from contract_ops.common.settings import load_settings
    from contract_ops.contracts.loader import load

    contract = load(path)
    settings = load_settings(server=server)
    now = parse_time(as_of, datetime.now(UTC))
    _print_counts(replay_letters(contract, rejected, accepted, settings, now), form)


def dead_letters(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Files that 'split' wrote as --rejected.")],
    rule: Annotated[
        str | None, typer.Option("--rule", metavar="RULE", help="List the letters of this rule, by its id or its name.")
    ] = None,
    expire: Annotated[
        bool, typer.Option("--expire", help="First blank the values of those past their retention.")
    ] = False,
    as_of: options.AsOf = None,
    form: options.FormatOption = OutputFormat.TABLE,
) -> None:
    """Count the waiting dead letters by rule, or list one rule's. No values are shown."""
    letters = (letter for file in files for letter in _read_waiting_letters(file, expire, as_of))
    records = _list_for_rule(letters, rule) if rule else _count_by_rule(letters)
    if form is OutputFormat.JSON:
        for record in records:
            print_json(record)
    elif not records:
        print_note(f"no dead letter is waiting for {rule}" if rule else "no dead letter is waiting")
    elif rule and len(records) > MAX_SHOWN_LETTERS:
        _print_table(records[:MAX_SHOWN_LETTERS])
        print_note(f"and {len(records) - MAX_SHOWN_LETTERS:,} more; --format json lists them all")
    else:
        _print_table(records)


def _read_waiting_letters(file: Path, expire: bool, as_of: str | None) -> Iterable[_WaitingLetter]:
    """Return a file's waiting letters. With `expire`, first rewrite it without the values that are past retention."""
    from contract_ops.boundary.dead_letters import IS_WAITING_SQL, DeadLetterTable
    from contract_ops.common.atomic_files import atomic_write, lock_for_update
    from contract_ops.common.settings import load_settings
    from contract_ops.engines.duckdb.connection import connect
    from contract_ops.sources.context import SourceContext

    settings = load_settings()
    lock = lock_for_update(file) if expire else nullcontext()
    with lock, SourceContext(connect(settings.memory_limit), settings.source_timeout) as context:
        letters = DeadLetterTable.read(context, file)
        if expire and (expired := letters.expire(parse_time(as_of, datetime.now(UTC)))):
            with atomic_write(file, private=True) as partial:
                letters.write(partial, file)
            print_note(f"{file}: {pluralize(expired, 'letter')} expired")
        rows = letters.query(
            f"SELECT _violations, _source, _position, _rejected_at FROM {letters.table} WHERE {IS_WAITING_SQL}"
        )
    return (_WaitingLetter(json.loads(violations), *others) for violations, *others in rows)


def _count_by_rule(letters: Iterable[_WaitingLetter]) -> list[dict[str, Any]]:
    """Return a record for each rule and message with its number of letters, the most frequent first."""
    counts = Counter((violation["id"], violation["message"]) for letter in letters for violation in letter.violations)
    return [{"id": rule_id, "letters": count, "message": message} for (rule_id, message), count in counts.most_common()]


def _list_for_rule(letters: Iterable[_WaitingLetter], rule: str) -> list[dict[str, Any]]:
    """Return a record for each letter that broke the rule with this id or name."""
    return [
        {
            "source": letter.source,
            "position": int(letter.position),
            "rejected_at": letter.rejected_at,
            "violations": letter.violations,
        }
        for letter in letters
        if any(rule in (violation["id"], violation["rule"]) for violation in letter.violations)
    ]


def _print_table(records: list[dict[str, Any]]) -> None:
    """Print records as a table, with their keys as its headings."""
    table = new_table(*(key.replace("_", " ").capitalize() for key in records[0]))
    for record in records:
        table.add_row(*(safe_text(_format_cell(value)) for value in record.values()))
    print_view(table)


def _format_cell(value: object) -> str:
    """Return a record's value as text. A list of violations is shown by their ids."""
    if isinstance(value, list):
        return ", ".join(violation["id"] for violation in value)
    return str(value)


def _print_counts(counts: dict[str, int], form: OutputFormat) -> None:
    """Print how many rows were accepted and rejected."""
    if form is OutputFormat.JSON:
        print_json(counts)
    else:
        print(f"{pluralize(counts['rows'], 'row')}: {counts['accepted']:,} accepted, {counts['rejected']:,} rejected")
