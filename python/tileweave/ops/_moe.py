"""Expert parallelism: tokens go to the ranks of their experts, and their results come back and are added up."""

from __future__ import annotations

import dataclasses
import itertools
from operator import index
from typing import Any, NamedTuple

import torch

from ..distributed import World
from ._call import VECTOR_BYTES, Call
from ._collectives import declare_counts, describe_rows, gather
from ._compiled import name_of
from ._exchange import Picks, exchange_rows
from ._moe_kernels import combining_kernel, routing_kernel
from ._operator import Saved, operator
from ._summation import SUMMABLE

INDICES = torch.int64, torch.int32
_ROUTES = "Tensor, Tensor, Tensor, Tensor"
_KEPT = "tokens", "places", "origins", "counts"


class MoeLayout(NamedTuple):
    """Where one rank's tokens go: int32 [R], int32 [E] and bool [T, R]."""

    num_tokens_per_rank: torch.Tensor
    num_tokens_per_expert: torch.Tensor
    is_token_in_rank: torch.Tensor


class _Routes(NamedTuple):
    tokens: torch.Tensor  # [R, T]: the tokens that go to each rank, in order.
    places: torch.Tensor  # [R, T]: each token's place among them, or -1.
    origins: torch.Tensor  # The number that each arriving token has on its own rank.
    counts: (
        torch.Tensor
    )  # On the host, for each rank: the tokens that go, those that come, and where the first land there.


@dataclasses.dataclass(frozen=True, eq=False)
class MoeHandle:
    """The routes of one dispatch, for any number of later dispatches and combines.

    `layout` is of this rank's tokens.
    """

    layout: MoeLayout
    _routes: _Routes = dataclasses.field(repr=False)

    @property
    def send_counts(self) -> tuple[int, ...]:
        """How many tokens go to each rank."""
        return tuple(self._routes.counts[0].tolist())

    @property
    def recv_counts(self) -> tuple[int, ...]:
        """How many come from each."""
        return tuple(self._routes.counts[1].tolist())


class MoeDispatch(NamedTuple):
    """What arrives, by sender and then by token. Experts are numbered within this rank, and others' are -1."""

    recv_x: torch.Tensor
    recv_topk_idx: torch.Tensor
    recv_topk_weights: torch.Tensor | None
    num_recv_tokens_per_expert: list[int]
    handle: MoeHandle


class _Routing:
    """Where this rank's tokens go, worked out on the device."""

    def __init__(self, call: Call, topk_idx: Any, num_experts: Any) -> None:
        self.experts = index(num_experts)
        call.require(self.experts > 0, f"num_experts must be positive, but is {num_experts}")
        self.local_experts = call.share(self.experts, "experts")
        self.topk_idx = call.tensor("topk_idx", topk_idx, "T, k", INDICES)
        self.counts, self.tokens, self.places = _empty_routing(call.world, topk_idx, self.experts)
        call.launch(
            routing_kernel(name_of(topk_idx.dtype)), self.topk_idx, self.counts.zero_(), self.tokens, self.places
        )

    def check(self, call: Call) -> None:
        """The host waits."""
        if self.counts[0, -1].item() > 0:
            stray = self.topk_idx[(self.topk_idx < -1) | (self.topk_idx >= self.experts)][0].item()
            call.require(False, f"`topk_idx` holds {stray}, which is neither -1 nor one of {self.experts} experts")


def _empty_routing(world: World, topk_idx: Any, experts: int) -> tuple[Any, Any, Any]:
    shapes = (world.size, experts // world.size + 2), *[(world.size, topk_idx.shape[0])] * 2
    counts, tokens, places = (topk_idx.new_empty(shape, dtype=torch.int32) for shape in shapes)
    return counts, tokens, places


def _layout(counts: Any, places: Any) -> MoeLayout:
    return MoeLayout(counts[:, -2].contiguous(), counts[:, :-2].flatten(), (places >= 0).T.contiguous())


def moe_layout(world: World, topk_idx: torch.Tensor, num_experts: int) -> MoeLayout:
    """Counts where tokens go. `topk_idx` is [T, k], -1 is no expert, and expert e is on rank `e // (E / R)`.

    It does not communicate. Outside a graph, the host waits in order to check the indices; in one, the GPU asserts.
    """
    counts, _, places = _moe_layout(world, topk_idx, num_experts)
    return _layout(counts, places)


@operator("Tensor, int -> (Tensor, Tensor, Tensor)")
def _moe_layout(world: World, topk_idx: Any, num_experts: int) -> tuple[Any, Any, Any]:
    call = Call(world, "moe_layout")
    with world.use():
        routing = _Routing(call, topk_idx, num_experts)
        if call.is_captured:
            torch._assert_async(routing.counts[0, -1] == 0, "moe_layout: `topk_idx` holds a number that is no expert")
        else:
            routing.check(call)
    return routing.counts, routing.tokens, routing.places


_moe_layout.fake(_empty_routing)


def moe_dispatch(
    world: World,
    x: torch.Tensor,
    topk_idx: torch.Tensor | None = None,
    topk_weights: torch.Tensor | None = None,
    num_experts: int | None = None,
    *,
    expert_alignment: int = 1,
    handle: MoeHandle | None = None,
) -> Any:
    """Sends each token of `x`, [T, H], once to each rank that has one of its experts. T may differ between ranks.

    Returns a MoeDispatch, for whose counts the host waits. Given the `handle` of one instead of `topk_idx`, it sends
    `x` the same way without waiting, and returns only `recv_x`.

    Args:
        topk_idx: [T, k], as for `moe_layout`.
        topk_weights: [T, k]. They travel with their tokens, and those of other ranks' experts arrive as 0.
        expert_alignment: What the counts for each expert are rounded up to.
    """
    if handle is not None:
        is_alone = topk_idx is None and topk_weights is None
        routes = _routes_of(
            world, "moe_dispatch", handle, "" if is_alone else "a handle takes the place of the experts' choices"
        )
        return _moe_dispatch(world, x, *routes)

    shape = topk_weights.shape if isinstance(topk_weights, torch.Tensor) else None
    *tables, counts, experts, per_expert = _moe_route(world, topk_idx, num_experts, expert_alignment, shape)
    routes = _Routes(*tables)
    recv_x = _moe_dispatch(world, x, *routes)
    if topk_weights is not None:
        topk_weights = _moe_dispatch(world, topk_weights, *routes).masked_fill(experts < 0, 0)
    return MoeDispatch(
        recv_x, experts, topk_weights, per_expert.tolist(), MoeHandle(_layout(counts, routes.places), routes)
    )


def moe_combine(world: World, x: torch.Tensor, handle: MoeHandle, topk_weights: torch.Tensor | None = None) -> Any:
    """Returns each row of `x` to where its dispatch came from. A token gets the unweighted sum of its copies.

    They are added in rank order and in at least float32. With `topk_weights`, which are added likewise, the result is a
    pair. The host does not wait.
    """
    routes = _routes_of(world, "moe_combine", handle)
    total = _moe_combine(world, x, *routes)
    return total if topk_weights is None else (total, _moe_combine(world, topk_weights, *routes))


def _routes_of(world: World, name: str, handle: Any, complaint: str = "") -> _Routes:
    if complaint or not isinstance(handle, MoeHandle):
        with Call(world, name) as call:  # It tells the other ranks.
            call.require(not complaint, complaint)
            raise TypeError(f"{name}: `handle` must come from moe_dispatch, but is a {type(handle).__name__}")
    return handle._routes


@operator(f"Tensor, int, int, SymInt[]? -> ({_ROUTES}, Tensor, Tensor, Tensor)")
def _moe_route(world: World, topk_idx: Any, num_experts: Any, alignment: int, weights_shape: Any) -> tuple[Any, ...]:
    """The routes, this rank's counts, the experts of the tokens that arrive, and on the host each expert's tokens."""
    with Call(world, "moe_dispatch", topk_idx=describe_rows(topk_idx), num_experts=num_experts) as call:
        call.require(topk_idx is not None and num_experts is not None, "it needs topk_idx and num_experts, or a handle")
        call.require(index(alignment) > 0, f"the alignment must be positive, not {alignment}")
        if call.is_captured:
            raise RuntimeError("moe_dispatch waits for its counts; to capture it in a graph, pass a handle")
        routing = _Routing(call, topk_idx, num_experts)
        shape, wanted = tuple(weights_shape or topk_idx.shape), tuple(topk_idx.shape)
        call.require(shape == wanted, f"`topk_weights` has shape {shape}, but `topk_idx` has {wanted}")
        routing.check(call)

        everyones = gather(call, routing.counts)
        call.confirm()
        everyones, me = everyones.cpu().long(), world.rank
        counts = torch.stack([everyones[me, :, -2], everyones[:, me, -2], everyones[:me, :, -2].sum(0)])
        numbers = torch.arange(len(topk_idx), dtype=topk_idx.dtype, device=world.device)
        numbered = torch.cat([numbers[:, None], routing.topk_idx], dim=1)
        arrived = exchange_rows(call, numbered, counts[0].tolist(), counts[1].tolist(), Picks(routing.tokens))
        experts = arrived[:, 1:] - me * routing.local_experts
        experts = experts.masked_fill((experts < 0) | (experts >= routing.local_experts), -1).contiguous()
        per_expert = -(-everyones[:, me, :-2].sum(0) // alignment) * alignment
        origins = arrived[:, 0].int().clone(memory_format=torch.contiguous_format)
        return routing.tokens, routing.places, origins, counts, routing.counts, experts, per_expert


@_moe_route.fake
def _(world: World, topk_idx: Any, num_experts: int, *_: Any) -> tuple[Any, ...]:
    counts, tokens, places = _empty_routing(world, topk_idx, num_experts)
    arriving, on_host = torch.library.get_ctx().new_dynamic_size(), {"dtype": torch.int64, "device": "cpu"}
    routes = _Routes(tokens, places, tokens.new_empty(arriving), torch.empty(3, world.size, **on_host))
    return (
        *routes,
        counts,
        topk_idx.new_empty(arriving, topk_idx.shape[1]),
        torch.empty(num_experts // world.size, **on_host),
    )


@operator(f"Tensor, {_ROUTES} -> Tensor")
def _moe_dispatch(world: World, x: Any, tokens: Any, places: Any, origins: Any, counts: Any) -> Any:
    with Call(world, "moe_dispatch", x=describe_rows(x)) as call:
        going, coming, _ = _checked_counts(call, counts)
        x = _rows(call, x, places.shape[1], "tokens that were routed")
        declare_counts(call, going, coming)
        return exchange_rows(call, x, going, coming, Picks(tokens, origins))


@operator(f"Tensor, {_ROUTES} -> Tensor")
def _moe_combine(world: World, x: Any, tokens: Any, places: Any, origins: Any, counts: Any) -> Any:
    with Call(world, "moe_combine", x=describe_rows(x)) as call:
        went, came, landed = _checked_counts(call, counts)
        x = _rows(call, x, sum(came), "tokens that arrived", SUMMABLE)
        declare_counts(call, came, went)
        result, workspace = x.new_empty(places.shape[1], x.shape[1]), call.workspace
        if x.shape[1] > 0:
            returned = exchange_rows(call, x, came, went, leaves_offered=True)
            width = VECTOR_BYTES // x.element_size() if x.shape[1] * x.element_size() % VECTOR_BYTES == 0 else 1
            offsets = workspace.constant((*landed, 0, *itertools.accumulate(went[:-1]))).view(2, -1)
            tensors = x.view(-1, width), returned.view(-1, width), offsets, places, result.unflatten(1, (-1, width))
            call.launch(combining_kernel(x.dtype, width), workspace.state, workspace.offered, *tensors, world.rank)
            call.barrier()  # No rank goes on while another still reads its `x`.
        return result


_moe_dispatch.fake(lambda world, x, tokens, places, origins, counts: x.new_empty(origins.shape[0], x.shape[1]))
_moe_combine.fake(lambda world, x, tokens, places, origins, counts: x.new_empty(places.shape[1], x.shape[1]))


@_moe_dispatch.backward(*_KEPT)
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    return {"x": _moe_combine(world, gradient, saved.tokens, saved.places, saved.origins, saved.counts)}


@_moe_combine.backward(*_KEPT)
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    return {"x": _moe_dispatch(world, gradient, saved.tokens, saved.places, saved.origins, saved.counts)}


def _checked_counts(call: Call, counts: Any) -> list[list[int]]:
    call.require(
        counts.shape[1] == call.world.size, f"the handle is for {counts.shape[1]} ranks, and not {call.world.size}"
    )
    rows: list[list[int]] = counts.tolist()
    return rows


def _rows(call: Call, x: Any, rows: int, what: str, dtypes: Any = None) -> Any:
    x = call.tensor("x", x, "tokens, columns", dtypes)
    call.require(len(x) == rows, f"`x` has {len(x)} rows for the {rows} {what}")
    return x
