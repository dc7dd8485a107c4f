"""Kernels that need the compiler to be sparing with shared memory, or flexible about a buffer's shape."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run

pytestmark = pytest.mark.usefixtures("tiles_as_written")


def test_barriers_take_eight_bytes_each():
    words = (227 * 1024 - 256) // 4

    @T.prim_func
    def main(x: T.Tensor((words,), "int32"), y: T.Tensor((words,), "int32")):
        with T.Kernel(1, threads=256):
            tile, barriers = T.alloc_shared((words,), "int32"), [T.alloc_barrier(256) for _ in range(20)]
            T.copy(x, tile)
            for barrier in barriers:
                T.barrier_arrive(barrier)
                T.barrier_wait(barrier, 0)
            for i in T.Parallel(words):
                y[i] = tile[(i + 1) % words]

    x = torch.arange(words, dtype=torch.int32)
    assert_equal(run(main, x, ints(words)), x.roll(-1))


def test_a_fragment_that_is_filled_row_by_row_stays_in_registers():
    @T.prim_func
    def main(x: T.Tensor((32, 2048), "float32"), sums: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=512):
            tile, total = T.alloc_fragment((32, 2048), "float32"), T.alloc_fragment((32,), "float32")
            for row in T.serial(32):
                for column in T.Parallel(2048):
                    tile[row, column] = x[row, column] + row
            T.reduce_sum(tile, total, dim=1)
            T.copy(total, sums)

    x = random(32, 2048)  # More than shared memory holds.
    assert_equal(run(main, x, floats(32)), x.sum(1) + 2048 * torch.arange(32))


def test_unrolled_steps_reuse_one_tile():
    @T.prim_func
    def main(x: T.Tensor((16 * 64, 128), "float16"), gram: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_shared((64, 128), "float16"), T.alloc_fragment((64, 64), "float32")
            for step in [*range(16)]:
                T.copy(x[step * 64, 0], tile)
                T.gemm(tile, tile, total, transpose_B=True, clear_accum=step == 0)
            T.copy(total, gram)

    x = random(16, 64, 128)
    assert_equal(run(main, x.half().flatten(0, 1), floats(64, 64)), (x @ x.mT).sum(0))


def flip_rows():
    rows = T.dynamic("rows")

    @T.prim_func
    def flip_rows(x: T.Tensor((rows, 8), "float32"), y: T.Tensor((rows, 8), "float32")):
        with T.Kernel(1, threads=64):
            tile, ends = T.alloc_shared((rows, 8), "float32"), T.alloc_shared((rows + 1,), "int16")
            T.fill(ends, 3)
            T.copy(x, tile)
            for i, j in T.Parallel(rows, 8):
                y[i, j] = tile[rows - 1 - i, j] + ends[i + 1]

    return flip_rows


@pytest.mark.parametrize("rows", [0, 1, 37, 2000])
def test_shared_buffers_may_have_a_run_time_size(rows):
    x = random(rows, 8)
    assert_equal(run(flip_rows(), x, floats(rows, 8)), x.flip(0) + 3)


def test_a_call_whose_shared_buffers_do_not_fit_fails_before_its_launch():
    with pytest.raises(RuntimeError, match=r"would take \d+ bytes \(rows = 8000\)"):
        run(flip_rows(), floats(8000, 8), floats(8000, 8))


def test_a_gemm_cannot_take_a_run_time_size():
    k = T.dynamic("k")
    with refused("constant|run-time size"):

        @T.prim_func
        def main(x: T.Tensor((k,), "float16")):
            with T.Kernel(1):
                tile, total = T.alloc_shared((64, k), "float16"), T.alloc_fragment((64, 64), "float32")
                T.gemm(tile, tile, total, transpose_B=True)  # here

        tileweave.lower(main)


def test_a_view_may_have_strides():
    @T.prim_func
    def main(x: T.Tensor((8, 16), "float32"), y: T.Tensor((16, 8), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((8, 16), "float32")
            T.copy(x, tile)
            T.copy(T.view(tile, (16, 8), strides=(1, 16)), y)

    x = random(8, 16)
    assert_equal(run(main, x, floats(16, 8)), x.T)


def test_a_layout_of_one_axis_fits_a_matrix_of_its_size():
    @T.prim_func
    def main(x: T.Tensor((4, 8), "float32"), y: T.Tensor((4, 8), "float32")):
        with T.Kernel(1, threads=32):
            T.annotate_layout({y: T.Layout((32,), lambda i: 31 - i)})
            T.copy(x, y)

    x = random(4, 8)
    assert_equal(run(main, x, floats(4, 8)), x.flip(0, 1))


def chase(depth):
    def follow(links, at):
        for _ in range(depth):
            at = links[at]
        return at

    @T.prim_func
    def main(links: T.Tensor((32,), "int32"), ends: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            ends[T.get_thread_binding()] = follow(links, T.get_thread_binding())

    return main


def test_nested_gathers_take_code_in_proportion_to_their_depth():
    short, long = (len(tileweave.lower(chase(depth)).kernel_source) for depth in (10, 40))
    assert long < 5 * short
    links = torch.arange(1, 33, dtype=torch.int32)  # The last leads out of bounds, where a load gives 0.
    assert_equal(run(chase(40), links, ints(32)), (torch.arange(32) + 40) % 33)


@pytest.mark.parametrize("width", [1, 2, 8])
def test_cp_async_may_stand_in_a_parallel_loop(width):
    @T.prim_func
    def main(x: T.Tensor((512,), "float16"), y: T.Tensor((512,), "float16")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((512,), "float16")
            for i in T.Parallel(512 // width):
                T.ptx_cp_async(T.address_of(tile[i * width]), T.address_of(x[i * width]), width)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.sync_threads()
            T.copy(tile, y)

    x = random(512, dtype=torch.float16)
    assert_equal(run(main, x, torch.zeros_like(x)), x)
