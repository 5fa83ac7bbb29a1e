"""Contracts in the Data Contract Specification are recognised, and converted to ODCS that means the same."""

from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest

import contract_ops
from contract_ops.common.errors import ContractError
from contract_ops.contracts.interop.dcs.convert import convert_dcs
from contract_ops.contracts.loader import load_document
from contract_ops.contracts.standard import odcs_schema
from contract_ops.contracts.yaml_reader import parse_document, read_document
from contract_ops.contracts.yaml_writer import to_yaml
from contract_ops_tests.building import text

POTTERY = """
dataContractSpecification: 1.2.0
id: urn:pottery
info:
  title: Pottery
  version: 1.10
  owner: kiln team
  contact: {name: Ada, email: ada@example.com, url: "https://example.com/ada"}
terms: {usage: Reports, billing: free, noticePeriod: P2M}
servers:
  here: {type: local, path: "{model}.csv", environment: prod}
  db: {type: postgres, host: db.example.com, database: shop}
  bus: {type: kafka, host: "bus.example.com:9092", topic: pots, format: json}
models:
  kilns:
    fields:
      id: {$ref: "#/definitions/kiln", primary: true}
  pots:
    primaryKey: [kiln, number]
    additionalFields: false
    examples: ["1,2"]
    fields:
      kiln: {$ref: "#/definitions/kiln", references: kilns.id, maxLength: 2}
      number: {type: int, minimum: 0, enum: ["0", "1", "2"]}
      price: {type: decimal, precision: 6, scale: 2, exclusiveMaximum: 99.5}
      potter: {type: text, pii: true, format: email}
      made_at: {type: timestamp, required: true}
      loaded_at: {type: timestamp}
    quality:
      - {type: sql, query: "SELECT count(*) FROM {model}", mustBeBetween: [1, 2]}
      - {type: custom, engine: soda, implementation: {type: row_count}}
definitions:
  kiln: {type: text, pattern: "^K", maxLength: 9, required: true, x-colour: red}
  glaze: {type: text}
servicelevels:
  freshness: {threshold: 90m, timestampField: pots.made_at}
  latency: {threshold: 25h, sourceTimestampField: pots.made_at, processedTimestampField: pots.loaded_at}
  frequency: {type: batch, interval: daily}
  retention: {period: P1Y, unlimited: false}
"""
HEADER = "kiln,number,price,potter,made_at,loaded_at\n"


def convert(body):
    odcs, notes = convert_dcs(parse_document(f"dataContractSpecification: 0.9.3\n{body}"), Path("c.yaml"))
    return load_document(parse_document(to_yaml(odcs)), Path("c.yaml")), notes


def convert_field(keys, rest=""):
    contract, notes = convert(f"models: {{m: {{fields: {{f: {keys}}}}}}}\n{rest}")
    return contract.tables[0].fields[0], notes


def test_loading_gives_one_error_with_the_remedy(cli):
    with pytest.raises(ContractError) as raised:
        contract_ops.load(text("c.yaml", POTTERY))
    (problem,) = raised.value.problems
    assert "Data Contract Specification" in problem.message
    assert "contract-ops import" in problem.message
    assert [cli(*command, "c.yaml").code for command in (["lint"], ["check"], ["gate", "c.yaml"])] == [2, 2, 2]


def test_a_whole_contract_is_converted(cli):
    finished = cli("import", text("c.yaml", POTTERY), "-o", "new.yaml")
    assert finished.err.splitlines()[1:] == [
        "pots.quality: the checks for 'soda' are kept but not run; rewrite them as rules",
        "definitions: left out, as no field refers to them: glaze",
        "kilns.id, pots.kiln: a contract has no place for 'x-colour' here",
        "pots: a contract has no place for 'examples' here",
    ]
    jsonschema.validate(read_document(Path("new.yaml")), odcs_schema())
    assert cli("lint", "new.yaml").code == 0
    contract = contract_ops.load("new.yaml")
    assert (contract.id, contract.version, contract.owner) == ("urn:pottery", "1.10", "kiln team")
    assert contract.change_policy.notice_period == timedelta(days=60)
    assert (contract.server("db").settings["port"], contract.server("bus").settings["topic"]) == (5432, "pots")
    assert [(sla.kind, sla.within, sla.elements) for sla in contract.slas] == [
        ("freshness", timedelta(minutes=90), ("pots.made_at",)),
        ("frequency", timedelta(days=1), ("pots.made_at",)),
        ("retention", None, ()),
    ]
    pots = contract.table("pots")
    kiln, number, price, potter, *_ = pots.fields
    assert (kiln.required, kiln.key_position, dict(kiln.options)) == (True, 1, {"pattern": "^K", "maxLength": 2})
    assert (number.enum, number.options["minimum"], number.key_position) == ((0, 1, 2), 0, 2)
    assert (price.physical.spelling, price.options["exclusiveMaximum"]) == ("decimal(6,2)", Decimal("99.5"))
    assert (potter.classified, pots.undeclared_fields) == (True, "fail")


@pytest.mark.parametrize(
    ("row", "failed"),
    [
        ("K1,0,1.50,a@example.com,2026-01-01T00:00:00Z,2026-01-02T01:00:00Z", set()),
        ("K2,3,1.50,a,2026-01-01T00:00:00Z,2026-01-02T01:00:01Z", {"foreignKey", "enum", "format", "condition"}),
    ],
)
def test_the_converted_contract_judges_data(cli, row, failed):
    cli("import", text("c.yaml", POTTERY), "-o", "new.yaml")
    text("kilns.csv", "id\nK1\n")
    text("pots.csv", f"{HEADER}{row}\n")
    (report,) = cli("check", "new.yaml", "--as-of", "2026-01-01T01:00:00Z", "--format", "json").records
    assert {result["rule"] for result in report["results"] if result["status"] in ("fail", "error")} == failed


@pytest.mark.parametrize(
    ("keys", "expected", "words"),
    [
        ("{type: string, enum: [NO, 012, 012]}", {"enum": ("NO", "012")}, None),
        ("{type: 'VARCHAR(3)', required: yes}", {"type": "string", "required": True}, None),
        ("{type: variant}", {"type": None}, None),
        ("null", {"type": None}, None),
        ("{type: geography}", {"type": None}, "the type 'geography' is not known"),
        ("{type: int, enum: [one]}", {"enum": None}, "its enum is left out"),
        ("{type: int, pattern: a}", {"options": {"format": "i32"}}, "no place for 'pattern'"),
        ("{type: text, pii: true, classification: internal}", {"classified": True}, "in place of 'internal'"),
        ("{type: text, pii: false, classification: public}", {"classified": False}, None),
        ("{type: text, references: other.id}", {}, "not in this contract"),
        ("{$ref: 'https://example.com/d.yaml'}", {"type": None}, "in another file"),
        ("{type: text, quality: [{type: sql, query: SELECT 1}]}", {}, "no numeric threshold"),
    ],
)
def test_a_field_is_carried_over_or_its_loss_is_listed(keys, expected, words):
    field, notes = convert_field(keys)
    assert {name: getattr(field, name) for name in expected} == expected
    assert [words in note for note in notes] == ([True] if words else [])


def test_nested_and_recursive_fields():
    node = "{type: record, fields: {tags: {type: map, values: {type: long}}, next: {$ref: '#/definitions/a/node'}}}"
    field, notes = convert_field("{items: {$ref: '#/definitions/a/node'}}", f"definitions: {{a/node: {node}}}")
    tags, following = field.members[0].members
    assert [member.type for member in tags.members] == ["string", "integer"]
    assert (following.path, following.type, following.members) == ("f[].next", "object", ())
    assert notes == ["m.f[].next: '#/definitions/a/node' contains itself, so its inside is left undeclared"]


@pytest.mark.parametrize(
    ("limit", "passing"),
    [
        ("mustBeBetween: [1, 3]", [1, 2, 3]),
        ("mustNotBeBetween: [1, 3]", [0, 4]),
        ("mustBeGreaterThanOrEqualTo: 1, mustBeLessThan: 3", [1, 2]),
        ("mustBe: 0", [0]),
    ],
)
def test_limits_keep_their_meaning(limit, passing):
    field, _ = convert_field(f"{{type: int, quality: [{{type: sql, query: SELECT 1, {limit}}}]}}")
    assert [value for value in range(5) if all(rule.limit.is_met_by(value) for rule in field.quality)] == passing


def test_what_odcs_would_refuse_is_kept_in_a_form_that_loads():
    contract, notes = convert(
        "servers: {a: {type: dataframe}, b: {type: snowflake, account: x}}\n"
        "servicelevels: {freshness: {description: by lunch}, latency: {threshold: 1h}}\n"
        "models: {m: {}}\nquality: {type: SodaCL, specification: {checks for m: [row_count > 1]}}"
    )
    assert [server.type for server in contract.servers] == ["custom", "custom"]
    assert [(sla.kind, sla.within) for sla in contract.slas] == [("statedFreshness", None), ("statedLatency", None)]
    assert contract.tables[0].quality[0].arguments["engine"] == "SodaCL"
    assert len(notes) == 5


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("models: [a]", "'models' must be a mapping"),
        ("models: {m: {fields: {f: text}}}", "'f' must be a mapping"),
        ("models: {m: {fields: {f: {$ref: '#/definitions/x'}}}}", "leads nowhere"),
        ("models: {m: {primaryKey: [codes], fields: {code: {}}}}", "did you mean 'code'"),
        ("models: {m: {fields: {f: {type: text, minLength: -1}}}}", "minLength"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(cli, body, words):
    finished = cli("import", text("c.yaml", f"dataContractSpecification: 1.1.0\n{body}"))
    assert (finished.code, finished.out) == (2, "")
    assert "c.yaml:2" in finished.err
    assert words in finished.err
