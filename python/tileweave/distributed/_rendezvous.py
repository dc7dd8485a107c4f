"""Rendezvous: makes a world of processes that something else has started."""

from __future__ import annotations

import datetime
import os
import socket
from typing import Any

from .._base._ranks import context
from .._base._target import resolve_target
from ._allocator import DEFAULT_BYTES
from ._engines import make_engine
from ._group import Group, RankError, StoreGroup, resolve_timeout
from ._job_heap import resolve_nvshmem
from ._world import World


def local_gpu(local_rank: int) -> int:
    """Ranks share GPUs if there are too few."""
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError('there is no GPU; `tileweave launch --sim` and target="sim" simulate the ranks')
    return local_rank % int(torch.cuda.device_count())


def start_process_group(local_rank: int, local_ranks: int, **options: Any) -> None:
    """Selects the rank's GPU and opens the default group: over NCCL if each rank has a GPU to itself, else gloo."""
    import torch
    import torch.distributed as dist

    backend = "gloo"
    if not resolve_target().simulated:
        torch.cuda.set_device(local_gpu(local_rank))
        if local_ranks <= torch.cuda.device_count() and dist.is_nccl_available():
            backend = "nccl"
    if not dist.is_initialized():
        dist.init_process_group(backend, **options)


def _count_nodes(members: Group, node: int | None) -> int:
    """A node is a host or, where one host has several launchers, the ranks of one of those."""
    places = members.gather("starting", (socket.gethostname(), os.environ.get("GROUP_RANK") if node is None else node))
    numbers = {place: number for number, place in enumerate(dict.fromkeys(places))}
    nodes = [numbers[place] for place in places]
    if nodes != [number for number in numbers.values() for _ in range(members.size // len(numbers))]:
        raise RankError(f"each node must have equally many ranks, in a row, but the ranks are on the nodes {nodes}")
    return len(numbers)


def join_processes(members: Group, timeout: float, node: int | None = None) -> World:
    """The world of these processes, as yet without a heap."""
    nodes = _count_nodes(members, node)
    return World(members, make_engine(members, "cuda", timeout), resolve_target(), nodes)


def init(
    group: Any = None, *, heap_bytes: int = DEFAULT_BYTES, timeout: float | None = None, nvshmem: bool | None = None
) -> World:
    """Makes this process a rank. All processes of the torch.distributed `group`, by default all, must call this.

    Under torchrun or `tileweave launch`, it opens the default group and selects a GPU if that has not been done.

    Args:
        heap_bytes: The size of each rank's part of each of the world's heaps.
        timeout: Seconds after which a wait for another rank fails. By default TILEWEAVE_RANK_TIMEOUT, or 60.
        nvshmem: True sends every SHMEM call through NVSHMEM, as does TILEWEAVE_FORCE_NVSHMEM=1, and False never starts
            it. By default it starts if the ranks are on several hosts.
    """
    import torch.distributed as dist

    seconds = resolve_timeout(timeout)
    if context.world is not None:
        raise RuntimeError(f"this thread is {context.world!r} already; close that world first")
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise RuntimeError(
                "start this program with `tileweave launch` or torchrun, or use tileweave.distributed.run"
            )
        local_rank, local_ranks = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        start_process_group(local_rank, local_ranks, timeout=datetime.timedelta(seconds=max(seconds, 60)))
    world = join_processes(StoreGroup.of(group, seconds), seconds)
    try:
        world._open_heaps(heap_bytes, resolve_nvshmem(nvshmem))
    except BaseException as error:
        world._abandon(error)
        raise
    return world
