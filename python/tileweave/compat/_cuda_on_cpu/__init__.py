"""For `tileweave run --sim`: what a program asks of CUDA is done on the CPU.

The program is told that there is a GPU. torch itself is not, or it would take its CUDA paths with CPU tensors. Every
stream is the same one, and every call has finished when it returns.
"""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

from ..._base._imports import when_imported

# For each module that a program may import, the module here whose `redirect` changes it.
_REDIRECTIONS = {
    "torch": "_torch_cuda",
    "triton.testing": "_triton",
    "cuda.bindings.driver": "_driver_api",
    "cuda.bindings.runtime": "_runtime_api",
    # Where cuda-python had them before 12.6.
    "cuda.cuda": "_driver_api",
    "cuda.cudart": "_runtime_api",
}


def redirect_when_imported() -> None:
    for name, redirector in _REDIRECTIONS.items():
        when_imported(name, functools.partial(_redirect, redirector))


def _redirect(redirector: str, module: ModuleType) -> None:
    importlib.import_module(f"{__name__}.{redirector}").redirect(module)
