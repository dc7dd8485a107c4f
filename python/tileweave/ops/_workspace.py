"""What the operators of one rank keep between calls."""

from __future__ import annotations

import collections
import math
import threading
from typing import Any, NoReturn

import torch

from .. import _core
from ..distributed import Allocator, RankError, World, get_allocator
from ..distributed._engines import SimulatedEngine
from ..math import cdiv
from ..utils.device import get_num_sms
from ._barrier import (
    DESCRIPTOR_WORDS,
    MAILBOX_WORDS,
    NO_OFFER,
    REGION_SHIFT,
    REGIONS,
    barrier_kernel,
    decode_descriptor,
)
from ._signals import AGREED, FLAGS, JOB, NODE, Team

_LEAST_BYTES = 4 << 20
_MOST_BYTES_ACROSS_NODES = 64 << 20
_ONE_HOP_WORDS = 1 << 17  # What one rank may receive in a sum of one hop.
_ALIGNMENT = 256
_REMEMBERED_CONSTANTS, _REMEMBERED_CALLS = 1024, 65536


class MismatchError(RankError, ValueError):
    """The ranks have called different operators, or one operator with arguments that do not fit together."""


class CapacityError(ValueError):
    """More tokens have come than there is room for."""


def is_capturing(world: World) -> bool:
    return world.device.type != "cpu" and bool(torch.cuda.is_current_stream_capturing())


def launch(world: World, kernel: Any, *arguments: Any) -> Any:
    result = kernel(*arguments)
    if isinstance(world._engine, SimulatedEngine) and world._engine.is_on_side_stream:
        world.join()  # torch's share of the work does not queue behind the simulator's.
    return result


Part = tuple[tuple[int, ...], Any]  # A shape and a dtype.


def bytes_of(*parts: Part) -> int:
    return sum(cdiv(math.prod(shape) * dtype.itemsize, _ALIGNMENT) * _ALIGNMENT for shape, dtype in parts)


class Arena:
    """Symmetric memory that one kernel at a time lays out as it likes, and the flags that go with it."""

    def __init__(self, team: Team, heap: Allocator, size: int) -> None:
        self.team, self.heap, self.size = team, heap, size
        self.flags = heap.tensor(FLAGS, torch.int64)
        with torch.inference_mode(False):  # Later calls write it, and may come from outside that mode.
            self._bytes = heap.tensor(size, torch.uint8)

    def views(self, *parts: Part) -> list[Any]:
        """Tensors that lie one after another."""
        starts = (bytes_of(*parts[:number]) for number in range(len(parts)))
        return [
            self._bytes[start:][: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
            for start, (shape, dtype) in zip(starts, parts, strict=True)
        ]


class Workspace:
    """All ranks make theirs at their first call. It has heaps of its own, so the user's stays as the user leaves it.

    Only between nodes does it need a part of the user's `shmem_allocator`, since a job has just one such heap.

    Attributes:
        everyone: The team of all ranks.
        multiprocessors: The fewest that any rank has, so that all ranks choose the same grids.
        state: The current epoch, and whether the ranks agreed at the last barrier.
        offered: The address at which each rank's source can be read, or 0, as of the last barrier.
        shares_addresses: Whether the other ranks can read any tensor of this one, and not only those in the heap.
        inbox: For sums of one hop: two sets of words from each rank. Across nodes there is none.
        routing_report: In host memory, for kernels: whether tokens were misrouted, the expert, its tokens and its room.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.is_simulated = world.device.type == "cpu"
        self._refuse_capture()
        self._most_bytes = max(world.allocator.size, _LEAST_BYTES)
        self.multiprocessors: int = min(world._group.gather("calling its first operator", get_num_sms()))
        self.state = torch.zeros(2, dtype=torch.int64, device=world.device)
        self.offered = torch.zeros(world.size, dtype=torch.int64, device=world.device)
        self.shares_addresses = world._group.shares_process and not self.is_simulated
        self.turn = threading.RLock()
        self.everyone = NODE if world.nodes == 1 else JOB
        self._regions = torch.zeros((REGIONS, world.size), dtype=torch.int64, device=world.device)
        self._own_regions: list[tuple[int, int, Any]] = []  # From number 1 on: start, size, and what keeps it mapped.
        mailboxes, inbox = (world.size, MAILBOX_WORDS), (2, world.size, _ONE_HOP_WORDS // max(world.size - 1, 1))
        if world.nodes == 1:
            self.add_region(world.allocator.table.tolist()[2:], world.allocator.size, None)
            self.heap = self._new_heap(bytes_of((mailboxes, torch.int64), (inbox, torch.int64)))
        else:
            self.heap = world.shmem_allocator
        self._mailboxes = self.heap.tensor(mailboxes, torch.int64)
        self.inbox = self.heap.tensor(inbox, torch.int64) if world.nodes == 1 else None
        across_nodes = min(self.heap.size // 4, _MOST_BYTES_ACROSS_NODES)
        self._job_arena = None if world.nodes == 1 else Arena(JOB, self.heap, across_nodes)
        self._report, self._mapped_report = self._host_memory((world.size + 1, DESCRIPTOR_WORDS))
        self._misrouted, self.routing_report = self._host_memory((4,))
        self._arena: Arena | None = None
        self._constants: collections.OrderedDict[tuple[int, ...], Any] = collections.OrderedDict()
        self._in_graphs: dict[int, Any] = {}
        self._known_calls: set[str] = set()
        self._last_stream: Any = None
        world._checks.append(self.raise_if_reported)

    @staticmethod
    def of(world: World) -> Workspace:
        if world._workspace is None:
            with world.use(), torch.inference_mode(False):
                world._workspace = Workspace(world)
        workspace: Workspace = world._workspace
        return workspace

    def is_new(self, terms: str) -> bool:
        """Whether this is the first call with these terms, of those that it remembers."""
        if terms in self._known_calls:
            return False
        if len(self._known_calls) == _REMEMBERED_CALLS:
            self._known_calls.clear()
        self._known_calls.add(terms)
        return True

    def follow_last_call(self) -> None:
        """Calls share the workspace, so they take turns even if they are on different streams."""
        if self.is_simulated or is_capturing(self.world):
            return
        stream = torch.cuda.current_stream(self.world.device)
        if self._last_stream is not None and stream != self._last_stream:
            stream.wait_stream(self._last_stream)
        self._last_stream = stream

    def constant(self, values: tuple[int, ...]) -> Any:
        """An int64 tensor on the device, which nobody may write. The host does not wait for it."""
        tensor = self._constants.get(values)
        if is_capturing(self.world):
            if tensor is not None:
                return self._in_graphs.setdefault(id(tensor), tensor)
            tensor = torch.zeros(len(values), dtype=torch.int64, device=self.world.device)
            for index in filter(values.__getitem__, range(len(values))):
                tensor[index].fill_(values[index])  # A graph cannot copy from pageable memory.
            return tensor
        if tensor is None:
            tensor = torch.tensor(values, dtype=torch.int64, device="cpu").to(self.world.device, non_blocking=True)
            self._constants[values] = tensor
        self._constants.move_to_end(values)
        if len(self._constants) > _REMEMBERED_CONSTANTS:
            self._constants.popitem(last=False)
        return tensor

    def add_region(self, starts: list[int], size: int, owner: Any) -> None:
        """Lets the ranks read each other's tensors in this memory, of which rank r's is mapped here at `starts[r]`."""
        if len(self._own_regions) + 1 == REGIONS:
            raise MemoryError(f"a world can read at most {REGIONS - 2} symmetric allocations in place")
        self._own_regions.append((starts[self.world.rank], size, owner))
        self._regions[len(self._own_regions)].copy_(torch.tensor(starts, dtype=torch.int64, device="cpu"))

    def meeting(self, descriptor: Any) -> tuple[Any, ...]:
        """The first arguments of a kernel that holds a barrier."""
        return self.state, descriptor, self._mailboxes, self._mapped_report

    def barrier(self, descriptor: Any, opens_call: bool, reports: bool = True, source: Any = None) -> None:
        kernel, offers = barrier_kernel(self.everyone), (self._regions, self.offered, self._offer(source))
        if self.everyone == NODE:
            kernel.initialize(self.heap)
        launch(self.world, kernel, *self.meeting(descriptor), *offers, opens_call, reports)

    def _offer(self, source: Any) -> int:
        if source is None or self.world.nodes > 1:
            return NO_OFFER
        address: int = source.data_ptr()
        if self.shares_addresses:
            return address
        for number, (start, size, _) in enumerate(self._own_regions, 1):
            if 0 <= address - start < size:
                return number << REGION_SHIFT | address - start
        return NO_OFFER

    def wait(self) -> None:
        """Waits for the current stream alone: the user's others may be waiting for work that is yet to be queued."""
        if not self.is_simulated:
            try:
                torch.cuda.current_stream(self.world.device).synchronize()
            except RuntimeError:
                self.world.synchronize()  # This says why.
                raise
            self.world._engine.check_peers()

    def is_mismatched(self) -> bool:
        """Whether the last barrier failed, and not only an earlier one. The device must be idle."""
        return bool(self._report[0, 0] != 0 and self.state[AGREED].item() == 0)

    def raise_if_reported(self) -> None:
        if self._report[0, 0] != 0:
            self._raise_mismatch()
        if self._misrouted[0] != 0:
            self._raise_misrouted()

    def _raise_misrouted(self) -> NoReturn:
        _, expert, tokens, room = self._misrouted.tolist()
        self._misrouted[0] = 0
        if tokens == 0:
            raise ValueError(
                f"low_latency_dispatch: some rank's `topk_idx` holds {expert}, which is neither -1 nor an expert"
            )
        raise CapacityError(f"low_latency_dispatch: {tokens} tokens chose expert {expert}, which has room for {room}")

    def _raise_mismatch(self) -> NoReturn:
        calls: dict[str, list[str]] = {}
        for rank, descriptor in enumerate(self._report[1:].tolist()):
            calls.setdefault(decode_descriptor(descriptor), []).append(str(rank))
        self._report[0, 0] = 0
        lines = "".join(f"\n  rank {' and rank '.join(ranks)}: {call}" for call, ranks in calls.items())
        raise MismatchError(f"the ranks' calls differ, or do not fit together:{lines}")

    def limit(self, team: Team) -> int:
        """The most bytes that one kernel may ask for."""
        return self._most_bytes if team == NODE or self._job_arena is None else self._job_arena.size

    def must_grow(self, team: Team, size: int) -> bool:
        return team == NODE and (self._arena is None or size > self._arena.size)

    def arena(self, team: Team, size: int) -> Arena:
        """All ranks must ask for the same. It at least doubles; outgrown memory stays, since a graph may use it."""
        if team != NODE and self._job_arena is not None:
            return self._job_arena
        if self._arena is None or self.must_grow(team, size):
            self._refuse_capture()
            size = max(size, min(max(1 << (size - 1).bit_length(), _LEAST_BYTES), self._most_bytes))
            self._arena = Arena(NODE, self._new_heap(FLAGS * 8 + size), size)
        return self._arena

    def _new_heap(self, size: int) -> Allocator:
        return get_allocator(size + 1024, self.world.device)  # Tensors are rounded up.

    def _host_memory(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """One buffer of int64, as an array for the host and as a tensor for kernels."""
        host = torch.zeros(shape, dtype=torch.int64, device="cpu", pin_memory=not self.is_simulated)
        if self.is_simulated:
            return host.numpy(), host
        mapped = torch.from_dlpack(_core.bytes_at(host.data_ptr(), host.nbytes, self.world.device.index, host))
        return host.numpy(), mapped.view(torch.int64).view(shape)

    def _refuse_capture(self) -> None:
        if is_capturing(self.world):
            raise RuntimeError("this call has to allocate its workspace; make it once before capturing it in a graph")
