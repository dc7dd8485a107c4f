"""What torch is doing in this process. Asking never imports it."""

from __future__ import annotations

from typing import Any

from .. import _core

_torch: Any = None  # Not taken from sys.modules, which also has one that another thread is still importing.
torch_tensors: _core.TorchTensors | None = None


def set_imported(torch: Any) -> None:
    global _torch, torch_tensors
    _torch, torch_tensors = torch, _core.TorchTensors.find(torch)


def dynamo_is_tracing() -> bool:
    """Whether `torch.compile` is reading this code, rather than Python running it."""
    return _torch is not None and _torch.compiler.is_dynamo_compiling()


def has_dispatch_mode() -> bool:
    """Whether tensors may be fake, and integers symbolic."""
    return _torch is not None and _torch._C._len_torch_dispatch_stack() > 0
