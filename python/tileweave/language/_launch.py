"""Launching a kernel, and asking where a thread is in it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _core
from ._control import Block, one_or_all
from ._tracer import ScopeKind, builder, error, tracer
from ._values import Expr, choice, nodes, size, static_int

__all__ = [
    "CUDASourceCodeKernel",
    "Kernel",
    "get_block_binding",
    "get_block_bindings",
    "get_block_extent",
    "get_block_extents",
    "get_lane_idx",
    "get_thread_binding",
    "get_thread_bindings",
    "get_thread_extent",
    "get_thread_extents",
    "get_warp_group_idx",
    "get_warp_idx",
    "get_warp_idx_sync",
]

_AXES = {0: 0, 1: 1, 2: 2}


def Kernel(
    *grid: Any,
    threads: int | Sequence[int] | None = None,
    prelude: str | None = None,
    cluster_dims: Any = None,
    name: str | None = None,
    is_cpu: bool = False,
    block: Any = None,
    cta_cluster: Any = None,
    device: int | None = None,
) -> Block:
    """Opens a kernel on a grid of one to three extents, x first, and gives the block's indices.

    A block has 128 threads unless `threads` says otherwise. `prelude` is CUDA text to place ahead of the kernel.
    With `cluster_dims`, an int or up to three, the blocks run in clusters of that shape; the grid still counts blocks.
    `name` is what profilers call the kernel. `block` and `cta_cluster` are other names for the grid and `cluster_dims`.
    `device` is the number of ranks, for T.Scale("device").
    """
    current = tracer()
    if (block is not None and grid) or (cta_cluster is not None and cluster_dims is not None):
        raise error("`block` is the grid and `cta_cluster` is `cluster_dims`, so give each only once")
    if block is not None:
        grid = tuple(block) if isinstance(block, tuple | list) else (block,)
    cluster_dims = cluster_dims if cta_cluster is None else cta_cluster
    if current.specialization:
        current.specialization.reach_kernel()
    if is_cpu:
        raise error("tileweave has no CPU back end", 'target="sim" runs a GPU kernel on the CPU')
    if name is not None and not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise error(f"the name of a kernel must be an ASCII identifier, not {name!r}")
    cluster = [] if cluster_dims is None else [static_int(Expr(each), "`cluster_dims`") for each in nodes(cluster_dims)]
    counts = [] if threads is None else [static_int(Expr(count), "`threads`") for count in nodes(threads)]

    def begin(target: _core.Builder) -> Any:
        indices = target.begin_kernel(nodes(grid), counts)
        if cluster_dims is not None:
            target.set_cluster(cluster)
        if device is not None:
            _core.set_ranks(target, static_int(device, "`device`"))
        if name is not None:
            target.name_kernel(name)
        current.cluster_dims = [*cluster, 1, 1, 1][:3]
        current.barrier_table = None
        current.random_stream, current.grid_rank = None, len(indices)
        if prelude:
            target.import_source(str(prelude))
        return one_or_all(indices)

    return Block(ScopeKind.KERNEL, begin)


def CUDASourceCodeKernel(
    *grid: Any,
    threads: int | Sequence[int] | None = None,
    source_code_or_path: str | os.PathLike[str],
    entry_name: str = "main_kernel",
    cluster_dims: Any = None,
    prelude: str | None = None,
) -> None:
    """Launches the `__global__` function `entry_name` of some CUDA text, or of a file.

    It gets the function's tensors in the order of their names, and then their dynamic sizes in the order of theirs.
    """
    source = os.fspath(source_code_or_path)
    if not isinstance(source_code_or_path, str) or "__global__" not in source:
        try:
            source = Path(source).read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError) as reason:
            raise error(f"`source_code_or_path` has no `__global__` function, and is no file: {reason}") from None
    entries = re.findall(r"__global__[^;{]*?(?<!\w)(?!__)(\w+)\s*\(", source)
    if entry_name not in entries:
        raise error(f"the source has no `__global__` function {entry_name!r}. Available entries: {', '.join(entries)}")
    with Kernel(*grid, threads=threads, prelude=prelude, cluster_dims=cluster_dims):
        builder().call_source_kernel(source, entry_name)


def get_thread_binding(dim: int = 0) -> Expr:
    """The thread's index in its block, along x, y or z."""
    return Expr(builder().thread_index("T.get_thread_binding", choice("dim", dim, _AXES)))


def get_thread_bindings() -> list[Expr]:
    """The thread's three indices in its block."""
    return [get_thread_binding(dim) for dim in _AXES]


def get_block_binding(dim: int = 0) -> Expr:
    """The block's index in the grid, along x, y or z."""
    return Expr(builder().block_index("T.get_block_binding", choice("dim", dim, _AXES)))


def get_block_bindings() -> list[Expr]:
    """The block indices that `with T.Kernel(...) as` binds."""
    return [get_block_binding(dim) for dim in range(tracer().grid_rank)]


def get_thread_extent(dim: int = 0) -> int:
    """The number of threads in a block, along x, y or z."""
    return builder().threads("T.get_thread_extent")[choice("dim", dim, _AXES)]


def get_thread_extents() -> list[int]:
    """The block's three extents."""
    return [get_thread_extent(dim) for dim in _AXES]


def get_block_extent(dim: int = 0) -> Any:
    """The number of blocks in the grid, along x, y or z."""
    return size(builder().grid("T.get_block_extent")[choice("dim", dim, _AXES)])


def get_block_extents() -> list[Any]:
    """The grid's three extents."""
    return [get_block_extent(dim) for dim in _AXES]


def get_lane_idx(warp_size: Any = None) -> Expr:
    """The thread's number in its warp."""
    return Expr(builder().flat_thread_index()) % (32 if warp_size is None else warp_size)


def get_warp_idx(warp_size: Any = None) -> Expr:
    """The warp's number in its block."""
    return Expr(builder().flat_thread_index()) // (32 if warp_size is None else warp_size)


def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> Expr:
    """The number of the thread's group of 128 in its block."""
    return get_warp_idx((32 if warp_size is None else warp_size) * (4 if warps_per_group is None else warps_per_group))


get_warp_idx_sync = get_warp_idx
