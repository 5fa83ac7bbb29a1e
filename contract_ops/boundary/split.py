"""Split a batch into two files, or into two frames."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from contract_ops.boundary import writers
from contract_ops.boundary.accepted_rows import accepted_rows
from contract_ops.boundary.batch import Batch, open_batch
from contract_ops.boundary.dead_letters import IS_WAITING_SQL, OWN, DeadLetterTable
from contract_ops.common import progress, sql
from contract_ops.common.atomic_files import atomic_write, lock_for_update
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, pluralize, quote_value
from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract
from contract_ops.model.results import Result
from contract_ops.sources.retry import retry_once_if_changed

_TOLD = ("_violations", "_source", "_position")


class _HeldBack(Exception):
    """Leaves the file of accepted rows as it was."""


@dataclass(frozen=True)
class SplitResult:
    counts: dict[str, int]
    blockers: list[str]
    breaches: list[Result]
    remarks: list[str]
    rejection_rate: Result

    def to_dict(self) -> dict[str, Any]:
        return {**self.counts, "published": not self.blockers}


def split_to_files(
    contract: Contract,
    data: Any,
    object_name: str | None,
    accepted: Path,
    rejected: Path,
    settings: Settings,
    now: datetime,
) -> SplitResult:
    writers.suffix_of(accepted), writers.suffix_of(rejected)
    with progress.step(f"{contract.id}: splitting"), lock_for_update(rejected):
        return retry_once_if_changed(lambda: _publish(contract, data, object_name, accepted, rejected, settings, now))


def _publish(
    contract: Contract, data: Any, only: str | None, accepted: Path, rejected: Path, settings: Settings, now: datetime
) -> SplitResult:
    """The rejects appear first, so that a row is never in neither file while its batch is published."""
    with suppress(_HeldBack), atomic_write(accepted) as good:
        with (
            atomic_write(rejected, private=True) as bad,
            open_batch(contract, data, only, settings, now, files=[good, bad, rejected]) as batch,
        ):
            refuse_overlap(accepted, rejected, *(file.path for file in batch.relation.source.files))
            outcome = SplitResult(
                batch.counts, batch.blockers(), batch.breaches(), _remarks(batch), batch.rejection_rate()
            )
            letters = DeadLetterTable.of(batch, accepted)
            if rejected.is_file() and rejected.stat().st_size:
                earlier = DeadLetterTable.read(batch.connection, rejected)
                earlier.expire(now)
                _refuse_to_lose(earlier, batch, accepted, rejected)
                letters.continue_from(earlier)
                letters.expire(now)
            if not outcome.blockers:
                writers.copy(batch.connection, accepted_rows(batch, writers.is_delimited(accepted)), good, accepted)
            letters.write(bad, rejected)
        if outcome.blockers:
            raise _HeldBack
    return outcome


def _refuse_to_lose(earlier: DeadLetterTable, batch: Batch, accepted: Path, rejected: Path) -> None:
    """Letters go when their batch is split again, or its good rows are replaced too; but not for another batch's."""
    sources = sql.in_list("_source", [label for part in batch.relation.source.parts for label in part.labels])
    others = f"{IS_WAITING_SQL} AND NOT {sources} AND _published <> {sql.literal(str(accepted.resolve()))}"
    ((count, source),) = earlier.query(f"SELECT count(*), min(_source) FROM {earlier.table} WHERE {others}")
    if count:
        raise ContractOpsError(
            f"{rejected} holds {pluralize(int(count), 'dead letter')} of {source}, which would be lost; "
            "give each batch a --rejected file of its own"
        )


def refuse_overlap(*paths: Path) -> None:
    """Of the outputs, which come first, with each other and with the inputs."""
    resolved = [path.resolve() for path in paths]
    for path in resolved[:2]:
        if resolved.count(path) > 1:
            raise ContractOpsError(
                f"{path} would be overwritten; give each output a name of its own, outside the input"
            )


def split(contract: ContractLike, data: Any, *, object: str | None = None) -> tuple[Any, Any]:
    """The accepted rows, typed, and the rejected ones as they came, with `_violations`, `_source` and `_position`.

    Both are the kind of table that `data` is, and pandas frames for a path. Nothing is published, so nothing is held
    back: `maxRejectedPercent` is for the caller to apply.
    """
    import pyarrow as pa

    if data is None:
        raise ContractOpsError("data must be a path, or a pandas, Polars or Arrow table")
    data = data.collect() if hasattr(data, "collect") and not hasattr(data, "iloc") else data
    is_polars, is_pandas = hasattr(data, "to_arrow") and not hasattr(data, "iloc"), hasattr(data, "iloc")
    data = data if is_pandas or is_polars or not hasattr(data, "__arrow_c_stream__") else pa.table(data)
    by_path = isinstance(data, str | os.PathLike | dict)
    accepted, rejected = retry_once_if_changed(
        lambda: _as_arrow(as_contract(contract), data, object, with_values=by_path)
    )
    if by_path:
        return _to_pandas(accepted), _to_pandas(rejected)
    positions = rejected["_position"].to_numpy() - 1
    if is_pandas:
        return _to_pandas(accepted), data.iloc[positions].assign(**{name: rejected[name].to_pylist() for name in _TOLD})
    original = (data.to_arrow() if is_polars else data).take(positions)
    rejected = pa.table([*original.columns, *rejected.columns], [*original.column_names, *_TOLD])
    return (type(data)(accepted), type(data)(rejected)) if is_polars else (accepted, rejected)


def _as_arrow(contract: Contract, data: Any, only: str | None, with_values: bool) -> tuple[Any, Any]:
    with open_batch(contract, data, only, load_settings(), datetime.now(UTC)) as batch:
        accepted = batch.connection.sql(accepted_rows(batch)).to_arrow_table()
        told = "_violations, _source, CAST(_position AS BIGINT) AS _position"
        everything = f"* EXCLUDE ({', '.join(name for name in OWN if name != '_raw')}), {told}"
        query = f"SELECT {everything if with_values else told} FROM {DeadLetterTable.of(batch, None).table}"
        return accepted, batch.connection.sql(query).to_arrow_table()


def _to_pandas(table: Any) -> Any:
    """A whole number stays one beside a null."""
    import pandas as pd
    import pyarrow as pa

    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and pa.types.is_integer(column.type):
            frame[name] = pd.array(column.to_pylist(), dtype="Int64")
    return frame


def _remarks(batch: Batch) -> list[str]:
    members = [name for name in batch.shape.undeclared_columns if name not in batch.relation.undeclared_columns]
    left_out = f"the accepted rows leave out undeclared members: {join_limited(map(quote_value, members))}; declare them to keep them"
    headers = (Counter(column.name for column in part.columns) for part in batch.relation.source.parts)
    twice = dict.fromkeys(quote_value(name) for header in headers for name, count in header.items() if count > 1)
    last = f"the accepted rows have only the last of the columns named {join_limited(twice)}; rename the others to keep them"
    return batch.remarks + [left_out] * bool(members) + [last] * bool(twice)
