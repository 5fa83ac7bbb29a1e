import json
import uuid
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import duckdb
import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml

import contract_ops
from contract_ops_tests.building import DAY, NOW, ROOT, failures, parquet, text


def orders(days=21):
    random, size = np.random.default_rng(1), days * 50
    return pd.DataFrame(
        {
            "order_id": [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(size)],
            "placed_at": pd.date_range(end=NOW, periods=size, freq=DAY / 50),
            "status": random.choice(["NO", "on", "placed"], size),
            "zip": [f"0{number}" for number in random.integers(1000, 9999, size)],
            "currency": random.choice(["EUR", "USD"], size),
            "email": [f"c{n}@example.com" if n % 10 else None for n in range(size)],
            "quantity": random.integers(1, 9, size),
            "price": random.uniform(5, 50, size).round(2),
            "gift": random.random(size) < 0.2,
        }
    )


def run_infer(cli, data, *more):
    finished = cli("infer", data, "-o", "contracts/new.yaml", "--force", *more)
    assert finished.code == 0, finished.err
    written = yaml.safe_load(Path("contracts/new.yaml").read_text())
    if all("logicalType" in entry for entry in written["schema"][0]["properties"]):
        jsonschema.validate(
            written, json.loads(files("open_data_contract_standard").joinpath("schema.json").read_text())
        )
    loaded = contract_ops.load("contracts/new.yaml")
    return loaded, {field.name: field for field in loaded.tables[0].fields}


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl", "duckdb"])
def test_it_proposes_what_the_data_shows_and_passes_on_it(cli, form):
    orders().to_parquet("source.parquet")
    if form == "duckdb":
        duckdb.connect("orders.duckdb").execute("CREATE TABLE orders AS FROM 'source.parquet'").close()
    else:
        duckdb.execute(f"COPY (FROM 'source.parquet') TO 'orders.{form}'")
    loaded, fields = run_infer(cli, f"orders.{form}")
    assert [field.type for field in fields.values()] == [
        "string",
        "timestamp",
        *["string"] * 4,
        "integer",
        "number",
        "boolean",
    ]
    assert [name for name, field in fields.items() if field.key_position is not None] == ["order_id"]
    assert [name for name, field in fields.items() if not field.required] == ["email", "price"]
    assert {name: field.options["format"] for name, field in fields.items() if "format" in field.options} == {
        "order_id": "uuid",
        "currency": "iso4217",
        "email": "email",
        **({"placed_at": "iso8601"} if form in ("csv", "jsonl") else {}),
    }
    assert [rule.arguments["validValues"] for rule in fields["status"].quality] == [("NO", "on", "placed")]
    assert (fields["zip"].quality, dict(fields["quantity"].options)) == ((), {"minimum": 0})
    assert loaded.tables[0].drift.segment_by == ("status", "currency", "gift")
    assert (loaded.window.every.seconds, loaded.slas[0].within, str(loaded.tables[0].quality[0].limit)) == (
        86400,
        timedelta(hours=25),
        "more than 0",
    )
    assert failures(contract_ops.check(loaded, as_of=NOW)) == {}
    assert "required: true # never null in 1,050 rows" in Path("contracts/new.yaml").read_text()


def test_what_a_recent_window_broke_or_may_soon_break_is_not_proposed(cli):
    frame = orders().assign(counter=range(1050))
    frame.loc[1000, "quantity"] = None
    frame.loc[1001, "order_id"] = frame.order_id[0]
    frame.loc[1010:1020, "status"] = "returned"
    frame.to_parquet("orders.parquet")
    _, fields = run_infer(cli, "orders.parquet")
    assert (fields["quantity"].required, fields["order_id"].key_position, fields["status"].quality) == (False, None, ())
    assert (dict(fields["counter"].options), fields["counter"].quality) == ({"minimum": 0}, ())


def test_too_few_windows_give_no_window(cli):
    orders(50).iloc[::500].to_csv("few.csv", index=False)
    loaded, _ = run_infer(cli, "few.csv")
    assert (loaded.window, loaded.slas, failures(contract_ops.check(loaded))) == (None, (), {})


def test_a_composite_key_and_a_feed_with_empty_days(cli):
    days = pd.bdate_range(end="2026-03-02", periods=40).date
    parquet("stock.parquet", day=np.repeat(days, 5), shop=list("abcde") * 40)
    loaded, fields = run_infer(cli, "stock.parquet")
    assert ([field.key_position for field in fields.values()], str(loaded.tables[0].quality[0].limit)) == (
        [1, 2],
        "less than 50",
    )
    assert failures(contract_ops.check(loaded, as_of=NOW)) == {}


def test_nested_mixed_and_empty_columns(cli):
    text("e.jsonl", '{"a": {"b": [1]}, "mixed": 1, "none": null}\n{"a": {"b": [2.5], "c": "x"}, "mixed": "x"}\n')
    loaded, fields = run_infer(cli, "e.jsonl")
    assert (fields["a"].members[0].members[0].type, fields["mixed"].type, fields["none"].type) == ("number", None, None)
    assert failures(contract_ops.check(loaded)) == {}


def test_null_spellings_are_found_and_ambiguity_is_asked_about(cli):
    text("r.csv", "n;day\n1;01/02/2026\nNA;03/04/2026\n")
    asked = cli("infer", "r.csv")
    assert (asked.code, "--reader dayFirst=true" in asked.err) == (2, True)
    loaded, fields = run_infer(cli, "r.csv", "--reader", "dayFirst=true")
    assert (fields["n"].type, fields["day"].type, loaded.servers[0].reader.null_values) == ("integer", "date", ("NA",))
    assert failures(contract_ops.check(loaded)) == {}


@pytest.mark.parametrize(
    ("content", "words"), [("a,b\n", "no rows"), ("a,b\n1,2\n1,2,3\n", "line 3"), ("1,2\n3,4\n", "looks like data")]
)
def test_data_that_cannot_support_a_contract(cli, content, words):
    finished = cli("infer", text("t.csv", content))
    assert (finished.code, words in finished.err) == (2, True)


def test_padding_does_not_change_a_type(cli):
    text("p.csv", "ref;phone;n;x\n  0042; +4930123456;  7;  2.0\n  0043; +4930123457; NA;  3.0\n")
    _, fields = run_infer(cli, "p.csv", "--reader", "delimiter=;")
    assert [declared.type for declared in fields.values()] == ["string", "string", "integer", "number"]


def test_an_existing_file_is_kept(cli):
    assert cli("infer", parquet(x=[1]), "-o", text("mine.yaml", "mine")).code == 2
    assert Path("mine.yaml").read_text() == "mine"


def test_a_contract_from_real_flights_holds_on_the_weeks_that_follow(cli):
    flights = pd.read_parquet(ROOT / "data/samples/flights.parquet")
    flights[flights.scheduled_at < "2013-09-13"].to_parquet("flights.parquet")
    loaded, _ = run_infer(cli, "flights.parquet")
    flights.to_parquet("flights.parquet")
    monitor = contract_ops.Monitor(loaded, ":memory:")
    monitor.run(as_of="2013-10-28")
    later = [report for report in monitor.history() if f"{report.window.start:%F}" >= "2013-09-13"]
    assert len(later) == 45
    assert [r.id for report in later for r in report.problems if r.rule != "drift"] == []
