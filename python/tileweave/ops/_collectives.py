"""The four plain collectives, along axis 0."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any

import torch

from ..distributed import World
from ._barrier import digest
from ._call import Call, describe
from ._compiled import name_of
from ._exchange import exchange, exchange_rows
from ._operator import Saved, operator
from ._reduction import sum_everywhere, sum_segments
from ._signals import NODE, Team
from ._summation import OPS, SUMMABLE, Summation


def all_gather(world: World, x: torch.Tensor) -> torch.Tensor:
    """All ranks' `x`, of any type, joined along axis 0 in rank order.

    Across nodes it takes two levels, so that a shard crosses to each other node only once.
    """
    return _all_gather(world, x)


@operator("Tensor -> Tensor")
def _all_gather(world: World, x: Any) -> Any:
    with Call(world, "all_gather", x=x) as call:
        return gather(call, _with_rows(call, x)).flatten(0, 1)


_all_gather.fake(lambda world, x: x.new_empty(world.size * x.shape[0], *x.shape[1:]))
_all_gather.backward()(lambda world, saved, gradient: {"x": reduce_scatter(world, gradient)})


def gather(call: Call, x: Any) -> Any:
    """All ranks' contiguous `x`, along a new first axis."""
    world = call.world
    result = x.new_empty((world.size, *x.shape))
    if world.nodes in (1, world.size):
        exchange(call, x.expand(result.shape), result)
        return result
    column = x.new_empty((world.nodes, *x.shape))  # The shards of the ranks that have this one's place on their nodes.
    exchange(call, x.expand(column.shape), column, Team(stride=world.local_size))
    by_place = result.unflatten(0, (world.nodes, world.local_size)).transpose(0, 1)
    exchange(call, column.expand(by_place.shape), by_place, NODE)
    return result


def reduce_scatter(world: World, x: torch.Tensor, op: str = "sum") -> torch.Tensor:
    """On rank r, the "sum", "max" or "min" over ranks of the rth equal part of `x` along axis 0.

    It adds from rank r + 1 round to rank r, in at least float32.
    """
    return _reduce_scatter(world, x, op)


@operator("Tensor, str -> Tensor")
def _reduce_scatter(world: World, x: Any, op: str) -> Any:
    with Call(world, "reduce_scatter", x=x, op=op) as call:
        x = _with_rows(call, x, SUMMABLE)
        result = x.new_empty((call.share(x.shape[0], "rows"), *x.shape[1:]))
        sum_segments(call, _summation(call, x, op), x, result)
        return result


_reduce_scatter.fake(lambda world, x, op: x.new_empty(x.shape[0] // world.size, *x.shape[1:]))


@_reduce_scatter.backward(keeps=lambda values: () if values["op"] == "sum" else ("x", "result"))
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    whole = all_gather(world, gradient)
    return {"x": whole if saved.op == "sum" else _to_extremes(world, whole, saved.x, all_gather(world, saved.result))}


def all_reduce(world: World, x: torch.Tensor, op: str = "sum") -> torch.Tensor:
    """The "sum", "max" or "min" of all ranks' `x`.

    It adds in rank order and in at least float32, so all get the same bits.
    """
    return _all_reduce(world, x, op)


@operator("Tensor, str -> Tensor")
def _all_reduce(world: World, x: Any, op: str) -> Any:
    with Call(world, "all_reduce", x=x, op=op) as call:
        x = call.tensor("x", x, dtypes=SUMMABLE)
        return sum_everywhere(call, _summation(call, x, op), x)


_all_reduce.fake(lambda world, x, op: x.new_empty(x.shape))


@_all_reduce.backward(keeps=lambda values: () if values["op"] == "sum" else ("x", "result"))
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    total = all_reduce(world, gradient)
    return {"x": total if saved.op == "sum" else _to_extremes(world, total, saved.x, saved.result)}


def _summation(call: Call, x: Any, op: str) -> Summation:
    call.require(op in OPS, f'`op` must be "sum", "max" or "min", but is {op!r}')
    return Summation(x.dtype, op)


def _to_extremes(world: World, gradient: Any, x: Any, extreme: Any) -> Any:
    """The ranks that hold an extreme share its gradient, as in `torch.amax`."""
    holds = x == extreme
    return gradient * holds / all_reduce(world, holds.int())


def all_to_all(
    world: World,
    x: torch.Tensor,
    splits: Sequence[int] | torch.Tensor | None = None,
    output_splits: Sequence[int] | torch.Tensor | None = None,
) -> torch.Tensor:
    """Sends part p of `x`, along axis 0, to rank p. Returns what all ranks sent this one, in rank order.

    Args:
        splits: How many rows go to each rank. By default the parts are equal.
        output_splits: How many rows come from each rank. With `splits` but without these, the host has to wait for
            the other ranks' counts, so the call cannot be captured in a graph.
    """
    if splits is None and output_splits is None:
        return _all_to_all(world, x)
    return _all_to_all_uneven(world, x, on_host(splits), on_host(output_splits))[0]


def on_host(counts: Any) -> Any:
    """Counts pass between operators as tensors, so that a compiled graph need not know their values."""
    if counts is None or isinstance(counts, torch.Tensor):
        return None if counts is None else counts.cpu()
    return torch.tensor(list(counts), device="cpu")


@operator("Tensor -> Tensor")
def _all_to_all(world: World, x: Any) -> Any:
    with Call(world, "all_to_all", x=x) as call:
        x = _with_rows(call, x)
        parts, result = (world.size, call.share(x.shape[0], "rows"), *x.shape[1:]), x.new_empty(x.shape)
        exchange(call, x.view(parts), result.view(parts))
        return result


_all_to_all.fake(lambda world, x: x.new_empty(x.shape))
_all_to_all.backward()(lambda world, saved, gradient: {"x": all_to_all(world, gradient)})


@operator("Tensor, Tensor?, Tensor? -> (Tensor, Tensor)")
def _all_to_all_uneven(world: World, x: Any, splits: Any, output_splits: Any) -> tuple[Any, Any]:
    """Also gives the counts of the rows that went and came."""
    with Call(world, "all_to_all", rows=describe_rows(x), has_output_splits=output_splits is not None) as call:
        x = _with_rows(call, x)
        going = [call.share(len(x), "rows")] * world.size if splits is None else _counts(call, "splits", splits)
        call.require(sum(going) == len(x), f"the splits {going} add up to {sum(going)}, but `x` has {len(x)} rows")
        if output_splits is None:
            coming = [
                count for (count,) in swap_counts(call, torch.tensor(going, device="cpu").to(world.device).view(-1, 1))
            ]
        else:
            coming = _counts(call, "output_splits", output_splits)
            declare_counts(call, going, coming)
        return exchange_rows(call, x, going, coming), torch.tensor([going, coming], device="cpu")


@_all_to_all_uneven.fake
def _(world: World, x: Any, splits: Any, output_splits: Any) -> tuple[Any, Any]:
    rows = torch.library.get_ctx().new_dynamic_size()
    return x.new_empty(rows, *x.shape[1:]), torch.empty(2, world.size, dtype=torch.int64, device="cpu")


@operator("Tensor, Tensor, SymInt -> Tensor")
def _all_to_all_back(world: World, x: Any, counts: Any, rows: int) -> Any:
    """The way back, whose number of rows a tracer knows."""
    return _all_to_all_uneven(world, x, counts[1], counts[0])[0]


_all_to_all_back.fake(lambda world, x, counts, rows: x.new_empty(rows, *x.shape[1:]))


@_all_to_all_uneven.backward("second_result")
def _(world: World, saved: Saved, gradient: Any, _: Any) -> dict[str, Any]:
    return {"x": _all_to_all_back(world, gradient, saved.second_result, saved.shapes["x"][0])}


def describe_rows(x: Any) -> str:
    """What must be equal on all ranks, of a tensor whose number of rows need not be."""
    return f"{name_of(x.dtype)} {tuple(x.shape[1:])}" if isinstance(x, torch.Tensor) else describe(x)


def swap_counts(call: Call, counts: Any) -> list[list[int]]:
    """Row p of `counts` goes to rank p, and the host waits for all that come."""
    if call.is_captured:
        raise RuntimeError(f"{call.name} has to wait for the other ranks' counts, so it cannot be captured in a graph")
    result = torch.empty_like(counts)
    exchange(call, counts, result)
    call.confirm()
    rows: list[list[int]] = result.tolist()
    return rows


def declare_counts(call: Call, going: Sequence[int], coming: Sequence[int]) -> None:
    """Has the barrier check that each rank expects what the others send. If so, the balances add up to zero."""
    me = call.world.rank
    balance = sum(digest(f"{me} {peer} {count}") for peer, count in enumerate(going))
    balance -= sum(digest(f"{peer} {me} {count}") for peer, count in enumerate(coming))
    call.set_descriptor(call.descriptor(f" sends {list(going)} rows and expects {list(coming)}", balance))


def _with_rows(call: Call, x: Any, dtypes: Sequence[Any] | None = None) -> Any:
    x = call.tensor("x", x, dtypes=dtypes)
    call.require(x.ndim > 0, "`x` needs an axis 0, but is a scalar")
    return x


def _counts(call: Call, name: str, given: Any) -> list[int]:
    counts = [index(count) for count in given.tolist()]
    is_valid = len(counts) == call.world.size and min(counts) >= 0
    call.require(is_valid, f"`{name}` must be {call.world.size} counts, one for each rank, but is {counts}")
    return counts
