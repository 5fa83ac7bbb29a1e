"""Describe one table that is to be surveyed, and open its data."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import duckdb

from contract_ops.contracts.model import Contract, FieldPath, Table, WindowSpec, iter_field_paths
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.time_buckets import TimeBuckets
from contract_ops.sources.context import SourceContext
from contract_ops.sources.model import FileListing, Selection, Source
from contract_ops.sources.registry import open_table

_DIGEST_VERSION = 1  # raise it whenever the same rows would get another digest
_TIME_OPTIONS = ("format", "defaultTimezone")  # those of a field's options that decide which time a value stands for


@dataclass(frozen=True)
class Subject:
    """A windowed table, and where its data is."""

    contract: Contract
    location: DataLocation
    table: Table
    spec: WindowSpec
    time_path: FieldPath
    updated_path: FieldPath | None
    open_context: Callable[[], SourceContext]  # gives the survey's one context, which starts on first use

    def new_buckets(self) -> TimeBuckets:
        """Return the buckets of the table's time column."""
        return TimeBuckets(self.spec, self.time_path[-1])

    def open(self, selection: Selection, listing: FileListing | None = None) -> Source:
        """Open the table's data, or only the files of a listing. Raises SourceError."""
        server, batch = self.location.server, self.location.batch_for(self.table)
        return open_table(
            self.open_context(), self.contract, self.table, server, batch, selection=selection, listing=listing
        )

    def layout(self, *method: object) -> str:
        """Return a hash of everything but the data that affects the digests. `method` says how they are made."""
        fields = [
            (field.path, field.column, field.type, field.accepts_dates, *map(field.options.get, _TIME_OPTIONS))
            for *_, field in iter_field_paths(self.table.fields)
        ]
        columns = [path[-1].path for path in (self.time_path, self.updated_path) if path]
        reader = self.location.server.reader if self.location.server else None
        parts = (_DIGEST_VERSION, duckdb.__version__, self.spec.every, self.spec.timezone, columns, fields, reader)
        return hashlib.sha256(repr((*parts, *method)).encode()).hexdigest()
