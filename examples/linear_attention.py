"""Causal linear attention, tril(Q @ K^T) @ V, chunk by chunk: all earlier chunks are summed up in one K^T @ V."""

import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes


@tileweave.jit(out_idx=[-1])
def linear_attention(batch, heads, length, dim, chunk=64, block_V=64, stages=2, threads=128, dtype="float16"):
    shape = (batch, heads, length, dim)

    @T.prim_func
    def chunked(
        Q: T.Tensor(shape, dtype), K: T.Tensor(shape, dtype), V: T.Tensor(shape, dtype), Out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(T.ceildiv(dim, block_V), heads, batch, threads=threads) as (bx, head, b):
            Q_tile = T.alloc_shared((chunk, dim), dtype)
            K_tile = T.alloc_shared((chunk, dim), dtype)
            V_tile = T.alloc_shared((chunk, block_V), dtype)
            state_tile = T.alloc_shared((dim, block_V), dtype)
            state = T.alloc_fragment((dim, block_V), "float32")
            scores = T.alloc_fragment((chunk, chunk), "float32")
            weights = T.alloc_fragment((chunk, chunk), dtype)
            acc = T.alloc_fragment((chunk, block_V), "float32")

            T.clear(state)
            for c in T.Pipelined(T.ceildiv(length, chunk), num_stages=stages):
                T.copy(Q[b, head, c * chunk, 0], Q_tile)
                T.copy(K[b, head, c * chunk, 0], K_tile)
                T.copy(V[b, head, c * chunk, bx * block_V], V_tile)
                T.copy(state, state_tile)

                T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True)
                T.gemm(Q_tile, state_tile, acc, clear_accum=True)
                for i, j in T.Parallel(chunk, chunk):
                    weights[i, j] = scores[i, j] if j <= i else 0
                T.gemm(weights, V_tile, acc)
                T.gemm(K_tile, V_tile, state, transpose_A=True)
                T.copy(acc, Out[b, head, c * chunk, bx * block_V])

    return chunked


def reference(q, k, v):
    return (q.float() @ k.float().mT).tril() @ v.float()


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = torch.randn(3, 1, 2, 200, 128, dtype=torch.float16, device=device) / 4
    # Cards with 99 KiB also need registers for the operands.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_V": 32}
    out = linear_attention(1, 2, 200, 128, **tiles)(q, k, v)
    torch.testing.assert_close(out.float(), reference(q, k, v), rtol=1e-2, atol=1e-2)
    print("linear attention matches torch")


if __name__ == "__main__":
    main()
