"""How the operators' kernels name other ranks, and tell them that data has arrived.

No flag is ever cleared. Each kernel gets an epoch that exceeds every value left in any flag, and counts up from it.
"""

from typing import Any, NamedTuple

import tileweave.language as T

EPOCH_STEP = 1 << 22  # How far one kernel may count.
FLAGS = 4096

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

    def set(self, flag: Any, value: Any, member: Any) -> None:
        """One thread publishes what its block wrote before the last barrier."""
        if self.stride is None:
            T.st(flag, value, scope="sys", sem="release", dst_pe=member)
        else:
            T.fence()
            T.signal_op(T.address_of(flag), value, T.Amo.SIGNAL_SET, self.pe(member))

    def wait(self, flag: Any, value: Any) -> None:
        if self.stride is None:
            T.wait_ge(flag, value)
        else:
            T.signal_wait_until(T.address_of(flag), T.CmpType.GE, value)


NODE, JOB = Team(), Team(stride=1)


@T.macro
def arrive(flags: Any, index: Any, epoch: Any, peer: Any) -> None:
    """One thread publishes its block's writes, as one of n. The peer waits for `epoch + n`."""
    T.atomic_max(flags[index], epoch, dst_pe=peer)
    T.atomic_add(flags[index], 1, memory_order="release", dst_pe=peer)


def sender_count(multiprocessors: int, parts: int) -> int:
    """How many blocks at the head of a grid send, while the rest compute."""
    return max(min(multiprocessors // 8, parts), 1)
