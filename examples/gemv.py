"""y = A @ x. Memory sets the pace, so tiles go straight to registers and the sum across threads is made once."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def gemv(M, K, block_M=4, block_K=1024, threads=128, dtype="float16"):
    @T.prim_func
    def matvec(A: T.Tensor((M, K), dtype), x: T.Tensor((K,), dtype), y: T.Tensor((M,), dtype)):
        with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
            A_tile = T.alloc_fragment((block_M, block_K), dtype)
            x_tile = T.alloc_fragment((block_K,), dtype)
            products = T.alloc_fragment((block_M, block_K), "float32")
            sums = T.alloc_fragment((block_M,), "float32")

            T.clear(products)
            for k in T.serial(T.ceildiv(K, block_K)):
                T.copy(A[bx * block_M, k * block_K], A_tile)
                T.copy(x[k * block_K], x_tile)
                for i, j in T.Parallel(block_M, block_K):
                    products[i, j] += T.float32(A_tile[i, j]) * T.float32(x_tile[j])
            T.reduce_sum(products, sums, dim=1)
            T.copy(sums, y[bx * block_M])

    return matvec


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a = torch.randn(30, 2504, dtype=torch.float16, device=device)
    x = torch.randn(2504, dtype=torch.float16, device=device)
    torch.testing.assert_close(gemv(30, 2504)(a, x).float(), a.float() @ x.float(), rtol=1e-3, atol=1e-3)
    print("GEMV matches torch")


if __name__ == "__main__":
    main()
