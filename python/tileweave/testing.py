"""Helpers for tests of kernels. The marks need pytest.

Where there is no GPU, kernels run on the simulator but torch has no "cuda" device. So the marks that ask for CUDA skip
there, except under `tileweave run --sim`.
"""

from __future__ import annotations

import functools
import importlib.util
import operator
import random
import sys
from typing import Any, NoReturn

from . import _core
from ._base import _arrays
from ._base._settings import switched_on
from ._base._target import resolve_target
from ._build._cache import switched_off as without_kernel_cache
from ._runtime._profiling._compare import torch_assert_close

__all__ = [
    "main",
    "requires_cuda",
    "requires_cuda_compute_version",
    "requires_cuda_compute_version_eq",
    "requires_cuda_compute_version_ge",
    "requires_cuda_compute_version_gt",
    "requires_cuda_compute_version_le",
    "requires_cuda_compute_version_lt",
    "requires_cuda_or_cdna",
    "requires_distributed",
    "requires_llvm",
    "requires_metal",
    "requires_package",
    "requires_rocm",
    "set_random_seed",
    "torch_assert_close",
    "without_kernel_cache",
]

_COMPARISONS = {"ge": operator.ge, "gt": operator.gt, "eq": operator.eq, "le": operator.le, "lt": operator.lt}


def main() -> NoReturn:
    """Runs pytest on the calling file, with the program's arguments."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_globals["__file__"], *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    """Seeds `random`, NumPy and torch."""
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)
    if torch := _arrays.optional_torch():
        torch.manual_seed(seed)


def _skip_unless(condition: bool, reason: str) -> Any:
    import pytest

    return pytest.mark.skipif(not condition, reason=reason)


def _has_cuda() -> bool:
    return switched_on("SIMULATE") or _core.find_gpu() is not None


def requires_cuda(test: Any) -> Any:
    """Skips `test` where torch has no "cuda" device."""
    return _skip_unless(_has_cuda(), "needs a GPU, or `tileweave run --sim`")(test)


def requires_distributed(test: Any) -> Any:
    """Skips `test` where torch has no "cuda" device. One is enough, since ranks can share it."""
    return requires_cuda(test)


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Any:
    """A mark that compares the compute capability; `mode` is "ge", "gt", "eq", "le" or "lt"."""
    if mode not in _COMPARISONS:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _COMPARISONS))}, but is {mode!r}")
    holds = _has_cuda() and _COMPARISONS[mode](resolve_target("cuda").capability, (major_version, minor_version))
    return _skip_unless(holds, f"needs a compute capability {mode} {major_version}.{minor_version}")


def requires_package(*names: str) -> Any:
    """A mark that skips unless all these packages are installed."""
    return _skip_unless(all(map(_is_installed, names)), f"needs {', '.join(names)}")


def _is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def _requires_other_backend(name: str, test: Any) -> Any:
    return _skip_unless(False, f"tileweave does not target {name}")(test)


requires_cuda_or_cdna = requires_cuda
requires_rocm = functools.partial(_requires_other_backend, "ROCm")
requires_metal = functools.partial(_requires_other_backend, "Metal")
requires_llvm = functools.partial(_requires_other_backend, "LLVM")
requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")
