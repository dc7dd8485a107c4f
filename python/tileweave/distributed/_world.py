"""What a rank knows of the job."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from types import TracebackType
from typing import Any

from .. import _core
from .._base import _target
from .._base._device import torch_device
from .._base._ranks import PEER, SHMEM, RankHeap, context, use_heap
from .._base._target import Target
from .._errors import SimulationError
from .._torch._tokens import new_token
from ._allocator import Allocator, check_histories
from ._engines import Engine
from ._group import Group, NodeGroup, RankError
from ._job_heap import NvshmemUnavailable, make_job_heap
from ._links import links_within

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

    A process may have several, and any thread may use them.

    Attributes:
        rank: This rank's number, from 0.
        size: How many ranks there are.
        nodes: How many nodes they are on. Each has `local_size` consecutive ranks.
        node: The number of this rank's node.
        local_rank: This rank's number on its node, which is what `T.get_rank` gives.
        local_size: How many ranks a node has.
        device: The torch device of its tensors.
        mesh: The DeviceMesh that `init` was given, if any.
    """

    def __init__(self, group: Group, engine: Engine, target: Target, nodes: int, parent: World | None = None) -> None:
        import torch

        if not links_within(group, engine.gpu, nodes).has_access:
            nodes = group.size  # The ranks of a node map each other's memory.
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
        self.mesh: Any = None
        self._process_group: Any = None  # Of torch.distributed, if `init` made the world.
        self._target, self._parent, self._earlier = target, parent, current_world()
        self._parts: list[World] = []
        self._family_heaps: list[RankHeap | None] = [None, None]
        self._is_open = True
        self._token = new_token(self)
        if parent is None:
            engine.select()
            _make_current(self)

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

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Inside the `with` block, the calling thread launches kernels as this world's rank.

        Operators need no such block.
        """
        outer, outer_heaps = current_world(), context.heaps
        if outer is self:
            yield
            return
        if not self._is_open:
            raise RuntimeError(f"the world of {self!r} has been closed")
        is_selected = outer is not None and outer._engine is self._engine
        with contextlib.nullcontext() if is_selected else self._engine.selected():
            _make_current(self)
            try:
                yield
            finally:
                _make_current(outer, outer_heaps)

    def split(self, color: Hashable, heap_bytes: int | None = None) -> World:
        """The world of the ranks that give an equal `color`, in their order. All ranks must call this.

        It closes with this world, if not before. Its heaps are by default as large as this one's.
        """
        colors = self._group.gather("splitting the world", color)
        ranks = [rank for rank, other in enumerate(colors) if other == color]
        nodes = count_nodes([rank // self.local_size for rank in ranks])
        part = World(self._group.subset(ranks), self._engine, self._target, nodes, parent=self)
        self._parts.append(part)
        with part.use():
            part._open_heaps(self.allocator.size if heap_bytes is None else heap_bytes, None)
        return part

    def synchronize(self) -> None:
        """Waits for this rank's work, and raises if any of it failed."""
        with self.use() if self._is_open else contextlib.nullcontext():
            try:
                self._engine.synchronize()
            except RuntimeError as error:
                if (explained := self._explained(error)) is error:
                    raise
                raise explained from error
        for world in self._with_parts():
            for check in world._checks:
                check()

    def barrier(self) -> None:
        """Waits until all ranks have called this and all their work is done."""
        self._barrier("at a barrier")

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        """Work that is queued inside the `with` block follows all earlier work, and runs beside what comes later."""
        with self.use(), self._engine.side_stream():
            yield

    def join(self) -> None:
        """Makes later work follow that of the side stream. On a GPU the host does not wait."""
        with self.use():
            self._engine.join()

    def close(self) -> None:
        """Closes the heaps and ends the world. All ranks must call this; `with world:` and `run` do."""
        if not self._is_open:
            return
        try:
            with self.use():
                self.synchronize()
                for world in self._with_parts():
                    world._group.announce_return()
                for part in self._parts:
                    part.close()
                self._barrier("at its end")
                for heap in self._heaps:
                    heap.close()
                self._unshare_regions()
                self._group.depart()
        finally:
            self._leave()

    def __enter__(self) -> World:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
            return
        explained = self._explained(error)
        self._abandon(error)
        if explained is not error:
            raise explained from error

    def _explained(self, error: BaseException) -> BaseException:
        """A kernel or a stream that waited in vain cannot know for whom, but a rank that has gone says so."""
        if "timed out" not in str(error):
            return error
        if (earlier := self._group.announced_failure()) and earlier not in str(error):
            return RankError(earlier)
        absence = self._absence()
        if absence in str(error):
            return error
        return (SimulationError if isinstance(error, SimulationError) else RankError)(f"{error}\n  {absence}")

    def _absence(self) -> str:
        ranks = " and rank ".join(map(str, self._group.returned()))
        return ranks and f"rank {ranks} had returned already"

    def _end_with_process(self) -> None:
        """Names the ranks that return early in a program that never closes its world."""
        if not self._is_open:
            return
        if not (self._engine.has_failed or any(heap._heap.timeout_details for heap in self._heaps)):
            self._group.announce_return()
        elif absence := self._absence():
            print(f"tileweave: rank {self.rank} has failed, and {absence}", file=sys.stderr)

    def _with_parts(self) -> list[World]:
        return [self, *(world for part in self._parts for world in part._with_parts())]

    def _use_heap(self, family: int, heap: Allocator | None) -> None:
        self._family_heaps[family] = heap
        if context.world is self:
            use_heap(family, heap)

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
            self._use_heap(PEER, heaps[0] if len(heaps) == 1 else None)

    def _unshare_regions(self) -> None:
        own = [regions[self.local_rank] for regions in self._shared_regions]
        self._shared_regions.clear()
        if own:
            self._group.gather("unmapping memory")  # Before its owner frees it.

    def _open_heaps(self, size: int, nvshmem: bool | None) -> None:
        self._node_heap = Allocator(size, self._node_group, self._engine)
        self._adopt(self._node_heap)
        self._use_heap(PEER, self._node_heap)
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
        self._use_heap(SHMEM, self._job_heap)

    def _abandon_heaps(self) -> None:
        for world in self._with_parts():
            for heap in world._heaps:
                heap._heap.abandon()

    def _abandon(self, error: BaseException) -> None:
        """Ends this rank's part without waiting for any other."""
        for world in self._with_parts():
            world._group.announce_failure(error)
        self._abandon_heaps()
        if self._engine.gpu is not None:
            with contextlib.suppress(RuntimeError):
                self._engine.synchronize()
        self._leave()

    def _leave(self) -> None:
        for world in self._with_parts():
            world._workspace, world._checks, world._family_heaps, world._is_open = None, [], [None, None], False
        if (current := current_world()) is not None and not current._is_open:
            _make_current(current)
        if self._parent is None:
            self._engine.close()


def _make_current(world: World | None, heaps: Sequence[RankHeap | None] | None = None) -> None:
    """A world that has been closed gives way to the one that was current before it."""
    while world is not None and not world._is_open:
        world, heaps = world._earlier, None
    _core.reset_rank()
    context.world, context.heaps = world, [None, None]
    _target.rank_default.target = None if world is None else world._target
    if world is not None:
        world._engine.activate()
        for family, heap in enumerate(heaps or world._family_heaps):
            use_heap(family, heap)


def count_nodes(places: Sequence[Hashable]) -> int:
    """`places` says on which node each rank is."""
    numbers = {place: number for number, place in enumerate(dict.fromkeys(places))}
    nodes = [numbers[place] for place in places]
    if nodes != [number for number in numbers.values() for _ in range(len(places) // len(numbers))]:
        raise RankError(f"each node must have equally many ranks, in a row, but the ranks are on the nodes {nodes}")
    return len(numbers)


def current_world() -> World | None:
    """The world whose rank the calling thread is."""
    return context.world if isinstance(context.world, World) else None
