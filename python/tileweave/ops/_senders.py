"""Grids whose first blocks send an operand while the others compute.

The kernels move the data themselves, because a separate copy cannot start while a product fills the GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tileweave.language as T

from ..math import cdiv
from ._signals import Team, sender_count
from ._tiles import Form

_BYTES_PER_THREAD = 256  # In flight.
_FLOPS_PER_SENT_BYTE = 200  # What a block could have done with float16, in the time that it takes to send a byte.


class Deal(NamedTuple):
    """Deals tiles to `blocks` blocks, one for each in a turn.

    The first `senders` of them sit out the first `lag` turns.
    """

    blocks: Any
    senders: Any
    lag: Any

    @classmethod
    def of(cls, form: Form, multiprocessors: int, tiles: int, depth: int, sent_bytes: int, persistent: bool) -> "Deal":
        parts = cdiv(sent_bytes, form.tiling.threads * _BYTES_PER_THREAD)
        senders = sender_count(multiprocessors, parts) if parts else 0
        if tiles == 0:
            return cls(min(multiprocessors, parts) + 1, min(multiprocessors, parts), 1)
        if not persistent:
            return cls(senders + tiles, senders, 1)
        tile_flops = form.tiling.rows * form.tiling.columns * depth * form.a.dtype.itemsize
        lag = cdiv(sent_bytes * _FLOPS_PER_SENT_BYTE, max(senders, 1) * tile_flops)
        return cls(senders + min(max(multiprocessors - senders, 1), tiles), senders, min(lag, tiles))

    def first_turn(self, block: Any) -> Any:
        return T.if_then_else(block < self.senders, self.lag, 0)

    def turns_before(self, block: Any, tile: Any) -> Any:
        """The block's first turn whose tile is not before this one."""
        seat, early = self._seat(block), self.lag * (self.blocks - self.senders)
        late = self.lag + T.ceildiv(T.max(tile - early - seat, 0), self.blocks)
        return T.if_then_else(
            (tile >= early) | (block < self.senders), late, T.ceildiv(T.max(tile - seat, 0), self.blocks - self.senders)
        )

    def tile(self, block: Any, turn: Any) -> Any:
        return turn * self.blocks - T.min(turn, self.lag) * self.senders + self._seat(block)

    def _seat(self, block: Any) -> Any:
        return T.if_then_else(block < self.senders, self.blocks + block, block) - self.senders


def flat(matrix: Any) -> Any:
    """A matrix, or each of a stack of them, as one row."""
    *lead, rows, columns = matrix.shape
    return T.reshape(matrix, (*(lead or [1]), T.int64(rows) * columns))


@T.macro
def send_share(
    team: Team,
    source: Any,
    place: Callable[[Any], Any],
    own_place: Callable[[Any], Any] | None,
    count: Any,
    member: Callable[[Any], Any],
    sender: Any,
    senders: Any,
) -> None:
    """One block's share of sending the flat `source` to `count` members. `place` gives the corner for an offset in it.

    With an `own_place` this rank gets a copy too. The SHMEM family needs one to send from.
    """
    length = T.get_thread_extent() * _BYTES_PER_THREAD // source.dtype.bytes
    tile = T.alloc_fragment((length,), source.dtype)
    for part in T.serial(sender, T.int32(T.ceildiv(source.shape[1], length)), senders):
        first = T.int64(part) * length
        T.copy(source[0, first], tile)
        if own_place is not None:
            T.copy(tile, own_place(first))
        for number in T.serial(count):
            if team.stride is None:
                T.copy(tile, place(first), dst_pe=member(number))
            elif own_place is not None:
                team.put(own_place(first), place(first), T.min(source.shape[1] - first, length), member(number))
    team.complete()
