"""Tiles, thread ranges and bounds that the hardware's instructions do not fit as they are."""

import functools

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, run

INT_MAX = 2**31 - 1


def product(M, N, K, dtype="float16", threads=128, scope="shared.dyn", transposed=(False, True)):
    a_shape, b_shape = ((K, M) if transposed[0] else (M, K)), ((N, K) if transposed[1] else (K, N))
    total = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(A: T.Tensor((3, *a_shape), dtype), B: T.Tensor((3, *b_shape), dtype), C: T.Tensor((M, N), total)):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_buffer(a_shape, dtype, scope=scope), T.alloc_shared(b_shape, dtype)
            c = T.alloc_fragment((M, N), total)
            T.fill(c, 100)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[k, :, :], a)
                T.copy(B[k, :, :], b)
                T.gemm(a, b, c, *transposed, clear_accum=k == 1)
            T.copy(c, C)

    return main


@pytest.mark.parametrize(
    ("shape", "dtype", "scope", "transposed"),
    [
        ((64, 64, 40), "float16", "shared.dyn", (False, True)),
        ((64, 64, 40), "float16", "local.fragment", (False, False)),
        ((8, 128, 64), "bfloat16", "shared.dyn", (False, True)),
        ((4, 64, 72), "float16", "local.fragment", (False, False)),
        ((56, 64, 32), "float16", "shared.dyn", (True, False)),
        ((21, 35, 19), "float16", "shared.dyn", (True, True)),
        ((64, 4, 48), "int8", "shared.dyn", (False, True)),
    ],
)
def test_a_gemm_that_no_instruction_fits_is_padded_for_tensor_cores(shape, dtype, scope, transposed):
    M, N, K = shape
    a, b = random(3, M, K), random(3, K, N, seed=1)
    stored = [
        (x.mT if t else x).contiguous().to(getattr(torch, dtype)) for x, t in zip((a, b), transposed, strict=True)
    ]
    main = product(M, N, K, dtype, scope=scope, transposed=transposed)
    assert_equal(run(main, *stored, ints(M, N) if dtype == "int8" else floats(M, N)), (a @ b)[1:].sum(0))
    assert "mma" in tileweave.lower(main, "cuda -arch=sm_90a").kernel_source


@pytest.mark.parametrize("read_transposed", [False, True])
@pytest.mark.parametrize("held_transposed", [False, True])
def test_a_tile_reaches_the_layout_of_tensor_cores_by_ldmatrix(read_transposed, held_transposed):
    @T.prim_func
    def main(A: T.Tensor((3, 64, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            a, c = T.alloc_fragment((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(B, b)
            T.copy(b, c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[k, :, :], tile)
                for i, j in T.Parallel(64, 64):
                    a[i, j] = tile[j, i] if read_transposed else tile[i, j]
                T.gemm(a, b, c, transpose_A=held_transposed)
            T.copy(c, C)

    a, b = random(3, 64, 64), random(64, 64, seed=1)
    transposes = read_transposed != held_transposed
    assert_equal(run(main, a.half(), b.half(), floats(64, 64)), b + (a.mT if transposes else a).sum(0) @ b)
    source = tileweave.lower(main, "cuda -arch=sm_90a").kernel_source
    assert "tw::ldmatrix_x4(&b_in" in source
    assert f"tw::ldmatrix_x4{'_transposed' * transposes}(&tile_in" in source


@pytest.mark.parametrize(("split", "stages"), [(48, 0), (48, 2), (64, 0)])
def test_thread_ranges_get_barriers_of_their_own_which_do_not_stand_in_for_the_blocks(split, stages):
    @T.prim_func
    def main(
        A: T.Tensor((3, 4, 64), "float32"), sums: T.Tensor((3, 4), "float32"), out: T.Tensor((3, 4, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            tile, first, second = (T.alloc_shared((4, 64), "float32") for _ in (0, 1, 2))
            rows, totals = T.alloc_fragment((4, 64), "float32"), T.alloc_fragment((4,), "float32")
            for k in T.Pipelined(3, num_stages=stages):
                T.copy(A[k, :, :], tile)
                if T.get_thread_binding() < split:
                    T.copy(tile, first)
                    for i, j in T.Parallel(4, 64):
                        rows[i, j] = first[3 - i, j]
                    T.reduce_sum(rows, totals)
                    T.copy(totals, sums[k, :])
                elif T.get_thread_binding() < split + 64:
                    T.copy(tile, second)
                    for i, j in T.Parallel(4, 64):
                        out[k, i, j] = second[3 - i, 63 - j]

    a, sums = random(3, 4, 64), floats(3, 4)
    assert_equal(run(main, a, sums, floats(3, 4, 64)), a.flip(1, 2))
    assert_equal(sums, a.sum(2).flip(1))


@functools.cache
def windowed(target):
    @T.prim_func
    def main(A: T.Tensor((256, 64), "float16"), C: T.Tensor((64, 64), "float32"), window: T.int32, end: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[k * 64, 0], a)
                T.gemm(a, a, c, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += T.if_then_else(i - k * 64 - j < window, c[i, j], 0)
            for i, j in T.Parallel(64, 64):
                if i - 5 < end:
                    C[i, j] = total[i, j]

    return tileweave.compile(main, target=target)


@pytest.mark.parametrize(("window", "end"), [(INT_MAX, INT_MAX), (-INT_MAX, 64), (-100, 20), (3, -INT_MAX)])
def test_masks_and_guards_may_compare_with_the_ends_of_int32(target, device, window, end):
    a, c = random(4, 64, 64), floats(64, 64).to(device)
    windowed(target)(a.flatten(0, 1).half().to(device), c, window, end)
    i = torch.arange(64)
    total = (a @ a * (i[:, None] - torch.arange(256).view(4, 1, 64) < window)).sum(0)
    assert_equal(c.cpu(), torch.where(i[:, None] - 5 < end, total, -7))


def test_a_strided_loop_with_the_same_iterations_in_all_threads_gets_barriers():
    @T.prim_func
    def main(x: T.Tensor((384,), "float32"), out: T.Tensor((384,), "float32")):
        with T.Kernel(1, threads=128):
            thread, row = T.get_thread_binding(), T.alloc_shared((128,), "float32")
            for i in T.serial(thread, 384, 128):
                row[thread] = x[i]
                out[i] = row[127 - thread]

    x = random(3, 128)
    assert_equal(run(main, x.flatten(), floats(384)), x.flip(1).flatten())
