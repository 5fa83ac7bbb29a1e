"""A change that a script rolls back is not taken to have happened."""

import pytest

from contract_ops_tests.contracts.interop.sql.reading import read, unread

ADD = "ALTER TABLE t ADD b int"


@pytest.mark.parametrize(
    ("dialect", "script", "is_undone"),
    [
        ("postgres", f"BEGIN; {ADD}; ROLLBACK", True),
        ("postgres", f"{ADD}; ABORT", True),
        ("postgres", f"BEGIN; SAVEPOINT s; {ADD}; ROLLBACK TO s; COMMIT", True),
        ("postgres", "BEGIN; CREATE UNIQUE INDEX i ON t (a); ROLLBACK", True),
        (
            "postgres",
            "CREATE TYPE e AS ENUM ('x'); ALTER TABLE t ADD c e; BEGIN; ALTER TYPE e ADD VALUE 'y'; ABORT",
            True,
        ),
        ("tsql", f"BEGIN TRAN; BEGIN TRAN; {ADD}; COMMIT; ROLLBACK", True),
        ("postgres", f"BEGIN; {ADD}; COMMIT; BEGIN; DELETE FROM t; ROLLBACK", False),
        ("postgres", "BEGIN; CREATE TABLE u (a int); COMMIT; ROLLBACK", False),
        ("mysql", f"START TRANSACTION; {ADD}; ROLLBACK", False),
        ("tsql", f"BEGIN TRY BEGIN TRAN; {ADD}; END TRY BEGIN CATCH ROLLBACK; END CATCH; COMMIT", False),
    ],
)
def test_a_rollback_leaves_the_tables_that_it_changes_unread(dialect, script, is_undone):
    doubts = unread(read(f"CREATE TABLE t (a int); {script}", dialect))
    assert ["undoes changes to a table" in doubt for doubt in doubts] == [True] * is_undone
