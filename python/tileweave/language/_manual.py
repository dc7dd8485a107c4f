"""Scheduling by hand: mbarriers, copies and gemms that their author waits for, and register budgets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._core import Completion, CopyGroupOp, MbarrierOp, WarpgroupOp
from ._control import Annotations
from ._gemms import GemmWarpPolicy, gemm_options
from ._memory import alloc_var
from ._remote import paired
from ._tiles import check_eviction_policy
from ._tracer import builder, error, tracer
from ._values import UNSET, Buffer, Expr, Variable, node, operand, optional_node, static_int

__all__ = [
    "alloc_barrier",
    "alloc_wgmma_desc",
    "annotate_consumer_reg_alloc",
    "annotate_producer_reg_dealloc",
    "async_copy",
    "barrier_arrive",
    "barrier_wait",
    "cp_async_barrier_noinc",
    "dec_max_nreg",
    "fence_proxy_async",
    "inc_max_nreg",
    "mbarrier_arrive",
    "mbarrier_arrive_expect_tx",
    "mbarrier_expect_tx",
    "mbarrier_wait_parity",
    "no_set_max_nreg",
    "ptx_commit_group",
    "ptx_cp_async",
    "ptx_wait_group",
    "set_max_nreg",
    "tma_copy",
    "tma_store_arrive",
    "tma_store_wait",
    "wait_wgmma",
    "warpgroup_arrive",
    "warpgroup_commit_batch",
    "warpgroup_fence_operand",
    "warpgroup_wait",
    "wgmma_gemm",
    "wgmma_gemm_sp",
]


def alloc_barrier(arrive_count: int | Sequence[int]) -> Buffer:
    """One mbarrier for each count of arrivals, ready for use. The bare buffer stands for the first."""
    counts = arrive_count if isinstance(arrive_count, Sequence) else [arrive_count]
    return Buffer(builder().allocate_mbarriers([static_int(count, "a count of arrivals") for count in counts], ""))


def barrier_operand(barrier: Any) -> _core.Operand:
    """A barrier, or its number in the kernel's table of them."""
    is_number = isinstance(barrier, int) or (isinstance(barrier, Expr) and barrier.dtype != "uint64")
    if not is_number:
        return operand(barrier)
    table = tracer().barrier_table
    if table is None:
        raise error(f"`{barrier}` is not a barrier", "make one with T.alloc_barrier")
    return operand(table[barrier])


def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """Each thread that gets here arrives once, on this block's barrier or on that of the rank `cta_id`."""
    builder().use_mbarrier(MbarrierOp.ARRIVE, barrier_operand(mbarrier), UNSET, optional_node(cta_id))


def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Waits until the phase of that parity has completed. On a new barrier, parity 1 passes at once."""
    builder().use_mbarrier(MbarrierOp.WAIT, barrier_operand(mbarrier), node(parity), UNSET)


def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    """The current phase also waits for `tx` more bytes of copies."""
    builder().use_mbarrier(MbarrierOp.EXPECT, barrier_operand(mbarrier), node(tx), UNSET)


def mbarrier_arrive_expect_tx(mbarrier: Any, tx: Any) -> None:
    """T.mbarrier_expect_tx, and then an arrival."""
    builder().use_mbarrier(MbarrierOp.ARRIVE_EXPECTING, barrier_operand(mbarrier), node(tx), UNSET)


def cp_async_barrier_noinc(barrier: Any) -> None:
    """Each thread arrives once its earlier T.async_copy and T.ptx_cp_async copies have landed."""
    builder().use_mbarrier(MbarrierOp.ARRIVE_AFTER_COPIES, barrier_operand(barrier), UNSET, UNSET)


def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    cluster_mask: int | None = None,
    leader_scope_threads: int | None = None,
    leader_thread_extent: int | None = None,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
    src_pe: Any = None,
    dst_pe: Any = None,
) -> None:
    """One of the active threads, or one of every `leader_scope_threads`, starts a copy with TMA.

    A load has `barrier` expect its bytes, and neither arrives nor waits. With `cluster_mask`, the lowest rank in the
    mask loads for all those in it. A store is one group for T.tma_store_wait.
    `leader_thread_extent` is TileScale's name for `leader_scope_threads`. `annotations` go before the keywords of the
    same names, and with "emit_arrive" the thread that starts a load also arrives.
    """
    if leader_scope_threads is not None and leader_thread_extent is not None:
        raise error("T.tma_copy takes leader_scope_threads or leader_thread_extent, not both")
    check_eviction_policy(eviction_policy)
    given = annotations or {}
    barrier = given.get("barrier", barrier)
    builder().tma_copy(
        *paired(src, src_pe, dst, dst_pe),
        None if barrier is None else barrier_operand(barrier),
        static_int(given.get("cluster_mask", cluster_mask) or 0, "cluster_mask"),
        static_int(
            given.get("leader_scope_threads", leader_scope_threads or leader_thread_extent) or 0, "leader_scope_threads"
        ),
        bool(static_int(given.get("emit_arrive", 0), "emit_arrive")),
    )


def tma_store_arrive() -> None:
    """Closes the thread's group of TMA stores, which only extern code leaves open."""
    builder().use_copy_groups(CopyGroupOp.COMMIT_STORES, 0)


def tma_store_wait(count: int = 0, read: bool = True) -> None:
    """Waits until at most `count` TMA stores still read their source or, if not `read`, are still incomplete."""
    kind = CopyGroupOp.AWAIT_STORE_READS if read else CopyGroupOp.AWAIT_STORES
    builder().use_copy_groups(kind, static_int(count, "count"))


def async_copy(
    src: Any, dst: Any, *, coalesced_width: int | None = None, annotations: Annotations = None, loop_layout: Any = None
) -> None:
    """Starts a copy from global to shared memory with cp.async, as one group for T.ptx_wait_group."""
    builder().async_copy(operand(src), operand(dst), static_int(coalesced_width or 0, "coalesced_width"))


def ptx_cp_async(dst_access_ptr: Any, src_access_ptr: Any, num_elems: int, predicate: Any = None) -> None:
    """Each thread starts copying an aligned run of 4, 8 or 16 bytes. Where `predicate` is false, it brings zeros."""
    wanted = node(True if predicate is None else predicate)
    builder().async_copy_run(node(dst_access_ptr), node(src_access_ptr), static_int(num_elems, "num_elems"), wanted)


def ptx_commit_group() -> None:
    """Closes the thread's group of cp.async copies."""
    builder().use_copy_groups(CopyGroupOp.COMMIT_LOADS, 0)


def ptx_wait_group(num: int) -> None:
    """Waits until at most `num` of the thread's groups of cp.async copies are under way."""
    builder().use_copy_groups(CopyGroupOp.AWAIT_LOADS, static_int(num, "the number of groups"))


def fence_proxy_async() -> None:
    """Orders the thread's accesses to shared memory before those of TMA and wgmma. The compiler also does that."""
    builder().fence_async_proxy()


def wgmma_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    annotations: Annotations = None,
) -> None:
    """Starts a T.gemm with wgmma, as one group for T.wait_wgmma."""
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum, Completion.AT_WAIT_ON_WGMMA)
    builder().gemm(operand(A), operand(B), operand(C), options)


def wgmma_gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    annotations: Annotations = None,
) -> None:
    """Starts a T.gemm_sp with wgmma, as one group for T.wait_wgmma."""
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum, Completion.AT_WAIT_ON_WGMMA)
    builder().sparse_gemm(operand(A_sparse), operand(E), bool(transpose_E), operand(B), operand(C), options)


def alloc_wgmma_desc(dtype: Any = "uint64") -> Variable:
    """A variable for the descriptor of an operand of wgmma."""
    return alloc_var(dtype)


def warpgroup_arrive() -> None:
    """The fence that must come before the wgmmas of extern code."""
    builder().order_wgmmas(WarpgroupOp.FENCE, 0)


def warpgroup_commit_batch() -> None:
    """Closes a group of the wgmmas of extern code."""
    builder().order_wgmmas(WarpgroupOp.COMMIT, 0)


def warpgroup_wait(num_mma: int) -> None:
    """T.wait_wgmma, which also counts the groups of extern code."""
    builder().order_wgmmas(WarpgroupOp.WAIT, static_int(num_mma, "the number of groups"))


def wait_wgmma(id: int) -> None:
    """Waits until at most that many gemms are under way."""
    builder().wait_for_gemms(static_int(id, "the number of groups"))


def warpgroup_fence_operand(buffer: Any, offset: Any = 0, num_regs: Any = None, dtype: Any = None) -> None:
    """Changes nothing: the compiler pins an accumulator's registers wherever a gemm starts or is waited for."""
    operand(buffer)


def set_max_nreg(reg_count: int, is_inc: int) -> None:
    """Gives each thread of the active warp groups `reg_count` registers, from or to the block's pool."""
    builder().request_registers(static_int(reg_count, "a number of registers"), bool(is_inc))


def inc_max_nreg(reg_count: int) -> None:
    """Raises the registers of the active warp groups, once others have given enough up."""
    set_max_nreg(reg_count, True)


def dec_max_nreg(reg_count: int) -> None:
    """Lowers the registers of the active warp groups."""
    set_max_nreg(reg_count, False)


def annotate_producer_reg_dealloc(reg_count: int = 24) -> None:
    """The registers that a producer which the compiler adds should keep."""
    builder().hint_registers(static_int(reg_count, "a number of registers"), True)


def annotate_consumer_reg_alloc(reg_count: int = 240) -> None:
    """The most registers that the kernel's own threads should take when the compiler adds a producer."""
    builder().hint_registers(static_int(reg_count, "a number of registers"), False)


def no_set_max_nreg() -> None:
    """A producer that the compiler adds keeps the registers that it is launched with."""
    builder().keep_registers()


barrier_arrive = mbarrier_arrive
barrier_wait = mbarrier_wait_parity
