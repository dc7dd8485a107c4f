"""The meeting of all ranks that comes before every kernel that communicates.

A rank that arrives has finished its earlier kernels, so afterwards the whole workspace is free, whichever operator
used it last. The ranks also swap cards that describe their calls. If those disagree, all ranks see it, and their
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

# The words of a card. Digests must be equal, and balances must add up to zero. The rest is for error messages.
DIGEST, BALANCE, OFFER, NUMBER_COUNT, NUMBERS, TEXT, CARD_WORDS = 0, 1, 2, 3, 4, 32, 80
NO_OFFER = -1  # An offer counts from the rank's heap, and is aligned.
_TEXT_BYTES = (CARD_WORDS - TEXT) * 8
_THREADS = 64


def digest(text: str) -> int:
    """48 bits, so that sums of many cannot overflow."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest(), "little")


def write_card(terms: str, remark: str, balance: int) -> tuple[int, ...]:
    text = (terms + remark).encode(errors="replace")
    if len(text) > _TEXT_BYTES:
        text = text[: _TEXT_BYTES - 3] + b"..."
    words = struct.unpack(f"{CARD_WORDS - TEXT}q", text.ljust(_TEXT_BYTES, b"\0"))
    return digest(terms), balance, *[0] * (TEXT - OFFER), *words


def read_card(card: Sequence[int]) -> str:
    text = struct.pack(f"{CARD_WORDS - TEXT}q", *card[TEXT:]).rstrip(b"\0").decode(errors="replace")
    numbers = [str(number) for number in card[NUMBERS:TEXT][: card[NUMBER_COUNT]]]
    return " ".join([text, *numbers, *["..."] * (card[NUMBER_COUNT] > len(numbers))])


@compiled()
def meeting_kernel(team: Team) -> Any:
    ranks = T.dynamic("ranks")

    @T.prim_func
    def meet(
        state: State,
        card: T.Tensor((CARD_WORDS,), "int64"),
        # A rank can be one meeting ahead of another, so meetings take turns with two boards.
        boards: T.Tensor((2, ranks, CARD_WORDS), "int64"),
        arrived: T.Tensor((ranks,), "int64"),
        # In host memory: whether there is a dispute to report, and then its cards.
        report: T.Tensor((ranks + 1, CARD_WORDS), "int64"),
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
                for word in T.serial(thread, CARD_WORDS, _THREADS):
                    boards[turn, me, word] = offer if word == OFFER else card[word]
                T.sync_threads()
                for peer in T.serial(ranks):
                    if peer != me:
                        team.put(boards[turn, me, 0], boards[turn, me, 0], CARD_WORDS, peer)
                T.sync_threads()
                for peer in T.serial(thread, ranks, _THREADS):
                    team.set(arrived[me], epoch, peer)
                for peer in T.serial(thread, ranks, _THREADS):
                    team.wait(arrived[peer], epoch)
                    theirs = boards[turn, peer, OFFER]
                    offered[peer] = 0 if theirs == NO_OFFER else heaps[peer] + theirs
                T.sync_threads()

                if thread == 0:
                    agreed = _cards_agree(boards, turn)
                    state[EPOCH], state[AGREED] = epoch, T.int64(agreed)
                    if reports and not agreed:
                        _report(boards, turn, report)

    return meet


@T.macro
def _cards_agree(boards: Any, turn: Any) -> Any:
    differences, balance = T.alloc_var("int64"), T.alloc_var("int64")
    for rank in T.serial(boards.shape[1]):
        differences |= boards[turn, rank, DIGEST] ^ boards[turn, 0, DIGEST]
        balance += boards[turn, rank, BALANCE]
    return differences == 0 and balance == 0


@T.macro
def _report(boards: Any, turn: Any, report: Any) -> None:
    is_taken = T.alloc_var("int64")
    T.ld(report[0, 0], is_taken, scope="sys", sem="acquire")
    if is_taken == 0:
        for rank, word in T.grid(boards.shape[1], CARD_WORDS):
            report[rank + 1, word] = boards[turn, rank, word]
        T.st(report[0, 0], 1, scope="sys", sem="release")
