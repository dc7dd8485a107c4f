"""Starts the ranks of one machine."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TypeVar

from .. import _core
from .._base._ranks import context
from .._base._target import resolve_target
from .._build import _nvshmem
from ._allocator import DEFAULT_BYTES
from ._group import resolve_timeout
from ._job_heap import resolve_nvshmem
from ._world import Setup, World

_Result = TypeVar("_Result")

_MOST_RANKS = 64


def run(
    fn: Callable[[World], _Result],
    ranks: int = 4,
    target: object = None,
    heap_bytes: int = DEFAULT_BYTES,
    *,
    nodes: int = 1,
    timeout: float | None = None,
    processes: bool | None = None,
    nvshmem: bool | None = None,
) -> list[_Result]:
    """Calls `fn(world)` for each rank, and returns the results in rank order.

    If a rank fails, the others are stopped. What the simulator finds is raised as SimulationError, and anything else as
    RankError.

    Args:
        target: "sim" or "cuda", as in `tileweave.compile`. It is the default for the kernels that `fn` compiles.
        heap_bytes: The size of each rank's part of each of the world's heaps.
        nodes: How many nodes the ranks act as, in equal groups. Only the SHMEM family reaches from one to another.
        timeout: Seconds after which a wait for another rank fails. By default TILEWEAVE_RANK_TIMEOUT, or 60.
        processes: Whether each rank is a process, for which `fn` and its result must be picklable, or a thread. By
            default ranks are processes if each can have a GPU. As threads they are simulated, or partitions of one GPU.
        nvshmem: True sends every SHMEM call through NVSHMEM, as does TILEWEAVE_FORCE_NVSHMEM=1. On a GPU that makes
            the ranks processes; the simulator has a stand-in for it.
    """
    if not 1 <= operator.index(ranks) <= _MOST_RANKS:
        raise ValueError(f"run starts 1 to {_MOST_RANKS} ranks, not {ranks}")
    if operator.index(nodes) < 1 or ranks % nodes != 0:
        raise ValueError(f"{ranks} ranks cannot be spread evenly over {nodes} nodes")
    if operator.index(heap_bytes) <= 0:
        raise ValueError(f"heap_bytes must be positive, but is {heap_bytes}")
    if context.world is not None:
        raise RuntimeError(f"this thread is {context.world!r} already, and cannot start more ranks")
    resolved = resolve_target(target)
    setup = Setup(ranks, nodes, resolved, heap_bytes, resolve_timeout(timeout), resolve_nvshmem(nvshmem))
    on_nvshmem = bool(setup.nvshmem) and not resolved.simulated
    if on_nvshmem:
        if processes is False:
            raise ValueError("NVSHMEM needs a process for each rank, so it cannot go with processes=False")
        _nvshmem.find()
    if not resolved.simulated and _core.find_gpu() is None:
        raise RuntimeError('there is no GPU; target="sim" simulates the ranks')
    if processes is None:
        processes = on_nvshmem or (not resolved.simulated and ranks > 1 and _core.find_gpu(ranks - 1) is not None)
    if processes:
        from ._processes import run_processes

        return run_processes(fn, setup)
    from ._threads import Threads

    return Threads(setup).run(fn)
