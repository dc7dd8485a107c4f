"""Flash attention, forward: softmax(Q @ K^T / sqrt(dim)) @ V, without ever storing the scores."""

import math

import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes


@tileweave.jit(out_idx=[-1], pass_configs={tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention(batch, heads, length, dim, causal, block_M=128, block_N=128, stages=2, threads=256, dtype="float16"):
    shape = (batch, heads, length, dim)
    scale = math.log2(math.e) / math.sqrt(dim)  # exp(x) is exp2(x * log2(e))

    @T.prim_func
    def flash_attention(
        Q: T.Tensor(shape, dtype), K: T.Tensor(shape, dtype), V: T.Tensor(shape, dtype), Out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(T.ceildiv(length, block_M), heads, batch, threads=threads) as (bx, head, b):
            Q_tile = T.alloc_shared((block_M, dim), dtype)
            K_tile = T.alloc_shared((block_N, dim), dtype)
            V_tile = T.alloc_shared((block_N, dim), dtype)
            scores = T.alloc_fragment((block_M, block_N), "float32")
            weights = T.alloc_fragment((block_M, block_N), dtype)
            acc = T.alloc_fragment((block_M, dim), "float32")
            peak = T.alloc_fragment((block_M,), "float32")
            old_peak = T.alloc_fragment((block_M,), "float32")
            decay = T.alloc_fragment((block_M,), "float32")
            row_sum = T.alloc_fragment((block_M,), "float32")
            total = T.alloc_fragment((block_M,), "float32")

            first = bx * block_M
            T.copy(Q[b, head, first : first + block_M, :], Q_tile)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, -1e30)  # Finite, so that a tile whose scores are all -inf gives weights of 0 and not NaN.

            keys = T.min(first + block_M, length) if causal else length
            for k in T.Pipelined(T.ceildiv(keys, block_N), num_stages=stages):
                T.copy(K[b, head, k * block_N : (k + 1) * block_N, :], K_tile)
                for i, j in T.Parallel(block_M, block_N):
                    visible = k * block_N + j <= (first + i if causal else length - 1)
                    scores[i, j] = T.if_then_else(visible, 0, -T.infinity("float32"))
                T.gemm(Q_tile, K_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)

                T.copy(peak, old_peak)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(block_M):
                    decay[i] = T.exp2((old_peak[i] - peak[i]) * scale)
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
                T.reduce_sum(scores, row_sum, dim=1)
                for i in T.Parallel(block_M):
                    total[i] = total[i] * decay[i] + row_sum[i]
                T.copy(scores, weights)

                for i, j in T.Parallel(block_M, dim):
                    acc[i, j] *= decay[i]
                T.copy(V[b, head, k * block_N : (k + 1) * block_N, :], V_tile)
                T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)

            for i, j in T.Parallel(block_M, dim):
                acc[i, j] *= 1.0 / total[i] if total[i] > 0 else 0
            T.copy(acc, Out[b, head, first : first + block_M, :])

    return flash_attention


def reference(q, k, v, causal):
    return torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = torch.randn(3, 1, 2, 500, 128, dtype=torch.float16, device=device)
    # Cards with 99 KiB also need registers for the operands.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_N": 64}
    for causal in (False, True):
        out = attention(1, 2, 500, 128, causal, **tiles)(q, k, v)
        torch.testing.assert_close(out.float(), reference(q, k, v, causal), rtol=1e-2, atol=2e-3)
    print("attention matches torch")


if __name__ == "__main__":
    main()
