"""Finds NVRTC. NVIDIA's wheels come first; the extension then tries CUDA_HOME and the system."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from .. import _core

# Where NVIDIA's wheels put their files.
_CUDA_12, _CUDA_13 = ("cuda_nvrtc", "cuda_runtime", "cuda_nvcc", "cuda_cccl", "nvjitlink"), ("cu13",)


def _driver_version() -> int | None:
    """13000 for CUDA 13.0. Asking does not start the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return version.value if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


@functools.cache
def prepare() -> None:
    """Tells the extension where the wheels are. CUDA 13 has more targets, so it comes first if the driver runs its code."""
    folders = _CUDA_13 + _CUDA_12 if (_driver_version() or 13000) >= 13000 else _CUDA_12 + _CUDA_13
    roots = [os.path.join(entry, "nvidia", name) for name in folders for entry in sys.path if entry]

    def existing(kind: str) -> list[str]:
        return [folder for root in roots if os.path.isdir(folder := os.path.join(root, kind))]

    _core.set_cuda_search_paths(existing("lib"), existing("include"))


@functools.cache
def identity() -> str:
    """Changes whenever this build of tileweave, or NVRTC, does."""
    prepare()
    return f"{_core.build_id().hex()} {_core.nvrtc_identity()}"
