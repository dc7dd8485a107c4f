"""What callables need in order to be called from code that `torch.compile` traces, without importing torch."""

from __future__ import annotations

import itertools
import sys
import weakref
from typing import Any

_serials = itertools.count()
_living: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def torch_is_tracing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def enrol(subject: object) -> str:
    """Stands for `subject` while it lives. A graph cannot hold our objects, and would make a number a variable."""
    token = str(next(_serials))
    _living[token] = subject
    return token


def enrolled(token: str) -> Any:
    return _living[token]
