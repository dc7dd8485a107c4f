"""Worlds of several nodes, which one machine acts out."""

import pytest
import torch

import tileweave
import tileweave.language as T
from tileweave.distributed import RankError


def test_the_peer_family_counts_within_a_node_and_the_shmem_family_over_the_job(run):
    @T.prim_func
    def kernel(near: T.Tensor((2,), "int32"), far: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            T.st(near[0], T.get_pe(), dst_pe=(T.get_rank() + 1) % T.get_num_ranks())
            T.int_p(T.address_of(far[0]), T.get_pe(), (T.get_pe() + 1) % T.get_pe_num())
            near[1], far[1] = T.get_rank(), T.get_pe_num()

    def rank(world):
        near, far = world.allocator.tensor(2, torch.int32), world.shmem_allocator.tensor(2, torch.int32)
        tileweave.compile(kernel)(near, far)
        world.barrier()
        return (world.nodes, world.node, world.local_rank, world.local_size), near.tolist(), far.tolist()

    assert run(rank, 4, nodes=2) == [
        ((2, 0, 0, 2), [1, 0], [3, 4]),
        ((2, 0, 1, 2), [0, 1], [0, 4]),
        ((2, 1, 0, 2), [3, 0], [1, 4]),
        ((2, 1, 1, 2), [2, 1], [2, 4]),
    ]


def test_one_node_has_one_heap(run):
    assert run(lambda world: world.shmem_allocator is world.allocator) == [True, True]


@pytest.mark.sim
def test_the_peer_family_cannot_reach_another_node(run):
    @T.prim_func
    def kernel(near: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            T.st(near[0], 1, dst_pe=2)

    with pytest.raises(tileweave.SimulationError, match="the peer `2` is not a rank of this heap"):
        run(lambda world: tileweave.compile(kernel)(world.allocator.tensor(1, torch.int32)), 4, nodes=2)


def test_nodes_may_use_their_heaps_differently_but_the_ranks_of_one_may_not(run):
    run(lambda world: world.allocator.tensor(1000 * world.node, torch.int8), 4, nodes=2)
    with pytest.raises(RankError, match="rank 2 and rank 3 have allocated differently"):
        run(lambda world: world.allocator.tensor(1000 * (world.rank == 3), torch.int8), 4, nodes=2)


def test_nodes_have_equally_many_ranks(run):
    with pytest.raises(ValueError, match="4 ranks cannot be spread evenly over 3 nodes"):
        run(lambda world: 0, 4, nodes=3)
