import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from shmem_programs import CHECKS, THREADS, shard, signals_follow_their_data, symmetric

WORLDS = [
    pytest.param({}, id="one node"),
    pytest.param({"nodes": 2}, id="two nodes"),
    pytest.param({"nvshmem": True}, id="all far", marks=pytest.mark.sim),
]


@pytest.mark.parametrize("options", WORLDS)
@pytest.mark.parametrize("check", CHECKS)
def test_every_call_gives_what_torch_does(run, check, options):
    run(check, 4, **options)


@pytest.mark.parametrize("suffix", ["", "_warp"])
def test_whoever_sees_the_signal_of_a_thread_or_a_warp_sees_its_data(run, suffix):
    run(lambda world: signals_follow_their_data(world, suffix), 4, nodes=2)


@pytest.mark.parametrize("suffix", THREADS)
def test_barriers_and_collectives_can_follow_each_other(run, suffix):
    @T.prim_func
    def kernel(mine: T.Tensor((10,), "int32"), out: T.Tensor((5, 10), "int32")):
        with T.Kernel(1, threads=THREADS[suffix]):
            getattr(T, f"fcollect{suffix}")(T.Team.WORLD, T.address_of(out), T.address_of(mine), 10)
            getattr(T, f"broadcast{suffix}")(T.Team.WORLD, T.address_of(out[3, 0]), T.address_of(mine), 10, 2)
            getattr(T, f"barrier_all{suffix}")()
            getattr(T, f"getmem{suffix}")(T.address_of(out[4, 0]), T.address_of(out[T.get_pe(), 0]), 40, 0)

    def rank(world):
        mine = world.allocator.tensor(10, torch.int32).copy_(shard(world.rank, (10,)))
        return tileweave.compile(kernel, out_idx=1)(mine).cpu()

    expected = [torch.stack([shard(source, (10,)) for source in (0, 1, 2, 2, rank)]) for rank in range(3)]
    assert_close(run(rank, 3), expected)


@pytest.mark.parametrize("options", WORLDS)
def test_a_signal_beyond_its_tensor_goes_nowhere(run, options):
    @T.prim_func
    def kernel(flags: T.Tensor((3,), "uint64")):
        with T.Kernel(1, threads=4):
            T.signal_op(T.address_of(flags[T.get_thread_binding()]), 7, T.Amo.SIGNAL_ADD, 1 - T.get_pe())

    def rank(world):
        flags = world.shmem_allocator.tensor(4, torch.uint64)
        tileweave.compile(kernel)(flags[:3])
        world.barrier()
        return flags.tolist()

    assert run(rank, **options) == [[7, 7, 7, 0]] * 2


@pytest.mark.parametrize("options", WORLDS)
def test_calls_may_stand_in_parallel_loops_and_take_computed_addresses_and_registers(run, options):
    @T.prim_func
    def kernel(src: T.Tensor((6, 8), "int32"), dst: T.Tensor((6, 8), "int32")):
        with T.Kernel(1, threads=32):
            peer, row = 1 - T.get_pe(), T.alloc_local((8,), "int32")
            for i, j in T.Parallel(4, 8):
                T.int_p(T.address_of(dst[i, j]), src[i, j], peer)
            T.putmem_nbi_block(T.get_uintptr_t(T.address_of(dst)) + 4 * 32, T.address_of(src[4, 0]), 32, peer)
            if T.get_thread_binding() == 0:
                T.getmem(T.address_of(row), T.address_of(src[5, 0]), 32, peer)
                T.putmem_nbi(T.address_of(dst[5, 0]), T.address_of(row), 32, T.get_pe())

    def rank(world):
        src, dst = symmetric(world, shard(world.rank, (6, 8))), world.shmem_allocator.tensor((6, 8), torch.int32)
        world.barrier()
        tileweave.compile(kernel)(src, dst)
        world.barrier()
        return dst.cpu()

    assert_close(run(rank, **options), [shard(1, (6, 8)), shard(0, (6, 8))])


@pytest.mark.sim
def test_a_root_outside_the_team_is_caught(run):
    @T.prim_func
    def kernel(x: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            T.broadcast(T.Team.NODE, T.address_of(x[0]), T.address_of(x[1]), 1, 2)

    with pytest.raises(tileweave.SimulationError, match="the root `2` is not a member of the team"):
        run(lambda world: tileweave.compile(kernel)(world.shmem_allocator.tensor(2, torch.int32)), 4, nodes=2)


def test_a_kernel_is_refused_before_start_up(device):
    @T.prim_func
    def kernel(out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            out[0] = T.get_pe()

    with pytest.raises(RuntimeError, match="has no symmetric heap; call it in tileweave.distributed.run"):
        tileweave.compile(kernel)(torch.zeros(1, dtype=torch.int32, device=device))
