import os
import pathlib
import subprocess
import sys
import tempfile

import pytest

import tileweave.distributed


def pytest_collection_modifyitems(items):
    """These run last: on a GPU, a wait that times out traps, and that ends every later test of the process."""
    items.sort(key=lambda item: pathlib.Path(__file__).parent in item.path.parents)


@pytest.fixture
def run(target):
    """Runs ranks as threads: simulated, or as partitions of the GPU."""

    def run(fn, ranks=2, heap_bytes=1 << 24, **options):
        return tileweave.distributed.run(fn, ranks, target, heap_bytes, processes=False, **options)

    return run


@pytest.fixture
def command(target, tmp_path):
    def command(verb, program, *arguments, **variables):
        script = pathlib.Path(tempfile.mkdtemp(dir=tmp_path)) / "program.py"
        script.write_text(program)
        options = ["--sim"] if target == "sim" else []
        variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", **variables}
        words = [sys.executable, "-m", "tileweave", verb, *options, str(script), *arguments]
        return subprocess.run(words, env=variables, capture_output=True, text=True, timeout=600)

    return command
