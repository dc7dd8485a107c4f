"""The device on which kernels run by default: the current GPU, or the simulator."""

from __future__ import annotations

from typing import Any

from .. import _core, _simulation
from .._supply import torch_device
from .._target import resolve_target

__all__ = ["get_current_device", "get_num_sms"]


def get_current_device() -> Any:
    """The torch device whose tensors kernels take."""
    return torch_device(resolve_target().simulated)


def get_num_sms(device_id: int | None = None) -> int:
    """How many multiprocessors the device has, or this rank's partition of it."""
    if resolve_target().simulated:
        return _simulation.current().multiprocessors
    if _core.rank_multiprocessors() > 0:
        return _core.rank_multiprocessors()
    gpu = _core.find_gpu(device_id)
    if gpu is None:
        raise RuntimeError("there is no such GPU")
    return gpu.multiprocessors
