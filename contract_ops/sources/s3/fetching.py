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
from contract_ops.sources.files.partition_pruning import early_folders
from contract_ops.sources.model import Bucket, File, Selection, Source
from contract_ops.sources.resources import holdings_of
from contract_ops.sources.s3.client import CONNECTIONS, Client
from contract_ops.sources.s3.footers import Footer, Span, read_footer

T = TypeVar("T")

TAIL = 64 * 1024  # bytes; holds most footers, and so saves a request

_PIECE = 64 * 1024 * 1024  # the most that one request fetches, and so that a retry fetches again
_NAME_KEPT = 100  # characters, from the end: readers go by the extension


def fetch(source: Source, table: Table, bucket: Bucket, listed: list[File]) -> list[File]:
    folder = holdings_of(source.connection).new_folder()
    names = (re.sub(r"[^\w.-]", "_", file.path.name, flags=re.ASCII)[-_NAME_KEPT:] for file in listed)
    files = [
        replace(file, path=folder / f"{i}-{name}") for i, (file, name) in enumerate(zip(listed, names, strict=True))
    ]
    try:
        with Client(bucket, source.origin) as client:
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


def _together(client: Client, jobs: Iterable[Callable[[], T]]) -> list[T]:
    pool = ThreadPoolExecutor(CONNECTIONS)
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


def _copy(client: Client, file: File, start: int, end: int) -> None:
    with file.path.open("r+b") as into:
        client.copy(file, start, end, into)


def _tail(client: Client, file: File, selection: Selection) -> tuple[int, Footer | None]:
    """Fetch a file's end. Returns where that begins, and the footer."""
    start = max(file.size - TAIL, 0)
    with file.path.open("r+b") as into:
        client.copy(file, start, file.size, into)
        into.seek(max(file.size - 8, 0))
        length, mark = int.from_bytes(into.read(4), "little"), into.read(4)
        if mark != b"PAR1" or length + 8 > file.size:
            return start, None
        client.copy(file, footer := file.size - 8 - length, start, into)
        if min(start, footer) > 0:
            into.seek(0)
            into.write(mark)  # a file begins as it ends
    return min(start, footer), read_footer(file.path, selection)


def _plan(source: Source, table: Table, tails: dict[File, tuple[int, Footer | None]]) -> dict[File, list[Span]]:
    """Each file as it will be held, and its bytes that are still to fetch."""
    selection, plan = source.selection, {}
    by_folder = early_folders(list(tails), table, selection, source.reader.null_values)
    early: dict[File, datetime] = {}
    for file, (_, footer) in tails.items():
        time = footer and footer.rows and (footer.latest if footer.has_time else by_folder.get(file))
        if time and selection.start and time < selection.start:
            early[file] = time
    latest = max(early, key=early.__getitem__, default=None)
    for file, (end, footer) in tails.items():
        if footer is None:
            plan[file] = [(0, end)]
        elif file in early and file != latest and not selection.early:
            source.unread += footer.rows
            plan[replace(file, hollow=True)] = []
        elif gaps := [(start, stop) for start, stop in footer.gaps[file in early] if start < end]:
            edges = [0, *(min(edge, end) for gap in gaps for edge in gap), end]
            plan[replace(file, fetched=footer.columns[file in early])] = list(zip(edges[::2], edges[1::2], strict=True))
        else:
            plan[file] = [(0, end)]
    return plan
