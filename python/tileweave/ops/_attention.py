"""Attention over sequences that are spread over the ranks, in one kernel that also gathers K and V.

Its first blocks send this rank's keys and values to all ranks, one head after another. The others attend, in the same
order, so a head's tiles run while the later heads are still on their way.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

import tileweave.language as T

from .._torch._autograd import without_backward
from ..distributed import World
from ..math import cdiv
from ._call import FLOATS, Call
from ._collectives import gather
from ._compiled import compiled, name_of
from ._sequences import (
    DIAGONAL,
    END_QUERY,
    FIRST_KEY,
    FIRST_QUERY,
    KEYS,
    TILE_WORDS,
    check_lengths,
    indexing_kernel,
    length_check_kernel,
    tile_count,
)
from ._signals import AGREED, EPOCH, FLAGS, NODE, Flags, State, arrive, sender_count
from ._tiles import Tiling, attend, attention_tiling
from ._workspace import MismatchError

_LARGEST_DIM = 256


@compiled(pass_configs={"tl.enable_fast_math": True})
def attention_kernel(dtype: str, dim: int, tiling: Tiling, causal: bool, gathers: bool) -> Any:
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
    ) -> None:
        with T.Kernel(senders + heads * tile_places * group, threads=tiling.threads) as block:
            epoch, thread = state[EPOCH], T.get_thread_binding()
            if gathers and block < senders:
                for plane in T.serial(heads if state[AGREED] != 0 else 0):
                    send_head(k, v, first_head + plane, places, gathered, plane, block, senders)
                    T.sync_threads()
                    for peer in T.serial(thread, T.int32(T.get_num_ranks()), tiling.threads):
                        arrive(flags, plane, epoch, peer)
            else:
                work = block - senders
                plane, tile = work // (tile_places * group), tile_places - 1 - work // group % tile_places
                head = (first_head + plane) * group + work % group
                first, end, first_key = tiles[tile, FIRST_QUERY], tiles[tile, END_QUERY], tiles[tile, FIRST_KEY]
                length, diagonal = tiles[tile, KEYS], tiles[tile, DIAGONAL]
                if first < end:  # If the ranks disagree, the table is not filled, and every tile is empty.
                    q_tile = T.alloc_shared((tiling.rows, tiling.depth), dtype)
                    T.copy(q[first : first + tiling.rows, head, 0 : tiling.depth], q_tile)
                    if gathers and thread == 0:
                        T.wait_ge(flags[plane], epoch + T.int32(T.get_num_ranks()) * senders)
                    acc = attend(
                        tiling,
                        q_tile,
                        lambda key: gathered[plane, 0, first_key + key, 0],
                        lambda key: gathered[plane, 1, first_key + key, 0],
                        T.min(diagonal + tiling.rows, length) if causal else length,
                        lambda i: diagonal + i if causal else length - 1,
                        scale,
                    )
                    for i, j in T.Parallel(*acc.shape):
                        if first + i < end:
                            out[first + i, head, j] = acc[i, j]

    return attention


@without_backward
def sequence_parallel_attention(
    world: World,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor | Sequence[int],
    cu_seqlens_k: torch.Tensor | Sequence[int],
    causal: bool = False,
    zigzag: bool = False,
    *,
    scale: float | None = None,
) -> torch.Tensor:
    """Attention of this rank's queries over their whole sequences, whose keys and values are spread over the ranks.

    `q` is [rows, Hq, D], and `k` and `v` are [rows, Hkv, D]. Each holds chunk r of R of every sequence, packed end to
    end. The result is like `q`.

    Args:
        cu_seqlens_q: Where each sequence begins among this rank's queries, and then their number.
        cu_seqlens_k: The same among the keys of all ranks together.
        causal: Whether query i of Lq sees only the keys up to i + Lk - Lq. A query that sees none gives zeros.
        zigzag: Whether rank r has chunks r and 2R - 1 - r of 2R instead, which evens out causal work.
        scale: Of the scores; by default 1 / sqrt(D).
    """
    causal, zigzag = bool(causal), bool(zigzag)
    with Call(world, "sequence_parallel_attention", q=q, k=k, v=v, causal=causal, zigzag=zigzag) as call:
        q, k, v = _checked(call, q, k, v)
        scale = 1 / math.sqrt(q.shape[2]) if scale is None else float(scale)
        call.require(0 < scale < math.inf, f"the scale must be positive, but is {scale}")
        parts = 2 if zigzag else 1
        cu_q, cu_k = _offsets(call, cu_seqlens_q, cu_seqlens_k, len(q), len(k), parts)
        descriptor = call.descriptor(" with the local query and global key lengths").clone()
        call.launch(length_check_kernel(), cu_q, cu_k, len(q), len(k), parts, world.size, descriptor)
        call.set_descriptor(descriptor)
        try:
            return _attention(call, q, k, v, cu_q, cu_k, parts, causal, scale)
        except MismatchError:
            check_lengths(call, cu_q.tolist(), cu_k.tolist(), len(q), len(k), parts)  # It gives a better message.
            raise


def _attention(call: Call, q: Any, k: Any, v: Any, cu_q: Any, cu_k: Any, parts: int, causal: bool, scale: float) -> Any:
    if q.numel() == 0 or k.numel() == 0:
        return torch.zeros_like(q)
    world, state, dtype = call.world, call.workspace.state, name_of(q.dtype)
    (keys, kv_heads, dim), sequences, gathers = k.shape, len(cu_q) - 1, world.nodes == 1
    tiling = attention_tiling(len(q) // (sequences * parts), dim, q.dtype)
    kernel, indexing = attention_kernel(dtype, dim, tiling, causal, gathers), indexing_kernel(dtype)
    tiles = q.new_zeros((tile_count(len(q), sequences * parts, tiling), TILE_WORDS), dtype=torch.int32)
    places = q.new_zeros((1 if gathers else world.size, keys), dtype=torch.int32)
    out, group = torch.empty_like(q), q.shape[1] // kv_heads
    head_shape = 2, world.size * keys + sequences * tiling.columns, dim

    def fill_tables(gathered: Any) -> None:
        sizes = world.rank, world.size, parts, tiling.rows, tiling.columns
        call.launch(indexing, state, cu_q, cu_k, *sizes, tiles, places, gathered.flatten(0, 1))

    if not gathers:  # Between nodes a kernel cannot store rows remotely, so there the gather comes first.
        shards, gathered = gather(call, torch.stack([k, v], dim=2)), q.new_empty(kv_heads, *head_shape)
        fill_tables(gathered)
        gathered[:, :, places.flatten()] = shards.flatten(0, 1).permute(1, 2, 0, 3)
        call.launch(kernel, state, None, q, k, v, tiles, None, gathered, 0, group, 0, scale, out)
        return out

    head_bytes = math.prod(head_shape) * q.element_size()
    piece = call.piece(min(kv_heads, FLAGS), head_bytes, "head of gathered keys and values")
    senders = sender_count(call.workspace.multiprocessors, cdiv(keys, tiling.columns))
    for first in range(0, kv_heads, piece):
        arena = call.barrier(piece * head_bytes)
        gathered = arena.view((min(piece, kv_heads - first), *head_shape), q.dtype)
        if first == 0:
            fill_tables(gathered)
        arguments = q, k, v, tiles, places[0], gathered, first, group, senders, scale, out
        call.launch(kernel, state, arena.flags, *arguments, arena=arena)
    return out


def _checked(call: Call, q: Any, k: Any, v: Any) -> tuple[Any, Any, Any]:
    q = call.tensor("q", q, "rows, Hq, D", FLOATS)
    k, v = call.tensor("k", k, "rows, Hkv, D", [q.dtype]), call.tensor("v", v, "rows, Hkv, D", [q.dtype])
    (_, q_heads, dim), (_, kv_heads, k_dim) = q.shape, k.shape
    call.require(k.shape == v.shape, f"`k` has shape {tuple(k.shape)}, but `v` has {tuple(v.shape)}")
    call.require(dim == k_dim, f"D is {dim} in `q`, but {k_dim} in `k`")
    call.require(0 < dim <= _LARGEST_DIM, f"D must be from 1 to {_LARGEST_DIM}, but is {dim}")
    call.require(kv_heads > 0 and q_heads % kv_heads == 0, f"{kv_heads} key heads do not divide {q_heads} query heads")
    return q, k, v


def _offsets(call: Call, cu_q: Any, cu_k: Any, queries: int, keys: int, parts: int) -> tuple[Any, Any]:
    """Both as int64 on the device. If the host has them, it checks them at once."""
    given, on_host = [], []
    for name, offsets in (("cu_seqlens_q", cu_q), ("cu_seqlens_k", cu_k)):
        if isinstance(offsets, torch.Tensor) and offsets.device == call.world.device:
            given.append(call.tensor(name, offsets, "sequences + 1", (torch.int32, torch.int64)).long())
        else:
            on_host.append(tuple(map(operator.index, offsets)))
            given.append(call.workspace.constant(on_host[-1]))
    counts = len(given[0]), len(given[1])
    call.require(counts[0] == counts[1] > 0, f"`cu_seqlens_q` has {counts[0]} entries, and `cu_seqlens_k` {counts[1]}")
    call.require(counts[0] > 1 or queries == keys == 0, "there are rows, but no sequences")
    if len(on_host) == 2:
        check_lengths(call, on_host[0], on_host[1], queries, keys, parts)
    return given[0], given[1]
