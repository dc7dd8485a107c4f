"""apache-tvm-ffi, which carries every call to a launcher."""

from __future__ import annotations

import functools
from typing import Any

from .._errors import InternalError, SimulationError


@functools.cache
def ffi() -> Any:
    """tvm_ffi, which imports torch and so waits for the first call."""
    import tvm_ffi

    tvm_ffi.register_error("tileweave.SimulationError", SimulationError)
    tvm_ffi.register_error("tileweave.InternalError", InternalError)
    return tvm_ffi
