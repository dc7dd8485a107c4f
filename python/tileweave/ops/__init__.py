"""Operators across ranks, whose kernels overlap communication with arithmetic.

Each takes the `world` of `tileweave.distributed` and ordinary torch tensors, and returns new ones. All ranks must make
the same calls in the same order. Each is a torch operator, with a backward pass.
"""

from __future__ import annotations

from ._attention import sequence_parallel_attention
from ._collectives import all_gather, all_reduce, all_to_all, reduce_scatter
from ._grid_matmul import cannon_matmul, summa_matmul
from ._heads import heads_to_sequence, sequence_to_heads
from ._low_latency import LowLatencyDispatch, LowLatencyHandle, low_latency_combine, low_latency_dispatch
from ._moe import MoeDispatch, MoeHandle, MoeLayout, moe_combine, moe_dispatch, moe_layout
from ._norm import all_reduce_rms_norm
from ._symmetric_memory import share_symmetric
from ._tensor_parallel import all_gather_matmul, matmul_all_reduce, matmul_reduce_scatter
from ._workspace import CapacityError, MismatchError

__all__ = [
    "CapacityError",
    "LowLatencyDispatch",
    "LowLatencyHandle",
    "MismatchError",
    "MoeDispatch",
    "MoeHandle",
    "MoeLayout",
    "all_gather",
    "all_gather_matmul",
    "all_reduce",
    "all_reduce_rms_norm",
    "all_to_all",
    "cannon_matmul",
    "heads_to_sequence",
    "low_latency_combine",
    "low_latency_dispatch",
    "matmul_all_reduce",
    "matmul_reduce_scatter",
    "moe_combine",
    "moe_dispatch",
    "moe_layout",
    "reduce_scatter",
    "sequence_parallel_attention",
    "sequence_to_heads",
    "share_symmetric",
    "summa_matmul",
]
