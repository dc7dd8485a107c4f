"""Tensors from torch's symmetric memory, which other ranks can read where they are."""

from __future__ import annotations

import torch

from ..distributed import World
from ._call import Call


def share_symmetric(world: World, tensor: torch.Tensor) -> None:
    """Lets the operators read `tensor`, and any view of it, in place. All ranks must call this.

    The tensor comes from `torch.distributed._symmetric_memory.empty`, and its memory stays until the world closes.
    """
    from torch.distributed import _symmetric_memory

    with Call(world, "share_symmetric", tensor=tensor) as call:
        call.check("tensor", tensor)
        call.require(world._process_group is not None and world.nodes == 1, "it needs a world of one node, from `init`")
        call.barrier()
        call.confirm()  # torch's rendezvous would wait long for a rank that has raised.
        memory = _symmetric_memory.rendezvous(tensor, world._process_group)
        if memory is None:
            raise ValueError("share_symmetric: the tensor is not from torch.distributed._symmetric_memory.empty")
        starts = list(memory.buffer_ptrs)
        end = tensor.untyped_storage().data_ptr() + tensor.untyped_storage().nbytes()
        call.workspace.add_region(starts, end - starts[world.rank], (tensor, memory))
