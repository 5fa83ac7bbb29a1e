"""Find the objects that a key, a prefix or a glob stands for, as `locate` finds local files."""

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
    partitions_of,
)
from contract_ops.sources.model import SourceFile
from contract_ops.sources.s3.client import S3Client

_FOLDER_MARKS = ("/", "_$folder$")  # empty objects that consoles and Hadoop leave


def find_objects(client: S3Client, pattern: str, form: str | None, declared: Sequence[str]) -> list[SourceFile]:
    steps = pattern.rstrip("/").split("/") if pattern.strip("/") else []
    exact = [each for each in client.list_objects(pattern, only_first=True) if each["Key"] == pattern]
    if exact and exact[0]["Size"]:
        return [_file(exact[0], steps[:-1], declared)]
    if files := _matching(client, steps, [], True, form, declared):
        return files
    if (first := next((i for i, step in enumerate(steps) if WILDCARD.search(step)), None)) is not None:
        return _matching(client, steps[:first], steps[first:], pattern.endswith("/"), form, declared)
    return [_file(each, steps[:-1], declared) for each in exact if not pattern.endswith("/")]


def _matching(
    client: S3Client, root: list[str], glob: list[str], only_folders: bool, form: str | None, declared: Sequence[str]
) -> list[SourceFile]:
    files = []
    for found in client.list_objects("/".join([*root, WILDCARD.split(glob[0])[0] if glob else ""])):
        steps = found["Key"].split("/")[len(root) :]
        depths = _depths(glob, steps)
        if any(steps[depth : depth + 1] == [DELTA_LOG] for depth in depths):
            raise DeltaFolderError
        if is_bookkeeping(Path(*steps)) or (found["Key"].endswith(_FOLDER_MARKS) and not found["Size"]):
            continue
        named = len(steps) in depths and not only_folders
        if named or (depths - {len(steps)} and is_data_file(Path(steps[-1]), form)):
            files.append(_file(found, root, declared))
    return sorted(files, key=lambda file: file.path)


def _depths(glob: list[str], steps: list[str]) -> set[int]:
    """How many of a key's steps the glob can stand for: all of them for the file itself, fewer for its folders."""
    depths = {0}
    for wanted in glob:
        if wanted == "**":
            depths = set(range(min(depths), len(steps) + 1)) if depths else depths
        else:
            depths = {depth + 1 for depth in depths if depth < len(steps) and fnmatchcase(steps[depth], wanted)}
    return depths


def _file(found: dict[str, Any], root: list[str], declared: Sequence[str]) -> SourceFile:
    label = "/".join(found["Key"].split("/")[len(root) :])
    partitions = partitions_of(Path(*root), Path(label), declared)
    return SourceFile(Path(found["Key"]), label, partitions, found["Size"], found["ETag"].strip('"'), found["Key"])
