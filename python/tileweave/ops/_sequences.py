"""Where the parts of packed sequences are. Their lengths stay on the device, so kernels check and index them.

The gathered keys of a sequence lie in their global order, and are followed by a tile of zeros. So attention over them
is the ordinary kind, and its last tile reads nothing of the next sequence.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import tileweave.language as T

from ._barrier import BALANCE, DESCRIPTOR_WORDS, DIGEST, NUMBER_COUNT, NUMBERS, TEXT
from ._call import Call
from ._compiled import compiled
from ._signals import AGREED, State
from ._tiles import Tiling

# The words that describe a tile of queries. Its row i sees the keys up to DIAGONAL + i, if attention is causal.
FIRST_QUERY, END_QUERY, FIRST_KEY, KEYS, DIAGONAL, TILE_WORDS = range(6)
# Those that describe a tile of a rank's own keys: the number of its chunk among the rank's, and its rows.
CHUNK, FIRST_ROW, END_ROW, KEY_TILE_WORDS = range(4)
_THREADS = 128
_MIXER = 0x2545F4914F6CDD1D


def check_lengths(call: Call, cu_q: Sequence[int], cu_k: Sequence[int], queries: int, keys: int, parts: int) -> None:
    """`queries` and `keys` count this rank's rows, and a rank has `parts` chunks of each sequence."""
    ranks = call.world.size
    for name, offsets, rows, whose, chunks in (
        ("cu_seqlens_q", cu_q, queries, "this rank's", parts),
        ("cu_seqlens_k", cu_k, ranks * keys, f"all {ranks} ranks'", ranks * parts),
    ):
        ends = f"from {offsets[0]} to {offsets[-1]}"
        call.require((offsets[0], offsets[-1]) == (0, rows), f"`{name}` runs {ends}, not from 0 to {whose} {rows} rows")
        for number, (begin, end) in enumerate(itertools.pairwise(offsets)):
            message = f"`{name}` gives sequence {number} {end - begin} rows, which are not {chunks} equal chunks"
            call.require(end >= begin and (end - begin) % chunks == 0, message)


@compiled()
def length_check_kernel() -> Any:
    """`check_lengths` on the device. It writes the lengths and the result into the rank's descriptor."""
    sequences = T.dynamic("sequences")

    @T.prim_func
    def check_device_lengths(
        cu_q: T.Tensor((sequences + 1,), "int64"),
        cu_k: T.Tensor((sequences + 1,), "int64"),
        queries: T.int64,
        keys: T.int64,
        parts: T.int32,
        ranks: T.int32,
        descriptor: T.Tensor((DESCRIPTOR_WORDS,), "int64"),
    ) -> None:
        with T.Kernel(1, threads=_THREADS):
            thread = T.get_thread_binding()
            for s in T.serial(thread, sequences, _THREADS):
                q_length, k_length = cu_q[s + 1] - cu_q[s], cu_k[s + 1] - cu_k[s]
                if T.min(q_length, k_length) < 0 or q_length % parts != 0 or k_length % (ranks * parts) != 0:
                    T.atomic_add(descriptor[BALANCE], 1)
                T.atomic_add(descriptor[DIGEST], T.int64(_mix(_mix(_mix(T.uint64(0), s), q_length), k_length) >> 24))
                if NUMBERS + 2 * s + 1 < TEXT:
                    descriptor[NUMBERS + 2 * s], descriptor[NUMBERS + 2 * s + 1] = q_length, k_length
            if thread == 0:
                descriptor[NUMBER_COUNT] = 2 * sequences
                if cu_q[0] != 0 or cu_k[0] != 0 or cu_q[sequences] != queries or cu_k[sequences] != ranks * keys:
                    T.atomic_add(descriptor[BALANCE], 1)

    return check_device_lengths


def _mix(state: Any, value: Any) -> Any:
    product = (state + T.uint64(value) + 1) * T.uint64(_MIXER)
    return product ^ (product >> 29)


class Chunks:
    """Inside a kernel: where the chunks of sequence `s` are. A rank has `parts` of them."""

    def __init__(self, cu_q: Any, cu_k: Any, s: Any, ranks: Any, parts: Any) -> None:
        self._s, self._ranks, self._parts = s, ranks, parts
        self._q_begin, self._k_begin = T.int32(cu_q[s]), T.int32(cu_k[s])
        self.all_keys = T.int32(cu_k[s + 1]) - self._k_begin
        self.queries, self.keys = (T.int32(cu_q[s + 1]) - self._q_begin) // parts, self.all_keys // (ranks * parts)

    def first_query_row(self, part: Any) -> Any:
        return self._q_begin + part * self.queries

    def first_key_row(self, part: Any) -> Any:
        return self._k_begin // self._ranks + part * self.keys

    def first_query_place(self, part: Any, tile_rows: Any) -> Any:
        return self.first_query_row(part) // tile_rows + self._s * self._parts + part

    def first_key_place(self, part: Any, tile_rows: Any) -> Any:
        return self.first_key_row(part) // tile_rows + self._s * self._parts + part

    def first_gathered(self, padding: Any) -> Any:
        return self._k_begin + self._s * padding

    def key_position(self, rank: Any, part: Any) -> Any:
        return self._number(rank, part) * self.keys

    def diagonal(self, rank: Any, part: Any) -> Any:
        """The last key that the chunk's first query sees, if attention is causal."""
        return (self._number(rank, part) - self._ranks * self._parts) * self.queries + self.all_keys

    def _number(self, rank: Any, part: Any) -> Any:
        return T.if_then_else(part == 0, rank, 2 * self._ranks - 1 - rank)


def tile_count(rows: int, chunks: int, tiling: Tiling) -> int:
    """Each chunk's tiles get places of their own without a prefix sum, so some places stay empty."""
    return rows // tiling.rows + chunks


@compiled()
def indexing_kernel(dtype: str) -> Any:
    """Fills the tables of query tiles, of key tiles and of gathered rows, and zeros the padding after each sequence."""
    sequences, tile_places, key_places, shards = T.dynamic("sequences, tile_places, key_places, shards")
    keys, planes, padded, dim = T.dynamic("keys, planes, padded, dim")

    @T.prim_func
    def index_sequences(
        state: State,
        cu_q: T.Tensor((sequences + 1,), "int64"),
        cu_k: T.Tensor((sequences + 1,), "int64"),
        rank: T.int32,
        ranks: T.int32,
        parts: T.int32,
        tile_rows: T.int32,
        tile_columns: T.int32,
        tiles: T.Tensor((tile_places, TILE_WORDS), "int32"),  # Zeros at first,
        key_tiles: T.Tensor((key_places, KEY_TILE_WORDS), "int32"),  # and so is this. It may have no places.
        places: T.Tensor((shards, keys), "int32"),  # The gathered row of each key: of this rank, or of every rank.
        gathered: T.Tensor((planes, padded, dim), dtype),
    ) -> None:
        with T.Kernel(sequences, T.max(planes, shards), threads=_THREADS) as (s, job):
            thread, chunks = T.get_thread_binding(), Chunks(cu_q, cu_k, s, ranks, parts)
            first_key = chunks.first_gathered(tile_columns)
            if state[AGREED] != 0:
                for i in T.serial(thread, tile_columns * dim, _THREADS):
                    gathered[job, first_key + chunks.all_keys + i // dim, i % dim] = 0
                for part in T.serial(parts):
                    own, start = (
                        chunks.first_key_row(part),
                        first_key + chunks.key_position(rank if shards == 1 else job, part),
                    )
                    for i in T.serial(thread, chunks.keys if job < shards else 0, _THREADS):
                        places[job, own + i] = start + i

                    for t in T.serial(thread, T.ceildiv(chunks.keys, tile_rows) if job == 0 else 0, _THREADS):
                        place = chunks.first_key_place(part, tile_rows) + t
                        key_tiles[place, CHUNK] = s * parts + part
                        key_tiles[place, FIRST_ROW], key_tiles[place, END_ROW] = own + t * tile_rows, own + chunks.keys

                    first = chunks.first_query_row(part)
                    for t in T.serial(thread, T.ceildiv(chunks.queries, tile_rows) if job == 0 else 0, _THREADS):
                        place = chunks.first_query_place(part, tile_rows) + t
                        tiles[place, FIRST_QUERY], tiles[place, END_QUERY] = (
                            first + t * tile_rows,
                            first + chunks.queries,
                        )
                        tiles[place, FIRST_KEY], tiles[place, KEYS] = first_key, chunks.all_keys
                        tiles[place, DIAGONAL] = chunks.diagonal(rank, part) + t * tile_rows

    return index_sequences
