"""Copy objects to a private folder, so that they are read exactly as local files are.

Of a Parquet file only the bytes that are wanted are copied, each to its own place in a sparse file.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from contract_ops.contracts.model import Table
from contract_ops.sources.files.partition_pruning import early_partition_times
from contract_ops.sources.model import Bucket, Selection, Source, SourceFile
from contract_ops.sources.resources import holdings_of
from contract_ops.sources.s3.client import MAX_CONNECTIONS, S3Client
from contract_ops.sources.s3.footers import ByteRange, ParquetFooter, read_footer

T = TypeVar("T")

TAIL_BYTES = 64 * 1024  # bytes; holds most footers, and so saves a request

_PIECE = 64 * 1024 * 1024  # the most that one request fetches, and so that a retry fetches again
_NAME_KEPT = 100  # characters, from the end: readers go by the extension


def fetch_files(source: Source, table: Table, bucket: Bucket, listed: list[SourceFile]) -> list[SourceFile]:
    folder = holdings_of(source.connection).new_folder()
    names = (re.sub(r"[^\w.-]", "_", file.path.name, flags=re.ASCII)[-_NAME_KEPT:] for file in listed)
    files = [
        replace(file, path=folder / f"{i}-{name}") for i, (file, name) in enumerate(zip(listed, names, strict=True))
    ]
    try:
        with S3Client(bucket, source.origin) as client:
            for file in files:
                with file.path.open("wb") as empty:
                    empty.truncate(file.size)
            if source.format == "parquet" and source.selection != Selection():
                tails = _together(client, [partial(_tail, client, file, source.selection) for file in files])
                spans = _plan(source, table, dict(zip(files, tails, strict=True)))
            else:
                spans = {file: [(0, file.size)] for file in files}
            pieces = [
                (file, at, min(at + _PIECE, end))
                for file, wanted in spans.items()
                for start, end in wanted
                for at in range(start, end, _PIECE)
            ]
            _together(client, [partial(_copy, client, *piece) for piece in pieces])
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # now, as another attempt may need the room
        raise
    return list(spans)


def _together(client: S3Client, jobs: Iterable[Callable[[], T]]) -> list[T]:
    pool = ThreadPoolExecutor(MAX_CONNECTIONS)
    try:
        futures = [pool.submit(job) for job in jobs]
        for future in as_completed(futures):
            future.result()  # the first fault is the cause, and the later ones follow from it
        return [future.result() for future in futures]
    except BaseException:
        client.abandoned.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _copy(client: S3Client, file: SourceFile, start: int, end: int) -> None:
    with file.path.open("r+b") as into:
        client.copy_range(file, start, end, into)


def _tail(client: S3Client, file: SourceFile, selection: Selection) -> tuple[int, ParquetFooter | None]:
    """Fetch a file's end. Returns where that begins, and the footer."""
    start = max(file.size - TAIL_BYTES, 0)
    with file.path.open("r+b") as into:
        client.copy_range(file, start, file.size, into)
        into.seek(max(file.size - 8, 0))
        length, mark = int.from_bytes(into.read(4), "little"), into.read(4)
        if mark != b"PAR1" or length + 8 > file.size:
            return start, None
        client.copy_range(file, footer := file.size - 8 - length, start, into)
        if min(start, footer) > 0:
            into.seek(0)
            into.write(mark)  # a file begins as it ends
    return min(start, footer), read_footer(file.path, selection)


def _plan(
    source: Source, table: Table, tails: dict[SourceFile, tuple[int, ParquetFooter | None]]
) -> dict[SourceFile, list[ByteRange]]:
    """Each file as it will be held, and its bytes that are still to fetch."""
    selection, plan = source.selection, {}
    by_folder = early_partition_times(list(tails), table, selection, source.reader.null_values)
    early: dict[SourceFile, datetime] = {}
    for file, (_, footer) in tails.items():
        time = footer and footer.rows and (footer.latest if footer.has_time else by_folder.get(file))
        if time and selection.start and time < selection.start:
            early[file] = time
    latest = max(early, key=early.__getitem__, default=None)
    for file, (end, footer) in tails.items():
        if footer is None:
            plan[file] = [(0, end)]
        elif file in early and file != latest and not selection.early_row_columns:
            source.skipped_rows += footer.rows
            plan[replace(file, schema_only=True)] = []
        elif gaps := [(start, stop) for start, stop in footer.gaps[file in early] if start < end]:
            edges = [0, *(min(edge, end) for gap in gaps for edge in gap), end]
            plan[replace(file, fetched_columns=footer.columns[file in early])] = list(
                zip(edges[::2], edges[1::2], strict=True)
            )
        else:
            plan[file] = [(0, end)]
    return plan
