"""What TileScale programs ask about their GPUs."""

from __future__ import annotations

import itertools
import sys
from typing import Any

import torch

from ... import _core
from ..._base._target import resolve_target


def CUDA_CHECK(err: Any) -> None:
    """Raises RuntimeError unless a status of cuda-python, or the first of a tuple, is success."""
    status = err[0] if isinstance(err, tuple) else err
    if int(status) == 0:
        return
    # The function that words a status is in the module of its type, wherever this version of cuda-python has that.
    module = sys.modules.get(type(status).__module__)
    describe = getattr(module, "cudaGetErrorString", None) or getattr(module, "cuGetErrorString", None)
    text = describe(status)[1] if describe else None
    name = getattr(status, "name", f"CUDA error {int(status)}")
    raise RuntimeError(f"{name}: {text.decode()}" if text else name)


def cuda_stream_max_priority() -> int:
    """The priority of the most urgent streams."""
    return 0 if resolve_target().simulated else int(min(torch.cuda.Stream.priority_range()))


def _gpu_pairs() -> list[tuple[int, int]]:
    return [] if resolve_target().simulated else list(itertools.permutations(range(torch.cuda.device_count()), 2))


def supports_p2p_native_atomic() -> bool:
    """Whether the GPUs have atomics on each other's memory. Ranks on one GPU do."""
    return all(_core.has_peer_atomics(*pair) for pair in _gpu_pairs())


def has_fullmesh_nvlink() -> bool:
    """Whether every pair of GPUs has NVLink, going by peer atomics, which PCIe does not carry."""
    return supports_p2p_native_atomic()


def supports_multicast() -> bool:
    """Always, since a multimem call needs no switch."""
    return True


def supports_fabric_memory() -> bool:
    """Never, since no heap uses it."""
    return False
