"""What `tvm.tir` has for making expressions and buffers, beyond the names of `T`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from .. import _core
from .. import language as T
from ..language._control import Block, DeviceLoop
from ..language._decisions import Decisions
from ..language._tracer import Tracer, active_tracer, tracing
from ..language._values import Buffer, nodes

IRBuilderFrame = Block | DeviceLoop | T.If | T.Then  # For `isinstance`: what opens a scope of a kernel.


def const(value: Any, dtype: Any = None) -> Any:
    default = "bool" if isinstance(value, bool) else "int32" if isinstance(value, int) else "float32"
    return T.dtype(dtype or default)(value)


def convert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(convert, value))
    return const(value) if isinstance(value, int | float) else value


def reinterpret(dtype: Any, value: Any) -> Any:
    return T.reinterpret(value, dtype)


def all_of(*conditions: Any, span: object = None) -> Any:
    return functools.reduce(T.And, conditions)


def any_of(*conditions: Any, span: object = None) -> Any:
    return functools.reduce(T.Or, conditions)


def decl_buffer(
    shape: Any,
    dtype: Any = "float32",
    name: str = "buffer",
    data: Any = None,
    strides: Sequence[Any] | None = None,
    *,
    scope: str = "global",
) -> Buffer:
    """Outside a function, it is a buffer that no kernel has: one to make a layout for, or to ask about."""
    if active_tracer() or data is not None:
        return cast(Buffer, T.decl_buffer(shape, dtype, data, strides, scope=scope or "global"))
    aside = Tracer(name, _core.Location(), Decisions())
    with tracing(aside):
        if scope in ("", "global"):
            return Buffer(aside.builder.tensor(name, nodes(shape), T.dtype(dtype), nodes(strides or ())))
        if strides:
            raise NotImplementedError(f"in tileweave only a global buffer has strides, and `{name}` is in {scope}")
        aside.builder.begin_kernel(nodes(1), [])
        buffer = T.alloc_buffer(shape, dtype, scope)
        aside.builder.name(buffer._buffer, name)
        return buffer


class IndexMap:
    """A function from indices to indices."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: object = None,
        *,
        index_dtype: Any = "int64",
    ) -> IndexMap:
        return IndexMap(mapping_function)

    def map_indices(self, indices: Sequence[Any]) -> list[Any]:
        mapped = self._function(*indices)
        return list(mapped) if isinstance(mapped, Sequence) else [mapped]
