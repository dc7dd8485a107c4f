"""Causal grouped-query attention: several query heads share each head of K and V. Heads are the third axis."""

import online_softmax
import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def attention_gqa(
    batch, length, heads, kv_heads, dim, block_M=128, block_N=128, stages=2, threads=256, dtype="float16"
):
    q_shape, kv_shape = (batch, length, heads, dim), (batch, length, kv_heads, dim)

    @T.prim_func
    def grouped_query(
        Q: T.Tensor(q_shape, dtype),
        K: T.Tensor(kv_shape, dtype),
        V: T.Tensor(kv_shape, dtype),
        Out: T.Tensor(q_shape, dtype),
    ):
        with T.Kernel(T.ceildiv(length, block_M), heads, batch, threads=threads) as (bx, head, b):
            Q_tile = T.alloc_shared((block_M, dim), dtype)
            K_tile = T.alloc_shared((block_N, dim), dtype)
            V_tile = T.alloc_shared((block_N, dim), dtype)
            scores = T.alloc_fragment((block_M, block_N), "float32")
            weights = T.alloc_fragment((block_M, block_N), dtype)

            first = bx * block_M
            kv_head = head // (heads // kv_heads)
            T.copy(Q[b, first : first + block_M, head, :], Q_tile)
            acc, peak, total = online_softmax.start(block_M, dim)
            for k in T.Pipelined(T.ceildiv(first + block_M, block_N), num_stages=stages):
                T.copy(K[b, k * block_N : (k + 1) * block_N, kv_head, :], K_tile)
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = 0 if k * block_N + j <= first + i else -T.infinity("float32")
                T.gemm(Q_tile, K_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                online_softmax.update(scores, acc, peak, total, online_softmax.exp2_scale(dim))
                T.copy(scores, weights)
                T.copy(V[b, k * block_N : (k + 1) * block_N, kv_head, :], V_tile)
                T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)
            online_softmax.finish(acc, total)
            T.copy(acc, Out[b, first : first + block_M, head, :])

    return grouped_query


def reference(q, k, v):
    q, k, v = (x.float().transpose(1, 2) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q = torch.randn(1, 200, 4, 64, dtype=torch.float16, device=device)
    k, v = torch.randn(2, 1, 200, 2, 64, dtype=torch.float16, device=device)
    out = attention_gqa(1, 200, 4, 2, 64)(q, k, v)
    torch.testing.assert_close(out.float(), reference(q, k, v), rtol=1e-2, atol=2e-3)
    print("grouped-query attention matches torch")


if __name__ == "__main__":
    main()
