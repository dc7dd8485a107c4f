"""C = A @ W^T, where W holds 4-bit weights, eight to a word, with a scale for each group in a row.

The weights are unpacked in registers. Tensor cores take only their left operand from there, so a block computes C^T.
Each 32 of them are packed in the order in which the threads hold them, so each thread reads whole words.
"""

import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes


def place_of(column):
    """The word that holds a weight, and its first bit there. Neighbours are half a word apart."""
    return column // 32 * 4 + column % 8 // 2, column // 8 % 4 * 4 + column % 2 * 16


@tileweave.jit(out_idx=[-1])
def matmul_int4(M, N, K, group=128, block_M=256, block_N=128, stages=3, threads=256, dtype="float16", groups=1):
    """A tile holds `groups` groups of each row. With few rows, longer tiles of W are read faster."""
    block_K = groups * group

    @T.prim_func
    def gemm_int4(
        A: T.Tensor((M, K), dtype),
        W: T.Tensor((N, K // 8), "int32"),
        Scales: T.Tensor((N, K // group), dtype),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_M, block_K), dtype)
            W_tile = T.alloc_shared((block_N, block_K // 8), "int32")
            C_tile = T.alloc_shared((block_M, block_N), dtype)
            packed = T.alloc_fragment((block_N, group // 8), "int32")
            weights = T.alloc_fragment((block_N, group), dtype)
            scales = T.alloc_fragment((block_N, groups), dtype)
            acc = T.alloc_fragment((block_N, block_M), "float32")

            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], A_tile)
                T.copy(W[bx * block_N, k * (block_K // 8)], W_tile)
                for i, g in T.Parallel(block_N, groups):
                    scales[i, g] = Scales[bx * block_N + i, k * groups + g]
                for g in T.unroll(groups):
                    T.copy(W_tile[0, g * (group // 8)], packed)
                    for i, j in T.Parallel(block_N, group):
                        word, bit = place_of(j)
                        weights[i, j] = T.cast(((packed[i, word] >> bit) & 15) - 8, dtype) * scales[i, g]
                    T.gemm(weights, A_tile[:, g * group : (g + 1) * group], acc, transpose_B=True)
            for i, j in T.Parallel(block_N, block_M):
                C_tile[j, i] = acc[i, j]
            T.copy(C_tile, C[by * block_M, bx * block_N])

    return gemm_int4


def dequantize(w, scales):
    word, bit = place_of(torch.arange(w.shape[1] * 8, device=w.device))
    nibbles = (w[:, word] >> bit.int()) & 15
    return (nibbles.to(scales.dtype) - 8) * scales.repeat_interleave(nibbles.shape[1] // scales.shape[1], dim=1)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a = torch.randn(100, 384, dtype=torch.float16, device=device)
    w = torch.randint(256, (200, 192), dtype=torch.uint8, device=device).view(torch.int32)
    scales = torch.rand(200, 3, dtype=torch.float16, device=device)
    # Cards with 99 KiB also need registers for the operands.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_M": 128, "block_N": 64}
    c = matmul_int4(100, 200, 384, **tiles)(a, w, scales)
    torch.testing.assert_close(c.float(), a.float() @ dequantize(w, scales).float().T, rtol=1e-3, atol=1e-2)
    print("int4 GEMM matches torch")


if __name__ == "__main__":
    main()
