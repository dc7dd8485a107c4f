"""Helpers for tests of kernels. The marks need pytest.

Where there is no GPU, kernels run on the simulator but torch has no "cuda" device. So the marks that ask for CUDA skip
there, except under `tileweave run --sim`.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import operator
import random
import sys
from collections.abc import Callable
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


@dataclasses.dataclass(frozen=True)
class _Requirement:
    """A decorator, with or without arguments, that skips a test which cannot run here."""

    reason: str
    can_run: Callable[[], bool]
    can_compile: bool = False

    def __call__(self, test: Any = None, *, support_required: str = "compile-and-run") -> Any:
        (mark,) = self.marks(support_required)
        return mark if test is None else mark(test)

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        """For `pytest.param`. A test that runs no kernel may ask for "compile-only"."""
        if support_required not in ("compile-and-run", "compile-only"):
            raise ValueError(f'support_required must be "compile-and-run" or "compile-only", not {support_required!r}')
        return [_skip_unless(self.can_compile if support_required == "compile-only" else self.can_run(), self.reason)]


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


def _requires_other_backend(name: str) -> _Requirement:
    return _Requirement(f"tileweave does not target {name}", lambda: False)


requires_cuda = _Requirement("needs a GPU, or `tileweave run --sim`", _has_cuda, can_compile=True)
requires_cuda_or_cdna = requires_cuda
requires_distributed = requires_cuda  # Ranks can share one GPU.
requires_rocm = _requires_other_backend("ROCm")
requires_metal = _requires_other_backend("Metal")
requires_llvm = _requires_other_backend("LLVM")
requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")
