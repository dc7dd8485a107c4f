"""The gradients of attention. The weights are recomputed from `LogTotals`, each row's log-sum-exp of scaled scores.

A block owns a tile of keys, so it sums dK and dV in registers. Every block adds to dQ, atomically and in float32.
"""

import math

import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes


@tileweave.jit(out_idx=[-3, -2, -1], pass_configs={tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention_backward(batch, heads, length, dim, causal, block_K=128, block_Q=64, stages=2, threads=256):
    shape, dtype = (batch, heads, length, dim), "float16"
    by_rows = T.GemmWarpPolicy.FullRow
    scale, log2e = 1 / math.sqrt(dim), math.log2(math.e)
    query_tiles = T.ceildiv(length, block_Q)

    @T.prim_func
    def gradients(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Out: T.Tensor(shape, dtype),
        dOut: T.Tensor(shape, dtype),
        LogTotals: T.Tensor(shape[:3], "float32"),
        dQ: T.Tensor(shape, dtype),
        dK: T.Tensor(shape, dtype),
        dV: T.Tensor(shape, dtype),
    ):
        # For each query, what is subtracted from its scores, and from the gradients of its weights.
        Terms = T.alloc_global((batch, heads, query_tiles, 2, block_Q), "float32")
        dQ_sum = T.alloc_global(shape, "float32")

        with T.Kernel(query_tiles, heads, batch, threads=threads) as (bx, head, b):
            products = T.alloc_fragment((block_Q, dim), "float32")
            sums = T.alloc_fragment((block_Q,), "float32")
            for i, d in T.Parallel(block_Q, dim):
                query = bx * block_Q + i
                products[i, d] = T.float32(Out[b, head, query, d]) * dOut[b, head, query, d]
            T.reduce_sum(products, sums, dim=1)
            T.copy(sums, Terms[b, head, bx, 1, :])
            for i in T.Parallel(block_Q):
                Terms[b, head, bx, 0, i] = LogTotals[b, head, bx * block_Q + i] * log2e
            T.clear(dQ_sum[b, head, bx * block_Q : (bx + 1) * block_Q, :])

        with T.Kernel(T.ceildiv(length, block_K), heads, batch, threads=threads) as (bx, head, b):
            K_tile = T.alloc_shared((block_K, dim), dtype)
            V_tile = T.alloc_shared((block_K, dim), dtype)
            Q_tile = T.alloc_shared((block_Q, dim), dtype)
            dOut_tile = T.alloc_shared((block_Q, dim), dtype)
            terms = T.alloc_shared((2, block_Q), "float32")
            # Weights and scores are held transposed, keys by queries.
            weights = T.alloc_fragment((block_K, block_Q), "float32")
            d_weights = T.alloc_fragment((block_K, block_Q), "float32")
            weights_half = T.alloc_fragment((block_K, block_Q), dtype)
            d_scores = T.alloc_fragment((block_K, block_Q), dtype)  # `scale` is applied to their sums instead.
            d_scores_tile = T.alloc_shared((block_K, block_Q), dtype)
            dQ_part = T.alloc_fragment((block_Q, dim), "float32")
            dK_acc = T.alloc_fragment((block_K, dim), "float32")
            dV_acc = T.alloc_fragment((block_K, dim), "float32")

            first = bx * block_K
            T.copy(K[b, head, first, 0], K_tile)
            T.copy(V[b, head, first, 0], V_tile)
            T.clear(dK_acc)
            T.clear(dV_acc)
            for q in T.Pipelined(first // block_Q if causal else 0, query_tiles, num_stages=stages):
                T.copy(Q[b, head, q * block_Q, 0], Q_tile)
                T.copy(dOut[b, head, q * block_Q, 0], dOut_tile)
                T.copy(Terms[b, head, q, :, :], terms)

                T.gemm(K_tile, Q_tile, weights, transpose_B=True, clear_accum=True, policy=by_rows)
                T.gemm(V_tile, dOut_tile, d_weights, transpose_B=True, clear_accum=True, policy=by_rows)
                for i, j in T.Parallel(block_K, block_Q):
                    weight = T.exp2(weights[i, j] * (scale * log2e) - terms[0, j])
                    weights[i, j] = weight if first + i <= (q * block_Q + j if causal else length - 1) else 0
                T.copy(weights, weights_half)
                for i, j in T.Parallel(block_K, block_Q):
                    d_scores[i, j] = weights[i, j] * (d_weights[i, j] - terms[1, j])
                T.copy(d_scores, d_scores_tile)

                T.gemm(weights_half, dOut_tile, dV_acc, policy=by_rows)
                T.gemm(d_scores_tile, K_tile, dQ_part, transpose_A=True, clear_accum=True)
                T.gemm(d_scores, Q_tile, dK_acc, policy=by_rows)
                T.atomic_add(dQ_sum[b, head, q * block_Q, 0], dQ_part)
            for i, d in T.Parallel(block_K, dim):
                dK_acc[i, d] *= scale
            T.copy(dK_acc, dK[b, head, first, 0])
            T.copy(dV_acc, dV[b, head, first, 0])

        with T.Kernel(query_tiles, heads, batch, threads=threads) as (bx, head, b):
            for i, d in T.Parallel(block_Q, dim):
                dQ[b, head, bx * block_Q + i, d] = dQ_sum[b, head, bx * block_Q + i, d] * scale

    return gradients


def reference(q, k, v, d_out, causal):
    """The output, the log-sum-exp, and the gradients of q, k and v."""
    q, k, v = (x.float().requires_grad_() for x in (q, k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if causal:
        scores = scores + torch.full_like(scores, -math.inf).triu(1)
    out = scores.softmax(dim=-1) @ v
    return out.detach().half(), scores.detach().logsumexp(dim=-1), torch.autograd.grad(out, (q, k, v), d_out.float())


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v, d_out = torch.randn(4, 1, 2, 200, 128, dtype=torch.float16, device=device)
    # Some cards have only 99 KiB.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_K": 64, "block_Q": 32}
    for causal in (False, True):
        out, log_totals, expected = reference(q, k, v, d_out, causal)
        results = attention_backward(1, 2, 200, 128, causal, **tiles)(q, k, v, out, d_out, log_totals)
        torch.testing.assert_close([x.float() for x in results], list(expected), rtol=1e-2, atol=5e-3)
    print("attention gradients match torch")


if __name__ == "__main__":
    main()
