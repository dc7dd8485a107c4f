import pytest

from tileweave import _core
from tileweave._jit import _program


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache's folder."""
    monkeypatch.setenv("TILEWEAVE_CACHE_DIR", str(tmp_path / "cache"))
    _program._recent.clear()
    return tmp_path / "cache" / "tileweave-v1"


@pytest.fixture
def compiles(cache, monkeypatch):
    """The options of each run of the compiler."""
    seen = []
    real = _core.compile

    def counting(function, options):
        seen.append(options)
        return real(function, options)

    monkeypatch.setattr(_core, "compile", counting)
    return seen
