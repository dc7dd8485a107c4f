"""A compiler, runtime and CPU simulator for tile kernels."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._core import version as __version__
from ._errors import CompileError, InternalError, SimulationError
from ._traceable import join_torch_when_imported as _join_torch_when_imported

if TYPE_CHECKING:
    from . import autotuner, compat, distributed, language, layout, math, ops, profiler, testing, utils
    from ._cache import disable_cache, enable_cache, is_cache_enabled
    from ._compile import compile, lower, par_compile
    from ._jit import jit
    from ._kernel import JITKernel, Kernel, load
    from ._pass_configs import PassConfigKey
    from ._program import register_cuda_postproc, register_cuda_postproc_callback
    from ._settings import set_log_level
    from ._signature import KernelParam
    from ._simulation import simulation
    from ._supply import TensorSupplyType
    from ._target import Target
    from .autotuner import autotune
    from .math import cdiv, next_power_of_2
    from .profiler import Profiler

__all__ = [
    "CompileError",
    "InternalError",
    "JITKernel",
    "Kernel",
    "KernelParam",
    "PassConfigKey",
    "Profiler",
    "SimulationError",
    "Target",
    "TensorSupplyType",
    "__version__",
    "autotune",
    "autotuner",
    "cdiv",
    "compat",
    "compile",
    "disable_cache",
    "distributed",
    "enable_cache",
    "is_cache_enabled",
    "jit",
    "language",
    "layout",
    "load",
    "lower",
    "math",
    "next_power_of_2",
    "ops",
    "par_compile",
    "profiler",
    "register_cuda_postproc",
    "register_cuda_postproc_callback",
    "set_log_level",
    "simulation",
    "testing",
    "utils",
]

# Everything else is imported at first use, so that `import tileweave` stays quick. A name without a home is a module.
_HOMES = {
    "disable_cache": "_cache",
    "enable_cache": "_cache",
    "is_cache_enabled": "_cache",
    "compile": "_compile",
    "lower": "_compile",
    "par_compile": "_compile",
    "jit": "_jit",
    "JITKernel": "_kernel",
    "Kernel": "_kernel",
    "load": "_kernel",
    "PassConfigKey": "_pass_configs",
    "register_cuda_postproc": "_program",
    "register_cuda_postproc_callback": "_program",
    "set_log_level": "_settings",
    "KernelParam": "_signature",
    "simulation": "_simulation",
    "TensorSupplyType": "_supply",
    "Target": "_target",
    "autotune": "autotuner",
    "cdiv": "math",
    "next_power_of_2": "math",
    "Profiler": "profiler",
}


def __getattr__(name: str) -> Any:
    if name in ("lazy_jit", "DataType"):  # TileLang's other spellings.
        return __getattr__("jit") if name == "lazy_jit" else __getattr__("language").dtype
    if name not in __all__:
        raise AttributeError(f"module 'tileweave' has no attribute {name!r}")
    if name not in _HOMES:
        return importlib.import_module(f".{name}", __name__)
    value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)


_join_torch_when_imported()
