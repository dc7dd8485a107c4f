"""Attention for one new token, in one launch: the blocks of a cluster split the keys, and merge their parts."""

import online_softmax
import torch
from attention_decode import attend_to_part, reference

import tileweave
import tileweave.language as T


@T.macro
def merge(a, b):
    """Each is a mean of values, and the logarithm of its weight. That of a part without keys is -inf."""
    largest = T.max(T.max(a[1], b[1]), -1e30)
    first, second = T.exp2(a[1] - largest), T.exp2(b[1] - largest)
    whole = first + second
    return (a[0] * first + b[0] * second) / T.max(whole, 1e-30), T.log2(whole) + largest


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def attention_decode_cluster(
    batch, length, heads, kv_heads, dim, splits=4, block_N=64, stages=3, threads=128, dtype="float16"
):
    group, share = heads // kv_heads, dim // splits
    if share * splits != dim:
        raise ValueError("the number of splits must divide the head dimension")

    @T.prim_func
    def merged_split_kv(
        Q: T.Tensor((batch, heads, dim), dtype),
        K: T.Tensor((batch, length, kv_heads, dim), dtype),
        V: T.Tensor((batch, length, kv_heads, dim), dtype),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        by_group = T.view(Out, (batch, kv_heads, group, dim))  # Spare rows fall outside it.
        with T.Kernel(block=(splits, kv_heads, batch), cta_cluster=splits, threads=threads) as (_, kv_head, b):

            def load(Cache, key, tile):
                T.copy(Cache[b, key : key + block_N, kv_head, :], tile)

            with T.Scale("cta_cluster"), T.Scale("block") as (split, _):
                part = b, kv_head, split
                mean, log_total = attend_to_part(Q, K, V, load, length, part, splits, group, block_N, stages)
                T.allreduce(mean, log_total, fn=merge)
                T.copy(mean[:, split * share : (split + 1) * share], by_group[b, kv_head, 0, split * share])

    return merged_split_kv


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q = torch.randn(2, 8, 128, dtype=torch.float16, device=device)
    k, v = torch.randn(2, 2, 150, 2, 128, dtype=torch.float16, device=device)
    out = attention_decode_cluster(2, 150, 8, 2, 128)(q, k, v)
    torch.testing.assert_close(out.float(), reference(q, k, v), rtol=1e-2, atol=2e-3)
    print("decoding merged across a cluster matches torch")


if __name__ == "__main__":
    main()
