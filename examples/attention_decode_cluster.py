"""Attention for one new token, in one launch: the blocks of a cluster split the keys, and merge their parts."""

import online_softmax
import torch
from attention_decode import attend_to_part, reference

import tileweave
import tileweave.language as T


@T.macro
def merge(a, b):
    """Each is a sum of values, the sum of their weights, and the power of two by which both have been divided."""
    largest = T.max(T.max(a[2], b[2]), -1e30)  # That of a part without keys is -inf.
    first, second = T.exp2(a[2] - largest), T.exp2(b[2] - largest)
    return a[0] * first + b[0] * second, a[1] * first + b[1] * second, largest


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
        with T.Kernel(block=(splits, kv_heads, batch), cta_cluster=splits, threads=threads) as (_, kv_head, b):

            def load(Cache, key, tile):
                T.copy(Cache[b, key : key + block_N, kv_head, :], tile)

            with T.Scale("cta_cluster"), T.Scale("block") as (split, _):
                part = b, kv_head, split
                values, power = attend_to_part(Q, K, V, load, length, part, splits, group, block_N, stages)
                weight = T.alloc_fragment(power.shape, "float32")
                mine = T.alloc_fragment((*power.shape, share), "float32")
                T.fill(weight, 1)
                T.allreduce(values, weight, power, fn=merge)
                T.copy(values[:, split * share : (split + 1) * share], mine)
                for i, j in T.Parallel(group, share):
                    Out[b, kv_head * group + i, split * share + j] = mine[i, j] / weight[i]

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
