from pathlib import Path

import dagster as dg
import pytest
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType

from contract_ops.orchestration import build_definitions
from contract_ops.orchestration.lazy_repository import code_location
from contract_ops_tests.building import field, text, write_contract
from contract_ops_tests.orchestration.test_definitions import X

pytestmark = pytest.mark.xdist_group("dagster")


def test_a_run_gets_the_same_job_from_only_the_contracts_that_it_needs(monkeypatch):
    for name, other in (("a", "b"), ("b", "c"), ("c", "a")):
        key = field("x", "integer", relationships=[{"to": f"{other}.yaml#t.x"}])
        write_contract(key, id=name, file=f"contracts/{name}.yaml")
    for number, name in enumerate(["shop-orders", "shop_orders", "shop.orders", "größe", "alone", "escaped"]):
        write_contract(X, id=name, file=f"contracts/{number}.yaml", version=f"{1 + number % 2}.0.0")
    text("contracts/5.yaml", Path("contracts/5.yaml").read_text().replace("escaped", "\\u0065scaped"))
    write_contract(field("other"), id="alone", file="contracts/repeated.yaml")
    Path("contracts/loop.yaml").symlink_to("loop.yaml")
    whole = build_definitions().get_repository_def()
    monkeypatch.setattr(DefinitionsLoadContext, "_instance", DefinitionsLoadContext(DefinitionsLoadType.RECONSTRUCTION))
    in_a_run, loaded = code_location([]), []
    monkeypatch.setattr(
        "contract_ops.orchestration.lazy_repository.build_definitions",
        lambda *files: loaded.append([file.stem for file in files]) or build_definitions(*files),
    )
    assert isinstance(in_a_run, dg.RepositoryDefinition) and in_a_run.name == whole.name
    assert in_a_run.get_job("check_alone") and in_a_run.get_job("check_b")
    assert loaded == [["4", "repeated"], ["a", "b", "c"]]
    for name in set(whole.job_names) - {"contract_mute", "contract_accept", "contract_dismiss", "contract_resolve"}:
        assert in_a_run.get_job(name).get_job_snapshot_id() == whole.get_job(name).get_job_snapshot_id(), name
