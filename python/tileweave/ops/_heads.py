"""The exchanges around attention: between a part of the sequence with all heads, and all of it with some heads."""

from __future__ import annotations

from typing import Any

import torch

from ..distributed import World
from ._call import Call
from ._exchange import exchange
from ._operator import operator


def sequence_to_heads(world: World, x: torch.Tensor, transpose: bool = False) -> torch.Tensor:
    """From this rank's part of the sequence to its part of the heads: the result is [B, H / R, S, D].

    `x` is [B, H, S / R, D] or, with `transpose`, [B, S / R, H, D]. It may have any type.
    """
    return _sequence_to_heads(world, x, bool(transpose))


@operator("Tensor, bool -> Tensor")
def _sequence_to_heads(world: World, x: Any, transpose: bool) -> Any:
    with Call(world, "sequence_to_heads", x=x, transpose=transpose) as call:
        x = call.tensor("x", x, "B, S / R, H, D" if transpose else "B, H, S / R, D")
        x = x.transpose(1, 2) if transpose else x
        batch, heads, length, dim = x.shape
        result = x.new_empty(batch, call.share(heads, "heads"), world.size * length, dim)
        exchange(call, _parts(x, 1, world.size), _parts(result, 2, world.size))
        return result


@_sequence_to_heads.fake
def _(world: World, x: Any, transpose: bool) -> Any:
    batch, heads, length, dim = (x.transpose(1, 2) if transpose else x).shape
    return x.new_empty(batch, heads // world.size, world.size * length, dim)


_sequence_to_heads.backward()(lambda world, saved, gradient: {"x": heads_to_sequence(world, gradient, saved.transpose)})


def heads_to_sequence(world: World, x: torch.Tensor, transpose: bool = True) -> torch.Tensor:
    """From this rank's part of the heads, [B, H / R, S, D], back to its part of the sequence.

    The result is [B, S / R, H, D] or, without `transpose`, [B, H, S / R, D].
    """
    return _heads_to_sequence(world, x, bool(transpose))


@operator("Tensor, bool -> Tensor")
def _heads_to_sequence(world: World, x: Any, transpose: bool) -> Any:
    with Call(world, "heads_to_sequence", x=x, transpose=transpose) as call:
        x = call.tensor("x", x, "B, H / R, S, D")
        batch, heads, length, dim = x.shape
        heads, length = world.size * heads, call.share(length, "positions of the sequence")
        result = x.new_empty((batch, length, heads, dim) if transpose else (batch, heads, length, dim))
        by_heads = result.transpose(1, 2) if transpose else result
        exchange(call, _parts(x, 2, world.size), _parts(by_heads, 1, world.size))
        return result


@_heads_to_sequence.fake
def _(world: World, x: Any, transpose: bool) -> Any:
    heads, length = world.size * x.shape[1], x.shape[2] // world.size
    return x.new_empty(x.shape[0], *((length, heads) if transpose else (heads, length)), x.shape[3])


_heads_to_sequence.backward()(lambda world, saved, gradient: {"x": sequence_to_heads(world, gradient, saved.transpose)})


def _parts(x: Any, axis: int, ranks: int) -> Any:
    """A view whose first index is the part of `axis`."""
    return x.unflatten(axis, (ranks, x.shape[axis] // ranks)).movedim(axis, 0)
