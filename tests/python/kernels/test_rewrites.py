"""Plain source that the compiler gives a quicker form. Each test checks the form, and then the result."""

import re

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import uses
from kernel_runner import assert_equal, floats, random, run

pytestmark = pytest.mark.usefixtures("tiles_as_written")

HOPPER = "cuda -arch=sm_90a"


def on_hopper(function, **options):
    return tileweave.compile(function, target=HOPPER, **options)


@pytest.mark.parametrize("page", [8, 16, 64])
def test_pages_of_a_tile_are_loaded_by_tma(page):
    @T.prim_func
    def kernel(
        A: T.Tensor((512, 64), "float16"), Table: T.Tensor((320 // page,), "int32"), C: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(5, num_stages=2):
                for p in T.serial(64 // page):
                    first = Table[k * 64 // page + p] * page
                    T.copy(A[first : first + page, :], a[p * page : (p + 1) * page, :])
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    assert uses(on_hopper(kernel), "cp.async.bulk.tensor.2d.shared")
    a, table = random(512, 64, dtype=torch.float16), torch.randperm(512 // page)[: 320 // page].int()
    table[1], table[2] = -1, 512 // page  # Pages outside the tensor read as zeros.
    tiles = torch.cat([a.float(), torch.zeros(page, 64)]).view(-1, page, 64)[table.long()].view(5, 64, 64)
    assert_equal(run(kernel, a, table, floats(64, 64)), (tiles @ tiles.mT).sum(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.int8])
@pytest.mark.parametrize("distance", [1, 4, 16])
def test_a_neighbour_in_the_warp_is_read_without_shared_memory(dtype, distance):
    @T.prim_func
    def kernel(A: T.Tensor((16, 32), dtype), B: T.Tensor((16, 32), dtype)):
        with T.Kernel(1):
            x = T.alloc_fragment((16, 32), dtype)
            T.copy(A, x)
            for i, j in T.Parallel(16, 32):
                B[i, j] = x[i, j] - x[i, j ^ distance]

    assert "__shared__" not in on_hopper(kernel).get_kernel_source()
    a = random(16, 32, dtype=dtype)
    assert_equal(run(kernel, a, torch.zeros_like(a)), a - a[:, torch.arange(32) ^ distance])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("stored", [torch.uint8, torch.int8, torch.int32])
@pytest.mark.parametrize(("bits", "zero"), [(1, 0), (2, 2), (4, 0), (4, 8), (4, -3), (8, 0), (8, 128)])
def test_packed_weights_unpack_to_every_value(dtype, stored, bits, zero):
    each = stored.itemsize * 8 // bits

    @T.prim_func
    def kernel(W: T.Tensor((1024,), stored), B: T.Tensor((1024 * each,), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(1024 * each):
                field = (T.cast(W[i // each], "int32") >> (i % each * bits)) & (2**bits - 1)
                B[i] = T.cast(field - zero, dtype) * T.cast(0.75, dtype)

    if bits <= 4:
        assert re.search(r"sub_b?f16x2", on_hopper(kernel).get_kernel_source())
    w = (torch.arange(1024) * 0x9E3779B1).to(stored)
    fields = (w.int()[:, None] >> (torch.arange(each) * bits)) & (2**bits - 1)
    assert_equal(run(kernel, w, torch.zeros(1024 * each, dtype=dtype)), (fields.flatten() - zero).to(dtype) * 0.75)


def test_tiles_that_grow_are_taken_in_pairs():
    @T.prim_func
    def kernel(A: T.Tensor((64, 256), "float16"), C: T.Tensor((126, 4, 64, 64), "float32")):
        with T.Kernel(4, 126) as (bx, by):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.fill(c, by)
            for k in T.Pipelined(bx + 1, num_stages=16):  # The ring leaves no room for a second block.
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C[by, bx, :, :])

    assert "a long tile and a short one" in str(on_hopper(kernel).explain())
    a = random(64, 256, dtype=torch.float16)
    tiles = a.float().view(64, 4, 64).transpose(0, 1)
    expected = (tiles @ tiles.mT).cumsum(0) + torch.arange(126).view(-1, 1, 1, 1)
    assert_equal(run(kernel, a, floats(126, 4, 64, 64)), expected)


@pytest.mark.parametrize("names_thread", [False, True])
def test_a_lone_block_gets_more_threads_unless_it_could_tell(names_thread):
    @T.prim_func
    def kernel(A: T.Tensor((16, 4096), "float32"), B: T.Tensor((4096,), "float32")):
        with T.Kernel(1, threads=32):
            total = T.alloc_fragment((4096,), "float32")
            T.fill(total, T.get_thread_binding() // 32 if names_thread else 0)
            for k in T.serial(16):
                for i in T.Parallel(4096):
                    total[i] += A[k, i]
            T.copy(total, B)

    assert ("__launch_bounds__(32" in on_hopper(kernel).get_kernel_source()) == names_thread
    a = random(16, 4096)
    assert_equal(run(kernel, a, floats(4096)), a.sum(0))


@pytest.mark.parametrize("chained", [True, False])
def test_each_launch_sees_what_the_one_before_wrote(device, chained):
    @T.prim_func
    def kernel(A: T.Tensor((4096,), "int32"), B: T.Tensor((4096,), "int32")):
        with T.Kernel(32) as bx:
            for i in T.Parallel(128):
                B[bx * 128 + i] = A[(bx * 128 + i + 1000) % 4096] + 1

    configs = {} if chained else {"tw.dependent_launch": False}
    assert uses(on_hopper(kernel, pass_configs=configs), "griddepcontrol.wait") == chained
    step = tileweave.compile(kernel, pass_configs=configs)
    a, b = torch.arange(4096, dtype=torch.int32, device=device).repeat(2, 1)
    for _ in range(20):
        step(a, b)
        step(b, a)
    assert_equal(a.cpu(), (torch.arange(4096) + 40_000) % 4096 + 40)


def test_a_layout_for_a_local_buffer_changes_nothing():
    @T.prim_func
    def kernel(B: T.Tensor((32, 4), "float32")):
        with T.Kernel(1, threads=32):
            x, thread = T.alloc_local((4,), "float32"), T.get_thread_binding()
            T.annotate_layout({x: T.Fragment((4,), forward_thread_fn=lambda i: i)})
            for i in T.serial(4):
                x[i] = thread * 4 + i
            for i in T.serial(4):
                B[thread, i] = x[i]

    assert_equal(run(kernel, floats(32, 4)), torch.arange(128).view(32, 4))


@pytest.mark.parametrize("rows", [8, 7])
def test_a_tile_that_only_passes_through_shared_memory_stays_in_registers(rows):
    @T.prim_func
    def kernel(A: T.Tensor((rows, 512), "float16"), B: T.Tensor((rows, 512), "float16")):
        with T.Kernel(4, threads=128) as bx:
            tile, held = T.alloc_shared((2, 512), "float16"), T.alloc_fragment((2, 512), "float32")
            T.copy(A[bx * 2, 0], tile)
            T.copy(tile, held)
            for i, j in T.Parallel(2, 512):
                held[i, j] = held[i, j] * 2 + j
            T.copy(held, tile)
            T.copy(tile, B[bx * 2, 0])

    assert on_hopper(kernel).explain().to_dict()["kernels"][0]["shared_bytes"] == 0
    a = random(rows, 512, dtype=torch.float16)
    assert_equal(run(kernel, a, torch.zeros_like(a)), a * 2 + torch.arange(512))


def test_a_thread_holds_the_row_that_its_serial_loop_walks():
    @T.prim_func
    def kernel(A: T.Tensor((16, 64), "float32"), B: T.Tensor((16, 64), "float32")):
        with T.Kernel(1, threads=128):
            values, sums = T.alloc_fragment((16, 64), "float32"), T.alloc_fragment((16, 64), "float32")
            tile, total = T.alloc_shared((16, 64), "float32"), T.alloc_fragment((16,), "float32")
            T.copy(A, tile)
            T.copy(tile, values)
            T.clear(total)
            for i in T.Parallel(16):
                for j in T.serial(64):
                    total[i] += values[i, j]
                    sums[i, j] = total[i]
            T.copy(sums, tile)
            T.copy(tile, B)

    assert "layout conversion" not in str(on_hopper(kernel).explain())
    a = random(16, 64)
    assert_equal(run(kernel, a, floats(16, 64)), a.cumsum(1))


def test_a_store_of_the_first_thread_does_not_keep_a_kernel_from_more_threads():
    @T.prim_func
    def kernel(A: T.Tensor((1, 8192), "float32"), Total: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=32):
            values, total = T.alloc_fragment((1, 8192), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(A, values)
            T.reduce_sum(values, total, dim=1)
            if T.get_thread_binding() == 0:
                Total[0] += total[0]

    assert on_hopper(kernel).explain().to_dict()["kernels"][0]["threads"] > 32
    a = random(1, 8192)
    assert_equal(run(kernel, a, floats(1, value=5.0)), a.sum(1) + 5)


def test_the_compilers_barriers_take_low_ids_so_that_more_blocks_fit():
    @T.prim_func
    def main(x: T.Tensor((64,), "float32"), y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=96):
            tile = T.alloc_shared((64,), "float32")
            if T.get_thread_binding() >= 32:
                T.copy(x, tile)
                for i in T.Parallel(64):
                    y[i] = tile[63 - i]

    assert "used 2 barriers" in tileweave.compile(main, target="cuda -arch=sm_90")._program.log


def test_narrow_rows_come_in_one_box():
    @T.prim_func
    def kernel(A: T.Tensor((256, 24), "float32"), B: T.Tensor((24,), "float32")):
        with T.Kernel(1, threads=128):
            tile, sums = T.alloc_shared((64, 24), "float32"), T.alloc_fragment((24,), "float32")
            T.clear(sums)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[k * 64, 0], tile)
                for j in T.Parallel(24):
                    for i in T.serial(64):
                        sums[j] += tile[i, j]
            T.copy(sums, B)

    assert "1 box of 64 x 24" in str(on_hopper(kernel).explain())
    a = random(256, 24)
    assert_equal(run(kernel, a, floats(24)), a.sum(0))
