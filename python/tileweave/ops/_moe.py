"""Expert parallelism: tokens go to the ranks of their experts, and their results come back and are added up."""

import dataclasses
import itertools
import operator
from typing import Any, NamedTuple

import torch

import tileweave.language as T

from .._torch._autograd import without_backward
from ..distributed import World
from ..math import cdiv
from ._call import Call
from ._collectives import declare_counts, describe_rows, swap_counts
from ._compiled import compiled, name_of
from ._exchange import exchange_rows
from ._reduction import SUMMABLE, sum_type

_INDICES = torch.int64, torch.int32
_TOKENS_PER_STEP = 256
_COLUMNS_PER_BLOCK = 1024


class MoeLayout(NamedTuple):
    """Where one rank's tokens go: int32 [R], int32 [E] and bool [T, R]."""

    num_tokens_per_rank: torch.Tensor
    num_tokens_per_expert: torch.Tensor
    is_token_in_rank: torch.Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class MoeHandle:
    """The routes of one dispatch, for any number of later dispatches and combines.

    Attributes:
        layout: Of this rank's tokens.
        send_counts: How many tokens go to each rank.
        recv_counts: How many come from each.
    """

    layout: MoeLayout
    send_counts: tuple[int, ...]
    recv_counts: tuple[int, ...]
    _tokens: torch.Tensor = dataclasses.field(repr=False)  # [R, T]: the tokens that go to each rank, in order.
    _places: torch.Tensor = dataclasses.field(repr=False)  # [R, T]: each token's place among them, or -1.


class MoeDispatch(NamedTuple):
    """What arrives, by sender and then by token. Experts are numbered within this rank, and others' are -1."""

    recv_x: torch.Tensor
    recv_topk_idx: torch.Tensor
    recv_topk_weights: torch.Tensor | None
    num_recv_tokens_per_expert: list[int]
    handle: MoeHandle


@compiled()
def _routing_kernel(index_type: str) -> Any:
    ranks, tokens, topk, local_experts = T.dynamic("ranks, tokens, topk, local_experts")

    @T.prim_func
    def route(
        topk_idx: T.Tensor((tokens, topk), index_type),
        # Zeros at first. For each rank: its experts' tokens, all its tokens, and the choices that are no expert.
        counts: T.Tensor((ranks, local_experts + 2), "int32"),
        chosen: T.Tensor((ranks, tokens), "int32"),
        places: T.Tensor((ranks, tokens), "int32"),
    ) -> None:
        with T.Kernel(ranks, threads=_TOKENS_PER_STEP) as rank:
            running = T.alloc_shared((_TOKENS_PER_STEP,), "int32")
            thread, so_far = T.get_thread_binding(), T.alloc_var("int32")
            for first in T.serial(0, tokens, _TOKENS_PER_STEP):
                token = first + thread
                goes: Any = T.alloc_var("int32")
                for choice in T.serial(topk if token < tokens else 0):
                    expert = topk_idx[token, choice]
                    if expert < -1 or expert >= ranks * local_experts:
                        T.atomic_add(counts[rank, local_experts + 1], 1)
                    elif expert // local_experts == rank:
                        T.atomic_add(counts[rank, expert % local_experts], 1)
                        goes = 1
                running[thread] = goes
                T.cumsum(running)
                place = so_far + running[thread] - 1
                places[rank, token] = place if goes else -1
                if goes:
                    chosen[rank, place] = token
                so_far += running[_TOKENS_PER_STEP - 1]
            if thread == 0:
                counts[rank, local_experts] = so_far

    return route


@compiled()
def _combining_kernel(dtype: Any) -> Any:
    ranks, tokens, copies, columns = T.dynamic("ranks, tokens, copies, columns")

    @T.prim_func
    def add_copies(
        returned: T.Tensor((copies, columns), name_of(dtype)),
        offsets: T.Tensor((ranks,), "int64"),
        places: T.Tensor((ranks, tokens), "int32"),
        result: T.Tensor((tokens, columns), name_of(dtype)),
    ) -> None:
        with T.Kernel(tokens, T.ceildiv(columns, _COLUMNS_PER_BLOCK), threads=128) as (token, part):
            total = T.alloc_fragment((_COLUMNS_PER_BLOCK,), sum_type(dtype))
            first = part * _COLUMNS_PER_BLOCK
            T.clear(total)
            for rank in T.serial(ranks):
                place = places[rank, token]
                if place >= 0:
                    row = T.int32(offsets[rank]) + place
                    for i in T.Parallel(_COLUMNS_PER_BLOCK):
                        total[i] += returned[row, first + i].astype(total.dtype)
            T.copy(total, result[token, first])

    return add_copies


class _Routes:
    def __init__(self, call: Call, topk_idx: Any, num_experts: Any) -> None:
        self.experts = operator.index(num_experts)
        call.require(self.experts > 0, f"num_experts must be positive, but is {num_experts}")
        self.local_experts = call.share(self.experts, "experts")
        self.topk_idx = call.tensor("topk_idx", topk_idx, "T, k", _INDICES)
        ranks = call.world.size
        self.counts = topk_idx.new_zeros((ranks, self.local_experts + 2), dtype=torch.int32)
        self.tokens, self.places = topk_idx.new_empty((2, ranks, len(topk_idx)), dtype=torch.int32)
        call.launch(_routing_kernel(name_of(topk_idx.dtype)), self.topk_idx, self.counts, self.tokens, self.places)

    def layout(self) -> MoeLayout:
        per_rank, per_expert = self.counts[:, -2].contiguous(), self.counts[:, :-2].flatten()
        return MoeLayout(per_rank, per_expert, (self.places >= 0).T.contiguous())

    def read_counts(self, call: Call) -> tuple[int, ...]:
        """The tokens for each rank. The host waits for them."""
        *_, per_rank, strays = self.counts.T.tolist()
        if strays[0] > 0:
            stray = self.topk_idx[(self.topk_idx < -1) | (self.topk_idx >= self.experts)][0].item()
            call.require(False, f"`topk_idx` holds {stray}, which is neither -1 nor one of {self.experts} experts")
        return tuple(per_rank)


def moe_layout(world: World, topk_idx: torch.Tensor, num_experts: int) -> MoeLayout:
    """Counts where tokens go. `topk_idx` is [T, k], -1 is no expert, and expert e is on rank `e // (E / R)`.

    It does not communicate. Outside a graph, the host waits in order to check the indices; in one, the GPU asserts.
    """
    call = Call(world, "moe_layout")
    routes = _Routes(call, topk_idx, num_experts)
    if call.is_captured:
        torch._assert_async(routes.counts[0, -1] == 0, "moe_layout: `topk_idx` holds a number that is no expert")
    else:
        routes.read_counts(call)
    return routes.layout()


@without_backward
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
        with Call(world, "moe_dispatch", x=describe_rows(x), has_handle=True) as call:
            call.require(topk_idx is None and topk_weights is None, "a handle takes the place of the experts' choices")
            x = _rows(call, "x", x, _checked(call, handle)._places.shape[1], "tokens of the handle")
            declare_counts(call, handle.send_counts, handle.recv_counts)
            return exchange_rows(call, x, handle.send_counts, handle.recv_counts, handle._tokens)

    terms = {"x": describe_rows(x), "topk_idx": describe_rows(topk_idx), "topk_weights": describe_rows(topk_weights)}
    with Call(world, "moe_dispatch", **terms, num_experts=num_experts) as call:
        call.require(topk_idx is not None and num_experts is not None, "it needs topk_idx and num_experts, or a handle")
        call.require(operator.index(expert_alignment) > 0, f"the alignment must be positive, not {expert_alignment}")
        if call.is_captured:
            raise RuntimeError("moe_dispatch waits for its counts; to capture it in a graph, pass a handle")
        routes = _Routes(call, topk_idx, num_experts)
        x = _rows(call, "x", x, len(routes.topk_idx), "tokens of `topk_idx`")
        if topk_weights is not None:
            topk_weights = call.tensor("topk_weights", topk_weights)
            shape, wanted = tuple(topk_weights.shape), tuple(routes.topk_idx.shape)
            call.require(shape == wanted, f"`topk_weights` has shape {shape}, but `topk_idx` has {wanted}")
        return _dispatch(call, routes, x, topk_weights, expert_alignment)


def _dispatch(call: Call, routes: _Routes, x: Any, weights: Any, alignment: int) -> MoeDispatch:
    going = routes.read_counts(call)
    *per_expert, coming, _ = zip(*swap_counts(call, routes.counts), strict=True)
    recv_x = exchange_rows(call, x, going, coming, routes.tokens)
    experts = exchange_rows(call, routes.topk_idx, going, coming, routes.tokens)
    if weights is not None:
        weights = exchange_rows(call, weights, going, coming, routes.tokens)

    experts -= call.world.rank * routes.local_experts
    is_foreign = (experts < 0) | (experts >= routes.local_experts)
    return MoeDispatch(
        recv_x,
        experts.masked_fill_(is_foreign, -1),
        None if weights is None else weights.masked_fill_(is_foreign, 0),
        [cdiv(sum(counts), alignment) * alignment for counts in per_expert],
        MoeHandle(routes.layout(), going, coming, routes.tokens, routes.places),
    )


@without_backward
def moe_combine(world: World, x: torch.Tensor, handle: MoeHandle, topk_weights: torch.Tensor | None = None) -> Any:
    """Returns each row of `x` to where its dispatch came from. A token gets the unweighted sum of its copies.

    They are added in rank order and in at least float32. With `topk_weights`, which are added likewise, the result is a
    pair. The host does not wait.
    """
    with Call(world, "moe_combine", x=describe_rows(x), topk_weights=describe_rows(topk_weights)) as call:
        rows = sum(_checked(call, handle).recv_counts)
        given = {"x": x} if topk_weights is None else {"x": x, "topk_weights": topk_weights}
        parts = [_rows(call, name, part, rows, "tokens that arrived", SUMMABLE) for name, part in given.items()]
        declare_counts(call, handle.recv_counts, handle.send_counts)
        sums = [_combine(call, part, handle) for part in parts]
        return sums[0] if topk_weights is None else tuple(sums)


def _combine(call: Call, x: Any, handle: MoeHandle) -> Any:
    kernel = _combining_kernel(x.dtype)
    returned = exchange_rows(call, x, handle.recv_counts, handle.send_counts)
    offsets = call.workspace.constant((0, *itertools.accumulate(handle.send_counts[:-1])))
    result = x.new_empty(handle._places.shape[1], x.shape[1])
    call.launch(kernel, returned, offsets, handle._places, result)
    return result


def _checked(call: Call, handle: Any) -> MoeHandle:
    if not isinstance(handle, MoeHandle):
        raise TypeError(f"{call.name}: `handle` must come from moe_dispatch, but is a {type(handle).__name__}")
    ranks = len(handle.send_counts)
    call.require(ranks == call.world.size, f"the handle is for {ranks} ranks, and not {call.world.size}")
    return handle


def _rows(call: Call, name: str, value: Any, rows: int, what: str, dtypes: Any = None) -> Any:
    tensor = call.tensor(name, value, "tokens, columns", dtypes)
    call.require(len(tensor) == rows, f"`{name}` has {len(tensor)} rows for the {rows} {what}")
    return tensor
