"""Registers that nothing wrote, and assumptions that are false."""

import pytest
import torch

import tileweave
import tileweave.language as T
from tileweave._build._recipe import register_cuda_postproc

pytestmark = pytest.mark.sim

Tile = T.Tensor((64, 64), "float16")


def run(work):
    @T.prim_func
    def main(x: Tile, y: Tile):
        with T.Kernel(1, threads=128):
            work(x, y, T.get_thread_binding())

    return tileweave.compile(main, out_idx=[1], target="sim")(torch.ones(64, 64, dtype=torch.float16))


def folding(fold):
    @T.macro
    def work(x, y, tx):
        tile, forgotten = T.alloc_fragment((64, 64), "float16"), T.alloc_fragment((64,), "float16")
        T.copy(x, tile)
        fold(tile, forgotten, dim=1, clear=False)
        T.copy(forgotten, y[0, :])

    return work


@T.macro
def accumulator(x, y, tx):
    factor, forgotten = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
    T.copy(x, factor)
    T.gemm(factor, factor, forgotten)
    T.copy(forgotten, y)


@T.macro
def half_filled(x, y, tx):
    other, forgotten = T.alloc_fragment((64, 64), "float16"), T.alloc_fragment((64, 64), "float16")
    T.copy(x[:32, :], other[:32, :])
    T.copy(x[:32, :], forgotten[:32, :])
    T.copy(other[:32, :], y[:32, :])
    T.copy(forgotten, y)


@T.macro
def indexed_at_run_time(x, y, tx):
    forgotten = T.alloc_local((8,), "float16")
    for i in range(7):
        forgotten[i] = x[0, i]
    y[tx // 64, tx % 64] = forgotten[tx % 8]


@T.macro
def flag(x, y, tx):
    forgotten = T.alloc_local((1,), "int32")
    if x[0, 0] < 0:
        forgotten[0] = 1
    if forgotten[0] != 0:
        y[tx // 64, tx % 64] = 1


@pytest.mark.parametrize(
    "work",
    [
        folding(T.reduce_max),
        folding(T.reduce_min),
        folding(T.reduce_sum),
        accumulator,
        half_filled,
        indexed_at_run_time,
        flag,
    ],
)
def test_a_register_that_nothing_wrote_is_named_when_it_matters(work):
    with pytest.raises(tileweave.SimulationError, match=r"uninitialised register reaches .* `forgotten`"):
        run(work)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_code_for_a_gpu_starts_an_uncleared_sum_at_zero_in_every_block(arch):
    @T.prim_func
    def main(a: T.Tensor((136 * 128, 128), "float16"), c: T.Tensor((136 * 128, 256), "float32")):
        with T.Kernel(136, threads=256) as block:
            left, right = T.alloc_shared((128, 64), "float16"), T.alloc_shared((256, 64), "float16")
            forgotten = T.alloc_fragment((128, 256), "float32")
            for k in T.Pipelined(2, num_stages=4):
                T.copy(a[block * 128, k * 64], left)
                T.copy(a[0, k * 64], right)
                T.gemm(left, right, forgotten, transpose_B=True)
            T.copy(forgotten, c[block * 128, 0])

    for_gpu = tileweave.lower(main, f"cuda -arch={arch}").kernel_source
    register_cuda_postproc(lambda code, target: for_gpu)
    try:
        kernel = tileweave.compile(main, out_idx=[1], target=f"sim -arch={arch}")
    finally:
        register_cuda_postproc(None)
    a = torch.randint(-3, 4, (136 * 128, 128)).float()
    assert torch.equal(kernel(a.half()), a @ a[:256].T)


def test_a_register_that_nothing_wrote_may_be_read_and_dropped():
    @T.macro
    def work(x, y, tx):
        tile = T.alloc_fragment((64, 64), "float16")
        T.copy(x[:40, :], tile[:40, :])
        for i, j in T.Parallel(64, 64):
            doubled = tile[i, j] * 2
            y[i, j] = T.if_then_else(i < 40, doubled, 0)

    assert run(work).sum() == 40 * 64 * 2


@pytest.mark.parametrize("least", [1, 2])
def test_an_assumption_that_the_launcher_cannot_check_is_checked_here(least):
    @T.macro
    def work(x, y, tx):
        count = T.int32(x[0, 0])
        T.assume(count >= least)
        T.fill(y, T.max(count, least))

    if least == 1:
        assert run(work).unique().tolist() == [1]
        return
    with pytest.raises(tileweave.SimulationError, match=r"(?s)false assumption.*T\.assume\(count >= least\)"):
        run(work)
