"""What the compiler does for source that does not ask for it: stages, prefetches, blocks and TMA stores."""

import itertools
import re

import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from gemm_cases import global_accesses, remarks, whole_numbers

pytestmark = pytest.mark.usefixtures("tiles_as_written")


def product(M, N, K, loop, tile=64, guarded=False):
    @T.prim_func
    def kernel(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        C: T.Tensor((M, N), "float32"),
        shift: T.int32,
        end: T.int32,
    ):
        with T.Kernel(N // tile, M // tile, threads=128) as (bx, by):
            a, b = T.alloc_shared((tile, 32), "float16"), T.alloc_shared((32, tile), "float16")
            c = T.alloc_fragment((tile, tile), "float32")
            T.clear(c)
            for k in loop(K // 32):
                T.copy(A[by * tile, k * 32], a)
                T.copy(B[k * 32, bx * tile], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(tile, tile):
                if not guarded or by * tile + i < end:
                    C[by * tile + i + shift, bx * tile + j] = c[i, j]

    return kernel


def scheduled(function):
    passes = tileweave.lower(function, "cuda -arch=sm_90a", dump_ir=True).passes
    return [record.ir for record in passes if "@registers" in record.ir][-1]


def stages_and_blocks(function):
    unit = scheduled(function)
    return int(re.search(r"@ring \S+ \(slots=(\d+)", unit)[1]), int(re.search(r"blocks_per_sm=(\d+)", unit)[1])


@pytest.mark.parametrize("loop", [T.serial, T.Pipelined])
def test_a_plain_loop_of_loads_and_gemms_is_pipelined(target, device, loop):
    kernel = tileweave.compile(product(64, 64, 320, loop), target=target)
    a, b = whole_numbers(64, 320, device=device), whole_numbers(320, 64, device=device)
    c = torch.zeros(64, 64, device=device)
    kernel(a, b, c, 0, 0)
    assert_close(c, a.float() @ b.float())
    assert "tma_load" in kernel.get_kernel_source()


def test_a_small_grid_gets_stages_and_a_large_one_those_that_cost_no_block():
    def loop(iterations):
        return T.Pipelined(iterations, num_stages=2)

    assert stages_and_blocks(product(512, 512, 4096, loop)) == (8, 1)
    assert stages_and_blocks(product(4096, 4096, 4096, loop)) == (4, 4)
    assert stages_and_blocks(product(4096, 4096, 4096, loop, tile=128)) == (4, 2)


@pytest.mark.parametrize(("blocks", "stages", "is_prefetched"), [(4096, 1, False), (4096, 2, True), (512, 1, True)])
def test_a_crowded_grid_keeps_its_one_stage_if_a_second_would_cost_a_block(blocks, stages, is_prefetched):
    @T.prim_func
    def kernel(
        X: T.Tensor((8192, 384), "float16"),
        rows: T.Tensor((blocks, 512), "int32"),
        Y: T.Tensor((blocks, 16, 64), "float32"),
    ):
        with T.Kernel(blocks, threads=128) as block:
            queries, keys = T.alloc_shared((16, 384), "float16"), T.alloc_shared((64, 384), "float16")
            scores, sums = T.alloc_fragment((16, 64), "float32"), T.alloc_fragment((16, 64), "float32")
            T.copy(X[block, 0], queries)
            T.clear(sums)
            for k in T.Pipelined(8, num_stages=stages):
                for i, j in T.Parallel(64, 384):
                    keys[i, j] = X[rows[block, k * 64 + i], j]
                T.gemm(queries, keys, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(16, 64):
                    sums[i, j] += T.exp(scores[i, j])
            T.copy(sums, Y[block, :, :])

    assert ("slots=2" in scheduled(kernel)) == is_prefetched


@pytest.mark.parametrize(("source", "tile"), [("bfloat16", "float32"), ("float32", "float16")])
def test_a_tile_that_is_converted_on_its_way_is_loaded_asynchronously(target, device, source, tile):
    @T.prim_func
    def kernel(X: T.Tensor((30, 600), source), Y: T.Tensor((32, 128), "float32")):
        with T.Kernel(1):
            x, total = T.alloc_shared((32, 128), tile), T.alloc_fragment((32, 128), "float32")
            T.clear(total)
            for k in T.Pipelined(5, num_stages=2):
                T.copy(X[0, k * 128], x)
                for i, j in T.Parallel(32, 128):
                    total[i, j] += x[31 - i, j]
            T.copy(total, Y)

    compiled = tileweave.compile(kernel, out_idx=-1, target=target)
    x = whole_numbers(30, 600, device=device).to(getattr(torch, source))
    assert_close(compiled(x), torch.nn.functional.pad(x.float(), (0, 40, 0, 2)).view(32, 5, 128).sum(1).flip(0))
    assert "tma_load" in compiled.get_kernel_source()


@pytest.mark.parametrize("is_permuted", [False, True])
@pytest.mark.parametrize("shift", [0, 20, -3])
def test_a_shared_tile_is_added_by_tma(target, device, shift, is_permuted):
    @T.prim_func
    def kernel(X: T.Tensor((32, 64), "float32"), Y: T.Tensor((80, 2, 64), "float32"), shift: T.int32):
        with T.Kernel(2, 3) as (head, _):
            x, tile = T.alloc_fragment((32, 64), "float32"), T.alloc_shared((32, 64), "float32")
            if is_permuted:
                T.annotate_layout({Y: T.Layout(Y.shape, lambda row, head, column: [head, row, column])})
            T.copy(X, x)
            for k in T.serial(3):
                for i, j in T.Parallel(32, 64):
                    tile[31 - i, j] = x[i, j] * (k + head)
                T.atomic_add(Y[shift + k * 24 : shift + k * 24 + 32, head, :], tile)

    compiled = tileweave.compile(kernel, target=target)
    x, y = whole_numbers(32, 64, device=device).float(), torch.ones(80, 2, 64, device=device)
    expected = torch.ones(3 + 100, 2, 64, device=device)
    for k, head in itertools.product(range(3), range(2)):
        expected[3 + shift + k * 24 :][:32, head] += 3 * x.flip(0) * (k + head)
    compiled(x, y, shift)
    assert_close(y.view(2, 80, 64).transpose(0, 1) if is_permuted else y, expected[3:83])
    assert "cp.reduce.async.bulk.tensor" in compiled.get_kernel_source()


@pytest.mark.parametrize("loop", [T.vectorized, T.serial, T.unroll])
def test_a_short_loop_inside_a_parallel_one_uses_vectors(target, device, loop):
    @T.prim_func
    def kernel(X: T.Tensor((128, 64), "uint8"), Y: T.Tensor((128, 64), "uint8")):
        with T.Kernel(1):
            run = T.alloc_local((16,), "uint8")
            for i, part in T.Parallel(128, 4):
                for j in loop(16):
                    run[j] = X[i, part * 16 + j]
                for j in loop(16):
                    Y[i, part * 16 + j] = run[15 - j]

    compiled = tileweave.compile(kernel, out_idx=-1, target=target)
    x = torch.randint(256, (128, 64), device=device).byte()
    assert_close(compiled(x), x.view(128, 4, 16).flip(2).view(128, 64))
    assert "16 bytes a lane" in remarks(compiled) and "1 byte a lane" not in remarks(compiled)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_short_loop_keeps_the_order_of_iterations_that_depend_on_each_other(target, device, dtype):
    @T.prim_func
    def kernel(X: T.Tensor((3, 16), dtype), Y: T.Tensor((3, 16), dtype)):
        with T.Kernel(1, threads=1):
            sums = T.alloc_local((9,), dtype)
            sums[0] = 0
            for j in T.serial(8):
                sums[j + 1] = T.cast(sums[j], "float32") + X[0, j]
            for j in T.serial(8):
                Y[0, j] = sums[j + 1]
            for j in T.serial(8):
                Y[1, j + 1] = Y[1, j] + X[1, j]
            for j in T.serial(8):
                Y[2, j] = X[2, j]
                Y[2, j + 2] = -X[2, j]

    x = whole_numbers(3, 16, device=device).to(getattr(torch, dtype))
    y, expected = torch.zeros_like(x), torch.zeros_like(x)
    tileweave.compile(kernel, target=target)(x, y)
    expected[0, :8], expected[1, 1:9] = x[:2, :8].cumsum(1)
    expected[2, :8], expected[2, 8:10] = x[2, :8], -x[2, 6:8]
    assert_close(y, expected)


@pytest.mark.parametrize(("shift", "end"), [(0, 192), (0, 128), (0, 127), (-3, 150), (40, 192), (0, 0)])
def test_the_whole_tiles_of_a_guarded_store_go_by_tma(target, device, shift, end):
    kernel = tileweave.compile(product(192, 64, 32, T.serial, guarded=True), target=target)
    a, b = whole_numbers(192, 32, device=device), whole_numbers(32, 64, device=device)
    expected = torch.full((3 * 192, 64), 99.0, device=device)
    c = expected.clone()
    expected[192 + shift : 192 + shift + end] = (a.float() @ b.float())[:end]
    expected[:192] = expected[384:] = 99
    kernel(a, b, c[192:384], shift, end)
    assert_close(c, expected)
    assert "tma_store" in kernel.get_kernel_source()


def running_sums(in_place):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(X: T.Tensor((4, n), "float16"), Sums: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=64):
            x, sums = T.alloc_fragment((4, 128), "float32"), T.alloc_fragment((4,), "float32")
            T.clear(sums)
            for k in T.serial(T.ceildiv(n, 128)):
                first = k * 128
                T.copy(X[0, first], x)
                T.reduce_sum(x, sums, dim=1, clear=False)
                if in_place:
                    T.copy(x, X[0, first + 128])
            T.copy(sums, Sums)

    return kernel


@pytest.mark.parametrize("n", [0, 8, 128, 1000])
def test_fragments_are_loaded_an_iteration_ahead(target, device, n):
    kernel = tileweave.compile(running_sums(False), out_idx=1, target=target)
    x = whole_numbers(4, n, device=device)
    assert_close(kernel(x), x.float().sum(1))


def test_what_a_loop_writes_is_not_loaded_ahead(target, device):
    x = whole_numbers(4, 512, device=device)
    expected = 4 * x[:, :128].float().sum(1)
    assert_close(tileweave.compile(running_sums(True), out_idx=1, target=target)(x), expected)


def test_lanes_take_neighbouring_elements_of_rows_that_allow_no_vectors():
    @T.prim_func
    def kernel(X: T.Tensor((8, 1001), "float16"), Y: T.Tensor((8, 1001), "float16")):
        with T.Kernel(8, threads=128) as row:
            for j in T.Parallel(1024):
                Y[row, j] = X[row, j]

    assert re.search(r"Y\[[^\]]*\btx\b(?! \*)[^\]]*\] =", tileweave.lower(kernel, "cuda -arch=sm_90a").kernel_source)


def test_slots_that_lanes_read_are_not_overwritten_early(target, device):
    """On a crowded SM, a warp's release of a slot overtakes its own loads unless a proxy fence parts them."""
    blocks, iterations = (8192, 4) if target == "cuda" else (2, 4)

    @T.prim_func
    def kernel(
        A: T.Tensor((iterations * 64, 64), "float16"),
        S: T.Tensor((iterations, 64), "float16"),
        B: T.Tensor((iterations * 64, 64), "float16"),
        C: T.Tensor((blocks, 64, 64), "float32"),
    ):
        with T.Kernel(blocks, threads=128) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            scales = T.alloc_shared((64,), "float16")
            scaled, c = T.alloc_fragment((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(iterations, num_stages=2):
                T.copy(A[k * 64, 0], a)
                T.copy(a, scaled)
                T.copy(S[k, :], scales)
                for i, j in T.Parallel(64, 64):
                    scaled[i, j] *= scales[j]
                T.copy(B[k * 64, 0], b)
                T.gemm(scaled, b, c)
            T.copy(c, C[block, :, :])

    a, s = whole_numbers(iterations * 64, 64, device=device), whole_numbers(iterations, 64, device=device)
    b = a.flip(0)
    expected = ((a.view(iterations, 64, 64) * s[:, None]).float() @ b.view(iterations, 64, 64).float()).sum(0)
    assert_close(tileweave.compile(kernel, out_idx=3, target=target)(a, s, b), expected.expand(blocks, 64, 64))


@pytest.mark.parametrize("form", ["copy", "loop"])
@pytest.mark.parametrize("length", [192, 200])
def test_a_bias_that_a_gemm_loop_reads_is_loaded_ahead(target, device, form, length):
    @T.prim_func
    def kernel(
        Q: T.Tensor((60, 64), "float16"),
        K: T.Tensor((length, 64), "float16"),
        Bias: T.Tensor((2, 60, length), "float16"),
        Out: T.Tensor((2, 60), "float32"),
    ):
        with T.Kernel(2, threads=128) as head:
            q, k = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            scores, sums = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(Q[0, 0], q)
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(length, 64), num_stages=2):
                T.copy(K[step * 64, 0], k)
                if form == "copy":
                    T.copy(Bias[head, 0, step * 64], scores)
                else:
                    for i, j in T.Parallel(64, 64):
                        scores[i, j] = Bias[head, i, step * 64 + j] if step * 64 + j < length else 0
                T.gemm(q, k, scores, transpose_B=True)
                T.reduce_sum(scores, sums, dim=1, clear=False)
            T.copy(sums, Out[head, 0])

    compiled = tileweave.compile(kernel, out_idx=3, target=target)
    q, k, bias = (whole_numbers(*shape, device=device) for shape in [(60, 64), (length, 64), (2, 60, length)])
    assert_close(compiled(q, k, bias), (q.float() @ k.float().T + bias).sum(2))


def test_large_loads_outside_pipelines_share_one_wait(target, device):
    @T.prim_func
    def kernel(A: T.Tensor((100, 64), "float16"), B: T.Tensor((100, 64), "float16"), C: T.Tensor((64, 100), "float16")):
        with T.Kernel(2, threads=64) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            T.copy(A[block * 64, 0], a)
            T.copy(B[block * 64, 0], b)
            for i, j in T.Parallel(64, 64):
                C[i, block * 64 + j] = a[j, i] - b[j, i]

    compiled = tileweave.compile(kernel, out_idx=2, target=target)
    a = whole_numbers(100, 64, device=device)
    assert_close(compiled(a, a.flip(0)), (a - a.flip(0)).T)
    assert compiled.get_kernel_source().count("cp_async_wait<0>") == 1


def test_vectors_stay_whole_under_64_bit_offsets(target, device):
    batch, length, heads = T.dynamic("batch, length, heads")

    @T.prim_func
    def kernel(
        X: T.Tensor((batch, length, heads, 128), "float16"), Y: T.Tensor((batch, heads, length, 128), "float16")
    ):
        with T.Kernel(T.ceildiv(length, 64), heads, batch, threads=128) as (bx, head, b):
            tile = T.alloc_fragment((64, 128), "float16")
            T.copy(X[b, bx * 64 : bx * 64 + 64, head, :], tile)
            T.copy(tile, Y[b, head, bx * 64 : bx * 64 + 64, :])

    compiled = tileweave.compile(kernel, out_idx=1, target=target)
    x = whole_numbers(2, 70, 3, 128, device=device)
    assert_close(compiled(x), x.transpose(1, 2))
    assert all(".v4." in name for name in global_accesses(compiled))


def test_an_accumulator_that_starts_from_memory_does_not_serialise_wgmma():
    K = T.dynamic("K")

    @T.prim_func
    def kernel(
        A: T.Tensor((64, K), "float16"), B: T.Tensor((K, 64), "float16"), C: T.Tensor((60, 64), "float32"), adds: T.bool
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            if adds:
                T.copy(C[0, 0], c)
            else:
                T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, 64), num_stages=3):
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[0, 0])

    compiled = tileweave.compile(kernel, target="cuda -arch=sm_90a")
    assert "wgmma_wait<1>" in compiled.get_kernel_source() and "serialized" not in compiled._compiler_log
