"""Y = (X - mean) / sqrt(variance + eps) * W + B, along each row, for any number of rows."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def layer_norm(N, eps=1e-5, block_M=1, threads=128, dtype="float16"):
    M = T.dynamic("M")

    @T.prim_func
    def normalize(
        X: T.Tensor((M, N), dtype), W: T.Tensor((N,), dtype), B: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)
    ):
        with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
            rows = T.alloc_fragment((block_M, N), "float32")
            squares = T.alloc_fragment((block_M, N), "float32")
            total = T.alloc_fragment((block_M,), "float32")
            scale = T.alloc_fragment((block_M,), "float32")

            T.copy(X[bx * block_M, 0], rows)
            T.reduce_sum(rows, total, dim=1)
            for i, j in T.Parallel(block_M, N):
                rows[i, j] -= total[i] / N
                squares[i, j] = rows[i, j] * rows[i, j]
            T.reduce_sum(squares, scale, dim=1)
            for i in T.Parallel(block_M):
                scale[i] = T.rsqrt(scale[i] / N + eps)
            for i, j in T.Parallel(block_M, N):
                Y[bx * block_M + i, j] = rows[i, j] * scale[i] * W[j] + B[j]

    return normalize


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = 3 + torch.randn(10, 768, dtype=torch.float16, device=device)
    w, b = torch.randn(2, 768, dtype=torch.float16, device=device)
    expected = torch.nn.functional.layer_norm(x.float(), (768,), w.float(), b.float())
    torch.testing.assert_close(layer_norm(768, block_M=4)(x, w, b), expected.half())
    print("layer norm matches torch")


if __name__ == "__main__":
    main()
