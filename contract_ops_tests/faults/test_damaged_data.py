"""Data and dead letters that are cut short or corrupt."""

from pathlib import Path

import duckdb
import pytest

from contract_ops import Monitor
from contract_ops_tests.building import write_contract
from contract_ops_tests.faults.ledger import ID, LAX, X, batch, contents
from contract_ops_tests.faults.processes import times

REMEDIES = ("check that it is whole", "mend that line", "remove that row", "write it again", "'check' shows where")


def names_remedy(message):
    return any(remedy in message for remedy in REMEDIES)


def damaged(whole, chance):
    """Cut short, or with a stretch of zeros, as a crash of its producer leaves it."""
    for _ in range(times(1)):
        yield whole[: chance.randrange(4, len(whole) - 8)]
        at, length = chance.randrange(4, len(whole) // 2), len(whole) // 3
        yield whole[:at] + bytes(length) + whole[at + length :]


@pytest.mark.parametrize("name", ["in.parquet", "in.csv.gz", "in.json"])
def test_damaged_data_is_an_error_that_is_recorded_and_alerted_and_nothing_is_made_of_it(name, cli, slack, chance):
    write_contract(ID, X, path=name)
    duckdb.connect().execute(
        f"COPY (SELECT range AS id, range % 7 AS x FROM range(3000)) TO '{name}'" + " (ARRAY)" * (name == "in.json")
    )
    printed = []
    for content in damaged(Path(name).read_bytes(), chance):
        Path(name).write_bytes(content)
        finished = cli("run", "c.yaml", "--format", "json")
        printed += finished.records
        errors = [result["message"] for result in printed[-1]["results"] if result["status"] == "error"]
        assert finished.code == 2 and name in errors[0] and names_remedy(errors[0]), errors
        for command in ("split c.yaml --accepted good.csv --rejected bad.csv", f"infer {name} -o new.yaml"):
            finished = cli(*command.split())
            assert finished.code == 2 and names_remedy(finished.err), finished
        assert sorted(path.name for path in Path().iterdir()) == [".contract-ops", "c.yaml", name]
    assert ([report.to_dict() for report in Monitor("c.yaml").history()], len(slack.messages)) == (printed, 1)


@pytest.mark.parametrize("name", ["bad.parquet", "bad.csv", "bad.jsonl"])
def test_damaged_dead_letters_are_refused_untouched(name, cli, chance):
    batch(300)
    files = ("--rejected", name, "--accepted")
    cli("split", "c.yaml", *files, "good.csv")
    write_contract(ID, LAX)
    for content in damaged(Path(name).read_bytes(), chance):
        Path(name).write_bytes(content)
        before = contents()
        for command in (
            ("replay", "c.yaml", *files, "later.csv"),
            ("split", "c.yaml", *files, "good.csv"),
            ("dead-letters", name),
        ):
            finished = cli(*command)
            assert finished.code == 2 and name in finished.err and names_remedy(finished.err), (command, finished)
        assert contents() == before


@pytest.mark.parametrize(
    ("old", "new"), [('[{""id', "[{id"), ('""message""', '""massage""'), (",t.parquet,2,", ",t.parquet,two,")]
)
def test_a_letter_whose_own_columns_were_spoilt_is_named(old, new, cli):
    batch(3)
    cli("split", "c.yaml", "--rejected", "bad.csv", "--accepted", "good.csv")
    Path("bad.csv").write_text(Path("bad.csv").read_text().replace(old, new, 1))
    for command in ("replay c.yaml --rejected bad.csv --accepted later.csv", "dead-letters bad.csv --rule minimum"):
        finished = cli(*command.split())
        assert (finished.code, "bad.csv is damaged at letter 1" in finished.err) == (2, True)
