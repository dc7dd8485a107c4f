"""The exchanges around attention: between a part of the sequence with all heads, and all of it with some heads."""

from __future__ import annotations

from typing import Any

import torch

from .._torch._autograd import without_backward
from ..distributed import World
from ._call import Call
from ._exchange import exchange


@without_backward
def sequence_to_heads(world: World, x: torch.Tensor, transpose: bool = False) -> torch.Tensor:
    """From this rank's part of the sequence to its part of the heads: the result is [B, H / R, S, D].

    `x` is [B, H, S / R, D] or, with `transpose`, [B, S / R, H, D]. It may have any type.
    """
    with Call(world, "sequence_to_heads", x=x, transpose=bool(transpose)) as call:
        x = call.tensor("x", x, "B, S / R, H, D" if transpose else "B, H, S / R, D")
        x = x.transpose(1, 2) if transpose else x
        batch, heads, length, dim = x.shape
        result = x.new_empty(batch, call.share(heads, "heads"), world.size * length, dim)
        exchange(call, _parts(x, 1, world.size), _parts(result, 2, world.size))
        return result


@without_backward
def heads_to_sequence(world: World, x: torch.Tensor, transpose: bool = True) -> torch.Tensor:
    """From this rank's part of the heads, [B, H / R, S, D], back to its part of the sequence.

    The result is [B, S / R, H, D] or, without `transpose`, [B, H, S / R, D].
    """
    with Call(world, "heads_to_sequence", x=x, transpose=bool(transpose)) as call:
        x = call.tensor("x", x, "B, H / R, S, D")
        batch, heads, length, dim = x.shape
        heads, length = world.size * heads, call.share(length, "positions of the sequence")
        result = x.new_empty((batch, length, heads, dim) if transpose else (batch, heads, length, dim))
        by_heads = result.transpose(1, 2) if transpose else result
        exchange(call, _parts(x, 2, world.size), _parts(by_heads, 1, world.size))
        return result


def _parts(x: Any, axis: int, ranks: int) -> Any:
    """A view whose first index is the part of `axis`."""
    return x.unflatten(axis, (ranks, x.shape[axis] // ranks)).movedim(axis, 0)
