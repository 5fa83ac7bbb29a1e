"""`split`, `replay` and `dead-letters`."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import OutputFormat, exit_with_worst, note, show, show_json
from contract_ops.common.clock import parse_time
from contract_ops.common.formatting import pluralize
from contract_ops.reporting.terminal import new_table, safe_text

Accepted = Annotated[Path, typer.Option("--accepted", metavar="FILE", help="For the good rows: Parquet, CSV or JSON.")]
Rejected = Annotated[Path, typer.Option("--rejected", metavar="FILE", help="The dead letters: Parquet, CSV or JSON.")]
SHOWN_LETTERS = 20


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
    outcome = split_to_files(load(path), data, object_name, accepted, rejected, load_settings(server=server), now)
    _print(outcome.to_dict(), form)
    for line in (
        *outcome.remarks,
        *(f"{r.health}: {r.subject}: {r.message}; expected {r.expected}" for r in outcome.breaches),
    ):
        note(line)
    if outcome.blockers:
        note(f"nothing was published, because {'; and '.join(outcome.blockers)}. The rejects are in {rejected}")
    exit_with_worst(["fail" if outcome.blockers else "pass", *(result.health for result in outcome.breaches)])


def replay(
    path: options.OneContract,
    rejected: Rejected,
    accepted: Accepted,
    server: options.ServerOption = None,
    as_of: options.AsOf = None,
    form: options.FormatOption = OutputFormat.TABLE,
) -> None:
    """Release the dead letters that now pass. Mend them or the contract first; each is released once."""
    from contract_ops.boundary import replay as replaying
    from contract_ops.common.settings import load_settings
    from contract_ops.contracts.loader import load

    _print(
        replaying.replay(
            load(path), rejected, accepted, load_settings(server=server), parse_time(as_of, datetime.now(UTC))
        ),
        form,
    )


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
    from contract_ops.boundary.dead_letters import IS_WAITING_SQL, DeadLetterTable
    from contract_ops.common.atomic_files import atomic_write, lock_for_update
    from contract_ops.engines.duckdb.connection import connect

    counts: Counter[tuple[str, str]] = Counter()
    found = []
    for file in files:
        with lock_for_update(file) if expire else nullcontext(), closing(connect()) as connection:
            letters = DeadLetterTable.read(connection, file)
            if expire and (expired := letters.expire(parse_time(as_of, datetime.now(UTC)))):
                with atomic_write(file, private=True) as partial:
                    letters.write(partial, file)
                note(f"{file}: {pluralize(expired, 'letter')} expired")
            query = f"SELECT _violations, _source, _position, _rejected_at FROM {letters.table} WHERE {IS_WAITING_SQL}"
            for text, source, position, at in letters.query(query):
                broken = json.loads(text)
                counts.update((each["id"], each["message"]) for each in broken if not rule)
                if rule and any(rule in (each["id"], each["rule"]) for each in broken):
                    found.append({"source": source, "position": int(position), "rejected_at": at, "violations": broken})
    records = (
        found
        if rule
        else [{"id": name, "letters": count, "message": words} for (name, words), count in counts.most_common()]
    )
    if form is OutputFormat.JSON:
        for record in records:
            show_json(record)
    elif records:
        view = new_table(*(key.replace("_", " ").capitalize() for key in records[0]))
        for record in records[:SHOWN_LETTERS] if rule else records:
            view.add_row(
                *(safe_text(", ".join(e["id"] for e in v) if isinstance(v, list) else str(v)) for v in record.values())
            )
        show(view)
        if len(found) > SHOWN_LETTERS:
            note(f"and {len(found) - SHOWN_LETTERS:,} more; --format json lists them all")
    else:
        note("no dead letter is waiting" + f" for {rule}" * bool(rule))


def _print(counts: dict[str, int], form: OutputFormat) -> None:
    if form is OutputFormat.JSON:
        show_json(counts)
    else:
        print(f"{pluralize(counts['rows'], 'row')}: {counts['accepted']:,} accepted, {counts['rejected']:,} rejected")
