"""Nothing in one contract keeps the others from loading."""

import os
import pkgutil
from pathlib import Path

import dagster as dg
import pytest

from contract_ops.orchestration import assets, build_definitions, evaluator
from contract_ops_tests.building import field, text, write_contract

pytestmark = pytest.mark.xdist_group("dagster")


def load(**options):
    """Returns the contracts' assets by name, and the description of each broken file's asset."""
    definitions = build_definitions("all", **options)
    repository = dg.Definitions.merge(definitions).get_repository_def()  # a fresh one, of which nothing is cached
    repository.validate_loadable()
    nodes = list(repository.asset_graph.asset_nodes)
    broken = sorted(node.description.replace("\\", "") for node in nodes if node.group_name == "broken_contracts")
    return {
        node.key.path[-1]: node for node in nodes if node.group_name not in ("broken_contracts", "contract_ops")
    }, broken


def referring_to(*files):
    return [field(f"k{number}", relationships=[{"to": f"{file}#t.k0"}]) for number, file in enumerate(files)]


def test_ids_that_the_monitor_uses_itself_and_odd_references_load():
    ids = ["health", "audit", "mute", "accept-op", "resolve", "acknowledge", "contract_health", "check_mute"]
    for number, name in enumerate(ids):
        write_contract(
            *referring_to(f"{(number + 1) % len(ids)}.yaml", "loop", "n" * 5000), id=name, file=f"all/{number}.yaml"
        )
    Path("all/loop").symlink_to("loop")
    found, broken = load()
    assert (len(found), broken) == (len(ids), [])


def test_a_file_that_cannot_be_opened_costs_only_itself(cli):
    write_contract(id="good", file="all/good.yaml")
    Path("all/loop.yaml").symlink_to("loop.yaml")
    Path("all/dangling.yaml").symlink_to("nowhere")
    Path("all/folder.yaml").mkdir()
    found, broken = load()
    assert (list(found), ["cannot be read" in description for description in broken]) == (["good"], [True] * 3)
    assert "4 contracts: 3 errors" in cli("lint", "all").err


def test_of_two_contracts_that_need_one_name_the_later_is_an_error():
    write_contract(*referring_to("c.yaml"), id="orders", file="all/a.yaml", ours={"deadLetter": {"retention": "P1D"}})
    write_contract(field("k0"), id="orders_accepted", file="all/b.yaml")
    write_contract(*referring_to("b.yaml"), id="items", version="2.0.0", file="all/c.yaml")
    write_contract(id="items_v2", file="all/d.yaml")
    found, broken = load()
    assert sorted(found) == ["items_v2", "orders", "orders_accepted", "orders_dead_letters"]
    assert found["items_v2"].parent_keys == set()
    assert "all/b.yaml: its Dagster asset 'orders_accepted' is also that of all/a.yaml" in broken[0]
    assert "all/d.yaml: its Dagster asset 'items_v2' is also that of all/c.yaml" in broken[1]


def test_a_contract_with_which_the_whole_location_is_invalid_is_found():
    for name in "abcde":
        write_contract(id=name, file=f"all/{name}.yaml", ours={"consumers": [{"name": "b" if name == "d" else "x"}]})
    found, (broken,) = load(key_prefix="consumers")
    assert sorted(found) == ["a", "b", "c", "e", "x"]
    assert "all/d.yaml: Dagster refuses it" in broken and "Duplicate asset key" in broken


@pytest.mark.parametrize(
    "step",
    [
        "contract_ops.contracts.loader.load",
        *(f"{evaluator.__name__}.{name}" for name in ("asset_name", "plan_rules", "summarise_contract")),
    ],
)
def test_any_exception_costs_only_its_contract(monkeypatch, step):
    def failing(subject, *arguments, **options):
        return 1 / 0 if getattr(subject, "path", subject).stem == "a" else real(subject, *arguments, **options)

    real = pkgutil.resolve_name(step)
    monkeypatch.setattr(step, failing)
    write_contract(field("k0"), id="a", file="all/a.yaml")
    write_contract(*referring_to("a.yaml"), id="b", file="all/b.yaml")
    found, (broken,) = load()
    assert (list(found), "all/a.yaml" in broken, "ZeroDivisionError" in broken) == (["b"], True, True)


def test_broken_files_keep_apart_whatever_their_names(monkeypatch):
    monkeypatch.setattr(assets, "short_checksum", lambda _: "0000")
    write_contract(file="all/c.yaml")
    write_contract(id="d", file="all/one/contract.yaml", ours={"schedule": {"cron": "0 6 LW * *"}})
    write_contract(id="e", file="all/two/contract.yaml", ours={"schedule": {"timezone": "Europe/Berln"}})
    text(os.fsdecode(b"all/gr\xf6sse.yaml"), "[")
    found, broken = load()
    assert (list(found), len(broken)) == (["c"], 3)
    assert "schedule '0 6 LW * *'" in broken[1] and "unknown time zone" in broken[2]
