"""C = A @ B, where two of every four adjacent elements in a row of A are zero (2:4 sparsity)."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def matmul_sparse(M, N, K, block_M=256, block_N=128, block_K=128, stages=3, threads=256, dtype="float16"):
    @T.prim_func
    def gemm_sparse(
        A: T.Tensor((M, K // 2), dtype),
        E: T.Tensor((M, K // 16), "int16"),
        B: T.Tensor((K, N), dtype),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_M, block_K // 2), dtype)
            E_tile = T.alloc_shared((block_M, block_K // 16), "int16")
            B_tile = T.alloc_shared((block_K, block_N), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")

            T.use_swizzle(8)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K // 2], A_tile)
                T.copy(E[by * block_M, k * block_K // 16], E_tile)
                T.copy(B[k * block_K, bx * block_N], B_tile)
                T.gemm_sp(A_tile, E_tile, B_tile, acc)
            T.copy(acc, C[by * block_M, bx * block_N])

    return gemm_sparse


def prune(dense):
    """The two largest of every four elements, and metadata that gives each one's place among the four in two bits."""
    groups = dense.unflatten(1, (-1, 4))
    places = groups.abs().topk(2).indices.sort().values
    shifts = torch.arange(0, 16, 2, device=dense.device)
    return groups.gather(2, places).flatten(1), (places.view(len(dense), -1, 8) << shifts).sum(2).short()


def expand(values, metadata):
    """The pruned matrix, with its zeros."""
    shifts = torch.arange(0, 16, 2, device=values.device)
    places = (metadata.unsqueeze(2) >> shifts & 3).view(len(values), -1, 2)
    return values.new_zeros(*places.shape[:2], 4).scatter(2, places, values.view(places.shape)).flatten(1)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    values, metadata = prune(torch.randn(300, 384, dtype=torch.float16, device=device))
    b = torch.randn(384, 200, dtype=torch.float16, device=device)
    c = matmul_sparse(300, 200, 384)(values, metadata, b)
    torch.testing.assert_close(c.float(), expand(values, metadata).float() @ b.float(), rtol=1e-3, atol=1e-2)
    print("sparse gemm matches torch")


if __name__ == "__main__":
    main()
