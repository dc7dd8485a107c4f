"""The barrier of all ranks that comes before every kernel that communicates.

A rank that arrives has finished its earlier kernels, so afterwards the whole workspace is free, whichever operator
used it last. The ranks also exchange descriptors of their calls. If those disagree, all ranks see it, and their
kernels do nothing instead of waiting for data that will not come.

A rank may also offer the address of a tensor that the others can read in place.
"""

import hashlib
import struct
from collections.abc import Sequence
from typing import Any

import tileweave.language as T

from ._compiled import compiled
from ._signals import AGREED, EPOCH, EPOCH_STEP, State, Team

# The words of a descriptor. The ranks' digests must be equal, and their balances must add up to zero.
# The rest is for error messages.
DIGEST, BALANCE, OFFER, NUMBER_COUNT, NUMBERS, TEXT, DESCRIPTOR_WORDS = 0, 1, 2, 3, 4, 32, 80
NO_OFFER = -1  # An offer counts from the rank's heap, and is aligned.
_TEXT_BYTES = (DESCRIPTOR_WORDS - TEXT) * 8
_THREADS = 64


def digest(text: str) -> int:
    """48 bits, so that sums of many cannot overflow."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest(), "little")


def encode_descriptor(terms: str, remark: str, balance: int) -> tuple[int, ...]:
    text = (terms + remark).encode(errors="replace")
    if len(text) > _TEXT_BYTES:
        text = text[: _TEXT_BYTES - 3] + b"..."
    words = struct.unpack(f"{DESCRIPTOR_WORDS - TEXT}q", text.ljust(_TEXT_BYTES, b"\0"))
    return digest(terms), balance, *[0] * (TEXT - OFFER), *words


def decode_descriptor(descriptor: Sequence[int]) -> str:
    text = struct.pack(f"{DESCRIPTOR_WORDS - TEXT}q", *descriptor[TEXT:]).rstrip(b"\0").decode(errors="replace")
    numbers = [str(number) for number in descriptor[NUMBERS:TEXT][: descriptor[NUMBER_COUNT]]]
    return " ".join([text, *numbers, *["..."] * (descriptor[NUMBER_COUNT] > len(numbers))])


@compiled()
def barrier_kernel(team: Team) -> Any:
    ranks = T.dynamic("ranks")

    @T.prim_func
    def barrier(
        state: State,
        descriptor: T.Tensor((DESCRIPTOR_WORDS,), "int64"),
        # A rank can be one barrier ahead of another, so barriers alternate between two sets of mailboxes.
        mailboxes: T.Tensor((2, ranks, DESCRIPTOR_WORDS), "int64"),
        arrived: T.Tensor((ranks,), "int64"),
        # In host memory: whether there is a mismatch to report, and then its descriptors.
        report: T.Tensor((ranks + 1, DESCRIPTOR_WORDS), "int64"),
        heaps: T.Tensor((ranks,), "int64"),  # Where each rank's is mapped here.
        offered: T.Tensor((ranks,), "int64"),  # The address here of each rank's offer, or 0.
        offer: T.int64,
        opens_call: T.bool,
        reports: T.bool,
    ) -> None:
        with T.Kernel(1, threads=_THREADS):
            thread, me = T.get_thread_binding(), team.me()
            epoch = state[EPOCH] + EPOCH_STEP
            turn = T.int32(epoch // EPOCH_STEP % 2)
            if opens_call or state[AGREED] != 0:
                for word in T.serial(thread, DESCRIPTOR_WORDS, _THREADS):
                    mailboxes[turn, me, word] = offer if word == OFFER else descriptor[word]
                T.sync_threads()
                for peer in T.serial(ranks):
                    if peer != me:
                        team.put(mailboxes[turn, me, 0], mailboxes[turn, me, 0], DESCRIPTOR_WORDS, peer)
                T.sync_threads()
                for peer in T.serial(thread, ranks, _THREADS):
                    team.set(arrived[me], epoch, peer)
                for peer in T.serial(thread, ranks, _THREADS):
                    team.wait(arrived[peer], epoch)
                    theirs = mailboxes[turn, peer, OFFER]
                    offered[peer] = 0 if theirs == NO_OFFER else heaps[peer] + theirs
                T.sync_threads()

                if thread == 0:
                    agreed = _descriptors_agree(mailboxes, turn)
                    state[EPOCH], state[AGREED] = epoch, T.int64(agreed)
                    if reports and not agreed:
                        _report(mailboxes, turn, report)

    return barrier


@T.macro
def _descriptors_agree(mailboxes: Any, turn: Any) -> Any:
    differences, balance = T.alloc_var("int64"), T.alloc_var("int64")
    for rank in T.serial(mailboxes.shape[1]):
        differences |= mailboxes[turn, rank, DIGEST] ^ mailboxes[turn, 0, DIGEST]
        balance += mailboxes[turn, rank, BALANCE]
    return differences == 0 and balance == 0


@T.macro
def _report(mailboxes: Any, turn: Any, report: Any) -> None:
    is_pending = T.alloc_var("int64")
    T.ld(report[0, 0], is_pending, scope="sys", sem="acquire")
    if is_pending == 0:
        for rank, word in T.grid(mailboxes.shape[1], DESCRIPTOR_WORDS):
            report[rank + 1, word] = mailboxes[turn, rank, word]
        T.st(report[0, 0], 1, scope="sys", sem="release")
