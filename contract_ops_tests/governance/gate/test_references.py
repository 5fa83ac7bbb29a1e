"""A change to one contract that leaves another's foreign key without its target."""

from pathlib import Path

import pytest

from contract_ops_tests.building import field, own, text, write_contract
from contract_ops_tests.governance.gate.test_git import git, merge

KEY, NAME = field("id", "integer"), field("name")
UNUSED = {"consumers": [{"name": "board", "uses": ["t.name"]}]}


def write_parent(folder, *fields, name="p.yaml", version="2.0.0", **policy):
    write_contract(*fields, file=f"{folder}/{name}", id="p", version=version, ours=UNUSED | {"changePolicy": policy})


def write_child(folder, target="p.yaml#t.id", **top):
    relationships = [{"to": target}] if target else []
    write_contract(field("p_id", "integer", relationships=relationships), file=f"{folder}/k.yaml", id="k", **top)


def broken(cli, *arguments):
    """The messages of the broken references that block, from their verb on."""
    records = cli("gate", *arguments, "--format", "json").records
    changes = [c for record in records for c in record["changes"] if c["rule"] == "reference-broken" and c["blocks"]]
    assert all(change["consumers"] == ["k"] for change in changes)
    return [change["message"].rpartition("' ")[2] for change in changes]


NO_FIELD, NO_FILE = ["no longer finds that field"], ["no longer finds that file"]


@pytest.mark.parametrize(
    ("fields", "parent", "child", "expected"),
    [
        ([NAME], {}, {}, NO_FIELD),
        ([field("key", "integer"), NAME], {}, {}, NO_FIELD),
        ([field("id"), NAME], {}, {}, ["would compare values of type integer with values of type string"]),
        ([KEY, NAME], {"name": "moved.yaml"}, {}, NO_FILE),
        ([field("id", "number"), NAME], {}, {}, []),
        ([NAME], {}, {"target": None}, []),
        ([NAME], {}, {"status": "retired"}, []),
        ([NAME], {"approvals": [{"consumer": "k"}]}, {}, []),
        ([NAME], {"approvals": [{"consumer": "board"}]}, {}, NO_FIELD),
    ],
)
def test_two_folders(cli, fields, parent, child, expected):
    write_parent("old", KEY, NAME, version="1.0.0")
    write_child("old")
    write_parent("new", *fields, **parent)
    write_child("new", **child)
    assert broken(cli, "old", "new", "--compatibility", "none") == expected


@pytest.mark.parametrize(
    ("fields", "name", "blocks"),
    [([NAME], "p.yaml", True), ([KEY, NAME], "moved.yaml", True), ([KEY], "p.yaml", False)],
)
def test_a_reconciliation_keeps_what_it_reads(cli, fields, name, blocks):
    write_parent("old", KEY, NAME, version="1.0.0")
    write_parent("new", *fields, name=name)
    rule = own("reconcile", expression="count(*)", against="p.yaml#t", againstExpression="count(id)")
    for folder in ("old", "new"):
        write_contract(NAME, file=f"{folder}/k.yaml", id="k", quality=[rule])
    assert len(broken(cli, "old", "new", "--compatibility", "none")) == blocks


def test_a_foreign_key_that_was_broken_before_blocks_nothing(cli):
    for folder in ("old", "new"):
        write_parent(folder, NAME)
        write_child(folder)
    assert cli("gate", "old", "new").code == 0


def test_two_files_or_a_schema_are_compared_with_the_contracts_beside_them(cli):
    write_parent("with", KEY, NAME)
    write_parent("without", NAME)
    write_child("with")
    assert broken(cli, "with/p.yaml", "without/p.yaml") == NO_FIELD
    assert broken(cli, "with/p.yaml", text("t.sql", "CREATE TABLE t (name text)")) == NO_FIELD
    Path("with/k.yaml").rename("without/k.yaml")
    assert broken(cli, "with/p.yaml", "without/p.yaml") == NO_FIELD


def test_against_git_finds_the_foreign_key_anywhere_in_the_repository(cli, monkeypatch):
    git("init", "-b", "main")
    write_parent("contracts", KEY, NAME)
    write_child("sales", "../contracts/p.yaml#t.id")
    text("notes.yaml", "see: p.yaml#t.id")
    merge()
    assert broken(cli, "--against", "main") == []
    write_parent("contracts", NAME)
    for paths in ([], ["contracts/p.yaml"], ["contracts", "sales"]):
        assert broken(cli, "--against", "main", *paths) == NO_FIELD
    monkeypatch.chdir("contracts")
    assert broken(cli, "--against", "main", "p.yaml") == NO_FIELD
    Path("p.yaml").unlink()
    assert broken(cli, "--against", "main", "p.yaml") == NO_FILE
