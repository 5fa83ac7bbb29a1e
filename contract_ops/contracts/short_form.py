"""Rewrite the short form, the informal contract that teams write by hand, as an ODCS document.

The result is loaded like any other ODCS. Each part of it keeps the line of the part that it came from, so that later
errors point into the author's file.
"""

from __future__ import annotations

import re
from collections.abc import Container
from decimal import Decimal
from typing import Any

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.durations import (
    DURATION_IN_WORDS,
    find_duration,
    format_iso_duration,
    parse_duration,
    to_largest_unit,
)
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.extensions import VENDOR
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.standard import API_VERSION
from contract_ops.contracts.validation import FLAG, NUMBER, SCALAR, TEXT, closed_mapping, list_of
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings, source_text, to_yaml_node

_LOGICAL_TYPES = ("string", "integer", "number", "boolean", "date", "timestamp", "time", "object", "array")
_OPTION_KEYS = ("format", "pattern", "minimum", "maximum")  # the keys of a field that become `logicalTypeOptions`
_FIELD_SCHEMA = closed_mapping(
    ("name",),
    name=TEXT | {"minLength": 1},
    **dict.fromkeys(["type", "format", "pattern", "description", "unit", "classification"], TEXT),
    **dict.fromkeys(["required", "unique"], FLAG),
    **dict.fromkeys(["minimum", "maximum"], NUMBER),
    enum=list_of(SCALAR) | {"minItems": 1},
)
_CONTRACT_SCHEMA = closed_mapping(
    name=TEXT,
    version=TEXT,
    description=TEXT,
    runbook=TEXT,
    owner=closed_mapping(team=TEXT, slack=TEXT, email=TEXT, runbook=TEXT),
    consumers=list_of(closed_mapping(name=TEXT, team=TEXT, slack=TEXT, use_case=TEXT, uses=list_of(TEXT))),
    schema=closed_mapping(fields=list_of(_FIELD_SCHEMA)),
    quality=closed_mapping(
        completeness=list_of(closed_mapping(("field", "threshold"), field=TEXT, threshold=TEXT)),
        validity=list_of(closed_mapping(("field", "rule"), field=TEXT, rule=TEXT)),
    ),
    delivery=closed_mapping(
        locations=list_of(closed_mapping(("type",), type=TEXT, format=TEXT, path=TEXT, topic=TEXT, host=TEXT)),
        freshness={"type": ["object", "string"]},
    ),
    versioning=closed_mapping(deprecation_policy=TEXT, breaking_change_policy=TEXT),
)
# A SQL string or quoted name. Splitting by it leaves the unquoted text at the even indexes.
_SQL_QUOTED = re.compile(r"""('(?:[^']|'')*'|"(?:[^"]|"")*")""")
_FIELD_PLACEHOLDER = r"(?i)(?<!::)(?<!as )\b(timestamp|value)\b"  # but not as the type of a cast


def from_short_form(document: YamlMap, file_stem: str, collector: ErrorCollector) -> YamlMap:
    """Return the ODCS document that a short-form document stands for, with one object named after the contract.

    `file_stem` is the default name. The result is usable only if the collector has no errors afterwards.
    """
    root = to_yaml_node({"file": document}, document.line)
    if not collector.validate(root, "file", closed_mapping(contract=_CONTRACT_SCHEMA)):
        return document
    short = document["contract"]
    name = short.get("name", file_stem)
    owner = short.get("owner", {})
    runbook = short.get("runbook", owner.get("runbook"))
    delivery = short.get("delivery")
    fields = [_convert_field(node, collector) for node in iter_mappings(short.get("schema"), "fields")]
    _add_quality_rules(short.get("quality"), fields, collector)
    servers = [_convert_location(node, collector) for node in iter_mappings(delivery, "locations")]
    members = [{"username": owner["email"], "role": "owner"}] if owner.get("email") else []
    support = [{"channel": owner["slack"], "tool": "slack", "scope": "notifications"}] if owner.get("slack") else []
    return _derive_node(
        short,
        apiVersion=API_VERSION,
        kind="DataContract",
        id=name,
        name=name,
        version=short.get("version", _version_from_name(name)),
        status="active",
        description=_derive_node(short, purpose=short.get("description"), usage=_describe_use_cases(short)),
        servers=servers,
        team=_derive_node(short, name=owner.get("team"), members=members),
        support=support,
        authoritativeDefinitions=[{"url": runbook, "type": "runbook"}] if runbook else [],
        schema=[_derive_node(short, name=name, logicalType="object", properties=fields)],
        slaProperties=_convert_freshness(delivery, _find_time_column(name, fields), servers, collector),
        customProperties=[
            *_custom_property("consumers", _convert_consumers(short, name, collector)),
            *_convert_versioning(short.get("versioning"), collector),
        ],
    )


def _derive_node(source: YamlMap, /, **values: Any) -> YamlMap:
    """Return a mapping of the values that are not None or empty, placed on the lines of the node that it came from."""
    present = {key: value for key, value in values.items() if value is not None and value not in ("", [], {})}
    node: YamlMap = to_yaml_node(present, source.line)
    node.lines = source.lines
    return node


def _custom_property(name: str, value: Any) -> list[dict[str, Any]]:
    """Return a `customProperties` list with this one property, or an empty list if the value is None or empty."""
    return [{"property": name, "value": value}] if value else []


def _version_from_name(name: str) -> str:
    """Return the version that a contract's name implies: 2.0.0 for `orders_v2`, and 1.0.0 without such a suffix."""
    suffix = re.search(r"[_-]v([0-9]+)$", name)
    return f"{suffix[1]}.0.0" if suffix else "1.0.0"


def _convert_field(node: YamlMap, collector: ErrorCollector) -> YamlMap:
    """Return the ODCS property for one entry of `schema.fields`."""
    type_name = node.get("type", "string").lower()
    physical = parse_physical_type(type_name)
    options = _convert_options(node, type_name, collector)
    logical_type = type_name if type_name in _LOGICAL_TYPES else physical.logical
    if logical_type is None:
        remedy = suggest_alternative(node["type"], _LOGICAL_TYPES)
        collector.error(node.line_of("type"), f"unknown type {quote_value(node['type'])}; {remedy}")
    is_timestamp_as_text = logical_type == "string" and options.get("format") == ISO_8601
    return _derive_node(
        node,
        name=node["name"],
        logicalType="timestamp" if is_timestamp_as_text else logical_type,
        physicalType=node["type"] if physical.size is not None else None,  # the size in varchar(10) is a rule too
        logicalTypeOptions=_derive_node(node, **options),
        **{key: node.get(key) for key in ("description", "classification", "required", "unique")},
        enum=_convert_enum(node, logical_type),
        customProperties=_custom_property("unit", node.get("unit")),
    )


def _convert_options(node: YamlMap, type_name: str, collector: ErrorCollector) -> dict[str, Any]:
    """Return a field's `logicalTypeOptions`. The type `uuid` is a string with the format `uuid`."""
    options = {key: node[key] for key in _OPTION_KEYS if key in node}
    if type_name == "uuid":
        options.setdefault("format", "uuid")
        if options["format"] != "uuid":
            collector.error(node.line_of("format"), "the type uuid is a format already; remove 'format', or use string")
    return options


def _convert_enum(node: YamlMap, logical_type: str | None) -> list[dict[str, Any]]:
    """Return a field's ODCS `enum`. A string field's values are the text that their author typed."""
    values = node.get("enum", ())
    if logical_type == "string":
        values = [source_text(values, index) for index in range(len(values))]
    return [{"value": value} for value in values]


def _add_quality_rules(quality: YamlMap | None, fields: list[YamlMap], collector: ErrorCollector) -> None:
    """Add each `completeness` and `validity` entry, as a quality rule, to the ODCS property that it names."""
    fields_by_name = {field.get("name"): field for field in fields}
    for node in (*iter_mappings(quality, "completeness"), *iter_mappings(quality, "validity")):
        with collector.catch_at(node.line):
            name = node["field"]
            if name not in fields_by_name:
                remedy = suggest_alternative(name, map(str, fields_by_name))
                raise ValueError(f"unknown field {quote_value(name)}; {remedy}")
            field = fields_by_name[name]
            if "threshold" in node:
                max_null_percent = 100 - _parse_percent(node["threshold"])
                rule = _derive_node(node, metric="nullValues", unit="percent", mustBeLessOrEqualTo=max_null_percent)
                field.pop("required", None)  # the threshold takes its place
            else:
                expression = _convert_condition(node["rule"], name, fields_by_name)
                implementation = {"check": "condition", "expression": expression}
                rule = _derive_node(node, type="custom", engine=VENDOR, implementation=implementation)
            field.setdefault("quality", to_yaml_node([], node.line)).append(rule)


def _parse_percent(text: str) -> Decimal:
    """Return the number in a threshold such as `99.5%` or `>= 99.5%`. Raise ValueError unless it is 0 to 100."""
    match = re.fullmatch(r"(?:>=? *)?([0-9]{1,3}(?:\.[0-9]{1,12})?) *%", text.strip())
    if not match or Decimal(match[1]) > 100:
        raise ValueError(f"the threshold {quote_value(text)} is not a percentage; write it like 99.5%")
    return Decimal(match[1])


def _convert_condition(rule: str, field_name: str, field_names: Container[str | None]) -> str:
    """Return the SQL condition for a validity rule such as `timestamp >= NOW() - 48 hours`.

    The words `timestamp` and `value` become the rule's field, unless they name a field themselves, and a duration in
    words becomes an interval. Quoted text is left alone.
    """
    column = '"' + field_name.replace('"', '""') + '"'
    pieces = _SQL_QUOTED.split(rule)
    for index in range(0, len(pieces), 2):
        placeholder = _FIELD_PLACEHOLDER
        if index + 1 < len(pieces):
            placeholder += r"(?!\s*$)"  # right before quoted text it is a keyword, as in TIMESTAMP '2026-01-01'
        with_column = re.sub(placeholder, lambda word: word[0] if word[0] in field_names else column, pieces[index])
        pieces[index] = _convert_durations(with_column)
    return "".join(pieces).strip()


def _convert_durations(condition: str) -> str:
    """Replace each duration in words, outside quotes, with a SQL interval."""
    pieces = _SQL_QUOTED.split(condition)
    pieces[::2] = [DURATION_IN_WORDS.sub(_to_interval, piece) for piece in pieces[::2]]
    return "".join(pieces)


def _to_interval(duration: re.Match[str]) -> str:
    """Return the SQL interval for a matched duration, or the match itself if INTERVAL stands before it already."""
    text_before = duration.string[: duration.start()]
    if text_before.rstrip().upper().endswith("INTERVAL"):
        return duration[0]
    amount, unit = to_largest_unit(parse_duration(duration[0]))
    return f"INTERVAL '{amount} {unit}' "


def _convert_location(node: YamlMap, collector: ErrorCollector) -> YamlMap:
    """Return the Kafka, S3 or local server for one entry of `delivery.locations`, whose `type` becomes its name."""
    name = node["type"]
    data_format = node.get("format")
    path = node.get("path")
    if data_format == "kafka" or "topic" in node:
        host = node.get("host", "${KAFKA_BOOTSTRAP_SERVERS}")
        topic = _custom_property("topic", node.get("topic"))
        return _derive_node(node, server=name, type="kafka", host=host, customProperties=topic)
    if not path:
        collector.error(node.line, f"the location {quote_value(name)} needs a 'path' or a 'topic'")
    elif path.startswith("s3://"):
        return _derive_node(node, server=name, type="s3", location=path, format=data_format)
    extension = str(path).rpartition(".")[2]
    return _derive_node(node, server=name, type="local", path=path, format=data_format or extension)


def _find_time_column(table: str, fields: list[YamlMap]) -> str | None:
    """Return a reference to the first timestamp or date field, on which freshness is measured, or None."""
    for field in fields:
        if field.get("logicalType") in ("timestamp", "date"):
            return f"{table}.{field['name']}"
    return None


def _convert_freshness(
    delivery: YamlMap | None, time_column: str | None, servers: list[YamlMap], collector: ErrorCollector
) -> list[YamlMap]:
    """Return the latency SLAs for `delivery.freshness`, which is one sentence, or a sentence for each location."""
    if delivery is None or "freshness" not in delivery:
        return []
    freshness = delivery["freshness"]
    sentences = freshness.items() if isinstance(freshness, YamlMap) else [(None, freshness)]
    server_names = [server.get("server", "") for server in servers]
    slas = []
    for server_name, sentence in sentences:
        line = freshness.line_of(server_name) if server_name else delivery.line_of("freshness")
        with collector.catch_at(line):
            if server_name is not None and server_name not in server_names:
                remedy = suggest_alternative(server_name, server_names)
                raise ValueError(f"no location has the type {quote_value(server_name)}; {remedy}")
            amount, unit = to_largest_unit(find_duration(str(sentence)))
            sla = _derive_node(
                delivery,
                property="latency",
                value=amount,
                unit=unit,
                element=time_column,
                description=str(sentence),
                customProperties=_custom_property("server", server_name),
            )
            slas.append(sla)
    return slas


def _consumer_name(node: YamlMap) -> str | None:
    """Return a consumer's name, or else its team's."""
    return node.get("name") or node.get("team")


def _describe_use_cases(short: YamlMap) -> str:
    """Return a line for each consumer that states a use case."""
    consumers = iter_mappings(short, "consumers")
    return "\n".join(f"{_consumer_name(node)}: {node['use_case']}" for node in consumers if "use_case" in node)


def _convert_consumers(short: YamlMap, table: str, collector: ErrorCollector) -> list[YamlMap]:
    """Return the entries of the `consumers` extension, with each used field written as `object.field`."""
    consumers = []
    for node in iter_mappings(short, "consumers"):
        name = _consumer_name(node)
        if not name:
            collector.error(node.line, "a consumer needs a 'team' or a 'name'")
        uses = [f"{table}.{field_name.removeprefix(table + '.')}" for field_name in node.get("uses", ())]
        consumers.append(_derive_node(node, name=name, team=node.get("team"), channel=node.get("slack"), uses=uses))
    return consumers


def _convert_versioning(versioning: YamlMap | None, collector: ErrorCollector) -> list[YamlMap]:
    """Return a `customProperties` list with the change policy, or an empty list if there is no `versioning`.

    The duration in `deprecation_policy` is the notice period. The policies' wording is kept as the description.
    """
    if not versioning:
        return []
    policy = {}
    if "deprecation_policy" in versioning:
        with collector.catch_at(versioning.line_of("deprecation_policy")):
            policy["noticePeriod"] = format_iso_duration(find_duration(versioning["deprecation_policy"]))
    entry = _derive_node(versioning, property="changePolicy", description="; ".join(versioning.values()))
    entry["value"] = to_yaml_node(policy, versioning.line)  # set apart, as it must stay even if it is empty
    return [entry]
