"""What `tileweave explain` does inside each process of the script."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from .._base._imports import when_imported
from .._base._settings import logger, setting
from .._build._report import Report
from .._jit import _program
from . import _check, _labels, _profiling, _script

# The simulator gets through tensors of this many elements in a few seconds.
_MOST_ELEMENTS = 1 << 20
# The usual ways in which a script compares results.
_CHECKS = {
    "torch": ("allclose", "equal"),
    "torch.testing": ("assert_close", "assert_allclose"),
    "numpy": ("allclose", "array_equal"),
    "numpy.testing": ("assert_allclose", "assert_array_equal"),
    "tileweave._runtime._profiling._compare": ("torch_assert_close",),
}

_skipping = threading.Event()


def record_into(folder: str) -> None:
    """Has each kernel leave its entry there as soon as it can, so that a crash loses none."""
    mode = setting("EXPLAIN_MODE")
    _program.listeners.append(
        functools.partial({"check": _check.watch, "profile": _profiling.watch}.get(mode or "", _record), folder)
    )
    if mode != "explain":
        return
    for module, names in _CHECKS.items():
        when_imported(module, functools.partial(_waive_checks, names))


def _record(folder: str, program: _program.Program) -> None:
    program.caller.intercept = _unless_large
    report = Report(program.recipe, program.log)
    _script.leave(folder, {**_labels.identity(report), "html": report._article(), "text": str(report)})


def _unless_large(launch: Callable[..., Any]) -> Callable[..., Any]:
    def launch_if_small(*args: Any) -> Any:
        if sum(math.prod(getattr(arg, "shape", ())) for arg in args) <= _MOST_ELEMENTS:
            return launch(*args)
        if not _skipping.is_set():
            logger.warning("tileweave: skipping launches that are too large to simulate, and checks from here on")
        _skipping.set()
        return None

    return launch_if_small


def _waive_checks(names: Iterable[str], module: ModuleType) -> None:
    for name in names:
        if hasattr(module, name):
            setattr(module, name, _until_skipping(getattr(module, name)))


def _until_skipping(check: Callable[..., Any]) -> Callable[..., Any]:
    """Results mean nothing once a launch is skipped, and a check that failed would hide the script's later kernels."""
    return functools.wraps(check)(lambda *args, **kwargs: _skipping.is_set() or check(*args, **kwargs))
