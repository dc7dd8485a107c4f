"""C = A @ B, one tile of C for each block."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def matmul(M, N, K, block_M=128, block_N=256, block_K=64, stages=4, threads=256, dtype="float16"):
    @T.prim_func
    def gemm(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_M, block_K), dtype)
            B_tile = T.alloc_shared((block_K, block_N), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")

            T.use_swizzle(16)  # Blocks that run together then share their tiles in L2.
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], A_tile)
                T.copy(B[k * block_K, bx * block_N], B_tile)
                T.gemm(A_tile, B_tile, acc)
            T.copy(acc, C[by * block_M, bx * block_N])

    return gemm


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a = torch.randn(300, 200, dtype=torch.float16, device=device)
    b = torch.randn(200, 520, dtype=torch.float16, device=device)
    c = matmul(300, 520, 200)(a, b)
    torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=1e-3, atol=1e-2)
    print("gemm matches torch")


if __name__ == "__main__":
    main()
