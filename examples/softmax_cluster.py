"""Softmax of rows too long for one block. A cluster holds a row in its registers, so memory is still read once."""

import math

import torch

import tileweave
import tileweave.language as T

SCALE = math.log2(math.e)  # exp(x) is exp2(x * log2(e))
LOWEST = torch.finfo(torch.float32).min  # Finite, so that a part which is all -inf gives zeros and no NaN.


@T.macro
def merge(a, b):
    """Each is a largest value, and the sum of exponentials relative to it."""
    peak = T.max(a[0], b[0])
    return peak, a[1] * T.exp2((a[0] - peak) * SCALE) + b[1] * T.exp2((b[0] - peak) * SCALE)


@tileweave.jit(out_idx=[-1], pass_configs={tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax_cluster(M, N, blocks=8, threads=256, blocks_per_sm=2):
    width = T.ceildiv(N, blocks * 4) * 4

    @T.prim_func
    def row_softmax(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(block=M * blocks, cta_cluster=blocks, threads=threads):
            T.annotate_safe_value({X: -T.infinity("float32")})
            T.annotate_min_blocks_per_sm(blocks_per_sm)
            with T.Scale("cta_cluster") as (row, _), T.Scale("block") as (rank, _):
                part = T.alloc((1, width), "float32", "l0")
                peak, total = T.alloc((1,), "float32", "l0"), T.alloc((1,), "float32", "l0")
                T.copy(X[row, rank * width], part)
                T.fill(peak, LOWEST)
                T.reduce_max(part, peak, dim=1, clear=False)
                own_peak = peak[0]
                for i, j in T.Parallel(1, width):
                    part[i, j] = T.exp2((part[i, j] - own_peak) * SCALE)
                T.reduce_sum(part, total, dim=1)

                T.allreduce(peak, total, fn=merge)
                factor = T.exp2((own_peak - peak[0]) * SCALE) / total[0]
                for i, j in T.Parallel(1, width):
                    Y[row, rank * width + j] = part[i, j] * factor

    return row_softmax


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = 4 * torch.randn(3, 10000, device=device)
    torch.testing.assert_close(softmax_cluster(3, 10000)(x), x.softmax(dim=1), rtol=1e-4, atol=1e-9)
    print("cluster softmax matches torch")


if __name__ == "__main__":
    main()
