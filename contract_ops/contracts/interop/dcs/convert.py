"""Convert a whole document: its info, its terms and its models."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from contract_ops.common.errors import ContractError, ContractProblem
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.durations import format_iso_duration
from contract_ops.contracts.interop.dcs.definitions import Definitions
from contract_ops.contracts.interop.dcs.fields import FieldConverter
from contract_ops.contracts.interop.dcs.quality import convert_quality
from contract_ops.contracts.interop.dcs.section import Ledger, Section
from contract_ops.contracts.interop.dcs.servers import convert_servers
from contract_ops.contracts.interop.dcs.service_levels import ServiceLevelConverter, parse_simple_duration
from contract_ops.contracts.loader import DCS_VERSION_KEY
from contract_ops.contracts.standard import API_VERSION
from contract_ops.contracts.yaml_reader import ParseError, YamlMap

_KNOWN_VERSIONS = ("0.9", "1.0", "1.1", "1.2")
_STATUS_IN_ODCS = {"in development": "draft"}  # the other statuses have the same names
_UNDECLARED_FIELDS = {True: "ignore", False: "fail"}  # by the value of `additionalFields`


def convert_dcs(document: YamlMap, path: Path) -> tuple[YamlMap, list[str]]:
    """Return a document as ODCS, and notes on what was left out or changed. Raise ContractError if it is malformed.

    Each part of the result has the line of its source, so that loading it reports errors against that file.
    """
    ledger = Ledger()
    try:
        odcs = _convert_document(Section(document, "", ledger), default_id=path.name.split(".")[0])
    except ParseError as error:
        raise ContractError([ContractProblem(str(path), error.line, error.message)]) from None
    return odcs, ledger.describe()


def _convert_document(root: Section, default_id: str) -> YamlMap:
    """Return the ODCS for the top level of a document and all below it."""
    version = root.text(DCS_VERSION_KEY) or ""
    if ".".join(version.split(".")[:2]) not in _KNOWN_VERSIONS:
        root.note(f"version {quote_value(version)} of the specification is not known, and was read as 1.2")
    info = root.child("info")
    terms = root.child("terms")
    contact = info.child("contact")
    definitions = Definitions(root)
    fields = FieldConverter(definitions)
    objects = _convert_models(root, fields)
    definitions.note_unused()
    status = (info.text("status") or "active").lower()
    return root.to_odcs(
        {
            "apiVersion": API_VERSION,
            "kind": "DataContract",
            "id": root.text("id") or default_id,
            "name": info.text("title"),
            "version": info.text("version") or "1.0.0",
            "status": _STATUS_IN_ODCS.get(status, status),
            "domain": info.text("domain"),
            "tags": root.texts("tags"),
            "description": _convert_description(info, terms),
            "authoritativeDefinitions": [*root.links(), *info.links()],
            "team": _convert_team(info, contact),
            "support": _convert_support(info, contact),
            "servers": convert_servers(root),
            "schema": objects,
            "slaProperties": ServiceLevelConverter(fields.by_path).convert(root.child("servicelevels")),
            "customProperties": _convert_notice_period(terms),
        }
    )


def _convert_description(info: Section, terms: Section) -> YamlMap:
    """Return the contract's purpose with its terms of use."""
    return terms.to_odcs(
        {
            "purpose": info.text("description"),
            "usage": terms.text("usage"),
            "limitations": terms.text("limitations"),
            "customProperties": terms.custom_properties("description", "policies", "billing"),
        }
    )


def _convert_team(info: Section, contact: Section) -> YamlMap:
    """Return the owner as the team, with the contact as its member."""
    name = contact.text("name")
    username = contact.text("email") or name
    members = [contact.to_odcs({"username": username, "name": name})] if username else []
    return info.to_odcs({"name": info.text("owner"), "members": members})


def _convert_support(info: Section, contact: Section) -> list[dict[str, str]]:
    """Return the contact's address, and the Slack channel of a common extension to `info`."""
    support = []
    if channel := info.text("slackChannel"):
        support.append({"channel": channel, "tool": "slack"})
    if url := contact.text("url"):
        support.append({"channel": contact.text("name") or "contact", "tool": "other", "url": url})
    return support


def _convert_notice_period(terms: Section) -> list[dict[str, Any]]:
    """Return the change policy that gives consumers the notice that the terms promise."""
    length = parse_simple_duration(terms.peek_text("noticePeriod") or "")
    if length is None:
        return []
    terms.take("noticePeriod")
    return [{"property": "changePolicy", "value": {"noticePeriod": format_iso_duration(length)}}]


def _convert_models(root: Section, fields: FieldConverter) -> list[YamlMap]:
    """Take the models. The top-level `quality` of versions before 1.1 goes to the first, as ODCS has none there."""
    objects = [_convert_model(Section(node, name, root.ledger), fields) for name, node in root.named_mappings("models")]
    fields.link_references()
    if objects and (rules := convert_quality(root)):
        objects[0] |= root.to_odcs({"quality": [*objects[0].get("quality", ()), *rules]})
    if not objects and root.take("schema"):
        root.note(
            "schema: is left out, so the contract has no fields; save its specification as a file, and import that"
        )
    return objects


def _convert_model(model: Section, fields: FieldConverter) -> YamlMap:
    """Return one model, whose location is its name, as an object of `schema`."""
    properties = fields.convert_columns(model)
    _mark_primary_key(model, properties)
    custom_properties = model.custom_properties("config")
    if (allows_others := model.flag("additionalFields")) is not None:
        custom_properties.append({"property": "undeclaredFields", "value": _UNDECLARED_FIELDS[allows_others]})
    return model.to_odcs(
        {
            "name": model.location,
            "businessName": model.text("title"),
            "description": model.text("description"),
            "logicalType": "object",
            "physicalType": model.text("type"),
            "tags": model.texts("tags"),
            "authoritativeDefinitions": model.links(),
            "properties": properties,
            "quality": convert_quality(model),
            "customProperties": custom_properties,
        }
    )


def _mark_primary_key(model: Section, properties: list[YamlMap]) -> None:
    """Mark the columns that a model's `primaryKey` lists. Raise ParseError if it names one that the model lacks."""
    by_name = {column["name"]: column for column in properties}
    names = model.texts("primaryKey") or filter(None, [model.text("primaryKey")])
    for position, name in enumerate(names, start=1):
        if name not in by_name:
            message = (
                f"the primaryKey names the unknown field {quote_value(name)}; {suggest_alternative(name, by_name)}"
            )
            raise ParseError(model.node.line_of("primaryKey"), message)
        by_name[name] |= {"primaryKey": True, "primaryKeyPosition": position}
