"""Rank functions that check the SHMEM family against torch, whatever carries it. Child processes can import them."""

import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from tileweave.compat._tilescale import _pynvshmem as pynvshmem

THREADS = {"": 1, "_warp": 32, "_block": 96}


def shard(rank, shape, dtype=torch.int32):
    return torch.randint(0, 99, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def symmetric(world, values):
    return world.shmem_allocator.tensor(values.shape, values.dtype).copy_(values)


def transfers_of_every_kind(world):
    """Rows of odd length at odd addresses, to and from the heap, other global memory and shared memory."""
    n = 203

    @T.prim_func
    def kernel(
        inside: T.Tensor((5, n), "int8"),
        outside: T.Tensor((5, n), "int8"),
        inbox: T.Tensor((5, n), "int8"),
        got_inside: T.Tensor((2, n), "int8"),
        got_outside: T.Tensor((3, n), "int8"),
    ):
        with T.Kernel(1, threads=96):
            staged, fetched = T.alloc_shared((n,), "int8"), T.alloc_shared((n,), "int8")
            at, peer = T.address_of, (T.get_pe() + 1) % T.get_pe_num()
            T.copy(outside[4, :], staged)
            T.putmem_nbi_block(at(inbox[0, 0]), at(outside[0, 0]), n, peer)
            T.putmem_block(at(inbox[1, 0]), at(inside[1, 0]), n, peer)
            T.putmem_nbi_block(at(inbox[4, 0]), at(staged), n, peer)
            T.getmem_nbi_block(at(got_inside[0, 0]), at(inside[0, 0]), n, peer)
            T.getmem_block(at(got_outside[0, 0]), at(inside[0, 0]), n, peer)
            T.getmem_block(at(fetched), at(inside[2, 0]), n, peer)
            if T.get_thread_binding() < 32:
                T.putmem_nbi_warp(at(inbox[2, 0]), at(inside[2, 0]), n, peer)
                T.getmem_nbi_warp(at(got_outside[1, 0]), at(inside[1, 0]), n, peer)
            if T.get_thread_binding() == 40:
                T.putmem(at(inbox[3, 0]), at(outside[3, 0]), n, peer)
                T.getmem(at(got_inside[1, 0]), at(inside[1, 0]), n, peer)
            T.copy(fetched, got_outside[2, :])

    def rows(rank):
        return shard(rank % world.size, (5, n), torch.int8)

    inside = symmetric(world, rows(world.rank))
    inbox, got_inside = (world.shmem_allocator.tensor((count, n), torch.int8) for count in (5, 2))
    world.barrier()
    got_outside = tileweave.compile(kernel, out_idx=4)(inside, inside.clone(), inbox, got_inside)
    world.barrier()
    assert_close(inbox.cpu(), rows(world.rank - 1))
    assert_close((got_inside.cpu(), got_outside.cpu()), (rows(world.rank + 1)[:2], rows(world.rank + 1)[:3]))


def signals_follow_their_data(world, suffix="_block"):
    ranks = world.size

    @T.prim_func
    def kernel(
        mine: T.Tensor((67,), "int32"),
        slots: T.Tensor((ranks, 67), "int32"),
        arrived: T.Tensor((1,), "uint64"),
        copied: T.Tensor((ranks, 67), "int32"),
    ):
        with T.Kernel(1, threads=THREADS[suffix]):
            for pe in T.serial(T.get_pe_num()):
                to, flag = T.address_of(slots[T.get_pe(), 0]), T.address_of(arrived)
                getattr(T, f"putmem_signal_nbi{suffix}")(to, T.address_of(mine), 67 * 4, flag, 1, T.Amo.SIGNAL_ADD, pe)
            seen = T.signal_wait_until(T.address_of(arrived), T.CmpType.GE, ranks)
            for pe, i in T.Parallel(ranks, 67):
                copied[pe, i] = slots[pe, i] + seen

    heap = world.shmem_allocator
    slots, arrived = heap.tensor((ranks, 67), torch.int32), heap.tensor(1, torch.uint64)
    copied = tileweave.compile(kernel, out_idx=3)(symmetric(world, shard(world.rank, (67,))), slots, arrived)
    assert_close(copied.cpu(), torch.stack([shard(rank, (67,)) for rank in range(ranks)]) + ranks)


def teams_of(world):
    return {
        T.Team.WORLD: range(world.size),
        T.Team.SHARED: range(world.rank - world.local_rank, world.rank - world.local_rank + world.local_size),
        T.Team.NODE: range(world.rank - world.local_rank, world.rank - world.local_rank + world.local_size),
        T.Team.SAME_MYPE_NODE: range(world.local_rank, world.size, world.local_size),
        T.Team.SAME_GPU: [world.rank],
        T.Team.GPU_LEADERS: range(world.size),
    }


def collectives_of_every_team(world):
    teams, ranks = teams_of(world), world.size
    roots = {team: len(members) - 1 for team, members in teams.items()}

    @T.macro
    def collect_and_broadcast(team, mine, out):
        T.fcollect_block(team, T.address_of(out[team, 0, 0]), T.address_of(mine), 10)
        T.broadcastmem_block(team, T.address_of(out[team, ranks, 0]), T.address_of(mine), 40, roots[team])

    @T.prim_func
    def kernel(mine: T.Tensor((10,), "int32"), out: T.Tensor((len(teams), ranks + 1, 10), "int32")):
        with T.Kernel(1, threads=64):
            [collect_and_broadcast(int(team), mine, out) for team in teams]

    out = torch.zeros(len(teams), ranks + 1, 10, dtype=torch.int32, device=world.device)
    tileweave.compile(kernel)(symmetric(world, shard(world.rank, (10,))), out)
    for team, members in teams.items():
        assert_close(out.cpu()[team, : len(members)], torch.stack([shard(rank, (10,)) for rank in members]))
        assert_close(out.cpu()[team, ranks], shard(members[-1], (10,)))
        place = pynvshmem.nvshmem_team_my_pe(team), pynvshmem.nvshmem_team_n_pes(team)
        assert place == (members.index(world.rank), len(members))


def transfers_of_the_host(world):
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    inbox = pynvshmem.nvshmem_create_tensor([world.size + 1, 25], torch.int32)
    flags = pynvshmem.nvshmem_create_tensor([2], torch.int64)
    mine, echo = shard(world.rank, (25,)).to(world.device), torch.zeros(25, dtype=torch.int32, device=world.device)
    stream = torch.cuda.current_stream().cuda_stream if mine.is_cuda else 0
    put_signal = pynvshmem.nvshmemx_putmem_signal_on_stream
    put_signal(inbox[world.rank].data_ptr(), mine.data_ptr(), 100, flags.data_ptr(), 5, T.Amo.SIGNAL_ADD, 0, stream)
    put_signal(inbox[-1].data_ptr(), mine.data_ptr(), 100, flags[1].data_ptr(), 2**64 - 3, 9, after, stream)
    pynvshmem.nvshmemx_barrier_all_on_stream(stream)
    pynvshmem.nvshmem_getmem(echo.data_ptr(), inbox[before].data_ptr(), 100, 0)
    assert flags.tolist() == [5 * world.size if world.rank == 0 else 0, -3]
    assert_close((inbox[-1].cpu(), echo.cpu()), (shard(before, (25,)),) * 2)

    scalars = {"char": (torch.int8, -3), "half": (torch.float16, 0.5), "uint": (torch.uint32, 2**32 - 1)}
    scalars |= {"float": (torch.float32, -1.5), "longlong": (torch.int64, -(2**40)), "double": (torch.float64, 0.1)}
    for name, (dtype, value) in scalars.items():
        words = pynvshmem.nvshmem_create_tensor([3], dtype)
        getattr(pynvshmem, f"nvshmem_{name}_p")(words[1].data_ptr(), value, after)
        pynvshmem.nvshmem_barrier_all()
        assert words.tolist() == [0, value, 0]

    copies = pynvshmem.nvshmem_create_tensor_list_intra_node([4], torch.int32)
    addresses = [pynvshmem.nvshmem_ptr(copies[world.local_rank].data_ptr(), pe) for pe in range(world.size)]
    node = teams_of(world)[T.Team.NODE]
    assert addresses == [copies[node.index(pe)].data_ptr() if pe in node else 0 for pe in range(world.size)]
    pynvshmem.nvshmem_free(copies[world.local_rank].data_ptr())


CHECKS = [transfers_of_every_kind, signals_follow_their_data, collectives_of_every_team, transfers_of_the_host]


def everything(world):
    """Also the peer family, on the world's other heap. Gives the version of NVSHMEM, if that carried the rest."""
    import rank_programs

    for check in CHECKS:
        check(world)
    assert_close(rank_programs.pass_round_ring(world), rank_programs.ring_reference(world.size)[world.rank])
    session = world.shmem_allocator._session
    return session and session.installation.version
