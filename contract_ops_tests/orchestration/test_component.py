import ast
import re
import tomllib
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import dagster as dg
import pytest
from dagster.components.testing import create_defs_folder_sandbox

from contract_ops.orchestration import ContractsComponent
from contract_ops_tests.building import ROOT, field, parquet, write_contract

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
pytestmark = pytest.mark.filterwarnings("ignore::dagster.BetaWarning", "ignore::DeprecationWarning")


def scaffold(sandbox, **attributes):
    contents = {"type": "contract_ops.orchestration.ContractsComponent", "attributes": attributes}
    return sandbox.scaffold_component(ContractsComponent, defs_yaml_contents=contents)


@pytest.mark.parametrize("paths", ["contracts/c.yaml", ["{{ context.project_root }}/contracts"]])
def test_yaml_configures_the_component_and_its_paths_do_not_depend_on_the_working_folder(paths):
    with create_defs_folder_sandbox() as sandbox:
        folder = scaffold(sandbox, paths=paths, store="state/h.duckdb", server="lake", key_prefix="contracts")
        contracts = (sandbox.project_root if "{{" in paths[0] else folder) / "contracts"
        write_contract(field("x", "integer", minimum=0), file=contracts / "c.yaml")
        parquet(contracts / "t.parquet", x=[-1])
        with sandbox.load_component_and_build_defs(defs_path=folder) as (_, definitions):
            run = definitions.resolve_job_def("check_c").execute_in_process()
        failed = [check.asset_check_key for check in run.get_asset_check_evaluations() if not check.passed]
        assert failed == [dg.AssetCheckKey(dg.AssetKey(["contracts", "c"]), "field_x")]
        assert ((folder / "state/h.duckdb").exists(), Path("state").exists()) == (True, False)


def test_a_path_with_nothing_at_it_is_refused_with_where_it_was_looked_for():
    with create_defs_folder_sandbox() as sandbox:
        folder = scaffold(sandbox, paths=["contracts"])
        with pytest.raises(Exception) as raised, sandbox.load_component_and_build_defs(defs_path=folder):
            pass
    assert f"{folder / 'contracts'}, which does not exist" in f"{raised.value} {raised.value.__cause__}"


def test_the_entry_point_that_dg_reads_has_the_component():
    (module,) = PROJECT["entry-points"]["dagster_dg_cli.registry_modules"].values()
    assert import_module(module).ContractsComponent is ContractsComponent


def test_dagster_is_capped_at_the_version_that_these_tests_run_on():
    requirements = [line for line in PROJECT["dependencies"] if line.startswith("dagster")]
    assert {line.partition(",<=")[2] for line in requirements} == {version("dagster")}


def uses_private_dagster(node):
    if isinstance(node, ast.Attribute):
        is_unexported = isinstance(node.value, ast.Name) and node.value.id == "dg" and not hasattr(dg, node.attr)
        is_of_dagster = re.match(r"(dg|context|instance)\b", ast.unparse(node.value))
        return is_unexported or (is_of_dagster and re.fullmatch(r"_.*|asset_layer|\w+_storage", node.attr))
    modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else []
    names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
    paths = [".".join([*modules, name]) for name in names]
    return any(re.match(r"dagster(_shared|_graphql|_webserver|\._|\.\w+\.)", path) for path in paths)


def test_only_one_module_uses_private_parts_of_dagster():
    files = (ROOT / "contract_ops/orchestration").rglob("*.py")
    using = {file.name for file in files if any(map(uses_private_dagster, ast.walk(ast.parse(file.read_text()))))}
    assert using == {"dagster_internals.py"}
