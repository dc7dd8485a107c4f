"""TileScale's older route to other ranks: one tensor at a time, and a table of its copies' addresses."""

from __future__ import annotations

import math
import operator
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from ... import _core
from ..._base._target import resolve_target
from ...distributed._allocator import share_region
from ...distributed._group import RankError
from ...distributed._world import current_world

# The simulator expects a rank table at the start of any memory that ranks share.
_HEADER = _core.RANK_TABLE_BYTES


@dataclass(eq=False)
class _Memory:
    region: _core.HeapRegion
    size: int


_by_address: weakref.WeakValueDictionary[int, _Memory] = weakref.WeakValueDictionary()


def create_tensor(shape: Any, dtype: Any) -> Any:
    """A zeroed tensor on the current GPU that `create_dist_tensor` can share."""
    extents = [operator.index(extent) for extent in ([shape] if isinstance(shape, int) else shape)]
    if min(extents, default=1) <= 0:
        raise ValueError(f"a shared tensor cannot have the shape {tuple(extents)}")
    count = math.prod(extents) * dtype.itemsize
    gpu = None if resolve_target().simulated else torch.cuda.current_device()
    memory = _Memory(_core.HeapRegion.make(gpu, _HEADER + count), _HEADER + count)
    _by_address[memory.region.base + _HEADER] = memory
    return torch.from_dlpack(_core.bytes_at(memory.region.base + _HEADER, count, gpu, memory)).view(dtype).view(extents)


def create_dist_tensor(local_rank: int, num_local_ranks: int, data: Any, rank: int, group: Any) -> Any:
    """A uint64 tensor with the address here of `data` on each rank of this node. All ranks must call this.

    The copies stay mapped until the world ends. `rank` and `group` are not needed.
    """
    world, memory = current_world(), _by_address.get(data.untyped_storage().data_ptr())
    if world is None:
        raise RuntimeError("there are no other ranks yet; call init_dist or init_distributed first")
    if memory is None:
        raise ValueError("only a tensor from create_tensor can be shared")
    if (local_rank, num_local_ranks) != (world.local_rank, world.local_size):
        raise ValueError(
            f"this is rank {world.local_rank} of the node's {world.local_size}, not {local_rank} of {num_local_ranks}"
        )
    world.synchronize()
    sizes, offsets = zip(
        *world._node_group.gather("sharing a tensor", (memory.size, data.data_ptr() - memory.region.base)), strict=True
    )
    if len(set(sizes)) > 1:
        raise RankError(f"the ranks share tensors of different sizes: {[size - _HEADER for size in sizes]} bytes")
    regions = share_region(memory.region, memory.size, world._node_group, world._engine)
    world._shared_regions.append(regions)
    world._node_group.gather("sharing a tensor")  # A simulator overlooks what is done to memory that it has not mapped.
    addresses = [region.base + offset for region, offset in zip(regions, offsets, strict=True)]
    return torch.tensor(addresses, dtype=torch.uint64, device="cpu").to(world.device)
