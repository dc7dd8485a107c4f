"""The peer family of primitives, which reach the ranks of the allocator that a kernel is initialised with.

An address is `T.address_of(...)` of local memory. With a rank it names the same place in that rank's heap, and -1 is
local memory as it is. Sizes count elements.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from .. import _core
from .._core import Callers, Family, MemoryOrder, MemoryScope, Ordering, Relation
from ._math import named, reinterpret
from ._memory import alloc_global
from ._tracer import builder, error
from ._values import Buffer, Expr, Node, assign, choice, node, operand, optional_node, static_int

__all__ = [
    "WaitScope",
    "WaitSemantics",
    "alloc_barrier_gpu",
    "arrive_barrier_gpu",
    "atom_add",
    "barrier_blocks",
    "fence_cta",
    "fence_gpu",
    "fence_sys",
    "get_block",
    "get_num_ranks",
    "get_rank",
    "get_remote_base_ptr",
    "get_uintptr_t",
    "get_warp",
    "init_barrier_gpu",
    "ld",
    "put_block",
    "put_warp",
    "st",
    "sync_barrier_gpu",
    "wait_barrier_gpu",
    "wait_eq",
    "wait_ge",
    "wait_gt",
    "wait_le",
    "wait_lt",
    "wait_ne",
]

_SCOPES = {"cta": MemoryScope.BLOCK, "gpu": MemoryScope.DEVICE, "sys": MemoryScope.SYSTEM}
_LOADS = {"weak": None, "volatile": MemoryOrder.RELAXED, "relaxed": MemoryOrder.RELAXED, "acquire": MemoryOrder.ACQUIRE}
_STORES = {
    "weak": None,
    "volatile": MemoryOrder.RELAXED,
    "relaxed": MemoryOrder.RELAXED,
    "release": MemoryOrder.RELEASE,
}
_UPDATES = {
    "relaxed": MemoryOrder.RELAXED,
    "acquire": MemoryOrder.ACQUIRE,
    "release": MemoryOrder.RELEASE,
    "acq_rel": MemoryOrder.ACQUIRE_RELEASE,
}


class WaitScope(enum.Enum):
    """Whose stores a wait can observe: those of any rank, or only of this GPU."""

    SYS = "sys"
    GPU = "gpu"


class WaitSemantics(enum.Enum):
    """Whether what was written before the flag is readable after the wait."""

    ACQUIRE = "acquire"
    VOLATILE = "volatile"


def peer(rank: Any, family: Family = Family.PEER) -> _core.Peer:
    return _core.Peer(family, optional_node(rank))


def on_peer(place: Any, rank: Any) -> _core.Operand:
    return _core.on_peer(builder(), operand(place), peer(rank))


def paired(src: Any, src_pe: Any, dst: Any, dst_pe: Any) -> tuple[_core.Operand, _core.Operand]:
    """The operands of a copy or a tile atomic, either of which may be on another rank."""
    if src_pe is None and dst_pe is None:
        return operand(src), operand(dst)
    return _core.paired_on_peers(builder(), operand(src), peer(src_pe), operand(dst), peer(dst_pe))


def _unsigned(value: Node) -> Expr:
    return Expr(value).astype("uint64")


def get_rank() -> Expr:
    """This rank's number, as a uint64."""
    return _unsigned(_core.own_rank(builder(), Family.PEER))


def get_num_ranks() -> Expr:
    """How many ranks share the heap, as a uint64."""
    return _unsigned(_core.rank_count(builder(), Family.PEER))


def get_remote_base_ptr(pe: Any) -> Expr:
    """The address at which that rank's heap is mapped here, as a uint64."""
    return Expr(_core.heap_base(builder(), peer(pe)))


def get_uintptr_t(address: Any) -> Expr:
    """An address as a uint64."""
    return reinterpret(address, "uint64")


def _move(src: Any, src_pe: Any, dst: Any, dst_pe: Any, size: Any, callers: Callers, unroll: Any = 4) -> None:
    to, source = node(dst), node(src)
    count = _core.bytes_of_elements(builder(), node(size), to, source)
    unroll = static_int(unroll, "unroll_factor")
    _core.transfer(builder(), to, peer(dst_pe), source, peer(src_pe), count, callers, unroll, False)


def put_warp(
    src: Any, dst: Any, size: Any, dst_pe: Any = -1, unroll_factor: int = 4, enable_aggressive_vectorize: bool = False
) -> None:
    """The lanes of a warp copy `size` elements to `dst` on `dst_pe`, stopping at either tensor's end. No barrier."""
    _move(src, None, dst, dst_pe, size, Callers.WARP, unroll_factor)


def get_warp(
    src: Any, dst: Any, size: Any, src_pe: Any = -1, unroll_factor: int = 4, enable_aggressive_vectorize: bool = False
) -> None:
    """The lanes of a warp copy `size` elements from `src` on `src_pe`, stopping at either tensor's end. No barrier."""
    _move(src, src_pe, dst, None, size, Callers.WARP, unroll_factor)


def put_block(src: Any, dst: Any, size: Any, dst_pe: Any = -1) -> None:
    """Like T.put_warp, by all threads of the block."""
    _move(src, None, dst, dst_pe, size, Callers.BLOCK)


def get_block(src: Any, dst: Any, size: Any, src_pe: Any = -1) -> None:
    """Like T.get_warp, by all threads of the block."""
    _move(src, src_pe, dst, None, size, Callers.BLOCK)


def _ordering(scope: str, sem: str, orders: dict[str, Any]) -> Ordering | None:
    reach, order = choice("scope", scope, _SCOPES), choice("sem", sem, orders)
    # PTX defines a volatile access as a relaxed one of system scope.
    return None if order is None else Ordering(order, MemoryScope.SYSTEM if sem == "volatile" else reach)


def ld(
    src: Any, value: Any, scope: str = "gpu", sem: str = "weak", na: bool = False, nc: bool = False, src_pe: Any = -1
) -> None:
    """Loads the element `src` into the variable `value`. `sem` is weak, volatile, relaxed or acquire."""
    assign(value, Expr(_core.load_element(builder(), on_peer(src, src_pe), _ordering(scope, sem, _LOADS))))


def st(dst: Any, value: Any, scope: str = "gpu", sem: str = "weak", na: bool = False, dst_pe: Any = -1) -> None:
    """Stores to the element `dst`. `sem` is weak, volatile, relaxed or release."""
    place = on_peer(dst, dst_pe)
    _core.store_element(builder(), place, node(value, place.buffer.dtype), _ordering(scope, sem, _STORES))


def atom_add(target: Any, value: Any, scope: str = "gpu", sem: str = "relaxed") -> Expr:
    """Adds to a local 32-bit integer, and gives its old value as a uint32."""
    place = operand(target)
    if str(place.buffer.dtype) not in ("int32", "uint32"):
        raise error(f"T.atom_add takes a 32-bit integer, not {place.buffer.dtype}", "T.atomic_add takes other types")
    ordering = Ordering(choice("sem", sem, _UPDATES), choice("scope", scope, _SCOPES))
    return Expr(_core.add_to_element(builder(), place, node(value), ordering, True)).astype("uint32")


def _wait(relation: Relation, symbol: str) -> Callable[..., Expr]:
    def wait(
        value: Any,
        expected: Any,
        peer: Any = -1,
        *,
        scope: WaitScope | str = WaitScope.SYS,
        semantics: WaitSemantics | str = WaitSemantics.ACQUIRE,
    ) -> Expr:
        order = choice("semantics", getattr(semantics, "value", semantics), _WAITS)
        ordering = Ordering(order, choice("scope", getattr(scope, "value", scope), _SCOPES))
        return Expr(_core.wait_until(builder(), on_peer(value, peer), relation, node(expected), ordering, Family.PEER))

    doc = f"Each thread waits until the element `value`, here or on `peer`, is {symbol} `expected`. Gives what it saw."
    return named(wait, f"wait_{relation.name.lower()}", doc)


_WAITS = {"acquire": MemoryOrder.ACQUIRE, "volatile": MemoryOrder.RELAXED}
wait_eq = _wait(Relation.EQ, "==")
wait_ne = _wait(Relation.NE, "!=")
wait_ge = _wait(Relation.GE, ">=")
wait_le = _wait(Relation.LE, "<=")
wait_gt = _wait(Relation.GT, ">")
wait_lt = _wait(Relation.LT, "<")


def fence_cta() -> None:
    """Orders this thread's earlier accesses before its later ones, as its block sees them."""
    _core.fence(builder(), MemoryScope.BLOCK)


def fence_gpu() -> None:
    """Like T.fence_cta, for this GPU."""
    _core.fence(builder(), MemoryScope.DEVICE)


def fence_sys() -> None:
    """Like T.fence_cta, for all ranks and the host."""
    _core.fence(builder(), MemoryScope.SYSTEM)


def alloc_barrier_gpu() -> Buffer:
    """A counter for T.init_barrier_gpu."""
    return alloc_global((1,), "uint32")


def init_barrier_gpu(bar: Any, expected: Any) -> None:
    """Sets up the uint32 `bar` as a single-use barrier of `expected` blocks. It is a T.sync_grid too."""
    _core.initialize_grid_barrier(builder(), operand(bar), node(expected))


def arrive_barrier_gpu(bar: Any) -> None:
    """Counts this block in, without waiting."""
    _core.arrive_at_grid_barrier(builder(), operand(bar))


def wait_barrier_gpu(bar: Any) -> None:
    """Holds this block until all the expected ones have arrived."""
    _core.wait_at_grid_barrier(builder(), operand(bar))


def sync_barrier_gpu(bar: Any) -> None:
    """Arrives, and waits."""
    arrive_barrier_gpu(bar)
    wait_barrier_gpu(bar)


def barrier_blocks(bar: Any) -> None:
    """A barrier of all blocks of all ranks or, under a condition on the block index, of one block of each.

    `bar` is a symmetric int32 tensor with an element for each rank. It is zero before and after.
    """
    _core.blocks_barrier(builder(), operand(bar))
