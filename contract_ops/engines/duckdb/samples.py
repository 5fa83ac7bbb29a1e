"""Build the samples that show a few of the rows which broke a rule."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from contract_ops.common import sql
from contract_ops.common.formatting import truncate
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, ROW_POSITION, Relation
from contract_ops.model.measurements import MAX_SAMPLES, ViolationCount
from contract_ops.model.results import Sample

MAX_SAMPLE_CHARACTERS = 200

RowPosition = tuple[int, int, int]  # part, file and row
SampleValues = dict[str, str | None]  # by field path


def sample_struct_sql(values: Iterable[str], preferred: str = "FALSE") -> str:
    """Return SQL for a row's sample, as a struct that sorts preferred rows first and then by position.

    Taking the smallest such structs always chooses the same rows.
    """
    rank = f"coalesce(NOT ({preferred}), TRUE)"
    return sql.struct({"rank": rank, "part": PART, "file": FILE, "row": ROW, "values": sample_texts_sql(values)})


def sample_texts_sql(values: Iterable[str]) -> str:
    """Return SQL for a list of texts, each cut to one character more than a sample shows, so that a cut is seen."""
    return f"CAST([{', '.join(f'left({value}, {MAX_SAMPLE_CHARACTERS + 1})' for value in values)}] AS VARCHAR[])"


def name_sample_values(names: Sequence[str], values: Sequence[str | None]) -> SampleValues:
    """Pair the texts of a sample with their fields' paths, truncating long ones."""
    return {name: value and truncate(value, MAX_SAMPLE_CHARACTERS) for name, value in zip(names, values, strict=False)}


def count_with_samples(
    relation: Relation, violations: int, rows: int, structs: Iterable[Mapping[str, Any]], names: Sequence[str]
) -> ViolationCount:
    """Return a count whose samples are the first few of the structs that `sample_struct_sql` gave."""
    values_by_order = {
        (struct["rank"], struct["part"], struct["file"], struct["row"]): struct["values"] for struct in structs
    }
    orders = sorted(values_by_order)[:MAX_SAMPLES]
    samples = tuple(
        Sample(relation.describe_row(*order[1:]), name_sample_values(names, values_by_order[order])) for order in orders
    )
    return ViolationCount(violations, rows, samples, tuple(orders))


def sample_positions(count: ViolationCount) -> list[RowPosition]:
    """Return the position of the row behind each of a count's samples."""
    return [(part, file, row) for _, part, file, row in count.sample_order]


def read_primary_keys(relation: Relation, positions: Collection[RowPosition]) -> dict[RowPosition, SampleValues]:
    """Read the primary keys of the rows at some positions, leaving out private columns."""
    key_fields = [
        field for field in relation.table.fields if field.key_position is not None and not field.contains_private
    ]
    if not key_fields or not positions:
        return {}
    texts = sample_texts_sql(relation.locate((field,)).cell.raw for field in key_fields)
    query = f"SELECT {ROW_POSITION}, {texts} FROM {relation.sql} WHERE {_at_positions(positions)}"
    names = [field.path for field in key_fields]
    found = relation.connection.execute(query).fetchall()
    return {(part, file, row): name_sample_values(names, values) for part, file, row, values in found}


def with_primary_keys(count: ViolationCount, keys: Mapping[RowPosition, SampleValues]) -> ViolationCount:
    """Return a count whose samples carry their rows' primary keys, apart from the columns that they already show."""
    samples = []
    for sample, position in zip(count.samples, sample_positions(count), strict=True):
        key = {name: value for name, value in keys.get(position, {}).items() if name not in sample.values}
        samples.append(replace(sample, key=key))
    return replace(count, samples=tuple(samples))


def _at_positions(positions: Collection[RowPosition]) -> str:
    """Return a predicate for the rows at some positions. The ranges in it let DuckDB skip files and row groups."""
    files = {file for _, file, _ in positions}
    rows = {row for _, _, row in positions}
    in_ranges = f"{FILE} BETWEEN {min(files)} AND {max(files)} AND {ROW} BETWEEN {min(rows)} AND {max(rows)}"
    exactly = sql.in_list(f"concat_ws(' ', {ROW_POSITION})", (f"{part} {file} {row}" for part, file, row in positions))
    return f"{in_ranges} AND {sql.in_list(ROW, rows)} AND {exactly}"
