"""The rank that the calling thread acts as, and its symmetric heaps.

`tileweave.distributed` makes these objects. The protocols list what the packages below it use of them.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, MutableMapping
from typing import Any, Protocol

from .. import _core

PEER, SHMEM = 0, 1  # The families of primitives. Each has a current heap.


class RankEngine(Protocol):
    """A rank's device and streams."""

    @property
    def gpu(self) -> int | None: ...  # None in the simulator.
    def activate(self) -> None: ...
    def deactivate(self) -> None: ...
    def keep_alive(self, *objects: Any) -> None: ...


class RankHeap(Protocol):
    """A `tileweave.distributed.Allocator`."""

    _heap: _core.Heap

    @property
    def _engine(self) -> RankEngine: ...
    @property
    def _nvshmem(self) -> Any: ...  # The installation of NVSHMEM that holds the heap, or None.
    def tensor(self, shape: Any, dtype: Any) -> Any: ...


class Rank(Protocol):
    """A `tileweave.distributed.World`."""

    _bindings: MutableMapping[Any, RankHeap]
    _job_heap_error: str

    @property
    def _engine(self) -> RankEngine: ...
    @property
    def shmem_allocator(self) -> RankHeap: ...
    def barrier(self) -> None: ...


class _Context(threading.local):
    def __init__(self) -> None:
        self.world: Rank | None = None
        self.heaps: list[RankHeap | None] = [None, None]


context = _Context()


def use_heap(family: int, allocator: RankHeap | None) -> None:
    context.heaps[family] = allocator
    _core.set_rank_heap(family, None if allocator is None else allocator._heap)


def shmem_heap() -> RankHeap | None:
    """The SHMEM family's heap. Raises if the world could not make one because NVSHMEM is unavailable."""
    world = context.world
    return world.shmem_allocator if world is not None and world._job_heap_error else context.heaps[SHMEM]


@contextlib.contextmanager
def using_peer_heap(allocator: RankHeap) -> Iterator[None]:
    """Makes this the peer family's heap for the kernels that are launched inside the `with` block."""
    outer = context.heaps[PEER]
    is_standalone = context.world is None and allocator._engine.gpu is None  # A simulated heap outside any world.
    if is_standalone:
        allocator._engine.activate()
    use_heap(PEER, allocator)
    try:
        yield
    finally:
        use_heap(PEER, outer)
        if is_standalone:
            allocator._engine.deactivate()
