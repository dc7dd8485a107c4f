"""Expert parallelism for decoding: every size is fixed, so the host never waits, and a graph takes new routes."""

from __future__ import annotations

import dataclasses
from operator import index
from typing import Any, NamedTuple

import torch

from ..distributed import World
from ..math import cdiv
from ._call import FLOATS, Call, dense
from ._collectives import describe_rows
from ._low_latency_kernels import (
    Rows,
    filling_kernel,
    ordering_kernel,
    returning_kernel,
    sending_kernel,
    weighing_kernel,
)
from ._moe import INDICES
from ._operator import Saved, operator, tracks_gradient
from ._signals import NODE
from ._tiles import FLOAT8S, SCALE_BLOCK
from ._workspace import CapacityError, bytes_of

_BLOCKS_PER_SM = 16


@dataclasses.dataclass(frozen=True, eq=False)
class LowLatencyHandle:
    """The routes of one `low_latency_dispatch`."""

    _topk_idx: torch.Tensor
    _origins: torch.Tensor
    _counts: torch.Tensor
    _capacity: int


class LowLatencyDispatch(NamedTuple):
    """Each of this rank's experts has `recv_counts[e]` rows of `recv_x[e]`, by sender and then by token."""

    recv_x: torch.Tensor
    recv_scales: torch.Tensor | None
    recv_counts: torch.Tensor
    handle: LowLatencyHandle


def low_latency_dispatch(
    world: World,
    x: torch.Tensor,
    topk_idx: torch.Tensor,
    num_experts: int,
    capacity: int,
    *,
    expert_capacity: int | None = None,
    fp8: bool = False,
    scales: torch.Tensor | None = None,
    zero_padding: bool = False,
) -> LowLatencyDispatch:
    """Gives each expert the tokens of `x`, [T, H], that chose it. `recv_x` is [E / R, expert_capacity, H].

    Args:
        topk_idx: [T, k], as for `moe_layout`.
        capacity: The most tokens that a rank may have.
        expert_capacity: The most that an expert may get; by default those of all ranks. More are a CapacityError.
        fp8: Whether the tokens travel, and arrive, as float8_e4m3fn with a float32 scale for each 128 columns.
        scales: [T, H / 128], for tokens that are fp8 already.
        zero_padding: Whether an expert's unused rows are zeros, as they are under autograd, and not undefined.
    """
    zeros = bool(zero_padding) or tracks_gradient(x)
    sizes = num_experts, capacity, expert_capacity
    recv_x, origins, counts, recv_scales = _low_latency_dispatch(world, x, topk_idx, scales, *sizes, bool(fp8), zeros)
    handle = LowLatencyHandle(topk_idx, origins, counts, capacity)
    return LowLatencyDispatch(recv_x, recv_scales if fp8 or scales is not None else None, counts, handle)


def low_latency_combine(
    world: World, x: torch.Tensor, handle: LowLatencyHandle, topk_weights: torch.Tensor | None = None
) -> torch.Tensor:
    """For each token, the weighted sum of its experts' rows of `x`, which is [E / R, expert_capacity, H].

    `topk_weights` is [T, k], on the token's own rank. The sum is taken in the order of the choices, in float32.
    """
    if not isinstance(handle, LowLatencyHandle):
        with Call(world, "low_latency_combine") as call:  # It tells the other ranks.
            raise TypeError(
                f"{call.name}: `handle` must come from low_latency_dispatch, but is a {type(handle).__name__}"
            )
    routes = handle._topk_idx, handle._origins, handle._counts, handle._capacity
    return _low_latency_combine(world, x, topk_weights, *routes, tracks_gradient(topk_weights))[0]


@operator("Tensor, Tensor, Tensor?, int, SymInt, SymInt?, bool, bool -> (Tensor, Tensor, Tensor, Tensor)")
def _low_latency_dispatch(
    world: World,
    x: Any,
    topk_idx: Any,
    scales: Any,
    experts: int,
    capacity: int,
    room: int | None,
    fp8: bool,
    zero_padding: bool,
) -> tuple[Any, ...]:
    terms = {"x": describe_rows(x), "topk_idx": describe_rows(topk_idx), "has_scales": scales is not None, "fp8": fp8}
    with Call(
        world, "low_latency_dispatch", **terms, num_experts=experts, capacity=capacity, expert_capacity=room
    ) as call:
        x, topk_idx, scales = _checked_tokens(call, x, topk_idx, scales, fp8)
        sizes = index(experts), index(capacity), 1 if room is None else index(room), x.shape[1], topk_idx.shape[1]
        call.require(min(sizes) > 0, f"num_experts, the capacities, H and k must be positive, but are {sizes}")
        local_experts, topk = call.share(experts, "experts"), topk_idx.shape[1]
        if len(x) > capacity:
            raise CapacityError(f"{call.name}: `x` has {len(x)} tokens, but the capacity is {capacity}")

        workspace, team, lead = call.workspace, call.workspace.everyone, (world.size, capacity)
        recv_x, origins, counts, recv_scales = results = _empty_arrivals(
            world, x, topk_idx, scales, experts, capacity, room, fp8
        )
        rows = Rows(recv_x.dtype, x.shape[1], recv_scales.shape[2])
        parts = ((*lead, rows.columns), rows.dtype), ((*lead, rows.scales), torch.float32), ((*lead, topk), torch.int32)
        call.piece(1, bytes_of(*parts), "dispatch", team)
        arena, inbox, inbox_scales, choices = call.reserve(*parts, team=team)
        send = sending_kernel(team, x.dtype, rows, topk_idx.dtype, topk)
        call.launch(
            send, workspace.state, inbox, inbox_scales, choices, x, scales, topk_idx, local_experts, arena=arena
        )
        call.barrier()  # Now every inbox is full.
        report, first_expert = workspace.routing_report, world.rank * local_experts
        call.launch(ordering_kernel(experts), workspace.state, choices.flatten(), origins, counts, report, first_expert)
        tensors = inbox.flatten(0, 1), inbox_scales.flatten(0, 1), origins, counts, recv_x, recv_scales
        call.launch(filling_kernel(rows, topk, zero_padding), *tensors, _blocks_for_each_expert(call, origins))
        return tuple(results)


@_low_latency_dispatch.fake
def _empty_arrivals(
    world: World, x: Any, topk_idx: Any, scales: Any, experts: int, capacity: int, room: int | None, fp8: bool, *_: Any
) -> tuple[Any, ...]:
    lead = experts // world.size, world.size * capacity if room is None else room
    return (
        x.new_empty(*lead, x.shape[1], dtype=torch.float8_e4m3fn if fp8 and scales is None else x.dtype),
        x.new_empty(lead, dtype=torch.int32),
        x.new_empty(lead[0], dtype=torch.int32),
        x.new_empty(*lead, x.shape[1] // SCALE_BLOCK if fp8 or scales is not None else 0, dtype=torch.float32),
    )


def _checked_tokens(call: Call, x: Any, topk_idx: Any, scales: Any, fp8: bool) -> tuple[Any, Any, Any]:
    x = call.tensor("x", x, "T, H", FLOAT8S if scales is not None else FLOATS if fp8 else None)
    topk_idx = call.tensor("topk_idx", topk_idx, "T, k", INDICES)
    call.require(len(x) == len(topk_idx), f"`x` has {len(x)} rows for the {len(topk_idx)} tokens of `topk_idx`")
    if fp8 or scales is not None:
        call.require(
            x.shape[1] % SCALE_BLOCK == 0, f"with scales, H must be a multiple of {SCALE_BLOCK}, not {x.shape[1]}"
        )
    if scales is not None:
        scales, wanted = (
            call.tensor("scales", scales, "T, H / 128", [torch.float32]),
            (len(x), x.shape[1] // SCALE_BLOCK),
        )
        call.require(scales.shape == wanted, f"`scales` has shape {tuple(scales.shape)}, and not {wanted}")
    return x, topk_idx, scales


def _blocks_for_each_expert(call: Call, origins: Any) -> int:
    return int(min(cdiv(call.workspace.multiprocessors * _BLOCKS_PER_SM, len(origins)), origins.shape[1]))


@operator("Tensor, Tensor?, Tensor, Tensor, Tensor, SymInt, bool -> (Tensor, Tensor)")
def _low_latency_combine(
    world: World, x: Any, weights: Any, topk_idx: Any, origins: Any, counts: Any, capacity: int, keeps_rows: bool
) -> tuple[Any, Any]:
    """With `keeps_rows` it also gives the row of each choice, which the gradient of its weight needs."""
    with Call(world, "low_latency_combine", x=x, topk_idx=describe_rows(topk_idx), capacity=capacity) as call:
        x, topk_idx = call.tensor("x", x, "E / R, expert_capacity, H", FLOATS), dense(topk_idx)
        call.require(
            x.shape[:2] == origins.shape,
            f"`x` has shape {tuple(x.shape)}, but the dispatch had rows {tuple(origins.shape)}",
        )
        if weights is not None:
            weights, wanted = call.tensor("topk_weights", weights, "T, k", FLOATS), tuple(topk_idx.shape)
            call.require(
                weights.shape == wanted, f"`topk_weights` has shape {tuple(weights.shape)}, but `topk_idx` has {wanted}"
            )
        result, kept = _empty_sums(world, x, weights, topk_idx, origins, counts, capacity, keeps_rows)
        if x.shape[2] == 0:
            return result, kept

        team, rows, topk, blocks_each = (
            call.workspace.everyone,
            Rows(x.dtype, x.shape[2]),
            topk_idx.shape[1],
            _blocks_for_each_expert(call, origins),
        )
        parts = (
            ((capacity, topk, rows.columns), x.dtype),
            ((0 if team == NODE else len(x) * blocks_each, rows.part), x.dtype),
        )
        call.piece(1, bytes_of(*parts), "combine", team)
        arena, slots, outbox = call.reserve(*parts, team=team)
        tensors = slots.flatten(0, 1), outbox, x, origins, counts
        call.launch(returning_kernel(team, rows), call.workspace.state, *tensors, blocks_each, arena=arena)
        call.barrier()  # Now every slot is full.
        weigh = weighing_kernel(rows, topk_idx.dtype, None if weights is None else weights.dtype, topk)
        call.launch(weigh, slots, topk_idx, weights, result)
        return result, slots[: len(kept)].masked_fill(topk_idx[..., None] < 0, 0) if keeps_rows else kept


@_low_latency_combine.fake
def _empty_sums(
    world: World, x: Any, weights: Any, topk_idx: Any, origins: Any, counts: Any, capacity: int, keeps_rows: bool
) -> tuple[Any, Any]:
    tokens, topk = topk_idx.shape
    return x.new_empty(tokens, x.shape[2]), x.new_empty(tokens if keeps_rows else 0, topk, x.shape[2])


@_low_latency_dispatch.backward("topk_idx", "second_result", "third_result")
def _(world: World, saved: Saved, gradient: Any, *_: Any) -> dict[str, Any]:
    if gradient.dtype in FLOAT8S:
        raise RuntimeError("fp8 cannot hold the gradient of `low_latency_dispatch`; train with `fp8=False`")
    routes = saved.topk_idx, saved.second_result, saved.third_result, saved.capacity
    return {"x": _low_latency_combine(world, gradient, None, *routes, False)[0]}


@_low_latency_combine.backward("weights", "topk_idx", "origins", "second_result")
def _(world: World, saved: Saved, gradient: Any, _: Any) -> dict[str, Any]:
    def spread(rows: Any) -> Any:
        sizes = world.size * saved.origins.shape[0], saved.capacity, saved.origins.shape[1]
        return _low_latency_dispatch(world, rows, saved.topk_idx, None, *sizes, False, True)[0]

    found = {}
    if saved.needs("x"):
        found["x"] = spread(gradient)
        if saved.weights is not None:
            choices = saved.origins.long().remainder(saved.topk_idx.shape[1])
            found["x"] = found["x"] * spread(saved.weights).gather(2, choices[..., None])
    if saved.needs("weights"):
        found["weights"] = (saved.second_result.float() * gradient[:, None]).sum(2)
    return found
