"""Blocks that the compiler splits, because their grid or its last wave would leave SMs idle."""

import math
import re

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, random, run

AS_WRITTEN = {"tw.blocks_per_tile": 1}


def linear(M, N, K):
    @T.prim_func
    def main(
        X: T.Tensor((M, K), "float16"),
        W: T.Tensor((N, K), "float16"),
        Bias: T.Tensor((N,), "float32"),
        Y: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, 256), T.ceildiv(M, 128), threads=256) as (bx, by):
            x, w = T.alloc_shared((128, 64), "float16"), T.alloc_shared((256, 64), "float16")
            acc = T.alloc_fragment((128, 256), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, 64), num_stages=3):
                T.copy(X[by * 128, k * 64], x)
                T.copy(W[bx * 256, k * 64], w)
                T.gemm(x, w, acc, transpose_B=True)
            for i, j in T.Parallel(128, 256):
                Y[by * 128 + i, bx * 256 + j] = T.max(acc[i, j] + Bias[bx * 256 + j], 0)

    return main


def report_of(function, **options):
    return tileweave.compile(function, target="cuda -arch=sm_90", **options).explain()


def blocks_of(function, **options):
    report = report_of(function, **options)
    return [math.prod(map(int, grid.split(" x "))) for grid in re.findall(r"grid of ([\d x]+)$", str(report), re.M)]


def whole_numbers(*shape):
    return random(*shape, dtype=torch.float16)


@pytest.mark.parametrize("rows", [3, 64, 65, 200])
def test_a_split_product_has_the_same_bits(rows):
    function = linear(rows, 300, 1024)
    inputs = torch.randn(rows, 1024).half(), torch.randn(300, 1024).half(), torch.randn(300)
    assert blocks_of(function) > blocks_of(function, pass_configs=AS_WRITTEN) == [2 * -(-rows // 128)]
    whole = run(function, *inputs, floats(rows, 300), pass_configs=AS_WRITTEN)
    assert_equal(run(function, *inputs, floats(rows, 300)), whole)


@pytest.mark.parametrize(("rows", "blocks"), [(2304, [256, 128]), (2048, [256]), (4096, [512])])
def test_only_a_last_wave_that_is_mostly_empty_gets_a_launch_of_its_own(rows, blocks):
    assert blocks_of(linear(rows, 4096, 4096)) == blocks


def test_two_launches_cover_the_grid():
    # The second row of blocks has one row of the result, which keeps the simulator's work small.
    columns = 256 * 67 - 8
    function = linear(129, columns, 1024)
    x, w, bias = whole_numbers(129, 1024), whole_numbers(columns, 1024), random(columns)
    assert len(blocks_of(function)) == 2
    assert_equal(run(function, x, w, bias, floats(129, columns)), (x.float() @ w.float().T + bias).relu())


@pytest.mark.parametrize("length", [0, 5, 32, 33, 64])
def test_a_store_that_ends_at_run_time_ends_in_either_half(length):
    @T.prim_func
    def main(X: T.Tensor((64, 3), "float32"), end: T.int32, Y: T.Tensor((64, 3), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((64, 3), "float32")
            T.copy(X, tile)
            T.copy(tile, Y[0:end, :])

    x, options = random(64, 3), {"pass_configs": {"tw.blocks_per_tile": 2}}
    assert blocks_of(main, **options) == [2]
    assert_equal(run(main, x, length, floats(64, 3), **options), torch.cat([x[:length], floats(64 - length, 3)]))


def test_the_rows_of_an_unfolded_image_are_split():
    @T.prim_func
    def main(
        Image: T.Tensor((1, 16, 8, 64), "float16"), W: T.Tensor((576, 16), "float16"), Y: T.Tensor((128, 16), "float32")
    ):
        with T.Kernel(1):
            pixels, w = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 16), "float16")
            acc = T.alloc_fragment((128, 16), "float32")
            T.clear(acc)
            for k in T.Pipelined(9, num_stages=2):
                T.im2col(Image, pixels, 0, k, 3, 1, 1, 1)
                T.copy(W[k * 64, 0], w)
                T.gemm(pixels, w, acc)
            T.copy(acc, Y)

    image, w = whole_numbers(1, 16, 8, 64), whole_numbers(576, 16)
    filters = w.float().view(3, 3, 64, 16).permute(3, 2, 0, 1)
    expected = torch.nn.functional.conv2d(image.float().permute(0, 3, 1, 2), filters, padding=1)
    assert blocks_of(main) == [2]
    assert_equal(run(main, image, w, floats(128, 16)), expected[0].flatten(1).T)


@pytest.mark.parametrize("heads", [4, 16, 20])
def test_rows_that_are_never_stored_are_dropped(heads):
    @T.prim_func
    def main(Q: T.Tensor((64, 64), "float16"), K: T.Tensor((1024, 64), "float16"), Y: T.Tensor((heads, 64), "float32")):
        with T.Kernel(1):
            q, keys = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            scores, best = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            kept = T.alloc_shared((heads, 64), "float32")
            T.copy(Q, q)
            T.clear(best)
            for k in T.Pipelined(16, num_stages=2):
                T.copy(K[k * 64, 0], keys)
                T.gemm(q, keys, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    best[i, j] = T.max(best[i, j], scores[i, j])
            T.copy(best[:heads, :], kept)
            T.copy(kept, Y)

    q, keys = whole_numbers(64, 64), whole_numbers(1024, 64)
    expected = (q[:heads].float() @ keys.float().T).view(heads, 16, 64).amax(1).relu()
    options = {"pass_configs": {"tw.blocks_per_tile": 2}}
    assert f"is cut to {16 if heads <= 16 else 32}, since nothing beyond" in str(report_of(main, **options))
    assert_equal(run(main, q, keys, floats(heads, 64), **options), expected)


def test_an_input_that_is_read_along_two_axes_stays_whole():
    @T.prim_func
    def main(Gate: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1):
            gate, own = T.alloc_shared((64,), "float32"), T.alloc_fragment((64,), "float32")
            decay, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(Gate, gate)
            T.copy(gate, own)
            for i, j in T.Parallel(64, 64):
                decay[i, j] = T.max(gate[i] - gate[j], 0) * own[i]
            T.reduce_sum(decay, total, dim=1)
            T.copy(total, Y)

    gate, options = random(64), {"pass_configs": {"tw.blocks_per_tile": 4}}
    assert blocks_of(main, **options) == [4]
    assert_equal(run(main, gate, floats(64), **options), (gate[:, None] - gate).relu().sum(1) * gate)


def test_a_barrier_that_counts_all_threads_follows_their_number():
    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16"), C: T.Tensor((128, 128), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((128, 64), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.copy(A, a)
            T.copy(A, b)
            T.sync_threads(3, 256)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    a, options = whole_numbers(128, 64), {"pass_configs": {"tw.blocks_per_tile": 16}}
    assert re.search(r"threads +128 +grid of 16", str(report_of(main, **options)))
    assert_equal(run(main, a, floats(128, 128), **options), a.float() @ a.float().T)
