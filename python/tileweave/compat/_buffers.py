"""`tilelang.utils.language`: what a macro may ask about a buffer, a slice of one or an element."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from .. import language as T
from ..language._values import Buffer, Expr, Region, node, operand, size


def _buffer(value: Buffer | Region | Expr) -> Buffer:
    return value if isinstance(value, Buffer) else value.buffer


def is_global(buffer: Any) -> bool:
    return _buffer(buffer).scope() == "global"


def is_shared(buffer: Any, allow_dynamic: bool = True) -> bool:
    return _buffer(buffer).scope() == "shared" or (allow_dynamic and is_shared_dynamic(buffer))


def is_shared_dynamic(buffer: Any) -> bool:
    return _buffer(buffer).scope() == "shared.dyn"


def is_local(buffer: Any) -> bool:
    return _buffer(buffer).scope() == "local"


def is_fragment(buffer: Any) -> bool:
    return _buffer(buffer).scope() == "local.fragment"


def is_tensor_memory(buffer: Any) -> bool:
    return _buffer(buffer).scope() == "shared.tmem"


def array_reduce(array: Sequence[Any]) -> Any:
    return math.prod(array)


def get_buffer_elems(buffer: Buffer) -> Any:
    return math.prod(buffer.shape)


def bits_product(shape: Sequence[Any], dtype: Any) -> Any:
    return math.prod(shape) * T.dtype(dtype).bits * T.dtype(dtype).lanes


def retrieve_dtype(obj: Any) -> Any:
    return _buffer(obj).dtype


def retrieve_shape(obj: Any) -> list[Any]:
    """It has every axis of the buffer."""
    return obj.shape if isinstance(obj, Buffer) else list(map(size, operand(obj).extents))


def retrieve_offset(obj: Any) -> list[Any]:
    return [0] * len(obj.shape) if isinstance(obj, Buffer) else list(map(size, operand(obj).origin))


def retrieve_stride(obj: Any) -> list[Any]:
    """`obj` may also be the type of a tensor."""
    buffer = obj if isinstance(obj, T.Tensor) else _buffer(obj)
    return buffer.strides or [math.prod(buffer.shape[axis + 1 :]) for axis in range(len(buffer.shape))]


def retrieve_buffer_and_offset(obj: Any) -> tuple[Buffer, Any]:
    """The offset is that of its first element, in elements."""
    return _buffer(obj), sum(map(operator.mul, retrieve_offset(obj), retrieve_stride(obj)))


def retrieve_ptr(obj: Any, access_type: Any = "r", ignore_last_ndim: int = 0) -> Expr:
    """The address of its first element."""
    return T.access_ptr(obj, access_type, ignore_last_ndim=ignore_last_ndim)


def to_buffer_region(obj: Any, access_type: str = "rw", extents: Sequence[Any] | None = None) -> Any:
    """A buffer, a slice or an element as a slice, which is what tile operations take.

    `extents` are for the last axes, and leave one index along the others. They cannot make a slice larger.
    """
    if isinstance(obj, Region) and extents is None:
        return obj
    own = retrieve_shape(obj)
    if extents is not None and len(extents) > len(own):
        raise ValueError(f"`{obj}` has {len(own)} axes, so it cannot have the extents {list(extents)}")
    sizes = own if extents is None else [1] * (len(own) - len(extents)) + list(extents)
    if isinstance(obj, Region):
        sizes = list(map(T.min, own, sizes))
    return _buffer(obj)[tuple(slice(at, at + count) for at, count in zip(retrieve_offset(obj), sizes, strict=True))]


def prim_expr_equal(lhs: Any, rhs: Any) -> bool:
    """Whether they are equal constants, or the same expression."""
    left, right = node(lhs), node(rhs)
    return left.same_as(right) if left.value is None else bool(left.value == right.value)


def is_full_region(buffer_region: Region) -> bool:
    wanted = [0] * len(buffer_region.buffer.shape) + buffer_region.buffer.shape
    return all(map(prim_expr_equal, retrieve_offset(buffer_region) + retrieve_shape(buffer_region), wanted))


def get_prim_func_name(func: Any, default: str | None = None) -> str | None:
    return getattr(func, "__name__", default)
