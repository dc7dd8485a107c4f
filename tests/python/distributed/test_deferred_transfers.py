"""The simulator lets puts and gets last as long as NVSHMEM may."""

import pytest
import torch

import tileweave
import tileweave.language as T
from tileweave import SimulationError

pytestmark = pytest.mark.sim


def nothing():
    pass


def run_kernel(run, body, ranks=2, **options):
    """`body(mine, inbox, flag, peer)` is one block's. Gives each rank's `mine` and `inbox` afterwards."""

    @T.prim_func
    def kernel(mine: T.Tensor((64,), "int32"), inbox: T.Tensor((64,), "int32"), flag: T.Tensor((2,), "uint64")):
        with T.Kernel(1, threads=64):
            body(mine, inbox, flag, (T.get_pe() + 1) % T.get_pe_num())

    def rank(world):
        mine, inbox = (world.shmem_allocator.tensor(64, torch.int32) for _ in range(2))
        flag = world.shmem_allocator.tensor(2, torch.uint64)
        mine.fill_(world.rank + 1)
        world.barrier()
        tileweave.compile(kernel)(mine, inbox, flag)
        world.barrier()
        return *mine.unique().tolist(), *inbox.unique().tolist()

    return run(rank, ranks, **options)


def refilling(put, then):
    @T.macro
    def body(mine, inbox, flag, peer):
        put(T.address_of(inbox), T.address_of(mine), 256, peer)
        then()
        T.sync_threads()
        mine[T.get_thread_binding()] = 9

    return body


@pytest.mark.parametrize(
    ("put", "then", "nodes"),
    [
        (T.putmem_block, nothing, 2),
        (T.putmem_nbi_block, T.quiet, 2),
        (T.putmem_nbi_block, T.barrier_all_block, 2),
        (T.putmem_nbi_block, T.fence, 1),
    ],
)
def test_a_source_may_be_refilled_once_its_put_is_done_with_it(run, put, then, nodes):
    assert run_kernel(run, refilling(put, then), nodes=nodes) == [(9, 2), (9, 1)]


@pytest.mark.parametrize(("then", "nodes"), [(nothing, 1), (T.sync_all_block, 1), (T.fence, 2)])
def test_refilling_the_source_of_a_put_that_may_be_under_way_is_a_race(run, then, nodes):
    with pytest.raises(SimulationError, match="race on `mine@rank") as caught:
        run_kernel(run, refilling(T.putmem_nbi_block, then), nodes=nodes)
    for text in (
        "read of a put or get issued",
        "put(T.address_of(inbox)",
        "mine[T.get_thread_binding()] = 9",
        "T.quiet",
    ):
        assert text in str(caught.value)


@pytest.mark.parametrize("completes", [False, True])
def test_the_data_of_a_get_is_there_only_after_a_quiet_which_any_later_thread_may_call(run, completes):
    @T.macro
    def body(mine, inbox, flag, peer):
        T.getmem_nbi_block(T.address_of(inbox), T.address_of(mine), 256, peer)
        if completes and T.get_thread_binding() == 40:
            T.quiet()
        T.sync_threads()
        inbox[T.get_thread_binding()] += 10

    if completes:
        assert run_kernel(run, body) == [(1, 12), (2, 11)]
    else:
        with pytest.raises(SimulationError, match="(?s)race on `inbox@rank.*write of a put or get issued"):
            run_kernel(run, body)


@pytest.mark.parametrize("barrier", [T.sync_all_block, T.barrier_all_block])
def test_a_blocking_put_to_another_node_is_delivered_by_barrier_all_but_not_by_sync_all(run, barrier):
    @T.macro
    def body(mine, inbox, flag, peer):
        T.putmem_block(T.address_of(inbox), T.address_of(mine), 256, peer)
        barrier()
        mine[T.get_thread_binding()] = inbox[T.get_thread_binding()]

    assert run_kernel(run, body) == [(2, 2), (1, 1)]
    if barrier is T.barrier_all_block:
        assert run_kernel(run, body, nodes=2) == [(2, 2), (1, 1)]
    else:
        with pytest.raises(SimulationError, match="(?s)race on `inbox@rank.*may still be under way"):
            run_kernel(run, body, nodes=2)


@pytest.mark.parametrize("step", [0, 1])
def test_a_signal_follows_only_the_puts_to_its_own_rank(run, step):
    @T.macro
    def body(mine, inbox, flag, peer):
        if T.get_pe() == 0:
            T.putmem_nbi_block(T.address_of(inbox), T.address_of(mine), 256, 1)
            if T.get_thread_binding() == 33:
                T.signal_op(T.address_of(flag), 1, T.Amo.SIGNAL_SET, 1 + step)
        else:
            if T.get_pe() <= 1 + step:
                T.signal_wait_until(T.address_of(flag), T.CmpType.EQ, 1)
            if T.get_pe() == 1:
                mine[T.get_thread_binding()] = inbox[T.get_thread_binding()]
            elif T.get_thread_binding() < step:
                T.signal_op(T.address_of(flag), 1, T.Amo.SIGNAL_SET, 1)

    if step == 0:
        assert run_kernel(run, body, 3, nodes=3)[1] == (1, 1)
    else:
        with pytest.raises(SimulationError, match="(?s)race on `inbox@rank1.*only the puts to its own rank"):
            run_kernel(run, body, 3, nodes=3)


@pytest.mark.parametrize("between", [nothing, T.fence])
def test_two_puts_to_one_place_need_a_fence_between_them(run, between):
    @T.macro
    def body(mine, inbox, flag, peer):
        zeros = T.alloc_shared((64,), "int32")
        T.clear(zeros)
        T.putmem_block(T.address_of(inbox), T.address_of(mine), 256, peer)
        between()
        T.putmem_block(T.address_of(inbox), T.address_of(zeros), 256, peer)

    if between is T.fence:
        assert run_kernel(run, body, nodes=2) == [(1, 0), (2, 0)]
    else:
        with pytest.raises(SimulationError, match="race on `inbox@rank"):
            run_kernel(run, body, nodes=2)


def test_an_answer_to_a_signal_frees_the_source(run):
    @T.macro
    def body(mine, inbox, flag, peer):
        T.putmem_signal_nbi_block(T.address_of(inbox), T.address_of(mine), 256, T.address_of(flag[0]), 1, 9, peer)
        if T.get_thread_binding() == 0:
            T.signal_wait_until(T.address_of(flag[0]), T.CmpType.EQ, 1)
            T.signal_op(T.address_of(flag[1]), 1, T.Amo.SIGNAL_SET, peer)
        T.signal_wait_until(T.address_of(flag[1]), T.CmpType.EQ, 1)
        mine[T.get_thread_binding()] = 9

    assert run_kernel(run, body, nodes=2) == [(9, 2), (9, 1)]
