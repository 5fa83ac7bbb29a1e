"""Check the manual against the code, so that a name cannot be added, moved or dropped in only one of them."""

import inspect
import re
import shlex
import tomllib

import pytest
import yaml
from typer.main import get_command

import contract_ops
from contract_ops import orchestration
from contract_ops.cli.app import app
from contract_ops.common.settings import Settings
from contract_ops_tests.building import ROOT, text

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(DOCS.rglob("*.md"))]
EXAMPLE_PAGE = DOCS / "reference" / "example-contract.md"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CLI = get_command(app)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def anchors(page):
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in re.findall(r"(?m)^#+ (.+)", prose(page))}


def section(heading, page="reference/cli.md"):
    return (DOCS / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def rows(words):
    """Return the code spans in the first cell of each table row."""
    return [re.findall("`([^`]+)`", cell) for cell in re.findall(r"(?m)^\| (`.+?) \|", words)]


def keys(words):
    return [key for row in rows(words) for key in row]


def flags(command):
    return {flag for param in command.params for flag in (*param.opts, *param.secondary_opts) if flag.startswith("-")}


def flags_in(words):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", words))


@every_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@every_page
def test_commands_that_are_shown_exist_with_their_flags(page):
    for name, rest in re.findall(r"(?m)(?:^|`|[-:$] |code )contract-ops ([a-z-]+)([^`#\n]*)", page.read_text()):
        if name in CLI.commands or flags_in(rest):
            assert flags_in(rest) <= flags(CLI.commands[name]), (name, rest)
    for name in re.findall(r"make benchmark-(\w+)", page.read_text()):
        assert (ROOT / "benchmarks" / name / "run.py").exists()


@every_page
def test_the_contracts_that_are_shown_load(page):
    fields = [{"name": "placed_at", "logicalType": "timestamp"}, {"name": "total_cents", "logicalType": "integer"}]
    fields.append({"name": "updated_at", "logicalType": "timestamp"})
    head = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": "c", "version": "1.0.0", "status": "active"}
    rest = yaml.safe_dump(head | {"schema": [{"name": "orders", "properties": fields}]})
    for shown in code_blocks(page, "yaml"):
        if shown.startswith("contract:"):
            contract_ops.load(text("c.yaml", shown))
        elif shown.startswith("apiVersion:"):
            assert not contract_ops.load(text("c.yaml", shown)).warnings
        elif shown.startswith(("servers:", "support:", "slaProperties:", "customProperties:")):
            assert not contract_ops.load(text("c.yaml", rest + shown)).warnings


@pytest.fixture
def example_contract():
    """Write the example page's contract and data under the names that the page gives them."""
    (contract,) = code_blocks(EXAMPLE_PAGE, "yaml")
    orders, customers = code_blocks(EXAMPLE_PAGE, "csv")
    text("lake/orders.csv", orders)
    text("lake/customers.csv", customers)
    return text("orders.odcs.yaml", contract)


def test_the_example_contract_loads_without_warnings_and_passes_strict_lint(example_contract, cli):
    assert not contract_ops.load(example_contract).warnings
    assert cli("lint", "--strict", example_contract).code == 0


def test_the_example_page_shows_what_its_commands_print(example_contract, cli):
    (session,) = code_blocks(EXAMPLE_PAGE, "console")
    steps = re.findall(r"(?m)^\$ contract-ops (.+)\n((?:(?!\$ ).*\n)+)", session)
    assert len(steps) == 2
    for command, shown in steps:
        printed = cli(*shlex.split(command))
        assert (printed.out + printed.err).split() == shown.split(), command


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w/-]+\.md)\)", (ROOT / "README.md").read_text().partition("## Documentation")[2])
    assert sorted(listed) == sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


def test_the_reference_has_every_command_and_flag_and_no_other():
    words = section("Commands")
    assert {key.split()[0] for key in keys(words) if not key.startswith("-")} == set(CLI.commands)
    assert flags_in(words) - {"--help", "-m"} == set().union(*map(flags, [CLI, *CLI.commands.values()]))


def test_the_reference_has_every_extra():
    assert set(keys(section("Installing"))) == set(PROJECT["project"]["optional-dependencies"])


def test_the_reference_has_every_setting_and_variable():
    words = section("Settings")
    assert {key.lower() for key in keys(words) if not key.startswith("CONTRACT_OPS_")} == set(Settings.model_fields)
    source = "".join(path.read_text() for path in (ROOT / "contract_ops").rglob("*.py"))
    assert not [name for name in re.findall(r'"(CONTRACT_OPS_\w+)"', source) if name not in words]


def test_the_reference_has_every_python_name_with_its_parameters():
    words = section("Public names", "reference/python-api.md")
    public = {name: getattr(contract_ops, name) for name in contract_ops.__all__}
    public |= {f"orchestration.{name}": getattr(orchestration, name) for name in orchestration.__all__}
    for owner in (contract_ops.Monitor, contract_ops.RecordValidator):
        public |= {f"{owner.__name__}.{name}": member for name, member in vars(owner).items() if name[0] != "_"}
    assert not [name for name in public if not re.search(rf"`{name}[`(]", words)]
    for name, bracket, parameters in (key.partition("(") for key in keys(words)):
        assert name in public
        if bracket:
            real = [parameter for parameter in inspect.signature(public[name]).parameters if parameter != "self"]
            assert re.findall(r"(?<![=\w])\w+", parameters) == real, name


def test_the_architecture_has_the_layers_that_are_enforced():
    (layers,) = (entry["layers"] for entry in PROJECT["tool"]["importlinter"]["contracts"] if "layers" in entry)
    shown = [
        {re.sub(r"/|\.py", "", key) for key in row} for row in rows(section("Layers", "reference/architecture.md"))
    ]
    assert shown == [set(layer.split(" | ")) for layer in layers if layer != "__main__"]
