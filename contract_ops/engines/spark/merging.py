"""Put the shares of a table together, into what one machine would have found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from contract_ops.contracts.model import Table, iter_field_paths
from contract_ops.engines.duckdb.row_counts import WindowRowCounts
from contract_ops.engines.duckdb.scan import name_sample_values
from contract_ops.engines.spark.tasks import SplitSurvey
from contract_ops.model.measurements import (
    MAX_SAMPLES,
    FreshnessMetric,
    Measurement,
    ObservedField,
    ObservedSchema,
    StoredType,
    Unmeasured,
    ViolationCount,
)
from contract_ops.model.results import Sample
from contract_ops.sources.model import MAX_MALFORMED_SAMPLES

_SETTINGS = {"decimal": "decimal", "day_first": "dayFirst"}


class MergedSchema:
    """Parts of different shares that are alike are one part of the table."""

    def __init__(self, table: Table, surveys: Sequence[SplitSurvey]) -> None:
        self.surveys = surveys
        numbers: dict[str, int] = {}
        self.parts = [[numbers.setdefault(layout, len(numbers)) for layout in each.layouts] for each in surveys]
        shapes = [each.schema for each in surveys]
        fields = zip(*(shape.fields.values() for shape in shapes), strict=True)
        self.schema = ObservedSchema(
            origin=shapes[0].origin,
            parts=len(numbers),
            files=sum(shape.files for shape in shapes),
            fields={
                chain[-1]: self._field(each) for chain, each in zip(iter_field_paths(table.fields), fields, strict=True)
            },
            undeclared_columns=list(dict.fromkeys(name for shape in shapes for name in shape.undeclared_columns)),
            malformed=sum(shape.malformed for shape in shapes),
            malformed_samples=tuple(sample for shape in shapes for sample in shape.malformed_samples)[
                :MAX_MALFORMED_SAMPLES
            ],
        )
        self.row_counts = WindowRowCounts(
            sum(each.row_counts.rows for each in surveys),
            sum(each.row_counts.rows_before for each in surveys),
            [
                replace(holding, part=parts[holding.part])
                for parts, each in zip(self.parts, surveys, strict=True)
                for holding in each.row_counts.by_file
            ],
        )

    def _field(self, found: Sequence[ObservedField]) -> ObservedField:
        stored: dict[int, StoredType] = {}
        absent: dict[int, list[str]] = {}
        for parts, survey, own in zip(self.parts, self.surveys, found, strict=True):
            for each in own.stored_types:
                earlier = stored[parts[each.part]].files if parts[each.part] in stored else ()
                stored[parts[each.part]] = replace(each, part=parts[each.part], files=earlier + each.files)
            for part in own.absent_parts:
                absent.setdefault(parts[part], []).extend(survey.labels[part])
        readings = {reading for own in found for reading in own.reader_settings}
        disputed = (
            f"its files write it in different ways; set '{setting}' in the server's reader property"
            for name, setting in _SETTINGS.items()
            if sum(each == name for each, _ in readings) > 1
        )
        return ObservedField(
            stored_types=[stored[part] for part in sorted(stored)],
            absent_from=[label for part in sorted(absent) for label in absent[part]],
            absent_parts=sorted(absent),
            conflicting_columns=next((own.conflicting_columns for own in found if own.conflicting_columns), ()),
            renamed_to=next((own.renamed_to for own in found if own.renamed_to), None),
            ambiguity=next((own.ambiguity for own in found if own.ambiguity), None) or next(disputed, None),
            reader_settings=readings,
        )

    def agreed_settings(self) -> dict[str, Any]:
        """Those that every share which shows one shows alike. They settle what another share finds ambiguous."""
        readings = {reading for field in self.schema.fields.values() for reading in field.reader_settings}
        return {name: value for name, value in readings if sum(each == name for each, _ in readings) == 1}

    def outcome(self, found: Sequence[Measurement], rows: int) -> Measurement:
        """From each share's."""
        for each in found:
            if isinstance(each, Unmeasured):
                return each
        if arrivals := [each for each in found if isinstance(each, FreshnessMetric)]:
            newest = max((each.newest for each in arrivals if each.newest), default=None)
            return FreshnessMetric(
                newest, rows, sum(each.dated_rows for each in arrivals), sum(each.future_rows for each in arrivals)
            )
        counts = [each for each in found if isinstance(each, ViolationCount)]
        samples = {
            (rank, self.parts[share][part], share, file, row): sample
            for share, count in enumerate(counts)
            for (rank, part, file, row), sample in zip(count.sample_order, count.samples, strict=True)
        }
        return ViolationCount(sum(each.violations for each in counts), rows, _first(samples))

    def offenders(self, found: Iterable[Any], names: list[str], rows: int) -> ViolationCount:
        """From the shuffle's rows for one rule."""
        counts, samples = {}, {}
        for row in found:
            survey, part = self.surveys[row["share"]], row["own_part"]
            place = f"{survey.labels[part][row['file']]} {survey.row_words[part]} {row['row']}"
            samples[row["part"], row["share"], row["file"], row["row"]] = Sample(
                place, name_sample_values(names, row["shown"])
            )
            counts[row["window"]] = row["count"]
        return ViolationCount(sum(counts.values()), rows, _first(samples))


def _first(samples: Mapping[Any, Sample]) -> tuple[Sample, ...]:
    return tuple(samples[order] for order in sorted(samples)[:MAX_SAMPLES])
