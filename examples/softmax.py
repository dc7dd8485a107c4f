"""Softmax of each row. A block holds whole rows in registers, so memory is read once."""

import math

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1], pass_configs={tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax(M, N, block_M=1, threads=128, dtype="float16"):
    scale = math.log2(math.e)  # exp(x) is exp2(x * log2(e))

    @T.prim_func
    def row_softmax(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
            rows = T.alloc_fragment((block_M, N), "float32")
            peak = T.alloc_fragment((block_M,), "float32")
            total = T.alloc_fragment((block_M,), "float32")

            T.copy(X[bx * block_M, 0], rows)
            T.reduce_max(rows, peak, dim=1)
            for i, j in T.Parallel(block_M, N):
                rows[i, j] = T.exp2((rows[i, j] - peak[i]) * scale)
            T.reduce_sum(rows, total, dim=1)
            for i, j in T.Parallel(block_M, N):
                rows[i, j] /= total[i]
            T.copy(rows, Y[bx * block_M, 0])

    return row_softmax


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = 4 * torch.randn(10, 1000, dtype=torch.float16, device=device)
    torch.testing.assert_close(softmax(10, 1000)(x), x.float().softmax(dim=1).half())
    print("softmax matches torch")


if __name__ == "__main__":
    main()
