"""The GPUs that the program is told of. They are all alike, and share the host's memory."""

from __future__ import annotations

import os
import time
from types import SimpleNamespace
from typing import Any

from ... import _core
from ..._base import _simulation
from ..._base._settings import number
from ..._base._target import resolve_target
from ...distributed import _watched_calls

_current = 0


def count() -> int:
    """By default, one for each rank that a launcher has started on this node."""
    return number("SIM_GPUS", int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def current() -> int:
    return _current


def select(index: int) -> None:
    """Any index will do: a script that spawns its ranks takes their GPUs for granted."""
    global _current
    _current = index


def properties(device: object = None) -> SimpleNamespace:
    target = resolve_target()
    major, minor = target.capability
    architecture = _core.Architecture.named(target.arch)
    limits = architecture.limits
    return SimpleNamespace(
        name="tileweave simulator",
        major=major,
        minor=minor,
        multi_processor_count=_simulation.current().multiprocessors,
        total_memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        warp_size=32,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=limits.shared_bytes,
        shared_memory_per_multiprocessor=limits.shared_bytes + limits.reserved_shared_bytes,
        max_threads_per_block=limits.threads_per_block,
        max_threads_per_multi_processor=limits.threads_per_sm,
        regs_per_multiprocessor=limits.registers_per_sm,
        L2_cache_size=architecture.peaks.l2_bytes,
    )


def synchronize() -> None:
    _watched_calls.finish_collectives()


class Event:
    """As torch's. There is never anything to wait for."""

    cuda_event = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        from ..._runtime._profiling._timing import warn_times_are_simulated

        warn_times_are_simulated()
        return (end._time - self._time) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: object = None) -> None:
        pass
