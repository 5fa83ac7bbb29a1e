"""Take what drift has found as the new normal."""

from __future__ import annotations

from dataclasses import replace

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.model.profiles import WHOLE_TABLE, DriftState
from contract_ops.model.results import HistoryKey
from contract_ops.store import reports
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction


def accept_findings(db: Transaction, stream: HistoryKey, field: str | None = None) -> dict[str, DriftState]:
    """The findings that were accepted, by `object.field`. `field` may leave out its object, or be just the object."""
    results = reports.load_history(db, stream, last=1)
    names = {
        name for report in results for r in report.results if r.rule == "drift" for name in (r.subject, r.field) if name
    }
    if field is not None and field not in names:
        raise ContractOpsError(
            f"{quote_value(stream.contract)} watches no field {quote_value(field)} for drift; {suggest_alternative(field, names)}"
        )
    baselines = BaselineRepository(stream)
    accepted: dict[str, DriftState] = {}
    for (table, key), marks in baselines.load_newest_states(db).items():
        subjects = {path: table if path == WHOLE_TABLE else f"{table}.{path}" for path in marks}
        named = [path for path in marks if field in (None, path, subjects[path])]
        # Two fields that were exchanged are one finding.
        named += [
            path for path in marks if marks[path].cause == "swap" and any(marks[n].cause == "swap" for n in named)
        ]
        chosen = {path: replace(marks[path], accepted=True) for path in named if not marks[path].accepted}
        if chosen:
            baselines.save_states(db, table, key, marks | chosen)
            accepted |= {subjects[path]: mark for path, mark in chosen.items()}
    return accepted


def describe_accepted(accepted: dict[str, DriftState]) -> str:
    if not accepted:
        return "There is no drift to accept."
    lines = [f"Accepted as normal: {subject} ({mark.cause})" for subject, mark in accepted.items()]
    return "\n".join([*lines, "The next run judges against it."])
