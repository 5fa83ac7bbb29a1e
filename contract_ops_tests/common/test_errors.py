import re
import shlex
import tomllib
from pathlib import Path

import pytest

import contract_ops
from contract_ops.common.errors import SourceError, require_extra
from contract_ops.sources.databases.registry import KINDS

PACKAGE = Path(contract_ops.__file__).parent
EXTRAS = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]["optional-dependencies"]
FEATURES = sorted(set(EXTRAS) - {"deploy"})


@pytest.mark.parametrize("extra", FEATURES)
def test_a_missing_extra_gives_the_command_that_installs_its_own_packages(extra):
    with pytest.raises(SourceError) as caught, require_extra("This", extra):
        raise ModuleNotFoundError
    words, _, packages = str(caught.value).partition("; run: pip install ")
    assert words == f"This needs the extra contract-ops[{extra}]"
    assert {requirement.partition(">")[0].partition("<")[0] for requirement in shlex.split(packages)} == {
        requirement.partition(">")[0] for requirement in EXTRAS[extra]
    }


def test_every_extra_is_imported_through_that_one_guard():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    guarded = re.findall(r'with require_extra\("[^"]+", "(\w+)"', source)
    assert sorted({*guarded, *(kind.extra for kind in KINDS.values())}) == FEATURES
