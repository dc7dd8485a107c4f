"""The rewrites that only change speed: each is taken where it should be, and leaves the result alone."""

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import whole_numbers


def chained_products(iterations):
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
            for k in T.Pipelined(iterations, num_stages=2):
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
