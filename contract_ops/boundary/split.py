"""Split a batch into accepted rows and dead letters.

`split_to_files` writes two files, for the `split` command and for Dagster. `split` is the public function, which
returns two tables and writes nothing.
"""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from contract_ops.boundary import writers
from contract_ops.boundary.accepted_rows import read_accepted_rows, unconverted_columns, write_accepted_rows
from contract_ops.boundary.batch import Batch, open_batch
from contract_ops.boundary.dead_letters import IS_WAITING_SQL, METADATA_COLUMNS, DeadLetterTable
from contract_ops.common import progress, sql
from contract_ops.common.atomic_files import atomic_write, lock_for_update
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, pluralize, quote_value
from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Result
from contract_ops.sources.retry import retry_once_if_changed


class _PublishingBlockedError(Exception):
    """Ends the atomic write of the accepted rows, so that their file stays as it was."""


@dataclass(frozen=True)
class SplitResult:
    """What `split_to_files` found in a batch."""

    counts: dict[str, int]  # of rows, accepted and rejected
    blockers: list[str]  # the reasons why the accepted rows were not published, if any
    breaches: list[Result]  # failures of the rules that reject no row
    remarks: list[str]
    rejection_rate: Result

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that the `split` command prints."""
        return {**self.counts, "published": not self.blockers}


def split(contract: ContractLike, data: Any, *, object: str | None = None) -> tuple[Any, Any]:
    """Split data into the rows that a contract accepts and those that it rejects, and return the two tables.

    The accepted rows are typed. The rejected ones are as they came, with `_violations`, `_source` and `_position`.
    Both are the kind of table that `data` is, and pandas frames for a path. Nothing is published, so nothing is held
    back: `maxRejectedPercent` is for the caller to apply, and rows that lack a declared column are rejected.
    """
    from contract_ops.boundary import frames  # imports Arrow, which is slow

    if data is None:
        raise ContractOpsError("data must be a path, or a pandas, Polars or Arrow table")
    data = _materialize(data)
    is_path = isinstance(data, str | os.PathLike | dict)
    accepted, letters, kept = retry_once_if_changed(
        lambda: _split_to_arrow(as_contract(contract), data, object, with_values=is_path)
    )
    if is_path:
        return frames.to_pandas(accepted), frames.to_pandas(letters)
    if _is_pandas(data):
        return frames.divide_pandas(data, accepted, letters, kept)
    if _is_polars(data):
        good, bad = frames.divide_arrow(data.to_arrow(), accepted, letters, kept)
        return type(data)(good), type(data)(bad)
    return frames.divide_arrow(data, accepted, letters, kept)


def split_to_files(
    contract: Contract,
    data: Any,
    object_name: str | None,
    accepted: Path,
    rejected: Path,
    settings: Settings,
    now: datetime,
) -> SplitResult:
    """Write a batch's accepted rows to one file and its dead letters to another, each whole or not at all.

    With no `data`, the object is read from the contract's server. If the result has blockers, only the dead letters are
    written. They are always put in place first, so that no row is in neither file while its batch is published.
    """
    writers.check_format(accepted)
    writers.check_format(rejected)
    with progress.step(f"{contract.id}: splitting"), lock_for_update(rejected):
        return retry_once_if_changed(
            lambda: _write_files(contract, data, object_name, accepted, rejected, settings, now)
        )


def _write_files(
    contract: Contract,
    data: Any,
    object_name: str | None,
    accepted: Path,
    rejected: Path,
    settings: Settings,
    now: datetime,
) -> SplitResult:
    """Make one attempt at `split_to_files`."""
    with suppress(_PublishingBlockedError), atomic_write(accepted) as partial_accepted:
        with (
            atomic_write(rejected, private=True) as partial_rejected,
            open_batch(
                contract, data, object_name, settings, now, files=[partial_accepted, partial_rejected, rejected]
            ) as batch,
        ):
            writers.check_no_overlap(accepted, rejected, *(file.path for file in batch.relation.source.files))
            result = SplitResult(
                counts=batch.counts,
                blockers=batch.blockers(),
                breaches=batch.breaches(),
                remarks=[*batch.remarks, *_dropped_column_remarks(batch)],
                rejection_rate=batch.rejection_rate,
            )
            letters = _build_letters(batch, accepted, rejected)
            if not result.blockers:
                write_accepted_rows(batch, partial_accepted, accepted)
            letters.write(partial_rejected, rejected)
        if result.blockers:
            raise _PublishingBlockedError
    return result


def _build_letters(batch: Batch, accepted: Path, rejected: Path) -> DeadLetterTable:
    """Build the batch's dead letters, keeping what the file that they replace knows about the same rows."""
    letters = DeadLetterTable.from_batch(batch, accepted)
    if rejected.is_file() and rejected.stat().st_size:
        earlier = DeadLetterTable.read(batch.relation.source.context, rejected)
        earlier.expire(batch.now)
        _check_no_letters_lost(earlier, batch, accepted, rejected)
        letters.carry_over(earlier)
        letters.expire(batch.now)
    return letters


def _check_no_letters_lost(earlier: DeadLetterTable, batch: Batch, accepted: Path, rejected: Path) -> None:
    """Raise if writing `rejected` would overwrite another batch's waiting dead letters.

    Letters may be replaced when their own batch is split again, or when its accepted rows are replaced too.
    """
    is_same_source = sql.in_list("_source", [label for part in batch.relation.source.parts for label in part.labels])
    is_lost = f"{IS_WAITING_SQL} AND NOT {is_same_source} AND _published <> {sql.literal(str(accepted.resolve()))}"
    ((count, source),) = earlier.query(f"SELECT count(*), min(_source) FROM {earlier.table} WHERE {is_lost}")
    if count:
        raise ContractOpsError(
            f"{rejected} holds {pluralize(int(count), 'dead letter')} of {source}, which would be lost; "
            "give each batch a --rejected file of its own"
        )


def _dropped_column_remarks(batch: Batch) -> list[str]:
    """Return remarks on the data that the accepted rows leave out: undeclared members, and columns of one name."""
    remarks = []
    whole = [column.field.path for column in unconverted_columns(batch).values() if column.field]
    inside_whole = tuple(path + separator for path in whole for separator in ".[{")
    undeclared = [name for name in batch.schema.undeclared_columns if not name.startswith(inside_whole)]
    if members := [name for name in undeclared if name not in batch.relation.undeclared_columns]:
        names = join_limited(quote_value(batch.schema.shown_name(name)) for name in members)
        remarks.append(f"the accepted rows leave out undeclared members: {names}; declare them to keep them")
    if repeated := _repeated_column_names(batch):
        names = join_limited(dict.fromkeys(quote_value(batch.schema.shown_name(name)) for name in repeated))
        remarks.append(
            f"the accepted rows have only the last of the columns named {names}; rename the others to keep them"
        )
    return remarks


def _repeated_column_names(batch: Batch) -> list[str]:
    """Return the names that a file of the batch gives to more than one column."""
    headers = [Counter(column.name for column in part.columns) for part in batch.relation.source.parts]
    return [name for header in headers for name, count in header.items() if count > 1]


def _is_pandas(data: Any) -> bool:
    """Return whether the data is a pandas frame, without importing pandas."""
    return hasattr(data, "iloc")


def _is_polars(data: Any) -> bool:
    """Return whether the data is a Polars frame. pandas is ruled out, as its columns are attributes too."""
    return hasattr(data, "to_arrow") and not _is_pandas(data)


def _materialize(data: Any) -> Any:
    """Read a lazy frame or an Arrow stream into memory, so that its rejected rows can be taken from it later."""
    import pyarrow as pa

    if hasattr(data, "collect") and not _is_pandas(data):
        data = data.collect()
    if hasattr(data, "__arrow_c_stream__") and not (_is_pandas(data) or _is_polars(data)):
        return pa.table(data)
    return data


def _split_to_arrow(
    contract: Contract, data: Any, object_name: str | None, with_values: bool
) -> tuple[Any, Any, dict[str, int]]:
    """Return the accepted rows and the dead letters as Arrow tables, and a data frame's `frames.KeptColumns`.

    The letters have `_violations`, `_source` and `_position`. `with_values` puts their values and `_raw` before those.
    """
    select_list = "_violations, _source, CAST(_position AS BIGINT) AS _position"
    if with_values:
        excluded = ", ".join(name for name in METADATA_COLUMNS if name != "_raw")
        select_list = f"* EXCLUDE ({excluded}), {select_list}"
    with open_batch(contract, data, object_name, load_settings(), datetime.now(UTC), reject_unchecked=True) as batch:
        accepted = read_accepted_rows(batch)
        width = len(batch.relation.source.parts[0].columns)
        unconverted = {} if with_values else unconverted_columns(batch)
        kept = {name: column.positions[0] - width for name, column in unconverted.items()}
        letters = DeadLetterTable.from_batch(batch, None)
        return accepted, batch.connection.sql(f"SELECT {select_list} FROM {letters.table}").to_arrow_table(), kept
