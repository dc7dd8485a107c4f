"""The names that `T` has from TVM's own script: makers of expressions, and declarations of buffers and blocks."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _math
from ._dtypes import DType
from ._memory import alloc_buffer, make_tensor, view
from ._tracer import builder, error, tracer
from ._values import Buffer, DataPointer, Expr, node, nodes, static_int


class _Constants(type):
    holds: type

    def __call__(cls, dtype: Any, value: Any, span: object = None) -> Any:
        return DType(dtype)(value)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Expr) and isinstance(instance._node.value, cls.holds)


class IntImm(metaclass=_Constants):
    holds = int


class FloatImm(metaclass=_Constants):
    holds = float


def _binary(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The result is an expression even if both operands are Python's numbers."""
    return lambda a, b, span=None: operation(a if isinstance(a, Expr) or isinstance(b, Expr) else Expr(node(a)), b)


def _divide(a: Any, b: Any) -> Any:
    return a / b if any("float" in node(each).dtype for each in (a, b)) else _math.truncdiv(a, b)


def _shuffle(vectors: Sequence[Any], indices: Sequence[Any], span: object = None) -> Expr:
    values = [Expr(node(vector)) for vector in vectors]
    lanes = [each if each.dtype.lanes == 1 else each[lane] for each in values for lane in range(each.dtype.lanes)]
    numbers = [static_int(index, "a lane") for index in indices]
    if not numbers or not all(0 <= number < len(lanes) for number in numbers):
        raise error(f"T.Shuffle chooses among {len(lanes)} lanes, so it cannot take {numbers}")
    chosen = [lanes[number] for number in numbers]
    return chosen[0] if len(chosen) == 1 else DType(f"{chosen[0].dtype}x{len(chosen)}")(*chosen)


def _call_intrin(dtype: Any, func_name: Any, *args: Any) -> Any:
    name = str(getattr(func_name, "name", func_name)).rpartition(".")[2]
    if name not in _math.__all__:
        raise error(f"T.call_intrin can call only the scalar functions of T, not {func_name!r}")
    return DType(dtype)(getattr(_math, name)(*args))


def _access_ptr(ptype: Any, data: Any, offset: Any, extent: Any = None, rw_mask: Any = None) -> Expr:
    if not isinstance(data, DataPointer):
        raise error(f"T.tvm_access_ptr takes the `data` of a buffer, not `{data}`")
    dtype = ptype.dtype if isinstance(ptype, Expr) else DType(ptype)
    return (data.owner if dtype == data.owner.dtype else view(data.owner, dtype=dtype)).access_ptr(offset=offset)


def _match_buffer(param: Any, shape: Any, dtype: Any = "float32", *, strides: Any = None, align: int = -1) -> Buffer:
    return Buffer(builder().match_tensor(node(param), nodes(shape), DType(dtype), nodes(strides or ())))


def _decl_buffer(
    shape: Any, dtype: Any = "float32", data: Any = None, strides: Any = None, *, scope: str = "global", name: str = ""
) -> Buffer:
    return alloc_buffer(shape, dtype, scope) if data is None else make_tensor(data, shape, dtype, strides)


@contextlib.contextmanager
def _block(name: str = "", no_realize: bool = False) -> Iterator[None]:
    first = builder().position()
    if first is None:
        yield
        return
    tracer().block_safe_values.append({})
    try:
        yield
    finally:
        safe_values = tracer().block_safe_values.pop()
    for tensor, value in safe_values.items():
        builder().set_safe_value_since(first, tensor, value)


def _describe_block(*regions_or_attributes: Any) -> None:
    """The compiler finds out for itself what a block reads and writes."""


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": _math.truncmod,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": _math.min,
    "Max": _math.max,
    **{name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}

NAMES: dict[str, Any] = {
    **{name: _binary(operation) for name, operation in _OPERATORS.items()},
    **dict.fromkeys(("block", "sblock"), _block),
    **dict.fromkeys(("block_attr", "reads", "sblock_attr", "writes"), _describe_block),
    "FloatImm": FloatImm,
    "IntImm": IntImm,
    "Shuffle": _shuffle,
    "call_intrin": _call_intrin,
    "decl_buffer": _decl_buffer,
    "match_buffer": _match_buffer,
    "ramp": _math.Ramp,
    "tvm_access_ptr": _access_ptr,
    "type_annotation": DType,
}
