"""Blackwell's own operations: tensor memory and its gemms, cluster launch control, and copies of rows."""

from __future__ import annotations

from typing import Any

from .._core import CancelQuery
from ._control import Annotations
from ._dtypes import DType
from ._gemms import GemmWarpPolicy, gemm_options
from ._manual import barrier_operand
from ._memory import alloc_var
from ._tiles import check_eviction_policy
from ._tracer import builder, tracer
from ._values import Buffer, Expr, Variable, node, nodes, operand, static_int, whole_buffer

__all__ = [
    "alloc_tcgen05_instr_desc",
    "alloc_tcgen05_smem_desc",
    "alloc_tmem",
    "clc_get_first_ctaid_x",
    "clc_get_first_ctaid_y",
    "clc_get_first_ctaid_z",
    "clc_is_canceled",
    "clc_try_cancel",
    "clc_try_cancel_multicast",
    "deallocate_tmem",
    "tcgen05_after_thread_sync",
    "tcgen05_before_thread_sync",
    "tcgen05_gemm",
    "tcgen05_mma",
    "tcgen05_mma_arrive",
    "tma_gather4",
    "tma_gather4_bytes",
    "tma_scatter4",
]


def alloc_tmem(shape: Any, dtype: Any) -> Buffer:
    """A tile in tensor memory, which only T.copy and gemms can use. Its last two axes are the matrix."""
    tile = builder().allocate_tensor_memory(nodes(shape), DType(dtype))
    tracer().tensor_memory.add(tile.serial)
    return Buffer(tile)


def deallocate_tmem(tmem: Any) -> None:
    """Gives up a tile of tensor memory. The block frees its columns once all its threads have given up every tile."""
    builder().free_tensor_memory(whole_buffer(tmem, "tmem"))


def tcgen05_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    mbar: Any,
    use_2cta: bool = False,
    annotations: Annotations = None,
) -> None:
    """Starts C += A @ B, with C in tensor memory. `mbar`, unless it is None, gets one arrival when that is complete.

    With `use_2cta` the first block of a pair does the gemms of both, each of which holds half of B's columns.
    """
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum)
    barrier = None if mbar is None else barrier_operand(mbar)
    is_paired = bool((annotations or {}).get("use_2cta", use_2cta))
    builder().start_gemm(operand(A), operand(B), operand(C), options, barrier, is_paired, None)


tcgen05_mma = tcgen05_gemm


def tcgen05_mma_arrive(mbar: Any, arrive_2cta: bool = False) -> None:
    """Each warp arrives once, when the gemms that it has started are complete; with `arrive_2cta`, in both blocks."""
    builder().commit_gemms(barrier_operand(mbar), bool(arrive_2cta), True)


def alloc_tcgen05_smem_desc(dtype: Any = "uint64") -> Variable:
    """A variable for the descriptor of an operand of tcgen05 in shared memory."""
    return alloc_var(dtype)


def alloc_tcgen05_instr_desc(dtype: Any = "uint32") -> Variable:
    """A variable for the descriptor of a tcgen05 instruction."""
    return alloc_var(dtype)


def tcgen05_before_thread_sync() -> None:
    """Orders extern code's use of tensor memory before a barrier. Copies and gemms bring their own fences."""
    builder().fence_tensor_memory(False)


def tcgen05_after_thread_sync() -> None:
    """Orders extern code's use of tensor memory after a barrier. Copies and gemms bring their own fences."""
    builder().fence_tensor_memory(True)


def clc_try_cancel(result: Any, mbar: Any) -> None:
    """Asks to take over a cluster that has not started. The 16 bytes of `result` complete on `mbar`."""
    builder().cancel_cluster(operand(result), barrier_operand(mbar), False)


def clc_try_cancel_multicast(result: Any, mbar: Any) -> None:
    """T.clc_try_cancel, with the answer in every block of the cluster."""
    builder().cancel_cluster(operand(result), barrier_operand(mbar), True)


def clc_is_canceled(result: Any) -> Expr:
    """1 if T.clc_try_cancel has taken over a cluster, and otherwise 0."""
    return Expr(builder().query_cancellation(operand(result), CancelQuery.SUCCEEDED))


def clc_get_first_ctaid_x(result: Any) -> Expr:
    """The index along x of the first block of the cluster that has been taken over."""
    return Expr(builder().query_cancellation(operand(result), CancelQuery.X))


def clc_get_first_ctaid_y(result: Any) -> Expr:
    """The index along y of the first block of the cluster that has been taken over."""
    return Expr(builder().query_cancellation(operand(result), CancelQuery.Y))


def clc_get_first_ctaid_z(result: Any) -> Expr:
    """The index along z of the first block of the cluster that has been taken over."""
    return Expr(builder().query_cancellation(operand(result), CancelQuery.Z))


def tma_gather4(
    src: Any,
    dst: Any,
    col: Any,
    rows: Any,
    *,
    barrier: Any,
    swizzle: Any = None,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """The calling thread starts `dst[i, :] = src[rows[i], col : col + W]` for a shared `dst` of shape (4, W).

    The caller has `barrier` expect T.tma_gather4_bytes. `swizzle` has no effect, since `dst` has its own layout.
    """
    check_eviction_policy(eviction_policy)
    builder().copy_rows(
        whole_buffer(src, "src"), whole_buffer(dst, "dst"), node(col), nodes(rows), barrier_operand(barrier)
    )


def tma_gather4_bytes(K_box: int, dtype: Any) -> int:
    """What a T.tma_gather4 of rows of `K_box` elements brings."""
    return 4 * static_int(K_box, "a width") * DType(dtype).bits // 8


def tma_scatter4(
    src: Any,
    dst: Any,
    col: Any,
    rows: Any,
    *,
    swizzle: Any = None,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """The reverse of T.tma_gather4. The caller follows it with T.tma_store_arrive and T.tma_store_wait."""
    check_eviction_policy(eviction_policy)
    builder().copy_rows(whole_buffer(dst, "dst"), whole_buffer(src, "src"), node(col), nodes(rows), None)
