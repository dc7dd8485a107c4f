"""A wait for too little is a race only under some schedules. Nearly every seed must give one of those."""

import pytest
import torch

import tileweave
import tileweave.language as T

pytestmark = pytest.mark.sim

STEPS = 4


def stream_of_rows(lag, both_ways):
    """Each row is announced by raising one flag. The reader is the slower, as it is when it computes."""

    @T.prim_func
    def kernel(inbox: T.Tensor((STEPS, 32), "int32"), flag: T.Tensor((1,), "int32"), Out: T.Tensor((32,), "int32")):
        with T.Kernel(2, threads=32) as bx:
            tx, rank, total = T.get_thread_binding(), T.get_rank(), T.alloc_var("int32", init=0)
            for step in T.serial(STEPS):
                if bx == 0 and (both_ways or rank == 0):
                    T.st(inbox[step, tx], step + tx + 1, dst_pe=1 - rank)
                    T.sync_threads()
                    if tx == 0:
                        T.st(flag[0], step + 1, scope="sys", sem="release", dst_pe=1 - rank)
                if bx == 1 and (both_ways or rank == 1):
                    for _ in T.serial(300):
                        total = total * total + tx
                    T.wait_ge(flag[0], T.max(step + 1 - lag, 1))
                    total += inbox[step, tx]
                    Out[tx] = total

    return tileweave.compile(kernel, out_idx=-1)


def count_of_blocks(lag, both_ways):
    """Each block writes a row, and adds one to the flag."""

    @T.prim_func
    def kernel(inbox: T.Tensor((STEPS, 32), "int32"), flag: T.Tensor((1,), "int32"), Out: T.Tensor((32,), "int32")):
        with T.Kernel(STEPS, threads=32) as bx:
            tx, rank = T.get_thread_binding(), T.get_rank()
            if both_ways or rank == 0:
                T.st(inbox[bx, tx], bx + tx + 1, dst_pe=1 - rank)
                T.sync_threads()
                if tx == 0:
                    T.atomic_add(flag[0], 1, memory_order="release", dst_pe=1 - rank)
            if bx == 0 and (both_ways or rank == 1):
                T.wait_ge(flag[0], STEPS - lag)
                Out[tx] = inbox[0, tx] + inbox[1, tx] + inbox[2, tx] + inbox[3, tx]

    return tileweave.compile(kernel, out_idx=-1)


def seeds_with_a_race(run, kernel):
    def rank(world):
        inbox, flag = world.allocator.tensor((STEPS, 32), torch.int32), world.allocator.tensor(1, torch.int32)
        world.barrier()
        kernel(inbox, flag)

    def races(seed):
        try:
            with tileweave.simulation(seed=seed):
                run(rank, heap_bytes=1 << 20)
        except tileweave.SimulationError as error:
            assert "race on" in str(error)
            return True
        return False

    return sum(map(races, range(10)))


@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize("protocol", [stream_of_rows, count_of_blocks])
def test_a_threshold_that_lags_by_one_is_found_under_nine_seeds_of_ten(run, protocol, both_ways):
    assert seeds_with_a_race(run, protocol(0, both_ways)) == 0
    assert seeds_with_a_race(run, protocol(1, both_ways)) >= 9
