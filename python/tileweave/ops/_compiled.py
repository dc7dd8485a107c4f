"""Compiles each kernel once for each target, however many ranks of the process ask for it at the same moment."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

from .._base._target import rank_default
from .._jit._compile import compile
from .._jit._kernel import JITKernel
from ..language import PrimFunc


def compiled(**options: Any) -> Callable[[Callable[..., PrimFunc]], Callable[..., JITKernel]]:
    """Like `tileweave.jit` on a factory with positional arguments, but for the target of the calling rank."""

    def decorate(factory: Callable[..., PrimFunc]) -> Callable[..., JITKernel]:
        kernels: dict[Hashable, JITKernel] = {}
        lock = threading.Lock()

        @functools.wraps(factory)
        def kernel_for(*arguments: Hashable) -> JITKernel:
            key = rank_default.target, arguments
            if key not in kernels:
                with lock:
                    if key not in kernels:
                        kernels[key] = compile(factory(*arguments), **options)
            return kernels[key]

        return kernel_for

    return decorate


def name_of(dtype: Any) -> str:
    """The language's name for a torch dtype."""
    return str(dtype).removeprefix("torch.")
