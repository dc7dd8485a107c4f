import pathlib

import pytest

import tileweave.distributed


def pytest_collection_modifyitems(items):
    """These run last: on a GPU, a wait that times out traps, and that ends every later test of the process."""
    items.sort(key=lambda item: pathlib.Path(__file__).parent in item.path.parents)


@pytest.fixture
def run(target):
    """Runs ranks as threads: simulated, or as partitions of the GPU."""

    def run(fn, ranks=2, heap_bytes=1 << 24, timeout=20, **options):
        return tileweave.distributed.run(fn, ranks, target, heap_bytes, timeout=timeout, processes=False, **options)

    return run
