"""Attention over sequences that are spread over the ranks, and its backward pass."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from operator import index
from typing import Any, NamedTuple

import torch

from ..distributed import World
from ..math import cdiv
from ._attention_kernels import attention_kernel, key_gradient_kernel, packing_kernel
from ._attention_tiles import attention_tiling, backward_tiling
from ._call import FLOATS, Call, dense
from ._collectives import gather, on_host
from ._compiled import name_of
from ._operator import Saved, operator
from ._reduction import sum_segments
from ._sequences import KEY_TILE_WORDS, TILE_WORDS, check_lengths, indexing_kernel, length_check_kernel, tile_count
from ._signals import COUNTERS, sender_count
from ._summation import Summation
from ._tiles import Tiling
from ._workspace import Arena, MismatchError

_LARGEST_DIM = 256
_SCHEMA = "Tensor, Tensor, Tensor, Tensor, Tensor, bool, bool, float?"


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
    cu_q, cu_k = (cu if isinstance(cu, torch.Tensor) else on_host(cu) for cu in (cu_seqlens_q, cu_seqlens_k))
    return _sequence_parallel_attention(world, q, k, v, cu_q, cu_k, bool(causal), bool(zigzag), scale)[0]


class _Problem(NamedTuple):
    call: Call
    q: Any
    k: Any
    v: Any
    cu_q: Any
    cu_k: Any
    causal: bool
    parts: int  # The chunks that a rank has of each sequence.
    scale: float

    @property
    def chunks(self) -> int:
        return (len(self.cu_q) - 1) * self.parts

    @property
    def group(self) -> int:
        return int(self.q.shape[1] // self.k.shape[1])

    @property
    def is_empty(self) -> bool:
        return bool(self.q.numel() == 0 or self.k.numel() == 0)


@contextlib.contextmanager
def _posed(
    name: str,
    world: World,
    q: Any,
    k: Any,
    v: Any,
    cu_q: Any,
    cu_k: Any,
    causal: bool,
    zigzag: bool,
    scale: float | None,
) -> Iterator[_Problem]:
    with Call(world, name, q=q, k=k, v=v, causal=causal, zigzag=zigzag) as call:
        q, k, v = _checked(call, q, k, v)
        scale = 1 / math.sqrt(q.shape[2]) if scale is None else float(scale)
        call.require(0 < scale < math.inf, f"the scale must be positive, but is {scale}")
        parts = 2 if zigzag else 1
        cu_q, cu_k = _offsets(call, cu_q, cu_k, len(q), len(k), parts)
        descriptor = call.descriptor(" with the local query and global key lengths").clone()
        call.launch(length_check_kernel(), cu_q, cu_k, len(q), len(k), parts, world.size, descriptor)
        call.set_descriptor(descriptor)
        try:
            yield _Problem(call, q, k, v, cu_q, cu_k, causal, parts, scale)
        except MismatchError:
            check_lengths(call, cu_q.tolist(), cu_k.tolist(), len(q), len(k), parts)  # It gives a better message.
            raise


class _Heads(NamedTuple):
    """Some of the key heads, with room for all ranks' keys and values, and for their gradients."""

    first: int
    arena: Arena | None
    gathered: Any
    slots: Any


class _Pass:
    """A forward or backward pass, which takes as many key heads at a time as fit the workspace."""

    def __init__(self, problem: _Problem, tiling: Tiling, is_backward: bool) -> None:
        self._problem, self._tiling, self._is_backward = problem, tiling, is_backward
        q, k, world = problem.q, problem.k, problem.call.world
        self.gathers = world.nodes == 1  # Between nodes a kernel cannot store rows remotely, so the gather comes first.
        key_places = tile_count(len(k), problem.chunks, tiling) if is_backward else 0
        self.tiles = q.new_zeros((tile_count(len(q), problem.chunks, tiling), TILE_WORDS), dtype=torch.int32)
        self.key_tiles = q.new_zeros((key_places, KEY_TILE_WORDS), dtype=torch.int32)
        self._places = q.new_zeros((1 if self.gathers else world.size, len(k)), dtype=torch.int32)

    def pieces(self) -> Iterator[_Heads]:
        call, k, v, ranks = self._problem.call, self._problem.k, self._problem.v, self._problem.call.world.size
        keys, kv_heads, dim = k.shape
        padded, senders = ranks * keys + (len(self._problem.cu_k) - 1) * self._tiling.columns, ranks * self._is_backward
        if not self.gathers:
            shards, gathered = gather(call, torch.stack([k, v], dim=2)), k.new_empty(kv_heads, 2, padded, dim)
            self._fill_tables(gathered)
            gathered[:, :, self._places.flatten()] = shards.flatten(0, 1).permute(1, 2, 0, 3)
            yield _Heads(0, None, gathered, k.new_empty(senders, keys, kv_heads, 2, dim))
            return
        head_bytes = 2 * (padded + senders * keys) * dim * k.element_size()
        piece = call.piece(min(kv_heads, COUNTERS // ranks), head_bytes, "head of gathered keys and values")
        for first in range(0, kv_heads, piece):
            count = min(piece, kv_heads - first)
            arena, gathered, slots = call.reserve(
                ((piece, 2, padded, dim), k.dtype), ((senders, keys, count, 2, dim), k.dtype)
            )
            if first == 0:
                self._fill_tables(gathered)
            yield _Heads(first, arena, gathered[:count], slots)

    def attend(self, heads: _Heads, out: Any, d_out: Any, stats: Any) -> None:
        call, q, k, v, _, _, causal, _, scale = self._problem
        kernel = attention_kernel(name_of(q.dtype), q.shape[2], self._tiling, causal, self.gathers, self._is_backward)
        senders = (
            sender_count(call.workspace.multiprocessors, cdiv(len(k), self._tiling.columns)) if self.gathers else 0
        )
        flags, places = (None, None) if heads.arena is None else (heads.arena.flags, self._places[0])
        arguments = q, k, v, self.tiles, places, heads.gathered, heads.first, self._problem.group, senders, scale
        call.launch(kernel, call.workspace.state, flags, *arguments, out, d_out, stats, arena=heads.arena)

    def _fill_tables(self, gathered: Any) -> None:
        call, problem = self._problem.call, self._problem
        sizes = call.world.rank, call.world.size, problem.parts, self._tiling.rows, self._tiling.columns
        tables = self.tiles, self.key_tiles, self._places, gathered.flatten(0, 1)
        call.launch(
            indexing_kernel(name_of(gathered.dtype)), call.workspace.state, problem.cu_q, problem.cu_k, *sizes, *tables
        )


@operator(f"{_SCHEMA} -> (Tensor, Tensor)")
def _sequence_parallel_attention(
    world: World, q: Any, k: Any, v: Any, cu_q: Any, cu_k: Any, causal: bool, zigzag: bool, scale: float | None
) -> tuple[Any, Any]:
    """Also gives the binary logarithm of each row's total weight."""
    with _posed("sequence_parallel_attention", world, q, k, v, cu_q, cu_k, causal, zigzag, scale) as problem:
        out, log_totals = _empty_results(world, q)
        if problem.is_empty:
            return out.zero_(), log_totals.zero_()
        forward = _Pass(problem, attention_tiling(len(q) // problem.chunks, q.shape[2], q.dtype), is_backward=False)
        for heads in forward.pieces():
            forward.attend(heads, out, None, log_totals)
        return out, log_totals


@_sequence_parallel_attention.fake
def _empty_results(world: World, q: Any, *_: Any) -> tuple[Any, Any]:
    return q.new_empty(q.shape), q.new_empty(1, q.shape[1], q.shape[0], dtype=torch.float32)


@_sequence_parallel_attention.backward("q", "k", "v", "cu_q", "cu_k", "result", "second_result")
def _(world: World, saved: Saved, gradient: Any, _: Any) -> dict[str, Any]:
    posed = saved.q, saved.k, saved.v, saved.cu_q, saved.cu_k, saved.causal, saved.zigzag, saved.scale
    return dict(
        zip("qkv", _attention_backward(world, *posed, saved.result, saved.second_result, gradient), strict=True)
    )


@operator(f"{_SCHEMA}, Tensor, Tensor, Tensor -> (Tensor, Tensor, Tensor)")
def _attention_backward(
    world: World,
    q: Any,
    k: Any,
    v: Any,
    cu_q: Any,
    cu_k: Any,
    causal: bool,
    zigzag: bool,
    scale: float | None,
    out: Any,
    log_totals: Any,
    d_out: Any,
) -> tuple[Any, Any, Any]:
    with _posed("attention_backward", world, q, k, v, cu_q, cu_k, causal, zigzag, scale) as problem:
        d_q, d_k, d_v = _empty_gradients(world, q, k)
        if problem.is_empty:
            return d_q.zero_(), d_k.zero_(), d_v.zero_()
        call, (_, q_heads, dim), dtype, d_out = problem.call, q.shape, name_of(q.dtype), dense(d_out)
        tiling = backward_tiling(len(q) // problem.chunks, dim, q.dtype)
        backward, stats = _Pass(problem, tiling, is_backward=True), log_totals.repeat(2, 1, 1)
        packed_shape = q_heads, 2, len(backward.tiles) * tiling.rows
        packed = q.new_empty(*packed_shape, dim), stats.new_empty(packed_shape)
        for heads in backward.pieces():
            if heads.first == 0:
                call.launch(
                    packing_kernel(dtype, dim, tiling), backward.tiles, problem.q, dense(out), d_out, stats, *packed
                )
            backward.attend(heads, d_q, d_out, stats)
            tensors = problem.cu_q, problem.cu_k, backward.key_tiles, heads.gathered, *packed, heads.slots
            kernel = key_gradient_kernel(dtype, dim, tiling, causal, backward.gathers)
            call.launch(
                kernel,
                *tensors,
                heads.first,
                problem.group,
                world.rank,
                problem.parts,
                problem.scale,
                arena=heads.arena,
            )
            own = slice(heads.first, heads.first + len(heads.gathered))
            d_k[:, own], d_v[:, own] = _sum_of_slots(call, heads).unbind(2)
        return d_q, d_k, d_v


@_attention_backward.fake
def _empty_gradients(world: World, q: Any, k: Any, *_: Any) -> tuple[Any, Any, Any]:
    return q.new_empty(q.shape), k.new_empty(k.shape), k.new_empty(k.shape)


def _sum_of_slots(call: Call, heads: _Heads) -> Any:
    if heads.arena is not None:
        call.barrier()  # Now every slot is full.
        return heads.slots.sum(0)
    total = torch.empty_like(heads.slots[0])
    sum_segments(call, Summation(total.dtype), heads.slots, total)
    return total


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
    given, known = [], []
    for name, offsets in (("cu_seqlens_q", cu_q), ("cu_seqlens_k", cu_k)):
        if offsets.device == call.world.device:
            given.append(call.tensor(name, offsets, "sequences + 1", (torch.int32, torch.int64)).long())
        else:
            known.append(tuple(map(index, offsets.tolist())))
            given.append(call.workspace.constant(known[-1]))
    counts = len(given[0]), len(given[1])
    call.require(counts[0] == counts[1] > 0, f"`cu_seqlens_q` has {counts[0]} entries, and `cu_seqlens_k` {counts[1]}")
    call.require(counts[0] > 1 or queries == keys == 0, "there are rows, but no sequences")
    if len(known) == 2:
        check_lengths(call, known[0], known[1], queries, keys, parts)
    return given[0], given[1]
