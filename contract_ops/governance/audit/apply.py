"""Apply the first phase of an audit to the contract's file, keeping its comments and its layout."""

from __future__ import annotations

import io
import json
import math
import shutil
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from contract_ops.common.atomic_files import atomic_write
from contract_ops.common.encoding import decode_text
from contract_ops.common.errors import ContractError, ContractOpsError
from contract_ops.contracts.loader import load
from contract_ops.contracts.model import Consumer, Contract, Field, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.contracts.thresholds import NONE_ALLOWED, OPERATORS
from contract_ops.governance.audit.findings import Audit, Recommendation
from contract_ops.governance.gate import policy
from contract_ops.rules.rule import Rule

_MAX_LINE_WIDTH = 4096  # wide enough that no line of the file is folded


class _EditTarget(NamedTuple):
    """The YAML mapping that a recommendation changes."""

    node: Any
    siblings: Any = None  # for a field, the `properties` list that it is in


class _EditableFile:
    """A contract's file as a YAML `document` that can be edited, and written back in the file's own style."""

    def __init__(self, path: Path) -> None:
        text = decode_text(path.read_bytes())
        self._is_json = path.suffix.lower() == ".json"
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._yaml = YAML()
        self._yaml.preserve_quotes = True
        self._yaml.width = _MAX_LINE_WIDTH
        self._yaml.brace_single_entry_mapping_in_flow_sequence = True  # or [{value: a}] would become [value: a]
        _, indent, offset = load_yaml_guess_indent(text)
        self._yaml.indent(mapping=2, sequence=indent or 4, offset=offset or 0)
        self.document = self._yaml.load(text.replace("\r\n", "\n"))

    def write(self, path: Path) -> None:
        """Write the document to `path`, in UTF-8."""
        text = io.StringIO()
        if self._is_json:
            print(json.dumps(self.document, indent=2, ensure_ascii=False), file=text)
        else:
            self._yaml.dump(self.document, text)
        path.write_text(text.getvalue(), encoding="utf-8", newline=self._newline)


def apply_first_phase(audit: Audit, today: date, observed: Sequence[Consumer]) -> policy.GateResult | None:
    """Rewrite the contract's file with the first phase's changes and a new version, and return the gate's result.

    Returns None if the first phase is empty. The file is written even if the gate blocks the change. It stays as it
    was if the edit cannot be made safely, which raises `ContractOpsError`.
    """
    contract = audit.contract
    recommendations = [recommendation for recommendation in audit.recommendations if recommendation.phase == 1]
    if not recommendations:
        return None
    file = _EditableFile(contract.path)
    if "apiVersion" not in file.document:
        raise ContractOpsError(f"{contract.path} is in the short form; rewrite it with 'import' first")
    _edit_document(file.document, contract, recommendations, today)
    with atomic_write(contract.path) as partial:
        file.write(partial)
        needed_bump = _run_gate(contract, partial, today, observed).bump
        file.document["version"] = policy.bump_version(contract.version, needed_bump)
        file.write(partial)
        result = _run_gate(contract, partial, today, observed)
        _check_no_side_effects(result, recommendations)
        shutil.copymode(contract.path, partial)
    return result


def _run_gate(contract: Contract, edited: Path, today: date, observed: Sequence[Consumer]) -> policy.GateResult:
    """Return the gate's result for the change from a contract to its edited file."""
    try:
        return policy.ContractChange(contract, load(edited), today, observed_consumers=observed).evaluate()
    except ContractError as error:
        raise ContractOpsError(
            f"{contract.path} would no longer load ({error.problems[0].message}); make the changes by hand"
        ) from None


def _check_no_side_effects(result: policy.GateResult, recommendations: Sequence[Recommendation]) -> None:
    """Raise if another field has changed too, as an edit to a YAML anchor changes every place that refers to it."""
    intended = {(recommendation.object, recommendation.field) for recommendation in recommendations}
    for assessed in result.changes:
        if assessed.change.field and (assessed.change.object, assessed.change.field) not in intended:
            raise ContractOpsError(
                f"{result.contract.id}: {assessed.subject} would change too, by a YAML anchor; edit it by hand"
            )


def _edit_document(document: Any, contract: Contract, recommendations: Sequence[Recommendation], today: date) -> None:
    """Make each recommended change in the contract's document."""
    # Targets are found by their indexes, so all are found before any list is changed.
    targets = [_find_target(document, contract, recommendation) for recommendation in recommendations]
    for recommendation, target in zip(recommendations, targets, strict=True):
        if recommendation.rule:
            _edit_rule(target.node, recommendation.rule, recommendation)
        elif recommendation.action == "remove":
            del target.siblings[_index_by_identity(target.siblings, target.node)]
        elif recommendation.action == "promote":
            _set_key(target.node, "required", True)
        elif recommendation.action == "demote":
            _deprecate_field(target.node, today, contract.change_policy.notice_period)


def _find_target(document: Any, contract: Contract, recommendation: Recommendation) -> _EditTarget:
    """Return the SLA, the field or the quality rule of the document that a recommendation changes."""
    rule = recommendation.rule
    if rule and rule.kind is MeasureKind.FRESHNESS:
        return _EditTarget(document["slaProperties"][_index_by_identity(contract.slas, rule.argument)])
    table = contract.table(recommendation.object or "")
    field_path = table.find(recommendation.field) if recommendation.field else None
    target = _find_field(document["schema"][contract.tables.index(table)], table, field_path or ())
    if not rule or rule.name == "required":
        return target
    owner = field_path[-1] if field_path else table
    return _EditTarget(target.node["quality"][_quality_index(owner, rule)])


def _find_field(table_node: Any, table: Table, field_path: Sequence[Field]) -> _EditTarget:
    """Follow a field path down from its object's node. An empty path gives the object itself."""
    node = table_node
    siblings = None
    parent: Field | None = None
    for field in field_path:
        if parent is None or parent.type == "object":
            siblings = node["properties"]
            node = siblings[(parent.members if parent else table.fields).index(field)]
        elif parent.type == "map":
            node = node["map"][("key", "value")[parent.members.index(field)]]
        else:
            node = node["items"]
        parent = field
    return _EditTarget(node, siblings)


def _quality_index(owner: Table | Field, rule: Rule) -> int:
    """Return the index of the entry in an object's or a field's `quality` list that a rule was planned from."""
    entries = [(entry.kind, entry.id, entry.line, entry.limit or NONE_ALLOWED) for entry in owner.quality]
    return entries.index((rule.name, rule.declared_id, rule.line, rule.limit))


def _index_by_identity(items: Sequence[object], wanted: object) -> int:
    """Return the index of this very item, where `list.index` might find an equal one before it."""
    return next(index for index, item in enumerate(items) if item is wanted)


def _deprecate_field(node: Any, today: date, notice_period: timedelta) -> None:
    """Make a field optional and deprecated, with its sunset on the first whole day after the notice period."""
    if "required" in node:
        node["required"] = False
    sunset = today + timedelta(days=math.ceil(notice_period / timedelta(days=1)))
    lifecycle = {
        "stage": "deprecated",
        "deprecatedOn": DoubleQuotedScalarString(str(today)),
        "sunsetOn": DoubleQuotedScalarString(str(sunset)),
    }
    others = [custom for custom in node.get("customProperties", ()) if custom.get("property") != "lifecycle"]
    _set_key(node, "customProperties", [*others, {"property": "lifecycle", "value": lifecycle}])


def _edit_rule(node: Any, rule: Rule, recommendation: Recommendation) -> None:
    """Make a rule a warning, or give it the recommended limit. A `required` field gets a limit on its nulls."""
    limit = [int(bound) if bound == int(bound) else bound for bound in recommendation.limit]  # 5, and not 5.0
    if recommendation.action == "demote":
        _set_key(node, "severity", "warning")
    elif rule.kind is MeasureKind.FRESHNESS:
        _set_duration(node, seconds=int(limit[0]))
    elif rule.name == "required":
        node["required"] = False
        null_limit = {"metric": "nullValues", "unit": "percent", "mustBeLessOrEqualTo": limit[0]}
        _set_key(node, "quality", [*node.get("quality", ()), null_limit])
    elif rule.kind is MeasureKind.ROW_COUNT:
        _set_operator(node, "mustBeBetween", limit)
    else:
        _set_operator(node, "mustBeLessOrEqualTo", limit[0])
        _set_key(node, "unit", "percent")


def _set_duration(sla_node: Any, seconds: int) -> None:
    """Set an SLA's value, in hours if it is a whole number of them and otherwise in minutes."""
    minutes = seconds // 60
    value, unit = (minutes, "min") if minutes % 60 else (minutes // 60, "h")
    _set_key(sla_node, "value", value)
    _set_key(sla_node, "unit", unit)


def _set_operator(quality_node: Any, operator: str, bound: object) -> None:
    """Give a quality rule this operator and bound, in place of any other."""
    _set_key(quality_node, operator, bound)
    for other in OPERATORS.keys() - {operator}:
        quality_node.pop(other, None)


def _set_key(node: Any, key: str, value: Any) -> None:
    """Set a key of a YAML mapping.

    A new key goes second. After the last, it would follow the comment that begins the next section.
    """
    if key in node:
        node[key] = value
    else:
        node.insert(1, key, value)
