"""Running out of memory, and the temporary folder that work spills into."""

import signal
import sys
from pathlib import Path

import duckdb
import pytest

from contract_ops.common import tempdirs
from contract_ops_tests.building import field, write_contract
from contract_ops_tests.faults.ledger import SPLIT, contents
from contract_ops_tests.faults.processes import Process


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """A small file, with one value that is larger than the least memory limit. It is also a query log."""
    path = tmp_path_factory.mktemp("huge") / "huge.parquet"
    with duckdb.connect() as connection:
        row = "SELECT repeat('a', 70000000) AS text, '1' AS _format, DATE '2020-01-01' AS time, 'ana' AS user"
        connection.execute(f"COPY ({row}) TO '{path}' (COMPRESSION zstd)")
    return path


@pytest.mark.parametrize(
    "command",
    [
        "run c.yaml --store :memory: --format json",
        "split c.yaml --accepted good.csv --rejected bad.csv",
        "replay c.yaml --accepted good.csv --rejected t.parquet",
        "infer t.parquet -o new.yaml",
        "dead-letters t.parquet",
        "audit c.yaml --queries t.parquet --store :memory:",
    ],
    ids=lambda command: command.split()[0],
)
def test_too_little_memory_names_the_setting(command, huge, cli, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_MEMORY_LIMIT", "64")
    write_contract(field("text", maxLength=1))
    Path("t.parquet").write_bytes(huge.read_bytes())
    before = contents()
    finished = cli(*command.split())
    assert (finished.code, "raise the setting memory_limit" in finished.out + finished.err) == (2, True), finished
    assert contents() == before


def test_work_that_spills_into_a_full_folder_names_the_folder(temporary, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_MEMORY_LIMIT", "64")
    write_contract(field("s", maxLength=1))
    with duckdb.connect() as connection:
        rows = "SELECT repeat('a', 1000) || range AS s FROM range(100000)"
        connection.execute(f"COPY ({rows}) TO 't.parquet' (COMPRESSION zstd, ROW_GROUP_SIZE 2048)")
    before = contents()
    finished = Process(*SPLIT, room=1).finish()
    assert (finished.code, f"{temporary} is full; free some space there, or set TMPDIR" in finished.err) == (2, True), (
        finished
    )
    assert (contents(), list(temporary.iterdir())) == (before, [])


def hold_a_file():
    tempdirs.new_path().write_text("rows")
    print("holding", file=sys.stderr)
    signal.pause()


def test_the_folder_of_a_killed_process_is_swept_and_that_of_a_living_one_is_not(temporary):
    write_contract(field("x"))
    (bystander := temporary / "contract-ops-scratch-notes").mkdir()
    living = Process(prepare=hold_a_file).until("holding")
    try:
        (kept,) = set(temporary.iterdir()) - {bystander}
        Process(prepare=hold_a_file).until("holding").killed_after(0)
        assert (len(list(temporary.glob("*/*"))), kept.stat().st_mode & 0o777) == (2, 0o700)
        Process("check", "c.yaml").finish()
        assert (set(temporary.iterdir()), len(list(kept.iterdir()))) == ({kept, bystander}, 1)
    finally:
        living.killed_after(0)
