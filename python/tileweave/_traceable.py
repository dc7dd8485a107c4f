"""What callables need in order to be called from code that `torch.compile` traces, without importing torch."""

from __future__ import annotations

import itertools
import sys
import weakref
from typing import Any

_serials = itertools.count()
_living: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def torch_is_tracing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def enrol(subject: object) -> int:
    """A number that stands for `subject` while it lives. A graph can hold numbers, and not our objects."""
    serial = next(_serials)
    _living[serial] = subject
    return serial


def enrolled(serial: int) -> Any:
    return _living[serial]
