import tempfile

import pytest


@pytest.fixture(autouse=True)
def impatient(isolated, monkeypatch):
    monkeypatch.setenv("CONTRACT_OPS_SOURCE_TIMEOUT", "0.3")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where fetched data is kept."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
