"""Questions about the target and the CUDA toolkit."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._base._target import resolve_target
from .._build import _toolchain


def _from(major: int) -> Callable[..., bool]:
    return lambda target=None, *details: resolve_target(target).capability[0] >= major


def _just(major: int) -> Callable[..., bool]:
    return lambda target=None: resolve_target(target).capability[0] == major


def never(*args: Any) -> bool:
    """Whether the target, or the machine, is of a kind that tileweave has no code for."""
    return False


# A target that is older than sm_80, or not NVIDIA's, cannot be made.
target_is_cuda = target_has_async_copy = target_has_ldmatrix = have_mbarrier = _from(8)
target_has_bulk_copy = target_has_stmatrix = have_tma = have_pdl = _from(9)
target_is_ampere = _just(8)
target_is_hopper = is_hopper = _just(9)
target_is_sm120 = _just(12)


def check_cuda_availability() -> bool:
    """Whether CUDA code can be compiled."""
    try:
        get_cuda_version()
    except RuntimeError:
        return False
    return True


def get_target_compute_version(target: object = None) -> str:
    return "{}.{}".format(*resolve_target(target).capability)


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor = compute_version.split(".")[:2]
    return int(major), int(minor)


def get_target_arch(compute_version: str | Sequence[int]) -> str:
    """What follows "sm_" in the name of the architecture."""
    major, minor = parse_compute_version(compute_version) if isinstance(compute_version, str) else compute_version
    return f"{major}{minor}{'a' if major >= 9 else ''}"


def _version_from(major: int, minor: int) -> Callable[[str], bool]:
    return lambda compute_version: parse_compute_version(compute_version) >= (major, minor)


have_fp16, have_int8, have_bf16, have_fp8 = (_version_from(*first) for first in ((5, 3), (6, 1), (8, 0), (8, 9)))


def have_tensorcore(compute_version: str | None = None, target: object = None) -> bool:
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)


def get_cuda_version(cuda_path: object = None) -> tuple[int, int]:
    """That of NVRTC, which is the compiler here."""
    _toolchain.prepare()
    return divmod(_core.nvrtc_version_and_path()[0], 100)


def _cuda_home() -> str:
    nvcc = shutil.which("nvcc")
    beside_nvcc = nvcc and os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
    usual = "/usr/local/cuda" if os.path.isdir("/usr/local/cuda") else ""
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or beside_nvcc or usual


CUDA_HOME = _cuda_home()  # Empty if there is no toolkit, which tileweave does not need.


def get_nvcc_compiler() -> str:
    return os.path.join(find_cuda_path(), "bin", "nvcc")


def find_cuda_path() -> str:
    if not CUDA_HOME:
        raise RuntimeError("there is no CUDA toolkit; set CUDA_HOME")
    return CUDA_HOME
