"""Attention for one new token. To fill the GPU, blocks split the keys, and a second kernel merges their parts."""

import online_softmax
import torch

import tileweave
import tileweave.language as T


@T.macro
def clear_rows(tile, first):
    """A cache may hold anything past the end of a sequence, and a weight of zero does not cancel a NaN."""
    for i, j in T.Parallel(*tile.shape):
        if i >= first:
            tile[i, j] = 0


@T.macro
def attend_to_part(Q, K, V, load, length, part, splits, group, block_N, stages):
    """Attention to one of the parts into which the keys are split. `load(K, key, tile)` fetches those from `key` on.

    It gives each head's result, and the logarithm of its sum of weights.
    """
    b, kv_head, split = part
    dim = Q.shape[-1]
    rows = T.align_up(group, 16)  # The heads that share K and V are the rows of a gemm.
    scale = online_softmax.exp2_scale(dim)
    Q_tile = T.alloc_shared((rows, dim), Q.dtype)
    T.copy(Q[b, kv_head * group, 0], Q_tile)
    acc, peak, total = online_softmax.start(rows, dim)

    @T.macro
    def step(key, is_ragged):
        K_tile = T.alloc_shared((block_N, dim), Q.dtype)
        V_tile = T.alloc_shared((block_N, dim), Q.dtype)
        weights = T.alloc_shared((rows, block_N), Q.dtype)
        scores = T.alloc_fragment((rows, block_N), "float32")
        load(K, key, K_tile)
        load(V, key, V_tile)
        T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True)
        if is_ragged:
            for i, j in T.Parallel(rows, block_N):
                scores[i, j] = scores[i, j] if key + j < length else -T.infinity("float32")
            clear_rows(V_tile, length - key)
        online_softmax.update(scores, acc, peak, total, scale)
        T.copy(scores, weights)
        T.gemm(weights, V_tile, acc)

    whole_tiles = length // block_N
    first, end = split * whole_tiles // splits, (split + 1) * whole_tiles // splits
    for k in T.Pipelined(end - first, num_stages=stages):
        step((first + k) * block_N, is_ragged=False)
    if split == 0 and length % block_N != 0:  # No split has fewer whole tiles than the first.
        step(whole_tiles * block_N, is_ragged=True)
    online_softmax.finish(acc, total)
    for i in T.Parallel(rows):
        total[i] = T.log2(total[i]) + peak[i] * scale
    return acc, total


@T.macro
def attend(Q, K, V, load, length, part, Parts, LogTotals, block_N, stages):
    b, kv_head, split = part
    acc, log_total = attend_to_part(Q, K, V, load, length, part, *Parts.shape[2:4], block_N, stages)
    T.copy(acc, Parts[b, kv_head, split, 0, 0])  # The spare rows fall outside the tensors.
    T.copy(log_total, LogTotals[b, kv_head, split, 0])


@T.macro
def merge(Parts, LogTotals, b, kv_head, member, Out):
    """Weighs the parts of one head by their shares of the softmax."""
    splits, group, dim = Parts.shape[2:]
    shares = T.alloc_fragment((splits,), "float32")
    largest = T.alloc_fragment((1,), "float32")
    whole = T.alloc_fragment((1,), "float32")
    terms = T.alloc_fragment((splits, dim), "float32")
    merged = T.alloc_fragment((dim,), "float32")

    T.copy(LogTotals[b, kv_head, :, member], shares)
    T.fill(largest, -1e30)
    T.reduce_max(shares, largest, dim=0, clear=False)
    for s in T.Parallel(splits):
        shares[s] = T.exp2(shares[s] - largest[0])
    T.reduce_sum(shares, whole, dim=0)
    for s, j in T.Parallel(splits, dim):
        terms[s, j] = Parts[b, kv_head, s, member, j] * (shares[s] / whole[0] if whole[0] > 0 else 0)
    T.reduce_sum(terms, merged, dim=0)
    T.copy(merged, Out[b, kv_head * group + member, :])


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def attention_decode(batch, length, heads, kv_heads, dim, splits=4, block_N=64, stages=3, threads=128, dtype="float16"):
    group = heads // kv_heads

    @T.prim_func
    def split_kv(
        Q: T.Tensor((batch, heads, dim), dtype),
        K: T.Tensor((batch, length, kv_heads, dim), dtype),
        V: T.Tensor((batch, length, kv_heads, dim), dtype),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        Parts = T.alloc_global((batch, kv_heads, splits, group, dim), "float32")
        LogTotals = T.alloc_global((batch, kv_heads, splits, group), "float32")

        with T.Kernel(splits, kv_heads, batch, threads=threads) as (split, kv_head, b):

            def load(Cache, key, tile):
                T.copy(Cache[b, key : key + block_N, kv_head, :], tile)

            attend(Q, K, V, load, length, (b, kv_head, split), Parts, LogTotals, block_N, stages)

        with T.Kernel(group, kv_heads, batch, threads=threads) as (member, kv_head, b):
            merge(Parts, LogTotals, b, kv_head, member, Out)

    return split_kv


def reference(q, k, v):
    k, v = (x.float().transpose(1, 2) for x in (k, v))
    return torch.nn.functional.scaled_dot_product_attention(q.float()[:, :, None], k, v, enable_gqa=True)[:, :, 0]


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q = torch.randn(2, 8, 128, dtype=torch.float16, device=device)
    k, v = torch.randn(2, 2, 300, 2, 128, dtype=torch.float16, device=device)
    out = attention_decode(2, 300, 8, 2, 128)(q, k, v)
    torch.testing.assert_close(out.float(), reference(q, k, v), rtol=1e-2, atol=2e-3)
    print("split-KV decoding matches torch")


if __name__ == "__main__":
    main()
