"""C = A @ B^T in fp8. A has a scale for each 128 elements of a row, and B for each 128 x 128 block."""

import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes

GROUP = 128


@tileweave.jit(out_idx=[-1])
def matmul_fp8(M, N, K, block_M=128, block_N=256, stages=4, threads=256, out_dtype="bfloat16"):
    width = min(block_N, GROUP)  # The columns of a tile that share their scales, and are multiplied in one go.
    assert GROUP % width == 0 and block_N % width == 0, "a tile of B must cover whole blocks, or lie within one"
    starts = range(0, block_N, width)
    groups = T.ceildiv(K, GROUP)

    @T.prim_func
    def gemm_fp8(
        A: T.Tensor((M, K), "float8_e4m3fn"),
        B: T.Tensor((N, K), "float8_e4m3fn"),
        A_scales: T.Tensor((M, groups), "float32"),
        B_scales: T.Tensor((T.ceildiv(N, GROUP), groups), "float32"),
        C: T.Tensor((M, N), out_dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_M, GROUP), "float8_e4m3fn")
            B_tile = T.alloc_shared((block_N, GROUP), "float8_e4m3fn")
            product = T.alloc_fragment((block_M, width), "float32")
            scales = [T.alloc_fragment((block_M,), "float32") for _ in starts]
            sums = [T.alloc_fragment((block_M, width), "float32") for _ in starts]

            T.use_swizzle(16)
            for acc in sums:
                T.clear(acc)
            for k in T.Pipelined(groups, num_stages=stages):
                T.copy(A[by * block_M, k * GROUP], A_tile)
                T.copy(B[bx * block_N, k * GROUP], B_tile)
                for start, scale in zip(starts, scales, strict=True):
                    for i in T.Parallel(block_M):
                        scale[i] = A_scales[by * block_M + i, k] * B_scales[(bx * block_N + start) // GROUP, k]
                for start, scale, acc in zip(starts, scales, sums, strict=True):
                    T.gemm(A_tile, B_tile[start : start + width, :], product, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(block_M, width):
                        acc[i, j] += product[i, j] * scale[i]
            for start, acc in zip(starts, sums, strict=True):
                T.copy(acc, C[by * block_M, bx * block_N + start])

    return gemm_fp8


def reference(a, b, a_scales, b_scales):
    a_scales = a_scales.repeat_interleave(GROUP, dim=1)
    b_scales = b_scales.repeat_interleave(GROUP, dim=0).repeat_interleave(GROUP, dim=1)
    return (a.float() * a_scales) @ (b.float() * b_scales).T


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b = (torch.randn(rows, 640, device=device).to(torch.float8_e4m3fn) for rows in (200, 256))
    a_scales, b_scales = (torch.rand(rows, 5, device=device) for rows in (200, 2))
    # Cards with 99 KiB also need registers for the operands.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_N": 128}
    c = matmul_fp8(200, 256, 640, **tiles)(a, b, a_scales, b_scales)
    torch.testing.assert_close(c.float(), reference(a, b, a_scales, b_scales), rtol=1e-2, atol=5e-2)
    print("fp8 GEMM matches torch")


if __name__ == "__main__":
    main()
