"""Y = X / sqrt(mean(X^2) + eps) * W, along each row."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def rms_norm(M, N, eps=1e-6, block_M=1, threads=128, dtype="float16"):
    @T.prim_func
    def normalize(X: T.Tensor((M, N), dtype), W: T.Tensor((N,), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
            rows = T.alloc_fragment((block_M, N), "float32")
            squares = T.alloc_fragment((block_M, N), "float32")
            scale = T.alloc_fragment((block_M,), "float32")

            T.copy(X[bx * block_M, 0], rows)
            for i, j in T.Parallel(block_M, N):
                squares[i, j] = rows[i, j] * rows[i, j]
            T.reduce_sum(squares, scale, dim=1)
            for i in T.Parallel(block_M):
                scale[i] = T.rsqrt(scale[i] / N + eps)
            for i, j in T.Parallel(block_M, N):
                Y[bx * block_M + i, j] = rows[i, j] * scale[i] * W[j]

    return normalize


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(10, 1536, dtype=torch.float16, device=device)
    w = torch.randn(1536, dtype=torch.float16, device=device)
    expected = torch.nn.functional.rms_norm(x.float(), (1536,), w.float(), eps=1e-6)
    torch.testing.assert_close(rms_norm(10, 1536)(x, w), expected.half())
    print("RMS norm matches torch")


if __name__ == "__main__":
    main()
