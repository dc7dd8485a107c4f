"""Atomic operations on global and shared memory."""

from __future__ import annotations

from typing import Any

from .._core import Atomic, MemoryOrder
from ._control import Annotations
from ._remote import on_peer, paired
from ._tracer import builder, error
from ._values import Buffer, Expr, Region, choice, node, operand, optional_node, size

__all__ = [
    "atomic_add",
    "atomic_addx2",
    "atomic_addx4",
    "atomic_cas",
    "atomic_exch",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
]

_ORDERS = {
    None: MemoryOrder.RELAXED,
    "relaxed": MemoryOrder.RELAXED,
    "consume": MemoryOrder.ACQUIRE,
    "acquire": MemoryOrder.ACQUIRE,
    "release": MemoryOrder.RELEASE,
    "acq_rel": MemoryOrder.ACQUIRE_RELEASE,
    "seq_cst": MemoryOrder.SEQUENTIAL,
}


def _has_one_element(tile: Buffer | Region) -> bool:
    return all(extent.value == 1 for extent in operand(tile).extents)


def _atomic(
    kind: Atomic,
    dst: Any,
    value: Any,
    memory_order: str | None,
    return_prev: bool = False,
    dst_pe: Any = None,
    annotations: Annotations = None,
) -> Expr | None:
    if "memory_order" in (annotations or {}):
        raise error('an atomic takes no "memory_order" among its annotations', "pass it as memory_order=")
    order = choice("memory_order", memory_order, _ORDERS)
    if (
        isinstance(value, Region)
        and isinstance(dst, Buffer | Region)
        and _has_one_element(value)
        and not _has_one_element(dst)
    ):
        value = value.buffer[tuple(map(size, operand(value).origin))]
    if isinstance(value, Buffer | Region):
        values, place = paired(value, None, dst, dst_pe)
        builder().tile_atomic(kind, place, values, order, bool(return_prev))
        return None
    place = on_peer(dst, dst_pe)
    previous = builder().atomic(kind, place, node(value, place.buffer.dtype), order, bool(return_prev))
    return Expr(previous) if previous else None


def atomic_add(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Annotations = None,
    dst_pe: Any = None,
    tma_wait: bool = True,
) -> Any:
    """Adds to an element, in each thread that gets here; or, if either side is a tile, once to each of its elements.

    With `return_prev`, gives the element's old value. With `dst_pe`, `dst` is that rank's.
    """
    return _atomic(Atomic.ADD, dst, value, memory_order, return_prev, dst_pe, annotations)


def atomic_max(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    annotations: Annotations = None,
    dst_pe: Any = None,
) -> Any:
    """Like T.atomic_add, keeping the greater value."""
    return _atomic(Atomic.MAX, dst, value, memory_order, return_prev, dst_pe, annotations)


def atomic_min(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    annotations: Annotations = None,
    dst_pe: Any = None,
) -> Any:
    """Like T.atomic_add, keeping the lesser value."""
    return _atomic(Atomic.MIN, dst, value, memory_order, return_prev, dst_pe, annotations)


def atomic_or(dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False) -> Any:
    """Like T.atomic_add, with `|`."""
    return _atomic(Atomic.OR, dst, value, memory_order, return_prev)


def _add_run(dst: Any, value: Any, lanes: int, return_prev: bool, dst_pe: Any) -> Expr | None:
    is_vector = isinstance(value, Expr) and value.dtype.lanes > 1
    place = None if is_vector else operand(value)
    first = node(value) if place is None else builder().element(place.buffer, place.origin)
    previous = builder().atomic_add_run(on_peer(dst, dst_pe), first, lanes, bool(return_prev))
    return Expr(previous) if previous else None


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False, dst_pe: Any = None) -> Any:
    """Adds two adjacent elements to two others. Each side names the first, and `dst` must be aligned to both."""
    return _add_run(dst, value, 2, return_prev, dst_pe)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False, dst_pe: Any = None) -> Any:
    """Adds four adjacent elements to four others. Each side names the first, and `dst` must be aligned to all."""
    return _add_run(dst, value, 4, return_prev, dst_pe)


def _exchange(dst: Any, expected: Any, value: Any, memory_order: str | None, dst_pe: Any) -> Expr:
    place, order = on_peer(dst, dst_pe), choice("memory_order", memory_order, _ORDERS)
    dtype = place.buffer.dtype
    return Expr(builder().atomic_exchange(place, optional_node(expected, dtype), node(value, dtype), order))


def atomic_exch(dst: Any, value: Any, memory_order: str | None = None, dst_pe: Any = None) -> Expr:
    """Stores `value` in an element, and gives its old value."""
    return _exchange(dst, None, value, memory_order, dst_pe)


def atomic_cas(dst: Any, expected: Any, value: Any, memory_order: str | None = None, dst_pe: Any = None) -> Expr:
    """Stores `value` in an element if that has the bits of `expected`. Gives its old value either way."""
    return _exchange(dst, Expr(node(expected, operand(dst).buffer.dtype)), value, memory_order, dst_pe)


def atomic_load(src: Any, memory_order: str = "seq_cst") -> Expr:
    """Reads an element that other threads may be writing."""
    return Expr(builder().atomic_load(operand(src), choice("memory_order", memory_order, _ORDERS)))


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    """Writes an element that other threads may be reading."""
    _atomic(Atomic.STORE, dst, src, memory_order)
