"""Finds NVRTC. NVIDIA's wheels come first; the extension then tries CUDA_HOME and the system."""

from __future__ import annotations

import functools
import os
import sys

from .. import _core

# Where the wheels for CUDA 12 and 13 put their files. 12 comes first, as its code runs on either's driver.
_WHEEL_FOLDERS = ("cuda_nvrtc", "cuda_runtime", "cuda_nvcc", "cuda_cccl", "nvjitlink", "cu13")


@functools.cache
def prepare() -> None:
    """Tells the extension where the wheels are."""
    roots = [os.path.join(entry, "nvidia", name) for name in _WHEEL_FOLDERS for entry in sys.path if entry]

    def existing(kind: str) -> list[str]:
        return [folder for root in roots if os.path.isdir(folder := os.path.join(root, kind))]

    _core.set_cuda_search_paths(existing("lib"), existing("include"))


@functools.cache
def identity() -> str:
    """Changes whenever this build of tileweave, or NVRTC, does."""
    prepare()
    return f"{_core.build_id().hex()} {_core.nvrtc_identity()}"
