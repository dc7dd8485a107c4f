import importlib
import runpy
from pathlib import Path

import pytest
import torch

import tileweave

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "distributed"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.py"))


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.mark.parametrize("ranks", [2, 4, 8])
@pytest.mark.parametrize("name", NAMES)
def test_example_matches_torch(name, ranks, capsys):
    importlib.import_module(name).main(ranks)
    assert f"all {ranks} ranks match" in capsys.readouterr().out


@pytest.mark.sim
@pytest.mark.parametrize("name", NAMES)
def test_example_does_nothing_on_import_needs_no_argument_and_works_with_every_rank_far(name, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.delattr(tileweave.distributed, "run")
        runpy.run_path(EXAMPLES / f"{name}.py")
    assert capsys.readouterr().out == ""
    monkeypatch.setenv("TILEWEAVE_FORCE_NVSHMEM", "1")
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert "all 4 ranks match" in capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_result_fails_the_example(name, monkeypatch):
    monkeypatch.setattr(tileweave.JITKernel, "__call__", spoiling(tileweave.JITKernel.__call__))
    with pytest.raises(tileweave.distributed.RankError, match="AssertionError"):
        importlib.import_module(name).main(2)


def spoiling(call):
    """A kernel call after which every float that it was given is off by one."""

    def spoiled(kernel, *arguments):
        world = tileweave._base._ranks.context.world
        results = call(kernel, *arguments)
        world.barrier()
        for argument in arguments:
            if argument.is_floating_point():
                argument.add_(1)
        world.barrier()
        return results

    return spoiled


@pytest.mark.sim
def test_a_tile_that_spans_two_shards_waits_for_both(run):
    kernel = importlib.import_module("all_gather_gemm").matmul_as_shards_arrive

    def rank(world):
        a, b, c = (torch.zeros(64, 64, dtype=torch.float16) for _ in range(3))
        kernel(2, 32, 64, 64)(a, b, world.allocator.tensor(2, torch.int32).copy_(torch.tensor([1, 0])), c)

    with pytest.raises(tileweave.SimulationError, match="`arrived@rank0` at byte 4 stays 0"):
        run(rank, 1)


@pytest.mark.parametrize(("ranks", "nodes"), [(3, 1), (4, 2)])
def test_the_benchmark_moves_the_right_data_and_its_rings_end(run, ranks, nodes):
    benchmark = runpy.run_path(ROOT / "benchmarks" / "ranks.py")
    assert sorted([*benchmark["EXAMPLES"], "tensor_parallel_gemm"]) == NAMES  # operators.py times its all-reduce.

    def rank(world):
        contestants = benchmark["checked_contestants"](world, n=10000, laps=3)
        for work in contestants.values():
            world.barrier()
            work()
        return list(contestants)

    assert len(run(rank, ranks, nodes=nodes)[0]) == 7
