"""Judge dead letters again, and release each that now passes, once."""

from __future__ import annotations

import csv
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb

from contract_ops.boundary import reader_settings, writers
from contract_ops.boundary.accepted_rows import accepted_rows
from contract_ops.boundary.batch import Batch, open_batch
from contract_ops.boundary.dead_letters import IS_WAITING_SQL, DeadLetterTable, data_name, digest
from contract_ops.boundary.split import refuse_overlap
from contract_ops.common import sql, tempdirs
from contract_ops.common.atomic_files import atomic_write, lock_for_update
from contract_ops.common.errors import ContractOpsError, SourceError
from contract_ops.common.formatting import quote_value
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import TEMPORAL_TYPES, Contract, ReaderOptions, Table
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb.connection import connect
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.row_level import Violation, rejects_rows
from contract_ops.rules.rule import MeasureKind
from contract_ops.sources.model import normalize_name

_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


def replay(contract: Contract, rejected: Path, accepted: Path, settings: Settings, now: datetime) -> dict[str, int]:
    """The released rows are written under a hidden name, the letters are marked, and only then does the file appear.

    So after a crash either nothing was released, or the next replay finds the marks and finishes the release.
    """
    writers.suffix_of(accepted)
    refuse_overlap(accepted, rejected)
    if not rejected.is_file():
        raise ContractOpsError(f"{rejected} does not exist; name a file that 'split' wrote as --rejected")
    with lock_for_update(rejected), closing(connect(settings.memory_limit)) as connection:
        try:
            letters = DeadLetterTable.read(connection, rejected)
            earlier = _finish_releases(letters)
            letters.expire(now)
            return _release(contract, letters, rejected, accepted, earlier, settings, now)
        except duckdb.Error as error:
            raise tempdirs.as_resource_error(error) or error from None


def _finish_releases(letters: DeadLetterTable) -> list[str]:
    """Returns the files that letters have been released into."""
    marks = [m for (m,) in letters.query(f"SELECT DISTINCT _released FROM {letters.table} WHERE _released IS NOT NULL")]
    for mark in (mark for mark in marks if _pending(mark).exists()):
        if _target(mark).exists():
            raise ContractOpsError(
                f"{_target(mark)} is in the way of rows that an interrupted replay released; "
                "move it away, and replay again"
            )
        _pending(mark).replace(_target(mark))
    return [str(_target(mark)) for mark in marks]


def _release(
    contract: Contract,
    letters: DeadLetterTable,
    rejected: Path,
    accepted: Path,
    earlier: list[str],
    settings: Settings,
    now: datetime,
) -> dict[str, int]:
    heads = letters.query(
        f"SELECT DISTINCT _contract, _object, _published, _reader FROM {letters.table} WHERE {IS_WAITING_SQL}"
    )
    if len({head[:2] for head in heads}) > 1 or (heads and heads[0][0] != contract.id):
        raise ContractOpsError(
            f"{rejected} holds letters of {quote_value(heads[-1][0])}; replay one object's, with its own contract"
        )
    waiting = int(letters.query(f"SELECT count(*) FROM {letters.table} WHERE {IS_WAITING_SQL}")[0][0])
    if not heads:
        return {"rows": 0, "accepted": 0, "rejected": 0}
    table, published = contract.table(heads[0][1]), [head[2] for head in heads if head[2]]
    known = [path for path in dict.fromkeys([*published, *earlier]) if Path(path).is_file()]
    with rejected.open("rb") as unmarked:  # the same again after a crash, so that what it left is replaced
        mark = f"{accepted.resolve()}#{hashlib.file_digest(unmarked, 'sha256').hexdigest()[:8]}"
    declared = DataLocation.for_contract(contract, settings.server).server
    reader = reader_settings.for_replay(declared.reader if declared else ReaderOptions(), heads[0][3])
    with atomic_write(_pending(mark)) as partial, tempdirs.temporary_folder() as folder:
        ids, file = _as_batch(letters, table, folder, _unjudgeable(contract, table, published))
        try:
            with open_batch(
                contract, file, table.name, settings, now, files=[partial], published=known, reader=reader
            ) as batch:
                verdicts = _verdicts(batch, ids)
                if freed := sum(not broken for broken in verdicts.values()):
                    if accepted.exists():
                        raise ContractOpsError(
                            f"{accepted} exists, and its rows would be lost; release into a new file"
                        )
                    query = accepted_rows(batch, writers.is_delimited(accepted))
                    writers.copy(batch.connection, query, partial, accepted)
        except SourceError as error:
            raise SourceError(str(error).replace(str(file), str(rejected))) from None
    if not freed:
        _pending(mark).unlink()
    _mark(letters, verdicts, mark, contract.version)
    try:
        with atomic_write(rejected, private=True) as partial:
            letters.write(partial, rejected)
    except ContractOpsError:
        _pending(mark).unlink(missing_ok=True)  # no letter names it, so nothing else would
        raise
    if freed:
        _pending(mark).replace(accepted)
    return {"rows": waiting, "accepted": freed, "rejected": waiting - freed}


def _unjudgeable(contract: Contract, table: Table, published: Sequence[str]) -> list[str]:
    """The key rules, if the rows that a duplicate repeated are no longer there to compare it with."""
    keyed = [
        rule.id
        for rule in plan_rules(contract)
        if rule.table is table and rule.kind is MeasureKind.KEY and rejects_rows(rule)
    ]
    return [] if published and all(Path(path).is_file() for path in published) else keyed


def _as_batch(letters: DeadLetterTable, table: Table, folder: Path, held_by: list[str]) -> tuple[list[int], Path]:
    """The waiting letters as a file, in the form that they came in, with the row id of each of its records."""
    cells, mended = ", ".join(map(sql.identifier, letters.columns)) or "NULL", f"_digest <> {digest(letters.columns)}"
    held = f"list_has_any(CAST(_violations ->> '$[*].id' AS VARCHAR[]), CAST({sql.array(held_by)} AS VARCHAR[]))"
    malformed = "list_contains(CAST(_violations ->> '$[*].rule' AS VARCHAR[]), 'wellFormed')"
    chosen = f"{IS_WAITING_SQL} AND ({mended} OR NOT {held})"
    rows = letters.query(
        f"SELECT rowid, _raw, {mended}, {malformed}, {cells} FROM {letters.table} WHERE {chosen} ORDER BY rowid"
    )
    names = [data_name(name) for name in letters.columns]
    raws = [row[1] for row in rows]
    if (all(raws) and any(raw.startswith("{") for raw in raws)) or not names:  # a whole CSV row has no raw text
        _refuse_rounding(table, names, (row[4:] for row in rows))
        texts = {normalize_name(field.column) for field in table.fields if field.type in ("string", *TEMPORAL_TYPES)}
        lines = [_record(names, row[4:], texts) if row[2] else _one_line(row[1]) for row in rows]
        (file := folder / "letters.jsonl").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return [int(row[0]) for row in rows], file
    rows = [row for row in rows if (any(row[4:]) if row[2] else not row[3])]  # a ragged line is mended in its cells
    with (file := folder / "letters.csv").open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(
            [names, *([cell or "" for cell in row[4:]] for row in rows)]
        )
    return [int(row[0]) for row in rows], file


def _refuse_rounding(table: Table, names: Sequence[str], rows: Iterable[Sequence[str | None]]) -> None:
    """A record is judged again as JSON, where a fraction is read as a float."""
    numbers = {normalize_name(field.column) for field in table.fields if field.type == "number"}
    for name, cell in (pair for row in rows for pair in zip(names, row, strict=False)):
        if (
            cell
            and normalize_name(name) in numbers
            and _FRACTION.fullmatch(cell)
            and Decimal(str(float(cell))) != Decimal(cell)
        ):
            raise ContractOpsError(
                f"a replay would round a value of {quote_value(name)}; split the batch again instead"
            )


def _one_line(raw: str | None) -> str:
    """What is no object must not make the file look like one JSON document."""
    try:
        return raw.replace("\n", " ").replace("\r", " ") if raw and isinstance(json.loads(raw), dict) else "?"
    except (ValueError, RecursionError):
        return "?"


def _record(names: Sequence[str], cells: Sequence[str | None], texts: set[str]) -> str:
    def value(name: str, cell: str) -> str:
        try:
            json.loads(cell)
        except (ValueError, RecursionError):
            return json.dumps(cell)
        return json.dumps(cell) if normalize_name(name) in texts else cell.replace("\n", " ").replace("\r", " ")

    return (
        "{"
        + ", ".join(f"{json.dumps(n)}: {value(n, cell)}" for n, cell in zip(names, cells, strict=True) if cell)
        + "}"
    )


def _verdicts(batch: Batch, ids: Sequence[int]) -> dict[int, list[Violation]]:
    """A letter is released for want of a fault, so each must be known to have been judged."""
    if batch.rows != len(ids):
        raise ContractOpsError(
            f"{batch.rows:,} of {len(ids):,} letters could be read back, so none was released; split the batch again"
        )
    broken, of_all = batch.broken(), [Violation(r.id, r.field, r.rule, r.message) for r in batch.shape_faults()]
    return {letter: broken.get(number, of_all) for number, letter in enumerate(ids, 1)}


def _mark(letters: DeadLetterTable, verdicts: dict[int, list[Violation]], mark: str, version: str) -> None:
    import pyarrow as pa

    texts = [json.dumps([each.to_dict() for each in broken]) if broken else None for broken in verdicts.values()]
    letters.connection.register(
        "verdicts", pa.table({"letter": pa.array(verdicts, pa.int64()), "broken": pa.array(texts, pa.string())})
    )
    letters.connection.execute(
        f"""UPDATE {letters.table} AS letters SET _violations = coalesce(broken, _violations), _version = ?,
                   _released = CASE WHEN broken IS NULL THEN ? END
            FROM verdicts WHERE letters.rowid = letter""",
        [version, mark],
    )


def _target(mark: str) -> Path:
    return Path(mark.rpartition("#")[0])


def _pending(mark: str) -> Path:
    return _target(mark).with_name(f".{_target(mark).name}.{mark.rpartition('#')[2]}.pending")
