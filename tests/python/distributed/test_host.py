import ast
import gc
import os
import threading
from pathlib import Path

import pytest
import torch

import tileweave
import tileweave.language as T
from rank_programs import wait_kernel
from tileweave.compat._tilescale import _pynvshmem as pynvshmem
from tileweave.distributed import RankError, copy, get_allocator, set_signal, tensor, wait_eq
from tileweave.distributed._engines import gpu_index
from tileweave.utils.device import get_num_sms


def mark_next_rank():
    @T.prim_func
    def mark(mark: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            T.st(mark[0], T.get_rank() + 10, dst_pe=(T.get_rank() + 1) % T.get_num_ranks())

    return tileweave.compile(mark)


def block_barrier(blocks):
    @T.prim_func
    def barrier(bar: T.Tensor((2,), "int32")):
        with T.Kernel(blocks, threads=1024):
            T.barrier_blocks(bar)

    return barrier


def test_blocks_that_wait_for_each_other_must_fit_the_ranks_multiprocessors(run):
    def rank(world):
        bar, room = world.allocator.tensor(2, torch.int32), 2 * get_num_sms()
        with pytest.raises(RuntimeError, match=f"{room + 1} blocks that wait for each other cannot be resident"):
            tileweave.compile(block_barrier(room + 1))(bar)
        tileweave.compile(block_barrier(get_num_sms()))(bar)

    run(rank)


def test_an_output_that_ranks_add_to_comes_from_the_heap_as_zeros_even_if_its_memory_was_used(run):
    @T.prim_func
    def count(total: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            T.atomic_add(total[T.get_thread_binding()], 1, dst_pe=0)

    def rank(world):
        used = world.allocator.tensor(4, torch.int32).fill_(77)
        world.allocator.free(used)
        total = tileweave.compile(count, out_idx=0)()
        world.barrier()
        return total.data_ptr() == used.data_ptr(), total.tolist()

    assert run(rank) == [(True, [2] * 4), (True, [0] * 4)]


def test_garbage_collection_calls_on_no_other_rank(run):
    def rank(world):
        allocator = get_allocator(1024)
        kept = [
            allocator,
            allocator.tensor(4, torch.int32, return_peers=True),
            pynvshmem.nvshmem_create_tensor(4, torch.int32),
        ]
        if world.rank == 0:
            del allocator, kept
            gc.collect()
        world.barrier()
        return world.rank

    assert run(rank) == [0, 1]


def test_user_errors_do_not_rest_on_assert():
    package = Path(tileweave.__file__).parent
    files = [*package.glob("distributed/*.py"), *package.glob("compat/_tilescale/*.py")]
    assert not [path for path in files if any(isinstance(n, ast.Assert) for n in ast.walk(ast.parse(path.read_text())))]


def test_devices_resolve_to_the_gpu_that_they_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    assert [gpu_index(device) for device in ("cuda", torch.device("cuda"), "cuda:3", 0, 1)] == [2, 2, 3, 0, 1]
    for device in ("cuda:4", 4, -1):
        with pytest.raises(ValueError, match=f"there is no GPU {device}: this machine has 4"):
            gpu_index(device)


def test_a_heap_starts_as_zeros_and_reuses_what_is_freed(run):
    def rank(world):
        first = world.allocator.tensor((torch.tensor(3), 200), torch.float32)
        assert first.shape == (3, 200) and not first.cpu().any()
        with pytest.raises(MemoryError, match="cannot give 2000 bytes: 1536 of its 4096 are free"):
            world.allocator.tensor(2000, torch.int8)
        with pytest.raises(MemoryError):
            world.allocator.tensor((2**40, 2**40), torch.int8)
        world.allocator.free(first)
        assert world.allocator.tensor([4096], torch.int8).data_ptr() == first.data_ptr()

    run(rank, heap_bytes=4096)


@pytest.mark.parametrize(
    "dtype", [getattr(torch, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)
def test_peer_tensors_are_the_other_ranks_own(run, dtype):
    def rank(world):
        peers = tensor((2, 3), dtype, allocator=world.allocator, return_peers=True)
        peers[1 - world.rank].copy_(torch.full((2, 3), world.rank + 1).to(dtype))
        world.barrier()
        return peers[world.rank].cpu().tolist()

    assert run(rank) == [[[2] * 3] * 2, [[1] * 3] * 2]


@pytest.mark.sim
def test_offsets_beyond_32_bits_reach_the_right_place(run):
    def rank(world):
        world.allocator.tensor(5 << 30, torch.int8)
        mark = world.allocator.tensor(1, torch.int32)
        mark_next_rank()(mark)
        tileweave.compile(block_barrier(2))(world.allocator.tensor(2, torch.int32))
        return mark.item()

    assert run(rank, heap_bytes=6 << 30) == [11, 10]


def test_ranks_that_allocate_differently_are_told(run):
    with pytest.raises(RankError, match="rank 0 and rank 1 have allocated differently, and use 256 and 512 bytes"):
        run(lambda world: world.allocator.tensor(200 + world.rank * 100, torch.int8))
    with pytest.raises(RankError, match=r"heaps of different sizes: \[1000, 1001\]"):
        run(lambda world: get_allocator(1000 + world.rank))


def test_each_rank_binds_a_shared_kernel_to_its_own_heap(run):
    kernel = mark_next_rank()

    def rank(world):
        with get_allocator(1024) as other:
            mark = other.tensor(1, torch.int32)
            with pytest.raises(RuntimeError, match="`mark` is accessed on other ranks, so it must be"):
                kernel(mark)
            kernel.initialize(other)
            kernel(mark)
        with pytest.raises(RuntimeError, match="has been closed"):
            kernel(mark)
        return mark.item()

    assert run(rank, 3) == [12, 10, 11]


def test_a_heap_needs_no_group_and_lives_as_long_as_what_uses_it(device):
    kernel = mark_next_rank()
    with pytest.raises(RuntimeError, match=r"call kernel.initialize\(allocator\) first"):
        kernel(torch.zeros(1, dtype=torch.int32, device=device))
    allocator = get_allocator(1024)
    assert (allocator.size, allocator.table_size, allocator.initialized()) == (1024, 3, True)
    mark = tensor(1, torch.int32, allocator=allocator)
    assert allocator.ptr == mark.data_ptr() + 256
    kernel.initialize(allocator)
    del allocator
    gc.collect()
    kernel(mark)
    del kernel
    gc.collect()
    assert mark.item() == 10


def test_a_kernel_waits_for_what_a_side_stream_fetches(run):
    @T.prim_func
    def kernel(shards: T.Tensor((4, 256), "int32"), ready: T.Tensor((4,), "int32"), total: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=128):
            part, sums = T.alloc_fragment((256,), "int32"), T.alloc_fragment((256,), "int32")
            T.clear(sums)
            for p in T.serial(4):
                if T.get_thread_binding() == 0:
                    T.wait_eq(ready[p], 1)
                T.copy(shards[p, :], part)
                for i in T.Parallel(256):
                    sums[i] += part[i]
            T.copy(sums, total)

    def rank(world):
        peers = world.allocator.tensor((4, 256), torch.int32, return_peers=True)
        shards, ready = peers[world.rank], world.allocator.tensor(4, torch.int32)
        shards[world.rank] = 10**world.rank
        add = tileweave.compile(kernel, out_idx=2)
        world.barrier()
        with world.side_stream():
            for p in range(4):
                if p != world.rank:
                    copy(peers[p][p], shards[p])
                set_signal(ready[p], 1)
        return add(shards, ready).cpu().unique().tolist()

    assert run(rank, 4) == [[1111]] * 4


@pytest.mark.parametrize(("dtype", "value"), [(torch.int32, -2), (torch.uint64, 2**63 + 1)])
def test_a_stream_waits_for_another_ranks_signal(run, dtype, value):
    def rank(world):
        flags = world.allocator.tensor(1, dtype, return_peers=True)
        inboxes = world.allocator.tensor(64, torch.int32, return_peers=True)
        message = torch.full((64,), world.rank + 5, dtype=torch.int32).to(world.device)
        received = torch.empty_like(message)
        world.barrier()
        copy(message, inboxes[1 - world.rank])
        set_signal(flags[1 - world.rank], value)
        with world.side_stream():
            wait_eq(flags[world.rank], value)
            copy(inboxes[world.rank], received)
        world.synchronize()
        return received.cpu().unique().tolist()

    assert run(rank) == [[6], [5]]


def test_stream_operations_check_their_tensors(run):
    def rank(world):
        flag = world.allocator.tensor(4, torch.int32)
        with pytest.raises(TypeError, match="not torch.float32"):
            set_signal(flag.view(torch.float32), 1)
        with pytest.raises(ValueError, match="does not fit a flag of 32 bits"):
            wait_eq(flag, 2**32)
        with pytest.raises(ValueError, match="cannot use a tensor on"):
            set_signal(flag.to("cpu" if flag.is_cuda else "meta"), 1)
        with pytest.raises(ValueError, match=r"cannot copy torch.int32 \(4,\) to torch.int32 \(2,\)"):
            copy(flag, flag[:2])

    run(rank, 1)


def test_a_rank_that_raises_ends_one_whose_kernel_waits_for_it(run):
    kernel = wait_kernel()

    def rank(world):
        ready = world.allocator.tensor(1, torch.int32)
        if world.rank == 1:
            raise KeyError("lost")
        kernel(ready)
        world.barrier()

    with pytest.raises(RankError, match="rank 1 failed: KeyError: 'lost'") as caught:
        run(rank, 3)
    assert isinstance(caught.value.__cause__, KeyError)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rank ")]


def test_every_way_of_compiling_takes_the_ranks_target():
    def make(value):
        @T.prim_func
        def main(out: T.Tensor((1,), "int32")):
            with T.Kernel(1, threads=1):
                out[0] = value

        return main

    factory = tileweave.jit(make)
    tuned = tileweave.autotune(configs=[{"value": 1}], warmup=1, rep=1)(tileweave.jit(make))
    tuner = tileweave.autotuner.AutoTuner(make, [{"value": 1}])

    @tileweave.jit
    def eager(out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            out[0] = 1

    def targets(world):
        kernels = factory(1), eager.compile(), tuned(), tuner.run().kernel, *tileweave.par_compile([make(1)])
        return [kernel.target.arch for kernel in kernels]

    for arch in ("sm_80", "sm_90"):
        assert tileweave.distributed.run(targets, 1, f"sim -arch={arch}", 4096) == [[arch] * 5]


def test_a_rank_that_skips_a_barrier_is_named(run):
    with pytest.raises(RankError, match="rank 0 is at a barrier, while rank 1 is at its end"):
        run(lambda world: world.rank == 1 or world.barrier())


def test_a_rank_that_never_arrives_is_named(run):
    released, started = threading.Event(), threading.Event()

    def rank(world):
        if world.rank == 1:
            return released.wait()
        started.set()
        world.barrier()

    try:
        for timeout in (1, 10, 100):  # On a loaded machine the ranks may not even start within the first.
            with pytest.raises(RankError, match=f"timed out after {timeout}(.0)? s of waiting for rank") as caught:
                run(rank, timeout=timeout)
            if started.is_set():
                break
        assert "waiting for rank 1" in str(caught.value)
    finally:
        released.set()
        for thread in threading.enumerate():
            if thread.name.startswith("rank "):
                thread.join()


@pytest.mark.sim
def test_nothing_is_left_open(run):
    def heaps():
        gc.collect()
        with open("/proc/self/maps") as maps:
            return maps.read().count("tileweave-heap"), len(os.listdir("/proc/self/fd"))

    before = heaps()
    run(lambda world: mark_next_rank()(world.allocator.tensor(1, torch.int32)))
    with pytest.raises(RankError):
        run(lambda world: 1 / world.rank)
    assert heaps() == before


@pytest.mark.gpu
def test_a_heaps_gpu_memory_goes_with_its_last_tensor(run):
    (kept,) = run(lambda world: world.allocator.tensor(4, torch.int32).fill_(3), 1)
    address = kept.data_ptr()
    gc.collect()
    assert kept.tolist() == [3] * 4
    del kept
    gc.collect()
    with pytest.raises(ValueError, match="are not memory of"):
        tileweave._core.check_address(0, address, 16)


@pytest.mark.gpu
def test_partitions_have_their_share_of_the_multiprocessors(run):
    counts = run(lambda world: get_num_sms(), 4)
    assert len(set(counts)) == 1 and get_num_sms() // 8 <= counts[0] <= get_num_sms() // 4


@pytest.mark.gpu
def test_a_stream_that_waits_in_vain_times_out(run):
    with pytest.raises(RankError, match="timed out after 1 s: a stream awaits 9"):
        run(lambda world: wait_eq(world.allocator.tensor(1, torch.int32), 9), 1, timeout=1)


@pytest.mark.gpu
def test_devices_are_resolved_and_checked():
    assert {get_allocator(256, device).device for device in ("cuda", "cuda:0", 0, torch.device("cuda"))} == {0}
    with pytest.raises(ValueError, match="there is no GPU cuda:99"):
        get_allocator(256, "cuda:99")
