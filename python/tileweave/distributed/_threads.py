"""Ranks as threads of this process: simulated, or each with a partition of one GPU."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from .. import _core
from .._base import _simulation
from .._errors import SimulationError
from .._runtime._ffi import ffi
from ._engines import Engine, GpuEngine, SimulatedEngine
from ._group import RankError, ThreadGroup, describe_failure
from ._world import Setup, World

# After a failure, a rank that does not notice is left behind this much later.
_LONGEST_GRACE = 10.0


class Threads:
    def __init__(self, setup: Setup) -> None:
        import torch

        ffi()  # Threads that import at the same time can see half a module.
        self._setup, ranks, timeout = setup, setup.ranks, setup.timeout
        self._board: dict[Any, Any] = {}
        self._worlds: list[World] = []
        self._results: list[Any] = [None] * ranks
        self._errors: dict[int, BaseException] = {}  # In the order they came.
        self._ended: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._hub: _core.RankSimulator | _core.Rendezvous
        self._engines: list[Engine]
        if setup.target.simulated:
            _simulation.current()
            self._hub = simulator = _core.RankSimulator(0, ranks, timeout)
            self._engines = [SimulatedEngine(simulator, rank, timeout) for rank in range(ranks)]
            return
        gpu = torch.cuda.current_device()
        torch.cuda.synchronize(gpu)  # The ranks' streams do not follow the caller's.
        self._hub = barrier = _core.Rendezvous(ranks, timeout)
        partitions = _core.partitions_of(gpu, ranks) if ranks > 1 else [None]
        self._engines = [GpuEngine(gpu, rank, timeout, partitions[rank], barrier) for rank in range(ranks)]

    def run(self, fn: Callable[[World], Any]) -> list[Any]:
        grace = min(self._setup.timeout, _LONGEST_GRACE)
        threads = [
            threading.Thread(target=self._be_rank, args=(rank, fn), name=f"rank {rank}", daemon=True)
            for rank in range(len(self._engines))
        ]
        try:
            for thread in threads:
                thread.start()
            for _ in threads:
                threads[self._ended.get(timeout=grace if self._errors else None)].join()
        except queue.Empty:
            pass
        except BaseException:
            self._abandon("the ranks were interrupted")
            raise
        if self._errors:
            self._raise_first_failure()
        return self._results

    def _be_rank(self, rank: int, fn: Callable[[World], Any]) -> None:
        import torch

        # Otherwise one thread would run the backward passes of all the GPU's ranks, which wait for each other.
        torch.autograd.set_multithreading_enabled(False)
        world, setup = None, self._setup
        try:
            group = ThreadGroup(rank, range(setup.ranks), self._board, self._hub.barrier)
            world = World(group, self._engines[rank], setup.target, setup.nodes)
            self._worlds.append(world)
            world._open_heaps(setup.heap_bytes, setup.nvshmem)
            self._results[rank] = fn(world)
            world.close()
        except BaseException as error:
            self._errors[rank] = error
            self._abandon(describe_failure(rank, error))
            if world is not None:
                world._abandon(error)
        finally:
            self._hub.leave(rank)
            self._ended.put(rank)

    def _abandon(self, reason: str) -> None:
        self._hub.abandon(reason.encode(errors="replace").decode())
        for world in self._worlds:
            world._abandon_heaps()

    def _failed_rank(self) -> int:
        if isinstance(self._hub, _core.RankSimulator) and self._hub.failed_rank() in self._errors:
            return self._hub.failed_rank()
        # A trap fails every rank on the GPU at once, and only one of them is told why.
        explained = [rank for rank, error in list(self._errors.items()) if "assertion failed in block" in str(error)]
        return explained[0] if explained else next(iter(self._errors))

    def _raise_first_failure(self) -> NoReturn:
        rank = self._failed_rank()
        worlds = [part for world in self._worlds for part in world._with_parts()]
        details = [heap._heap.timeout_details for world in worlds for heap in world._heaps]
        if worlds and "timed out" in str(self._errors[rank]):
            details.append(worlds[0]._absence())
        raise_failure(rank, self._errors[rank], [line for line in details if line])


def raise_failure(rank: int, error: BaseException, details: list[str]) -> NoReturn:
    more = "".join(f"\n  {line}" for line in details if line not in str(error))
    if isinstance(error, SimulationError) and "assertion failed in block" in str(error):
        raise SimulationError(f"rank {rank}: {error}{more}") from error
    if isinstance(error, SimulationError | RankError) and not more:
        raise error
    raise RankError(describe_failure(rank, error) + more) from error
