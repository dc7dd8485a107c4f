"""Bank conflicts: counted as one would by hand, and avoided where a layout can."""

import pytest
import torch

import tileweave.language as T
from kernel_runner import assert_equal, random, run
from reports import explain, only_kernel, said, slow_parts

pytestmark = pytest.mark.usefixtures("tiles_as_written")


def ways(report, instruction="load"):
    return [each.ways for each in only_kernel(report).accesses if each.is_shared and each.instruction == instruction]


def gather(index, dtype="float32", vector=1, when=lambda tx: True):
    """Two warps read a shared vector, which no swizzle applies to, at `index(thread, table)`."""

    @T.prim_func
    def kernel(A: T.Tensor((4096,), dtype), Table: T.Tensor((64,), "int32"), B: T.Tensor((64, vector), dtype)):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            tile = T.alloc_shared((4096,), dtype)
            T.copy(A, tile)
            if when(tx):
                for v in T.vectorized(vector):
                    B[tx, v] = tile[index(tx, Table) + v]

    return kernel


@pytest.mark.parametrize(
    ("index", "options", "expected"),
    [
        pytest.param(lambda tx, _: tx, {}, 1, id="a word each"),
        pytest.param(lambda tx, _: 2 * tx, {}, 2, id="16 even banks, twice"),
        pytest.param(lambda tx, _: 12 * tx, {}, 4, id="gcd of 12 and 32"),
        pytest.param(lambda tx, _: 32 * tx, {}, 32, id="one bank"),
        pytest.param(lambda tx, _: 33 * tx, {}, 1, id="padded"),
        pytest.param(lambda tx, _: 32 * tx + tx % 32 ^ 5, {}, 1, id="swizzled by hand"),
        pytest.param(lambda tx, _: 7, {}, 1, id="broadcast"),
        pytest.param(lambda tx, _: tx // 8 * 32, {}, 4, id="four words of a bank, each broadcast"),
        pytest.param(lambda tx, _: tx * (1 + tx // 32 * 7), {}, 8, id="only in the second warp"),
        pytest.param(lambda tx, _: 32 * tx, {"when": lambda tx: tx % 8 == 0}, 4, id="four active lanes"),
        pytest.param(lambda tx, _: tx, {"dtype": "float16"}, 1, id="halves share words"),
        pytest.param(lambda tx, _: 4 * tx, {"dtype": "float16"}, 2, id="halves 8 bytes apart"),
        pytest.param(lambda tx, _: tx, {"dtype": "float64"}, 1, id="half warps take turns"),
        pytest.param(lambda tx, _: 2 * tx, {"dtype": "float64"}, 2, id="doubles 16 bytes apart"),
        pytest.param(lambda tx, _: 4 * tx, {"vector": 4}, 1, id="quarter warps take turns"),
        pytest.param(lambda tx, _: 32 * tx, {"vector": 4}, 8, id="eight vectors in four banks"),
        pytest.param(lambda tx, _: 36 * tx, {"vector": 4}, 1, id="vectors, padded"),
        pytest.param(lambda tx, table: table[0] + 2 * tx, {}, 2, id="an unknown offset moves the pattern"),
        pytest.param(lambda tx, table: table[0] * tx, {}, 0, id="an unknown stride"),
        pytest.param(lambda tx, table: table[tx], {}, 0, id="unknown addresses"),
    ],
)
def test_conflicts_are_those_worked_out_by_hand(index, options, expected):
    report = explain(gather(index, **options), pass_configs={"tl.enable_async_copy": False})
    assert ways(report) == [expected]
    assert ways(report, "store") == [1]
    assert (f"{expected}-way bank conflict" in str(report)) == (expected > 1)


@pytest.mark.parametrize("pitch", [64, 72, 96])
def test_ldmatrix_reads_swizzled_or_padded_rows_without_conflicts(pitch):
    assert ways(explain(product(pitch), target="sim -arch=sm_80"), "ldmatrix") == [1, 1]


def test_ldmatrix_conflicts_in_rows_that_cannot_be_swizzled():
    # 36 rows are no whole groups of eight. Rows of 128 bytes all start in bank 0; rows of 64 bytes in 0 or 16.
    assert ways(explain(product(64, rows=36), target="sim -arch=sm_80"), "ldmatrix") == [8, 8]
    assert ways(explain(product(32, rows=36), target="sim -arch=sm_80"), "ldmatrix") == [4, 4]


def product(pitch, rows=32):
    @T.prim_func
    def kernel(A: T.Tensor((rows, pitch), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=32):
            left = T.alloc_shared((rows, pitch), "float16")
            right = T.alloc_shared((rows, pitch), "float16")
            acc = T.alloc_fragment((32, 32), "float32")
            T.copy(A, left)
            T.copy(A, right)
            T.gemm(left[:32, :32], right[:32, :32], acc, transpose_B=True, clear_accum=True)
            T.copy(acc, C)

    return kernel


def transpose(style, tile, dtype, threads=128):
    rows, columns = 2 * tile[0], 2 * tile[1] - 16

    @T.prim_func
    def kernel(A: T.Tensor((rows, columns), dtype), B: T.Tensor((columns, rows), dtype)):
        with T.Kernel(2, threads=threads) as bx:
            held = T.alloc_shared(tile, dtype)
            turned = T.alloc_shared(tile[::-1], dtype)
            for k in T.Pipelined(2, num_stages=2 if style == "pipelined" else 0):
                top, left = bx * tile[0], k * tile[1]
                if style == "written":
                    for i, j in T.Parallel(*tile):
                        turned[j, i] = A[top + i, left + j]
                    T.copy(turned, B[left, top])
                elif style == "in shared memory":
                    T.copy(A[top, left], held)
                    T.transpose(held, turned)
                    T.copy(turned, B[left, top])
                elif style == "by threads":
                    tx = T.get_thread_binding()
                    for step in range(tile[0] * tile[1] // threads):
                        n = step * threads + tx
                        held[n // tile[1], n % tile[1]] = A[top + n // tile[1], left + n % tile[1]]
                    for step in range(tile[0] * tile[1] // threads):
                        n = step * threads + tx
                        B[left + n // tile[0], top + n % tile[0]] = held[n % tile[0], n // tile[0]]
                else:
                    T.copy(A[top, left], held)
                    for j, i in T.Parallel(*tile[::-1]):
                        B[left + j, top + i] = held[i, j]

    return kernel, (rows, columns)


@pytest.mark.parametrize("style", ["read", "pipelined", "written", "in shared memory", "by threads"])
@pytest.mark.parametrize(("tile", "dtype"), [((32, 32), "float32"), ((128, 64), "float32"), ((64, 128), "float16")])
def test_a_transpose_through_an_unpadded_tile_is_right_and_has_no_conflicts(style, tile, dtype):
    kernel, shape = transpose(style, tile, dtype)
    a = random(*shape, dtype=getattr(torch, dtype))
    assert_equal(run(kernel, a, torch.zeros(shape[::-1], dtype=a.dtype)), a.T)
    report = explain(kernel)
    assert slow_parts(report) == []
    assert "against bank conflicts" in said(report, "T.alloc_shared")


def test_a_tile_whose_indices_run_on_into_the_next_row_stays_row_major():
    @T.prim_func
    def kernel(A: T.Tensor((32, 32), "float32"), B: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            tile = T.alloc_shared((32, 32), "float32")
            T.copy(A, tile)
            B[tx] = tile[tx, 1] + tile[0, 32 * tx]

    a = random(32, 32)
    assert_equal(run(kernel, a, torch.zeros(32)), a[:, 1] + a[:, 0])


@pytest.mark.parametrize(("dtype", "result"), [("float16", "float32"), ("int8", "int32")])
def test_a_32_bit_accumulator_reaches_shared_memory_without_conflicts(dtype, result):
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), dtype), B: T.Tensor((96, 64), dtype), C: T.Tensor((64, 96), result)):
        with T.Kernel(1, threads=128):
            left, right = T.alloc_shared((64, 64), dtype), T.alloc_shared((96, 64), dtype)
            acc = T.alloc_fragment((64, 96), result)
            out = T.alloc_shared((64, 96), result)
            T.copy(A, left)
            T.copy(B, right)
            T.gemm(left, right, acc, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 96):
                out[i, j] = acc[i, j] + j
            T.copy(out, C)

    a, b = (random(rows, 64, dtype=getattr(torch, dtype), seed=rows) for rows in (64, 96))
    c = run(kernel, a, b, torch.zeros(64, 96, dtype=getattr(torch, result)))
    assert_equal(c, a.float() @ b.float().T + torch.arange(96))
    assert slow_parts(explain(kernel)) == []


def test_a_wide_padded_tile_is_not_cut_into_narrow_panels():
    @T.prim_func
    def kernel(A: T.Tensor((16, 256), "bfloat16"), B: T.Tensor((16, 256), "float32")):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((16, 264), "float32")
            sums = T.alloc_fragment((16, 256), "float32")
            for i, j in T.Parallel(16, 256):
                tile[i, j] = A[i, j]
            for i, j in T.Parallel(16, 256):
                sums[i, j] = tile[15 - i, j]
            T.cumsum(sums, dim=1)
            T.copy(sums, B)

    a = random(16, 256, dtype=torch.bfloat16)
    assert_equal(run(kernel, a, torch.zeros(16, 256)), a.float().flip(0).cumsum(1))
    assert ways(explain(kernel), "store") == [2]  # Each lane writes 32 bytes in a row, 16 at a time.
