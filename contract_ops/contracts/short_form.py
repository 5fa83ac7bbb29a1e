"""The informal spelling that teams write by hand, rewritten as ODCS."""

from __future__ import annotations

import re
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
from contract_ops.contracts.extensions import VENDOR, ErrorCollector
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.validation import FLAG, NUMBER, SCALAR, TEXT, closed_mapping, list_of
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings, source_text, to_yaml_node

API_VERSION = "v3.2.0"

_TYPES = ("string", "integer", "number", "boolean", "date", "timestamp", "time", "object", "array")
_OPTIONS = ("format", "pattern", "minimum", "maximum")
_FIELD = closed_mapping(
    ("name",),
    name=TEXT | {"minLength": 1},
    **dict.fromkeys(["type", "format", "pattern", "description", "unit", "classification"], TEXT),
    **dict.fromkeys(["required", "unique"], FLAG),
    **dict.fromkeys(["minimum", "maximum"], NUMBER),
    enum=list_of(SCALAR) | {"minItems": 1},
)
_CONTRACT = closed_mapping(
    name=TEXT,
    version=TEXT,
    description=TEXT,
    runbook=TEXT,
    owner=closed_mapping(team=TEXT, slack=TEXT, email=TEXT, runbook=TEXT),
    consumers=list_of(closed_mapping(name=TEXT, team=TEXT, slack=TEXT, use_case=TEXT, uses=list_of(TEXT))),
    schema=closed_mapping(fields=list_of(_FIELD)),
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
_QUOTED = r"""('(?:[^']|'')*'|"(?:[^"]|"")*")"""


def from_short_form(document: YamlMap, file_stem: str, faults: ErrorCollector) -> YamlMap:
    """Each part keeps the line of the part that it came from, so that later errors point into the author's file."""
    if not faults.validate(to_yaml_node({"file": document}, document.line), "file", closed_mapping(contract=_CONTRACT)):
        return document
    short = document["contract"]
    name, owner, versioning = short.get("name", file_stem), short.get("owner", {}), short.get("versioning", {})
    major = re.search(r"[_-]v([0-9]+)$", name)
    runbook = short.get("runbook", owner.get("runbook"))
    fields = [_field(node, faults) for node in iter_mappings(short.get("schema"), "fields")]
    _add_quality(short.get("quality"), fields, faults)
    servers = [_server(node, faults) for node in iter_mappings(short.get("delivery"), "locations")]
    uses = [f"{_consumer_name(c)}: {c['use_case']}" for c in iter_mappings(short, "consumers") if "use_case" in c]
    return _part(
        short,
        apiVersion=API_VERSION,
        kind="DataContract",
        id=name,
        name=name,
        version=short.get("version", f"{major[1] if major else 1}.0.0"),
        status="active",
        description=_part(short, purpose=short.get("description"), usage="\n".join(uses)),
        servers=servers,
        team=_part(short, name=owner.get("team"), members=_if(owner.get("email"), "username", role="owner")),
        support=_if(owner.get("slack"), "channel", tool="slack", scope="notifications"),
        authoritativeDefinitions=_if(runbook, "url", type="runbook"),
        schema=[_part(short, name=name, logicalType="object", properties=fields)],
        slaProperties=_freshness(short.get("delivery"), name, fields, servers, faults),
        customProperties=[*_consumers(short, name, faults), *_policy(versioning, faults)],
    )


def _part(origin: YamlMap, /, **values: Any) -> YamlMap:
    part: YamlMap = to_yaml_node(
        {k: v for k, v in values.items() if v is not None and v not in ("", [], {})}, origin.line
    )
    part.lines = origin.lines
    return part


def _if(value: str | None, key: str, **rest: str) -> list[dict[str, str]]:
    return [{**rest, key: value} if "property" in rest else {key: value, **rest}] if value else []


def _field(node: YamlMap, faults: ErrorCollector) -> YamlMap:
    kind, options = node.get("type", "string").lower(), {key: node[key] for key in _OPTIONS if key in node}
    physical = parse_physical_type(kind)
    if kind == "uuid" and options.setdefault("format", kind) != kind:
        faults.error(node.line_of("format"), "the type uuid is a format already; remove 'format', or use string")
    if kind not in _TYPES:
        kind = physical.logical
        if kind is None:
            faults.error(
                node.line_of("type"),
                f"unknown type {quote_value(node['type'])}; {suggest_alternative(node['type'], _TYPES)}",
            )
    as_text = kind == "string" and options.get("format") == ISO_8601
    values = node.get("enum", ())
    return _part(
        node,
        name=node["name"],
        logicalType="timestamp" if as_text else kind,
        physicalType=node["type"] if physical.size is not None else None,  # varchar(10) is a promise too
        logicalTypeOptions=_part(node, **options),
        **{key: node.get(key) for key in ("description", "classification", "required", "unique")},
        enum=[{"value": source_text(values, i) if kind == "string" else value} for i, value in enumerate(values)],
        customProperties=_if(node.get("unit"), "value", property="unit"),
    )


def _add_quality(quality: YamlMap | None, fields: list[YamlMap], faults: ErrorCollector) -> None:
    by_name = {field.get("name"): field for field in fields}
    for node in (*iter_mappings(quality, "completeness"), *iter_mappings(quality, "validity")):
        with faults.catch_at(node.line):
            field = by_name.get(node["field"])
            if field is None:
                raise ValueError(
                    f"unknown field {quote_value(node['field'])}; {suggest_alternative(node['field'], map(str, by_name))}"
                )
            if "threshold" in node:
                allowed = 100 - _percent(node["threshold"])
                field.pop("required", None)
                rule = _part(node, metric="nullValues", unit="percent", mustBeLessOrEqualTo=allowed)
            else:
                implementation = {"check": "condition", "expression": _condition(node["rule"], node["field"], by_name)}
                rule = _part(node, type="custom", engine=VENDOR, implementation=implementation)
            field.setdefault("quality", to_yaml_node([], node.line)).append(rule)


def _percent(text: str) -> Decimal:
    found = re.fullmatch(r"(?:>=? *)?([0-9]{1,3}(?:\.[0-9]{1,12})?) *%", text.strip())
    if not found or Decimal(found[1]) > 100:
        raise ValueError(f"the threshold {quote_value(text)} is not a percentage; write it like 99.5%")
    return Decimal(found[1])


def _condition(rule: str, name: str, fields: dict[Any, YamlMap]) -> str:
    """`timestamp` and `value` become the field, unless they name another, and `48 hours` becomes an interval."""
    column = '"' + name.replace('"', '""') + '"'

    def interval(found: re.Match[str]) -> str:
        if found.string[: found.start()].rstrip().upper().endswith("INTERVAL"):
            return found[0]
        amount, unit = to_largest_unit(parse_duration(found[0]))
        return f"INTERVAL '{amount} {unit}' "

    def stand_in(found: re.Match[str]) -> str:
        return found[0] if found[0] in fields else column

    pieces = re.split(_QUOTED, rule)
    for index in range(0, len(pieces), 2):
        literal_follows = r"(?!\s*$)" if index + 1 < len(pieces) else ""  # as in TIMESTAMP '2026-01-01'
        named = re.sub(rf"(?i)(?<!::)(?<!as )\b(timestamp|value)\b{literal_follows}", stand_in, pieces[index])
        pieces[index] = "".join(
            p if i % 2 else DURATION_IN_WORDS.sub(interval, p) for i, p in enumerate(re.split(_QUOTED, named))
        )
    return "".join(pieces).strip()


def _server(node: YamlMap, faults: ErrorCollector) -> YamlMap:
    name, form, path = node["type"], node.get("format"), node.get("path")
    if form == "kafka" or "topic" in node:
        topic = _if(node.get("topic"), "value", property="topic")
        host = node.get("host", "${KAFKA_BOOTSTRAP_SERVERS}")
        return _part(node, server=name, type="kafka", host=host, customProperties=topic)
    if not path:
        faults.error(node.line, f"the location {quote_value(name)} needs a 'path' or a 'topic'")
    elif path.startswith("s3://"):
        return _part(node, server=name, type="s3", location=path, format=form)
    return _part(node, server=name, type="local", path=path, format=form or str(path).rpartition(".")[2])


def _freshness(
    delivery: YamlMap | None, table: str, fields: list[YamlMap], servers: list[YamlMap], faults: ErrorCollector
) -> list[YamlMap]:
    if delivery is None or "freshness" not in delivery:
        return []
    given, names = delivery["freshness"], [server.get("server", "") for server in servers]
    times = [field["name"] for field in fields if field.get("logicalType") in ("timestamp", "date")]
    promises = []
    for server, text in given.items() if isinstance(given, YamlMap) else [(None, given)]:
        with faults.catch_at(given.line_of(server) if server else delivery.line_of("freshness")):
            if server is not None and server not in names:
                raise ValueError(
                    f"no location has the type {quote_value(server)}; {suggest_alternative(server, names)}"
                )
            amount, unit = to_largest_unit(find_duration(str(text)))
            promises.append(
                _part(
                    delivery,
                    property="latency",
                    value=amount,
                    unit=unit,
                    element=f"{table}.{times[0]}" if times else None,
                    description=str(text),
                    customProperties=_if(server, "value", property="server"),
                )
            )
    return promises


def _consumer_name(node: YamlMap) -> str | None:
    return node.get("name") or node.get("team")


def _consumers(short: YamlMap, table: str, faults: ErrorCollector) -> list[dict[str, Any]]:
    consumers = []
    for node in iter_mappings(short, "consumers"):
        if not _consumer_name(node):
            faults.error(node.line, "a consumer needs a 'team' or a 'name'")
        uses = [f"{table}.{name.removeprefix(table + '.')}" for name in node.get("uses", ())]
        consumers.append(
            _part(node, name=_consumer_name(node), team=node.get("team"), channel=node.get("slack"), uses=uses)
        )
    return [{"property": "consumers", "value": consumers}] if consumers else []


def _policy(versioning: YamlMap, faults: ErrorCollector) -> list[YamlMap]:
    if not versioning:
        return []
    policy = {}
    if "deprecation_policy" in versioning:
        with faults.catch_at(versioning.line_of("deprecation_policy")):
            policy["noticePeriod"] = format_iso_duration(find_duration(versioning["deprecation_policy"]))
    entry = _part(versioning, property="changePolicy", description="; ".join(versioning.values()))
    entry["value"] = to_yaml_node(policy, versioning.line)
    return [entry]
