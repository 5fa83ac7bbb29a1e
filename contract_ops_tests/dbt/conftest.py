import json
import shutil
from pathlib import Path

import pytest

from contract_ops.contracts.interop.dbt.importer import import_project
from contract_ops_tests.dbt.cases import case_files, case_tables
from contract_ops_tests.dbt.project import SHOP, DbtProject, shop_tables

ORDERS_SQL = "models/marts/orders.sql"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The project, built and tested. `renamed/` has its artifacts after a column was renamed in one model's SQL.

    A test that takes this must be in the xdist group `dbt`, or another worker would build it again.
    """
    project = DbtProject(tmp_path_factory.mktemp("dbt"), SHOP | case_files())
    project.load(shop_tables() | case_tables())
    project.run(
        {ORDERS_SQL: SHOP[ORDERS_SQL].replace("amount,", "amount as total,")},
        ["compile", "--exclude", "source:cases"],
        "renamed",
        {ORDERS_SQL: SHOP[ORDERS_SQL]},
        ["source", "freshness"],
        ["build"],
        ["docs", "generate", "--no-compile"],
    )
    shutil.copy(project.folder / "target/catalog.json", project.folder / "renamed")
    return project


class Artifacts:
    """A copy of the project's artifacts in the working folder, without the source `cases`, for a test to change."""

    def __init__(self, manifest, catalog):
        self.manifest, self.catalog = json.loads(manifest), json.loads(catalog)
        self.nodes = self.manifest["nodes"]

    def node(self, name):
        """The only node whose id begins with this, after its kind and its package."""
        everything = self.nodes | self.manifest["sources"] | self.manifest["exposures"]
        named = {key.split(".", 2)[2]: node for key, node in everything.items()}
        (node,) = [named[name]] if name in named else [node for key, node in named.items() if key.startswith(name)]
        return node

    def remove(self, name):
        """Remove a node, with its tests."""
        node_id = self.node(name)["unique_id"]
        for key, node in list(self.nodes.items()):
            if key == node_id or (key.startswith("test.") and node_id in node["depends_on"]["nodes"]):
                del self.nodes[key]

    def edit_sql(self, name, old, new):
        node = self.node(name)
        assert old in node["compiled_code"]
        node["compiled_code"] = node["compiled_code"].replace(old, new)
        node["raw_code"] += f" -- {new}"

    def write(self, catalog=True):
        Path("target").mkdir(exist_ok=True)
        Path("target/manifest.json").write_text(json.dumps(self.manifest))
        Path("target/catalog.json").unlink(missing_ok=True)
        if catalog:
            Path("target/catalog.json").write_text(json.dumps(self.catalog))
        return "target/manifest.json"


@pytest.fixture(scope="session")
def shop_texts(built):
    manifest = built.read("target/manifest.json")
    manifest["sources"] = {key: node for key, node in manifest["sources"].items() if node["source_name"] != "cases"}
    manifest["nodes"] = {
        key: node for key, node in manifest["nodes"].items() if "cases" not in node["original_file_path"]
    }
    manifest["macros"] = {key: macro for key, macro in manifest["macros"].items() if macro["package_name"] != "dbt"}
    return json.dumps(manifest), json.dumps(built.read("target/catalog.json"))


@pytest.fixture
def shop(shop_texts, built, isolated):
    Path("shop.duckdb").symlink_to(built.database)
    artifacts = Artifacts(*shop_texts)
    artifacts.write()
    return artifacts


@pytest.fixture
def imported(shop):
    """The same, with its contracts in `contracts/`."""
    import_project(Path("target/manifest.json"), Path("contracts"))
    return shop
