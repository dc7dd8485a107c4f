import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from shmem_programs import CHECKS, THREADS, shard, signals_follow_their_data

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
