"""C += A @ B for a small C and a long K: several blocks share each tile of C, and add their parts atomically."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def matmul_split_k(M, N, K, splits=8, block_M=128, block_N=128, block_K=64, stages=4, threads=256, dtype="float16"):
    steps = T.ceildiv(K, splits * block_K)

    @T.prim_func
    def gemm_split_k(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), splits, threads=threads) as (bx, by, split):
            A_tile = T.alloc_shared((block_M, block_K), dtype)
            B_tile = T.alloc_shared((block_K, block_N), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")

            T.clear(acc)
            for k in T.Pipelined(steps, num_stages=stages):
                depth = (split * steps + k) * block_K
                T.copy(A[by * block_M, depth], A_tile)
                T.copy(B[depth, bx * block_N], B_tile)
                T.gemm(A_tile, B_tile, acc)
            T.atomic_add(C[by * block_M, bx * block_N], acc)

    return gemm_split_k


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a = torch.randn(100, 1000, dtype=torch.float16, device=device)
    b = torch.randn(1000, 136, dtype=torch.float16, device=device)
    c = torch.zeros(100, 136, device=device)
    matmul_split_k(100, 136, 1000, splits=3)(a, b, c)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-3, atol=1e-2)
    print("split-K GEMM matches torch")


if __name__ == "__main__":
    main()
