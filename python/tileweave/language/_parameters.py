"""The types of a kernel's parameters."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .. import _core
from ._dtypes import DType
from ._memory import make_tensor
from ._tracer import error
from ._values import Buffer, Expr, Node, describe, nodes, size

__all__ = ["FragmentBuffer", "LocalBuffer", "Ref", "SharedBuffer", "StridedTensor", "Tensor", "dynamic"]


class Tensor:
    """A contiguous row-major tensor in global memory: `T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`.

    With `data`, in a function's body, it is the same as T.make_tensor, and may have `strides`.
    """

    def __new__(
        cls, shape: Any, dtype: Any = "float32", data: Any = None, *, strides: Any = None, scope: str = "global"
    ) -> Any:
        return super().__new__(cls) if data is None else make_tensor(data, shape, dtype, strides)

    def __init__(self, shape: Any, dtype: Any = "float32", data: None = None, *, scope: str = "global") -> None:
        self._shape = nodes(shape)
        self._strides: list[Node] = []
        self._scope = scope
        self.dtype = DType(dtype)

    @property
    def shape(self) -> list[Any]:
        """The declared extents."""
        return [size(extent) for extent in self._shape]

    @property
    def strides(self) -> list[Any]:
        """The declared strides, in elements; empty if it is contiguous."""
        return [size(stride) for stride in self._strides]

    def __class_getitem__(cls, key: Any) -> Tensor:
        if not isinstance(key, tuple) or all(isinstance(part, int | Expr) for part in key):
            return cls(key)
        return cls(*key)


class StridedTensor(Tensor):
    """A tensor in global memory whose strides, in elements, are given. They may be dynamic.

    With `data`, in a function's body, it is the same as T.make_tensor.
    """

    def __new__(
        cls, shape: Any, strides: Sequence[Any], dtype: Any = "float32", *, scope: str = "global", data: Any = None
    ) -> Any:
        return object.__new__(cls) if data is None else make_tensor(data, shape, dtype, strides)

    def __init__(
        self, shape: Any, strides: Sequence[Any], dtype: Any = "float32", *, scope: str = "global", data: None = None
    ) -> None:
        super().__init__(shape, dtype, scope=scope)
        self._strides = nodes(strides)


class _OnChipBuffer:
    def __init__(self, shape: Any = None, dtype: Any = "float32", **_: Any) -> None:
        self.shape = shape
        self.dtype = dtype

    def __class_getitem__(cls, key: Any) -> _OnChipBuffer:
        return cls(*key) if isinstance(key, tuple) and len(key) == 2 else cls(key)


class SharedBuffer(_OnChipBuffer):
    """Notes that a macro's parameter is a shared buffer. It is not checked."""


class FragmentBuffer(_OnChipBuffer):
    """Notes that a macro's parameter is a fragment. It is not checked."""


class LocalBuffer(_OnChipBuffer):
    """Notes that a macro's parameter is a local buffer. It is not checked."""


class Ref:
    """Marks a macro's parameter as the caller's own variable, element or slice: assigning to it stores there."""


def split_names(names: str) -> list[str]:
    found = re.findall(r"[^\s,]+", names) if isinstance(names, str) else []
    if not found:
        raise error(f'expected names, as in "m, n", but got {names!r}')
    return found


def dynamic(names: str, dtype: Any = "int32") -> Any:
    """A size that each call reads from its tensors. Several names, split by commas or spaces, give a tuple."""
    kind = DType(dtype)
    if not kind.startswith(("int", "uint")) or kind.lanes != 1:
        raise error(f"a dynamic size is an integer, not {kind}")
    sizes = tuple(Expr(Node.variable(name, kind)) for name in split_names(names))
    return sizes[0] if len(sizes) == 1 else sizes


def is_run_time_type(annotation: Any) -> bool:
    is_tensor_class = isinstance(annotation, type) and issubclass(annotation, Tensor)
    return is_tensor_class or isinstance(annotation, Tensor | DType | Expr)


def declare_parameter(builder: _core.Builder, name: str, annotation: Any) -> Buffer | Expr:
    if isinstance(annotation, Tensor) and annotation._scope == "global":
        return Buffer(builder.tensor(name, annotation._shape, annotation.dtype, annotation._strides))
    if isinstance(annotation, Expr) and annotation._node.is_variable:
        return Expr(builder.scalar(annotation._node))
    if isinstance(annotation, str) or any(annotation is kind for kind in (int, float, bool)):
        return Expr(builder.scalar(Node.variable(name, DType(annotation))))
    found = "no annotation" if annotation is None else f"{describe(annotation)} as its annotation"
    raise error(
        f"the parameter `{name}` has {found}, which is not the type of a kernel's argument",
        "annotate it as T.Tensor(shape, dtype), T.ptr or a scalar type such as T.int32",
    )
