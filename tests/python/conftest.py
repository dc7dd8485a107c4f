"""One test runs on either device: the simulator by default, the GPU with --target=cuda."""

import os
import subprocess

import pytest

from tileweave._build import _options


def pytest_addoption(parser):
    parser.addoption("--target", choices=["sim", "cuda"], default="sim", help="where kernels run")
    parser.addoption("--build", help="a complete CMake build, which the tests of the C++ package install")


def pytest_collection_modifyitems(config, items):
    foreign, needed = ("gpu", "cuda") if config.getoption("--target") == "sim" else ("sim", "sim")
    for item in items:
        if item.get_closest_marker(foreign):
            item.add_marker(pytest.mark.skip(reason=f"needs --target={needed}"))


@pytest.fixture(scope="session")
def target(request):
    """The `target=` to compile for."""
    return request.config.getoption("--target")


@pytest.fixture(scope="session")
def device(target):
    """The torch device whose tensors that target takes."""
    return "cuda" if target == "cuda" else "cpu"


@pytest.fixture(scope="session", autouse=True)
def _environment(target, tmp_path_factory):
    """Makes the chosen target the default one, verifies each pass, and keeps the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("TILEWEAVE_", "TILELANG_"))]:
            patch.delenv(name)
        patch.setenv("TILEWEAVE_DEFAULT_TARGET", target)
        patch.setenv("TILEWEAVE_VERIFY_PASSES", "1")
        patch.setenv("TILEWEAVE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # The simulator finds deadlocks by itself, so there only a loaded machine could use a short timeout up.
        patch.setenv("TILEWEAVE_RANK_TIMEOUT", "60" if target == "cuda" else "300")
        yield


@pytest.fixture
def tiles_as_written(monkeypatch):
    """Tests have small grids, whose tiles the compiler would split. This is for those that are about large tiles."""
    interpret = _options.interpret
    monkeypatch.setattr(_options, "interpret", lambda configs: interpret({"tw.blocks_per_tile": 1, **configs}))


@pytest.fixture(scope="session")
def cpp_package(request, tmp_path_factory):
    """The prefix of an installed C++ package. It has been moved since, as a package manager would move it."""
    if request.config.getoption("--build") is None:
        pytest.skip("needs --build=FOLDER")
    folder = tmp_path_factory.mktemp("package")
    command = ["cmake", "--install", request.config.getoption("--build"), "--prefix", folder / "staged"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (folder / "staged").rename(folder / "prefix")
