"""Rendezvous: makes a world of processes that something else has started."""

from __future__ import annotations

import datetime
import multiprocessing.util
import os
import socket
import weakref
from typing import Any

from .._base._target import resolve_target
from ._allocator import DEFAULT_BYTES
from ._engines import make_engine
from ._group import Group, resolve_timeout
from ._job_heap import resolve_nvshmem
from ._store_group import StoreGroup
from ._world import World, count_nodes, current_world


def local_gpu(local_rank: int) -> int:
    """Ranks share GPUs if there are too few."""
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError('there is no GPU; `tileweave launch --sim` and target="sim" simulate the ranks')
    return local_rank % int(torch.cuda.device_count())


def open_default_group(local_ranks: int, **options: Any) -> None:
    """Over NCCL if each rank can have a GPU to itself, and else over gloo."""
    import torch
    import torch.distributed as dist

    has_gpus = not resolve_target().simulated and local_ranks <= torch.cuda.device_count()
    if not dist.is_initialized():
        dist.init_process_group("nccl" if has_gpus and dist.is_nccl_available() else "gloo", **options)


def _choose_gpu(members: Group, group: Any) -> int:
    """The GPU that the program has selected, or else that of its local rank."""
    import torch
    import torch.distributed as dist

    by_rank = local_gpu(int(os.environ.get("LOCAL_RANK", dist.get_rank())))
    bound, earlier = group.bound_device_id or dist.group.WORLD.bound_device_id, current_world()
    host, current = socket.gethostname(), torch.cuda.current_device() if torch.cuda.is_initialized() else None
    neighbours = [gpu for other, gpu in members.gather("choosing a GPU", (host, current)) if other == host]
    if earlier is not None and earlier._engine.gpu is not None:
        return earlier._engine.gpu
    if bound is not None and bound.type == "cuda":
        return int(bound.index)
    is_default = current is None or (len(neighbours) > 1 and not any(neighbours))  # GPU 0 is current from the start.
    return by_rank if is_default else int(current or 0)


def join_processes(members: Group, timeout: float, node: int | None = None, device: Any = "cuda") -> World:
    """The world of these processes, as yet without a heap.

    A node is a host or, where one host has several launchers, the ranks of one of those.
    """
    places = members.gather("starting", (socket.gethostname(), os.environ.get("GROUP_RANK") if node is None else node))
    nodes = count_nodes(places)
    world = World(members, make_engine(members, device, timeout), resolve_target(), nodes)
    multiprocessing.util.Finalize(
        None, _end_with_process, [weakref.ref(world)], exitpriority=0
    )  # Children skip atexit.
    return world


def _end_with_process(reference: weakref.ref[World]) -> None:
    if (world := reference()) is not None:
        world._end_with_process()


def init(
    group: Any = None,
    *,
    heap_bytes: int = DEFAULT_BYTES,
    timeout: float | None = None,
    nvshmem: bool | None = None,
    device: Any = None,
) -> World:
    """Makes this process a rank. All processes of the torch.distributed `group`, by default all, must call this.

    Under torchrun or `tileweave launch`, it opens the default group if that has not been done.

    Args:
        group: A process group, or one axis of a DeviceMesh.
        heap_bytes: The size of each rank's part of each of the world's heaps.
        timeout: Seconds after which a wait for another rank fails. By default TILEWEAVE_RANK_TIMEOUT, or 60.
        nvshmem: True sends every SHMEM call through NVSHMEM, as does TILEWEAVE_FORCE_NVSHMEM=1, and False never starts
            it. By default it starts if the ranks cannot all map each other's memory.
        device: The rank's GPU. By default the one that the program has selected, or else that of its local rank.
    """
    import torch.distributed as dist
    from torch.distributed.device_mesh import DeviceMesh

    seconds = resolve_timeout(timeout)
    if (earlier := current_world()) is not None and earlier._group.shares_process:
        raise RuntimeError(
            f"this thread is {earlier!r} already; `world.split` makes more worlds of ranks that are threads"
        )
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise RuntimeError(
                "start this program with `tileweave launch` or torchrun, or use tileweave.distributed.run"
            )
        patience = datetime.timedelta(seconds=max(seconds, 60))
        open_default_group(int(os.environ.get("LOCAL_WORLD_SIZE", 1)), timeout=patience)
    mesh = group if isinstance(group, DeviceMesh) else None
    if mesh is not None and mesh.ndim != 1:
        raise ValueError(f'a world is one axis of a mesh, as in mesh["tensor"], but this mesh has {mesh.ndim}')
    group = mesh.get_group() if mesh is not None else group or dist.group.WORLD
    members = StoreGroup.of(group, seconds)
    chosen = None if resolve_target().simulated else _choose_gpu(members, group)
    world = join_processes(members, seconds, device=chosen if device is None else device)
    world.mesh, world._process_group = mesh, group
    try:
        world._open_heaps(heap_bytes, resolve_nvshmem(nvshmem))
    except BaseException as error:
        world._abandon(error)
        raise
    return world
