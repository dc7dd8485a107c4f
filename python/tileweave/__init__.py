"""A compiler, runtime and CPU simulator for tile kernels."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._core import version as __version__
from ._errors import CompileError, InternalError, SimulationError
from ._torch._startup import define_operators_with_torch as _define_operators_with_torch

if TYPE_CHECKING:
    from . import autotuner, compat, distributed, language, layout, math, nn, ops, profiler, testing, utils
    from ._base._settings import set_log_level
    from ._base._simulation import simulation
    from ._base._target import Target
    from ._build._cache import disable_cache, enable_cache, is_cache_enabled
    from ._build._pass_configs import PassConfigKey
    from ._build._recipe import register_cuda_postproc, register_cuda_postproc_callback
    from ._jit._compile import compile, lower, par_compile
    from ._jit._custom_op import custom_op
    from ._jit._function import jit
    from ._jit._kernel import JITKernel, Kernel, load
    from ._runtime._profiling._supply import TensorSupplyType
    from ._runtime._signature import KernelParam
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
    "custom_op",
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
    "nn",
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

# Everything else is imported at first use, so that `import tileweave` stays quick. A name that is not here is a module.
_DEFINED_IN = {
    "disable_cache": "_build._cache",
    "enable_cache": "_build._cache",
    "is_cache_enabled": "_build._cache",
    "compile": "_jit._compile",
    "lower": "_jit._compile",
    "par_compile": "_jit._compile",
    "custom_op": "_jit._custom_op",
    "jit": "_jit._function",
    "JITKernel": "_jit._kernel",
    "Kernel": "_jit._kernel",
    "load": "_jit._kernel",
    "PassConfigKey": "_build._pass_configs",
    "register_cuda_postproc": "_build._recipe",
    "register_cuda_postproc_callback": "_build._recipe",
    "set_log_level": "_base._settings",
    "KernelParam": "_runtime._signature",
    "simulation": "_base._simulation",
    "TensorSupplyType": "_runtime._profiling._supply",
    "Target": "_base._target",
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
    if name not in _DEFINED_IN:
        return importlib.import_module(f".{name}", __name__)
    value = globals()[name] = getattr(importlib.import_module(f".{_DEFINED_IN[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)


_define_operators_with_torch()
