"""relu(X @ W^T + bias), a layer of a network. The bias and the activation are applied before the result is stored."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def linear(M, N, K, block_M=128, block_N=128, block_K=64, stages=4, threads=128, dtype="float16"):
    @T.prim_func
    def linear_relu(
        X: T.Tensor((M, K), dtype), W: T.Tensor((N, K), dtype), Bias: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            X_tile = T.alloc_shared((block_M, block_K), dtype)
            W_tile = T.alloc_shared((block_N, block_K), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")

            for i, j in T.Parallel(block_M, block_N):
                acc[i, j] = Bias[bx * block_N + j]
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(X[by * block_M, k * block_K], X_tile)
                T.copy(W[bx * block_N, k * block_K], W_tile)
                T.gemm(X_tile, W_tile, acc, transpose_B=True)
            for i, j in T.Parallel(block_M, block_N):
                Y[by * block_M + i, bx * block_N + j] = 0 if acc[i, j] < 0 else acc[i, j]

    return linear_relu


def reference(x, w, bias):
    return torch.addmm(bias.float(), x.float(), w.float().T).relu()


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, w, bias = (torch.randn(shape, dtype=torch.float16, device=device) for shape in [(37, 200), (264, 200), (264,)])
    y = linear(37, 264, 200)(x, w, bias)
    torch.testing.assert_close(y.float(), reference(x, w, bias), rtol=1e-3, atol=1e-2)
    print("linear matches torch")


if __name__ == "__main__":
    main()
