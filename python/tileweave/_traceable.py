"""What callables need in order to be called from code that torch traces, without importing torch."""

from __future__ import annotations

import importlib
import itertools
import weakref
from typing import Any

from . import _core
from ._imports import when_imported

_serials = itertools.count()
_living: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_torch: Any = None  # Set once it is whole. sys.modules also has one that another thread is still importing.
torch_tensors: _core.TorchTensors | None = None


def join_torch_when_imported() -> None:
    """Defines the operators, which loading a saved program needs before any kernel has been called."""
    when_imported("torch", _join)


def _join(torch: Any) -> None:
    global _torch, torch_tensors
    if torch is not None:  # None in sys.modules forbids an import.
        importlib.import_module("._torch_operator", __package__)
        _torch, torch_tensors = torch, _core.TorchTensors.find(torch)


def dynamo_is_tracing() -> bool:
    """Whether `torch.compile` is reading this code, rather than Python running it."""
    return _torch is not None and _torch.compiler.is_dynamo_compiling()


def has_dispatch_mode() -> bool:
    """Whether tensors may be fake, and integers symbolic."""
    return _torch is not None and _torch._C._len_torch_dispatch_stack() > 0


def enrol(subject: object) -> str:
    """Stands for `subject` while it lives. A graph cannot hold our objects, and would make a number a variable."""
    token = str(next(_serials))
    _living[token] = subject
    return token


def enrolled(token: str) -> Any:
    return _living[token]
