"""Kernels and rank functions that several tests share, and that child processes can import."""

import os
import unittest.mock

import torch

import tileweave
import tileweave.language as T


def ring_kernel(n=1000):
    """Hands `outbox` to the next rank, and copies what the previous one sent to `result`."""

    @T.prim_func
    def ring(
        outbox: T.Tensor((n,), "int32"),
        inbox: T.Tensor((n,), "int32"),
        flags: T.Tensor((2,), "int32"),
        result: T.Tensor((n,), "int32"),
        epoch: T.int32,
    ):
        with T.Kernel(1, threads=64):
            rank, ranks = T.get_rank(), T.get_num_ranks()
            T.wait_ge(flags[1], epoch - 1)
            T.put_block(T.address_of(outbox), T.address_of(inbox), n, dst_pe=(rank + 1) % ranks)
            T.sync_threads()
            if T.get_thread_binding() == 0:
                T.st(flags[0], epoch, scope="sys", sem="release", dst_pe=(rank + 1) % ranks)
                T.wait_ge(flags[0], epoch)
            T.copy(inbox, result)
            if T.get_thread_binding() == 0:
                T.st(flags[1], epoch, scope="sys", sem="release", dst_pe=(rank + ranks - 1) % ranks)

    return tileweave.compile(ring, out_idx=3)


def pass_round_ring(world, rounds=3, n=1000):
    """Each rank's numbers after `rounds` hops, with no barrier in between."""
    ring = ring_kernel(n)
    inbox, flags = world.allocator.tensor(n, torch.int32), world.allocator.tensor(2, torch.int32)
    data = (torch.arange(n, dtype=torch.int32) + n * world.rank).to(world.device)
    for epoch in range(1, rounds + 1):
        data = ring(data, inbox, flags, epoch)
    return data.cpu()


def ring_reference(ranks, rounds=3, n=1000):
    return [torch.arange(n, dtype=torch.int32) + n * ((rank - rounds) % ranks) for rank in range(ranks)]


def count_on_rank_zero(world):
    @T.prim_func
    def count(total: T.Tensor((1,), "int32")):
        with T.Kernel(4, threads=64):
            for _ in T.serial(50):
                T.atomic_add(total[0], 1, dst_pe=0)

    total = world.allocator.tensor(1, torch.int32)
    tileweave.compile(count)(total)
    world.barrier()
    return total.item()


def mappings_while_closing(world):
    """Whose memory this rank has mapped at each barrier of a heap's closing."""
    allocator, seen = tileweave.distributed.get_allocator(4096), []

    def gather(*arguments, original=world._group.gather):
        seen.append([allocator._heap.maps(rank) for rank in range(world.size)])
        return original(*arguments)

    with unittest.mock.patch.object(world._group, "gather", gather):
        allocator.close()
    return seen


def ring_count_and_close(world):
    return pass_round_ring(world), count_on_rank_zero(world), mappings_while_closing(world)


def rank_one_dies(world):
    if world.rank == 1:
        os._exit(7)
    world.barrier()


def wait_kernel():
    @T.prim_func
    def wait(ready: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32):
            T.wait_ge(ready[0], 5)

    return tileweave.compile(wait)


def wait_in_vain(world):
    ready = world.allocator.tensor(1, torch.int32).fill_(3 if world.rank == world.size - 1 else 5)
    wait_kernel()(ready)
    world.barrier()
