"""Pure data movement: every rank sends a message to every other. Each block serves one channel of one pair of ranks.

Kernels move units of 16, 4, 2 or 1 bytes, whatever the type of the data, and learn the sizes from a table. A pair of
ranks that can read each other's sources does so, and any other goes through slots.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import tileweave.language as T

from .._base._arrays import elements_spanned
from ..math import cdiv
from ._call import Call
from ._channels import BULK_COPY, BlockConfig, Channel, config_for, open_channels, slots_type
from ._compiled import compiled, name_of
from ._signals import AGREED, EPOCH, Flags, State, Team

_MOST_UNITS = 2**31 - 2**26  # Kernels count a message's units in 32 bits, and a channel may look past the end.
UNGUARDED = {"tl.disable_safe_memory_legalize": True}  # Every access is under a test of its own.


class Unit(NamedTuple):
    word: Any
    width: int

    @classmethod
    def dividing(cls, *byte_counts: int) -> "Unit":
        common = math.gcd(*byte_counts)
        units = cls(torch.int32, 4), cls(torch.int32, 1), cls(torch.int16, 1), cls(torch.int8, 1)
        return next(unit for unit in units if common % unit.bytes == 0)

    @property
    def bytes(self) -> int:
        return int(self.word.itemsize * self.width)

    def view(self, tensor: Any) -> Any:
        """All units from a tensor's first element to its last."""
        span = elements_spanned(tensor.shape, tensor.stride())
        if span == 0:
            return tensor.new_empty((0, self.width), dtype=self.word)
        return tensor.as_strided((span,), (1,)).view(torch.uint8).view(self.word).view(-1, self.width)

    def tensor_type(self, length: str) -> Any:
        return T.Tensor((T.dynamic(length, "int64"), self.width), name_of(self.word))


class Message(NamedTuple):
    """Inside a kernel: `count` units of `tensor`, of which unit i is at `place(i)`."""

    tensor: Any
    count: Any
    place: Callable[[Any], Any]

    @T.macro
    def read(self, first: Any, tile: Any) -> None:
        for i, j in T.Parallel(*tile.shape):
            if first + i < self.count:
                tile[i, j] = self.tensor[self.place(first + i), j]

    @T.macro
    def write(self, tile: Any, first: Any) -> None:
        for i, j in T.Parallel(*tile.shape):
            if first + i < self.count:
                self.tensor[self.place(first + i), j] = tile[i, j]


@T.macro
def _job(block: Any, me: Any, members: Any, channels: Any) -> tuple[Any, Any]:
    """A block's partner and channel. Those that wait for another rank need the most in flight, so they start first."""
    others = members - 1
    is_own = block >= others * channels
    partner = me if is_own else (me + 1 + block % T.max(others, 1)) % members
    return partner, block - others * channels if is_own else block // T.max(others, 1)


def _channel_count(call: Call, config: BlockConfig, members: int) -> int:
    return call.workspace.multiprocessors * config.blocks_per_sm // max(members - 1, 1)


def reads_in_place(offered: Any, partner: Any, me: Any) -> Any:
    return (partner == me) | ((offered[partner] != 0) & (offered[me] != 0))


@T.macro
def fetch(channel: Channel, theirs: Message, incoming: Message) -> None:
    """This channel's share of a message that can be read where it is."""
    channels, _, _, units, width = channel.slots.shape
    tile = T.alloc_fragment((units, width), channel.slots.dtype)
    for first in T.serial(channel.index * units, incoming.count, channels * units):
        theirs.read(first, tile)
        incoming.write(tile, first)


@T.macro
def swap(channel: Channel, partner: Any, outgoing: Message, incoming: Message) -> None:
    """This channel's share of the two messages between this rank and `partner`, through their slots."""
    channels, _, _, units, width = channel.slots.shape
    leaving = T.alloc_fragment((units, width), channel.slots.dtype)
    arriving = T.alloc_fragment((units, width), channel.slots.dtype)
    start, stride = channel.index * units, channels * units

    T.clear(leaving)
    outgoing.read(start, leaving)
    for step in T.serial(T.ceildiv(T.max(outgoing.count, incoming.count) - start, stride)):
        first = start + step * stride
        channel.send(leaving, partner, step)
        channel.signal(step, partner, 1)
        outgoing.read(first + stride, leaving)  # These loads run while the signals travel.
        channel.wait(step, partner, 1)
        channel.receive(partner, step, arriving)
        incoming.write(arriving, first)


@compiled(pass_configs=UNGUARDED)
def _strided_kernel(team: Team, unit: Unit, config: BlockConfig, axes: int) -> Any:
    channels, members = T.dynamic("channels, members")

    @T.prim_func
    def exchange(
        state: State,
        flags: Flags,
        slots: slots_type(team, channels, members, (config.accesses, unit.width), name_of(unit.word)),
        layout: T.Tensor((3, 1 + axes), "int64"),  # Extents, then the strides of each side. Axis 0 is the partner.
        offered: T.Tensor((T.dynamic("ranks"),), "int64"),
        source: unit.tensor_type("source_units"),
        result: unit.tensor_type("result_units"),
    ) -> None:
        with T.Kernel(members * channels, threads=config.threads) as block:
            T.annotate_min_blocks_per_sm(config.blocks_per_sm)
            partner, index = _job(block, team.me(), members, channels)
            extents = [_named(T.uint32(layout[0, axis])) for axis in range(1, 1 + axes)]
            count = T.int32(math.prod(extents))
            channel = Channel(team, slots, flags, state[EPOCH], index)
            incoming = Message(result, count, _strided(layout, 2, partner, extents))
            if state[AGREED] != 0:
                if reads_in_place(offered, partner, channel.me):
                    # The partner's source is this one's, some way off.
                    distance = (offered[partner] - offered[channel.me]) // unit.bytes
                    fetch(channel, Message(source, count, _strided(layout, 1, channel.me, extents, distance)), incoming)
                    channel.signal(0, partner, 1)  # Neither rank goes on while the other still reads its source.
                    channel.wait(0, partner, 1)
                else:
                    swap(channel, partner, Message(source, count, _strided(layout, 1, partner, extents)), incoming)

    return exchange


@T.macro
def _named(value: Any) -> Any:
    """The value as it is now, so that a loop does not load it again."""
    return value


def _strided(layout: Any, side: int, member: Any, extents: Sequence[Any], origin: Any = 0) -> Callable[[Any], Any]:
    start = _named(origin + member * layout[side, 0])
    strides = [_named(layout[side, axis]) for axis in range(1, len(extents))] + [1]

    def place(unit: Any) -> Any:
        offset, rest = start, T.uint32(unit)
        for extent, stride in zip(extents[:0:-1], strides[:0:-1], strict=True):
            offset, rest = offset + T.int64(rest % extent) * stride, rest // extent
        return offset + T.int64(rest) * strides[0]

    return place


@compiled(pass_configs=UNGUARDED)
def _rows_kernel(team: Team, unit: Unit, config: BlockConfig, picks: bool, leaves_offered: bool) -> Any:
    channels, members, picked = T.dynamic("channels, members, picked")

    @T.prim_func
    def exchange_rows(
        state: State,
        flags: Flags,
        slots: slots_type(team, channels, members, (config.accesses, unit.width), name_of(unit.word)),
        offsets: T.Tensor((2, members + 1), "int64"),  # Of each partner's rows: those that go, and those that come.
        row_units: T.uint32,
        rows: T.Tensor((members, picked), "int32"),
        origins: T.Tensor((T.dynamic("arriving"),), "int32"),
        offered: T.Tensor((T.dynamic("ranks"),), "int64"),
        source: unit.tensor_type("source_units"),
        result: unit.tensor_type("result_units"),
    ) -> None:
        with T.Kernel(members * channels, threads=config.threads) as block:
            T.annotate_min_blocks_per_sm(config.blocks_per_sm)
            partner, index = _job(block, team.me(), members, channels)
            sent, received = offsets[0, partner] * row_units, offsets[1, partner] * row_units
            going = T.int32(offsets[0, partner + 1] * row_units - sent)
            coming = T.int32(offsets[1, partner + 1] * row_units - received)
            place = _picked(lambda row: rows[partner, row], row_units) if picks else lambda i: sent + i
            outgoing, incoming = Message(source, going, place), Message(result, coming, lambda i: received + i)
            channel = Channel(team, slots, flags, state[EPOCH], index)
            is_readable = (picks or leaves_offered) and reads_in_place(offered, partner, channel.me)
            if state[AGREED] != 0 and not (leaves_offered and is_readable):
                if picks and is_readable and partner != channel.me:
                    distance, first = (
                        (offered[partner] - offered[channel.me]) // unit.bytes,
                        T.int32(offsets[1, partner]),
                    )
                    theirs = _picked(lambda row: origins[first + row], row_units)
                    fetch(channel, Message(source, coming, lambda i: distance + theirs(i)), incoming)
                    channel.signal(0, partner, 1)  # Neither rank goes on while the other still reads its source.
                    channel.wait(0, partner, 1)
                elif partner == channel.me:
                    fetch(channel, outgoing, incoming)
                else:
                    swap(channel, partner, outgoing, incoming)

    return exchange_rows


def _picked(row_at: Callable[[Any], Any], row_units: Any) -> Callable[[Any], Any]:
    return lambda i: T.int64(row_at(T.int32(T.uint32(i) // row_units))) * row_units + T.uint32(i) % row_units


@functools.lru_cache(1024)
def _layout_in_units(
    shape: tuple[int, ...], source: tuple[int, ...], result: tuple[int, ...], itemsize: int
) -> tuple[Unit, int, tuple[int, ...]]:
    """The unit, the units in a message, and the kernel's table. Axes that follow on in both tensors become one."""
    axes = [(itemsize, 1, 1)]
    for extent, *strides in reversed(list(zip(shape, source, result, strict=True))[1:]):
        inner, *inner_strides = axes[0]
        if [stride * itemsize for stride in strides] == [inner * stride for stride in inner_strides]:
            axes[0] = (inner * extent, *axes[0][1:])
        elif extent != 1:
            axes.insert(0, (extent, strides[0] * itemsize, strides[1] * itemsize))
    *outer, (run, _, _) = [(shape[0], source[0] * itemsize, result[0] * itemsize), *axes]
    unit = Unit.dividing(run, *(stride for _, *strides in outer for stride in strides))
    table = [(extent, a // unit.bytes, b // unit.bytes) for extent, a, b in outer] + [(run // unit.bytes, 1, 1)]
    return unit, math.prod(axis[0] for axis in table[1:]), tuple(itertools.chain(*zip(*table, strict=True)))


def _check_length(call: Call, units: int, unit: Unit) -> None:
    most = _MOST_UNITS * unit.bytes
    call.require(units <= _MOST_UNITS, f"one rank can send another {most} such bytes, not {units * unit.bytes}")


def exchange(call: Call, source: Any, result: Any, team: Team | None = None) -> None:
    """Copies `source[p]` of member r to `result[r]` of member p. Both are views of one shape, with any strides."""
    if source.numel() == 0:
        return
    team, members = call.workspace.everyone if team is None else team, source.shape[0]
    unit, units, layout = _layout_in_units(source.shape, source.stride(), result.stride(), source.element_size())
    _check_length(call, units, unit)
    config = config_for(call, members * units * unit.bytes, BULK_COPY)
    kernel = _strided_kernel(team, unit, config, len(layout) // 3 - 1)
    table = call.workspace.constant(layout).view(3, -1)
    channels = min(cdiv(units, config.accesses), _channel_count(call, config, members))
    arena, slots = open_channels(call, team, members, channels, (config.accesses, unit.width), unit.word, source)
    arguments = table, call.workspace.offered, unit.view(source), unit.view(result)
    call.launch(kernel, call.workspace.state, arena.flags, slots, *arguments, arena=arena)


class Picks(NamedTuple):
    """`rows[p]` names the rows that go to rank p.

    `origins`, if known, has the number that each arriving row had there.
    """

    rows: Any
    origins: Any = None


def exchange_rows(
    call: Call,
    source: Any,
    going: Sequence[int],
    coming: Sequence[int],
    picks: Picks | None = None,
    leaves_offered: bool = False,
) -> Any:
    """Sends `going[p]` rows to rank p, and returns the `coming[p]` rows of each in rank order.

    They are consecutive rows of `source`, or else the `picks`. With `leaves_offered` it leaves out the rows that this
    rank can read in place.
    """
    result = source.new_empty((sum(coming), *source.shape[1:]))
    row_bytes = math.prod(source.shape[1:]) * source.element_size()
    if row_bytes == 0:
        return result
    team, members, unit = call.workspace.everyone, call.world.size, Unit.dividing(row_bytes)
    _check_length(call, max(*going, *coming) * row_bytes // unit.bytes, unit)
    kernel = _rows_kernel(team, unit, BULK_COPY, picks is not None, leaves_offered)
    offsets = call.workspace.constant((0, *itertools.accumulate(going), 0, *itertools.accumulate(coming))).view(2, -1)
    # A rank knows only its own messages, so the channels cannot depend on their lengths.
    channels = _channel_count(call, BULK_COPY, members)
    rows, origins = picks or (None, None)
    offer = source if leaves_offered or origins is not None else None
    arena, slots = open_channels(call, team, members, channels, (BULK_COPY.accesses, unit.width), unit.word, offer)
    origins = rows[0, :0] if origins is None and rows is not None else origins
    arguments = (
        offsets,
        row_bytes // unit.bytes,
        rows,
        origins,
        call.workspace.offered,
        unit.view(source),
        unit.view(result),
    )
    call.launch(kernel, call.workspace.state, arena.flags, slots, *arguments, arena=arena)
    return result
