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
# The rest is for error messages, and travels only if there is an error.
DIGEST, BALANCE, OFFER, NUMBER_COUNT, NUMBERS, TEXT, DESCRIPTOR_WORDS = 0, 1, 2, 3, 4, 32, 80
_HEADER_WORDS = 3

# A rank has a mailbox for each rank: a descriptor, a flag for that, and two headers. Barriers alternate between the
# headers, since a rank can be one barrier ahead of another. The sign of a header's words flips each time they are
# written, so they need no flag.
_FLAG, _HEADERS = DESCRIPTOR_WORDS, DESCRIPTOR_WORDS + 1
MAILBOX_WORDS = _HEADERS + 2 * _HEADER_WORDS
_PAYLOAD = 2**62 - 1

# An offer is the number of a region that all ranks have mapped, and an offset in it. Region 0 starts at address 0.
NO_OFFER, REGION_SHIFT, REGIONS = 0, 52, 1024
_TEXT_BYTES = (DESCRIPTOR_WORDS - TEXT) * 8
_WARP = 32

Descriptor = T.Tensor((DESCRIPTOR_WORDS,), "int64")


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


def mailbox_types(ranks: Any) -> tuple[Any, Any]:
    """The mailboxes, and a report in host memory: whether there is a mismatch, and then its descriptors."""
    return T.Tensor((ranks, MAILBOX_WORDS), "int64"), T.Tensor((ranks + 1, DESCRIPTOR_WORDS), "int64")


@compiled()
def barrier_kernel(team: Team) -> Any:
    ranks = T.dynamic("ranks")
    Mailboxes, Report = mailbox_types(ranks)

    @T.prim_func
    def barrier(
        state: State,
        descriptor: Descriptor,
        mailboxes: Mailboxes,
        report: Report,
        regions: T.Tensor((REGIONS, ranks), "int64"),  # Where each rank's are mapped here.
        offered: T.Tensor((ranks,), "int64"),  # The address here of each rank's offer, or 0.
        offer: T.int64,
        opens_call: T.bool,
        reports: T.bool,
    ) -> None:
        @T.macro
        def note_offer(peer: Any, theirs: Any) -> None:
            offered[peer] = regions[T.int32(theirs >> REGION_SHIFT), peer] + theirs % (1 << REGION_SHIFT)

        with T.Kernel(1, threads=_WARP):
            epoch = state[EPOCH] + EPOCH_STEP
            if opens_call or state[AGREED] != 0:
                agreed = meet(team, epoch, descriptor, mailboxes, offer, note_offer)
                if not agreed:
                    tell_mismatch(team, epoch, descriptor, mailboxes, report, reports)
                T.sync_warp()
                if T.get_thread_binding() == 0:
                    state[EPOCH], state[AGREED] = epoch, T.int64(agreed)

    return barrier


@T.macro
def meet(team: Team, epoch: Any, descriptor: Any, mailboxes: Any, offer: Any = NO_OFFER, note_offer: Any = None) -> Any:
    """The block's first warp exchanges headers with all ranks, and learns whether they agree.

    Only a barrier that takes offers orders other accesses.
    """
    lane, words, orders = T.get_thread_binding(), mailboxes.shape[0] * _HEADER_WORDS, note_offer is not None
    number = epoch // EPOCH_STEP
    header, is_negative = _HEADERS + T.int32(number % 2) * _HEADER_WORDS, (number + 1) // 2 % 2 == 1
    for i in T.serial(lane, words, _WARP):
        word = i % _HEADER_WORDS
        payload = (T.int64(offer) if word == OFFER else descriptor[word]) & _PAYLOAD
        signed = ~payload if is_negative else payload
        team.set(mailboxes[team.me(), header + word], signed, i // _HEADER_WORDS, publishes=orders)

    own_digest = descriptor[DIGEST] & _PAYLOAD
    differs: Any = T.alloc_var("int32")
    balance: Any = T.alloc_var("uint64")
    theirs: Any = T.alloc_var("int64")
    for i in T.serial(lane, words, _WARP):
        peer, word = i // _HEADER_WORDS, i % _HEADER_WORDS
        if is_negative:
            theirs = ~team.wait(mailboxes[peer, header + word], 0, acquires=orders, is_less=True)
        else:
            theirs = team.wait(mailboxes[peer, header + word], 0, acquires=orders)
        if word == DIGEST:
            differs |= T.int32(theirs != own_digest)
        elif word == BALANCE:
            balance += T.uint64(theirs)
        elif orders:
            note_offer(peer, theirs)
    any_differs, total = T.warp_reduce_bitor(differs), T.warp_reduce_sum(balance)
    return any_differs == 0 and total & _PAYLOAD == 0


@T.macro
def tell_mismatch(team: Team, epoch: Any, descriptor: Any, mailboxes: Any, report: Any, reports: Any) -> None:
    """The first warp collects all ranks' descriptors for the host, unless that has yet to read earlier ones."""
    lane, ranks = T.get_thread_binding(), mailboxes.shape[0]
    for peer in T.serial(lane, ranks, _WARP):
        for word in T.serial(DESCRIPTOR_WORDS):
            team.set(mailboxes[team.me(), word], descriptor[word], peer, publishes=False)
        team.set(mailboxes[team.me(), _FLAG], epoch, peer)
    if lane == 0:
        value = T.alloc_var("int64")
        for peer in T.serial(ranks):
            team.wait(mailboxes[peer, _FLAG], epoch)
        T.ld(report[0, 0], value, scope="sys", sem="acquire")
        if reports and value == 0:
            for peer, word in T.grid(ranks, DESCRIPTOR_WORDS):
                T.ld(mailboxes[peer, word], value, scope="sys", sem="relaxed")
                report[peer + 1, word] = value
            T.st(report[0, 0], 1, scope="sys", sem="release")
