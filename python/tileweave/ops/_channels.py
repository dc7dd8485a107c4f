"""Streams a message of any length through a little symmetric memory.

A message is cut into tiles, which are spread over channels, as in NCCL. In each step, a channel's block stores a tile
into a slot on another rank, signals, waits for that rank's signal, and reads its own slot. Steps alternate between two
slots. That needs no further flag: a rank signals step s only after it has read step s - 1, whose slot step s + 1
refills.

A block waits only for blocks of its own channel, and blocks start in order, so the grid need not be resident at once.
"""

import math
from typing import Any, NamedTuple

import tileweave.language as T

from ._call import VECTOR_BYTES, Call
from ._signals import FLAGS, Team

_OUTBOX = 2


class BlockConfig(NamedTuple):
    """A block's threads, the accesses that each has in flight, and the blocks for each multiprocessor."""

    threads: int
    depth: int
    blocks_per_sm: int

    @property
    def accesses(self) -> int:
        return self.threads * self.depth


LOW_LATENCY, BULK_COPY, BULK_SUM = BlockConfig(128, 1, 4), BlockConfig(256, 4, 4), BlockConfig(256, 4, 3)


def config_for(call: Call, message_bytes: int, bulk: BlockConfig) -> BlockConfig:
    """Small tiles spread a short message over more multiprocessors."""
    one_step = call.workspace.multiprocessors * LOW_LATENCY.blocks_per_sm * LOW_LATENCY.accesses * VECTOR_BYTES
    return LOW_LATENCY if message_bytes <= 2 * one_step else bulk


def _slot_count(team: Team) -> int:
    return 2 if team.stride is None else _OUTBOX + 1


def slots_type(team: Team, channels: Any, members: Any, tile: tuple[int, ...], dtype: str) -> Any:
    return T.Tensor((channels, members, _slot_count(team), *tile), dtype)


def open_channels(
    call: Call, team: Team, members: int, wanted: int, tile: tuple[int, ...], dtype: Any, source: Any = None
) -> tuple[Any, ...]:
    """Runs the barrier, and returns the slots of as many of the `wanted` channels as there is room for."""
    channel_bytes = members * _slot_count(team) * math.prod(tile) * dtype.itemsize
    channels = call.piece(max(min(wanted, FLAGS // members), 1), channel_bytes, "channel", team)
    return call.reserve(((channels, members, _slot_count(team), *tile), dtype), team=team, source=source)


class Channel:
    """One block's end of a channel, inside a kernel."""

    def __init__(self, team: Team, slots: Any, flags: Any, epoch: Any, index: Any) -> None:
        self.team, self.slots, self.flags, self.epoch, self.index = team, slots, flags, epoch, index
        self.me, self.members = team.me(), slots.shape[1]

    def _slot(self, member: Any, number: Any) -> Any:
        return self.slots[(self.index, member, number, *[0] * (len(self.slots.shape) - 3))]

    def send(self, tile: Any, member: Any, step: Any) -> None:
        outbox = None if self.team.stride is None else self._slot(member, _OUTBOX)
        self.team.send(tile, self._slot(self.me, step % 2), member, outbox)

    @T.macro
    def signal(self, step: Any, first: Any, count: Any) -> None:
        """Tells `count` members, from `first` on, that this step's tiles are in their slots."""
        T.sync_threads()
        for member in T.serial(first + T.get_thread_binding(), first + count, T.get_thread_extent()):
            if member != self.me:
                self.team.set(self.flags[self.index * self.members + self.me], self.epoch + step + 1, member)

    @T.macro
    def wait(self, step: Any, first: Any, count: Any) -> None:
        for member in T.serial(first + T.get_thread_binding(), first + count, T.get_thread_extent()):
            if member != self.me:
                self.team.wait(self.flags[self.index * self.members + member], self.epoch + step + 1)
        T.sync_threads()

    @T.macro
    def receive(self, member: Any, step: Any, tile: Any) -> None:
        T.copy(self._slot(member, step % 2), tile)
