"""What the short form means, and the ODCS that `import` writes for it."""

import json
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import jsonschema
import pyarrow as pa
import pytest
import yaml

import contract_ops
from contract_ops import ContractError
from contract_ops.rules.plan import plan_rules
from contract_ops_tests.building import HOUR, NOW, failures, text

SHORT = """\
contract:
  name: visits_v2
  owner: {team: web, slack: "#web", email: web@example.com}
  consumers:
    - {team: growth, use_case: Funnels, uses: [country]}
  schema:
    fields:
      - {name: id, type: integer, minimum: 0, required: true, unique: true}
      - {name: user, type: varchar(3), required: true}
      - {name: country, type: string, enum: [NO, 012, on, 1.10]}
      - {name: seen, type: string, format: iso8601}
  quality:
    completeness:
      - {field: user, threshold: 75%}
    validity:
      - {field: seen, rule: "timestamp >= NOW() - 48 hours"}
      - {field: user, rule: "value <> 'value 1 h'"}
  delivery:
    locations:
      - {type: lake, format: parquet, path: t.parquet}
      - {type: stream, format: kafka, topic: visits}
    freshness:
      lake: "batched (< 90 minutes)"
      stream: "live (< 2 seconds)"
  versioning:
    deprecation_policy: 3 months notice
"""
CLEAN = {"id": [0, 1, 2, 3], "user": ["a", "b", "c", None], "country": ["NO", "012", "on", "1.10"], "seen": [NOW] * 4}


def load(old="", new=""):
    assert old in SHORT
    return contract_ops.load(text("short.yaml", SHORT.replace(old, new)))


def test_its_metadata():
    loaded = load()
    assert (loaded.id, loaded.version, loaded.team, loaded.channel) == ("visits_v2", "2.0.0", "web", "#web")
    assert [(consumer.name, consumer.uses) for consumer in loaded.consumers] == [("growth", ("visits_v2.country",))]
    assert [(server.name, server.type) for server in loaded.servers] == [("lake", "local"), ("stream", "kafka")]
    assert [(sla.server, sla.within.total_seconds()) for sla in loaded.slas] == [("lake", 5400), ("stream", 2)]
    assert loaded.change_policy.notice_period == timedelta(days=90)


@pytest.mark.parametrize(
    ("changed", "broken"),
    [
        ({}, []),
        ({"id": [-1, 1, 1, None]}, ["id.minimum", "id.required", "id.unique"]),
        ({"user": ["a", "b", None, None]}, ["user.nullValues"]),
        ({"user": ["a", "b", "c", "value 1 h"]}, ["user.condition", "user.physicalType"]),
        ({"country": ["NO", "12", "on", "1.1"]}, ["country.enum"]),
        ({"seen": [NOW, NOW, NOW, NOW - 49 * HOUR]}, ["seen.condition"]),
        ({"seen": [NOW - 2 * HOUR] * 4}, ["seen.freshness"]),
    ],
)
def test_its_rules(changed, broken):
    report = contract_ops.check(load(), pa.table(CLEAN | changed), server="lake", as_of=NOW)
    assert sorted(".".join(name.split(".")[1:3]) for name in failures(report)) == broken


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("unique: true", "uniqe: true", 8, "did you mean 'unique'"),
        ("type: integer", "type: integr", 8, "did you mean 'integer'"),
        ("type: varchar(3)", "type: uuid, format: email", 9, "remove 'format'"),
        ("name: seen", "name: ''", 11, "'name'"),
        ("{field: user, threshold", "{field: usr, threshold", 14, "did you mean 'user'"),
        ("75%", "175%", 14, "not a percentage"),
        ("48 hours", "48 m", 16, "ambiguous"),
        (", path: t.parquet", "", 20, "needs a 'path'"),
        ("90 minutes", "1/2 day", 23, "a range or a fraction"),
        ("lake: ", "lakes: ", 23, "did you mean 'lake'"),
    ],
)
def test_an_error_is_reported_on_its_own_line(old, new, line, message):
    with pytest.raises(ContractError, match=message) as raised:
        load(old, new)
    assert [problem.line for problem in raised.value.problems] == [line]


def test_import_writes_standard_odcs_with_the_same_rules(cli):
    def rules(loaded):
        return [
            (rule.id, rule.limit, rule.severity, rule.unmeasured, rule.kind.name == "FRESHNESS" or rule.argument)
            for rule in plan_rules(loaded)
        ]

    short = load()
    assert cli("import", "short.yaml", "--output", "odcs.yaml").code == 0
    standard = json.loads(files("open_data_contract_standard").joinpath("schema.json").read_bytes())
    jsonschema.validate(yaml.safe_load(Path("odcs.yaml").read_text()), standard)
    imported = contract_ops.load("odcs.yaml")
    assert rules(imported) == rules(short)
    assert [(sla.server, sla.within) for sla in imported.slas] == [(sla.server, sla.within) for sla in short.slas]
