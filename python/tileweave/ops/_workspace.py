"""What the operators of one rank keep between calls."""

from __future__ import annotations

import collections
import math
from typing import Any

import torch

from .. import _core
from ..distributed import Allocator, RankError, World, get_allocator
from ..distributed._engines import SimulatedEngine
from ..utils.device import get_num_sms
from ._barrier import DESCRIPTOR_WORDS, NO_OFFER, barrier_kernel, decode_descriptor
from ._signals import AGREED, FLAGS, JOB, NODE, Team

_LEAST_BYTES = 4 << 20
_MOST_BYTES_ACROSS_NODES = 64 << 20
_REMEMBERED_CONSTANTS, _REMEMBERED_CALLS = 1024, 65536


class MismatchError(RankError, ValueError):
    """The ranks have called different operators, or one operator with arguments that do not fit together."""


def is_capturing(world: World) -> bool:
    return world.device.type != "cpu" and bool(torch.cuda.is_current_stream_capturing())


def launch(world: World, kernel: Any, *arguments: Any) -> Any:
    result = kernel(*arguments)
    if isinstance(world._engine, SimulatedEngine) and world._engine.is_on_side_stream:
        world.join()  # torch's share of the work does not queue behind the simulator's.
    return result


class Arena:
    """Symmetric memory that one kernel at a time lays out as it likes, and the flags that go with it."""

    def __init__(self, team: Team, heap: Allocator, size: int) -> None:
        self.team, self.heap, self.size = team, heap, size
        self.flags = heap.tensor(FLAGS, torch.int64)
        with torch.inference_mode(False):  # Later calls write it, and may come from outside that mode.
            self._bytes = heap.tensor(size, torch.uint8)

    def view(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self._bytes[: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)


class Workspace:
    """All ranks make theirs at their first call. It has heaps of its own, so the user's stays as the user leaves it.

    Only between nodes does it need a part of the user's `shmem_allocator`, since a job has just one such heap.

    Attributes:
        everyone: The team of all ranks.
        multiprocessors: The fewest that any rank has, so that all ranks choose the same grids.
        state: The current epoch, and whether the ranks agreed at the last barrier.
        offered: The address at which each rank's source can be read, or 0, as of the last barrier.
        shares_addresses: Whether the other ranks can read any tensor of this one, and not only those in the heap.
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
        self._bases = world.allocator.table.tolist()[2:] if world.nodes == 1 else [0] * world.size
        self._heaps = torch.tensor(self._bases, dtype=torch.int64, device=world.device)
        self.everyone = NODE if world.nodes == 1 else JOB
        self._heap = (
            self._new_heap((2 * DESCRIPTOR_WORDS + 1) * world.size * 8) if world.nodes == 1 else world.shmem_allocator
        )
        self._mailboxes = self._heap.tensor((2, world.size, DESCRIPTOR_WORDS), torch.int64)
        self._arrived = self._heap.tensor(world.size, torch.int64)
        across_nodes = min(self._heap.size // 4, _MOST_BYTES_ACROSS_NODES)
        self._job_arena = None if world.nodes == 1 else Arena(JOB, self._heap, across_nodes)
        self._report, self._mapped_report = self._host_memory((world.size + 1, DESCRIPTOR_WORDS))
        self._arena: Arena | None = None
        self._constants: collections.OrderedDict[tuple[int, ...], Any] = collections.OrderedDict()
        self._in_graphs: dict[int, Any] = {}
        self._known_calls: set[str] = set()
        self._last_stream: Any = None
        world._checks.append(self.raise_if_mismatched)

    @staticmethod
    def of(world: World) -> Workspace:
        if world._workspace is None:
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

    def barrier(self, descriptor: Any, opens_call: bool, reports: bool = True, source: Any = None) -> None:
        tensors = self.state, descriptor, self._mailboxes, self._arrived, self._mapped_report, self._heaps, self.offered
        kernel = barrier_kernel(self.everyone)
        if self.everyone == NODE:
            kernel.initialize(self._heap)
        launch(self.world, kernel, *tensors, self._offer(source), opens_call, reports)

    def _offer(self, source: Any) -> int:
        if source is None or self.world.nodes > 1:
            return NO_OFFER
        offset: int = source.data_ptr() - self._bases[self.world.rank]
        return offset if self.shares_addresses or 0 <= offset < self.world.allocator.size else NO_OFFER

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

    def raise_if_mismatched(self) -> None:
        if self._report[0, 0] == 0:
            return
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
