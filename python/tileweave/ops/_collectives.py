"""The four plain collectives, along axis 0."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from .._torch._autograd import without_backward
from ..distributed import World
from ._barrier import digest
from ._call import Call, describe
from ._compiled import name_of
from ._exchange import exchange, exchange_rows
from ._reduction import SUMMABLE, sum_everywhere, sum_segments
from ._signals import NODE, Team


@without_backward
def all_gather(world: World, x: torch.Tensor) -> torch.Tensor:
    """All ranks' `x`, of any type, joined along axis 0 in rank order.

    Across nodes it takes two levels, so that a shard crosses to each other node only once.
    """
    with Call(world, "all_gather", x=x) as call:
        x = _with_rows(call, x)
        return gather(call, x).flatten(0, 1)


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


@without_backward
def reduce_scatter(world: World, x: torch.Tensor) -> torch.Tensor:
    """On rank r, the sum over ranks of the rth equal part of `x` along axis 0.

    It adds from rank r + 1 round to rank r, in at least float32.
    """
    with Call(world, "reduce_scatter", x=x) as call:
        x = _with_rows(call, x, SUMMABLE)
        result = x.new_empty((call.share(x.shape[0], "rows"), *x.shape[1:]))
        sum_segments(call, x, result)
        return result


@without_backward
def all_reduce(world: World, x: torch.Tensor) -> torch.Tensor:
    """The sum of all ranks' `x`, added in rank order and in at least float32. All ranks get the same bits."""
    with Call(world, "all_reduce", x=x) as call:
        x = call.tensor("x", x, dtypes=SUMMABLE)
        result = x.new_empty(x.shape)
        sum_everywhere(call, x, result)
        return result


@without_backward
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
        with Call(world, "all_to_all", x=x) as call:
            x = _with_rows(call, x)
            parts, result = (world.size, call.share(x.shape[0], "rows"), *x.shape[1:]), x.new_empty(x.shape)
            exchange(call, x.view(parts), result.view(parts))
            return result

    with Call(world, "all_to_all", rows=describe_rows(x), has_output_splits=output_splits is not None) as call:
        x = _with_rows(call, x)
        going = [call.share(len(x), "rows")] * world.size if splits is None else _counts(call, "splits", splits)
        call.require(sum(going) == len(x), f"the splits {going} add up to {sum(going)}, but `x` has {len(x)} rows")
        if output_splits is None:
            coming = swap_counts(call, torch.tensor(going, device="cpu").to(world.device).view(-1, 1))
            return exchange_rows(call, x, going, [count for (count,) in coming])
        expected = _counts(call, "output_splits", output_splits)
        declare_counts(call, going, expected)
        return exchange_rows(call, x, going, expected)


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
    counts = [operator.index(count) for count in (given.tolist() if isinstance(given, torch.Tensor) else given)]
    is_valid = len(counts) == call.world.size and min(counts) >= 0
    call.require(is_valid, f"`{name}` must be {call.world.size} counts, one for each rank, but is {counts}")
    return counts
