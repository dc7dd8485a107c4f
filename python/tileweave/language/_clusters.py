"""Clusters: blocks that run together, and can reach each other's shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._core import ClusterBarrier
from ._control import Annotations, Block
from ._launch import Kernel, get_block_binding, get_block_extent
from ._manual import alloc_barrier, barrier_operand
from ._math import ceildiv
from ._tiles import check_eviction_policy
from ._tracer import builder, error, tracer
from ._values import Buffer, Expr, node, operand, static_int

__all__ = [
    "ClusterKernel",
    "alloc_cluster_barrier",
    "block_rank_in_cluster",
    "cluster_arrive",
    "cluster_arrive_relaxed",
    "cluster_sync",
    "cluster_wait",
    "copy_cluster",
    "get_cluster_dims",
    "get_cluster_extent",
    "get_cluster_extents",
    "get_cluster_id",
    "get_cluster_ids",
    "get_cluster_size",
]


def ClusterKernel(
    *grid: Any,
    cluster_dims: int | Sequence[int] | None = None,
    threads: int | Sequence[int] | None = None,
    prelude: str | None = None,
    name: str | None = None,
) -> Block:
    """T.Kernel in clusters of `cluster_dims` blocks. The grid still counts blocks."""
    dims = 1 if cluster_dims is None else cluster_dims
    return Kernel(*grid, threads=threads, prelude=prelude, cluster_dims=dims, name=name)


def get_cluster_dims() -> list[int]:
    """The three extents of a cluster, in blocks. Without clusters they are 1."""
    builder().grid("T.get_cluster_dims")
    return list(tracer().cluster_dims)


def get_cluster_size() -> int:
    """The number of blocks in a cluster."""
    return math.prod(get_cluster_dims())


def get_cluster_id(dim: int = 0) -> Expr:
    """The index of the block's cluster, along x, y or z."""
    return get_block_binding(dim) // get_cluster_dims()[dim]


def get_cluster_ids() -> list[Expr]:
    """The cluster's index along each axis that the grid has."""
    return [get_cluster_id(dim) for dim in range(tracer().grid_rank)]


def get_cluster_extent(dim: int = 0) -> Any:
    """The number of clusters in the grid, along x, y or z."""
    return ceildiv(get_block_extent(dim), get_cluster_dims()[dim])


def get_cluster_extents() -> list[Any]:
    """The number of clusters along each of the three axes."""
    return [get_cluster_extent(dim) for dim in range(3)]


def block_rank_in_cluster() -> Expr:
    """The block's number in its cluster, x fastest."""
    return Expr(builder().block_rank_in_cluster())


def cluster_arrive() -> None:
    """Arrives at the barrier of all the cluster's threads, and publishes the thread's earlier writes."""
    builder().cluster_barrier(ClusterBarrier.ARRIVE)


def cluster_arrive_relaxed() -> None:
    """Arrives there without publishing anything."""
    builder().cluster_barrier(ClusterBarrier.ARRIVE_RELAXED)


def cluster_wait() -> None:
    """Waits until all the cluster's threads have arrived."""
    builder().cluster_barrier(ClusterBarrier.WAIT)


def cluster_sync() -> None:
    """T.cluster_arrive, and then T.cluster_wait."""
    builder().cluster_barrier(ClusterBarrier.SYNC)


def alloc_cluster_barrier(arrive_count: int | Sequence[int]) -> Buffer:
    """T.alloc_barrier, for barriers that other blocks of the cluster arrive on."""
    builder().cluster_size("T.alloc_cluster_barrier")
    return alloc_barrier(arrive_count)


def copy_cluster(
    src: Any,
    dst: Any,
    *,
    dst_block: Any = None,
    cluster_mask: int | None = None,
    remote_barrier: Any = None,
    eviction_policy: str | None = None,
    coalesced_width: int | None = None,
    annotations: Annotations = None,
    loop_layout: Any = None,
) -> None:
    """Copies a shared tile to the rank `dst_block`, or multicasts a global tile to the ranks in `cluster_mask`.

    The first arrives once on that block's `remote_barrier`; without one, a T.cluster_sync must follow. In the second,
    the lowest rank in the mask loads its tile for them all, other blocks load their own, and the call waits.
    """
    check_eviction_policy(eviction_policy)
    given = annotations or {}
    dst_block, cluster_mask = given.get("dst_block", dst_block), given.get("cluster_mask", cluster_mask)
    remote_barrier = given.get("barrier", remote_barrier)
    if (dst_block is None) == (cluster_mask is None):
        raise error("T.copy_cluster takes either dst_block or cluster_mask")
    if cluster_mask is None:
        barrier = None if remote_barrier is None else barrier_operand(remote_barrier)
        builder().copy_to_peer(operand(src), operand(dst), node(dst_block), barrier)
    elif remote_barrier is None:
        builder().multicast(operand(src), operand(dst), static_int(cluster_mask, "cluster_mask"))
    else:
        raise error("a multicast by T.copy_cluster waits, so it takes no barrier", "T.tma_copy does not wait")
