"""The two matrix products of tensor parallelism. Shards are an axis of their own, so no tile spans two."""

import math
from typing import Any

import torch

import tileweave.language as T

from .._torch._autograd import without_backward
from ..distributed import World
from ..math import cdiv
from ._call import FLOATS, Call
from ._collectives import gather
from ._compiled import compiled, name_of
from ._reduction import sum_segments
from ._signals import AGREED, EPOCH, NODE, Flags, State, arrive, sender_count
from ._tiles import Product, Tiling, gemm_tiling

_SENT_ROW_BYTES = 1024  # Of the tiles that a sending block has in flight.
_PEERS_PER_LOAD = 3  # Beside a GEMM, a block loads much more slowly than it stores.
_SUMMED_AT_ONCE = 2048


def _sent_tile(dtype: Any, tiling: Tiling) -> tuple[int, int]:
    return tiling.threads // 4, _SENT_ROW_BYTES // dtype.itemsize


@compiled()
def _all_gather_matmul_kernel(dtype: Any, tiling: Tiling) -> Any:
    ranks, rows, N, K = T.dynamic("ranks, rows, N, K")
    name, (height, width) = name_of(dtype), _sent_tile(dtype, tiling)

    @T.macro
    def send_shard(a: Any, shards: Any, flags: Any, epoch: Any, sender: Any, senders: Any) -> None:
        """Rank r - 1 is the first to need this shard and rank r + 1 the last, so they get it in that order."""
        tile, across, me = T.alloc_fragment((height, width), name), T.ceildiv(K, width), NODE.me()
        for nearest in T.serial(1, ranks, _PEERS_PER_LOAD):
            beyond = T.min(nearest + _PEERS_PER_LOAD, ranks)
            for part in T.serial(sender, T.ceildiv(rows, height) * across, senders):
                row, column = part // across * height, part % across * width
                T.copy(a[row, column], tile)
                for back in T.serial(nearest, beyond):
                    T.copy(tile, shards[me, row, column], dst_pe=(me + ranks - back) % ranks)
            if T.get_thread_binding() == 0:
                for back in T.serial(nearest, beyond):
                    arrive(flags, me, epoch, (me + ranks - back) % ranks)

    @T.prim_func
    def all_gather_matmul(
        state: State,
        flags: Flags,
        shards: T.Tensor((ranks, rows, K), name),
        a: T.Tensor((rows, K), name),
        b: T.Tensor((K, N), name),
        c: T.Tensor((ranks, T.dynamic("all_rows"), N), name),
        top: T.int32,  # Where this piece of the shards begins in `c`.
        blocks: T.int32,
        senders: T.int32,  # The first blocks send.
        own_workers: T.int32,  # The next multiply this rank's own shard.
        other_workers: T.int32,  # The last multiply the others. In a persistent grid, they are all the blocks.
    ) -> None:
        with T.Kernel(blocks, threads=tiling.threads) as block:
            product, me, epoch = Product(tiling, name), NODE.me(), state[EPOCH]
            tiles = T.ceildiv(rows, tiling.rows) * T.ceildiv(N, tiling.columns)
            T.assume(me >= 0 and top >= 0)  # TMA stores need to know.

            if state[AGREED] != 0:
                if block < senders:
                    send_shard(a, shards, flags, epoch, block, senders)
                elif block < senders + own_workers:
                    for tile in T.serial(block - senders, tiles, own_workers):
                        row, column = product.locate(tile, rows, N)
                        acc = product.compute(lambda k: a[row, k], lambda k: b[k, column], K)
                        T.copy(acc, c[me, top + row, column])
                if block >= blocks - other_workers:
                    for tile in T.serial(tiles + block - (blocks - other_workers), ranks * tiles, other_workers):
                        shard = (me + tile // tiles) % ranks
                        row, column = product.locate(tile % tiles, rows, N)
                        T.assume(shard >= 0)
                        if tile % tiles < other_workers and T.get_thread_binding() == 0:  # Its first of this shard.
                            T.wait_ge(flags[shard], epoch + senders)
                        acc = product.compute(lambda k: shards[shard, row, k], lambda k: b[k, column], K)
                        T.copy(acc, c[shard, top + row, column])

    return all_gather_matmul


@without_backward
def all_gather_matmul(world: World, a: torch.Tensor, b: torch.Tensor, *, persistent: bool = False) -> torch.Tensor:
    """`all_gather(world, a) @ b`, for `a` [M / R, K] and `b` [K, N]. A tile starts as soon as its shard is here.

    With `persistent`, a block for each multiprocessor loops over the tiles.
    """
    with Call(world, "all_gather_matmul", a=a, b=b) as call:
        a, b = operands(call, a, b)
        (rows, K), N = a.shape, b.shape[1]
        if min(rows, N, K) == 0:
            return a.new_zeros(world.size * rows, N)
        if world.nodes > 1:
            return _local_matmul(call, gather(call, a).flatten(0, 1), b)

        multiprocessors = call.workspace.multiprocessors
        tiling = gemm_tiling(rows, N, a.dtype, multiprocessors, world.size)
        kernel, c = _all_gather_matmul_kernel(a.dtype, tiling), a.new_empty(world.size, rows, N)
        piece = call.piece(rows, world.size * K * a.element_size(), "row of each shard", multiple=tiling.rows)
        for top in range(0, rows, piece):
            a_piece = a[top : top + piece]
            parts = math.prod(map(cdiv, a_piece.shape, _sent_tile(a.dtype, tiling)))
            senders = 0 if world.size == 1 else sender_count(multiprocessors, parts)
            tiles = cdiv(len(a_piece), tiling.rows) * cdiv(N, tiling.columns)
            if persistent:
                blocks = max(multiprocessors, senders + 1)
                grid = blocks, senders, blocks - senders, blocks
            else:
                grid = senders + world.size * tiles, senders, tiles, (world.size - 1) * tiles
            arena = call.barrier(world.size * a_piece.nbytes)
            shards = arena.view((world.size, *a_piece.shape), a.dtype)
            call.launch(kernel, call.workspace.state, arena.flags, shards, a_piece, b, c, top, *grid, arena=arena)
        return c.flatten(0, 1)


@compiled()
def _matmul_scatter_kernel(dtype: Any, tiling: Tiling) -> Any:
    ranks, rows, N, K = T.dynamic("ranks, rows, N, K")
    name = name_of(dtype)

    @T.prim_func
    def matmul_scatter(
        a: T.StridedTensor((ranks, rows, K), (T.dynamic("pitch", "int64"), K, 1), name),
        b: T.Tensor((K, N), name),
        slots: T.Tensor((ranks, rows, N), name),  # One for each sender.
    ) -> None:
        row_tiles = T.ceildiv(rows, tiling.rows)
        with T.Kernel(T.ceildiv(N, tiling.columns), ranks * row_tiles, threads=tiling.threads) as (bx, by):
            T.use_swizzle(16)
            me = NODE.me()
            owner = (me + 1 + by // row_tiles) % ranks  # At any moment, the ranks all send to different ranks.
            row, column = by % row_tiles * tiling.rows, bx * tiling.columns
            T.assume(me >= 0 and row >= 0)
            acc = Product(tiling, name).compute(lambda k: a[owner, row, k], lambda k: b[k, column], K)
            T.copy(acc, slots[me, row, column], dst_pe=owner)

    return matmul_scatter


@compiled()
def _add_slots_kernel(dtype: Any) -> Any:
    ranks, n = T.dynamic("ranks"), T.dynamic("n", "int64")

    @T.prim_func
    def add_slots(slots: T.Tensor((ranks, n), name_of(dtype)), me: T.int32, c: T.Tensor((n,), name_of(dtype))) -> None:
        with T.Kernel(T.ceildiv(n, _SUMMED_AT_ONCE), threads=128) as block:
            total, first = T.alloc_fragment((_SUMMED_AT_ONCE,), "float32"), T.int64(block) * _SUMMED_AT_ONCE
            T.clear(total)
            for turn in T.serial(ranks):
                sender = (me + 1 + turn) % ranks
                for i in T.Parallel(_SUMMED_AT_ONCE):
                    total[i] += slots[sender, first + i]
            T.copy(total, c[first])

    return add_slots


@without_backward
def matmul_reduce_scatter(world: World, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`reduce_scatter(world, a @ b)`, for `a` [M, K] and `b` [K, N]. Each finished tile goes straight to its rank."""
    with Call(world, "matmul_reduce_scatter", a=a, b=b) as call:
        a, b = operands(call, a, b)
        rows, (K, N) = call.share(len(a), "rows of `a`"), b.shape
        if min(rows, N, K) == 0:
            return a.new_zeros(rows, N)
        c = a.new_empty(rows, N)
        if world.nodes > 1:
            sum_segments(call, _local_matmul(call, a, b), c)
            return c

        tiling = gemm_tiling(rows, N, a.dtype, call.workspace.multiprocessors, world.size)
        scatter, add_slots = _matmul_scatter_kernel(a.dtype, tiling), _add_slots_kernel(a.dtype)
        piece = call.piece(rows, world.size * N * a.element_size(), "row of each shard", multiple=tiling.rows)
        for a_piece, c_piece in zip(a.view(world.size, rows, K).split(piece, dim=1), c.split(piece), strict=True):
            arena = call.barrier(world.size * c_piece.nbytes)
            slots = arena.view((world.size, *c_piece.shape), a.dtype)
            call.launch(scatter, a_piece, b, slots, arena=arena)
            call.barrier()  # Now every slot is full.
            call.launch(add_slots, slots.flatten(1), world.rank, c_piece.flatten())
        return c


@compiled(out_idx=[-1])
def _matmul_kernel(dtype: Any, tiling: Tiling) -> Any:
    M, N, K = T.dynamic("M, N, K")
    name = name_of(dtype)

    @T.prim_func
    def matmul(a: T.Tensor((M, K), name), b: T.Tensor((K, N), name), c: T.Tensor((M, N), name)) -> None:
        with T.Kernel(T.ceildiv(N, tiling.columns), T.ceildiv(M, tiling.rows), threads=tiling.threads) as (bx, by):
            row, column = by * tiling.rows, bx * tiling.columns
            T.copy(Product(tiling, name).compute(lambda k: a[row, k], lambda k: b[k, column], K), c[row, column])

    return matmul


def _local_matmul(call: Call, a: Any, b: Any) -> Any:
    """Between nodes a kernel cannot store tiles remotely, so there the product and the collective take turns."""
    tiling = gemm_tiling(len(a), b.shape[1], a.dtype, call.workspace.multiprocessors)
    return call.launch(_matmul_kernel(a.dtype, tiling), a, b)


def operands(call: Call, a: Any, b: Any, transposed: bool = False) -> tuple[Any, Any]:
    a = call.tensor("a", a, "M, K", FLOATS)
    b = call.tensor("b", b, "N, K" if transposed else "K, N", [a.dtype])
    depth = b.shape[1 if transposed else 0]
    call.require(a.shape[1] == depth, f"K is {a.shape[1]} in `a` {tuple(a.shape)}, but {depth} in `b` {tuple(b.shape)}")
    return a, b
