"""Which instructions a plain kernel gets. Results cannot show that."""

import dataclasses

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import PATHS, Gemm, assert_same, compile_on, global_accesses, small_integers, uses

pytestmark = pytest.mark.usefixtures("tiles_as_written")

HALF_GEMM = Gemm(size=(128, 128, 256), tile=(128, 64, 64), stages=3, c="float16")
MARKS = {
    "wgmma": "wgmma.mma_async",
    "mma": "mma.sync",
    "tma_load": "cp.async.bulk.tensor.2d.shared",
    "tma_store": "cp.async.bulk.tensor.2d.global",
    "cp_async": "cp.async.cg",
    "stmatrix": "stmatrix",
    "producer": "mbarrier.try_wait",
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("tuned", {"wgmma", "tma_load", "producer", "stmatrix", "tma_store"}),
        ("unspecialized", {"wgmma", "cp_async", "stmatrix", "tma_store"}),
        ("no_wgmma", {"mma", "tma_load", "producer", "stmatrix", "tma_store"}),
        ("no_tma", {"wgmma", "cp_async"}),
        ("ampere", {"mma", "cp_async"}),
    ],
)
def test_plain_gemm_gets_the_best_instructions_allowed(target, device, path, expected):
    kernel = HALF_GEMM.check(target, device, path)
    assert {name for name, prefix in MARKS.items() if uses(kernel, prefix)} == expected


@pytest.mark.parametrize("path", PATHS)
def test_attention_is_right_on_every_path(target, device, path, examples):
    attention = examples("attention")
    function = attention.attention.get_tir(1, 1, 200, 64, True, block_M=64, block_N=32, threads=128)
    q, k, v = torch.randn(3, 1, 1, 200, 64, dtype=torch.float16, device=device)
    result = compile_on(path, target, function)(q, k, v)
    torch.testing.assert_close(result.float(), attention.reference(q, k, v, True), rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize("arch", ["sm_86", "sm_89", "sm_100", "sm_120"])
@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
def test_other_architectures_assemble_with_tensor_cores(arch, dtype):
    case = dataclasses.replace(HALF_GEMM, a=dtype, transpose_b=True)
    kernel = tileweave.compile(case.function(), -1, target=f"cuda -arch={arch}")
    assert arch in kernel._compiler_log
    assert uses(kernel, "mma.sync")
    assert uses(kernel, "cp.async.cg" if arch.startswith("sm_8") else "cp.async.bulk.tensor")


def test_stages_give_way_when_shared_memory_is_short(target, device):
    Gemm(size=(128, 128, 512), tile=(128, 128, 128), threads=256, stages=8).check(target, device)


@pytest.mark.parametrize(
    ("tile", "threads"), [((64, 256, 32), 128), ((128, 128, 32), 256), ((192, 256, 32), 384), ((256, 256, 16), 1024)]
)
def test_a_wgmma_fits_the_registers_that_threads_are_launched_with(target, device, tile, threads):
    case = Gemm(size=(*tile[:2], 96), tile=tile, threads=threads, a="bfloat16", transpose_b=True)
    assert uses(tileweave.compile(case.function(), -1, target="cuda -arch=sm_90"), "wgmma")
    case.check(target, device)


def test_an_accumulator_is_stored_transposed_by_stmatrix(target, device):
    Square = T.Tensor((64, 64), "float16")

    @T.prim_func
    def transposed(A: Square, B: Square, C: Square):
        with T.Kernel(1):
            left, right, result = [T.alloc_shared((64, 64), "float16") for _ in "abc"]
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(A, left)
            T.copy(B, right)
            T.gemm(left, right, acc, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                result[j, i] = acc[i, j]
            T.copy(result, C)

    a, b = small_integers((2, 64, 64), "float16", device)
    kernel = compile_on("tuned", target, transposed)
    assert_same(kernel(a, b), (a.double() @ b.double()).T)
    assert uses(kernel, "stmatrix.sync.aligned.m8n8.x4.trans")


def test_two_stores_to_one_tensor_are_both_vectors_and_keep_their_order(target, device):
    @T.prim_func
    def halves(X: T.Tensor((32, 128)), Y: T.Tensor((32, 128))):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 64):
                Y[i, j] = X[i, j]
                Y[i, j + 64] = X[i, j]
                Y[i, j] = X[i, j + 64]

    x = torch.randn(32, 128, device=device)
    kernel = tileweave.compile(halves, -1, target=target)
    assert_same(kernel(x), x.roll(64, 1))
    assert all(".v4." in name or ".v2.b64" in name for name in global_accesses(kernel))


def test_a_loop_that_a_reduced_fragment_leads_moves_vectors(target, device):
    @T.prim_func
    def scale(Weights: T.Tensor((8, 32)), X: T.Tensor((8, 512)), Y: T.Tensor((8, 512))):
        with T.Kernel(1):
            weights = T.alloc_fragment((8, 32), "float32")
            sums = T.alloc_fragment((8,), "float32")
            T.copy(Weights, weights)
            T.reduce_sum(weights, sums)
            for i, j in T.Parallel(8, 512):
                Y[i, j] = X[i, j] * sums[i]

    weights, x = small_integers((8, 32), "float32", device), small_integers((8, 512), "float32", device)
    kernel = tileweave.compile(scale, -1, target=target)
    assert_same(kernel(weights, x), x * weights.sum(1, True))
    assert {".v4." in name for name in global_accesses(kernel) if name.startswith("st")} == {True}


def test_a_gather_under_a_branch_is_prefetched_along_its_rows(target, device):
    @T.prim_func
    def gather(X: T.Tensor((100, 64)), Rows: T.Tensor((96,), "int32"), Y: T.Tensor((96, 64))):
        with T.Kernel(1):
            tile = T.alloc_shared((32, 64), "float32")
            for k in T.Pipelined(3, num_stages=2):
                for i, j in T.Parallel(32, 64):
                    if Rows[k * 32 + i] >= 0:
                        tile[i, j] = X[Rows[k * 32 + i], j]
                    else:
                        tile[i, j] = 9
                T.copy(tile, Y[k * 32, 0])

    x, rows = torch.randn(100, 64, device=device), torch.randint(-50, 100, (96,), dtype=torch.int32, device=device)
    kernel = tileweave.compile(gather, -1, target=target)
    assert_same(kernel(x, rows), torch.where(rows[:, None] >= 0, x[rows], 9))
    assert uses(kernel, "cp.async.cg")


def test_without_tma_an_image_is_unfolded_by_asynchronous_copies(examples):
    function = examples("convolution").convolution.get_tir(2, 16, 64, 64, 3, pad=1)
    assert "cp_async<16>(" in tileweave.lower(function, target="sim -arch=sm_80").kernel_source


def test_each_reduction_across_warps_takes_one_barrier(examples):
    source = tileweave.lower(examples("softmax").softmax.get_tir(8, 4096), target="sim").kernel_source
    assert source.count("__syncthreads()") == 2


def test_threads_that_fill_their_own_parts_of_a_tile_need_no_barrier_until_it_is_read(target, device):
    @T.prim_func
    def by_hand(X: T.Tensor((4096,)), Y: T.Tensor((64, 64))):
        with T.Kernel(1):
            tile = T.alloc_shared((64, 64), "float32")
            for i in T.serial(8):
                for lane in T.vectorized(4):
                    n = i * 512 + T.get_thread_binding() * 4 + lane
                    tile[n // 64, n % 64] = X[n]
            for i, j in T.Parallel(64, 64):
                Y[i, j] = tile[j, i]

    x = torch.randn(4096, device=device)
    kernel = tileweave.compile(by_hand, -1, target=target)
    assert_same(kernel(x), x.view(64, 64).T)
    assert kernel.get_kernel_source().count("__syncthreads()") == 1
    assert uses(kernel, ("st.shared.v4", "st.shared.v2.b64"))
