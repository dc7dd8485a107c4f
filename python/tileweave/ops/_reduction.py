"""Reductions over ranks. Sums are taken in a fixed order and rounded once, so every run gives the same bits."""

from collections.abc import Callable
from typing import Any

import tileweave.language as T

from ..math import cdiv
from ._call import VECTOR_BYTES, Call
from ._channels import BULK_SUM, LOW_LATENCY, BlockConfig, Channel, config_for, open_channels, slots_type
from ._compiled import compiled, name_of
from ._one_hop import THREADS, WORD_BYTES, one_hop_kernel
from ._signals import AGREED, EPOCH, Flags, State, Team
from ._summation import Results, Summation


def _tile_length(config: BlockConfig, summation: Summation) -> int:
    return summation.norm_width or int(config.accesses * VECTOR_BYTES // summation.dtype.itemsize)


@T.macro
def _add_up(summation: Summation, channel: Channel, step: Any, own: Any, first_member: Any, tile: Any) -> None:
    """Leaves in `tile` the sum of this step's tiles. This rank's begins at the element `own`."""
    channel.signal(step, 0, channel.members)
    channel.wait(step, 0, channel.members)
    total = summation.start(*tile.shape)
    for turn in T.serial(channel.members):
        member = (first_member + turn) % channel.members
        if member == channel.me:
            T.copy(own(), tile)
        else:
            channel.receive(member, step, tile)
        for i in T.Parallel(*tile.shape):
            total[i] = summation.combined(total[i], tile[i])
    T.copy(total, tile)


@T.macro
def _scatter(channel: Channel, step: Any, corner: Callable[[Any], Any], tile: Any) -> None:
    """Sends each other member the tile that begins at `corner(member)`."""
    for turn in T.serial(1, channel.members):
        member = (channel.me + turn) % channel.members
        T.copy(corner(member), tile)
        channel.send(tile, member, step)


@T.macro
def _broadcast(channel: Channel, step: Any, tile: Any) -> None:
    for turn in T.serial(1, channel.members):
        channel.send(tile, (channel.me + turn) % channel.members, step)


@compiled()
def _reduce_scatter_kernel(team: Team, summation: Summation, config: BlockConfig) -> Any:
    channels, members = T.dynamic("channels, members")
    n, length, name = T.dynamic("n", "int64"), _tile_length(config, summation), name_of(summation.dtype)

    @T.prim_func
    def reduce_scatter(
        state: State,
        flags: Flags,
        slots: slots_type(team, channels, members, (length,), name),
        x: T.Tensor((members, n), name),
        result: T.Tensor((n,), name),
    ) -> None:
        with T.Kernel(channels, threads=config.threads) as index:
            T.annotate_min_blocks_per_sm(config.blocks_per_sm)
            tile = T.alloc_fragment((length,), name)
            channel = Channel(team, slots, flags, state[EPOCH], index)
            if state[AGREED] != 0:
                for step in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length) - index, channels))):
                    first = (T.int64(step) * channels + index) * length
                    _scatter(channel, step, lambda member: x[member, first], tile)
                    _add_up(summation, channel, step, lambda: x[channel.me, first], channel.me + 1, tile)
                    T.copy(tile, result[first])

    return reduce_scatter


@compiled()
def _all_reduce_kernel(team: Team, summation: Summation, config: BlockConfig, shots: int) -> Any:
    channels, members = T.dynamic("channels, members")
    n, length, name = T.dynamic("n", "int64"), _tile_length(config, summation), name_of(summation.dtype)

    @T.macro
    def in_one_shot(channel: Channel, x: Any, results: Results, tile: Any) -> None:
        """Every rank gets every other's tile, and adds them all."""
        for step in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length) - channel.index, channels))):
            first = (T.int64(step) * channels + channel.index) * length
            T.copy(x[first], tile)
            _broadcast(channel, step, tile)
            _add_up(summation, channel, step, lambda: x[first], 0, tile)
            results.finish(tile, first)

    @T.macro
    def in_two_shots(channel: Channel, x: Any, results: Results, tile: Any) -> None:
        """Of a row of tiles, each rank adds up one, and sends the others the sum."""
        for iteration in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length * members) - channel.index, channels))):
            first = (T.int64(iteration) * channels + channel.index) * members * length
            _scatter(channel, 2 * iteration, lambda member: x[first + member * length], tile)
            _add_up(summation, channel, 2 * iteration, lambda: x[first + channel.me * length], 0, tile)
            _broadcast(channel, 2 * iteration + 1, tile)
            channel.signal(2 * iteration + 1, 0, members)
            results.finish(tile, first + channel.me * length)
            channel.wait(2 * iteration + 1, 0, members)
            for turn in T.serial(1, members):
                member = (channel.me + turn) % members
                channel.receive(member, 2 * iteration + 1, tile)
                results.finish(tile, first + member * length)

    @T.prim_func
    def all_reduce(
        state: State,
        flags: Flags,
        slots: slots_type(team, channels, members, (length,), name),
        x: T.Tensor((n,), name),
        result: T.Tensor((n,), name),
        vector: summation.vector_type(T.dynamic("columns")),
        residual: T.Tensor((n,), name),
        stream: T.Tensor((n,), name),
        eps: T.float32,
    ) -> None:
        with T.Kernel(channels, threads=config.threads) as index:
            T.annotate_min_blocks_per_sm(config.blocks_per_sm)
            tile = T.alloc_fragment((length,), name)
            scheme = in_one_shot if shots == 1 else in_two_shots
            if state[AGREED] != 0:
                results = Results(summation, result, vector, residual, stream, eps)
                scheme(Channel(team, slots, flags, state[EPOCH], index), x, results, tile)

    return all_reduce


def _run(call: Call, kernel: Any, summation: Summation, config: BlockConfig, steps: int, *arguments: Any) -> None:
    workspace, tile = call.workspace, (_tile_length(config, summation),)
    channels = min(steps, workspace.multiprocessors * config.blocks_per_sm)
    arena, slots = open_channels(call, workspace.everyone, call.world.size, channels, tile, summation.dtype)
    call.launch(kernel, workspace.state, arena.flags, slots, *arguments, arena=arena)


def sum_segments(call: Call, summation: Summation, x: Any, result: Any) -> None:
    """`result` on rank r is the reduction of all ranks' segment r of `x`, from rank r + 1 round to rank r."""
    if result.numel() > 0:
        config = config_for(call, result.nbytes, BULK_SUM)
        kernel = _reduce_scatter_kernel(call.workspace.everyone, summation, config)
        steps = cdiv(result.numel(), _tile_length(config, summation))
        _run(call, kernel, summation, config, steps, x.view(call.world.size, -1), result.view(-1))


def is_one_hop(call: Call, dtype: Any, row_bytes: int, nbytes: int) -> bool:
    inbox = call.workspace.inbox
    fits_words = dtype.itemsize <= WORD_BYTES and row_bytes % WORD_BYTES == 0
    return inbox is not None and fits_words and nbytes <= inbox.shape[2] * WORD_BYTES


def sum_everywhere(
    call: Call,
    summation: Summation,
    x: Any,
    vector: Any = None,
    residual: Any = None,
    stream: Any = None,
    eps: float = 0,
) -> Any:
    """The reduction of all ranks' `x`, in rank order. One shot has one wait, and two shots move less."""
    result, row_bytes = x.new_empty(x.shape), summation.norm_width * x.element_size()
    if x.numel() == 0:
        return result
    flat = [None if tensor is None else tensor.view(-1) for tensor in (x, result, vector, residual, stream)]
    if is_one_hop(call, x.dtype, row_bytes or x.nbytes, x.nbytes):
        kernel = one_hop_kernel(summation, row_bytes // WORD_BYTES or THREADS)
        call.launch_with_barrier(kernel, call.workspace.inbox, *flat, eps)
        return result
    shots = 1 if config_for(call, x.nbytes, BULK_SUM) == LOW_LATENCY else 2
    tiles = 1 if shots == 1 else call.world.size
    config = BULK_SUM if row_bytes else config_for(call, x.nbytes // tiles, BULK_SUM)
    kernel = _all_reduce_kernel(call.workspace.everyone, summation, config, shots)
    _run(call, kernel, summation, config, cdiv(x.numel(), tiles * _tile_length(config, summation)), *flat, eps)
    return result
