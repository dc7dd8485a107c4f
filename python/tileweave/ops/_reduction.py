"""Sums over ranks. They are taken in a fixed order and rounded once, so every run gives the same bits."""

from collections.abc import Callable
from typing import Any

import torch

import tileweave.language as T

from ..math import cdiv
from ._call import FLOATS, VECTOR_BYTES, Call
from ._compiled import compiled, name_of
from ._lanes import QUICK, SUMMING, Lane, Pace, open_lanes, pace_for, slots_type
from ._signals import AGREED, EPOCH, Flags, State, Team

SUMMABLE = *FLOATS, torch.float64, torch.int32, torch.int64


def sum_type(dtype: Any) -> str:
    return "float32" if dtype in FLOATS else name_of(dtype)


def _tile_length(pace: Pace, dtype: Any) -> int:
    return int(pace.accesses * VECTOR_BYTES // dtype.itemsize)


@T.macro
def _add_up(lane: Lane, step: Any, own: Any, first_member: Any, tile: Any, accumulator: str) -> None:
    """Leaves in `tile` the sum of this step's tiles. This rank's begins at the element `own`."""
    total = T.alloc_fragment(tile.shape, accumulator)
    lane.signal(step, 0, lane.members)
    lane.wait(step, 0, lane.members)
    T.clear(total)
    for turn in T.serial(lane.members):
        member = (first_member + turn) % lane.members
        if member == lane.me:
            T.copy(own(), tile)
        else:
            lane.receive(member, step, tile)
        for i in T.Parallel(*tile.shape):
            total[i] += tile[i].astype(accumulator)
    T.copy(total, tile)


@T.macro
def _scatter(lane: Lane, step: Any, corner: Callable[[Any], Any], tile: Any) -> None:
    """Sends each other member the tile that begins at `corner(member)`."""
    for turn in T.serial(1, lane.members):
        member = (lane.me + turn) % lane.members
        T.copy(corner(member), tile)
        lane.send(tile, member, step)


@T.macro
def _broadcast(lane: Lane, step: Any, tile: Any) -> None:
    for turn in T.serial(1, lane.members):
        lane.send(tile, (lane.me + turn) % lane.members, step)


@compiled()
def _reduce_scatter_kernel(team: Team, dtype: Any, pace: Pace) -> Any:
    lanes, members = T.dynamic("lanes, members")
    n, length, name = T.dynamic("n", "int64"), _tile_length(pace, dtype), name_of(dtype)

    @T.prim_func
    def reduce_scatter(
        state: State,
        flags: Flags,
        slots: slots_type(team, lanes, members, (length,), name),
        x: T.Tensor((members, n), name),
        result: T.Tensor((n,), name),
    ) -> None:
        with T.Kernel(lanes, threads=pace.threads) as index:
            T.annotate_min_blocks_per_sm(pace.blocks_per_sm)
            tile = T.alloc_fragment((length,), name)
            lane = Lane(team, slots, flags, state[EPOCH], index)
            if state[AGREED] != 0:
                for step in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length) - index, lanes))):
                    first = (T.int64(step) * lanes + index) * length
                    _scatter(lane, step, lambda member: x[member, first], tile)
                    _add_up(lane, step, lambda: x[lane.me, first], lane.me + 1, tile, sum_type(dtype))
                    T.copy(tile, result[first])

    return reduce_scatter


@compiled()
def _all_reduce_kernel(team: Team, dtype: Any, pace: Pace, shots: int) -> Any:
    lanes, members = T.dynamic("lanes, members")
    n, length, name = T.dynamic("n", "int64"), _tile_length(pace, dtype), name_of(dtype)

    @T.macro
    def in_one_shot(lane: Lane, x: Any, result: Any, tile: Any) -> None:
        """Every rank gets every other's tile, and adds them all."""
        for step in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length) - lane.index, lanes))):
            first = (T.int64(step) * lanes + lane.index) * length
            T.copy(x[first], tile)
            _broadcast(lane, step, tile)
            _add_up(lane, step, lambda: x[first], 0, tile, sum_type(dtype))
            T.copy(tile, result[first])

    @T.macro
    def in_two_shots(lane: Lane, x: Any, result: Any, tile: Any) -> None:
        """Of a row of tiles, each rank adds up one, and sends the others the sum."""
        for trip in T.serial(T.int32(T.ceildiv(T.ceildiv(n, length * members) - lane.index, lanes))):
            first = (T.int64(trip) * lanes + lane.index) * members * length
            _scatter(lane, 2 * trip, lambda member: x[first + member * length], tile)
            _add_up(lane, 2 * trip, lambda: x[first + lane.me * length], 0, tile, sum_type(dtype))
            _broadcast(lane, 2 * trip + 1, tile)
            lane.signal(2 * trip + 1, 0, members)
            T.copy(tile, result[first + lane.me * length])
            lane.wait(2 * trip + 1, 0, members)
            for turn in T.serial(1, members):
                member = (lane.me + turn) % members
                lane.receive(member, 2 * trip + 1, tile)
                T.copy(tile, result[first + member * length])

    @T.prim_func
    def all_reduce(
        state: State,
        flags: Flags,
        slots: slots_type(team, lanes, members, (length,), name),
        x: T.Tensor((n,), name),
        result: T.Tensor((n,), name),
    ) -> None:
        with T.Kernel(lanes, threads=pace.threads) as index:
            T.annotate_min_blocks_per_sm(pace.blocks_per_sm)
            tile = T.alloc_fragment((length,), name)
            scheme = in_one_shot if shots == 1 else in_two_shots
            if state[AGREED] != 0:
                scheme(Lane(team, slots, flags, state[EPOCH], index), x, result, tile)

    return all_reduce


def _run(call: Call, kernel: Any, pace: Pace, elements_per_tile: int, x: Any, result: Any) -> None:
    workspace = call.workspace
    lanes = min(cdiv(result.numel(), elements_per_tile), workspace.multiprocessors * pace.blocks_per_sm)
    tile = (_tile_length(pace, x.dtype),)
    arena, slots = open_lanes(call, workspace.everyone, call.world.size, lanes, tile, x.dtype)
    call.launch(kernel, workspace.state, arena.flags, slots, x, result.view(-1), arena=arena)


def sum_segments(call: Call, x: Any, result: Any) -> None:
    """`result` on rank r is the sum of all ranks' segment r of `x`, from rank r + 1 round to rank r."""
    if result.numel() > 0:
        pace = pace_for(call, result.nbytes, SUMMING)
        kernel = _reduce_scatter_kernel(call.workspace.everyone, x.dtype, pace)
        _run(call, kernel, pace, _tile_length(pace, x.dtype), x.view(call.world.size, -1), result)


def sum_everywhere(call: Call, x: Any, result: Any) -> None:
    """`result` is the sum of all ranks' `x`, in rank order. One shot has one wait, and two shots move less."""
    if result.numel() > 0:
        ranks = call.world.size
        shots = 1 if pace_for(call, x.nbytes, SUMMING) == QUICK else 2
        tiles = 1 if shots == 1 else ranks
        pace = pace_for(call, x.nbytes // tiles, SUMMING)
        kernel = _all_reduce_kernel(call.workspace.everyone, x.dtype, pace, shots)
        _run(call, kernel, pace, tiles * _tile_length(pace, x.dtype), x.view(-1), result)
