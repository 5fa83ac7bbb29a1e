import subprocess
import sys
from pathlib import Path

import pytest

from contract_ops_tests.building import ROOT, program, text

FILE = Path("contracts/orders.yaml")
ORDERS = (ROOT / "data/contracts/orders.odcs.yaml").read_text()


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([program("git"), *identity, *arguments], check=True, capture_output=True)


def merge():
    git("add", "-A")
    git("commit", "-m", "a change")


@pytest.fixture(autouse=True)
def repository(isolated):
    git("init", "-b", "main")
    FILE.parent.mkdir()
    FILE.write_text(ORDERS)
    merge()


def blocking_changes(cli, *arguments):
    finished = cli("gate", "--against", "main", "--format", "json", *arguments)
    found = {c["rule"]: c["consumers"] for record in finished.records for c in record["changes"] if c["blocks"]}
    assert finished.code == bool(found)
    return found


def test_renaming_a_used_column(cli):
    FILE.write_text(ORDERS.replace("name: status", "name: state").replace("orders.status", "orders.state"))
    assert blocking_changes(cli) == {"field-renamed": ["revenue-dashboard"]}


def test_changing_cents_to_euros(cli):
    FILE.write_text(ORDERS.replace("value: cents", "value: euros").replace("1.4.0", "2.0.0"))
    assert blocking_changes(cli) == {"unit-changed": ["revenue-dashboard"]}


@pytest.mark.parametrize("paths", [[], ["contracts"], [FILE]])
def test_deleting_a_contract(cli, paths):
    git("rm", "-r", "contracts")
    assert blocking_changes(cli, *paths) == {"contract-removed": ["revenue-dashboard", "stock-forecast"]}


def test_moving_and_commenting_a_file_is_no_change(cli, monkeypatch):
    FILE.unlink()
    Path("contracts/moved.yml").write_text(f"# a comment\n{ORDERS}")
    monkeypatch.chdir("contracts")
    assert cli("gate", "--against", "main", ".", "--format", "json").records[0]["changes"] == []


def test_deprecate_wait_remove(cli):
    import yaml

    document = yaml.safe_load(ORDERS)
    (table,) = document["schema"]
    (quantity,) = (entry for entry in table["properties"] if entry["name"] == "quantity")
    lifecycle = {"stage": "deprecated", "deprecatedOn": "2026-03-02", "sunsetOn": "2026-04-01"}
    quantity["customProperties"] = [{"property": "lifecycle", "value": lifecycle}]
    FILE.write_text(yaml.safe_dump(document))
    assert blocking_changes(cli, "--as-of", "2026-03-02") == {}
    merge()
    table["properties"].remove(quantity)
    FILE.write_text(yaml.safe_dump(document | {"version": "2.0.0"}))
    assert blocking_changes(cli, "--as-of", "2026-03-20") == {"field-removed": ["stock-forecast"]}
    assert blocking_changes(cli, "--as-of", "2026-04-02") == {}


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--against", "mian"], "use one of: main"),
        (["--against", "--output=x"], "git knows no"),
        (["--against", "main", "contrats"], "exists neither here nor"),
        (["contracts", "nowhere"], "nowhere"),
        (["contracts"], "name the two sides"),
    ],
)
def test_bad_input_never_passes(cli, arguments, remedy):
    finished = cli("gate", *arguments)
    assert (finished.code, remedy in finished.err) == (2, True)


def test_a_contract_that_does_not_load_names_its_side(cli):
    FILE.write_text(ORDERS.replace("version:", "versoin:"))
    assert cli("gate", "--against", "main").code == 2
    merge()
    FILE.write_text(ORDERS)
    assert "main:contracts/orders.yaml:" in cli("gate", "--against", "main").err


def test_a_shallow_clone_gets_the_command_that_fixes_it(cli, monkeypatch):
    git("checkout", "-b", "work")
    git("clone", "--depth=1", "--branch=work", Path.cwd().as_uri(), "clone")
    monkeypatch.chdir("clone")
    refused = cli("gate", "--against", "origin/main")
    git(*refused.err.split("with: git ")[1].split())
    assert (refused.code, cli("gate", "--against", "origin/main").code) == (2, 0)


def test_the_gate_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "contract_ops", "gate", "--against", "main"]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "contract_ops.governance.gate.policy" in imported and not imported & {
        "dagster",
        "duckdb",
        "numpy",
        "pandas",
        "sqlglot",
    }


@pytest.mark.parametrize(
    ("moved", "paths"),
    [("data/contracts/orders.yaml", []), ("specs/orders.yaml", ["specs"]), ("contracts/o.yaml", ["contracts/o.yaml"])],
)
def test_moving_a_contract_does_not_make_it_new(cli, moved, paths):
    FILE.unlink()
    text(moved, ORDERS.replace("value: cents", "value: euros"))
    assert blocking_changes(cli, *paths) == {"unit-changed": ["revenue-dashboard"]}


def test_contracts_in_a_repository_of_their_own_are_refused(cli):
    git("init", "shared")
    text("shared/orders.yaml", ORDERS)
    finished = cli("gate", "--against", "main", "shared")
    assert (finished.code, "run the gate in it" in finished.err) == (2, True)
