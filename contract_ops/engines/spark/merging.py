"""Put the shares of a table together, into what one machine would have found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from contract_ops.contracts.model import Table, chains
from contract_ops.engines.duckdb.row_counts import Census
from contract_ops.engines.duckdb.scan import shown
from contract_ops.engines.spark.tasks import Survey
from contract_ops.model.measurements import SAMPLES, Arrival, Count, FieldShape, Outcome, Shape, Stored, Unmeasured
from contract_ops.model.results import Sample
from contract_ops.sources.model import SHOWN_MALFORMED

_SETTINGS = {"decimal": "decimal", "day_first": "dayFirst"}


class Whole:
    """Parts of different shares that are alike are one part of the table."""

    def __init__(self, table: Table, surveys: Sequence[Survey]) -> None:
        self.surveys = surveys
        numbers: dict[str, int] = {}
        self.parts = [[numbers.setdefault(layout, len(numbers)) for layout in each.layouts] for each in surveys]
        shapes = [each.shape for each in surveys]
        fields = zip(*(shape.fields.values() for shape in shapes), strict=True)
        self.shape = Shape(
            origin=shapes[0].origin,
            parts=len(numbers),
            files=sum(shape.files for shape in shapes),
            fields={chain[-1]: self._field(each) for chain, each in zip(chains(table.fields), fields, strict=True)},
            undeclared=list(dict.fromkeys(name for shape in shapes for name in shape.undeclared)),
            malformed=sum(shape.malformed for shape in shapes),
            malformed_samples=tuple(sample for shape in shapes for sample in shape.malformed_samples)[:SHOWN_MALFORMED],
        )
        self.census = Census(
            sum(each.census.rows for each in surveys),
            sum(each.census.before for each in surveys),
            [
                replace(holding, part=parts[holding.part])
                for parts, each in zip(self.parts, surveys, strict=True)
                for holding in each.census.holdings
            ],
        )

    def _field(self, found: Sequence[FieldShape]) -> FieldShape:
        stored: dict[int, Stored] = {}
        absent: dict[int, list[str]] = {}
        for parts, survey, own in zip(self.parts, self.surveys, found, strict=True):
            for each in own.stored:
                earlier = stored[parts[each.part]].files if parts[each.part] in stored else ()
                stored[parts[each.part]] = replace(each, part=parts[each.part], files=earlier + each.files)
            for part in own.absent_parts:
                absent.setdefault(parts[part], []).extend(survey.labels[part])
        readings = {reading for own in found for reading in own.readings}
        disputed = (
            f"its files write it in different ways; set '{setting}' in the server's reader property"
            for name, setting in _SETTINGS.items()
            if sum(each == name for each, _ in readings) > 1
        )
        return FieldShape(
            stored=[stored[part] for part in sorted(stored)],
            absent_from=[label for part in sorted(absent) for label in absent[part]],
            absent_parts=sorted(absent),
            rivals=next((own.rivals for own in found if own.rivals), ()),
            successor=next((own.successor for own in found if own.successor), None),
            ambiguity=next((own.ambiguity for own in found if own.ambiguity), None) or next(disputed, None),
            readings=readings,
        )

    def agreed_settings(self) -> dict[str, Any]:
        """Those that every share which shows one shows alike. They settle what another share finds ambiguous."""
        readings = {reading for field in self.shape.fields.values() for reading in field.readings}
        return {name: value for name, value in readings if sum(each == name for each, _ in readings) == 1}

    def outcome(self, found: Sequence[Outcome], rows: int) -> Outcome:
        """From each share's."""
        for each in found:
            if isinstance(each, Unmeasured):
                return each
        if arrivals := [each for each in found if isinstance(each, Arrival)]:
            newest = max((each.newest for each in arrivals if each.newest), default=None)
            return Arrival(newest, rows, sum(each.dated for each in arrivals), sum(each.future for each in arrivals))
        counts = [each for each in found if isinstance(each, Count)]
        samples = {
            (rank, self.parts[share][part], share, file, row): sample
            for share, count in enumerate(counts)
            for (rank, part, file, row), sample in zip(count.order, count.samples, strict=True)
        }
        return Count(sum(each.violations for each in counts), rows, _first(samples))

    def offenders(self, found: Iterable[Any], names: list[str], rows: int) -> Count:
        """From the shuffle's rows for one rule."""
        counts, samples = {}, {}
        for row in found:
            survey, part = self.surveys[row["share"]], row["own_part"]
            place = f"{survey.labels[part][row['file']]} {survey.row_words[part]} {row['row']}"
            samples[row["part"], row["share"], row["file"], row["row"]] = Sample(place, shown(names, row["shown"]))
            counts[row["window"]] = row["count"]
        return Count(sum(counts.values()), rows, _first(samples))


def _first(samples: Mapping[Any, Sample]) -> tuple[Sample, ...]:
    return tuple(samples[order] for order in sorted(samples)[:SAMPLES])
