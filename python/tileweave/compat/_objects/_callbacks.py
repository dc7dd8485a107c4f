"""The CUDA post-processor, which TileLang keeps in tvm-ffi's table of global functions."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..._build import _recipe
from .._tvm import Target

_NAME = "tilelang_callback_cuda_postproc"


def _in_global_table() -> _recipe.Postprocessor | None:
    ffi = sys.modules.get("tvm_ffi")  # Nothing can have been registered without it.
    function = ffi.get_global_func(_NAME, allow_missing=True) if ffi else None
    return None if function is None else lambda code, target: function(code, Target(target))


def register_cuda_postproc(func: _recipe.Postprocessor | None, override: bool = True) -> None:
    """Also takes the place of one that is in the table."""
    if _in_global_table():
        if not override:
            raise ValueError("a CUDA post-processor is registered already; pass override=True to replace it")
        sys.modules["tvm_ffi"].remove_global_func(_NAME)
    _recipe.register_cuda_postproc(func, override)


def register_cuda_postproc_callback(func: Any = None, override: bool = True) -> Any:
    if not callable(func):
        return functools.partial(register_cuda_postproc_callback, override=override if func is None else func)
    register_cuda_postproc(func, override)
    return func


def register_for_other_target(func: Any = None, override: bool = True) -> Any:
    """No code is made for that target, so its post-processor is never called."""
    return func if callable(func) else register_for_other_target


_recipe.postprocessor_sources.append(_in_global_table)
