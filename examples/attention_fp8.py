"""Flash attention with both products in fp8.

Tensor cores read 8-bit operands only along K, so V comes transposed. A thread holds other weights than the second
product wants from it, so within each 16 the keys of V are in the order in which the threads do hold them.
"""

import math

import online_softmax
import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes

FP8 = "float8_e4m3fn"
HEADROOM = 8  # Weights are scaled by 2 ** this, which keeps small ones from rounding to zero.


def key_at(place):
    return place // 16 * 16 + place % 4 // 2 * 8 + place % 16 // 4 * 2 + place % 2


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def attention_fp8(batch, heads, length, dim, block_M=128, block_N=256, stages=2, threads=256, out_dtype="bfloat16"):
    shape = (batch, heads, length, dim)

    @T.prim_func
    def flash_attention(
        Q: T.Tensor(shape, FP8),
        K: T.Tensor(shape, FP8),
        V: T.Tensor((batch, heads, dim, T.align_up(length, 16)), FP8),
        Out: T.Tensor(shape, out_dtype),
    ):
        with T.Kernel(T.ceildiv(length, block_M), heads, batch, threads=threads) as (bx, head, b):
            Q_tile = T.alloc_shared((block_M, dim), FP8)
            K_tile = T.alloc_shared((block_N, dim), FP8)
            V_tile = T.alloc_shared((dim, block_N), FP8)
            scores = T.alloc_fragment((block_M, block_N), "float32")
            weights = T.alloc_fragment((block_M, block_N), FP8)

            T.copy(Q[b, head, bx * block_M, 0], Q_tile)
            acc, peak, total = online_softmax.start(block_M, dim)
            for k in T.Pipelined(T.ceildiv(length, block_N), num_stages=stages):
                T.copy(K[b, head, k * block_N, 0], K_tile)
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = 0 if k * block_N + j < length else -T.infinity("float32")
                T.gemm(Q_tile, K_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                online_softmax.update(scores, acc, peak, total, online_softmax.exp2_scale(dim), HEADROOM)
                for i, j in T.Parallel(block_M, block_N):
                    weights[i, j] = scores[i, key_at(j)]
                T.copy(V[b, head, 0, k * block_N], V_tile)
                T.gemm(weights, V_tile, acc, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            online_softmax.finish(acc, total)
            T.copy(acc, Out[b, head, bx * block_M, 0])

    return flash_attention


def arrange_values(v):
    """V as the kernel takes it, from (batch, heads, length, dim)."""
    padded = torch.nn.functional.pad(v.view(torch.uint8), (0, 0, 0, -v.shape[2] % 16))
    return padded[:, :, key_at(torch.arange(padded.shape[2], device=v.device))].mT.contiguous().view(v.dtype)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = (torch.randn(1, 2, 300, 128, device=device).to(torch.float8_e4m3fn) for _ in range(3))
    # Cards with 99 KiB also need registers for the operands.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_N": 128}
    out = attention_fp8(1, 2, 300, 128, **tiles)(q, k, arrange_values(v))
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=0.4 / math.sqrt(300))
    print("fp8 attention matches torch")


if __name__ == "__main__":
    main()
