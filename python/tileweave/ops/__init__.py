"""Operators across ranks, whose kernels overlap communication with arithmetic.

Each takes the `world` of `tileweave.distributed` and ordinary torch tensors, and returns new ones. All ranks must make
the same calls in the same order.
"""

from __future__ import annotations

from ._attention import sequence_parallel_attention
from ._collectives import all_gather, all_reduce, all_to_all, reduce_scatter
from ._grid_matmul import cannon_matmul, summa_matmul
from ._heads import heads_to_sequence, sequence_to_heads
from ._moe import MoeDispatch, MoeHandle, MoeLayout, moe_combine, moe_dispatch, moe_layout
from ._tensor_parallel import all_gather_matmul, matmul_reduce_scatter
from ._workspace import MismatchError

__all__ = [
    "MismatchError",
    "MoeDispatch",
    "MoeHandle",
    "MoeLayout",
    "all_gather",
    "all_gather_matmul",
    "all_reduce",
    "all_to_all",
    "cannon_matmul",
    "heads_to_sequence",
    "matmul_reduce_scatter",
    "moe_combine",
    "moe_dispatch",
    "moe_layout",
    "reduce_scatter",
    "sequence_parallel_attention",
    "sequence_to_heads",
    "summa_matmul",
]
