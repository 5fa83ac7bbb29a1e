"""Download objects to a private folder, so that they are read exactly as local files are.

Of a Parquet file only the bytes that the selection needs are downloaded, each to its own position in a sparse file.
Its footer comes first, and says which bytes those are.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from contract_ops.contracts.model import Table
from contract_ops.sources.files.partition_pruning import early_partition_times
from contract_ops.sources.model import Bucket, Selection, Source, SourceFile
from contract_ops.sources.s3.client import MAX_CONNECTIONS, S3Client
from contract_ops.sources.s3.footers import ByteRange, ParquetFooter, read_footer

T = TypeVar("T")

TAIL_BYTES = 64 * 1024  # holds most footers, and so saves a request

_MAX_REQUEST_BYTES = 64 * 1024 * 1024  # and so the most that a retry downloads again
_MAX_NAME_CHARACTERS = 100  # of a local copy's name; its end is kept, as readers go by the extension
_PARQUET_SIGNATURE = b"PAR1"
_FOOTER_LENGTH_BYTES = 4
_TRAILER_BYTES = _FOOTER_LENGTH_BYTES + len(_PARQUET_SIGNATURE)  # which follow the footer

DownloadPlan = dict[SourceFile, list[ByteRange]]  # each file as it will be held, and its bytes that are still to come


class _Tail(NamedTuple):
    """The end of a Parquet file, which has been downloaded."""

    start: int
    footer: ParquetFooter | None  # None if it cannot be understood


def fetch_files(source: Source, table: Table, bucket: Bucket, objects: list[SourceFile]) -> list[SourceFile]:
    """Download what the source's selection needs of these objects, and return their local copies."""
    folder = source.context.new_folder()
    files = [replace(file, path=folder / f"{index}-{_safe_name(file)}") for index, file in enumerate(objects)]
    try:
        with S3Client(bucket, source.origin, source.context.timeout) as client:
            for file in files:
                with file.path.open("wb") as sparse_file:
                    sparse_file.truncate(file.size)
            if source.format == "parquet" and source.selection != Selection():
                tails = _run_in_parallel(
                    client, [partial(_fetch_tail, client, file, source.selection) for file in files]
                )
                plan = _plan_parquet_download(source, table, dict(zip(files, tails, strict=True)))
            else:
                plan = {file: [(0, file.size)] for file in files}
            _download(client, plan)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # now, as another attempt may need the room
        raise
    return list(plan)


def _safe_name(file: SourceFile) -> str:
    """Return an object's name in a form that any file system accepts."""
    return re.sub(r"[^\w.-]", "_", file.path.name, flags=re.ASCII)[-_MAX_NAME_CHARACTERS:]


def _download(client: S3Client, plan: DownloadPlan) -> None:
    """Download the planned ranges, in parallel requests of a bounded size."""
    requests = [
        partial(_download_range, client, file, offset, min(offset + _MAX_REQUEST_BYTES, end))
        for file, ranges in plan.items()
        for start, end in ranges
        for offset in range(start, end, _MAX_REQUEST_BYTES)
    ]
    _run_in_parallel(client, requests)


def _download_range(client: S3Client, file: SourceFile, start: int, end: int) -> None:
    """Download the bytes `[start, end)` of an object into its local copy."""
    with file.path.open("r+b") as local_copy:
        client.copy_range(file, start, end, local_copy)


def _run_in_parallel(client: S3Client, jobs: Iterable[Callable[[], T]]) -> list[T]:
    """Run jobs in threads, and return their results in order. The first error cancels the others."""
    pool = ThreadPoolExecutor(MAX_CONNECTIONS)
    try:
        futures = [pool.submit(job) for job in jobs]
        for future in as_completed(futures):
            future.result()  # the first error is the cause, and the later ones follow from it
        return [future.result() for future in futures]
    except BaseException:
        client.cancelled.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _fetch_tail(client: S3Client, file: SourceFile, selection: Selection) -> _Tail:
    """Download the end of a Parquet file, at least as far back as its footer, and read that footer."""
    start = max(file.size - TAIL_BYTES, 0)
    with file.path.open("r+b") as local_copy:
        client.copy_range(file, start, file.size, local_copy)
        local_copy.seek(max(file.size - _TRAILER_BYTES, 0))
        footer_length = int.from_bytes(local_copy.read(_FOOTER_LENGTH_BYTES), "little")
        footer_start = file.size - _TRAILER_BYTES - footer_length
        if local_copy.read() != _PARQUET_SIGNATURE or footer_start < 0:
            return _Tail(start, None)
        if footer_start < start:
            client.copy_range(file, footer_start, start, local_copy)
            start = footer_start
        if start > 0:
            local_copy.seek(0)
            local_copy.write(_PARQUET_SIGNATURE)  # a file begins as it ends
    return _Tail(start, read_footer(file.path, selection))


def _plan_parquet_download(source: Source, table: Table, tails: dict[SourceFile, _Tail]) -> DownloadPlan:
    """Decide which bytes before each file's tail are needed, and count the rows of skipped files in the source."""
    early_times = _early_file_times(source, table, tails)
    latest_early_file = max(early_times, key=early_times.__getitem__, default=None)
    plan: DownloadPlan = {}
    for file, (tail_start, footer) in tails.items():
        is_early = file in early_times
        if footer is None:
            plan[file] = [(0, tail_start)]
        elif is_early and file != latest_early_file and not source.selection.early_row_columns:
            source.skipped_rows += footer.rows
            plan[replace(file, schema_only=True)] = []
        else:
            needed = footer.if_early if is_early else footer.if_late
            gaps = [(start, end) for start, end in needed.gaps if start < tail_start]
            local_copy = replace(file, fetched_columns=needed.columns) if gaps else file
            plan[local_copy] = _ranges_around(gaps, tail_start)
    return plan


def _early_file_times(source: Source, table: Table, tails: dict[SourceFile, _Tail]) -> dict[SourceFile, datetime]:
    """Return the files whose rows are all early, each with its latest time: by its footer, or else by its folder."""
    selection = source.selection
    folder_times = early_partition_times(list(tails), table, selection, source.reader.null_values)
    early_times = {}
    for file, (_, footer) in tails.items():
        if footer and footer.rows:
            time = footer.latest_time if footer.has_time_column else folder_times.get(file)
            if time and selection.start and time < selection.start:
                early_times[file] = time
    return early_times


def _ranges_around(gaps: list[ByteRange], end: int) -> list[ByteRange]:
    """Return the ranges of `[0, end)` that are outside these sorted gaps. Some may be empty."""
    ranges = []
    position = 0
    for gap_start, gap_end in gaps:
        ranges.append((position, gap_start))
        position = min(gap_end, end)
    return [*ranges, (position, end)]
