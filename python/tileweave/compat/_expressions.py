"""What `tvm.tir` has for making expressions, beyond the names of `T`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import language as T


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
