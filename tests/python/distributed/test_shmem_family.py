import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T

THREADS = {"": 1, "_warp": 32, "_block": 96}


def shard(rank, shape):
    return torch.randint(0, 99, shape, generator=torch.Generator().manual_seed(rank), dtype=torch.int32)


@pytest.mark.parametrize("suffix", THREADS)
def test_whoever_sees_a_signal_sees_its_data(run, suffix):
    @T.prim_func
    def kernel(
        mine: T.Tensor((67,), "int32"),
        slots: T.Tensor((4, 67), "int32"),
        arrived: T.Tensor((1,), "uint64"),
        total: T.Tensor((67,), "int32"),
    ):
        with T.Kernel(1, threads=THREADS[suffix]):
            for pe in T.serial(T.get_pe_num()):
                to, flag = T.address_of(slots[T.get_pe(), 0]), T.address_of(arrived)
                getattr(T, f"putmem_signal_nbi{suffix}")(to, T.address_of(mine), 67 * 4, flag, 1, T.Amo.SIGNAL_ADD, pe)
            seen = T.signal_wait_until(T.address_of(arrived), T.CmpType.GE, 4)
            for i in T.Parallel(67):
                total[i] = slots[0, i] + slots[1, i] + slots[2, i] + slots[3, i] + seen

    def rank(world):
        slots, arrived = world.allocator.tensor((4, 67), torch.int32), world.allocator.tensor(1, torch.uint64)
        return tileweave.compile(kernel, out_idx=3)(shard(world.rank, (67,)).to(world.device), slots, arrived).cpu()

    assert_close(run(rank, 4), [sum(shard(rank, (67,)) for rank in range(4)) + 4] * 4)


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


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_all_gather_puts_rows_from_shared_memory(run, ranks):
    @T.prim_func
    def kernel(mine: T.Tensor((8, 64), "int32"), everything: T.Tensor((ranks * 8, 64), "int32")):
        with T.Kernel(2, ranks, threads=64) as (block, pe):
            rows = T.alloc_shared((4, 64), "int32")
            T.copy(mine[block * 4, 0], rows)
            T.putmem_nbi_block(T.address_of(everything[T.get_pe() * 8 + block * 4, 0]), T.address_of(rows), 1024, pe)

    def rank(world):
        everything = tileweave.compile(kernel, out_idx=1)(shard(world.rank, (8, 64)).to(world.device))
        world.barrier()
        return everything.cpu()

    assert_close(run(rank, ranks), [torch.cat([shard(rank, (8, 64)) for rank in range(ranks)])] * ranks)


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_all_to_all_sends_run_time_counts(run, ranks):
    @T.prim_func
    def kernel(
        rows: T.Tensor((3 * ranks, 16), "int32"),
        splits: T.Tensor((ranks + 1,), "int32"),
        inbox: T.Tensor((ranks, 3, 16), "int32"),
        counts: T.Tensor((ranks,), "int32"),
        flags: T.Tensor((ranks,), "uint64"),
    ):
        with T.Kernel(ranks, threads=32) as pe:
            me, count = T.get_pe(), splits[pe + 1] - splits[pe]
            T.putmem_nbi_block(T.address_of(inbox[me, 0, 0]), T.address_of(rows[splits[pe], 0]), count * 64, pe)
            if T.get_thread_binding() == 0:
                T.int_p(T.address_of(counts[me]), count, pe)
                T.fence()
                T.signal_op(T.address_of(flags[me]), 1, T.Amo.SIGNAL_SET, pe)
                T.signal_wait_until(T.address_of(flags[pe]), T.CmpType.EQ, 1)

    def splits(rank):
        return torch.tensor([0] + [(rank + pe) % 4 for pe in range(ranks)]).cumsum(0).int()

    def rank(world):
        inbox, counts = (world.allocator.tensor(shape, torch.int32) for shape in [(ranks, 3, 16), ranks])
        flags = world.allocator.tensor(ranks, torch.uint64)
        rows = shard(world.rank, (3 * ranks, 16)).to(world.device)
        tileweave.compile(kernel)(rows, splits(world.rank).to(world.device), inbox, counts, flags)
        return [area[:count] for area, count in zip(inbox.cpu(), counts.tolist(), strict=True)]

    expected = [
        [shard(p, (3 * ranks, 16))[splits(p)[r] : splits(p)[r + 1]] for p in range(ranks)] for r in range(ranks)
    ]
    assert_close(run(rank, ranks), expected)


def test_a_kernel_is_refused_before_start_up(device):
    @T.prim_func
    def kernel(out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            out[0] = T.get_pe()

    with pytest.raises(RuntimeError, match="has no symmetric heap; call it in tileweave.distributed.run"):
        tileweave.compile(kernel)(torch.zeros(1, dtype=torch.int32, device=device))
