from pathlib import Path

import pyarrow.parquet as pq
import pytest

from contract_ops_tests.boundary.test_split import ID, X
from contract_ops_tests.building import DAY, NOW, field, parquet, text, write_contract

LAX = field("x", "integer", minimum=-1)


@pytest.fixture
def boundary(cli):
    class Boundary:
        def split(self, data, rejected="bad.csv", *more):
            self.rejected = rejected
            return cli("split", "c.yaml", "--data", data, "--accepted", "good.parquet", "--rejected", rejected, *more)

        def replay(self, name="later.parquet", *more):
            finished = cli("replay", "c.yaml", "--rejected", self.rejected, "--accepted", name, *more)
            assert finished.code == 0, finished.err
            return pq.read_table(name).to_pylist() if Path(name).exists() else []

        def edit(self, old, new):
            text(self.rejected, Path(self.rejected).read_text().replace(old, new, 1))

    write_contract(ID, X)
    return Boundary()


@pytest.mark.parametrize("rejected", ["bad.parquet", "bad.csv", "bad.jsonl", "bad.json"])
@pytest.mark.parametrize("data", ["in.csv", "in.jsonl", "in.parquet"])
def test_a_mended_contract_releases_each_row_once(boundary, data, rejected):
    rows = [(1, 1), (2, -1), (3, -7), (1, -1)]
    text("in.csv", "id,x\n" + "".join(f"{a},{b}\n" for a, b in rows) + "9\n")
    text("in.jsonl", "".join(f'{{"id": {a}, "x": {b}}}\n' for a, b in rows) + '{"id": 8, "x": "2"}\n{"id": 9\n')
    parquet("in.parquet", id=[a for a, _ in rows], x=[b for _, b in rows])
    boundary.split(data, rejected)
    assert boundary.replay() == []
    write_contract(ID, LAX)
    assert boundary.replay() == [{"id": 2, "x": -1}]
    assert boundary.replay("again.parquet") == []


def test_rows_that_are_mended_in_the_file_are_released(boundary):
    boundary.split(text("in.csv", "id,x\n1,1\n2,oops\n3,4,5\n"))
    boundary.edit("2,oops", "2,2")
    boundary.edit("\n,,", "\n3,4,")
    assert boundary.replay() == [{"id": 2, "x": 2}, {"id": 3, "x": 4}]


def test_a_malformed_json_line_is_mended_in_its_raw_text(boundary):
    boundary.split(text("in.jsonl", '{"id": 1, "x": 1}\n{"id": 2, "x": 2,}\n'), "bad.jsonl")
    boundary.edit("2,}", "2}")
    assert boundary.replay() == [{"id": 2, "x": 2}]


def test_a_duplicate_stays_rejected_when_its_twin_can_no_longer_be_seen(boundary):
    boundary.split(parquet(id=[1, 1], x=[1, 2]))
    Path("good.parquet").unlink()
    assert boundary.replay() == []
    write_contract(field("id", "integer"), X)
    assert boundary.replay() == [{"id": 1, "x": 2}]


def test_a_crash_before_the_released_file_appears_is_finished_by_the_next_replay(boundary, cli, monkeypatch):
    boundary.split(parquet(id=[1], x=[-1]))
    write_contract(ID, LAX)
    replace = Path.replace

    def crash(path, target):
        if path.suffix == ".pending":
            raise OSError(5, "a crash")
        return replace(path, target)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", crash)
        assert cli("replay", "c.yaml", "--rejected", "bad.csv", "--accepted", "first.parquet").code == 2
    assert (boundary.replay("second.parquet"), pq.read_table("first.parquet").num_rows) == ([], 1)


def test_released_rows_never_replace_a_file(boundary, cli):
    boundary.split(parquet(id=[1, 2], x=[1, -1]))
    write_contract(ID, LAX)
    assert (
        "release into a new file" in cli("replay", "c.yaml", "--rejected", "bad.csv", "--accepted", "good.parquet").err
    )
    assert len(boundary.replay()) == 1


def test_formulas_stay_text_and_come_back_as_they_were(boundary):
    write_contract(field("_id", maxLength=1))
    values = ["=1+1", "'=x", "-1+cmd", "-12", "@a\nb"]
    boundary.split(parquet(_id=values))
    assert all(f"{start}" in Path("bad.csv").read_text() for start in ("\n'=1+1", "\n''=x", "\n'-1+cmd", "\n-12"))
    write_contract(field("_id"))
    assert [row["_id"] for row in boundary.replay()] == values


def test_letters_are_listed_by_rule_and_expire(boundary, cli):
    write_contract(ID, X, ours={"deadLetter": {"retention": "P30D"}})
    boundary.split(parquet(id=[1, 2, 3], x=[-77, -77, 88]), "bad.csv", "--as-of", NOW.isoformat())

    def listed(days, *more):
        return cli(
            "dead-letters", "bad.csv", "--expire", "--as-of", (NOW + days * DAY).isoformat(), "--format", "json", *more
        ).records

    assert [(each["id"], each["letters"]) for each in listed(29)] == [("t.x.minimum", 2), ("t.x.maximum", 1)]
    assert [each["position"] for each in listed(29, "--rule", "maximum")] == [3]
    assert "t.x.minimum" in cli("dead-letters", "bad.csv").out
    assert (listed(30), "-77" in Path("bad.csv").read_text()) == ([], False)


def test_a_newer_format_is_refused_untouched(boundary, cli):
    boundary.split(parquet(id=[1], x=[-1]), "bad.jsonl")
    boundary.edit('"_format":"1"', '"_format":"2"')
    before = Path("bad.jsonl").read_bytes()
    refusals = (
        boundary.split("t.parquet", "bad.jsonl"),
        cli("replay", "c.yaml", "--rejected", "bad.jsonl", "--accepted", "x.csv"),
    )
    assert [(each.code, "upgrade contract-ops" in each.err) for each in refusals] == [(2, True)] * 2
    assert Path("bad.jsonl").read_bytes() == before
