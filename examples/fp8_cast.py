"""Quantises to fp8, with one scale for each group of consecutive elements in a row."""

import torch

import tileweave
import tileweave.language as T

FP8_MAX = 448.0
SMALLEST_PEAK = 1e-4  # Keeps a group of zeros from dividing by zero.


@tileweave.jit(out_idx=[-2, -1])
def fp8_cast(M, N, group=128, block_M=4, block_N=1024, threads=128, dtype="bfloat16"):
    groups = block_N // group

    @T.prim_func
    def quantize(
        X: T.Tensor((M, N), dtype),
        Y: T.Tensor((M, N), "float8_e4m3fn"),
        Scales: T.Tensor((M, T.ceildiv(N, group)), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            tile = T.alloc_fragment((block_M, block_N), "float32")
            scales = T.alloc_fragment((block_M, groups), "float32")

            T.copy(X[by * block_M, bx * block_N], tile)
            T.reduce_absmax(T.reshape(tile, (block_M, groups, group)), scales, dim=2)
            for i, g in T.Parallel(block_M, groups):
                scales[i, g] = T.max(scales[i, g], SMALLEST_PEAK) / FP8_MAX
            for i, j in T.Parallel(block_M, block_N):
                tile[i, j] *= 1.0 / scales[i, j // group]
            T.copy(tile, Y[by * block_M, bx * block_N])
            T.copy(scales, Scales[by * block_M, bx * groups])

    return quantize


def reference(x, group=128):
    grouped = x.float().unflatten(1, (-1, group))
    scales = grouped.abs().amax(dim=2).clamp(min=SMALLEST_PEAK) / x.new_tensor([FP8_MAX], dtype=torch.float32)
    return (grouped * scales.reciprocal()[..., None]).flatten(1).to(torch.float8_e4m3fn), scales


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(10, 1280, dtype=torch.bfloat16, device=device)
    x[3, :128] = 0
    for result, expected in zip(fp8_cast(10, 1280)(x), reference(x), strict=True):
        torch.testing.assert_close(result.float(), expected.float(), rtol=0, atol=0)
    print("fp8 cast matches torch")


if __name__ == "__main__":
    main()
