import random
import tempfile

import pytest


@pytest.fixture
def chance(request):
    """Seeded by the test's name."""
    return random.Random(request.node.name)


@pytest.fixture(autouse=True)
def temporary(isolated, tmp_path_factory, monkeypatch):
    """The temporary folder of every process that the test starts."""
    tempfile.gettempdir()  # this process keeps the one that it has
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder
