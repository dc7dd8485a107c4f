"""How the operators' kernels name other ranks, and tell them that data has arrived.

No flag is ever cleared. Each kernel gets an epoch that exceeds every value left in any flag, and counts up from it.
"""

import math
from typing import Any, NamedTuple

import tileweave.language as T

EPOCH_STEP = 1 << 22  # How far one kernel may count.
FLAGS = 4096
COUNTERS = FLAGS // 2  # In a kernel with senders, the flags from here on count them.

# The words of a rank's state, which only barriers write.
EPOCH, AGREED = 0, 1
State = T.Tensor((2,), "int64")
Flags = T.Tensor((FLAGS,), "int64")


class Team(NamedTuple):
    """The ranks that one kernel talks to, which it numbers from 0.

    Without a stride they are those of this node, whose memory is mapped here. With one they are every `stride`th rank
    of the job, and the SHMEM family reaches them.
    """

    stride: int | None = None

    def me(self) -> Any:
        return T.int32(T.get_rank()) if self.stride is None else T.get_pe() // self.stride

    def pe(self, member: Any) -> Any:
        return member if self.stride is None else T.get_pe() % self.stride + member * self.stride

    def put(self, source: Any, place: Any, count: Any, member: Any) -> None:
        """The block copies `count` elements, from the element `source` on, to `place` on that member."""
        if self.stride is None:
            T.put_block(T.address_of(source), T.address_of(place), count, member)
        else:
            T.putmem_block(T.address_of(place), T.address_of(source), count * source.dtype.bytes, self.pe(member))

    def send(self, tile: Any, place: Any, member: Any, outbox: Any, count: Any = None) -> None:
        """The block copies a tile to the corner `place` on that member, where its first `count` elements are in a row.

        The SHMEM family sends from memory and not from registers, so for it the tile passes through the corner
        `outbox`.
        """
        if self.stride is None:
            T.copy(tile, place, dst_pe=member)
        else:
            T.copy(tile, outbox)
            self.put(outbox, place, math.prod(tile.shape) if count is None else count, member)

    def complete(self) -> None:
        """Waits until the block's puts have arrived. Stores need no such wait."""
        if self.stride is not None:
            T.quiet()

    def set(self, flag: Any, value: Any, member: Any, publishes: bool = True) -> None:
        """One thread stores a word, and publishes what its block wrote before the last barrier."""
        if self.stride is None:
            T.st(flag, value, scope="sys", sem="release" if publishes else "relaxed", dst_pe=member)
        else:
            T.fence()
            T.signal_op(T.address_of(flag), value, T.Amo.SIGNAL_SET, self.pe(member))

    def wait(self, flag: Any, value: Any, acquires: bool = True, is_less: bool = False) -> Any:
        """Until the flag is at least `value`, or else less. Gives what it saw."""
        if self.stride is None:
            wait = T.wait_lt if is_less else T.wait_ge
            return wait(flag, value, semantics="acquire" if acquires else "volatile")
        return T.int64(T.signal_wait_until(T.address_of(flag), T.CmpType.LT if is_less else T.CmpType.GE, value))


NODE, JOB = Team(), Team(stride=1)


@T.macro
def is_last_of(senders: Any, counter: Any, epoch: Any) -> Any:
    """One thread counts its block in. The last may then signal for all, with a store, which any link carries."""
    T.atomic_max(counter(), epoch)
    return T.atomic_add(counter(), 1, memory_order="acq_rel", return_prev=True) == epoch + senders - 1


def sender_count(multiprocessors: int, parts: int) -> int:
    """How many blocks at the head of a grid send, while the rest compute."""
    return max(min(multiprocessors // 8, parts), 1)
