"""Merge what the tasks found in their splits of a table into what one machine would have found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from contract_ops.contracts.model import Table, iter_field_paths
from contract_ops.engines.duckdb.row_ids import merge_ids
from contract_ops.engines.duckdb.samples import name_sample_values
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.spark.tasks import SplitSurvey
from contract_ops.model.measurements import (
    MAX_SAMPLES,
    Ambiguity,
    FreshnessMetric,
    Measurement,
    ObservedField,
    ObservedSchema,
    StoredType,
    Unmeasured,
    ViolationCount,
)
from contract_ops.model.results import Sample, Window
from contract_ops.sources.model import MAX_MALFORMED_SAMPLES

_SETTING_NAMES_IN_CONTRACTS = {"decimal": "decimal", "day_first": "dayFirst"}

_T = TypeVar("_T")


class MergedSchema:
    """A whole table's schema and row counts, merged from the surveys of its splits.

    Parts of different splits that have the same columns are one part of the table. `part_numbers` gives each split's
    parts their numbers in the table, by which samples are put in the order that one machine would choose.
    """

    def __init__(self, table: Table, surveys: Sequence[SplitSurvey]) -> None:
        self._surveys = surveys
        number_by_layout: dict[str, int] = {}
        self.part_numbers = [
            [number_by_layout.setdefault(layout, len(number_by_layout)) for layout in survey.layouts]
            for survey in surveys
        ]
        self.schema = self._merge_schemas(table, len(number_by_layout))
        self.row_counts = self._merge_row_counts()

    def agreed_settings(self) -> dict[str, Any]:
        """Return the reader settings that some split detected and none contradicts.

        They settle what another split finds ambiguous.
        """
        settings = {setting for observed in self.schema.fields.values() for setting in observed.reader_settings}
        disputed = _disputed_settings(settings)
        return {name: value for name, value in settings if name not in disputed}

    def merge_measurements(self, by_split: Sequence[Measurement], rows: int) -> Measurement:
        """Merge one rule's measurements in one window. If any split could not measure it, it is unmeasured."""
        for measurement in by_split:
            if isinstance(measurement, Unmeasured):
                return measurement
        if metrics := [measurement for measurement in by_split if isinstance(measurement, FreshnessMetric)]:
            return _merge_freshness(metrics, rows)
        counts = [measurement for measurement in by_split if isinstance(measurement, ViolationCount)]
        return self._merge_counts(counts, rows)

    def merge_parts_elsewhere(self, by_split: Sequence[Mapping[Window, set[int]]]) -> dict[Window, set[int]]:
        """Return the parts of the whole table that have rows in each window, from those of each split."""
        merged: dict[Window, set[int]] = {}
        for part_numbers, parts_by_window in zip(self.part_numbers, by_split, strict=True):
            for window, parts in parts_by_window.items():
                merged.setdefault(window, set()).update(part_numbers[part] for part in parts)
        return merged

    def count_key_violations(self, summary_rows: Iterable[Any], sample_names: list[str], rows: int) -> ViolationCount:
        """Return a key's measurement, from the `first_rows` of its `jobs.KeyViolations`."""
        violations_by_window = {}
        samples = {}
        for row in summary_rows:
            survey = self._surveys[row["split"]]
            part = row["own_part"]
            position = f"{survey.labels[part][row['file']]} {survey.row_nouns[part]} {row['row']}"
            sample = Sample(position, name_sample_values(sample_names, row["sample"]))
            samples[row["part"], row["split"], row["file"], row["row"]] = sample
            violations_by_window[row["window"]] = row["count"]
        return ViolationCount(sum(violations_by_window.values()), rows, _first_samples(samples))

    def _merge_counts(self, by_split: Sequence[ViolationCount], rows: int) -> ViolationCount:
        """Add up the splits' violations, and keep the first of all their samples and the lowest of their ids."""
        samples = {}
        for split, count in enumerate(by_split):
            for (rank, part, file, row), sample in zip(count.sample_order, count.samples, strict=True):
                samples[rank, self.part_numbers[split][part], split, file, row] = sample
        violations = sum(count.violations for count in by_split)
        row_ids = merge_ids(count.row_ids for count in by_split)
        warnings = sum(count.warnings for count in by_split)
        return ViolationCount(violations, rows, _first_samples(samples), row_ids=row_ids, warnings=warnings)

    def _merge_schemas(self, table: Table, parts: int) -> ObservedSchema:
        """Return the schema of the whole table."""
        schemas = [survey.schema for survey in self._surveys]
        # Fields are equal only by identity, which pickling loses, so they are paired by their order.
        observed_by_field = zip(*(schema.fields.values() for schema in schemas), strict=True)
        fields = {
            field_path[-1]: self._merge_field(by_split)
            for field_path, by_split in zip(iter_field_paths(table.fields), observed_by_field, strict=True)
        }
        malformed_samples = tuple(sample for schema in schemas for sample in schema.malformed_samples)
        return ObservedSchema(
            origin=schemas[0].origin,
            parts=parts,
            files=sum(schema.files for schema in schemas),
            fields=fields,
            undeclared_columns=list(dict.fromkeys(name for schema in schemas for name in schema.undeclared_columns)),
            stand_ins={name: shown for schema in reversed(schemas) for name, shown in schema.stand_ins.items()},
            malformed=sum(schema.malformed for schema in schemas),
            malformed_samples=malformed_samples[:MAX_MALFORMED_SAMPLES],
        )

    def _merge_row_counts(self) -> WindowRowCounts:
        """Return the row counts of the whole table."""
        merged = WindowRowCounts(rows=0)
        for part_numbers, survey in zip(self.part_numbers, self._surveys, strict=True):
            merged.rows += survey.row_counts.rows
            merged.rows_before += survey.row_counts.rows_before
            merged.has_uncounted_rows |= survey.row_counts.has_uncounted_rows
            merged.timeless_rows += survey.row_counts.timeless_rows
            merged.by_file += [replace(count, part=part_numbers[count.part]) for count in survey.row_counts.by_file]
        return merged

    def _merge_field(self, by_split: Sequence[ObservedField]) -> ObservedField:
        """Merge what each split observed of one field. It is ambiguous if they read it with different settings."""
        files_without = self._files_without_field(by_split)
        settings = {setting for observed in by_split for setting in observed.reader_settings}
        return ObservedField(
            stored_types=self._merge_stored_types(by_split),
            absent_from=[label for labels in files_without.values() for label in labels],
            absent_parts=list(files_without),
            conflicting_columns=_first_set(observed.conflicting_columns for observed in by_split) or (),
            renamed_to=_first_set(observed.renamed_to for observed in by_split),
            ambiguity=_first_set(observed.ambiguity for observed in by_split) or _describe_dispute(settings),
            reader_settings=settings,
        )

    def _merge_stored_types(self, by_split: Sequence[ObservedField]) -> list[StoredType]:
        """Return how each part of the whole table stores a field, in the order of the parts."""
        by_part: dict[int, StoredType] = {}
        for part_numbers, observed in zip(self.part_numbers, by_split, strict=True):
            for stored in observed.stored_types:
                part = part_numbers[stored.part]
                earlier_files = by_part[part].files if part in by_part else ()
                by_part[part] = replace(stored, part=part, files=earlier_files + stored.files)
        return [by_part[part] for part in sorted(by_part)]

    def _files_without_field(self, by_split: Sequence[ObservedField]) -> dict[int, list[str]]:
        """Return the files that lack a field, by their part of the whole table and in the order of the parts."""
        by_part: dict[int, list[str]] = {}
        for part_numbers, survey, observed in zip(self.part_numbers, self._surveys, by_split, strict=True):
            for part in observed.absent_parts:
                by_part.setdefault(part_numbers[part], []).extend(survey.labels[part])
        return dict(sorted(by_part.items()))


def _merge_freshness(by_split: Sequence[FreshnessMetric], rows: int) -> FreshnessMetric:
    """Take the newest time of any split, and add up their counts."""
    return FreshnessMetric(
        newest=max((metric.newest for metric in by_split if metric.newest), default=None),
        rows=rows,
        dated_rows=sum(metric.dated_rows for metric in by_split),
        future_rows=sum(metric.future_rows for metric in by_split),
    )


def _disputed_settings(settings: set[tuple[str, str | bool]]) -> set[str]:
    """Return the names of the reader settings that were detected with more than one value."""
    return {name for name, values in Counter(name for name, _ in settings).items() if values > 1}


def _describe_dispute(settings: set[tuple[str, str | bool]]) -> Ambiguity | None:
    """Return why a field that was read with these settings is ambiguous, or None if they agree."""
    disputed = _disputed_settings(settings)
    for name, name_in_contract in _SETTING_NAMES_IN_CONTRACTS.items():
        if name in disputed:
            remedy = f"set '{name_in_contract}' in the server's reader property"
            return Ambiguity("its files write it in different ways", remedy)
    return None


def _first_set(values: Iterable[_T]) -> _T | None:
    """Return the first value that is neither None nor empty."""
    return next((value for value in values if value), None)


def _first_samples(samples_by_order: Mapping[Any, Sample]) -> tuple[Sample, ...]:
    """Return the few samples that sort first."""
    return tuple(samples_by_order[order] for order in sorted(samples_by_order)[:MAX_SAMPLES])
