"""A compiler, runtime and CPU simulator for tile kernels."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._core import version as __version__
from ._errors import CompileError, InternalError, SimulationError

if TYPE_CHECKING:
    from . import language
    from ._jit import jit

__all__ = ["CompileError", "InternalError", "SimulationError", "__version__", "jit", "language"]

# Everything else is imported at first use, so that `import tileweave` stays quick.
_SUBMODULES = {"language"}
_HOMES = {"jit": "_jit"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'tileweave' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
