"""The rewrites that only change speed: each is taken where it should be, and leaves the result alone."""

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import Gemm, assert_same, compile_on, remarks, whole_numbers

pytestmark = pytest.mark.usefixtures("tiles_as_written")


def chained_products(iterations, stages=2):
    """Out = sum over k of (Q @ K[k]^T) @ V[k]. The output leaves through Q's tile, and a sum follows the last gemm."""

    @T.prim_func
    def chain(
        Q: T.Tensor((64, 32), "float16"),
        K: T.Tensor((8, 32, 32), "float16"),
        V: T.Tensor((8, 32, 32), "float16"),
        Out: T.Tensor((64, 32), "float16"),
        Sums: T.Tensor((64,), "float32"),
    ):
        with T.Kernel(1):
            Q_tile, K_tile, V_tile = (T.alloc_shared((rows, 32), "float16") for rows in (64, 32, 32))
            scores = T.alloc_fragment((64, 32), "float32")
            weights = T.alloc_fragment((64, 32), "float16")
            acc = T.alloc_fragment((64, 32), "float32")
            sums = T.alloc_fragment((64,), "float32")
            T.copy(Q, Q_tile)
            T.clear(acc)
            T.clear(sums)
            for k in T.Pipelined(iterations, num_stages=stages):
                T.copy(K[k, :, :], K_tile)
                T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True)
                T.copy(scores, weights)
                T.copy(V[k, :, :], V_tile)
                T.gemm(weights, V_tile, acc)
                T.reduce_sum(scores, sums, dim=1, clear=False)
            T.copy(acc, Q_tile)
            T.copy(Q_tile, Out)
            T.copy(sums, Sums)

    return chain


@pytest.mark.parametrize("iterations", [1, 3, 8])
def test_a_last_gemm_runs_under_the_next_iteration_and_a_tile_is_reused(target, device, iterations):
    kernel = tileweave.compile(chained_products(iterations), out_idx=[3, 4], target=target)
    q, (k, v) = whole_numbers(64, 32, device=device), whole_numbers(2, 8, 32, 32, device=device)
    scores = q.float() @ k[:iterations].float().mT
    out, sums = kernel(q, k, v)
    assert torch.equal(out, (scores @ v[:iterations].float()).sum(0).half())
    assert torch.equal(sums, scores.sum((0, 2)))
    on_hopper = tileweave.lower(chained_products(iterations), "cuda -arch=sm_90")
    assert ("wgmma_wait<1>" in on_hopper.kernel_source) == (iterations > 2)


@pytest.mark.parametrize("iterations", [3, 8])
def test_a_last_gemm_runs_late_without_a_producer_too(target, device, iterations):
    kernel = compile_on("unspecialized", target, chained_products(iterations, stages=3), out_idx=[3, 4])
    q, (k, v) = whole_numbers(64, 32, device=device), whole_numbers(2, 8, 32, 32, device=device)
    scores = q.float() @ k[:iterations].float().mT
    assert_same(kernel(q, k, v)[0], (scores @ v[:iterations].float()).sum(0).half())
    assert "runs one iteration late" in remarks(kernel)


@pytest.mark.parametrize("k", [32, 96, 320])
def test_products_run_back_to_back_without_a_producer(target, device, k):
    kernel = Gemm(size=(64, 64, k), stages=4).check(target, device, "unspecialized")
    assert k < 320 or "wgmma_wait<1>" in kernel.get_kernel_source()


@pytest.mark.parametrize(
    ("size", "tile", "is_paired"),
    [
        ((1536, 1536, 96), (64, 64, 32), True),
        ((1500, 1464, 72), (64, 64, 32), True),
        ((1472, 1472, 96), (64, 64, 32), False),  # An odd number of blocks each way.
        ((256, 256, 96), (64, 64, 32), False),  # L2 keeps up with so few.
    ],
)
def test_neighbours_load_their_common_tile_once(target, device, size, tile, is_paired):
    kernel = Gemm(size=size, tile=tile).check(target, device)
    assert ("multicast::cluster" in kernel.get_kernel_source()) == is_paired


def decaying_sums(watches_total):
    @T.prim_func
    def decay(X: T.Tensor((64, 256)), Decay: T.Tensor((4, 64)), Totals: T.Tensor((5, 64))):
        with T.Kernel(1):
            x = T.alloc_fragment((64, 64), "float32")
            factor, row_sum, total = (T.alloc_fragment((64,), "float32") for _ in range(3))
            T.fill(total, 3)
            for k in T.serial(4):
                T.copy(X[0, k * 64], x)
                T.copy(Decay[k, :], factor)
                T.reduce_sum(x, row_sum, dim=1)
                for i in T.Parallel(64):
                    total[i] = total[i] * factor[i] + row_sum[i]
                if watches_total:
                    T.copy(total, Totals[k, :])
            T.copy(total, Totals[4, :])

    return decay


@pytest.mark.parametrize(("fast_math", "watches_total"), [(True, False), (True, True), (False, False)])
def test_threads_add_up_a_running_sum_once_if_nothing_sees_it_sooner(target, device, fast_math, watches_total):
    configs = {"tl.enable_fast_math": fast_math}
    kernel = tileweave.compile(decaying_sums(watches_total), target=target, pass_configs=configs)
    x, decay = whole_numbers(64, 256, device=device).float(), whole_numbers(4, 64, device=device).float()
    totals, expected = torch.zeros(5, 64, device=device), 3
    kernel(x, decay, totals)
    for k in range(4):
        expected = expected * decay[k] + x[:, k * 64 : (k + 1) * 64].sum(1)
        assert torch.equal(totals[k], expected * watches_total)
    assert torch.equal(totals[4], expected)
    assert ("keeps its own share" in remarks(kernel)) == (fast_math and not watches_total)


def test_accumulators_are_added_to_memory_by_tma_from_within_a_loop(target, device):
    @T.prim_func
    def add_products(A: T.Tensor((60, 192), "float16"), B: T.Tensor((192, 56), "float16"), C: T.Tensor((60, 56))):
        with T.Kernel(2) as half:
            A_tile, B_tile = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            part = T.alloc_fragment((64, 64), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, (half * 3 + k) * 32], A_tile)
                T.copy(B[(half * 3 + k) * 32, 0], B_tile)
                T.gemm(A_tile, B_tile, part, clear_accum=True)
                T.atomic_add(C[0, 0], part)

    kernel = tileweave.compile(add_products, target=target)
    a, b, c = (
        whole_numbers(60, 192, device=device),
        whole_numbers(192, 56, device=device),
        torch.ones(60, 56, device=device),
    )
    kernel(a, b, c)
    assert torch.equal(c, a.float() @ b.float() + 1)
    assert "cp.reduce.async.bulk.tensor" in kernel.get_kernel_source()


@pytest.mark.parametrize("m, n", [(100, 200), (1100, 696)])
def test_persistent_blocks_cover_a_grid_of_any_size(target, device, examples, m, n):
    kernel = examples("gemm").matmul.compile(T.dynamic("m"), T.dynamic("n"), 64)
    a, b = whole_numbers(m, 64, device=device), whole_numbers(64, n, device=device)
    assert torch.equal(kernel(a, b), (a.float() @ b.float()).half())
    assert "gridDim.x" in kernel.get_kernel_source()


def test_blocks_of_uneven_length_are_renumbered_one_to_one(target, device):
    @T.prim_func
    def count_iterations(Iterations: T.Tensor((3, 7, 5), "int32")):
        with T.Kernel(5, 7, 3, threads=32) as (x, y, z):
            for _ in T.Pipelined(x + 1, num_stages=2):
                if T.get_thread_binding() == 0:
                    T.atomic_add(Iterations[z, y, x], 1)

    kernel = tileweave.compile(count_iterations, target=target)
    iterations = torch.zeros(3, 7, 5, dtype=torch.int32, device=device)
    kernel(iterations)
    assert torch.equal(iterations.cpu(), torch.arange(1, 6, dtype=torch.int32).expand(3, 7, 5))
