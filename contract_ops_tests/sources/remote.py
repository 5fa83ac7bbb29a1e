"""Open a contract's table as the engine does, and see what came."""

from contextlib import contextmanager

from contract_ops.common.settings import load_settings
from contract_ops.engines.duckdb.connection import connect
from contract_ops.sources.context import SourceContext
from contract_ops.sources.model import Selection
from contract_ops.sources.registry import list_files, open_table
from contract_ops_tests.building import MIDNIGHT, result

SINCE_MIDNIGHT = Selection(time_column="at", start=MIDNIGHT)


def servers(**entry):
    return [{"server": "remote", **entry}]


@contextmanager
def opened(contract, **options):
    with SourceContext(connect(), load_settings().source_timeout) as context:
        yield open_table(context, contract, contract.tables[0], contract.servers[0], **options)


def listed(contract):
    return list_files(contract, contract.tables[0], contract.servers[0], timeout=load_settings().source_timeout)


def values(source, name):
    """Of one column, as text, sorted with nulls first."""
    found = [
        value
        for part in source.parts
        for column in part.columns
        if column.name == name
        for (value,) in source.connection.execute(f"SELECT ({column.sql})::VARCHAR FROM {part.relation}").fetchall()
    ]
    return sorted(found, key=lambda value: (value is not None, value))


def source_error(report):
    """The message of a report that could not read its data, and so evaluated nothing."""
    assert {found.status for found in report.results} <= {"error", "skip"}, report.results
    assert report.status == result(report, "source").status == "error"
    return result(report, "source").message
