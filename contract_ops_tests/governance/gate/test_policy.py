from pathlib import Path
from xml.etree import ElementTree

import pytest

from contract_ops_tests.alerts.timeline import Timeline
from contract_ops_tests.building import field, own, parquet, text, write_contract

X, Y = field("x", "integer"), field("y")
CONSUMERS = [{"name": "board", "uses": ["t.x"], "channel": "#board"}, {"name": "model", "uses": ["x"]}]
V2 = {"version": "2.0.0"}


def extensions(consumers=CONSUMERS, **policy):
    return {"consumers": consumers, "changePolicy": policy}


def approved(*names, **more):
    return extensions(approvals=[{"consumer": name, **more} for name in names])


def deprecated(sunset, on="2026-01-01"):
    return field("x", "integer", ours={"lifecycle": {"deprecatedOn": on, "sunsetOn": sunset, "replacedBy": "y"}})


@pytest.fixture
def gate(cli):
    def run_gate(old, new, *flags, old_extensions=None, new_extensions=None, **top):
        write_contract(*old, file="old/c.yaml", ours=old_extensions or extensions())
        write_contract(*new, file="new/c.yaml", ours=new_extensions or old_extensions or extensions(), **top)
        finished = cli("gate", "old", "new", "--format", "json", "--as-of", "2026-03-02", *flags)
        assert finished.code == any(record["verdict"] == "blocked" for record in finished.records)
        return finished.records[-1]

    return run_gate


def test_a_break_names_its_consumers_and_the_way_forward(gate):
    result = gate([X, Y], [Y], **V2)
    (change,) = result["changes"]
    assert (result["verdict"], result["bump"], change["consumers"]) == ("blocked", "major", ["board", "model"])
    assert "30 d of notice" in change["remedy"] and "approvals from board, model" in change["remedy"]


@pytest.mark.parametrize(
    ("old", "new", "options", "expected"),
    [
        ([X, Y], [X], V2, "allowed"),
        ([X, Y], [X], {}, "blocked"),  # unused, but no major version
        ([X, Y], [X], V2 | {"old_extensions": extensions([])}, "blocked"),
        ([X, Y], [X], V2 | {"old_extensions": extensions([{"name": "all"}])}, "blocked"),
        ([X, Y], [Y], V2 | {"new_extensions": approved("board", "model", version="2.0.0", field="t.x")}, "allowed"),
        ([X, Y], [Y], V2 | {"new_extensions": approved("board")}, "blocked"),
        ([X, Y], [Y], V2 | {"new_extensions": approved("board", "model", field="t.y")}, "blocked"),
        ([X, Y], [Y], V2 | {"new_extensions": approved("board", "model", version="3.0.0")}, "blocked"),
        (
            [X, Y],
            [Y],
            V2 | {"old_extensions": approved("board", "model")},
            "blocked",
        ),  # left over from an earlier change
        ([deprecated("2026-03-01"), Y], [Y], V2, "allowed"),
        ([deprecated("2026-03-03"), Y], [Y], V2, "blocked"),
        ([deprecated("2026-01-15"), Y], [Y], V2, "blocked"),  # too short a notice
        ([deprecated("2026-01-02"), Y], [Y], V2 | {"old_extensions": extensions(noticePeriod="PT36H")}, "blocked"),
        ([deprecated("2026-01-03"), Y], [Y], V2 | {"old_extensions": extensions(noticePeriod="PT36H")}, "allowed"),
        ([field("x", ours={"lifecycle": {"stage": "experimental"}}), Y], [Y], {}, "allowed"),
        ([X, Y], [Y], {"old_extensions": extensions(maturity="ad-hoc")}, "allowed"),
        ([X], [X, Y], {}, "allowed"),
        ([X], [X, Y], {"old_extensions": extensions(maturity="strict"), "version": "1.0.1"}, "blocked"),
        ([X], [X, Y], {"old_extensions": extensions(maturity="strict"), "version": "1.1.0"}, "allowed"),
        ([X], [X], {"version": "0.9.0"}, "blocked"),
        # A change cannot excuse itself, nor prepare the next one.
        ([X, Y], [Y], V2 | {"new_extensions": extensions([], compatibility="none", maturity="ad-hoc")}, "blocked"),
        ([X], [X], V2 | {"new_extensions": extensions(compatibility="none")}, "blocked"),
        ([X], [X], V2 | {"new_extensions": extensions(CONSUMERS[:1])}, "blocked"),
        ([X], [X], {"new_extensions": extensions(CONSUMERS[:1], approvals=[{"consumer": "model"}])}, "allowed"),
        (
            [X, Y],
            [X, Y],
            {"new_extensions": extensions(CONSUMERS[:1], approvals=[{"consumer": "model", "field": "y"}])},
            "blocked",
        ),
        ([X], [deprecated("2026-03-01")], V2, "blocked"),
        ([X], [deprecated("2026-04-02", on="2026-03-02")], {}, "allowed"),
    ],
)
def test_the_policy(gate, old, new, options, expected):
    assert gate(old, new, **options)["verdict"] == expected


@pytest.mark.parametrize(
    ("mode", "widened", "required"),
    [("backward", False, True), ("forward", True, False), ("full", True, True), ("none", False, False)],
)
def test_modes(gate, mode, widened, required):
    changes = gate([X], [field("x", "number", required=True)], "--compatibility", mode)["changes"]
    assert {c["rule"]: c["breaking"] for c in changes} == {"type-widened": widened, "field-made-required": required}


def test_a_rule_that_names_a_sunset_field_may_go_with_it(cli):
    write_contract(
        deprecated("2026-03-01"), Y, file="old.yaml", ours=extensions(), quality=[own("condition", expression="x > 0")]
    )
    write_contract(
        Y, file="new.yaml", ours=extensions([{"name": name, "uses": []} for name in ("board", "model")]), **V2
    )
    assert cli("gate", "old.yaml", "new.yaml", "--as-of", "2026-03-02").code == 0


@pytest.mark.parametrize(("status", "code"), [("active", 0), ("retired", 1)])
def test_the_old_major_version_may_stay_beside_the_new_and_both_are_monitored(cli, status, code):
    write_contract(X, Y, file="old/c.yaml", ours=extensions())
    write_contract(X, Y, file="new/c.yaml", ours=extensions(), status=status)
    write_contract(Y, file="new/c2.yaml", ours=extensions([]), **V2)
    assert cli("gate", "old", "new").code == code
    parquet(x=[1], y=["a"])
    cli("run", "new")
    assert len(cli("status", "--format", "json").records) == 2


def test_each_format_shows_the_break_and_keeps_text_as_text(gate, cli):
    name = "x|<b>%\n::error"
    gate([field(name), Y], [Y], old_extensions=extensions([{"name": "board"}]))
    shown = {form: cli("gate", "old", "new", "--format", form).out for form in ("table", "markdown", "github", "junit")}
    assert all("board" in output and "2.0.0" in output for output in shown.values())
    assert r"x\|\<b\>" in shown["markdown"] and "Changelog" in shown["markdown"]
    assert [line.split(",")[0] for line in shown["github"].splitlines()] == ["::error file=new/c.yaml"] * 2
    assert len(ElementTree.fromstring(shown["junit"]).findall(".//failure")) == 2


def test_check_speaks_github_and_junit_too(cli):
    write_contract(field("x", "integer", minimum=0))
    text("bad.yaml", "kind: nonsense")
    parquet(x=[-1])
    annotations = cli("check", "c.yaml", "--format", "github")
    (line,) = annotations.out.splitlines()
    assert (
        annotations.code,
        '"name": "x"' in Path("c.yaml").read_text().splitlines()[int(line.split("line=")[1].split(",")[0])],
    ) == (1, True)
    suites = ElementTree.fromstring(cli("check", "c.yaml", "bad.yaml", "--format", "junit").out)
    assert [(suite.get("failures"), suite.get("errors") != "0") for suite in suites] == [("0", True), ("1", False)]


def test_the_store_shows_what_was_stopped_once_or_that_nothing_was(store, gate, cli):
    gate([X], [X, Y], "--store", store)
    assert "never stopped a breaking change in 1 change" in cli("status", "--store", store).out
    for version in ("1.0.0", "2.0.0"):
        gate([X, Y], [Y], "--store", store, version=version)
    for command in ("status", "report"):
        shown = cli(command, "--store", store).out
        assert "stopped 1 breaking change." in shown and "t.x: the field was removed" in shown


def test_sunsets_are_announced_weekly_to_the_owner_and_to_those_who_still_use_the_field(slack):
    line = Timeline(
        slack,
        deprecated("2026-04-01"),
        Y,
        consumers=[*CONSUMERS, {"name": "other", "uses": ["y"], "channel": "#other"}],
    )
    both = ["#owners: 1 field going away", "#board: 1 field going away"]
    assert [line.tick(), line.tick(6 * 24), line.tick(24)] == [both, [], both]
    assert "t.x goes on 2026-04-01, in 30 days. Use y. Still used by board, model." in slack.messages[0].text


@pytest.mark.parametrize(("named", "expected"), [("t.x", "allowed"), ("t.y", "blocked")])
def test_an_approval_to_give_up_one_field_gives_up_no_other(gate, named, expected):
    before = extensions([{"name": "board", "uses": ["x", "y"]}])
    after = extensions([{"name": "board", "uses": ["y"]}], approvals=[{"consumer": "board", "field": named}])
    assert gate([X, Y], [X, Y], old_extensions=before, new_extensions=after)["verdict"] == expected


@pytest.mark.parametrize(("expression", "code"), [("x > z", 0), ("x > z OR true", 1)])
def test_renaming_an_unused_field_does_not_excuse_a_change_to_a_rule(cli, expression, code):
    before, after = (field(name, "integer", id="other") for name in "yz")
    write_contract(X, before, file="old.yaml", ours=extensions(), quality=[own("condition", expression="x > y")])
    write_contract(
        X, after, file="new.yaml", ours=extensions(), quality=[own("condition", expression=expression)], **V2
    )
    assert cli("gate", "old.yaml", "new.yaml").code == code


def test_an_approval_left_in_the_next_version_does_not_end_the_last(cli):
    write_contract(X, file="old/c.yaml", ours=extensions())
    for side in ("old", "new"):
        write_contract(X, file=f"{side}/c2.yaml", ours=approved("board", "model"), **V2)
    assert cli("gate", "old", "new").code == 1


@pytest.mark.parametrize(
    ("used", "affected"),
    [
        *((name, ["board"]) for name in ("t.*", "*", "T", "T.TOTAL", "t.totl", "lake.sales.t.total", "total")),
        *((name, []) for name in ("t.long_gone", "u.*", "u.total")),
    ],
)
def test_a_use_that_is_not_exact_counts_for_all_that_it_may_mean(cli, used, affected):
    rest = {
        "ours": extensions([{"name": "board", "uses": [used]}]),
        "tables": [{"name": "u", "properties": [field("total")]}],
    }
    write_contract(field("total"), Y, file="old.yaml", **rest)
    write_contract(Y, file="new.yaml", **rest, **V2)
    assert cli("gate", "old.yaml", "new.yaml", "--format", "json").records[0]["changes"][0]["consumers"] == affected
