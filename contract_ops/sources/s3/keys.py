"""Find the objects that a key, a prefix or a glob stands for, by the rules that `files.glob` has for local files.

Keys and patterns are handled as lists of segments, which are their parts between slashes.
"""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from contract_ops.sources.files.glob import (
    DELTA_LOG,
    WILDCARD,
    DeltaFolderError,
    is_bookkeeping,
    is_data_file,
    parse_partitions,
)
from contract_ops.sources.model import SourceFile
from contract_ops.sources.s3.client import S3Client

_FOLDER_MARKER_SUFFIXES = ("/", "_$folder$")  # of the empty objects that consoles and Hadoop leave


def find_objects(
    client: S3Client, pattern: str, file_format: str | None, declared_columns: Sequence[str]
) -> list[SourceFile]:
    """Return the objects that a pattern stands for, sorted by key. Raises DeltaFolderError for a Delta table.

    In order, it is tried as the key of an object with content, a folder, a glob, and the key of an empty object.
    """
    segments = pattern.rstrip("/").split("/") if pattern.strip("/") else []
    only_folders = pattern.endswith("/")
    exact = client.find_object(pattern)
    if exact and exact["Size"]:
        return [_describe_object(exact, segments[:-1], declared_columns)]
    if files := _match_glob(client, segments, [], True, file_format, declared_columns):
        return files
    for index, segment in enumerate(segments):
        if WILDCARD.search(segment):
            return _match_glob(client, segments[:index], segments[index:], only_folders, file_format, declared_columns)
    return [_describe_object(exact, segments[:-1], declared_columns)] if exact and not only_folders else []


def _match_glob(
    client: S3Client,
    root: list[str],
    glob: list[str],
    only_folders: bool,
    file_format: str | None,
    declared_columns: Sequence[str],
) -> list[SourceFile]:
    """Return the objects below `root` that the glob matches, and the data files in the folders that it matches.

    An empty glob matches `root` itself.
    """
    fixed_start = WILDCARD.split(glob[0])[0] if glob else ""
    files = []
    for entry in client.list_objects("/".join([*root, fixed_start])):
        segments = entry["Key"].split("/")[len(root) :]
        depths = _matching_depths(glob, segments)
        folder_depths = depths - {len(segments)}
        if DELTA_LOG in (segments[depth] for depth in folder_depths):
            raise DeltaFolderError
        if is_bookkeeping(Path(*segments)) or _is_folder_marker(entry):
            continue
        matches_itself = len(segments) in depths and not only_folders
        if matches_itself or (folder_depths and is_data_file(Path(segments[-1]), file_format)):
            files.append(_describe_object(entry, root, declared_columns))
    return sorted(files, key=lambda file: file.path)


def _matching_depths(glob: list[str], segments: list[str]) -> set[int]:
    """Return each number of a key's leading segments that the glob matches: all for the object, fewer for a folder."""
    depths = {0}
    for wanted in glob:
        if wanted != "**":
            depths = {depth + 1 for depth in depths if depth < len(segments) and fnmatchcase(segments[depth], wanted)}
        elif depths:
            depths = set(range(min(depths), len(segments) + 1))
    return depths


def _is_folder_marker(entry: dict[str, Any]) -> bool:
    """Return whether an object only stands for a folder."""
    return entry["Key"].endswith(_FOLDER_MARKER_SUFFIXES) and not entry["Size"]


def _describe_object(entry: dict[str, Any], root: list[str], declared_columns: Sequence[str]) -> SourceFile:
    """Return an entry of a bucket's listing as a file, whose label is its key below `root`."""
    key = entry["Key"]
    label = "/".join(key.split("/")[len(root) :])
    partitions = parse_partitions(Path(*root), Path(label), declared_columns)
    return SourceFile(Path(key), label, partitions, entry["Size"], version=entry["ETag"].strip('"'), key=key)
