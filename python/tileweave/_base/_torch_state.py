"""What torch is doing in this process. Asking never imports it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core

torch_tensors: _core.TorchTensors | None = None

# Every call asks these, so they become torch's own functions, with nothing in between. Use them through this module.
dynamo_is_tracing: Callable[[], bool] = bool  # Whether `torch.compile` is reading the code that asks.
dispatch_modes: Callable[[], int] = int  # With any, tensors may be fake and integers symbolic.


def set_imported(torch: Any) -> None:
    """sys.modules cannot tell this: it also has a module that another thread is still importing."""
    global torch_tensors, dynamo_is_tracing, dispatch_modes
    torch_tensors = _core.TorchTensors.find(torch)
    dynamo_is_tracing, dispatch_modes = torch.compiler.is_dynamo_compiling, torch._C._len_torch_dispatch_stack
