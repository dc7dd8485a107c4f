"""Allocation, views and addresses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core import Scope
from ._dtypes import DType
from ._scales import part_of, refuse_scale_keyword
from ._tracer import builder, error, tracer
from ._values import Buffer, DataPointer, Expr, Variable, choice, node, nodes, operand, optional_node, whole_buffer

__all__ = [
    "access_ptr",
    "address_of",
    "alloc_buffer",
    "alloc_fragment",
    "alloc_global",
    "alloc_local",
    "alloc_shared",
    "alloc_var",
    "make_tensor",
    "make_tensor_from_addr",
    "reshape",
    "view",
]

_SCOPES = {
    "global": Scope.GLOBAL,
    "shared": Scope.SHARED,
    "shared.dyn": Scope.SHARED,
    "local.fragment": Scope.FRAGMENT,
    "local": Scope.LOCAL,
    "local.var": Scope.LOCAL,
}


def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global") -> Buffer:
    """Storage in any scope. Its contents start undefined."""
    return Buffer(builder().allocate(choice("scope", scope, _SCOPES), nodes(shape), DType(dtype), ""))


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Buffer:
    """A tile in the block's shared memory."""
    return alloc_buffer(shape, dtype, scope)


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Buffer:
    """A tile that is spread over the registers of the threads that use it."""
    return alloc_buffer(shape, dtype, scope)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Buffer:
    """An array that each thread has to itself."""
    return alloc_buffer(shape, dtype, scope)


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Buffer:
    """Scratch memory that lasts for one call, and that all its kernels see."""
    return alloc_buffer(shape, dtype, scope)


def alloc_var(dtype: Any, *args: Any, init: Any = None, scope: str = "local.var") -> Variable:
    """A mutable scalar that each thread has to itself. It starts as `init`, or as zero."""
    values = list(args)
    if values and isinstance(values[-1], str):
        scope = values.pop()
    if len(values) + (init is not None) > 1:
        raise error("T.alloc_var takes one initial value")
    choice("the scope of a variable", scope, dict.fromkeys(("local.var", "local")))
    kind = DType(dtype)
    return Variable(builder().variable(kind, optional_node(values[0] if values else init, kind)))


def reshape(src: Buffer, shape: Any) -> Buffer:
    """The same elements, in row-major order, under another shape."""
    return view(src, shape)


def view(
    src: Buffer,
    shape: Any = None,
    dtype: Any = None,
    strides: Sequence[Any] | None = None,
    *,
    layout: Any = None,
    scale: None = None,
) -> Buffer:
    """The same bits under another shape and type: in row-major order, or `strides` elements of that type apart.

    With `layout`, it is instead the part of `src` that falls to this unit of the enclosing T.Scale.
    """
    refuse_scale_keyword(scale)
    if layout is not None:
        if any(each is not None for each in (shape, dtype, strides)):
            raise error("T.view takes a `layout`, or a shape and a type, not both")
        return part_of(src, layout)
    buffer = whole_buffer(src, "what is viewed")
    kind = DType(dtype or buffer.dtype)
    if strides is None:
        return Buffer(builder().view(buffer, None if shape is None else nodes(shape), kind))
    return Buffer(builder().strided_view(buffer, nodes(src.shape if shape is None else shape), kind, nodes(strides)))


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Sequence[Any] | None = None) -> Buffer:
    """The tensor at an address: a T.ptr parameter, or an element of a table of them."""
    if isinstance(ptr, DataPointer) and not strides:
        return view(ptr.owner, shape, dtype)
    tracer().follows_addresses = True
    return Buffer(builder().tensor_at(node(ptr), nodes(shape), DType(dtype), nodes(strides or ())))


def make_tensor_from_addr(
    addr: Any, shape: Any, dtype: Any = "float32", strides: Sequence[Any] | None = None, storage_scope: str = "global"
) -> Buffer:
    """T.make_tensor, for an address that is a pointer or a 64-bit integer."""
    tensor = make_tensor(addr, shape, dtype, strides)
    if choice("storage_scope", storage_scope, _SCOPES) is not whole_buffer(tensor, "the tensor").scope:
        raise error(
            f"`{addr}` is not known to be the start of a buffer in {storage_scope} memory",
            "use T.view of the buffer, and add the offset to its indices",
        )
    return tensor


def address_of(element: Any) -> Expr:
    """The address of an element, or of the first one of a buffer or a slice."""
    return access_ptr(element)


def access_ptr(
    base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, extent: Any = None, ignore_last_ndim: int = 0
) -> Expr:
    """The address that is `offset` elements after the start of `base`.

    Whatever the access type and extent, code that is given the address may read and write the whole buffer.
    """
    choice("access_type", access_type, dict.fromkeys(("r", "w", "rw", "wr", 1, 2, 3)))
    place = operand(base)
    if ignore_last_ndim:
        kept = place.origin[:-ignore_last_ndim]
        place = operand(Expr(builder().element(place.buffer, kept + [node(0)] * (len(place.origin) - len(kept)))))
    return Expr(builder().address(place, node(offset)))
