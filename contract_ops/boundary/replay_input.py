"""Turn waiting dead letters back into a data file, so that `replay` can evaluate them like any other batch.

Letters that came with types of their own become JSON Lines. Those that came as text become tab-separated text.
"""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from contract_ops.boundary.dead_letters import IS_WAITING_SQL, DeadLetterTable, digest_sql, original_column_name
from contract_ops.common import sql
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import TEMPORAL_TYPES, Table
from contract_ops.sources.model import normalize_name

_READ_AS_FLOAT = re.compile(r"-?[0-9]+\.[0-9]+(?:[eE][+-]?[0-9]{1,4})?|-?[0-9]{39,}")
# Stands in for a record that is no JSON object. It stays malformed, and cannot make the file look like one document.
_MALFORMED_LINE = "?"


class ReplayInput(NamedTuple):
    """A data file that was made from dead letters."""

    file: Path
    row_ids: list[int]  # in the `DeadLetterTable`, of each record of the file


class _Letter(NamedTuple):
    """A waiting dead letter."""

    row_id: int
    raw: str | None
    is_edited: bool  # someone has changed its cells since it was rejected
    is_malformed: bool
    cells: Sequence[str | None]


def write_replay_input(letters: DeadLetterTable, table: Table, folder: Path, held_rule_ids: list[str]) -> ReplayInput:
    """Write the waiting letters to a file in `folder`, in the form in which they came.

    A letter that broke one of `held_rule_ids` is left out, unless it has been edited.
    """
    waiting = _read_waiting(letters, held_rule_ids)
    names = [original_column_name(name) for name in letters.data_columns]
    if _came_as_json(waiting) or not names:
        return _write_json_lines(waiting, names, table, folder / "letters.jsonl")
    return _write_delimited(waiting, names, folder / "letters.csv")


def _read_waiting(letters: DeadLetterTable, held_rule_ids: list[str]) -> list[_Letter]:
    """Return the waiting letters in their order, without the unedited ones that broke one of `held_rule_ids`."""
    cells = ", ".join(map(sql.identifier, letters.data_columns)) or "NULL"
    is_edited = f"_digest <> {digest_sql(letters.data_columns)}"
    broken_rule_ids = "CAST(_violations ->> '$[*].id' AS VARCHAR[])"
    is_held = f"list_has_any({broken_rule_ids}, CAST({sql.array(held_rule_ids)} AS VARCHAR[]))"
    is_malformed = "list_contains(CAST(_violations ->> '$[*].rule' AS VARCHAR[]), 'wellFormed')"
    rows = letters.query(
        f"""SELECT rowid, _raw, {is_edited}, {is_malformed}, {cells} FROM {letters.table}
            WHERE {IS_WAITING_SQL} AND ({is_edited} OR NOT {is_held}) ORDER BY rowid"""
    )
    return [_Letter(int(row[0]), row[1], bool(row[2]), bool(row[3]), row[4:]) for row in rows]


def _came_as_json(letters: Sequence[_Letter]) -> bool:
    """Return whether every letter has its raw text, which a well-formed CSV row lacks, and some are JSON objects."""
    raw_texts = [letter.raw or "" for letter in letters]
    return all(raw_texts) and any(raw.startswith("{") for raw in raw_texts)


def _write_json_lines(letters: Sequence[_Letter], names: Sequence[str], table: Table, file: Path) -> ReplayInput:
    """Write a line of JSON for each letter: from its cells if it was edited, and otherwise from its raw text."""
    _check_no_rounding(letters, names, table)
    text_columns = {normalize_name(field.column) for field in table.fields if field.type in ("string", *TEMPORAL_TYPES)}
    lines = [
        _json_from_cells(names, letter.cells, text_columns) if letter.is_edited else _json_from_raw(letter.raw)
        for letter in letters
    ]
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return ReplayInput(file, [letter.row_id for letter in letters])


def _write_delimited(letters: Sequence[_Letter], names: Sequence[str], file: Path) -> ReplayInput:
    """Write the letters' cells as tab-separated text. A malformed line is left out until its cells are filled in."""
    written = [letter for letter in letters if (any(letter.cells) if letter.is_edited else not letter.is_malformed)]
    with file.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL)
        writer.writerow(names)
        writer.writerows([cell or "" for cell in letter.cells] for letter in written)
    return ReplayInput(file, [letter.row_id for letter in written])


def _check_no_rounding(letters: Sequence[_Letter], names: Sequence[str], table: Table) -> None:
    """Raise if a number would lose digits, as a fraction in JSON is read as a float."""
    number_columns = {normalize_name(field.column) for field in table.fields if field.type == "number"}
    for letter in letters:
        for name, cell in zip(names, letter.cells, strict=False):
            if cell and normalize_name(name) in number_columns and _is_rounded_by_float(cell):
                raise ContractOpsError(
                    f"a replay would round a value of {quote_value(name)}; split the batch again instead"
                )


def _is_rounded_by_float(text: str) -> bool:
    """Return whether the text is a fraction or a very long integer, with more digits than a float keeps."""
    return bool(_READ_AS_FLOAT.fullmatch(text)) and Decimal(str(float(text))) != Decimal(text)


def _json_from_raw(raw: str | None) -> str:
    """Return a record's raw text on one line, or a malformed line if the text is no JSON object."""
    try:
        return _on_one_line(raw) if raw and isinstance(json.loads(raw), dict) else _MALFORMED_LINE
    except (ValueError, RecursionError):
        return _MALFORMED_LINE


def _json_from_cells(names: Sequence[str], cells: Sequence[str | None], text_columns: set[str]) -> str:
    """Return a JSON object of the cells that are not empty.

    A cell that is valid JSON is taken as JSON, unless the contract declares its column to be text or a time.
    """
    members = []
    for name, cell in zip(names, cells, strict=True):
        if cell:
            is_text = normalize_name(name) in text_columns or not _is_json(cell)
            value = json.dumps(cell) if is_text else _on_one_line(cell)
            members.append(f"{json.dumps(name)}: {value}")
    return "{" + ", ".join(members) + "}"


def _is_json(text: str) -> bool:
    """Return whether the text is a JSON value."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _on_one_line(json_text: str) -> str:
    """Replace the line breaks of valid JSON, which can only lie between its tokens, by spaces."""
    return json_text.replace("\n", " ").replace("\r", " ")
