"""The kernels of attention over sequences that are spread over the ranks.

The first blocks of a grid send this rank's keys and values to all ranks, one head after another. The others attend, in
the same order, so a head's tiles run while the later heads are still on their way.

The backward pass has one such kernel for the queries, and then one for the keys and values. Neither adds atomically, so
every run gives the same bits.
"""

from typing import Any

import tileweave.language as T

from ._attention_tiles import attend, score_gradients
from ._compiled import compiled
from ._sequences import (
    CHUNK,
    DIAGONAL,
    END_QUERY,
    END_ROW,
    FIRST_KEY,
    FIRST_QUERY,
    FIRST_ROW,
    KEY_TILE_WORDS,
    KEYS,
    TILE_WORDS,
    Chunks,
)
from ._signals import AGREED, COUNTERS, EPOCH, NODE, Flags, State, is_last_of
from ._tiles import Tiling, multiply

_FAST_MATH = {"tl.enable_fast_math": True}
_BY_ROWS = {"policy": T.GemmWarpPolicy.FullRow}


@compiled(pass_configs=_FAST_MATH)
def attention_kernel(dtype: str, dim: int, tiling: Tiling, causal: bool, gathers: bool, is_backward: bool) -> Any:
    """Its `out` is the attention or, given the gradient `d_out` of that, the gradient of `q`."""
    queries, keys, q_heads, kv_heads = T.dynamic("queries, keys, q_heads, kv_heads")
    heads, padded, tile_places = T.dynamic("heads, padded, tile_places")

    @T.macro
    def send_head(k: Any, v: Any, head: Any, places: Any, gathered: Any, plane: Any, sender: Any, senders: Any) -> None:
        ranks = T.int32(T.get_num_ranks())
        rows = T.alloc_fragment((2, tiling.columns, tiling.depth), dtype)
        to = T.alloc_fragment((tiling.columns,), "int32")
        for first in T.serial(sender * tiling.columns, keys, senders * tiling.columns):
            for side, i, j in T.Parallel(*rows.shape):
                rows[side, i, j] = k[first + i, head, j] if side == 0 else v[first + i, head, j]
            for i in T.Parallel(tiling.columns):
                to[i] = places[first + i] if first + i < keys else padded  # A store beyond the edge is dropped.
            for turn in T.serial(ranks):
                peer = (NODE.me() + turn) % ranks
                for side, i, j in T.Parallel(*rows.shape):
                    T.st(gathered[plane, side, to[i], j], rows[side, i, j], dst_pe=peer)

    @T.prim_func
    def attention(
        state: State,
        flags: Flags,
        q: T.Tensor((queries, q_heads, dim), dtype),
        k: T.Tensor((keys, kv_heads, dim), dtype),
        v: T.Tensor((keys, kv_heads, dim), dtype),
        tiles: T.Tensor((tile_places, TILE_WORDS), "int32"),
        places: T.Tensor((keys,), "int32"),
        gathered: T.Tensor((heads, 2, padded, dim), dtype),  # Keys and values of the heads from `first_head` on.
        first_head: T.int32,
        group: T.int32,
        senders: T.int32,
        scale: T.float32,
        out: T.Tensor((queries, q_heads, dim), dtype),
        d_out: T.Tensor((queries, q_heads, dim), dtype),
        # The binary logarithm of each row's total weight, and its `delta`: the sum of `d_out` times the attention.
        stats: T.Tensor((1 + is_backward, q_heads, queries), "float32"),
    ) -> None:
        with T.Kernel(senders + heads * tile_places * group, threads=tiling.threads) as block:
            epoch, thread = state[EPOCH], T.get_thread_binding()
            ranks = T.int32(T.get_num_ranks()) if gathers else 1
            if gathers and block < senders:
                for plane in T.serial(heads if state[AGREED] != 0 else 0):
                    send_head(k, v, first_head + plane, places, gathered, plane, block, senders)
                    T.sync_threads()
                    if thread == 0 and is_last_of(senders, lambda: flags[COUNTERS + plane], epoch):
                        for peer in T.serial(ranks):
                            NODE.set(flags[plane * ranks + NODE.me()], epoch, peer)
            else:
                work = block - senders
                plane, tile = work // (tile_places * group), tile_places - 1 - work // group % tile_places
                head = (first_head + plane) * group + work % group
                first, end, first_key = tiles[tile, FIRST_QUERY], tiles[tile, END_QUERY], tiles[tile, FIRST_KEY]
                length, diagonal = tiles[tile, KEYS], tiles[tile, DIAGONAL]
                if first < end:  # If the ranks disagree, the table is not filled, and every tile is empty.
                    q_tile = T.alloc_shared((tiling.rows, tiling.depth), dtype)
                    T.copy(q[first : first + tiling.rows, head, 0 : tiling.depth], q_tile)
                    if is_backward:
                        d_out_tile = T.alloc_shared((tiling.rows, tiling.depth), dtype)
                        T.copy(d_out[first : first + tiling.rows, head, 0 : tiling.depth], d_out_tile)
                    if gathers and thread < ranks:
                        NODE.wait(flags[plane * ranks + thread], epoch)
                    seen = (
                        lambda key: gathered[plane, 0, first_key + key, 0],
                        lambda key: gathered[plane, 1, first_key + key, 0],
                        T.min(diagonal + tiling.rows, length) if causal else length,
                        lambda i: diagonal + i if causal else length - 1,
                    )
                    if is_backward:
                        acc = _query_gradient(
                            tiling, q_tile, d_out_tile, lambda n, i: stats[n, head, first + i], *seen, scale
                        )
                    else:
                        acc, log_total = attend(tiling, q_tile, *seen, scale)
                        for i in T.Parallel(tiling.rows):
                            if first + i < end:
                                stats[0, head, first + i] = log_total[i]
                    for i, j in T.Parallel(*acc.shape):
                        if first + i < end:
                            out[first + i, head, j] = acc[i, j]

    return attention


@T.macro
def _query_gradient(
    tiling: Tiling, q: Any, d_out: Any, stats: Any, k_at: Any, v_at: Any, keys: Any, last: Any, scale: Any
) -> Any:
    rows, columns, depth = tiling[:3]
    k, v = T.alloc_shared((columns, depth), q.dtype), T.alloc_shared((columns, depth), q.dtype)
    acc, d_scores = T.alloc_fragment((rows, depth), "float32"), T.alloc_fragment((rows, columns), q.dtype)
    log_total, delta = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
    for i in T.Parallel(rows):
        log_total[i], delta[i] = stats(0, i), stats(1, i)
    T.clear(acc)
    for step in T.Pipelined(T.ceildiv(keys, columns), num_stages=tiling.stages):
        T.copy(k_at(step * columns), k)
        T.copy(v_at(step * columns), v)
        _, wide = score_gradients(
            q, k, d_out, v, lambda i, j: (step * columns + j <= last(i), log_total[i], delta[i]), scale
        )
        T.copy(wide, d_scores)
        multiply(d_scores, k, acc, **_BY_ROWS)
    for i, j in T.Parallel(rows, depth):
        acc[i, j] *= scale
    return acc


@compiled()
def packing_kernel(dtype: str, dim: int, tiling: Tiling) -> Any:
    """Gives each row its `delta`, and copies each tile of queries to its place, padded with rows that get no weight.

    So nothing of one sequence, not even an infinity, reaches the keys of another.
    """
    queries, q_heads, tile_places = T.dynamic("queries, q_heads, tile_places")
    Rows = T.Tensor((queries, q_heads, dim), dtype)

    @T.prim_func
    def pack_queries(
        tiles: T.Tensor((tile_places, TILE_WORDS), "int32"),
        q: Rows,
        out: Rows,
        d_out: Rows,
        stats: T.Tensor((2, q_heads, queries), "float32"),
        packed: T.Tensor((q_heads, 2, tile_places * tiling.rows, dim), dtype),
        packed_stats: T.Tensor((q_heads, 2, tile_places * tiling.rows), "float32"),
    ) -> None:
        with T.Kernel(tile_places, q_heads, threads=256) as (tile, head):
            terms, delta = T.alloc_fragment((tiling.rows, dim), "float32"), T.alloc_fragment((tiling.rows,), "float32")
            first, end, place = tiles[tile, FIRST_QUERY], tiles[tile, END_QUERY], tile * tiling.rows
            for i, j in T.Parallel(tiling.rows, dim):
                gradient = d_out[first + i, head, j] if first + i < end else 0
                packed[head, 0, place + i, j] = q[first + i, head, j] if first + i < end else 0
                packed[head, 1, place + i, j] = gradient
                terms[i, j] = T.float32(gradient) * T.float32(out[first + i, head, j]) if first + i < end else 0
            T.reduce_sum(terms, delta, dim=1)
            for i in T.Parallel(tiling.rows):
                packed_stats[head, 0, place + i] = (
                    stats[0, head, first + i] if first + i < end else T.infinity("float32")
                )
                packed_stats[head, 1, place + i] = delta[i]
                if first + i < end:
                    stats[1, head, first + i] = delta[i]

    return pack_queries


@compiled(pass_configs=_FAST_MATH)
def key_gradient_kernel(dtype: str, dim: int, tiling: Tiling, causal: bool, scatters: bool) -> Any:
    """What this rank's queries give to all ranks' keys and values. With `scatters`, it goes straight to those ranks."""
    sequences, key_places, ranks, keys = T.dynamic("sequences, key_places, ranks, keys")
    heads, q_heads, padded, packed_rows = T.dynamic("heads, q_heads, padded, packed_rows")
    rows, columns, depth = tiling[:3]

    @T.prim_func
    def key_gradients(
        cu_q: T.Tensor((sequences + 1,), "int64"),
        cu_k: T.Tensor((sequences + 1,), "int64"),
        key_tiles: T.Tensor((key_places, KEY_TILE_WORDS), "int32"),
        gathered: T.Tensor((heads, 2, padded, dim), dtype),
        packed: T.Tensor((q_heads, 2, packed_rows, dim), dtype),
        packed_stats: T.Tensor((q_heads, 2, packed_rows), "float32"),
        slots: T.Tensor((ranks, keys, heads, 2, dim), dtype),  # For each sender or, without `scatters`, each owner.
        first_head: T.int32,
        group: T.int32,
        rank: T.int32,
        parts: T.int32,
        scale: T.float32,
    ) -> None:
        with T.Kernel(key_places, ranks, heads, threads=tiling.threads * (2 if depth > 128 else 1)) as (
            tile,
            turn,
            plane,
        ):
            k, v = T.alloc_shared((rows, depth), dtype), T.alloc_shared((rows, depth), dtype)
            q, d_out = T.alloc_shared((columns, depth), dtype), T.alloc_shared((columns, depth), dtype)
            log_total, delta = T.alloc_shared((columns,), "float32"), T.alloc_shared((columns,), "float32")
            weights, d_scores = T.alloc_fragment((rows, columns), dtype), T.alloc_fragment((rows, columns), dtype)
            d_k, d_v = T.alloc_fragment((rows, depth), "float32"), T.alloc_fragment((rows, depth), "float32")
            chunk, first, end = key_tiles[tile, CHUNK], key_tiles[tile, FIRST_ROW], key_tiles[tile, END_ROW]
            if first < end:  # If the ranks disagree, the table is not filled, and every tile is empty.
                owner, chunks = (rank + 1 + turn) % ranks, Chunks(cu_q, cu_k, chunk // parts, ranks, parts)
                position = chunks.key_position(owner, chunk % parts) + first - chunks.first_key_row(chunk % parts)
                T.copy(gathered[plane, 0, chunks.first_gathered(columns) + position, 0], k)
                T.copy(gathered[plane, 1, chunks.first_gathered(columns) + position, 0], v)
                T.clear(d_k)
                T.clear(d_v)
                for part in T.serial(parts):
                    diagonal, base = chunks.diagonal(rank, part), chunks.first_query_place(part, rows) * rows
                    skipped = T.max(position - diagonal, 0) // columns if causal else 0
                    for head in T.serial((first_head + plane) * group, (first_head + plane + 1) * group):
                        for step in T.Pipelined(skipped, T.ceildiv(chunks.queries, columns), num_stages=tiling.stages):
                            query = step * columns
                            T.copy(packed[head, 0, base + query, 0], q)
                            T.copy(packed[head, 1, base + query, 0], d_out)
                            T.copy(packed_stats[head, 0, base + query], log_total)
                            T.copy(packed_stats[head, 1, base + query], delta)
                            wide_weights, wide_d_scores = score_gradients(
                                k,
                                q,
                                v,
                                d_out,
                                lambda i, j: (
                                    position + i <= diagonal + query + j if causal else True,
                                    log_total[j],
                                    delta[j],
                                ),
                                scale,
                            )
                            T.copy(wide_weights, weights)
                            multiply(weights, d_out, d_v, **_BY_ROWS)
                            T.copy(wide_d_scores, d_scores)
                            multiply(d_scores, q, d_k, **_BY_ROWS)
                slot, peer = (rank, owner) if scatters else (owner, -1)
                for i, j in T.Parallel(rows, depth):
                    if first + i < end:
                        T.st(slots[slot, first + i, plane, 0, j], d_k[i, j] * scale, dst_pe=peer)
                        T.st(slots[slot, first + i, plane, 1, j], d_v[i, j], dst_pe=peer)

    return key_gradients
