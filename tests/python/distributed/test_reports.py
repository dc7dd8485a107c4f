"""What the simulator finds between ranks."""

import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from rank_programs import pass_round_ring, ring_reference, wait_in_vain, wait_kernel
from tileweave import SimulationError
from tileweave.distributed import copy, wait_eq

pytestmark = pytest.mark.sim


def hand_over(scope="sys", sem="release", wait_scope="sys", semantics="acquire", barrier=True):
    @T.prim_func
    def kernel(inbox: T.Tensor((64,), "int32"), ready: T.Tensor((1,), "int32"), out: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            T.st(inbox[thread], 7, dst_pe=1 - T.get_rank())
            if barrier:
                T.sync_threads()
            if thread == 0:
                T.st(ready[0], 1, scope=scope, sem=sem, dst_pe=1 - T.get_rank())
            T.wait_eq(ready[0], 1, scope=wait_scope, semantics=semantics)
            out[thread] = inbox[thread]

    def rank(world):
        inbox, ready = world.allocator.tensor(64, torch.int32), world.allocator.tensor(1, torch.int32)
        return tileweave.compile(kernel, out_idx=2)(inbox, ready).unique().tolist()

    return rank


def test_a_release_and_an_acquire_of_system_scope_pass_data(run):
    assert run(hand_over()) == [[7], [7]]


@pytest.mark.parametrize("mistake", [{"sem": "relaxed"}, {"semantics": "volatile"}, {"barrier": False}])
def test_a_signal_that_can_overtake_its_data_is_a_race(run, mistake):
    with pytest.raises(SimulationError, match="race on `inbox@rank") as caught:
        run(hand_over(**mistake))
    for text in ("rank 0: ", "rank 1: ", "T.st(inbox[thread], 7", "out[thread] = inbox[thread]", "test_reports.py:"):
        assert text in str(caught.value)


@pytest.mark.parametrize("mistake", [{"scope": "gpu"}, {"wait_scope": "gpu"}])
def test_a_scope_that_ends_at_the_gpu_is_too_narrow(run, mistake):
    with pytest.raises(SimulationError, match=r'(?s)race on `ready@rank.*too narrow; ranks need scope="sys"'):
        run(hand_over(**mistake))


@pytest.mark.parametrize("has_barrier", [False, True])
def test_only_a_barrier_orders_the_kernels_of_two_ranks(run, has_barrier):
    @T.prim_func
    def send(inbox: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            T.st(inbox[0], 4, dst_pe=1 - T.get_rank())

    @T.prim_func
    def receive(inbox: T.Tensor((1,), "int32"), out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            out[0] = inbox[0]

    def rank(world):
        inbox = world.allocator.tensor(1, torch.int32)
        tileweave.compile(send)(inbox)
        if has_barrier:
            world.barrier()
        return tileweave.compile(receive, out_idx=1)(inbox).item()

    if has_barrier:
        assert run(rank) == [4, 4]
    else:
        with pytest.raises(SimulationError, match="no barrier orders the two ranks"):
            run(rank)


@pytest.mark.parametrize("joins", [False, True])
def test_a_copy_on_the_side_stream_races_unless_it_is_joined(run, joins):
    def rank(world):
        a, b, c = (world.allocator.tensor(100, torch.int32) for _ in range(3))
        a.fill_(3)
        with world.side_stream():
            copy(a, b)
        if joins:
            world.join()
        copy(b, c)
        return c.unique().tolist()

    if joins:
        assert run(rank, 1) == [[3]]
    else:
        with pytest.raises(SimulationError, match=r"(?s)the copy at .*test_reports.py:\d+.*on different streams"):
            run(rank, 1)


def test_a_deadlock_says_what_each_rank_waits_for(run):
    with pytest.raises(SimulationError, match="deadlock") as caught:
        run(wait_in_vain)
    for text in (
        "rank 1:",
        "T.wait_ge(ready[0], 5)",
        "`ready@rank1` at byte 0 stays 3",
        "rank 0 waits at a host barrier",
    ):
        assert text in str(caught.value)


def test_a_stream_that_waits_in_vain_is_a_deadlock(run):
    with pytest.raises(SimulationError, match=r"(?s)wait at .*test_reports.py:\d+.*stays 0, and it awaits 9"):
        run(lambda world: wait_eq(world.allocator.tensor(1, torch.int32), 9))


def test_a_peer_that_is_no_rank_is_caught_at_its_line(run):
    @T.prim_func
    def kernel(x: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            T.st(x[0], 1, dst_pe=T.get_rank() + 1)

    with pytest.raises(SimulationError, match=r"(?s)rank 1: .*test_reports.py:\d+.*is not a rank of this heap"):
        run(lambda world: tileweave.compile(kernel)(world.allocator.tensor(1, torch.int32)))


def test_a_wait_that_times_out_gives_the_rank_the_flag_and_both_values(run):
    def rank(world):
        ready = world.allocator.tensor(1, torch.int32).fill_(3)
        # The simulator's clock counts instructions, and its heaps have no timeout unless one is put in the table.
        table = world.allocator._bytes(0, -tileweave._core.RANK_TABLE_BYTES, 32).view(torch.int64)
        table[2] = 1000
        wait_kernel()(ready)

    with pytest.raises(SimulationError, match="(?s)timed out waiting for `ready`.*rank 0 .* awaited 5 and saw 3"):
        run(rank, 1)


@pytest.mark.parametrize("seed", range(4))
def test_flags_with_epochs_are_clean_under_any_schedule(run, seed):
    with tileweave.simulation(seed=seed):
        assert_close(run(lambda world: pass_round_ring(world, 25), 3), ring_reference(3, 25))


def test_a_rank_that_counts_while_it_waits_in_vain_is_stuck_and_its_output_is_kept(run, capsys):
    @T.prim_func
    def kernel(words: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            T.print(words[0], "before the wait")
            while T.atomic_load(words[0]) == 0:
                T.atomic_add(words[1], 1)

    with pytest.raises(SimulationError, match="(?s)deadlock.*at byte 0 stays 0"):
        run(lambda world: tileweave.compile(kernel)(world.allocator.tensor(2, torch.int32)))
    assert capsys.readouterr().out.count("before the wait") == 2


def test_a_report_depends_on_the_seed_alone(run):
    reports = set()
    for _ in range(5):
        with pytest.raises(SimulationError) as caught:
            run(hand_over(barrier=False))
        reports.add(str(caught.value))
    assert len(reports) == 1


@pytest.mark.parametrize("is_block_barrier", [False, True])
def test_two_kernels_of_a_rank_that_are_in_barriers_at_once_are_a_race(run, is_block_barrier):
    @T.prim_func
    def barrier(slots: T.Tensor((2,), "int32")):
        with T.Kernel(2 if is_block_barrier else 1, threads=1):
            T.barrier_blocks(slots) if is_block_barrier else T.barrier_all()

    def rank(world):
        kernel, first, second = tileweave.compile(barrier), *(world.allocator.tensor(2, torch.int32) for _ in range(2))
        with world.side_stream():
            kernel(first)
        kernel(second)

    with pytest.raises(SimulationError, match="race on `rank_table"):
        run(rank)
