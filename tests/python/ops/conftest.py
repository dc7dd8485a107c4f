import pytest

import tileweave.distributed
from operator_cases import check_all


@pytest.fixture
def run(target):
    """Runs ranks as threads: simulated, or as partitions of the GPU."""

    def run(fn, ranks=2, heap_bytes=1 << 24, nodes=1):
        return tileweave.distributed.run(fn, ranks, target, heap_bytes, processes=False, nodes=nodes)

    return run


@pytest.fixture
def differentiate(run):
    """Checks the results and the gradients of differentiable cases."""

    def differentiate(*cases, **options):
        expected = [case.expected() for case in cases]

        def main(world):
            for case, wanted in zip(cases, expected, strict=True):
                case.check(world, wanted)

        run(main, len(expected[0]), **options)

    return differentiate


@pytest.fixture
def check(run):
    """Runs cases one after another, on as many ranks as they are for."""

    def check(*cases, **options):
        run(lambda world: check_all(world, cases), len(cases[0].arguments), **options)

    return check
