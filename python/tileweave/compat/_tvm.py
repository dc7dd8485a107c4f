"""The little of TVM that TileLang programs touch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from .. import language as T
from .._base._target import resolve_target

PrimExpr = T.PrimExpr
PrimFunc = T.PrimFunc


class _Kind(str):
    @property
    def name(self) -> str:
        return str(self)


class Target:
    """Entering one has no effect: tileweave takes the target as an argument."""

    def __init__(self, target: object, host: object = None) -> None:
        resolved = resolve_target(target)
        self.kind = _Kind(resolved.kind)
        self.arch = resolved.arch
        self.attrs = {"arch": resolved.arch}

    def __str__(self) -> str:
        return f"{self.kind} -arch={self.arch}"

    def __enter__(self) -> Target:
        return self

    def __exit__(self, *exception: object) -> None:
        return None


@contextlib.contextmanager
def PassContext(opt_level: int = 2, config: Mapping[Any, Any] | None = None) -> Iterator[None]:
    if config:
        raise NotImplementedError("tileweave has no pass context; give pass_configs= to compile, jit or lower")
    yield


def const(value: Any, dtype: Any = None) -> Any:
    default = "bool" if isinstance(value, bool) else "int32" if isinstance(value, int) else "float32"
    return T.dtype(dtype or default)(value)


def reinterpret(dtype: Any, value: Any) -> Any:
    return T.reinterpret(value, dtype)
