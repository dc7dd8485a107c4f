"""C = A @ B for a small C and a long K. The blocks of a cluster each take a part of K, and add up their results in each
other's shared memory: no atomics, no zeroing, and the same bits in every run."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def matmul_split_k_cluster(M, N, K, splits=4, block_M=64, block_N=128, block_K=128, stages=4, dtype="float16"):
    steps = T.ceildiv(K, splits * block_K)
    share = block_M // splits  # The rows of a tile that each block stores, and so the only ones that it is sent.
    if share * splits != block_M:
        raise ValueError("the number of splits must divide block_M")

    @T.prim_func
    def gemm_split_k(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(block=(splits, T.ceildiv(N, block_N), T.ceildiv(M, block_M)), cta_cluster=splits) as (_, bx, by):
            with T.Scale("cta_cluster"), T.Scale("block") as (rank, _):
                A_tile = T.alloc((block_M, block_K), dtype, "l1")
                B_tile = T.alloc((block_K, block_N), dtype, "l1")
                acc = T.alloc((block_M, block_N), "float32", "l0")

                T.clear(acc)
                for k in T.Pipelined(steps, num_stages=stages):
                    depth = (rank * steps + k) * block_K
                    T.copy(A[by * block_M, depth], A_tile)
                    T.copy(B[depth, bx * block_N], B_tile)
                    T.gemm(A_tile, B_tile, acc)

                T.allreduce(acc)
                T.copy(acc[rank * share : (rank + 1) * share, :], C[by * block_M + rank * share, bx * block_N])

    return gemm_split_k


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a = torch.randn(50, 3000, dtype=torch.float16, device=device)
    b = torch.randn(3000, 72, dtype=torch.float16, device=device)
    c = matmul_split_k_cluster(50, 72, 3000)(a, b)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-3, atol=1e-2)
    print("cluster split-K GEMM matches torch")


if __name__ == "__main__":
    main()
