"""The symmetric heap, and tensors in it."""

from __future__ import annotations

import math
import operator
import socket
import uuid
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from .. import _core
from .._build._nvshmem import Installation
from ._engines import Engine, GpuEngine, SimulatedEngine
from ._group import Group, RankError
from ._links import NO_PEER_ACCESS, Link, links_within
from ._multicast import MulticastArea
from ._session import Session, in_time

DEFAULT_BYTES = 2**30
GRANULE = 256
_LARGEST_REQUEST = 2**64 - 1


class Allocator:
    """This rank's part of a symmetric heap, whose tensors start as zeros. `get_allocator` makes one.

    All ranks must allocate and free the same sizes in the same order. Barriers check that they have.
    """

    def __init__(
        self,
        size: int,
        group: Group,
        engine: Engine,
        align: int = GRANULE,
        nodes: int = 1,
        far: _core.FarRanks = _core.FarRanks.NONE,
        on_nvshmem: bool = False,
        multicast_size: int = 0,
    ) -> None:
        if not 0 < operator.index(size) <= _LARGEST_REQUEST:
            raise ValueError(f"a heap needs a positive number of bytes, not {size}")
        if align <= 0 or align & (align - 1):
            raise ValueError(f"the alignment must be a power of two, but is {align}")
        if not 0 <= operator.index(multicast_size) <= _LARGEST_REQUEST - size:
            raise ValueError(f"mcast_size must be a number of bytes, not {multicast_size}")
        self.size = size
        # The multicast area comes first in the heap.
        self._reserved = -(-multicast_size // max(align, GRANULE)) * max(align, GRANULE)
        size += self._reserved
        self._group, self._engine, self._nodes = group, engine, nodes
        self._closed = False
        self._check_equal(group.gather("creating a heap", (size, socket.gethostname())), on_nvshmem)
        links = Link() if on_nvshmem or far != _core.FarRanks.NONE else links_within(group, engine.gpu)
        if not links.has_access:
            raise RankError(f"these ranks cannot share a heap, as their GPUs have no peer access; {NO_PEER_ACCESS}")
        self._session = Session.for_new_heap(group, self.device, size, engine.timeout) if on_nvshmem else None
        # The simulator finds a wait that cannot end by itself, and has no clock.
        nanoseconds = 0 if engine.gpu is None else int(engine.timeout * 1e9)
        nvshmem = None if self._session is None else self._session.library
        setup = engine.gpu, size, align, group.rank, group.size, nanoseconds, nodes, far, links.has_atomics, nvshmem
        self._heap = _core.Heap(*setup) if nvshmem is None else in_time(engine.timeout, lambda: _core.Heap(*setup))
        if nvshmem is not None and isinstance(engine, GpuEngine):
            engine.runs_nvshmem = True
        own = self._heap.region(group.rank)
        if nvshmem is None:
            self._heap.connect(share_region(own, _core.RANK_TABLE_BYTES + size, group, engine))
        else:
            self._heap.connect([own if rank == group.rank else nvshmem.on_pe(own, rank) for rank in range(group.size)])
        self._name: str = group.gather("creating a heap", uuid.uuid4().hex)[0]
        self._allocations = 0  # Since the last `free`.
        self._multicast: MulticastArea | None = None
        if multicast_size:
            start = self._base(group.rank) + self._heap.allocate(self._reserved)
            self._multicast = MulticastArea(self._reserved, max(align, GRANULE), engine.gpu, own, start)

    @staticmethod
    def _check_equal(requests: list[tuple[int, str]], may_span_hosts: bool) -> None:
        sizes, hosts = zip(*requests, strict=True)
        if len(set(sizes)) > 1:
            raise RankError(f"the ranks ask for heaps of different sizes: {list(sizes)} bytes")
        if len(set(hosts)) > 1 and not may_span_hosts:
            raise ValueError(
                f"only the SHMEM heap can span hosts ({', '.join(sorted(set(hosts)))}); pass the group of one node"
            )

    @property
    def device(self) -> int:
        """The GPU's index; 0 in the simulator."""
        return self._engine.gpu or 0

    @property
    def ptr(self) -> int:
        """The address that follows the last tensor."""
        return self._base(self._group.rank) + self._heap.frontier

    @property
    def table(self) -> Any:
        """A CPU tensor of this rank, the number of ranks, and the address here of each rank's heap, or 0."""
        import torch

        bases = [self._base(rank) if self._maps(rank) else 0 for rank in range(self._group.size)]
        return torch.tensor([self._group.rank, self._group.size, *bases], dtype=torch.uint64, device="cpu")

    @property
    def table_size(self) -> int:
        """The length of TileScale's rank table: the rank, the number of ranks, and each one's base address."""
        return self._group.size + 2

    def initialized(self) -> bool:
        """Whether it can be used, which is until it is closed."""
        return not self._closed

    def tensor(self, shape: Any, dtype: Any, return_peers: bool = False) -> Any:
        """A torch tensor in the heap or, with `return_peers`, a list with the copy of each rank of this node.

        It waits for no other rank. Raises MemoryError if there is no room.
        """
        extents, count = _extents_and_bytes(shape, dtype)
        ranks = self._ranks_of_node() if return_peers else [self._group.rank]
        if not all(map(self._maps, ranks)):
            raise RuntimeError("NVSHMEM has not mapped the memory of all this node's GPUs")
        offset = self._allocate(count)
        views = [
            self._bytes(rank, offset, max(count, dtype.itemsize))[:count].view(dtype).view(extents) for rank in ranks
        ]
        return views if return_peers else views[0]

    def multicast_tensor(self, shape: Any, dtype: Any) -> tuple[Any, Any]:
        """A multicast tensor, which only kernels can use, and this rank's own copy. They last as long as the heap.

        Raises MemoryError if `mcast_size` has no room left, and RuntimeError if `get_allocator` was given none.
        """
        extents, count = _extents_and_bytes(shape, dtype)
        if self._closed:
            raise RuntimeError("the symmetric heap has been closed")
        if self._multicast is None:
            raise RuntimeError("this heap has no multicast memory; pass mcast_size to get_allocator")
        offset = self._multicast.allocate(count)
        self._compare_allocation()
        room = max(count, dtype.itemsize)
        both = self._multicast.bytes_at(offset, room), self._bytes(self._group.rank, offset, room)
        multicast, local = (each[:count].view(dtype).view(extents) for each in both)
        return multicast, local

    _allocate_mcast_tensor = multicast_tensor  # TileScale's name.

    def free(self, tensor: Any) -> None:
        """Takes a tensor's memory back, once all ranks have called this and their kernels are done."""
        self._release(tensor.untyped_storage().data_ptr())

    def close(self) -> None:
        """Ends the heap on all ranks, which must all call this. Memory goes with the last tensor that uses it."""
        if self._closed:
            return
        self._barrier("closing a heap")
        self._closed = True
        address = self._heap.region(self._group.rank).base
        if isinstance(self._engine, SimulatedEngine):
            self._engine.simulator.remove_heap(self._heap.region(self._group.rank))
        self._heap.disconnect()
        self._group.gather("closing a heap")  # Peers unmap it before its owner frees it.
        self._heap.disconnect()
        # NVSHMEM frees memory on all ranks at once, so what any of them still uses stays until the processes end.
        if self._session is not None and not any(self._group.gather("closing a heap", self._heap.is_in_use)):
            self._session.release_heap(address)

    def __enter__(self) -> Allocator:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self._heap.abandon()  # The other ranks may never come.

    @property
    def _nvshmem(self) -> Installation | None:
        return None if self._session is None else self._session.installation

    def _ranks_of_node(self) -> range:
        size = self._group.size // self._nodes
        first = self._group.rank // size * size
        return range(first, first + size)

    def _maps(self, rank: int) -> bool:
        """Whether the host may reach that rank's memory directly."""
        return rank in self._ranks_of_node() and (self._closed or self._heap.maps(rank))

    def _base(self, rank: int) -> int:
        return self._heap.region(rank).base + _core.RANK_TABLE_BYTES

    def _bytes(self, rank: int, offset: int, count: int) -> Any:
        import torch

        return torch.from_dlpack(
            _core.bytes_at(self._base(rank) + offset, count, self._engine.gpu, self._heap.region(rank))
        )

    def _allocate(self, count: int) -> int:
        if self._closed:
            raise RuntimeError("the symmetric heap has been closed")
        if count > _LARGEST_REQUEST:
            raise MemoryError(f"the symmetric heap cannot give {count} bytes: it has {self.size}")
        offset = self._heap.allocate(count)
        self._compare_allocation()
        return offset

    def _compare_allocation(self) -> None:
        """A program that uses only torch's barriers would otherwise never learn that its ranks differ."""
        self._allocations += 1
        own = (self._group.first + self._group.rank, *self._history())
        earliest = tuple(self._group.earliest(f"{self._name}/{self._allocations}", own))
        if earliest[1:] != own[1:]:
            (rank, _, used), (other_rank, _, other_used) = sorted([earliest, own])
            raise _difference(rank, used, other_rank, other_used)

    def _release(self, address: int) -> None:
        offset = address - self._base(self._group.rank)
        if 0 <= offset < self._reserved:
            raise ValueError("a multicast tensor's copy cannot be freed; it lasts as long as the heap")
        if not 0 <= offset < self._reserved + self.size:
            raise ValueError("this tensor is not in this rank's part of the heap")
        self._barrier("freeing a tensor")
        while self._allocations:
            self._group.forget(f"{self._name}/{self._allocations}")
            self._allocations -= 1
        # It is cleared now, because a peer may write to the next tensor here before this rank has allocated it.
        self._bytes(self._group.rank, offset, self._heap.release(offset)).zero_()
        self._barrier("freeing a tensor")

    def _barrier(self, purpose: str) -> None:
        self._engine.synchronize()
        check_histories(self._group.gather(purpose, [self._history()]), self._group.first)

    def _history(self) -> tuple[int, int]:
        multicast = 0 if self._multicast is None else self._multicast.used
        return self._heap.history ^ multicast, self._heap.used - self._reserved + multicast


def _extents_and_bytes(shape: Any, dtype: Any) -> tuple[tuple[int, ...], int]:
    import torch

    is_one_number = not isinstance(shape, Iterable) or getattr(shape, "ndim", None) == 0
    extents = tuple(map(operator.index, [shape] if is_one_number else shape))
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch dtype, but is {dtype!r}")
    if min(extents, default=0) < 0:
        raise ValueError(f"a tensor cannot have the shape {extents}")
    return extents, math.prod(extents) * dtype.itemsize


def share_region(own: _core.HeapRegion, size: int, group: Group, engine: Engine) -> list[_core.HeapRegion]:
    """Every rank's region of `size` bytes, mapped here. All ranks must call this."""
    if group.shares_process:
        regions = group.gather("sharing memory", own)
    else:
        handles = group.gather("sharing memory", own.handle() if group.size > 1 else None)
        regions = [
            own if rank == group.rank else _mapped(rank, handle, size, engine) for rank, handle in enumerate(handles)
        ]
    if isinstance(engine, SimulatedEngine):
        engine.simulator.add_heap(regions, size, group.gather("sharing memory", engine.rank))
    return regions


def _mapped(rank: int, handle: bytes, size: int, engine: Engine) -> _core.HeapRegion:
    try:
        return _core.HeapRegion.open(engine.gpu, handle, size)
    except RuntimeError as error:
        if "PEER_ACCESS" not in str(error):
            raise
        raise RankError(f"this rank's GPU has no peer access to that of rank {rank}; {NO_PEER_ACCESS}") from error


def check_histories(histories: list[list[tuple[int, int]]], first: int = 0) -> None:
    """`histories` has, for each rank from `first` on, those of its heaps."""
    for rank, heaps in enumerate(histories, first):
        for expected, other in zip(histories[0], heaps, strict=False):
            if expected != other:
                raise _difference(first, expected[1], rank, other[1])


def _difference(rank: int, used: int, other_rank: int, other_used: int) -> RankError:
    return RankError(
        f"rank {rank} and rank {other_rank} have allocated differently, and use {used} and {other_used} bytes; "
        "all ranks must allocate and free the same sizes in the same order"
    )
