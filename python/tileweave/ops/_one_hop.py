"""An all-reduce of a short message in one kernel, whose ranks wait for each other once.

Each 32 bits of data travel in one 64-bit store with a tag that names the call, so they need neither a fence nor a flag.
Calls alternate between two inboxes, and a word is cleared once it has been read, so that no old tag can come round
again. The first block holds the call's barrier meanwhile.
"""

from typing import Any

import tileweave.language as T

from ._barrier import Descriptor, mailbox_types, meet, tell_mismatch
from ._compiled import compiled, name_of
from ._signals import AGREED, EPOCH, EPOCH_STEP, NODE, State
from ._summation import Results, Summation

WORD_BYTES = 4
THREADS = 512
_WARP = 32


@T.macro
def _next_epoch(state: Any, blocks: Any, block: Any) -> Any:
    """The blocks' shares add up to one step. So each learns the old epoch, and the last leaves the new one."""
    seen = T.alloc_shared((1,), "int64")
    if T.get_thread_binding() == 0:
        seen[0] = T.atomic_add(state[EPOCH], T.int64(EPOCH_STEP - blocks + 1 if block == 0 else 1), return_prev=True)
    return (seen[0] // EPOCH_STEP + 1) * EPOCH_STEP


@compiled()
def one_hop_kernel(summation: Summation, tile_words: int) -> Any:
    ranks, room, n, columns = T.dynamic("ranks, room, n, columns")
    name, per_word = name_of(summation.dtype), WORD_BYTES // summation.dtype.itemsize
    bits, length = 32 // per_word, tile_words * per_word
    Mailboxes, Report = mailbox_types(ranks)

    @T.macro
    def send(tile: Any, inbox: Any, turn: Any, first: Any, tag: Any) -> None:
        for i in T.Parallel(tile_words):
            parts = [T.int64(T.reinterpret(tile[i * per_word + j], f"uint{bits}")) << j * bits for j in range(per_word)]
            word = tag << 32 | sum(parts)
            if first + i < n // per_word:
                for ahead in T.serial(1, ranks):
                    peer = (NODE.me() + ahead) % ranks
                    T.st(inbox[turn, NODE.me(), first + i], word, scope="sys", sem="relaxed", dst_pe=peer)

    @T.macro
    def receive(tile: Any, inbox: Any, turn: Any, member: Any, first: Any, tag: Any) -> None:
        words = T.alloc_fragment((tile_words,), "int64")
        for i in T.Parallel(tile_words):
            words[i] = tag << 32
            if first + i < n // per_word:
                T.ld(inbox[turn, member, first + i], words[i], scope="sys", sem="relaxed")
        for i in T.Parallel(tile_words):
            while words[i] >> 32 != tag:
                words[i] = T.wait_ne(inbox[turn, member, first + i], words[i], semantics="volatile")
            if first + i < n // per_word:
                T.st(inbox[turn, member, first + i], 0, scope="sys", sem="relaxed")
            for j in T.unroll(per_word):
                tile[i * per_word + j] = T.reinterpret((words[i] >> j * bits).astype(f"uint{bits}"), name)

    @T.prim_func
    def all_reduce(
        state: State,
        descriptor: Descriptor,
        mailboxes: Mailboxes,
        report: Report,
        inbox: T.Tensor((2, ranks, room), "int64"),
        x: T.Tensor((n,), name),
        result: T.Tensor((n,), name),
        vector: summation.vector_type(columns),
        residual: T.Tensor((n,), name),
        stream: T.Tensor((n,), name),
        eps: T.float32,
    ) -> None:
        blocks = 1 + T.ceildiv(n, length)
        with T.Kernel(blocks, threads=THREADS) as block:
            own, theirs = T.alloc_fragment((length,), name), T.alloc_fragment((length,), name)
            tile = T.max(block - 1, 0)
            T.copy(x[tile * length], own)
            epoch, thread = _next_epoch(state, blocks, block), T.get_thread_binding()
            turn, tag = T.int32(epoch // EPOCH_STEP % 2), epoch // EPOCH_STEP % 2**30 + 1
            if block > 0:
                send(own, inbox, turn, tile * tile_words, tag)
                total = summation.start(length)
                for member in T.serial(ranks):
                    if member == NODE.me():
                        T.copy(own, theirs)
                    else:
                        receive(theirs, inbox, turn, member, tile * tile_words, tag)
                    for i in T.Parallel(length):
                        total[i] = summation.combined(total[i], theirs[i])
                T.copy(total, theirs)
                Results(summation, result, vector, residual, stream, eps).finish(theirs, tile * length)
            elif thread < _WARP:
                agreed = meet(NODE, epoch, descriptor, mailboxes)
                if thread == 0:
                    state[AGREED] = T.int64(agreed)
                if not agreed:
                    tell_mismatch(NODE, epoch, descriptor, mailboxes, report, True)
                    for member in T.serial(ranks):  # The other blocks may be waiting for words that will not come.
                        for i in T.serial(thread, n // per_word, _WARP):
                            T.st(inbox[turn, member, i], tag << 32, scope="sys", sem="relaxed")

    return all_reduce
