"""Each statement is applied, or leaves the gate quiet, or stops it."""

import pytest

import contract_ops
from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts.interop.merge import overlay_schema
from contract_ops.contracts.interop.odcs import to_contract
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops_tests.building import text
from contract_ops_tests.contracts.interop.sql.reading import describe, read

CONTRACTED = "CREATE TABLE t (id int NOT NULL, qty int, note varchar(9), CONSTRAINT k UNIQUE (note));\n"
OTHER = "CREATE TABLE other (id int, qty int);\n"
SAME = "id int!, qty int, note varchar(9) unique"
WITHOUT_QTY = "id int!, note varchar(9) unique"
RENAMED = "id int!, n int, note varchar(9) unique"
NOT_UNIQUE = "id int!, qty int, note varchar(9)"


def gate(migration, dialect="postgres", before=CONTRACTED):
    old = to_contract(read(before, dialect))
    new, _ = overlay_schema(old, text("t.sql", before + OTHER + migration), dialect=dialect)
    return {change.type.name for change in compare_contracts(old, new)}


APPLIED = [
    ("postgres", "ALTER TABLE IF EXISTS ONLY public.T DROP qty CASCADE", WITHOUT_QTY),
    ("postgres", "GO\nALTER TABLE t DROP COLUMN qty\nGO", WITHOUT_QTY),
    ("postgres", "GRANT ALL ON t TO a; SELECT 1\nALTER TABLE t DROP COLUMN qty", WITHOUT_QTY),
    ("postgres", "ALTER TABLE t DROP CONSTRAINT k", NOT_UNIQUE),
    ("postgres", "ALTER TABLE t RENAME CONSTRAINT k TO j; ALTER TABLE t DROP CONSTRAINT IF EXISTS j", NOT_UNIQUE),
    ("postgres", "DROP TABLE t; CREATE TABLE t (id text)", "id text"),
    ("postgres", "DROP SCHEMA public CASCADE; CREATE TABLE IF NOT EXISTS t (id text)", "id text"),
    ("postgres", "ALTER TABLE t RENAME TO was; CREATE TABLE t (LIKE other)", "id int, qty int"),
    ("postgres", "ALTER TABLE t ALTER id DROP NOT NULL, ALTER qty TYPE date USING NULL",
     "id int, qty date, note varchar(9) unique"),
    ("postgres", "CREATE TYPE e AS ENUM ('a'); ALTER TABLE t ALTER qty TYPE e; DROP TYPE e CASCADE", WITHOUT_QTY),
    ("postgres", "DO $$ BEGIN ALTER TABLE t ADD n int; EXCEPTION WHEN others THEN NULL; END $$", f"{SAME}, n int"),
    ("mysql", "ALTER TABLE t MODIFY id bigint AFTER qty, ALGORITHM=COPY", "qty int, id bigint, note varchar(9) unique"),
    ("mysql", "ALTER TABLE t CHANGE COLUMN qty n int", RENAMED),
    ("mysql", "/*!50100 ALTER TABLE t DROP qty */", WITHOUT_QTY),
    ("mysql", "ALTER TABLE t DROP INDEX k", NOT_UNIQUE),
    ("mysql", "DROP INDEX k ON t", NOT_UNIQUE),
    ("mysql", "ALTER TABLE t ADD CONSTRAINT k FOREIGN KEY (note) REFERENCES u (a), DROP KEY k", NOT_UNIQUE),
    ("mysql", "ALTER TABLE t ADD PRIMARY KEY (n), ADD n int", f"{SAME}, n int! pk"),
    ("mysql", "RENAME TABLE t TO was, other TO t", "id int, qty int"),
    ("mysql", "DELIMITER //\nSELECT 1; ALTER TABLE t DROP qty //", WITHOUT_QTY),
    ("tsql", "PRINT 'a' ALTER TABLE t DROP COLUMN IF EXISTS qty, note PRINT 'b'", "id int!"),
    ("tsql", "ALTER TABLE t ADD comment int, lock int NOT NULL", f"{SAME}, comment int, lock int!"),
    ("tsql", "ALTER TABLE t ALTER COLUMN id bigint", "id bigint, qty int, note varchar(9) unique"),
    ("tsql", "ALTER TABLE t DROP k", NOT_UNIQUE),
    ("tsql", "ALTER INDEX k ON t DISABLE", NOT_UNIQUE),
    ("tsql", "ALTER INDEX ALL ON dbo.t DISABLE", NOT_UNIQUE),
    ("tsql", "EXEC sp_rename 'dbo.t.qty', 'n', 'COLUMN'", RENAMED),
    ("tsql", "GO\nsys.sp_rename @newname = N'n', @objname = N'[t].[qty]'", RENAMED),
    ("tsql", "DROP TABLE dbo.t EXECUTE sp_rename N'dbo.other', N't', 'OBJECT'", "id int, qty int"),
    ("tsql", "IF 1 = 1 PRINT 'a' ELSE BEGIN PRINT 'b' END ALTER TABLE t DROP COLUMN qty", WITHOUT_QTY),
    ("tsql", "BEGIN TRY BEGIN TRAN ALTER TABLE t DROP COLUMN qty COMMIT END TRY", WITHOUT_QTY),
    ("tsql", "IF COL_LENGTH('t', 'n') IS NULL ALTER TABLE t ADD n int", f"{SAME}, n int"),
    ("tsql", "IF OBJECT_ID('t') IS NOT NULL DROP TABLE t CREATE TABLE t (id date)", "id date"),
    ("tsql", "GO\nCREATE PROC p AS BEGIN SELECT 1 END; ALTER TABLE t DROP COLUMN qty", WITHOUT_QTY),
    ("oracle", "ALTER TABLE t MODIFY (id NULL) DROP (qty, note)", "id int"),
    ("oracle", "ALTER TABLE t SET UNUSED COLUMN qty", WITHOUT_QTY),
    ("oracle", "ALTER TABLE t DISABLE CONSTRAINT k", NOT_UNIQUE),
    ("oracle", "DROP TABLE t PURGE; RENAME other TO t", "id int, qty int"),
    ("snowflake", "ALTER TABLE t SWAP WITH other", "id int, qty int"),
    ("snowflake", "CREATE OR REPLACE TABLE t CLONE other", "id int, qty int"),
    ("snowflake", "ALTER TABLE t ALTER qty COMMENT 'a', COLUMN id DROP NOT NULL", SAME.replace("!", "")),
    ("sqlite", "CREATE TABLE n (id int); DROP TABLE t; ALTER TABLE n RENAME TO t", "id int"),
]  # fmt: skip


@pytest.mark.parametrize(("dialect", "migration", "columns"), APPLIED)
def test_a_change_is_applied(dialect, migration, columns):
    assert describe(read(CONTRACTED + OTHER + migration, dialect))["t"] == columns
    assert gate(migration, dialect)


@pytest.mark.parametrize(
    ("dialect", "migration"),
    [
        ("postgres", "GRANT ALL ON t TO a; ALTER TABLE t OWNER TO a; TRUNCATE t; CREATE INDEX ON t (qty); ANALYZE t"),
        ("postgres", "INSERT INTO t VALUES (1, 2, 'ALTER TABLE t DROP qty'); COMMENT ON INDEX i IS 'DROP TABLE t'"),
        ("postgres", "ALTER TABLE t ALTER qty SET DEFAULT 1, ALTER qty SET STATISTICS 9, SET (fillfactor = 70)"),
        ("postgres", "ALTER TABLE t DROP CONSTRAINT IF EXISTS never; CREATE TABLE IF NOT EXISTS t (a int)"),
        ("postgres", "CREATE TEMP TABLE t (a int); ALTER TABLE t DROP a; DROP TABLE t"),
        ("postgres", "DROP TABLE IF EXISTS audit.t; CREATE TABLE audit.t (a int); ALTER TABLE audit.t DROP a"),
        ("postgres", "CREATE FUNCTION f() RETURNS void AS $$ BEGIN DROP TABLE t; END $$ LANGUAGE plpgsql"),
        ("postgres", "DO $$ DECLARE n int; BEGIN SELECT 1 INTO n FROM t; UPDATE t SET qty = n; END $$"),
        ("postgres", "DO $$ BEGIN EXECUTE format('ALTER TABLE %I OWNER TO a', f()); RAISE 'DROP TABLE t'; END $$"),
        ("postgres", "DO $$ BEGIN ALTER TABLE other DROP qty; END $$; ALTER TABLE other FROBNICATE"),
        ("postgres", "CREATE TABLE copy AS SELECT * FROM t; CREATE VIEW v AS TABLE t; CREATE TABLE u (a int b int)"),
        ("postgres", "SELECT setval('s', 1), create_hypertable('t', 'id'); PREPARE p AS SELECT 1; EXECUTE p"),
        ("mysql", "ALTER TABLE t ADD INDEX i (qty), ENGINE=InnoDB; ALTER TABLE t DROP INDEX i; OPTIMIZE TABLE t"),
        ("mysql", "SET @s = 'ALTER TABLE other DROP qty'; PREPARE s FROM @s; EXECUTE s; DROP TEMPORARY TABLE t"),
        ("tsql", "IF 1 = 1 ALTER TABLE t ADD CONSTRAINT d DEFAULT 0 FOR qty ALTER TABLE t DROP CONSTRAINT d"),
        ("tsql", "ALTER INDEX k ON t DISABLE ALTER INDEX ALL ON t REBUILD"),
        ("snowflake", "ALTER TABLE t ALTER CONSTRAINT k NOT ENFORCED"),
        ("tsql", "SET IDENTITY_INSERT t ON SELECT * INTO #t FROM t EXEC ('UPDATE t SET qty = 1') DROP TABLE #t"),
        ("tsql", "EXEC sp_rename 'other.qty', 'n' EXEC sp_MSforeachtable 'ALTER TABLE ? DISABLE TRIGGER ALL'"),
    ],
)
def test_what_cannot_change_a_contracted_table_is_quiet(dialect, migration):
    assert gate(migration, dialect) == set()


@pytest.mark.parametrize(
    ("dialect", "migration"),
    [
        ("postgres", "ALTER TABLE t FROBNICATE qty"),
        ("postgres", "ALTER TABLE t DROP COLUMN qtty"),
        ("postgres", "ALTER TABLE t ALTER COLUMN qty FROBNICATE"),
        ("postgres", "ALTER TABLE t DROP COLUMN"),
        ("postgres", "CREATE TABLE t (id int)"),
        ("postgres", "DROP TABLE t; CREATE TABLE t AS SELECT * FROM other"),
        ("postgres", "ALTER TABLE t RENAME TO was; CREATE VIEW t AS SELECT id FROM was"),
        ("postgres", "CREATE TABLE n AS SELECT 1; DROP TABLE t; ALTER TABLE n RENAME TO t"),
        ("postgres", "DO $a$ BEGIN IF EXISTS (SELECT 1) THEN ALTER TABLE t RENAME qty TO n; END IF; END $a$"),
        ("postgres", "DO LANGUAGE plpgsql 'BEGIN DROP TABLE t; END'"),
        ("postgres", "DO $$ BEGIN EXECUTE format('ALTER TABLE %I DROP COLUMN %I', a, b); END $$"),
        ("postgres", "DO $$ DECLARE s text := 'ALTER TABLE ' || f() || ' DROP qty'; BEGIN EXECUTE s; END $$"),
        ("postgres", "DO $$ DECLARE s text; BEGIN SELECT code INTO s FROM other; EXECUTE s; END $$"),
        ("postgres", "CREATE FUNCTION f() RETURNS void AS $$ BEGIN DROP TABLE t; END $$; SELECT public.f()"),
        ("postgres", "SELECT 'DROP TABLE ' || name FROM other \\gexec"),
        ("postgres", "CALL drop_column('t', 'qty')"),
        ("postgres", "\\ir more.sql"),
        ("postgres", "ALTER TABLE ${table} DROP qty"),
        ("postgres", "ALTER TABLE :name DROP qty"),
        ("postgres", "DROP TABLE IF EXISTS app.t"),
        ("postgres", "DROP OWNED BY me"),
        ("postgres", "EXEC sp_rename 't.qty', @name"),
        ("mysql", "SET @s = IF(1, 'SELECT 1', 'ALTER TABLE t DROP qty'); PREPARE s FROM @s; EXECUTE s"),
        ("mysql", "CREATE PROCEDURE p() BEGIN IF 1 THEN ALTER TABLE t DROP qty; END IF; END; CALL p()"),
        ("tsql", "IF COL_LENGTH('t', 'qty') IS NOT NULL ALTER TABLE t DROP COLUMN qty"),
        ("tsql", "IF 1 = 1 BEGIN PRINT 'a'; EXEC sp_rename 't.qty', 'n'; END"),
        ("tsql", "IF 1 = 0 ALTER TABLE t ADD n int"),
        ("tsql", "EXEC ('ALTER ' + 'TABLE t DROP COLUMN qty')"),
        ("tsql", "DECLARE @s nvarchar(99) = N'ALTER TABLE t ' SET @s += N'DROP COLUMN qty' EXEC sp_executesql @s"),
        ("tsql", "DECLARE @s nvarchar(99) SELECT @s = code FROM other EXEC (@s)"),
        ("tsql", "EXEC ('ALTER TABLE [t] DROP CONSTRAINT [' + @name + ']')"),
        ("tsql", "CREATE PROC p AS BEGIN ALTER TABLE t DROP COLUMN qty END\nGO\nEXEC p"),
        ("tsql", "DROP TABLE t SELECT id INTO t FROM other"),
        ("oracle", "BEGIN EXECUTE IMMEDIATE 'ALTER TABLE t DROP COLUMN qty'; END;\n/"),
        ("oracle", "@more.sql"),
        ("oracle", "ALTER TABLE t DISABLE UNIQUE (note)"),
        ("bigquery", "IF x THEN SELECT 1; ALTER TABLE t DROP COLUMN qty; END IF"),
        ("snowflake", "EXECUTE IMMEDIATE $$ BEGIN ALTER TABLE t DROP COLUMN qty; END $$"),
        ("snowflake", "ALTER TABLE IDENTIFIER($name) DROP COLUMN qty"),
        ("clickhouse", "EXCHANGE TABLES t AND other"),
        ("hive", "ALTER TABLE t REPLACE COLUMNS (id int)"),
        ("postgres", "DO $$ BEGIN s := 'ALTER TABLE t DROP qty'; EXECUTE s; END $$"),
        ("tsql", "EXEC ('SELECT 1') EXEC (@s)"),
    ],
)
def test_what_touches_a_contracted_table_and_is_not_understood_stops_the_gate(dialect, migration):
    with pytest.raises(ContractOpsError, match=r"^t\.sql: line [35]: '.+' .+; \w+"):
        gate(migration, dialect)


def test_the_gate_exits_2_with_the_place_and_the_remedy(cli):
    cli("import", text("t.sql", CONTRACTED), "-o", "c.yaml")
    script = f"{CONTRACTED}GO\nIF 1 = 1\n  ALTER TABLE t DROP COLUMN qty"
    finished = cli("gate", "c.yaml", text("t.sql", script), "--dialect", "tsql")
    assert (finished.code, finished.out) == (2, "")
    assert "t.sql: line 4: 'ALTER TABLE t DROP COLUMN qty' is inside procedural code" in finished.err
    assert "give a dump of the schema instead" in finished.err


TWO_SCHEMAS = "CREATE TABLE raw.t (a int PRIMARY KEY, b int); CREATE TABLE clean.t (a int REFERENCES raw.t, b int);"


@pytest.mark.parametrize(
    ("before", "migration", "found"),
    [
        (TWO_SCHEMAS, "", set()),
        (TWO_SCHEMAS, "DROP TABLE clean.t", {"object-removed"}),
        (TWO_SCHEMAS, "SET search_path TO clean, raw; ALTER TABLE t DROP b", {"field-removed"}),
        (TWO_SCHEMAS, "ALTER SCHEMA clean RENAME TO tidy", {"object-renamed"}),
        (CONTRACTED, "ALTER TABLE t SET SCHEMA archive", {"object-renamed"}),
        (CONTRACTED, "ALTER TABLE t RENAME TO u", {"object-renamed"}),
        (CONTRACTED, "DROP TABLE t", {"object-removed"}),
        (CONTRACTED + "ALTER TABLE t SET SCHEMA archive;", "", set()),
    ],
)
def test_a_table_is_known_by_its_schema_too(before, migration, found):
    assert gate(migration, before=before) == found


def test_a_name_in_two_schemas_is_settled_by_the_contract():
    def compare(table, servers=""):
        head = "apiVersion: v3.1.0\nkind: DataContract\nid: c\nversion: 1.0.0\nstatus: active\n"
        fields = "[{name: a, logicalType: integer}, {name: b, logicalType: integer}]"
        old = contract_ops.load(text("c.yaml", f"{head}{servers}schema: [{{{table}, properties: {fields}}}]"))
        script = "CREATE TABLE raw.t (a int, b int); CREATE TABLE clean.t (a int)"
        return [change.type.name for change in compare_contracts(old, overlay_schema(old, text("t.sql", script))[0])]

    server = "servers: [{server: s, type: postgres, host: localhost, port: 5432, database: d, schema: clean}]\n"
    assert compare("name: t, physicalName: raw.t") == []
    assert compare("name: t, physicalName: d.clean.t") == compare("name: t", server) == ["field-removed"]
    with pytest.raises(
        ContractOpsError, match=r"could be any of raw\.t, clean\.t; give one of them as its physicalName"
    ):
        compare("name: t")


@pytest.mark.parametrize(
    ("dialect", "rest", "is_applied"),
    [
        ("postgres", "CHECK (a >= 0) NOT ENFORCED)", False),
        ("postgres", ", CHECK (a >= 0) NO INHERIT NOT ENFORCED)", False),
        ("postgres", ", CHECK (a >= 0) ENFORCED)", True),
        ("mysql", ", CONSTRAINT c CHECK (a >= 0) /*!80016 NOT ENFORCED */)", False),
        ("mysql", ", CONSTRAINT c CHECK (a >= 0)); ALTER TABLE t ALTER CHECK c NOT ENFORCED", False),
        ("mysql", "CHECK (a >= 0) NOT ENFORCED); ALTER TABLE t ALTER CONSTRAINT t_chk_1 ENFORCED", True),
        ("oracle", "CHECK (a >= 0) DISABLE)", False),
    ],
)
def test_a_check_that_is_switched_off_does_not_count(dialect, rest, is_applied):
    assert describe(read(f"CREATE TABLE t (a int {rest}", dialect)) == {"t": "a int" + " minimum=0" * is_applied}


@pytest.mark.parametrize(
    ("dialect", "singles", "doubles"),
    [
        ("postgres", "real float(24)", "float float(25)"),
        ("tsql", "real float(24)", "float [float] [float](53)"),
        ("mysql", "float float(24)", "real float(53)"),
        ("oracle", "binary_float", "float float(126) real"),
        ("sqlite", "", "real float"),
    ],
)
def test_a_float_has_the_width_that_its_database_gives_it(dialect, singles, doubles):
    for spellings, width in ((singles, "real"), (doubles, "double")):
        for spelling in spellings.split():
            assert describe(read(f"CREATE TABLE t (a {spelling})", dialect)) == {"t": f"a {width}"}, spelling
