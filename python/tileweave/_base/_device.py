"""The device on which kernels run by default: the current GPU, or the simulator."""

from __future__ import annotations

import functools
from typing import Any

from .. import _core
from . import _simulation
from ._target import resolve_target


def torch_device(simulated: bool) -> Any:
    import torch

    return _simulated_gpu() if simulated else torch.device("cuda", torch.cuda.current_device())


@functools.cache
def _simulated_gpu() -> Any:
    """Always the same object, which is how `tileweave run --sim` tells it from the host."""
    import torch

    return torch.device("cpu")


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
