import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from contract_ops.engines.duckdb.row_filter import RowFilter
from contract_ops_tests.boundary.test_split import ID, LINK, PARENTS, X
from contract_ops_tests.building import DAY, NOW, custom, field, own, parquet, text, write_contract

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


@pytest.mark.parametrize("rejected", ["bad.csv", "bad.tsv"])
def test_formulas_in_column_names_stay_text_and_come_back_as_they_were(boundary, rejected):
    boundary.split(text("in.csv", "id,x,=1+1,'=1+1,@a,-5\n1,-1,a,b,c,d\n"), rejected)
    assert re.split("[,\t]", Path(rejected).read_text())[2:6] == ["'=1+1", "''=1+1", "'@a", "-5"]
    write_contract(ID, LAX)
    assert boundary.replay() == [{"id": 1, "x": -1, "=1+1": "a", "'=1+1": "b", "@a": "c", "-5": "d"}]


def test_a_letter_is_not_released_while_a_rule_cannot_check_it(boundary, cli):
    boundary.split(text("in.csv", "id,x_new\nbad,-1\n"))
    boundary.edit("bad,", "1,")
    assert boundary.replay() == []
    assert "t.x.present" in Path("bad.csv").read_text()

    boundary.edit("x_new", "x")
    write_contract(ID, LINK, tables=[PARENTS], path="{model}.parquet")
    finished = cli("replay", "c.yaml", "--rejected", "bad.csv", "--accepted", "later.parquet")
    assert (finished.code, Path("later.parquet").exists()) == (2, False)
    parquet("p.parquet", k=[-1])
    assert boundary.replay() == [{"id": 1, "x": -1}]


def test_letters_are_listed_by_rule_and_expire(boundary, cli):
    write_contract(ID, X, ours={"deadLetter": {"retention": "P30D"}})
    boundary.split(parquet(id=[1, 2, 3], x=[-77, -77, 88]), "bad.csv", "--as-of", NOW.isoformat())

    def listed(days, *more):
        return cli(
            "dead-letters", "bad.csv", "--expire", "--as-of", (NOW + days * DAY).isoformat(), "--format", "json", *more
        ).records

    assert [(record["id"], record["letters"]) for record in listed(29)] == [("t.x.minimum", 2), ("t.x.maximum", 1)]
    assert [record["position"] for record in listed(29, "--rule", "maximum")] == [3]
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
    assert [(refusal.code, "upgrade contract-ops" in refusal.err) for refusal in refusals] == [(2, True)] * 2
    assert Path("bad.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    "reader", [None, {"delimiter": ";", "encoding": "cp1252", "decimal": ",", "dayFirst": True}], ids=["shown", "set"]
)
def test_letters_are_read_as_their_batch_was(boundary, reader):
    def terms(least):
        write_contract(ID, field("s"), field("x", "number", minimum=least), field("d", "date"), reader=reader)

    terms(0)
    boundary.split(text("in.csv", "id;s;x;d\n1;a;1.000,5;25/02/2026\n2;größe;-1.234;01/02/2026\n{3\n", "cp1252"))
    terms(-9999)
    assert boundary.replay() == [{"id": 2, "s": "größe", "x": -1234, "d": date(2026, 2, 1)}]


def test_a_row_of_empty_cells_is_evaluated_again_too(boundary):
    write_contract(field("a", required=True), field("b"))
    boundary.split(text("in.csv", 'a,b\n1,1\n"",""\n,2\n'))
    rejected = len(Path("bad.csv").read_text().splitlines()) - 1
    write_contract(field("a"), field("b"))
    assert len(boundary.replay()) == rejected


def test_a_replay_releases_no_column_that_the_contract_forbids(boundary):
    forbidding = {"customProperties": custom(undeclaredFields="fail")}
    boundary.split(text("in.csv", "id,x,secret\n1,-1,s\n"))
    write_contract(ID, LAX, table=forbidding)
    assert (boundary.replay(), "t.undeclared" in Path("bad.csv").read_text()) == ([], True)


def test_a_replay_never_rounds(boundary, cli):
    write_contract(X, field("cost", "number"))
    boundary.split(parquet(x=[-1], cost=[Decimal("1234567890123456.1234")]))
    finished = cli("replay", "c.yaml", "--rejected", "bad.csv", "--accepted", "later.parquet")
    assert (finished.code, "would round a value of 'cost'" in finished.err) == (2, True)


def test_one_batch_does_not_replace_the_letters_of_another(boundary, cli):
    boundary.split(text("monday.csv", "id,x\n1,-1\n"))
    tuesday = text("tuesday.csv", "id,x\n2,-1\n")
    finished = cli("split", "c.yaml", "--data", tuesday, "--accepted", "other.parquet", "--rejected", "bad.csv")
    assert (finished.code, "1 dead letter of monday.csv" in finished.err) == (2, True)
    assert not Path("other.parquet").exists()
    assert boundary.split(tuesday).code == 0


def test_columns_of_one_name_are_all_in_the_letter(boundary):
    assert boundary.split(text("in.csv", "id,x,m,m\n1,-1,a,b\n2,1,c,d\n")).err == ""
    assert pq.read_table("good.parquet").to_pylist() == [{"id": 2, "x": 1, "m": "c", "m_2": "d"}]
    assert Path("bad.csv").read_text().splitlines()[1].startswith("1,-1,a,b,")


@pytest.mark.parametrize("rejected", ["bad.parquet", "bad.csv", "bad.jsonl.gz"])
def test_a_condition_runs_on_a_connection_that_reaches_only_its_own_files(boundary, monkeypatch, rejected):
    def terms(least):
        link = field("x", "integer", relationships=[{"to": "u.k"}])
        rule, parent = own("condition", expression=f"x > {least}"), {"name": "u", "properties": [field("k", "integer")]}
        write_contract(ID, link, quality=[rule], tables=[parent], path="{model}.parquet")

    def watched(row_filter, rules):
        with pytest.raises(duckdb.PermissionException):
            row_filter.execute("FROM read_text('c.yaml')")
        apply_row_rules(row_filter, rules)

    apply_row_rules = RowFilter.apply_row_rules
    monkeypatch.setattr(RowFilter, "apply_row_rules", watched)
    parquet("u.parquet", k=[-1, 1])
    terms(0)
    for _ in range(2):
        assert boundary.split(text("in.csv", "id,x\n1,1\n2,-1\n3,7\n1,-1\n"), rejected).out.endswith("3 rejected\n")
    terms(-5)
    assert (boundary.replay(), boundary.replay("again.parquet")) == ([{"id": 2, "x": -1}], [])


def test_a_condition_has_a_time_limit(boundary, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_SQL_TIMEOUT", "0.001")
    write_contract(ID, quality=[own("condition", expression="len(sha256(repeat('a', 2000 + id % 2))) > 0")])
    finished = boundary.split(parquet(id=range(200_000)))
    assert (finished.code, "time limit" in finished.err, Path("good.parquet").exists()) == (2, True, False)


def test_bytes_are_accepted_as_bytes(boundary):
    write_contract(field("b", physicalType="bytes"))
    boundary.split(parquet(b=[b"\x00\xff\\'"]))
    assert pq.read_table("good.parquet").to_pylist() == [{"b": b"\x00\xff\\'"}]
