"""Small parts of TileLang's interface that tileweave's own has no use for."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core, language, layout
from ..testing import _requires_other_backend
from ..utils.device import get_shared_memory_bytes

requires_ascend = _requires_other_backend("Ascend")
requires_cdna = requires_gfx950 = _requires_other_backend("ROCm")
requires_cutedsl = _requires_other_backend("the CuTe DSL")


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any]:
    """The older form, whose panels lie side by side in the row."""
    panel, row, column = layout.get_swizzle_layout(row_idx, col_idx, row_size, dtype, swizzle_bytes)
    kind = language.dtype(dtype)
    width = swizzle_bytes or _core.IndexMap.widest_swizzle(row_size, kind)
    return row, panel * (width * 8 // kind.bits) + column


def device_synchronize(device: Any = None) -> None:
    import torch

    if torch.cuda.is_available() and str(device) != "cpu":
        torch.cuda.synchronize(device)


def get_max_dynamic_shared_memory(device: Any = None) -> int:
    """That of the default target, for which kernels are compiled whichever device runs them."""
    return get_shared_memory_bytes()


def is_float8_dtype(dtype: Any) -> bool:
    return str(dtype).removeprefix("torch.").startswith("float8")


def fp8_remove_negative_zeros_(tensor: Any) -> None:
    import torch

    tensor.view(torch.uint8).masked_fill_(tensor.float() == 0, 0)


@contextlib.contextmanager
def suppress_stdout_stderr() -> Iterator[None]:
    """Also silences what libraries write to the file descriptors themselves."""
    sys.stdout.flush()
    sys.stderr.flush()
    with open(os.devnull, "w") as nowhere, contextlib.ExitStack() as restore:
        for descriptor in (1, 2):
            original = os.dup(descriptor)
            restore.callback(os.close, original)
            restore.callback(os.dup2, original, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            yield


def deprecated_warning(method_name: str, new_method_name: str, phaseout_version: str | None = None) -> None:
    removal = f", and goes in {phaseout_version}" if phaseout_version else ""
    warnings.warn(f"{method_name} is deprecated{removal}; use {new_method_name}", DeprecationWarning, stacklevel=3)


def deprecated(method_name: str, new_method_name: str, phaseout_version: str | None = None) -> Callable[..., Any]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            deprecated_warning(method_name, new_method_name, phaseout_version)
            return function(*args, **keywords)

        return call

    return decorate
