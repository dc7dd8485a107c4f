"""Sums over ranks. They are taken in a fixed order and rounded once, so every run gives the same bits."""

from collections.abc import Callable
from typing import Any

import torch

import tileweave.language as T

from ..math import cdiv
from ._call import FLOATS, VECTOR_BYTES, Call
from ._channels import BULK_SUM, LOW_LATENCY, BlockConfig, Channel, config_for, open_channels, slots_type
from ._compiled import compiled, name_of
from ._signals import AGREED, EPOCH, Flags, State, Team

SUMMABLE = *FLOATS, torch.float64, torch.int32, torch.int64


def sum_type(dtype: Any) -> str:
    return "float32" if dtype in FLOATS else name_of(dtype)


def _tile_length(config: BlockConfig, dtype: Any) -> int:
    return int(config.accesses * VECTOR_BYTES // dtype.itemsize)


@T.macro
def _add_up(channel: Channel, step: Any, own: Any, first_member: Any, tile: Any, accumulator: str) -> None:
    """Leaves in `tile` the sum of this step's tiles. This rank's begins at the element `own`."""
    total = T.alloc_fragment(tile.shape, accumulator)
    channel.signal(step, 0, channel.members)
    channel.wait(step, 0, channel.members)
    T.clear(total)
    for turn in T.serial(channel.members):
        member = (first_member + turn) % channel.members
        if member == channel.me:
            T.copy(own(), tile)
        else:
            channel.receive(member, step, tile)
        for i in T.Parallel(*tile.shape):
            total[i] += tile[i].astype(accumulator)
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
def _reduce_scatter_kernel(team: Team, dtype: Any, config: BlockConfig) -> Any:
    channels, members = T.dynamic("channels, members")
    n, length, name = T.dynamic("n", "int64"), _tile_length(config, dtype), name_of(dtype)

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
                    _add_up(channel, step, lambda: x[channel.me, first], channel.me + 1, tile, sum_type(dtype))
                    T.copy(tile, result[first])

    return reduce_scatter


@compiled()
def _all_reduce_kernel(team: Team, dtype: Any, config: BlockConfig, shots: int) -> Any:
    channels, members = T.dynamic("channels, members")
    n, length, name = T.dynamic("n", "int64"), _tile_length(config, dtype), name_of(dtype)

    @T.macro
    def in_one_shot(channel: Channel, x: Any, result: Any, tile: Any) -> None:
        """Every rank gets every other's tile, and adds them all."""
        for step in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length) - channel.index, channels))):
            first = (T.int64(step) * channels + channel.index) * length
            T.copy(x[first], tile)
            _broadcast(channel, step, tile)
            _add_up(channel, step, lambda: x[first], 0, tile, sum_type(dtype))
            T.copy(tile, result[first])

    @T.macro
    def in_two_shots(channel: Channel, x: Any, result: Any, tile: Any) -> None:
        """Of a row of tiles, each rank adds up one, and sends the others the sum."""
        for iteration in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length * members) - channel.index, channels))):
            first = (T.int64(iteration) * channels + channel.index) * members * length
            _scatter(channel, 2 * iteration, lambda member: x[first + member * length], tile)
            _add_up(channel, 2 * iteration, lambda: x[first + channel.me * length], 0, tile, sum_type(dtype))
            _broadcast(channel, 2 * iteration + 1, tile)
            channel.signal(2 * iteration + 1, 0, members)
            T.copy(tile, result[first + channel.me * length])
            channel.wait(2 * iteration + 1, 0, members)
            for turn in T.serial(1, members):
                member = (channel.me + turn) % members
                channel.receive(member, 2 * iteration + 1, tile)
                T.copy(tile, result[first + member * length])

    @T.prim_func
    def all_reduce(
        state: State,
        flags: Flags,
        slots: slots_type(team, channels, members, (length,), name),
        x: T.Tensor((n,), name),
        result: T.Tensor((n,), name),
    ) -> None:
        with T.Kernel(channels, threads=config.threads) as index:
            T.annotate_min_blocks_per_sm(config.blocks_per_sm)
            tile = T.alloc_fragment((length,), name)
            scheme = in_one_shot if shots == 1 else in_two_shots
            if state[AGREED] != 0:
                scheme(Channel(team, slots, flags, state[EPOCH], index), x, result, tile)

    return all_reduce


def _run(call: Call, kernel: Any, config: BlockConfig, elements_per_tile: int, x: Any, result: Any) -> None:
    workspace = call.workspace
    channels = min(cdiv(result.numel(), elements_per_tile), workspace.multiprocessors * config.blocks_per_sm)
    tile = (_tile_length(config, x.dtype),)
    arena, slots = open_channels(call, workspace.everyone, call.world.size, channels, tile, x.dtype)
    call.launch(kernel, workspace.state, arena.flags, slots, x, result.view(-1), arena=arena)


def sum_segments(call: Call, x: Any, result: Any) -> None:
    """`result` on rank r is the sum of all ranks' segment r of `x`, from rank r + 1 round to rank r."""
    if result.numel() > 0:
        config = config_for(call, result.nbytes, BULK_SUM)
        kernel = _reduce_scatter_kernel(call.workspace.everyone, x.dtype, config)
        _run(call, kernel, config, _tile_length(config, x.dtype), x.view(call.world.size, -1), result)


def sum_everywhere(call: Call, x: Any, result: Any) -> None:
    """`result` is the sum of all ranks' `x`, in rank order. One shot has one wait, and two shots move less."""
    if result.numel() > 0:
        ranks = call.world.size
        shots = 1 if config_for(call, x.nbytes, BULK_SUM) == LOW_LATENCY else 2
        tiles = 1 if shots == 1 else ranks
        config = config_for(call, x.nbytes // tiles, BULK_SUM)
        kernel = _all_reduce_kernel(call.workspace.everyone, x.dtype, config, shots)
        _run(call, kernel, config, tiles * _tile_length(config, x.dtype), x.view(-1), result)
