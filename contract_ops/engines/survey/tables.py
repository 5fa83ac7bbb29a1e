"""Survey each windowed table of a contract, in the cheapest way that its source allows."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cache, partial

import duckdb

from contract_ops.common.errors import SourceError
from contract_ops.common.privacy import withhold_error_text
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.survey.digests import SourceDigester
from contract_ops.engines.survey.files import FileSurveyor
from contract_ops.engines.survey.subject import Subject
from contract_ops.model.surveys import TableSurvey, sum_digests
from contract_ops.sources.context import SourceContext
from contract_ops.sources.databases.registry import OTHER_SERVER_TYPES
from contract_ops.sources.model import Selection, normalize_name
from contract_ops.sources.registry import list_files
from contract_ops.sources.retry import retry_once_if_changed


def survey_tables(
    contract: Contract,
    location: DataLocation,
    settings: Settings,
    previous: Mapping[str, TableSurvey],
    history_start: datetime,
) -> dict[str, TableSurvey]:
    """Return a survey of each object that has a time column and that the location covers, by its name.

    `previous` holds the last surveys, and files from before `history_start` may stay unread. An object that cannot be
    read, or whose time column is absent or ambiguous, is left out: measuring it will report why.
    """
    spec = contract.window
    if spec is None or location.is_topic:
        return {}
    surveys = {}
    timeout = settings.source_timeout
    with ExitStack() as stack:
        open_once = cache(lambda: stack.enter_context(SourceContext(connect(settings.memory_limit), timeout)))
        for time_column in spec.columns:
            table = time_column.table
            if not location.covers(table):
                continue
            updated_column = spec.updated_column_of(table)
            updated_path = updated_column.field_path if updated_column else None
            subject = Subject(contract, location, table, spec, time_column.field_path, updated_path, open_once)
            attempt = partial(_survey_table, subject, settings, previous.get(table.name), history_start)
            with withhold_error_text(table.has_private_values), suppress(SourceError, duckdb.Error):
                if survey := retry_once_if_changed(attempt):
                    surveys[table.name] = survey
    return surveys


def _survey_table(
    subject: Subject, settings: Settings, previous: TableSurvey | None, history_start: datetime
) -> TableSurvey | None:
    """Return one table's survey, or None if it can have none. Raises SourceError, or DuckDB's error."""
    server, batch = subject.location.server, subject.location.batch_for(subject.table)
    listing = list_files(subject.contract, subject.table, server, batch, timeout=settings.source_timeout)
    if listing and listing.format != "duckdb":  # whose rows may also be in its log, or be a view of other files
        return FileSurveyor(subject, listing, history_start).survey(previous)
    if batch is None and server and server.type not in OTHER_SERVER_TYPES:
        from contract_ops.engines.survey.database import survey_on_server  # imports Arrow, which is slow

        if survey := survey_on_server(subject, server):
            return survey
    return _survey_times(subject)


def _survey_times(subject: Subject) -> TableSurvey | None:
    """Survey a table by its time column and its `updatedColumn` alone. Returns None if the first cannot be read."""
    columns = list(dict.fromkeys(path[0] for path in (subject.time_path, subject.updated_path) if path))
    source = subject.open(Selection(frozenset(normalize_name(field.column) for field in columns)))
    digester = SourceDigester(subject, source, columns)
    if digester.is_absent(subject.time_path) or digester.is_ambiguous(subject.time_path):
        return None
    shows_updates = subject.updated_path is not None and digester.is_readable(subject.updated_path)
    windows = sum_digests(share for digests in digester.digest_files().values() for share in digests.items())
    return TableSurvey(subject.layout("by its times", shows_updates), shows_updates, is_exact=False, windows=windows)
