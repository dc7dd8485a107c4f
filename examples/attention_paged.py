"""Attention over a paged cache: a table gives each sequence's pages, and one T.copy fetches each page."""

import attention_decode
import online_softmax
import torch

import tileweave
import tileweave.language as T


@T.macro
def load_pages(Pages, Table, b, first_key, kv_head, tile):
    page = Pages.shape[1]
    for p in T.serial(tile.shape[0] // page):
        number = Table[b, first_key // page + p]
        T.copy(Pages[number, :, kv_head, :], tile[p * page : (p + 1) * page, :])


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def paged_prefill(
    batch, length, heads, kv_heads, dim, page=16, block_M=128, block_N=128, stages=2, threads=256, dtype="float16"
):
    """Causal attention of `length` tokens, whose keys and values are in the cache already."""
    q_shape, cache_shape = (batch, length, heads, dim), (T.dynamic("pages"), page, kv_heads, dim)

    @T.prim_func
    def prefill(
        Q: T.Tensor(q_shape, dtype),
        K: T.Tensor(cache_shape, dtype),
        V: T.Tensor(cache_shape, dtype),
        Table: T.Tensor((batch, T.ceildiv(length, page)), "int32"),
        Out: T.Tensor(q_shape, dtype),
    ):
        with T.Kernel(T.ceildiv(length, block_M), heads, batch, threads=threads) as (bx, head, b):
            Q_tile = T.alloc_shared((block_M, dim), dtype)
            first = bx * block_M
            kv_head = head // (heads // kv_heads)
            T.copy(Q[b, first : first + block_M, head, :], Q_tile)
            acc, peak, total = online_softmax.start(block_M, dim)

            @T.macro
            def step(key, is_ragged):
                K_tile = T.alloc_shared((block_N, dim), dtype)
                V_tile = T.alloc_shared((block_N, dim), dtype)
                scores = T.alloc_fragment((block_M, block_N), "float32")
                weights = T.alloc_fragment((block_M, block_N), dtype)
                load_pages(K, Table, b, key, kv_head, K_tile)
                if is_ragged:
                    attention_decode.clear_rows(K_tile, length - key)
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = 0 if key + j <= first + i else -T.infinity("float32")
                T.gemm(Q_tile, K_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                online_softmax.update(scores, acc, peak, total, online_softmax.exp2_scale(dim))
                T.copy(scores, weights)
                load_pages(V, Table, b, key, kv_head, V_tile)
                if is_ragged:
                    attention_decode.clear_rows(V_tile, length - key)
                T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)

            tiles, whole_tiles = T.ceildiv(first + block_M, block_N), length // block_N
            for k in T.Pipelined(T.min(tiles, whole_tiles), num_stages=stages):
                step(k * block_N, is_ragged=False)
            if length % block_N != 0 and tiles > whole_tiles:
                step(whole_tiles * block_N, is_ragged=True)
            online_softmax.finish(acc, total)
            T.copy(acc, Out[b, first : first + block_M, head, :])

    return prefill


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def paged_decode(batch, longest, heads, kv_heads, dim, page=16, splits=4, block_N=64, stages=3, dtype="float16"):
    """One new token for each sequence, which attends to the first `Lengths[b]` of at most `longest` keys."""
    group = heads // kv_heads
    cache_shape = (T.dynamic("pages"), page, kv_heads, dim)

    @T.prim_func
    def decode(
        Q: T.Tensor((batch, heads, dim), dtype),
        K: T.Tensor(cache_shape, dtype),
        V: T.Tensor(cache_shape, dtype),
        Table: T.Tensor((batch, T.ceildiv(longest, page)), "int32"),
        Lengths: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        Parts = T.alloc_global((batch, kv_heads, splits, group, dim), "float32")
        LogTotals = T.alloc_global((batch, kv_heads, splits, group), "float32")

        with T.Kernel(splits, kv_heads, batch) as (split, kv_head, b):

            def load(Pages, key, tile):
                load_pages(Pages, Table, b, key, kv_head, tile)

            part = (b, kv_head, split)
            attention_decode.attend(Q, K, V, load, Lengths[b], part, Parts, LogTotals, block_N, stages)

        with T.Kernel(group, kv_heads, batch) as (member, kv_head, b):
            attention_decode.merge(Parts, LogTotals, b, kv_head, member, Out)

    return decode


def paged(tensors, page):
    """Caches that hold these (batch, length, heads, dim) tensors in a random order of pages, and the table."""
    batch, length = tensors[0].shape[:2]
    table = torch.randperm(batch * length // page, device=tensors[0].device)
    return *(x.view(-1, page, *x.shape[2:])[table.argsort()] for x in tensors), table.view(batch, -1).int()


def contiguous(cache, table):
    return cache[table.long()].flatten(1, 2)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v = (torch.randn(2, 208, heads, 64, dtype=torch.float16, device=device) for heads in (4, 2, 2))
    cache = paged((k, v), 16)

    by_heads = (x.float().transpose(1, 2) for x in (q, k, v))
    wanted = torch.nn.functional.scaled_dot_product_attention(*by_heads, is_causal=True, enable_gqa=True).transpose(
        1, 2
    )
    torch.testing.assert_close(paged_prefill(2, 208, 4, 2, 64)(q, *cache).float(), wanted, rtol=1e-2, atol=2e-3)

    lengths = torch.tensor([208, 37], dtype=torch.int32, device=device)
    last = torch.arange(2, device=device), lengths - 1
    out = paged_decode(2, 208, 4, 2, 64)(q[last], *cache, lengths)
    torch.testing.assert_close(out.float(), wanted[last], rtol=1e-2, atol=2e-3)
    print("paged attention matches torch")


if __name__ == "__main__":
    main()
