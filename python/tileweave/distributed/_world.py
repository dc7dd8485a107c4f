"""What a rank knows of the job."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, MutableMapping
from types import TracebackType
from typing import Any

from .. import _core
from .._base import _target
from .._base._device import torch_device
from .._base._ranks import PEER, SHMEM, RankHeap, context, use_heap
from .._base._target import Target
from ._allocator import Allocator, check_histories
from ._engines import Engine
from ._group import Group, NodeGroup, RankError, StoreGroup
from ._job_heap import NvshmemUnavailable, make_job_heap

_NO_HEAP = "this world has no heap of its own; tileweave.distributed.init gives it one"


@dataclasses.dataclass(frozen=True)
class Setup:
    """The arguments of `run`, resolved."""

    ranks: int
    nodes: int
    target: Target
    heap_bytes: int
    timeout: float
    nvshmem: bool | None


class World:
    """One rank's view of all. `run` and `init` make it, and the thread that gets it launches kernels as that rank.

    Attributes:
        rank: This rank's number, from 0.
        size: How many ranks there are.
        nodes: How many nodes they are on. Each has `local_size` consecutive ranks.
        node: The number of this rank's node.
        local_rank: This rank's number on its node, which is what `T.get_rank` gives.
        local_size: How many ranks a node has.
        device: The torch device of its tensors.
    """

    def __init__(self, group: Group, engine: Engine, target: Target, nodes: int) -> None:
        import torch

        self.rank, self.size = group.rank, group.size
        self.nodes, self.local_size = nodes, group.size // nodes
        self.node, self.local_rank = divmod(group.rank, self.local_size)
        self.device = torch_device(simulated=True) if engine.gpu is None else torch.device(engine.device_name)
        self._group, self._engine = group, engine
        self._node_group = group if nodes == 1 else NodeGroup(group, self.local_size)
        self._node_heap: Allocator | None = None
        self._job_heap: Allocator | None = None
        self._job_heap_error = ""  # Why it cannot have one.
        self._shared_regions: list[list[_core.HeapRegion]] = []  # Memory outside the heaps, as all ranks' copies.
        self._heaps: list[Allocator] = []
        # Ranks that are threads share kernel objects, so what `initialize` says is kept here.
        self._bindings: MutableMapping[Any, RankHeap] = weakref.WeakKeyDictionary()
        self._workspace: Any = None  # Of tileweave.ops.
        self._checks: list[Callable[[], None]] = []  # Each raises if finished work has left a report of an error.
        engine.activate()
        context.world = self
        _target.rank_default.target = target

    def __repr__(self) -> str:
        return f"<rank {self.rank} of {self.size} on {self.device}>"

    @property
    def allocator(self) -> Allocator:
        """The heap of this node's ranks, which the peer family uses unless a kernel is initialised with another."""
        if self._node_heap is None:
            raise RuntimeError(_NO_HEAP)
        return self._node_heap

    @property
    def shmem_allocator(self) -> Allocator:
        """The heap of all ranks, which the SHMEM family uses. On one node and without NVSHMEM it is `allocator`."""
        if self._job_heap is None:
            raise RuntimeError(self._job_heap_error or _NO_HEAP)
        return self._job_heap

    def synchronize(self) -> None:
        """Waits for this rank's work, and raises if any of it failed."""
        self._engine.synchronize()
        for check in self._checks:
            check()

    def barrier(self) -> None:
        """Waits until all ranks have called this and all their work is done."""
        self._barrier("at a barrier")

    def side_stream(self) -> contextlib.AbstractContextManager[None]:
        """Work that is queued inside the `with` block follows all earlier work, and runs beside what comes later."""
        return self._engine.side_stream()

    def join(self) -> None:
        """Makes later work follow that of the side stream. On a GPU the host does not wait."""
        self._engine.join()

    def close(self) -> None:
        """Closes the heaps and ends the world. All ranks must call this; `with world:` and `run` do."""
        if context.world is not self:
            return
        try:
            self._barrier("at its end")
            for heap in self._heaps:
                heap.close()
            self._unshare_regions()
            if isinstance(self._group, StoreGroup):
                self._group.depart()
        finally:
            self._leave()

    def __enter__(self) -> World:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
            return
        earlier = self._group.announced_failure() if isinstance(self._group, StoreGroup) else ""
        self._abandon(error)
        # A kernel or a stream that waited in vain cannot know for whom.
        if earlier and "timed out" in str(error) and earlier not in str(error):
            raise RankError(earlier) from error

    def _barrier(self, purpose: str) -> None:
        self.synchronize()
        of_job = [heap._history() for heap in self._heaps if heap._group.size == self.size]
        of_node = [heap._history() for heap in self._heaps if heap._group is self._node_group]
        jobs, nodes = zip(*self._group.gather(purpose, (of_job, of_node)), strict=True)
        check_histories(list(jobs))
        for first in range(0, self.size, self.local_size):
            check_histories(list(nodes[first : first + self.local_size]), first)

    def _adopt(self, allocator: Allocator) -> None:
        self._heaps = [*filter(Allocator.initialized, self._heaps), allocator]
        self._engine.check_peers()  # One that failed a moment ago could not yet end the waits on this heap.

    def _choose_default_heap(self) -> None:
        """In a world without a heap of its own, a kernel needs no `initialize` while there is just one to choose."""
        if self._node_heap is None:
            heaps = [heap for heap in self._heaps if heap is not self._job_heap]
            use_heap(PEER, heaps[0] if len(heaps) == 1 else None)

    def _unshare_regions(self) -> None:
        own = [regions[self.local_rank] for regions in self._shared_regions]
        self._shared_regions.clear()
        if own:
            self._group.gather("unmapping memory")  # Before its owner frees it.

    def _open_heaps(self, size: int, nvshmem: bool | None) -> None:
        self._node_heap = Allocator(size, self._node_group, self._engine)
        self._adopt(self._node_heap)
        use_heap(PEER, self._node_heap)
        self._open_job_heap(size, nvshmem)

    def _open_job_heap(self, size: int, nvshmem: bool | None) -> None:
        if self.nodes == 1 and not nvshmem and self._node_heap is not None:
            self._job_heap = self._node_heap
        else:
            try:
                self._job_heap = make_job_heap(size, self._group, self._engine, self.nodes, nvshmem)
                self._adopt(self._job_heap)
            except NvshmemUnavailable as error:
                if nvshmem:
                    raise
                self._job_heap_error = str(error)  # The program may do without the SHMEM family.
        use_heap(SHMEM, self._job_heap)

    def _abandon(self, error: BaseException) -> None:
        """Ends this rank's part without waiting for any other."""
        if isinstance(self._group, StoreGroup):
            self._group.announce_failure(error)
        for heap in self._heaps:
            heap._heap.abandon()
        if self._engine.gpu is not None:
            with contextlib.suppress(RuntimeError):
                self._engine.synchronize()
        self._leave()

    def _leave(self) -> None:
        self._workspace, self._checks = None, []
        context.world, context.heaps = None, [None, None]
        _target.rank_default.target = None
        self._engine.deactivate()
        self._engine.close()


def current_world() -> World | None:
    """The world whose rank the calling thread is."""
    return context.world if isinstance(context.world, World) else None
