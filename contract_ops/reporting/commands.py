"""Write out the commands that a message offers, so that they can be pasted into a shell."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from datetime import UTC, time, timedelta

from contract_ops.model.results import WITHOUT_WINDOW, Origin, Report, Result, Window, format_iso
from contract_ops.rules.row_level import has_failing_rows

FAILED_ROWS_FILE = "failed-rows.csv"


def history_command(name: str, arguments: Sequence[str], store_arguments: Sequence[str]) -> str:
    """Return a command that uses the history, quoted for a shell. `store_arguments` come from the settings."""
    return shlex.join(["contract-ops", name, *arguments, *store_arguments])


def failed_rows_command(report: Report, result: Result, max_chars: int | None = None) -> str | None:
    """Return the command that writes the rows which one of a report's results counted.

    It is None if the result counts no failing rows, or if they cannot be read again, as a data frame's cannot. If its
    windows would make it longer than `max_chars`, it asks for all rows instead.
    """
    origin = report.origin
    if not (origin and _has_rows_to_list(result)):
        return None
    arguments = [origin.contract_file, "--rule", result.planned_id or result.rule_id]
    if report.server and origin.names_server:
        arguments += ["--server", report.server]
    scopes = list(result.scopes or ([report.window] if result.windowed and report.window else []))
    rows = _name_rows(report, origin, result, scopes)
    if rows is None:
        return None
    needs_time = result.rule_name == "condition" or _depends_on_time(report, scopes)
    as_of = ["--as-of", format_iso(report.as_of)] if needs_time else []
    command = _join([*arguments, *rows, *as_of])
    return _join([*arguments, "--all"]) if scopes and max_chars and len(command) > max_chars else command


def _has_rows_to_list(result: Result) -> bool:
    """Return whether a result counts failing rows, and is not carried over from an earlier run that read its object."""
    is_carried_over = result.window_result is not None and not result.scopes
    counts_rows = bool(result.value) and has_failing_rows(result.rule_name)
    return result.status == "fail" and counts_rows and not is_carried_over


def _name_rows(report: Report, origin: Origin, result: Result, scopes: list[Window | None]) -> list[str] | None:
    """Return the arguments that choose the rows which a result is about, or None if no command can reach them."""
    if scopes:
        return [word for scope in scopes for word in ("--window", _name_scope(scope))]
    if batch_file := origin.batch_files.get(result.object or ""):
        return ["--data", batch_file]
    if not origin.reads_server:
        return None
    return ["--all"] if origin.has_windows and not report.window else []


def _join(arguments: list[str]) -> str:
    """Return the whole command, quoted for a shell."""
    return shlex.join(["contract-ops", "failed-rows", *arguments, "-o", FAILED_ROWS_FILE])


def _depends_on_time(report: Report, scopes: list[Window | None]) -> bool:
    """Return whether the rows of these scopes, or with none those of the whole table, change as time passes."""
    if not scopes:
        return report.window is not None
    return any(scope is None or report.window is None or scope > report.window for scope in scopes)


def _name_scope(scope: Window | None) -> str:
    """Return a value of `--window`: the day of a window that is one day in UTC, and otherwise its start."""
    if scope is None:
        return WITHOUT_WINDOW
    start = scope.start.astimezone(UTC)
    is_one_day = scope.end - start == timedelta(days=1) and start.time() == time()
    return start.date().isoformat() if is_one_day else format_iso(start)
