"""Barriers, and exchanges among threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._core import Combiner, Exchange, Op
from ._tracer import builder, error, tracer
from ._values import Expr, Node, assign, node, optional_node

__all__ = [
    "activemask",
    "all_sync",
    "any_sync",
    "ballot",
    "ballot_sync",
    "comm_reducer",
    "match_all_sync",
    "match_any_sync",
    "named_barrier_arrive",
    "pdl_sync",
    "pdl_trigger",
    "shfl_down",
    "shfl_sync",
    "shfl_up",
    "shfl_xor",
    "shuffle_elect",
    "sync_grid",
    "sync_threads",
    "sync_warp",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "tvm_thread_allreduce",
    "warp_reduce_bitand",
    "warp_reduce_bitor",
    "warp_reduce_max",
    "warp_reduce_min",
    "warp_reduce_sum",
]

FULL_WARP = 0xFFFFFFFF


def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """Waits for all the block's threads, or for `arrive_count` of them on the named barrier."""
    builder().sync_threads(optional_node(barrier_id), optional_node(arrive_count), False)


def syncthreads_count(predicate: Any) -> Expr:
    """T.sync_threads, which also gives the number of the block's threads in which `predicate` holds."""
    return Expr(builder().count_in_block(node(predicate)))


def syncthreads_and(predicate: Any) -> Expr:
    """T.sync_threads, which also gives 1 if `predicate` holds in all the block's threads, and otherwise 0."""
    return (syncthreads_count(Expr(Node.unary(Op.NOT, node(predicate)))) < 1).astype("int32")


def syncthreads_or(predicate: Any) -> Expr:
    """T.sync_threads, which also gives 1 if `predicate` holds in any of the block's threads, and otherwise 0."""
    return (syncthreads_count(predicate) > 0).astype("int32")


def named_barrier_arrive(barrier_id: Any, thread_count: Any) -> None:
    """Counts toward the named barrier without waiting for it."""
    builder().sync_threads(node(barrier_id), node(thread_count), True)


def sync_warp(mask: Any = None) -> None:
    """Waits for the lanes of the warp, or for those in `mask`."""
    builder().sync_warp(node(FULL_WARP if mask is None else mask))


def sync_grid(bar: Any = None) -> None:
    """Waits for every thread of every block. The whole grid must fit on the GPU at once. `bar` is not needed."""
    builder().sync_grid()


def pdl_sync() -> None:
    """Waits until the kernel ahead in the stream has ended. Up to here, this kernel may overlap that one."""
    builder().wait_for_predecessor()


def pdl_trigger() -> None:
    """Lets the next kernel in the stream start, if that one calls T.pdl_sync."""
    builder().release_successor()


def shuffle_elect(thread_extent: Any) -> Expr:
    """True in one thread of every `thread_extent`; with 0, in one thread of the block."""
    return Expr(builder().is_elected(node(thread_extent)))


def _shuffle(kind: Exchange, value: Any, lane: Any, width: Any, mask: Any) -> Expr:
    return Expr(builder().shuffle(kind, node(value), node(lane), node(width), node(mask)))


def shfl_sync(value: Any, srcLane: Any, width: Any = 32, mask: Any = FULL_WARP) -> Expr:
    """The `value` of lane `srcLane`, within each group of `width` lanes."""
    return _shuffle(Exchange.INDEX, value, srcLane, width, mask)


def shfl_xor(value: Any, delta: Any, width: Any = 32, mask: Any = FULL_WARP) -> Expr:
    """The `value` of the lane whose number is this one's XOR `delta`."""
    return _shuffle(Exchange.XOR, value, delta, width, mask)


def shfl_down(value: Any, delta: Any, width: Any = 32, mask: Any = FULL_WARP) -> Expr:
    """The `value` of the lane `delta` above, or this lane's own if that is outside its group of `width`."""
    return _shuffle(Exchange.DOWN, value, delta, width, mask)


def shfl_up(value: Any, delta: Any, width: Any = 32, mask: Any = FULL_WARP) -> Expr:
    """The `value` of the lane `delta` below, or this lane's own if that is outside its group of `width`."""
    return _shuffle(Exchange.UP, value, delta, width, mask)


def any_sync(predicate: Any, mask: Any = FULL_WARP) -> Expr:
    """Whether `predicate` holds in any lane."""
    return Expr(builder().vote(Exchange.ANY, node(predicate), node(mask)))


def all_sync(predicate: Any, mask: Any = FULL_WARP) -> Expr:
    """Whether `predicate` holds in every lane."""
    return Expr(builder().vote(Exchange.ALL, node(predicate), node(mask)))


def ballot_sync(predicate: Any, mask: Any = FULL_WARP) -> Expr:
    """A uint64 with a bit set for each lane in which `predicate` holds."""
    return Expr(builder().vote(Exchange.BALLOT, node(predicate), node(mask)))


def ballot(predicate: Any) -> Expr:
    """T.ballot_sync of the full warp."""
    return ballot_sync(predicate)


def activemask() -> Expr:
    """A uint64 with a bit set for each lane that happens to run this together with the caller."""
    return Expr(builder().active_mask())


def match_any_sync(value: Any, mask: Any = FULL_WARP) -> Expr:
    """A uint32 with a bit set for each lane whose `value` has the same bits as this lane's."""
    return Expr(builder().match(Exchange.MATCH_ANY, node(value), node(mask)))


def match_all_sync(value: Any, mask: Any = FULL_WARP) -> Expr:
    """`mask` if `value` has the same bits in all those lanes, and otherwise 0."""
    return Expr(builder().match(Exchange.MATCH_ALL, node(value), node(mask)))


def warp_reduce_sum(value: Any) -> Expr:
    """The sum over a full warp, in every lane."""
    return Expr(builder().warp_reduce(Combiner.SUM, node(value)))


def warp_reduce_max(value: Any) -> Expr:
    """The greatest value of a full warp, in every lane."""
    return Expr(builder().warp_reduce(Combiner.MAX, node(value)))


def warp_reduce_min(value: Any) -> Expr:
    """The least value of a full warp, in every lane."""
    return Expr(builder().warp_reduce(Combiner.MIN, node(value)))


def warp_reduce_bitand(value: Any) -> Expr:
    """The `&` over a full warp, in every lane."""
    return Expr(builder().warp_reduce(Combiner.BIT_AND, node(value)))


def warp_reduce_bitor(value: Any) -> Expr:
    """The `|` over a full warp, in every lane."""
    return Expr(builder().warp_reduce(Combiner.BIT_OR, node(value)))


class ReduceOperator(NamedTuple):
    combine: Callable[[Expr, Expr], Any]
    identity: Any


def comm_reducer(combiner: Callable[[Expr, Expr], Any], identity: Sequence[Any]) -> ReduceOperator:
    """The operator of T.tvm_thread_allreduce, to be put in `T.attr(..., "reduce_scope", ...)`."""
    if len(identity) != 1:
        raise error("an all-reduce combines one value at a time")
    return ReduceOperator(combiner, identity[0])


def tvm_thread_allreduce(count: Any, value: Any, condition: Any, out: Any, *axes: Any, dtype: Any = None) -> None:
    """Gives `out`, in each thread, the fold of `value` over the threads that differ only in the indices `axes`."""
    operator = tracer().reduce_operator
    if not isinstance(operator, ReduceOperator):
        raise error('T.tvm_thread_allreduce must be inside `with T.attr(T.comm_reducer(...), "reduce_scope", ...)`')
    own = Expr(node(value))
    total = Node.select(node(condition), own._node, own.dtype(operator.identity)._node)
    for axis in axes:
        total = builder().all_reduce(total, node(axis), lambda a, b: node(operator.combine(Expr(a), Expr(b))))
    assign(out, Expr(total))
