"""Count and hash the rows of an open source, by file and window.

Each part of the source is hashed by itself, and by its values as they are stored. A `Relation` would not do, as its
values depend on the types and spellings of all the files that are read together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from contract_ops.common import sql
from contract_ops.contracts.model import Field, FieldPath, iter_field_paths
from contract_ops.engines.duckdb.casting.columns import PartCaster
from contract_ops.engines.duckdb.casting.datetimes import NAIVE_KINDS
from contract_ops.engines.duckdb.casting.expressions import Cell, RawValue
from contract_ops.engines.survey.subject import Subject
from contract_ops.model.measurements import ObservedField, ObservedSchema
from contract_ops.model.results import Window
from contract_ops.model.surveys import WindowDigest, sum_digests
from contract_ops.sources.model import ColumnForm, Source
from contract_ops.sources.registry import detect_source_changes

_KINDS_SLOW_AS_TEXT = ("double", "float", "date", "timestamp with time zone")


class SourceDigester:
    """Digests some columns of one open source. Its methods raise DuckDB's error if the data is damaged."""

    def __init__(self, subject: Subject, source: Source, columns: Sequence[Field]) -> None:
        self._subject = subject
        self._source = source
        self._columns = columns
        # Finding out how a column spells its values takes a scan, so only the times are given their types.
        holders = [path[0] for path in (subject.time_path, subject.updated_path) if path]
        fields = tuple(
            field if field in holders or field.type in ("date", "timestamp") else replace(field, type=None, members=())
            for field in columns
        )
        observed = {field_path[-1]: ObservedField() for field_path in iter_field_paths(fields)}
        self.schema = ObservedSchema(source.origin, len(source.parts), len(source.files), observed)
        self._casters = [PartCaster(source, index, self.schema) for index in range(len(source.parts))]
        with detect_source_changes(lambda: [source]):
            self._cells = {caster: caster.cast_fields(fields) for caster in self._casters}

    def is_absent(self, field_path: FieldPath) -> bool:
        """Return whether no part of the source has a field."""
        return any(self.schema.is_missing(field) for field in field_path)

    def is_ambiguous(self, field_path: FieldPath) -> bool:
        """Return whether a field's values could be read in two ways."""
        return self.schema.fields[field_path[-1]].ambiguity is not None

    def is_readable(self, field_path: FieldPath) -> bool:
        """Return whether a field is there, and has values of its type unless it has only nulls."""
        if self.is_absent(field_path) or self.is_ambiguous(field_path):
            return False
        has_wrong_type = False
        for caster in self._casters:
            cell = self._locate(caster, field_path)
            if self._has_row(caster, f"{cell.value} IS NOT NULL"):
                return True
            has_wrong_type = has_wrong_type or self._has_row(caster, cell.wrong_type)
        return not has_wrong_type

    def date_orders(self) -> frozenset[bool]:
        """Return whether the time column was read with the day first, for each order in which it was read."""
        settings = self.schema.fields[self._subject.time_path[-1]].reader_settings
        return frozenset(bool(value) for name, value in settings if name == "day_first")

    def digest_files(self, with_undeclared: bool = False) -> dict[str, dict[Window, WindowDigest]]:
        """Return each file's digests, by its label. A file with no row in any window is left out."""
        shares = defaultdict(list)
        with detect_source_changes(lambda: [self._source]):
            for caster in self._casters:
                for label, window, digest in self._digest_part(caster, with_undeclared):
                    shares[label].append((window, digest))
        return {label: sum_digests(of_file) for label, of_file in shares.items()}

    def _digest_part(self, caster: PartCaster, with_undeclared: bool) -> Iterator[tuple[str, Window, WindowDigest]]:
        """Yield a file's label, a window and a digest for each bucket of each file of one part."""
        part = caster.part
        buckets = self._subject.new_buckets()
        time = self._locate(caster, self._subject.time_path).value
        rows = f"""SELECT {part.file_index_sql} AS file, {time} AS time,
            {_row_hash_sql(caster, with_undeclared)} AS row_hash FROM {part.relation}"""
        query = f"""SELECT {buckets.bucket_sql("time")} AS bucket, file, count(*), sum(row_hash)
            FROM ({rows}) GROUP BY ALL ORDER BY bucket"""
        for bucket, file, row_count, hash_sum in self._source.connection.execute(query).fetchall():
            if bucket is not None:
                yield part.labels[file], buckets.window_of(bucket), WindowDigest(row_count, hash_sum)

    def _locate(self, caster: PartCaster, field_path: FieldPath) -> Cell:
        """Return one part's cell for a column, or for a member of an object at any depth."""
        cell = self._cells[caster][self._columns.index(field_path[0])]
        for parent, child in pairwise(field_path):
            cell = Cell.from_struct(f"{cell.value}['m{parent.members.index(child)}']")
        return cell

    def _has_row(self, caster: PartCaster, condition: str) -> bool:
        """Return whether any row of a part meets a SQL condition."""
        query = f"SELECT 1 FROM {caster.part.relation} WHERE {condition} LIMIT 1"
        return bool(self._source.connection.execute(query).fetchall())


def _row_hash_sql(caster: PartCaster, with_undeclared: bool) -> str:
    """Return SQL for the hash of a row of one part."""
    hashes = [_value_hash_sql(raw) for raw in caster.columns.values()]
    if with_undeclared:
        # A key that only other files have is null in JSON, so a null must count as no column at all.
        terms = [
            f"CASE WHEN {raw.sql} IS NULL THEN 0 ELSE hash({_value_hash_sql(raw)}, {sql.literal(name)}) END"
            for name, raw in caster.undeclared_columns.items()
        ]
        hashes.append(f"list_sum(CAST([0, {', '.join(terms)}] AS HUGEINT[]))")
    # DuckDB joins the last value to the others by XOR, which a sum could cancel out if it were not mixed again.
    return f"hash(hash({', '.join(hashes)}))"


def _value_hash_sql(raw: RawValue) -> str:
    """Return SQL for the hash of a value and of its sort of type. The width of an integer or a time does not count."""
    if raw.form is not ColumnForm.NATIVE:
        return f"hash({raw.sql}, '{raw.form.name}')"
    if raw.kind in NAIVE_KINDS:
        as_microseconds = f"hash(CAST({raw.sql} AS TIMESTAMP), 'timestamp')"
        if raw.kind != "timestamp_ns":
            return as_microseconds
        return f"CASE WHEN epoch_ns({raw.sql}) % 1000 <> 0 THEN hash({raw.sql}) ELSE {as_microseconds} END"
    kind = "integer" if str(raw.kind).endswith(("int", "integer")) else raw.kind
    return f"hash({raw.sql if kind in _KINDS_SLOW_AS_TEXT else raw.text}, {sql.literal(kind)})"
