"""Making a heap, and tensors in it, for the calling rank."""

from __future__ import annotations

from typing import Any

from ._allocator import DEFAULT_BYTES, GRANULE, Allocator
from ._engines import engine_of_heap, gpu_index
from ._group import Group, resolve_timeout
from ._store_group import StoreGroup
from ._world import current_world


def get_allocator(
    size: int = DEFAULT_BYTES,
    device: Any = "cuda",
    is_distributed: bool = True,
    local_rank: int | None = None,
    num_local_ranks: int | None = None,
    group: Any = None,
    use_vmm: bool | None = None,
    mcast_size: int | None = None,
    *,
    align: int = GRANULE,
) -> Allocator:
    """A new symmetric heap of `size` bytes for each rank. All ranks must call this.

    The ranks are those of the torch.distributed `group`, or else of the world on this node, or else this one alone.
    `local_rank` and `num_local_ranks` are only checked. `use_vmm` makes no difference. `mcast_size` more bytes are set
    aside for `Allocator.multicast_tensor`.
    """
    world = current_world()
    timeout = resolve_timeout(None) if world is None else world._engine.timeout
    members: Group = Group()
    if is_distributed and group is not None:
        members = StoreGroup.of(group, timeout)
    elif is_distributed and world is not None:
        members = world._node_group
    if is_distributed and (local_rank not in (None, members.rank) or num_local_ranks not in (None, members.size)):
        raise ValueError(
            f"this is rank {members.rank} of the group's {members.size}, not rank {local_rank} of {num_local_ranks}"
        )
    if world is None:
        return Allocator(size, members, engine_of_heap(members, device, timeout), align, multicast_size=mcast_size or 0)
    if world._engine.gpu is not None and gpu_index(device) != world._engine.gpu:
        raise ValueError(f"this rank's GPU is {world.device}, not {device}")
    allocator = Allocator(size, members, world._engine, align, multicast_size=mcast_size or 0)
    world._adopt(allocator)
    world._choose_default_heap()
    return allocator


def tensor(
    shape: Any, dtype: Any, device: Any = None, allocator: Allocator | None = None, return_peers: bool | None = None
) -> Any:
    """`allocator.tensor`, or without an allocator `torch.empty`. `dtype` may also be one of the language's."""
    import torch

    if hasattr(dtype, "as_torch"):
        dtype = dtype.as_torch()
    if allocator is None:
        if return_peers:
            raise ValueError("return_peers needs an allocator")
        return torch.empty(shape, dtype=dtype, device=device)
    if device is not None and allocator._engine.gpu is not None and gpu_index(device) != allocator.device:
        raise ValueError(f"the allocator is on cuda:{allocator.device}, not on {device}")
    return allocator.tensor(shape, dtype, bool(return_peers))
