"""The all-reduce that ends a tensor-parallel block, fused with the residual and the RMS norm that follow it."""

from __future__ import annotations

from typing import Any

import torch

from ..distributed import World
from ._call import FLOATS, Call
from ._collectives import all_reduce
from ._operator import Saved, operator
from ._reduction import sum_everywhere
from ._summation import Summation


def all_reduce_rms_norm(
    world: World, x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    """`rms_norm(h) * weight` and `h`, where `h = all_reduce(world, x) + residual`. The norm is over the last axis."""
    normed, stream = _all_reduce_rms_norm(world, x, residual, weight, eps)
    return normed, stream


@operator("Tensor, Tensor, Tensor, float -> (Tensor, Tensor)")
def _all_reduce_rms_norm(world: World, x: Any, residual: Any, weight: Any, eps: float) -> tuple[Any, Any]:
    with Call(world, "all_reduce_rms_norm", x=x) as call:
        x = call.tensor("x", x, "..., H", FLOATS)
        residual, weight = (
            call.tensor("residual", residual, None, [x.dtype]),
            call.tensor("weight", weight, "H", [x.dtype]),
        )
        call.require(
            residual.shape == x.shape, f"`residual` has shape {tuple(residual.shape)}, but `x` has {tuple(x.shape)}"
        )
        call.require(len(weight) == x.shape[-1], f"`weight` has {len(weight)} elements for rows of {x.shape[-1]}")
        stream, summation = torch.empty_like(x), Summation(x.dtype, norm_width=len(weight))
        return sum_everywhere(call, summation, x, weight, residual, stream, float(eps)), stream


_all_reduce_rms_norm.fake(lambda world, x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)))


@_all_reduce_rms_norm.backward("second_result", "weight")
def _(world: World, saved: Saved, of_normed: Any, of_stream: Any) -> dict[str, Any]:
    stream, of_normed = saved.second_result.float(), of_normed.float()
    scale = torch.rsqrt(stream.square().mean(-1, keepdim=True) + saved.eps)
    unit, weighted = stream * scale, of_normed * saved.weight
    gradient = ((weighted - unit * (weighted * unit).mean(-1, keepdim=True)) * scale + of_stream).to(of_stream.dtype)
    return {
        "x": all_reduce(world, gradient) if saved.needs("x") else None,
        "residual": gradient,
        "weight": (of_normed * unit).sum_to_size(saved.weight.shape).to(saved.weight.dtype),
    }
