"""Survey a table in a database, whose server counts and hashes the rows."""

from __future__ import annotations

from functools import partial

from contract_ops.contracts.model import Server
from contract_ops.engines.server_side.time_steps import (
    TimeColumn,
    TimeSteps,
    describe_columns,
    list_measured_columns,
    list_surveyed_columns,
)
from contract_ops.engines.survey.subject import Subject
from contract_ops.model.surveys import TableSurvey, sum_digests
from contract_ops.sources.databases.connecting import database_of_server
from contract_ops.sources.databases.table import DatabaseTable, read_in_snapshot
from contract_ops.sources.model import Source


def survey_on_server(subject: Subject, server: Server) -> TableSurvey | None:
    """Return the survey, or None if the server is no database that can make it. Raises SourceError."""
    context = subject.open_context()
    database = database_of_server(subject.contract, server, context.pool.settings)
    if database is None:
        return None
    source = Source(context, server.name, server.reader, ())
    return read_in_snapshot(source, subject.contract, subject.table, database, partial(_survey, subject, source))


def _survey(subject: Subject, source: Source, table: DatabaseTable) -> TableSurvey | None:
    """Add up the digests of each window's steps."""
    time = TimeColumn.find(table, subject.time_path)
    if time is None:
        return None
    hashed = list_surveyed_columns(subject.contract, time, table)
    if subject.updated_path and not hashed:
        return None  # the server cannot hash it, so it has to be fetched
    steps = TimeSteps(source, table, time, subject.spec).summarise(hashed)
    if steps is None:
        return None
    measured = list_measured_columns(subject.contract, table)
    return TableSurvey(
        subject.layout("on the server", describe_columns(hashed or [time.column])),
        shows_updates=bool(hashed),
        is_exact=bool(hashed) and hashed == measured,
        windows=sum_digests((step.window, step.digest) for step in steps if step.window),
    )
