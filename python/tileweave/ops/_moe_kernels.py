"""The kernels that route tokens to ranks, and that add up what comes back."""

from typing import Any

import tileweave.language as T

from ._compiled import compiled, name_of
from ._exchange import UNGUARDED, reads_in_place
from ._signals import AGREED, State
from ._summation import sum_type

_TOKENS_PER_STEP = 256
_UNITS_PER_BLOCK = 512


@compiled()
def routing_kernel(index_type: str) -> Any:
    ranks, tokens, topk, local_experts = T.dynamic("ranks, tokens, topk, local_experts")

    @T.prim_func
    def route(
        topk_idx: T.Tensor((tokens, topk), index_type),
        # Zeros at first. For each rank: its experts' tokens, all its tokens, and the choices that are no expert.
        counts: T.Tensor((ranks, local_experts + 2), "int32"),
        chosen: T.Tensor((ranks, tokens), "int32"),
        places: T.Tensor((ranks, tokens), "int32"),
    ) -> None:
        with T.Kernel(ranks, threads=_TOKENS_PER_STEP) as rank:
            running = T.alloc_shared((_TOKENS_PER_STEP,), "int32")
            thread, so_far = T.get_thread_binding(), T.alloc_var("int32")
            for first in T.serial(0, tokens, _TOKENS_PER_STEP):
                token = first + thread
                goes: Any = T.alloc_var("int32")
                for choice in T.serial(topk if token < tokens else 0):
                    expert = topk_idx[token, choice]
                    if expert < -1 or expert >= ranks * local_experts:
                        T.atomic_add(counts[rank, local_experts + 1], 1)
                    elif expert // local_experts == rank:
                        T.atomic_add(counts[rank, expert % local_experts], 1)
                        goes = 1
                running[thread] = goes
                T.cumsum(running)
                place = so_far + running[thread] - 1
                places[rank, token] = place if goes else -1
                if goes:
                    chosen[rank, place] = token
                so_far += running[_TOKENS_PER_STEP - 1]
            if thread == 0:
                counts[rank, local_experts] = so_far

    return route


@compiled(pass_configs=UNGUARDED)
def combining_kernel(dtype: Any, width: int) -> Any:
    """Rows are made of units of `width` elements.

    A rank's copies are in its own `x` if that can be read, and else in `returned`.
    """
    ranks, tokens, row_units = T.dynamic("ranks, tokens, row_units")
    name = name_of(dtype)

    @T.prim_func
    def add_copies(
        state: State,
        offered: T.Tensor((ranks,), "int64"),
        x: T.Tensor((T.dynamic("units", "int64"), width), name),
        returned: T.Tensor((T.dynamic("returned_units", "int64"), width), name),
        offsets: T.Tensor((2, ranks), "int64"),  # Of each rank's copies, in its `x` and in `returned`.
        places: T.Tensor((ranks, tokens), "int32"),
        result: T.Tensor((tokens, row_units, width), name),
        me: T.int32,
    ) -> None:
        with T.Kernel(tokens, T.ceildiv(row_units, _UNITS_PER_BLOCK), threads=128) as (token, part):
            total, first = T.alloc_fragment((_UNITS_PER_BLOCK, width), sum_type(dtype)), part * _UNITS_PER_BLOCK

            @T.macro
            def add(source: Any, start: Any) -> None:
                copy = T.alloc_fragment(total.shape, name)
                for i, j in T.Parallel(*total.shape):
                    copy[i, j] = source[start + T.min(first + i, row_units - 1), j]
                for i, j in T.Parallel(*total.shape):
                    total[i, j] += copy[i, j].astype(total.dtype)

            T.clear(total)
            for rank in T.serial(ranks if state[AGREED] != 0 else 0):
                place = places[rank, token]
                if place >= 0:
                    if reads_in_place(offered, rank, me):
                        add(
                            x,
                            (offered[rank] - offered[me]) // (width * dtype.itemsize)
                            + (offsets[0, rank] + place) * row_units,
                        )
                    else:
                        add(returned, (offsets[1, rank] + place) * row_units)
            for i, j in T.Parallel(*total.shape):
                if first + i < row_units:
                    result[token, first + i, j] = total[i, j]

    return add_copies
