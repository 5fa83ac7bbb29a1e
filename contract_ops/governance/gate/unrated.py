"""Report a change to any attribute of the model that no comparison rates, so that a new one is never taken as safe."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import cache
from typing import Any

from contract_ops.contracts import model
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, Difference
from contract_ops.governance.gate.pairing import Pairing

# The attributes that the gate compares, or that say nothing about the data.
_RATED_ATTRIBUTES: dict[type, str] = {
    model.Contract: "id version path name status domain purpose team owners channel runbook tables servers slas "
    "schedule window upstream consumers change_policy alerting dead_letter engine warnings",
    model.Table: "name physical_name id description fields quality foreign_keys undeclared_fields drift wire "
    "runbook private line",
    model.Field: "name path column id type accepts_dates physical required unique key_position options enum "
    "classified private derived description unit lifecycle drift runbook quality members wire line "
    "unenforced_keys",
    model.QualityRule: "kind id description severity limit arguments unenforced runbook line",
    model.Sla: "kind id elements within deadline stated unenforced server objective calendar runbook line",
    model.WindowSpec: "columns every timezone delay updated_columns full_check all_rows",
    model.DriftPolicy: "sensitivity segment_by holidays",
    model.DeadLetterPolicy: "max_rejected_percent retention",
    model.Schedule: "crons timezone",
}


def find_unrated_changes(pairing: Pairing) -> Iterator[Change]:
    """Yield a change for each unrated attribute that differs in the contract, its settings, objects or fields."""
    old, new = pairing.old, pairing.new
    settings = [(old.window, new.window), (old.schedule, new.schedule), (old.dead_letter, new.dead_letter)]
    for pair in ((old, new), *settings):
        yield from (Change(*difference) for difference in compare_unrated(*pair))
    for old_table, new_table in pairing.tables.items():
        for difference in (*compare_unrated(old_table, new_table), *compare_unrated(old_table.drift, new_table.drift)):
            yield Change(*difference, old_table.name, line=new_table.line)
        for *_, field in model.iter_field_paths(old_table.fields):
            for difference in compare_unrated(field, pairing.fields.get(field)):
                yield Change(*difference, old_table.name, field.path, pairing.fields[field].line)


def compare_unrated(old: Any, new: Any) -> Iterator[Difference]:
    """Yield a weakening for each unrated attribute in which two values of the model differ. Either may be None."""
    if old is None or new is None:
        return
    model_class: type = type(old)
    for name in _list_unrated(model_class):
        if getattr(old, name) != getattr(new, name):
            yield change_types.RULE_LOOSENED, f"its {name.replace('_', ' ')} changed, which may weaken a check"


@cache
def _list_unrated(model_class: type) -> list[str]:
    """Return the attributes of a class of the model that are not rated."""
    rated = next(names for base, names in _RATED_ATTRIBUTES.items() if issubclass(model_class, base)).split()
    return [field.name for field in dataclasses.fields(model_class) if field.compare and field.name not in rated]
