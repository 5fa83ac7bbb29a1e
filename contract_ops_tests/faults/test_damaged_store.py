"""A store that is corrupt, of a newer format, or someone else's."""

import shutil
from pathlib import Path

import duckdb
import pytest

from contract_ops_tests.faults.ledger import STORE, failing, recorded
from contract_ops_tests.faults.processes import times

HEADERS, BLOCK = 3 * 4096, 256 * 1024  # how DuckDB lays out a file


@pytest.fixture
def acknowledged(slack, cli, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_STORE", STORE)
    return cli(*failing("a")).records


def newer(path):
    with duckdb.connect(path) as store:
        store.execute("UPDATE contract_ops_format SET version = version + 1")


def someone_elses(path):
    Path(path).unlink()
    with duckdb.connect(path) as store:
        store.execute("CREATE TABLE sales AS SELECT 1")


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (newer, "upgrade contract-ops"),
        (someone_elses, "not a contract-ops store"),
        (lambda path: Path(path).write_bytes(b"junk" * 5000), "restore it"),
    ],
    ids=["newer", "someone else's", "junk"],
)
def test_a_store_that_is_not_ours_to_write_is_refused_untouched(acknowledged, cli, make, remedy):
    make(STORE)
    before = Path(STORE).read_bytes()
    for command in ["run a.yaml", "status", "history a"]:
        finished = cli(*command.split())
        assert (finished.code, finished.out, STORE in finished.err, remedy in finished.err) == (2, "", True, True)
    assert Path(STORE).read_bytes() == before


def damaged(whole, chance):
    """Cut short, or with noise where a header or a block begins."""
    for _ in range(times(1)):
        yield whole[: chance.randrange(1, len(whole))]
        for start in chance.sample([0, *range(HEADERS, len(whole), BLOCK)], 2):
            at = start + chance.randrange(4000)
            yield whole[:at] + chance.randbytes(64) + whole[at + 64 :]


def test_a_corrupt_store_gives_its_true_history_or_names_the_remedy(acknowledged, cli, chance):
    whole, errors = Path(STORE).read_bytes(), 0
    commands = ["history a --format json", f"copy-store {STORE} other.duckdb"]
    true = [cli(*command.split()).out for command in commands]
    for content in damaged(whole, chance):
        for path in [*Path().glob("other.*"), *Path().glob("*.wal")]:
            path.unlink()
        Path(STORE).write_bytes(content)
        for command, out in zip(commands, true, strict=True):
            finished = cli(*command.split())
            if finished.code:
                assert finished.err.startswith(f"{STORE} cannot be read") and "restore it" in finished.err, command
                errors += 1
            assert (finished.code, finished.out) in [(0, out), (2, "")]
        assert Path(STORE).read_bytes() == content
        finished = cli(*failing("c"))
        assert finished.code == 1 or (finished.code, "restore it" in finished.err) == (2, True), finished
    assert errors


def test_the_log_of_a_store_that_was_removed_is_not_played_into_a_new_one(acknowledged, cli):
    with duckdb.connect(STORE) as store:
        store.execute("INSERT INTO verdicts FROM verdicts")
        shutil.copy(f"{STORE}.wal", "left")
    Path(STORE).unlink()
    Path("left").rename(f"{STORE}.wal")
    assert recorded(STORE, cli(*failing("c")).records) == {"c"}
