"""`tilelang.carver.arch`: what a GPU has, from the compiler's record of its architecture."""

from __future__ import annotations

from typing import Any, NoReturn

from ... import _core
from ..._base._device import get_num_sms
from ..._base._target import resolve_target
from .._tvm import Target

__all__ = [
    "CDNA",
    "CUDA",
    "TileDevice",
    "auto_infer_current_arch",
    "get_arch",
    "get_cuda_device_properties",
    "get_device_name",
    "get_max_dynamic_shared_size_bytes",
    "get_num_sms",
    "get_registers_per_block",
    "get_shared_memory_per_block",
    "has_mma_support",
    "is_ada_arch",
    "is_ampere_arch",
    "is_cdna_arch",
    "is_cuda_arch",
    "is_hopper_arch",
    "is_volta_arch",
]

_STATIC_SHARED_BYTES = 48 * 1024
_UNITS = {"bytes": 1, "kb": 1024, "mb": 1024 * 1024}


class CUDA:
    """The rates are those of one GPU that stands for the target's architecture."""

    platform = "CUDA"
    warp_size = 32
    sm_partition = 4

    def __init__(self, target: object = None) -> None:
        resolved = resolve_target(target)
        self.target = Target(resolved)
        self.record = _core.Architecture.named(resolved.arch)
        self.name = self.record.peaks.gpu
        self.sm_version = self.record.capability
        self.compute_capability = str(self.sm_version)
        self.compute_max_core = self.record.peaks.multiprocessors
        self.smem_cap = self.max_smem_usage = self.record.limits.shared_bytes
        self.reg_cap = self.record.limits.registers_per_sm
        self.l2_cache_size_bytes = self.record.peaks.l2_bytes


TileDevice = get_arch = auto_infer_current_arch = CUDA


def CDNA(target: object = None) -> NoReturn:
    """Programs import it beside `CUDA`, and choose by the machine."""
    raise ValueError("CDNA is AMD's architecture, and tileweave compiles only for NVIDIA's GPUs")


def is_cuda_arch(arch: object) -> bool:
    return isinstance(arch, CUDA)


def _between(first: int, last: int) -> Any:
    return lambda arch: first <= arch.sm_version <= last


has_mma_support = is_cuda_arch
is_volta_arch, is_ampere_arch, is_ada_arch = _between(70, 79), _between(80, 88), _between(89, 89)
is_hopper_arch = _between(90, 99)


def is_cdna_arch(arch: object) -> bool:
    return False


def get_cuda_device_properties(device_id: int = 0) -> Any:
    """torch's, or None without a GPU."""
    import torch

    return torch.cuda.get_device_properties(device_id) if torch.cuda.is_available() else None


def get_device_name(device_id: int | None = None) -> str:
    gpu = None if resolve_target().simulated else _core.find_gpu(device_id)
    return "tileweave simulator" if gpu is None else gpu.name


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    return _STATIC_SHARED_BYTES // _UNITS[format]


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    limits = CUDA().record.limits
    return (limits.shared_bytes + limits.reserved_shared_bytes) // _UNITS[format]


def get_registers_per_block(device_id: int = 0) -> int:
    return CUDA().reg_cap
