"""A folder of migrations is applied as its own tool would apply it."""

from pathlib import Path

import pytest

from contract_ops.contracts.interop.readers import is_schema_source, read_schema
from contract_ops_tests.building import field, text, write_contract
from contract_ops_tests.contracts.interop.sql.reading import describe


@pytest.mark.parametrize(
    ("applied", "ignored"),
    [
        ("V1__a V1_2__b z/V1.10__c a/V2__d V10__e R__a R__b", "U2__d"),
        ("B3__base V4__a", "V1__a V3__b B2__base"),
        ("1_a.up 2_b.up 10_c.up", "1_a.down 10_c.down .hidden/3_a"),
        ("20240101000000_z/migration 20240102000000_a/migration", ""),
        ("00000000000000_setup/up 2024-01-09-120000_b/up 2024-01-10-090000_a/up", "2024-01-09-120000_b/down"),
        ("1_a_up 2_scale_down 9 10 seed", "1_a_down rollback/9"),
        ("1 1.1 1.2 1.10 2", ""),
        ("step9 step10", ""),
    ],
)
def test_files_are_applied_in_version_order(applied, ignored):
    names = applied.split()
    for index, name in enumerate(names):
        text(f"m/{name}.sql", f"ALTER TABLE t ADD c{index} int" if index else "CREATE TABLE t (c0 int)")
    for name in ignored.split():
        text(f"m/{name}.sql", "DROP TABLE IF EXISTS t; CREATE TABLE wrong (a int)")
    assert describe(read_schema("m")) == {"t": ", ".join(f"c{index} int" for index in range(len(names)))}


@pytest.mark.parametrize(
    ("up", "down"),
    [
        ("-- +goose Up\n-- +goose StatementBegin", "-- +goose Down"),
        ("-- migrate:up transaction:false", "-- migrate:down"),
        ("-- +migrate Up", "-- +migrate Down"),
        ("# --- !Ups", "# --- !Downs"),
        ("", "---- create above / drop below ----"),
        ("", "-- //@UNDO"),
    ],
)
def test_a_down_section_is_not_applied(up, down):
    text("m/1.sql", f"{up}\nCREATE TABLE t (a int);\n{down}\nDROP TABLE t;")
    text("m/2.sql", f"{up}\nALTER TABLE t ADD b int;\n{down}\nALTER TABLE t DROP b;")
    assert describe(read_schema("m")) == {"t": "a int, b int"}


def test_a_folder_is_imported_and_gated(cli):
    text("m/1.sql", "-- dialect: mysql\nCREATE TABLE `t` (a int, b int, c int)")
    text("m/settings.yaml", "driver: mysql")
    assert cli("import", "m/", "-o", "c.yaml").code == 0
    assert cli("gate", "c.yaml", "m/").code == 0

    text("m/2.sql", "ALTER TABLE t DROP b; ALTER TABLE t RENAME COLUMN c TO d")
    finished = cli("gate", "c.yaml", "m/", "--format", "json")
    assert finished.code == 1
    assert {change["rule"] for change in finished.records[0]["changes"]} == {"field-removed", "field-renamed"}

    text("m/3.sql", "-- migrate:down\nSELECT 1;\n-- migrate:up\nALTER TABLE t FROBNICATE")
    finished = cli("gate", "c.yaml", "m/")
    assert finished.code == 2
    assert f"{Path('m/3.sql')}: line 4" in finished.err


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("V2__Change.java", "is a program, a template or a changelog, which is not run"),
        ("V01__b.sql", "has the same version"),
    ],
)
def test_a_folder_whose_outcome_is_not_known_stops_the_gate(cli, name, words):
    cli("import", text("m/V1__a.sql", "CREATE TABLE t (a int)"), "-o", "c.yaml")
    text(f"m/{name}", "")
    finished = cli("gate", "c.yaml", "m")
    assert finished.code == 2
    assert words in finished.err


def test_a_folder_with_a_contract_is_not_migrations():
    text("m/1.sql", "CREATE TABLE t (a int)")
    assert is_schema_source("m")
    write_contract(field("a"), file="m/c.yaml")
    assert not is_schema_source("m")


@pytest.mark.parametrize(
    ("name", "code"),
    [("V2__a.psql", 1), ("V2__a.sql.j2", 2), ("2-a.xml", 2), ("2_a.exs", 2), ("V1__a.sql.conf", 0), ("2_a.md", 0)],
)
def test_no_migration_is_passed_over_for_its_extension(cli, name, code):
    text("m/V1__a.sql", "CREATE TABLE t (a int, b int)")
    cli("import", "m", "-o", "c.yaml")
    text(f"m/{name}", "ALTER TABLE t DROP b")
    assert cli("gate", "c.yaml", "m").code == code


def test_a_computed_column_has_the_type_of_its_conversion_or_any(cli):
    columns = "a int, b AS (a * 2) PERSISTED, c AS (CONVERT([bigint], a)) PERSISTED NOT NULL, d AS CAST(a AS float)"
    text("m/1.sql", f"-- dialect: tsql\nCREATE TABLE t ({columns})")
    assert describe(read_schema("m")) == {"t": "a int, b any, c bigint!, d double"}
    assert "computed column" in cli("import", "m/", "-o", "i.yaml").err
    a, b, c = (field(name, "integer") for name in "abc")
    write_contract(a, b, c | {"required": True}, field("d", "number"))
    assert cli("gate", "c.yaml", "m/").code == 0


@pytest.mark.parametrize("suffix", ["sql", "ddl", "psql", "pgsql"])
def test_a_file_of_any_suffix_that_a_folder_may_hold_is_also_read_alone(cli, suffix):
    text(f"t.{suffix}", "CREATE TABLE t (a int)")
    assert cli("import", f"t.{suffix}", "-o", "t.odcs.yaml").code == 0
    assert cli("gate", "t.odcs.yaml", f"t.{suffix}").code == 0
