"""Starting a TileScale program's ranks, and printing from them."""

from __future__ import annotations

import datetime
import os
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..._base._target import resolve_target
from ...distributed._group import resolve_timeout
from ...distributed._rendezvous import join_processes, local_gpu, open_default_group
from ...distributed._store_group import StoreGroup
from ...distributed._world import current_world
from .. import _nccl_on_gloo
from .._cuda_on_cpu import _gpus as simulated_gpus

_GROUP_TIMEOUT = datetime.timedelta(seconds=1800)


def _start_process_group(local_rank: int, local_ranks: int, **options: Any) -> None:
    if not resolve_target().simulated:
        torch.cuda.set_device(local_gpu(local_rank))
    open_default_group(local_ranks, **options)


def _join(local_rank: int, node: int | None = None) -> None:
    simulated_gpus.select(local_rank)
    if dist.get_backend() == "gloo":
        _nccl_on_gloo.stand_in()
    if current_world() is None:
        timeout = resolve_timeout(None)
        join_processes(StoreGroup.of(None, timeout), timeout, node)


def init_dist(local_rank: int, num_local_ranks: int, master_port: int | None = None) -> tuple[int, int, Any]:
    """Starts a worker of `torch.multiprocessing.spawn`, and gives its rank, the number of ranks and their group.

    WORLD_SIZE and RANK count nodes here. It makes torch's defaults bfloat16 and the rank's GPU.
    """
    host = os.environ.get("MASTER_ADDR", "127.0.0.1")
    port = master_port or int(os.environ.get("TILESCALE_MASTER_PORT") or os.environ.get("MASTER_PORT", "8361"))
    nodes, node = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    if not 0 <= local_rank < num_local_ranks:
        raise ValueError(f"there is no local rank {local_rank} among {num_local_ranks}")
    rank, size = node * num_local_ranks + local_rank, nodes * num_local_ranks
    address = f"tcp://{host}:{port}"
    _start_process_group(
        local_rank, num_local_ranks, init_method=address, world_size=size, rank=rank, timeout=_GROUP_TIMEOUT
    )
    torch.set_default_dtype(torch.bfloat16)
    if not resolve_target().simulated:
        torch.set_default_device("cuda")
    _join(local_rank, node)
    return rank, size, dist.group.WORLD


def init_distributed(
    return_tp_group: bool = False, init_nvshmem: bool = True, return_lc_group: bool = False
) -> tuple[Any, ...]:
    """Starts a worker of torchrun. Gives the number of ranks, its rank, its local rank, and the groups asked for."""
    size, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    local_rank, local_ranks = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", size))
    _start_process_group(local_rank, local_ranks, world_size=size, rank=rank, timeout=_GROUP_TIMEOUT)
    _join(local_rank)
    if init_nvshmem:
        from ._pynvshmem import init_nvshmem_by_uniqueid

        init_nvshmem_by_uniqueid(dist.group.WORLD)
    if return_lc_group:
        return size, rank, local_rank, dist.group.WORLD, dist.new_subgroups(local_ranks)[0]
    return (size, rank, local_rank, dist.group.WORLD) if return_tp_group else (size, rank, local_rank)


def dist_print(
    *args: Any,
    allowed_ranks: Sequence[int] | str = (0,),
    prefix: bool = False,
    need_sync: bool = False,
    **keywords: Any,
) -> None:
    """Prints on the listed ranks, or on "all". With `need_sync` they take turns, and all must call it."""
    world = current_world()
    rank, size = (world.rank, world.size) if world else (int(os.environ.get("RANK", 0)), 1)
    takes_turns = need_sync and world is not None
    for turn in range(size) if takes_turns else [rank]:
        if turn == rank and (allowed_ranks == "all" or rank in list(allowed_ranks)):
            print(*([f"[rank {rank}]"] if prefix else []), *args, **{"flush": True, **keywords})
        if takes_turns and world is not None:
            world._group.gather("printing")
