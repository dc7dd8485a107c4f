"""Clusters: their launch, their barriers, and each other's shared memory."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run


def pass_around(blocks=4, cluster=4, n=128, syncs=True):
    """Each block gives its row to the next rank."""

    @T.prim_func
    def kernel(x: T.Tensor((blocks, n), "float32"), y: T.Tensor((blocks, n), "float32")):
        with T.ClusterKernel(blocks, cluster_dims=cluster) as block:
            outbox, inbox = T.alloc_shared((n,), "float32"), T.alloc_shared((n,), "float32")
            T.copy(x[block, :], outbox)
            T.copy_cluster(outbox, inbox, dst_block=(T.block_rank_in_cluster() + 1) % cluster)
            if syncs:
                T.cluster_sync()
            T.copy(inbox, y[block, :])

    return kernel


def passed_around(x, cluster):
    return x.unflatten(0, (-1, cluster)).roll(1, dims=1).flatten(0, 1)


@pytest.mark.parametrize("panel", [0, 2])
@pytest.mark.parametrize("dims", [(2,), (1, 2), (2, 2, 2)])
def test_ranks_are_the_hardwares_even_when_blocks_are_reordered(dims, panel):
    size = (*dims, 1, 1)[:3]

    @T.prim_func
    def kernel(ranks: T.Tensor((2, 6, 4), "int32"), leaders: T.Tensor((2, 6, 4), "int32")):
        with T.Kernel(4, 6, 2, threads=32, cluster_dims=dims) as (x, y, z):
            own, heard = T.alloc_shared((1,), "int32"), T.alloc_shared((1,), "int32")
            T.use_swizzle(panel, enable=panel > 0)
            own[0] = (z * 6 + y) * 4 + x
            if T.block_rank_in_cluster() == 0:
                for peer in range(size[0] * size[1] * size[2]):
                    T.copy_cluster(own, heard, dst_block=peer)
            T.cluster_sync()
            ranks[z, y, x], leaders[z, y, x] = T.block_rank_in_cluster(), heard[0]

    ranks, leaders = ints(2, 6, 4), ints(2, 6, 4)
    run(kernel, ranks, leaders)
    z, y, x = torch.meshgrid(torch.arange(2), torch.arange(6), torch.arange(4), indexing="ij")
    dx, dy, dz = x % size[0], y % size[1], z % size[2]
    assert_equal(ranks, (dz * size[1] + dy) * size[0] + dx)
    assert_equal(leaders, ((z - dz) * 6 + y - dy) * 4 + x - dx)


@pytest.mark.parametrize(("cluster", "n"), [(1, 8), (2, 1000), (3, 7), (16, 6)])
def test_a_tile_reaches_another_block(cluster, n):
    x = random(2 * cluster, n)
    assert_equal(run(pass_around(2 * cluster, cluster, n), x, floats(2 * cluster, n)), passed_around(x, cluster))


def test_an_exported_library_launches_clusters(device, tmp_path):
    tileweave.compile(pass_around(), out_idx=-1).export_library(tmp_path / "ring.so")
    x = random(4, 128)
    assert_equal(tileweave.load(tmp_path / "ring.so")(x.to(device)).cpu(), passed_around(x, 4))


def test_kernels_that_differ_only_in_their_cluster_are_cached_apart():
    def prelude_rank(cluster):
        rank = '__device__ int blocks() { int n; asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(n)); return n; }'

        @T.prim_func
        def kernel(out: T.Tensor((1,), "int32")):
            with T.Kernel(4, threads=1, cluster_dims=cluster, prelude=rank):
                out[0] = T.call_extern("int32", "blocks")

        return kernel

    assert [run(prelude_rank(cluster), ints(1)).item() for cluster in (2, 4, 2)] == [2, 4, 2]


@pytest.mark.gpu
def test_a_cuda_graph_replays_clusters():
    kernel, x = tileweave.compile(pass_around(16, 16)), random(16, 128).cuda()
    y = torch.empty_like(x)
    kernel(x, y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(x, y)
    x += 1
    graph.replay()
    assert_equal(y, passed_around(x, 16))


@pytest.mark.parametrize(("columns", "in_bulk"), [(32, True), (12, False)])
def test_a_copy_with_a_barrier_is_one_arrival_however_it_travels(columns, in_bulk):
    @T.prim_func
    def kernel(x: T.Tensor((2, 8, 32), "float16"), y: T.Tensor((2, 8, columns), "float16")):
        with T.ClusterKernel(2, cluster_dims=2) as block:
            outbox, inbox = T.alloc_shared((8, 32), "float16"), T.alloc_shared((8, 32), "float16")
            landed = T.alloc_cluster_barrier(1)
            T.copy(x[block, :, :], outbox)
            T.copy_cluster(outbox[:, :columns], inbox[:, :columns], dst_block=1 - block, remote_barrier=landed)
            T.barrier_wait(landed, 0)
            T.copy(inbox[:, :columns], y[block, :, :])

    x = random(2, 8, 32, dtype=torch.float16)
    assert_equal(run(kernel, x, floats(2, 8, columns, dtype=torch.float16)), x.flip(0)[..., :columns])
    assert ("shared::cluster.shared::cta" in tileweave.compile(kernel).get_kernel_source()) == in_bulk


def test_an_arrival_on_a_peer_publishes_a_tile_that_wgmma_then_reads():
    @T.prim_func
    def kernel(x: T.Tensor((2, 64, 64), "float16"), y: T.Tensor((2, 64, 64), "float32")):
        with T.ClusterKernel(2, cluster_dims=2) as block:
            own, other = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            landed = T.alloc_cluster_barrier(128)
            T.copy(x[block, :, :], own)
            T.copy_cluster(own, other, dst_block=1 - block)
            T.mbarrier_arrive(landed, cta_id=1 - block)
            T.barrier_wait(landed, 0)
            T.gemm(own, other, acc, clear_accum=True)
            T.copy(acc, y[block, :, :])

    x = random(2, 64, 64, dtype=torch.float16)
    assert_equal(run(kernel, x, floats(2, 64, 64)), x.float() @ x.flip(0).float())


@pytest.mark.parametrize(("mask", "sources"), [(0b1111, [0, 0, 0, 0]), (0b1010, [0, 1, 2, 1]), (0b0100, [0, 1, 2, 3])])
def test_the_lowest_rank_in_the_mask_loads_for_the_others(mask, sources):
    @T.prim_func
    def kernel(x: T.Tensor((4, 5, 64), "float32"), y: T.Tensor((4, 5, 64), "float32")):
        with T.ClusterKernel(4, cluster_dims=4, threads=64) as block:
            row = T.alloc_shared((64,), "float32")
            for i in T.serial(5):
                T.copy_cluster(x[block, i, :], row, cluster_mask=mask)
                for j in T.Parallel(64):
                    y[block, i, j] = row[63 - j]

    x = random(4, 5, 64)
    assert_equal(run(kernel, x, floats(4, 5, 64)), x[sources].flip(2))


@pytest.mark.parametrize(("where", "has_producer"), [("around", True), ("inside", False)])
def test_cluster_barriers_hold_with_a_pipelined_loop(where, has_producer):
    @T.prim_func
    def kernel(
        a: T.Tensor((128, 384), "float16"), b: T.Tensor((384, 64), "float16"), c: T.Tensor((128, 64), "float32")
    ):
        with T.ClusterKernel(2, cluster_dims=2) as block:
            a_tile, b_tile = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            outbox, inbox = T.alloc_shared((64, 64), "float32"), T.alloc_shared((64, 64), "float32")
            acc = T.alloc_fragment((64, 64), "float32")
            T.cluster_sync()
            T.clear(acc)
            for k in T.Pipelined(6, num_stages=2):
                T.copy(a[T.block_rank_in_cluster() * 64, k * 64], a_tile)
                T.copy(b[k * 64, 0], b_tile)
                T.gemm(a_tile, b_tile, acc)
                if where == "inside":
                    T.cluster_arrive_relaxed()
                    T.cluster_wait()
            T.copy(acc, outbox)
            T.copy_cluster(outbox, inbox, dst_block=1 - block)
            T.cluster_arrive()
            T.cluster_wait()
            T.copy(inbox, c[(1 - block) * 64, 0])

    a, b = random(128, 384, dtype=torch.float16), random(384, 64, dtype=torch.float16)
    assert_equal(run(kernel, a, b, floats(128, 64)), a.float() @ b.float())
    assert ("__launch_bounds__(256" in tileweave.compile(kernel).get_kernel_source()) == has_producer


@pytest.mark.sim
def test_the_simulator_explains_a_missing_cluster_sync():
    with pytest.raises(tileweave.SimulationError, match=r"(?s)(race|uninitiali[sz]ed).*inbox"):
        run(pass_around(syncs=False), random(4, 128), floats(4, 128))


@pytest.mark.parametrize(
    ("dims", "words"),
    [
        ((1, 1, 1, 2), "1 to 3 extents, not 4"),
        ((), "1 to 3 extents, not 0"),
        ((2, 0), "must be positive"),
        (-2, "must be positive"),
        ((8, 4), "at most 16 blocks"),
        ((2**20, 2**20), "at most 16 blocks"),
        (3, "32 blocks along x, which clusters of 3 do not divide"),
        (2.5, "compile-time 32-bit integer"),
    ],
)
def test_a_bad_cluster_is_refused(dims, words):
    with refused(words):

        @T.prim_func
        def kernel():
            with T.ClusterKernel(32, 32, cluster_dims=dims):  # here
                pass


def test_a_run_time_grid_that_clusters_do_not_divide_fails_at_launch():
    @T.prim_func
    def kernel(out: T.Tensor((T.dynamic("n"),), "int32")):
        with T.Kernel(out.shape[0], threads=1, cluster_dims=2) as block:
            out[block] = T.block_rank_in_cluster()

    assert_equal(run(kernel, ints(4)), [0, 1, 0, 1])
    with pytest.raises(RuntimeError, match="no multiple of the cluster's"):
        run(kernel, ints(3))


def test_a_cluster_needs_sm_90():
    with refused("a cluster needs sm_90 or later, and the target is sm_80"):

        @T.prim_func
        def kernel():
            with T.ClusterKernel(2, cluster_dims=2):  # here
                T.cluster_sync()

        tileweave.compile(kernel, target="sim -arch=sm_80")


NEEDS_CLUSTER = "needs a kernel with a cluster"


@pytest.mark.parametrize(
    ("dims", "operation", "words"),
    [
        (None, lambda *_: T.block_rank_in_cluster(), NEEDS_CLUSTER),
        (None, lambda *_: T.cluster_sync(), NEEDS_CLUSTER),
        (None, lambda *_: T.alloc_cluster_barrier(1), NEEDS_CLUSTER),
        (None, lambda x, s, bar: T.mbarrier_arrive(bar, cta_id=0), NEEDS_CLUSTER),
        (None, lambda x, s, bar: T.tma_copy(x, s, barrier=bar, cluster_mask=3), NEEDS_CLUSTER),
        (None, lambda x, s, bar: T.copy_cluster(s, s, dst_block=0), NEEDS_CLUSTER),
        (2, lambda x, s, bar: T.copy_cluster(s, s, dst_block=2), "has no rank 2"),
        (2, lambda x, s, bar: T.copy_cluster(x, s, cluster_mask=4), "from 1 to 3, not 4"),
        (2, lambda x, s, bar: T.copy_cluster(x, s), "either dst_block or cluster_mask"),
        (2, lambda x, s, bar: T.copy_cluster(x, s, dst_block=1), "between shared tiles"),
        (2, lambda x, s, bar: T.copy_cluster(s, x, cluster_mask=3), "from global to shared"),
        (2, lambda x, s, bar: (T.mbarrier_arrive(bar, cta_id=0), T.thread_return()), "cannot return early"),
    ],
)
def test_a_bad_cluster_operation_is_refused(dims, operation, words):
    with refused(words):

        @T.prim_func
        def kernel(x: T.Tensor((64,), "float32")):
            with T.Kernel(2, cluster_dims=dims):
                operation(x, T.alloc_shared((64,), "float32"), T.alloc_barrier(1))  # here

        tileweave.compile(kernel)


def test_a_block_knows_its_cluster_s_place_in_the_grid():
    @T.prim_func
    def main(ids: T.Tensor((6, 4), "int32")):
        with T.ClusterKernel(6, 4, threads=1, cluster_dims=(2, 2)) as (x, y):
            assert (T.get_cluster_dims(), T.get_cluster_size(), T.get_cluster_extents()) == ([2, 2, 1], 4, [3, 2, 1])
            ids[x, y] = 10 * T.get_cluster_ids()[0] + T.get_cluster_id(1)

    assert_equal(run(main, ints(6, 4)), torch.arange(6)[:, None] // 2 * 10 + torch.arange(4) // 2)
