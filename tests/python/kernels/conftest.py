import importlib
from pathlib import Path

import pytest


@pytest.fixture
def examples(monkeypatch):
    """Imports an example by name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return importlib.import_module
