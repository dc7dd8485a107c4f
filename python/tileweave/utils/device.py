"""The device on which kernels run by default: the current GPU, or the simulator."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._base._device import get_num_sms, torch_device
from .._base._target import resolve_target

__all__ = ["get_current_device", "get_num_sms", "get_shared_memory_bytes"]


def get_current_device() -> Any:
    """The torch device whose tensors kernels take."""
    return torch_device(resolve_target().simulated)


def get_shared_memory_bytes() -> int:
    """The most shared memory that a block can have on the default target, for choosing tiles."""
    return int(_core.Architecture.named(resolve_target().arch).limits.shared_bytes)
