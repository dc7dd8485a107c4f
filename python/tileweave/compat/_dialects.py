"""Where the dialect of another back end differs from `T`. Its kernels are compiled for NVIDIA's GPUs like any other."""

from __future__ import annotations

from typing import Any

from .. import language as T
from ..language._control import Block


def cpu_kernel(*grid: Any, prelude: str | None = None, cpu_num_threads: int | None = None) -> Block:
    """The CPU's T.Kernel, whose body runs once for each block."""
    return T.Kernel(*grid, threads=1, prelude=prelude)
