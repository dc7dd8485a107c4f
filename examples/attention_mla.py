"""Decoding with multi-head latent attention: all heads read one latent cache, which is both their keys and values.

A key also has a short positional part. The result is wide, so the warpgroups split its columns and not its rows.
"""

import online_softmax
import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def mla_decode(batch, heads, length, dim=512, rope=64, block_H=64, block_N=64, stages=2, threads=256, dtype="float16"):
    by_columns = T.GemmWarpPolicy.FullCol

    @T.prim_func
    def latent_attention(
        Q: T.Tensor((batch, heads, dim), dtype),
        Q_rope: T.Tensor((batch, heads, rope), dtype),
        KV: T.Tensor((batch, length, dim), dtype),
        K_rope: T.Tensor((batch, length, rope), dtype),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        with T.Kernel(T.ceildiv(heads, block_H), batch, threads=threads) as (bx, b):
            Q_tile = T.alloc_shared((block_H, dim), dtype)
            Q_rope_tile = T.alloc_shared((block_H, rope), dtype)
            KV_tile = T.alloc_shared((block_N, dim), dtype)
            K_rope_tile = T.alloc_shared((block_N, rope), dtype)
            weights = T.alloc_shared((block_H, block_N), dtype)
            scores = T.alloc_fragment((block_H, block_N), "float32")

            T.copy(Q[b, bx * block_H, 0], Q_tile)
            T.copy(Q_rope[b, bx * block_H, 0], Q_rope_tile)
            acc, peak, total = online_softmax.start(block_H, dim)
            for k in T.Pipelined(T.ceildiv(length, block_N), num_stages=stages):
                T.copy(KV[b, k * block_N, 0], KV_tile)
                T.copy(K_rope[b, k * block_N, 0], K_rope_tile)
                for i, j in T.Parallel(block_H, block_N):
                    scores[i, j] = 0 if k * block_N + j < length else -T.infinity("float32")
                T.gemm(Q_tile, KV_tile, scores, transpose_B=True, policy=by_columns)
                T.gemm(Q_rope_tile, K_rope_tile, scores, transpose_B=True, policy=by_columns)
                online_softmax.update(scores, acc, peak, total, online_softmax.exp2_scale(dim + rope))
                T.copy(scores, weights)
                T.gemm(weights, KV_tile, acc, policy=by_columns)
            online_softmax.finish(acc, total)
            T.copy(acc, Out[b, bx * block_H, 0])

    return latent_attention


def reference(q, q_rope, kv, k_rope):
    queries, keys = torch.cat([q, q_rope], dim=2).float(), torch.cat([kv, k_rope], dim=2).float()
    return torch.nn.functional.scaled_dot_product_attention(queries, keys, kv.float())


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = [
        torch.randn(2, rows, width, dtype=torch.float16, device=device) for rows in (64, 200) for width in (512, 64)
    ]
    # Some cards have only 99 KiB.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_H": 16, "block_N": 32, "threads": 128}
    out = mla_decode(2, 64, 200, **tiles)(*inputs)
    torch.testing.assert_close(out.float(), reference(*inputs), rtol=1e-2, atol=2e-3)
    print("MLA decoding matches torch")


if __name__ == "__main__":
    main()
