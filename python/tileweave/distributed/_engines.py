"""A rank's device and its two streams: simulated, or on a GPU."""

from __future__ import annotations

import collections
import contextlib
import os
import socket
import tempfile
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _core
from .._base import _simulation
from .._base._target import resolve_target
from .._errors import SimulationError
from . import _host_order, _watched_calls
from ._group import Group, RankError, resolve_timeout
from ._store_group import StoreGroup

_REMEMBERED_WAITS = 1024


class Flag(NamedTuple):
    address: int
    size: int
    value: int
    owner: Any


class SimulatedEngine:
    gpu = None
    device_name = "cpu"

    def __init__(self, simulator: _core.RankSimulator, rank: int, timeout: float) -> None:
        self.simulator, self.rank, self.timeout = simulator, rank, timeout
        self._main, self._side = simulator.stream_of(rank, False), simulator.stream_of(rank, True)
        self._current = self._main
        self._in_use: list[Any] = []

    @classmethod
    def of_process(cls, group: Group, timeout: float) -> SimulatedEngine:
        """A simulator for this rank alone, which takes turns with those of the group's other processes."""
        checks_races = _simulation.current().check_races
        if group.size == 1:
            return cls(_core.RankSimulator(0, 1, timeout), 0, timeout)
        hosts, checks = zip(*group.gather("starting", (socket.gethostname(), checks_races)), strict=True)
        if len(set(hosts)) > 1:
            raise ValueError("simulated ranks must all be on one host, which can act as several nodes")
        if len(set(checks)) > 1:
            raise RankError(f"all simulated ranks must check for races or none, but their settings are {list(checks)}")
        with tempfile.TemporaryFile() as own:
            journal = group.gather("starting", f"/proc/{os.getpid()}/fd/{own.fileno()}")[0]
            engine = cls(_core.RankSimulator(group.rank, 1, timeout, group.size, journal), group.rank, timeout)
            group.gather("starting")
        _host_order.ranks.add(engine)
        _watched_calls.watch()
        return engine

    @property
    def has_failed(self) -> bool:
        return bool(self.simulator.failed_rank() >= 0)

    @property
    def is_on_side_stream(self) -> bool:
        return bool(self._current == self._side)

    def select(self) -> None:
        """There is no device to select."""

    def selected(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def activate(self) -> None:
        """Sends this thread's kernels to the rank."""
        _core.set_rank_simulator(self.simulator, self._current)

    def deactivate(self) -> None:
        _core.reset_rank()

    def close(self) -> None:
        _host_order.ranks.discard(self)

    def check_peers(self) -> None:
        """The simulator reports a failure at its next call."""

    def keep_alive(self, *objects: Any) -> None:
        """torch would reuse the memory of a CPU tensor at once, whatever the side stream has yet to do with it."""
        if self._current == self._side:
            self._in_use.extend(objects)

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        outer, self._current = self._current, self._side
        try:
            self.simulator.follow(self._side, outer)
            self.activate()
            yield
        finally:
            self._current = outer
            self.activate()

    def join(self) -> None:
        with self._explaining():
            self.simulator.follow(self._main, self._side)
        self._in_use.clear()

    def synchronize(self) -> None:
        self.join()

    def copy(self, src: Any, dst: Any, site: str) -> None:
        self.copy_bytes(src.data_ptr(), dst.data_ptr(), dst.nbytes, site, src, dst)

    def copy_bytes(self, src: int, dst: int, count: int, site: str, *owners: Any) -> None:
        self.keep_alive(*owners)
        with self._explaining():
            self.simulator.copy(dst, src, count, self._current, site)

    def use_flag(self, waits: bool, flag: Flag, stream: Any, site: str) -> None:
        self.use_flag_as(_core.FlagUse.AWAIT_EQUAL if waits else _core.FlagUse.STORE, flag, site)

    def use_flag_as(self, use: _core.FlagUse, flag: Flag, site: str) -> None:
        self.keep_alive(flag.owner)
        with self._explaining():
            self.simulator.use_flag(use, flag.address, flag.size, flag.value, self._current, site)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Reports a kernel's trap as the assertion that failed."""
        try:
            yield
        except SimulationError:
            try:
                _core.throw_failure_of_rank(None)
            except RuntimeError as failure:
                raise SimulationError(str(failure)) from None
            raise


class GpuEngine:
    def __init__(
        self,
        gpu: int,
        rank: int,
        timeout: float,
        partition: _core.Partition | None = None,
        barrier: _core.Rendezvous | None = None,
    ) -> None:
        import torch

        self.gpu, self.timeout, self.device_name = gpu, timeout, f"cuda:{gpu}"
        self._cuda, self._rank, self._partition, self._barrier = torch.cuda, rank, partition, barrier
        self._main: Any = None
        self._side: Any = None
        if partition is not None:
            self._main = torch.cuda.ExternalStream(partition.main_stream, self.device_name)
            self._side = torch.cuda.ExternalStream(partition.side_stream, self.device_name)
        self._waits: collections.deque[Flag] = collections.deque(maxlen=_REMEMBERED_WAITS)
        self._other_streams: dict[int, Any] = {}
        self._spare: Any = None  # Made before any stream can be stuck.
        self.has_failed = False  # Whether the host has given up a wait.
        self.runs_nvshmem = False  # If so, a kernel may be stuck in a wait that is not ours.

    def select(self) -> None:
        """Makes the rank's GPU, and its partition's stream, current in this thread."""
        self._cuda.set_device(self.gpu)
        if self._main is not None:
            self._cuda.set_stream(self._main)

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        with self._cuda.device(self.gpu):
            outer = self._cuda.current_stream()
            if self._main is None or outer != self._cuda.default_stream():
                yield
                return
            # All partitions have one default stream. If it waited for one of them, it could hold up the others.
            outer.synchronize()
            with self._cuda.stream(self._main):
                yield
            self._main.synchronize()

    def activate(self) -> None:
        if self._partition is not None and self._barrier is not None:
            _core.set_rank_partition(self._barrier, self._rank, self._partition.multiprocessors)

    def deactivate(self) -> None:
        _core.reset_rank()

    def close(self) -> None:
        self._waits.clear()

    def check_peers(self) -> None:
        """Raises if another rank of this process has failed."""
        if self._barrier is not None:
            self._barrier.check()

    def keep_alive(self, *objects: Any) -> None:
        if self._side is None or self._cuda.current_stream(self.gpu) != self._side:
            return
        for tensor in objects:
            if getattr(tensor, "is_cuda", False):
                tensor.record_stream(self._side)

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        if self._side is None:
            self._side = self._cuda.Stream(self.gpu, priority=-1)
        self._side.wait_stream(self._cuda.current_stream(self.gpu))
        with self._cuda.stream(self._side):
            yield

    def join(self) -> None:
        if self._side is not None:
            self._cuda.current_stream(self.gpu).wait_stream(self._side)

    def synchronize(self) -> None:
        streams = [self._cuda.current_stream(self.gpu), *filter(None, [self._main, self._side])]
        streams += self._other_streams.values()
        try:
            if self._waits or self.runs_nvshmem:
                self._poll(streams)
            # The rest of a partition's GPU belongs to other ranks, which may be waiting for this one.
            for stream in streams:
                stream.synchronize()
            if self._partition is None:
                self._cuda.synchronize(self.gpu)
        except RuntimeError:
            _core.throw_failure_of_rank(self.gpu)
            raise
        self._waits.clear()
        self._other_streams.clear()
        self.check_peers()  # Waits may have been cut short.

    def _poll(self, streams: list[Any]) -> None:
        """The driver's waits, and NVSHMEM's, have no timeout of their own."""
        start = time.monotonic()
        limit = self.timeout if self._waits else 2 * self.timeout  # A kernel's own timeout says more, so it goes first.
        try:
            while not all(stream.query() for stream in streams):
                waited = time.monotonic() - start
                self.check_peers()
                if waited > limit:
                    self.has_failed = True
                    values = ", ".join(sorted({str(flag.value) for flag in self._waits}))
                    cause = f"a stream awaits {values}" if values else "a kernel is waiting, perhaps inside NVSHMEM"
                    raise RankError(f"rank {self._rank} timed out after {limit:g} s: {cause}")
                time.sleep(min(waited / 10, 0.001))
        except BaseException:
            with contextlib.suppress(RuntimeError):
                self._end_waits(streams)
            raise

    def _end_waits(self, streams: list[Any]) -> None:
        """Gives the flags their values, or the process could not even exit."""
        for flag in self._waits:
            if not all(stream.query() for stream in streams):
                _core.use_gpu_flag(False, self.gpu, flag.address, flag.size, flag.value, self._spare.cuda_stream)
                time.sleep(0.002)
        self._waits.clear()

    def copy(self, src: Any, dst: Any, site: str) -> None:
        self.keep_alive(src, dst)
        _core.copy_on_gpu(self.gpu, dst.data_ptr(), src.data_ptr(), dst.nbytes, self._stream(None).cuda_stream)

    def use_flag(self, waits: bool, flag: Flag, stream: Any, site: str) -> None:
        stream = self._stream(stream)
        if waits and self._spare is None:
            self._spare = self._cuda.Stream(self.gpu)
        if waits and self._barrier is not None:
            # Streams can share a hardware queue, in which a wait would hold up a signal that came after it.
            self._barrier.keep_in_step(self._rank)
        _core.use_gpu_flag(waits, self.gpu, flag.address, flag.size, flag.value, stream.cuda_stream)
        if waits:
            self._waits.append(flag)
            self._other_streams[stream.cuda_stream] = stream

    def _stream(self, stream: Any) -> Any:
        if isinstance(stream, int):
            return self._cuda.ExternalStream(stream, self.gpu) if stream else self._cuda.default_stream(self.gpu)
        return self._cuda.current_stream(self.gpu) if stream is None else stream


Engine = SimulatedEngine | GpuEngine


def gpu_index(device: Any) -> int:
    """Which GPU "cuda", "cuda:1", a torch device or a number means."""
    import torch

    parsed = None if isinstance(device, int) else torch.device(device)
    if parsed is not None and parsed.type != "cuda":
        raise ValueError(f'a heap is on a GPU, not on {device}; target="sim" runs without one')
    index: int | None = device if parsed is None else parsed.index
    count = torch.cuda.device_count()
    if count == 0 or not 0 <= (index or 0) < count:
        raise ValueError(f"there is no GPU {device}: this machine has {count}")
    return int(torch.cuda.current_device()) if index is None else index


def make_engine(group: Group, device: Any, timeout: float) -> Engine:
    """For a rank that has its process to itself."""
    if resolve_target().simulated:
        return SimulatedEngine.of_process(group, timeout)
    return GpuEngine(gpu_index(device), group.rank, timeout)


# The same processes keep to one simulation, since a signal in one of their heaps may guard data in another.
_without_world: weakref.WeakValueDictionary[tuple[int, ...], SimulatedEngine] = weakref.WeakValueDictionary()


def engine_of_heap(group: Group, device: Any, timeout: float) -> Engine:
    """For a heap outside any world. All ranks must call this."""
    if not (resolve_target().simulated and isinstance(group, StoreGroup) and group.size > 1):
        return make_engine(group, device, timeout)
    engine = _without_world.get(group.members)
    if not all(group.gather("creating a heap", engine is not None)) or engine is None:
        engine = _without_world[group.members] = SimulatedEngine.of_process(group, timeout)
    return engine


def engine_of_streams() -> Engine:
    """For the copies, signals and waits of a process that is in no world."""
    shared = next(iter(_without_world.values()), None) if resolve_target().simulated else None
    return shared or make_engine(Group(), "cuda", resolve_timeout(None))
