"""Thread indices, warps, persistent blocks, extern code, printing and random numbers."""

import numpy as np
import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run


def test_warp_group_minus_one_is_the_whole_block():
    @T.prim_func
    def main(y: T.Tensor((256,), T.int32)):
        with T.Kernel(1, threads=256), T.ws(-1):
            y[T.get_thread_binding()] = 5

    assert_equal(run(main, ints(256)), [5] * 256)


def test_range_takes_a_run_time_bound_under_any_name():
    steps = range

    @T.prim_func
    def main(n: T.int32, y: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=1):
            for i in steps(n):
                y[i] = i + 1

    assert_equal(run(main, 3, ints(4)), [1, 2, 3, -7])


def test_thread_queries_in_a_block_of_two_axes():
    @T.prim_func
    def main(y: T.Tensor((2, 16, 16), T.int32)):
        with T.Kernel(1, 2, threads=(16, 16)):
            tx, ty, _ = T.get_thread_bindings()
            _, by = T.get_block_bindings()
            assert (T.get_thread_extent(1), T.get_block_extent(1)) == (16, 2)
            y[by, ty, tx] = T.get_lane_idx() + 100 * T.get_warp_idx() + 1000 * T.get_warp_group_idx()
            with T.ws(1):
                y[by, ty, tx] += 10000 * (1 + T.shuffle_elect(128))

    t = torch.arange(256).view(16, 16)
    expected = t % 32 + 100 * (t // 32) + 11000 * (t // 128) + 10000 * (t == 128)
    assert_equal(run(main, ints(2, 16, 16)), expected.expand(2, 16, 16))


def test_thread_bindings_as_loops_and_as_names():
    @T.prim_func
    def main(y: T.Tensor((2, 32), T.int32)):
        with T.Kernel(1, threads=32):
            ty = T.launch_thread("threadIdx.y", 2)
            for tx in T.thread_binding(0, 20, thread="threadIdx.x"):
                y[ty, tx] = ty * 100 + tx

    assert_equal(run(main, ints(2, 32)), [[ty * 100 + tx if tx < 20 else -7 for tx in range(32)] for ty in range(2)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.int32, torch.int8])
def test_shuffles_and_warp_reductions(dtype):
    @T.prim_func
    def main(x: T.Tensor((64,), dtype), y: T.Tensor((6, 64), dtype)):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            y[0, tx] = T.shfl_sync(x[tx], 3, width=8)
            y[1, tx] = T.shfl_xor(x[tx], 5)
            y[2, tx] = T.shfl_down(x[tx], 1)
            y[3, tx] = T.tvm_warp_shuffle_up(0xFFFFFFFF, x[tx], 2, 32, 32)
            y[4, tx] = T.warp_reduce_sum(x[tx])
            y[5, tx] = T.warp_reduce_min(x[tx])

    x, t = random(64, dtype=dtype), torch.arange(64)
    moved = [x[t // 8 * 8 + 3], x[t ^ 5], x[t + (t % 32 < 31)], x[t - 2 * (t % 32 >= 2)]]
    folded = [x.view(2, 32).sum(1).to(dtype)[t // 32], x.view(2, 32).amin(1)[t // 32]]
    assert_equal(run(main, x, torch.zeros(6, 64, dtype=dtype)), torch.stack(moved + folded))


def test_votes():
    @T.prim_func
    def main(y: T.Tensor((2, 3), T.int64)):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            votes = [T.any_sync(tx == 40), T.all_sync(tx < 40), T.ballot_sync(tx % 31 == 0)]
            T.sync_warp()
            if T.get_lane_idx() == 0:
                for column, vote in enumerate(votes):
                    y[T.get_warp_idx(), column] = vote

    assert_equal(run(main, ints(2, 3, dtype=torch.int64)), [[0, 1, 2**31 + 1], [1, 0, 2**30]])


@pytest.mark.parametrize(("threads", "axis"), [((16, 4), 0), ((96, 2), 0), ((4, 24), 1), ((5, 3), 0), ((8, 5), 0)])
def test_an_all_reduce_folds_along_one_thread_axis(threads, axis):
    shape = threads[::-1]

    @T.prim_func
    def main(x: T.Tensor(shape, T.float32), y: T.Tensor(shape, T.float32)):
        with T.Kernel(1, threads=threads):
            index = T.get_thread_bindings()
            total = T.alloc_local((1,), T.float32)
            with T.attr(T.comm_reducer(lambda a, b: a + b, [T.float32(0)]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), x[index[1], index[0]], True, total[0], index[axis]))
            y[index[1], index[0]] = total[0]

    x = random(*shape)
    assert_equal(run(main, x, floats(*shape)), x.sum(1 - axis, keepdim=True).expand(shape))


def test_named_barriers_order_two_groups_of_threads():
    @T.prim_func
    def main(y: T.Tensor((32,), T.int32)):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            mailbox = T.alloc_shared((32,), T.int32)
            if tx < 32:
                mailbox[tx] = tx * 3
                T.named_barrier_arrive(1, 64)
            else:
                T.sync_threads(1, 64)
                y[tx - 32] = mailbox[63 - tx]

    assert_equal(run(main, ints(32)), torch.arange(31, -1, -1) * 3)


def test_a_grid_barrier_shows_each_block_the_tiles_that_the_others_wrote():
    @T.prim_func
    def main(x: T.Tensor((2, 3, 64, 64), T.float16)):
        with T.Kernel(3, threads=128) as bx:
            tile, staged = T.alloc_fragment((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            for step in T.Pipelined(5, num_stages=2):
                T.copy(x[step % 2, (bx + 1) % 3, :, :], staged)
                for i, j in T.Parallel(64, 64):
                    tile[i, j] = staged[i, j] + 1
                T.copy(tile, staged)
                T.copy(staged, x[1 - step % 2, bx, :, :])
                T.sync_grid()

    x = random(2, 3, 64, 64, dtype=torch.float16)
    expected = x[0].roll(-5, 0) + 5
    assert_equal(run(main, x)[1], expected)


def test_a_grid_barrier_in_a_parallel_loop_waits_for_every_iteration():
    @T.prim_func
    def main(x: T.Tensor((3 * 200,), T.float32)):
        with T.Kernel(3, threads=64) as bx:
            for i in T.Parallel(200):
                place = bx * 200 + i
                mirrored = x[599 - place]
                T.sync_grid()
                x[place] += 2 * mirrored
                T.sync_grid()
                neighbour = x[(place + 200) % 600]
                T.sync_grid()
                x[place] = neighbour - mirrored

    x = random(600)
    expected = (x + 2 * x.flip(0)).roll(-200) - x.flip(0)
    assert_equal(run(main, x), expected)


def test_a_function_without_a_kernel_can_be_defined_but_not_compiled():
    @T.prim_func
    def main(x: T.Tensor((4,), T.float32)):
        x[0] = x[1]  # here

    with refused("must be inside `with T.Kernel"):
        tileweave.compile(main)


def test_a_grid_barrier_needs_the_whole_block():
    @T.prim_func
    def main():
        with T.Kernel(2, threads=64):
            if T.get_thread_binding() < 32:
                T.sync_grid()  # here

    with refused("T.sync_grid must be reached by all 64 threads"):
        tileweave.compile(main)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_dependent_kernel_waits_for_the_one_before(arch, target):
    @T.prim_func
    def main(x: T.Tensor((256,), T.float32), y: T.Tensor((256,), T.float32)):
        with T.Kernel(2) as bx:
            T.pdl_trigger()
            for i in T.Parallel(128):
                x[bx * 128 + i] = bx * 128 + i
        with T.Kernel(2) as bx:
            T.pdl_sync()
            for i in T.Parallel(128):
                y[bx * 128 + i] = x[255 - bx * 128 - i]

    target = f"{target} -arch={arch}"
    assert_equal(run(main, floats(256), floats(256), target=target), torch.arange(255, -1, -1))
    assert tileweave.compile(main, target=target).get_host_source().count("programmatic") == 2 * (arch == "sm_90")


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda: T.sync_threads(16, 32), "no barrier 16"),
        (lambda: T.sync_threads(1, 48), "cannot count 48"),
        (lambda: T.shfl_xor(1.0, 1, width=12), "power of two"),
        (lambda: T.any_sync(T.Broadcast(T.get_lane_idx(), 2)), "a vote takes one condition"),
        (lambda: T.ws(1).__enter__(), "has no warp group 1"),
        (lambda: T.Kernel(1).__enter__(), "cannot be nested"),
        (T.rng_rand, "need T.rng_init first"),
    ],
)
def test_bad_thread_operations_are_refused(write, complaint):
    with refused(complaint):

        @T.prim_func
        def main():
            with T.Kernel(1):
                write()  # here


@pytest.mark.parametrize(("rows", "columns"), [(3, 5), (4, 2), (1, 1)])
def test_a_persistent_loop_visits_each_tile_once_in_panels(rows, columns):
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(y: T.Tensor((m, n), T.int32)):
        with T.Kernel(4, threads=1) as worker:
            for i, j in T.Persistent([m, n], 4, worker, group_size=2):
                T.atomic_add(y[i, j], 10 + worker)

    g = min(2, columns)
    expected = [[10 + ((j // g * rows + i) * g + j % g) % 4 for j in range(columns)] for i in range(rows)]
    assert_equal(run(main, ints(rows, columns, value=0)), expected)


@pytest.mark.parametrize("column_major", [True, False])
def test_the_tile_scheduler_sweeps_panels(column_major):
    @T.prim_func
    def main(y: T.Tensor((3, 5), T.int32)):
        with T.Kernel(4, threads=1) as worker:
            scheduler = T.PersistentTileScheduler(3, 5, 4, swizzle_size=2, column_major=column_major)
            scheduler.init(worker)
            while scheduler.valid():
                y[scheduler.m_idx, scheduler.n_idx] = scheduler.current_iter * 4 + worker
                scheduler.next_tile()

    by_columns = [[0, 1, 6, 7, 12], [2, 3, 8, 9, 13], [4, 5, 10, 11, 14]]
    by_rows = [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9], [10, 11, 12, 13, 14]]
    assert_equal(run(main, ints(3, 5)), by_columns if column_major else by_rows)


def test_extern_code_is_called_and_skipped_beyond_an_edge():
    @T.prim_func
    def main(y: T.Tensor((2, 5), T.float32)):
        with T.Kernel(1, threads=8):
            T.import_source("template <int N> __device__ void put(float* p, float v) { *p = v * N; }")
            tx = T.get_thread_binding()
            larger = T.call_extern(T.float32, "fmaxf", T.float32(tx), 2.0)
            T.call_extern("handle", "put<3>", T.access_ptr(y[0, tx], "w"), larger)

    assert_equal(run(main, floats(2, 5)), [[6, 6, 6, 9, 12], [-7] * 5])


def test_an_extern_call_whose_result_is_unused_need_not_have_one():
    @T.prim_func
    def main(y: T.Tensor((2, 6), T.float16)):
        with T.Kernel(1, threads=4):
            T.import_source("template <class T> __device__ void put(T* p) { *(uint*)p = __pack_half2(T(1), T(2)); }")
            T.call_extern("put", T.access_ptr(y[0, 2 * T.get_thread_binding()], "w"), dtype=T.float16)

    assert_equal(run(main, floats(2, 6, dtype=torch.float16)), [[1, 2] * 3, [-7] * 6])


def test_a_source_that_several_kernels_import_is_defined_once():
    @T.prim_func
    def main(y: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            T.import_source("int one() { return 1; }")
            y[0] = T.call_extern(T.int32, "one")
        with T.Kernel(1, threads=1):
            T.import_source("int one() { return 1; }")
            T.import_source("int two() { return one() + one(); }")
            y[1] = T.call_extern(T.int32, "two")

    assert_equal(run(main, ints(2)), [1, 2])


def test_print_shows_values_and_tiles(capfd):
    @T.prim_func
    def main(x: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((2,), T.int32)
            T.copy(x, tile)
            T.print(tile, msg='100% "sure"')
            tx = T.get_thread_binding()
            if tx == 5:
                T.print(tx % 3)

    run(main, torch.tensor([11, 22], dtype=torch.int32))
    assert sorted(capfd.readouterr().out.splitlines()) == [
        'block (0, 0, 0) thread 0: 100% "sure" tile[0] = 11',
        'block (0, 0, 0) thread 0: 100% "sure" tile[1] = 22',
        "block (0, 0, 0) thread 5: tx % 3 = 2",
    ]


@pytest.mark.sim  # On a GPU, a trap ends the whole process's use of it.
def test_a_device_assertion_names_its_line():
    @T.prim_func
    def main(x: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=32):
            T.device_assert(x[0] > 0, "x must be positive")

    run(main, ints(1, value=1))
    with pytest.raises(tileweave.SimulationError, match=r"(?s)(?=.*x must be positive)(?=.*test_threads\.py:\d+)"):
        run(main, ints(1, value=0))


def draws(seed, offset):
    @T.prim_func
    def main(y: T.Tensor((64, 9), T.int64)):
        with T.Kernel(2, threads=32) as bx:
            T.rng_init(seed, off=offset)
            for k in T.serial(9):
                y[bx * 32 + T.get_thread_binding(), k] = T.rng_rand()

    return run(main, ints(64, 9, dtype=torch.int64))


def test_all_threads_that_hold_an_element_see_one_draw():
    @T.prim_func
    def main(x: T.Tensor((8, 64), T.float32), y: T.Tensor((8, 64), T.float32)):
        with T.Kernel(1, threads=128):
            tile, noise = T.alloc_fragment((8, 64), T.float32), T.alloc_fragment((8,), T.float32)
            T.copy(x, tile)
            T.rng_init(3)
            for i in T.Parallel(8):
                noise[i] = T.rng_rand_float()
            for i, j in T.Parallel(8, 64):
                y[i, j] = tile[i, j] + noise[i]

    y = run(main, torch.zeros(8, 64), floats(8, 64))
    assert_equal(y, y[:, :1].expand(8, 64))
    assert len(y.unique()) == 8


def test_random_words_are_philox_and_an_offset_skips_ahead():
    words = draws(0, 0)
    # The generator's published answer for a key and a counter of zero.
    assert words[0, :4].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert len(words.unique()) == words.numel()
    assert_equal(draws(0, 6)[:, :3], words[:, 6:])
    assert not np.intersect1d(draws(1, 0), words).size


@pytest.mark.parametrize("bit", [32, 64])
def test_random_floats_have_their_distributions(bit):
    @T.prim_func
    def main(y: T.Tensor((2, 4096), T.float64)):
        with T.Kernel(1, threads=128):
            T.rng_init(7)
            for i in T.Parallel(4096):
                y[0, i] = T.rng_rand_float(bit)
                y[1, i] = T.rng_rand_float(bit, dist="normal")

    uniform, normal = run(main, floats(2, 4096, dtype=torch.float64))
    assert 0 < uniform.min() < uniform.max() <= 1
    moments = torch.stack([uniform.mean(), uniform.var() * 12, normal.mean(), normal.var()])
    torch.testing.assert_close(moments, torch.tensor([0.5, 1, 0, 1]).double(), rtol=0, atol=0.07)
