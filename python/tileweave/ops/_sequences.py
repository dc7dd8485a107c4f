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


def tile_count(queries: int, chunks: int, tiling: Tiling) -> int:
    """Each chunk's tiles get places of their own without a prefix sum, so some places stay empty."""
    return queries // tiling.rows + chunks


@compiled()
def indexing_kernel(dtype: str) -> Any:
    """Fills the table of query tiles and that of gathered rows, and zeros the padding after each sequence."""
    sequences, tile_places, shards, keys, planes, padded, dim = T.dynamic(
        "sequences, tile_places, shards, keys, planes, padded, dim"
    )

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
        tiles: T.Tensor((tile_places, TILE_WORDS), "int32"),  # Zeros at first.
        places: T.Tensor((shards, keys), "int32"),  # The gathered row of each key: of this rank, or of every rank.
        gathered: T.Tensor((planes, padded, dim), dtype),
    ) -> None:
        with T.Kernel(sequences, T.max(planes, shards), threads=_THREADS) as (s, job):
            thread = T.get_thread_binding()
            q_begin, k_begin = T.int32(cu_q[s]), T.int32(cu_k[s])
            q_chunk, k_length = (T.int32(cu_q[s + 1]) - q_begin) // parts, T.int32(cu_k[s + 1]) - k_begin
            k_chunk, first_key = k_length // (ranks * parts), k_begin + s * tile_columns

            if state[AGREED] != 0:
                for i in T.serial(thread, tile_columns * dim, _THREADS):
                    gathered[job, first_key + k_length + i // dim, i % dim] = 0
                for part in T.serial(parts):
                    start = first_key + _chunk(rank if shards == 1 else job, ranks, part) * k_chunk
                    for i in T.serial(thread, k_chunk if job < shards else 0, _THREADS):
                        places[job, k_begin // ranks + part * k_chunk + i] = start + i

                    first = q_begin + part * q_chunk
                    diagonal = (_chunk(rank, ranks, part) - ranks * parts) * q_chunk + k_length
                    for t in T.serial(thread, T.ceildiv(q_chunk, tile_rows) if job == 0 else 0, _THREADS):
                        place = first // tile_rows + s * parts + part + t
                        tiles[place, FIRST_QUERY], tiles[place, END_QUERY] = first + t * tile_rows, first + q_chunk
                        tiles[place, FIRST_KEY], tiles[place, KEYS] = first_key, k_length
                        tiles[place, DIAGONAL] = diagonal + t * tile_rows

    return index_sequences


def _chunk(rank: Any, ranks: Any, part: Any) -> Any:
    return T.if_then_else(part == 0, rank, 2 * ranks - 1 - rank)
