"""Kernels that wait, signal and reach other ranks keep TMA and their producer warpgroup."""

import traceback

import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T

TILE = 64
LOADS, STORES = "cp.async.bulk.tensor.{}d.shared", "cp.async.bulk.tensor.{}d.global"


def numbers(shape, seed):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed)).half()


def tiles():
    shared = [T.alloc_shared((TILE, TILE), "float16") for _ in range(2)]
    return *shared, T.alloc_fragment((TILE, TILE), "float32")


def gathering_matmul(ranks, K, waits):
    """Block 0 sends this rank's rows to all, and each other block multiplies one rank's."""

    @T.prim_func
    def kernel(
        mine: T.Tensor((TILE, K), "float16"),
        A: T.Tensor((ranks * TILE, K), "float16"),
        arrived: T.Tensor((ranks,), "int32"),
        B: T.Tensor((K, TILE), "float16"),
        C: T.Tensor((ranks * TILE, TILE), "float32"),
    ):
        with T.Kernel(1 + ranks, threads=128) as block:
            a, b, c = tiles()
            rank, is_first = T.int32(T.get_rank()), T.get_thread_binding() == 0
            if block == 0:
                for peer in T.serial(ranks):
                    T.put_block(T.address_of(mine), T.address_of(A[rank * TILE, 0]), TILE * K, dst_pe=peer)
                    T.sync_threads()
                    if is_first:
                        T.st(arrived[rank], 1, scope="sys", sem="release", dst_pe=peer)
            else:
                if waits == "all threads":
                    T.wait_eq(arrived[block - 1], 1)
                if waits == "one thread" and is_first:
                    T.wait_eq(arrived[block - 1], 1)
                T.clear(c)
                for k in T.Pipelined(K // TILE, num_stages=3):
                    T.copy(B[k * TILE, 0], b)
                    if waits == "in every iteration" or (waits == "in the first iteration" and k == 0):
                        T.wait_eq(arrived[block - 1], 1)
                    T.copy(A[(block - 1) * TILE, k * TILE], a)
                    T.gemm(a, b, c)
                T.copy(c, C[(block - 1) * TILE, 0])

    return tileweave.compile(kernel, out_idx=-1)


def gather_and_multiply(run, kernel, ranks, K):
    def rank(world):
        gathered = world.allocator.tensor((ranks * TILE, K), torch.float16)
        arrived = world.allocator.tensor(ranks, torch.int32)
        mine, b = numbers((TILE, K), world.rank).to(world.device), numbers((K, TILE), 99).to(world.device)
        return kernel(mine, gathered, arrived, b).cpu()

    return run(rank, ranks)


@pytest.mark.parametrize("waits", ["all threads", "one thread", "in every iteration", "in the first iteration"])
def test_a_wait_holds_back_the_producer(run, waits):
    ranks, K = 3, 5 * TILE
    kernel = gathering_matmul(ranks, K, waits)
    expected = torch.cat([numbers((TILE, K), rank) for rank in range(ranks)]).float() @ numbers((K, TILE), 99).float()
    assert_close(gather_and_multiply(run, kernel, ranks, K), [expected] * ranks)
    assert kernel.get_kernel_source().count("tma_load_2d(") == 3  # The definition, and a call for each operand.
    assert "barrier with the producer" in str(kernel.explain())


@pytest.mark.sim
def test_a_missing_wait_is_a_race_with_the_producer(run):
    with pytest.raises(tileweave.SimulationError, match="race") as caught:
        gather_and_multiply(run, gathering_matmul(2, TILE, "nowhere"), 2, TILE)
    assert "tileweave::" not in "".join(traceback.format_exception(caught.value))


def test_what_a_signal_frees_has_been_read_by_the_producer(target, device):
    """Block 1 overwrites the trip count and the operand as soon as block 0 lets it."""

    @T.prim_func
    def kernel(
        iterations: T.Tensor((1,), "int32"),
        A: T.Tensor((TILE, 4 * TILE), "float16"),
        B: T.Tensor((TILE, TILE), "float16"),
        free: T.Tensor((1,), "int32"),
        C: T.Tensor((TILE, TILE), "float32"),
    ):
        with T.Kernel(2, threads=128) as block:
            a, b, c = tiles()
            if block == 0:
                count = iterations[0]
                T.copy(B, b)
                T.sync_threads()
                if T.get_thread_binding() == 0:
                    T.st(free[0], 1, sem="release")
                T.clear(c)
                for k in T.Pipelined(count, num_stages=2):
                    T.copy(A[0, k * TILE], a)
                    T.gemm(a, b, c)
                T.copy(c, C)
            else:
                T.wait_eq(free[0], 1)
                T.clear(B)
                if T.get_thread_binding() == 0:
                    iterations[0] = 4

    compiled = tileweave.compile(kernel, out_idx=-1)
    assert LOADS.format(2) in compiled.get_kernel_source()
    for count in (0, 3):
        a, b = numbers((TILE, 4 * TILE), 0), numbers((TILE, TILE), 1)
        iterations, free = torch.tensor([count], dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
        result = compiled(*(tensor.clone().to(device) for tensor in (iterations, a, b, free)))
        assert_close(result.cpu(), a.float().view(TILE, 4, TILE)[:, :count].sum(1) @ b.float())


@pytest.mark.parametrize("rows", [TILE, TILE + 9])
def test_tiles_come_from_one_peer_and_go_to_another_by_tma(run, rows):
    ranks, K = 3, 3 * TILE

    @T.prim_func
    def kernel(
        A: T.Tensor((rows, K), "float16"),
        B: T.Tensor((K, TILE), "float16"),
        inbox: T.Tensor((rows, TILE), "float32"),
        arrived: T.Tensor((2,), "int32"),
        C: T.Tensor((rows, TILE), "float32"),
    ):
        with T.Kernel(T.ceildiv(rows, TILE), threads=128) as block:
            a, b, c = tiles()
            following = (T.get_rank() + 1) % ranks
            T.clear(c)
            for k in T.Pipelined(K // TILE, num_stages=2):
                T.copy(A[block * TILE, k * TILE], a, src_pe=(following + 1) % ranks)
                T.copy(B[k * TILE, 0], b)
                T.gemm(a, b, c)
            T.copy(c, inbox[block * TILE, 0], dst_pe=following)
            if T.get_thread_binding() == 127:
                T.st(arrived[block], 1, scope="sys", sem="release", dst_pe=following)
                T.wait_eq(arrived[block], 1)
            for i, j in T.Parallel(TILE, TILE):
                C[block * TILE + i, j] = inbox[block * TILE + i, j]

    compiled = tileweave.compile(kernel, out_idx=-1)

    def rank(world):
        a = world.allocator.tensor((rows, K), torch.float16).copy_(numbers((rows, K), world.rank))
        inbox = world.allocator.tensor((rows, TILE), torch.float32)
        beyond = world.allocator.tensor(TILE * TILE, torch.int32)
        arrived = world.allocator.tensor(2, torch.int32)
        world.barrier()
        result = compiled(a, numbers((K, TILE), 99).to(world.device), inbox, arrived)
        world.barrier()
        assert not beyond.cpu().any()
        return result.cpu()

    products = [numbers((rows, K), rank).float() @ numbers((K, TILE), 99).float() for rank in range(ranks)]
    assert_close(run(rank, ranks), products[1:] + products[:1])
    assert LOADS.format(3) in compiled.get_kernel_source() and STORES.format(3) in compiled.get_kernel_source()


def test_tma_by_hand_reaches_peers_after_a_wait(run):
    @T.prim_func
    def kernel(
        mine: T.Tensor((TILE, TILE), "float16"),
        outbox: T.Tensor((TILE, TILE), "float16"),
        ready: T.Tensor((1,), "int32"),
        inbox: T.Tensor((TILE, TILE), "float16"),
    ):
        with T.Kernel(1, threads=128):
            tile, landed = T.alloc_shared((TILE, TILE), "float16"), T.alloc_barrier(128)
            rank = T.get_rank()
            T.copy(mine, outbox)
            if T.get_thread_binding() == 0:
                T.st(ready[0], 1, scope="sys", sem="release")
            T.wait_eq(ready[0], 1, peer=(rank + 1) % 3)
            T.tma_copy(outbox, tile, barrier=landed, src_pe=(rank + 1) % 3)
            T.mbarrier_arrive(landed)
            T.mbarrier_wait_parity(landed, 0)
            T.tma_copy(tile, inbox, dst_pe=(rank + 2) % 3)
            T.tma_store_wait()

    compiled = tileweave.compile(kernel)

    def rank(world):
        outbox, inbox = (world.allocator.tensor((TILE, TILE), torch.float16) for _ in range(2))
        ready = world.allocator.tensor(1, torch.int32)
        compiled(numbers((TILE, TILE), world.rank).to(world.device), outbox, ready, inbox)
        world.barrier()
        return inbox.cpu()

    assert_close(run(rank, 3), [numbers((TILE, TILE), (rank + 2) % 3) for rank in range(3)])


def test_waits_and_assertions_cost_no_registers():
    @T.prim_func
    def kernel(
        A: T.Tensor((4096, 4096), "float16"), ready: T.Tensor((1,), "int32"), C: T.Tensor((256, 192), "float16")
    ):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((256, 64), "float16"), T.alloc_shared((64, 192), "float16")
            c = T.alloc_fragment((256, 192), "float32")
            T.wait_eq(ready[0], 1)
            T.clear(c)
            for k in T.Pipelined(64, num_stages=3):
                T.copy(A[0, k * 64], a, src_pe=1 - T.get_rank())
                T.copy(A[k * 64, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)

    compiled = tileweave.compile(kernel, target="cuda -arch=sm_90a")
    assert "setmaxnreg" in compiled.get_kernel_source()
    assert " 0 bytes spill stores" in compiled._compiler_log and "serialized" not in compiled._compiler_log


def test_a_load_that_nobody_reads_does_not_overtake_the_store_before_it(target, device):
    @T.prim_func
    def kernel(
        A: T.Tensor((TILE, 3 * TILE), "float16"),
        Kept: T.Tensor((TILE, TILE), "float16"),
        C: T.Tensor((TILE, TILE), "float32"),
        iterations: T.int32,
    ):
        with T.Kernel(1, threads=128):
            a, unread, c = tiles()
            T.clear(c)
            for _ in T.serial(iterations):
                if iterations > 0:
                    T.fence_gpu()
                    T.copy(c, Kept)
                    T.copy(Kept, unread)
                for k in T.Pipelined(3, num_stages=2):
                    T.copy(A[0, k * TILE], a)
                    T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    a = numbers((TILE, 3 * TILE), 0)
    kept, c = tileweave.compile(kernel, out_idx=[1, 2])(a.to(device), 2)
    assert_close((kept.float().cpu(), c.cpu()), (a.float() @ a.float().T, 2 * a.float() @ a.float().T))
