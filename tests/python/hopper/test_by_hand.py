"""Kernels whose authors place the barriers, the copies and the waits."""

import re

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run

HALF = torch.float16


def ring_gemm(loads="tma", arrivals=128, pending=0, registers=(40, 232), steps=5):
    """One warp group fills a ring of two slots, and two others multiply."""

    @T.prim_func
    def kernel(
        a: T.Tensor((128, steps * 32), "float16"),
        b: T.Tensor((steps * 32, 64), "float16"),
        c: T.Tensor((128, 64), "float32"),
    ):
        with T.Kernel(1, threads=384):
            a_ring, b_ring = T.alloc_shared((2, 128, 32), "float16"), T.alloc_shared((2, 32, 64), "float16")
            acc = T.alloc_fragment((128, 64), "float32")
            full, empty = T.alloc_barrier([arrivals] * 2), T.alloc_barrier([256] * 2)
            with T.ws(0):
                T.dec_max_nreg(registers[0])
                for k in T.serial(steps):
                    T.barrier_wait(empty[k % 2], (k // 2) ^ 1)
                    for tile, slot in [(a[0, k * 32], a_ring[k % 2, :, :]), (b[k * 32, 0], b_ring[k % 2, :, :])]:
                        if loads == "tma":
                            T.tma_copy(tile, slot, barrier=full[k % 2])
                        elif loads == "cp.async":
                            T.async_copy(tile, slot)
                        else:
                            T.copy(tile, slot)
                    if loads == "cp.async":
                        T.cp_async_barrier_noinc(full[k % 2])
                    else:
                        T.barrier_arrive(full[k % 2])
            with T.ws(1, 2):
                T.inc_max_nreg(registers[1])
                T.clear(acc)
                for k in T.serial(steps):
                    T.barrier_wait(full[k % 2], k // 2)
                    T.wgmma_gemm(a_ring[k % 2, :, :], b_ring[k % 2, :, :], acc)
                    T.wait_wgmma(pending)
                    T.barrier_arrive(empty[k % 2])
                T.wait_wgmma(0)
                T.warpgroup_fence_operand(acc)
                T.copy(acc, c)

    return kernel


def check_gemm(kernel, m=128, k=160, **options):
    a, b = random(m, k, dtype=HALF), random(k, 64, dtype=HALF, seed=1)
    assert_equal(run(kernel, a, b, floats(m, 64), **options), a.float() @ b.float())


@pytest.mark.parametrize("loads", ["tma", "cp.async", "plain"])
def test_roles_pass_tiles_through_a_ring(loads):
    check_gemm(ring_gemm(loads))


def test_roles_keep_their_registers_their_overlap_and_the_fast_epilogue():
    kernel = tileweave.compile(ring_gemm(), target="cuda -arch=sm_90")
    source = kernel.get_kernel_source()
    assert all(text in source for text in ("(384, 1)", "lower_registers<40>", "raise_registers<232>", "tma_store_2d"))
    assert not re.search(r"C75\d\d", kernel._compiler_log)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"arrivals": 129}, r"(?s)deadlock.*full"),
        ({"arrivals": 64}, "full|_ring"),
        ({"pending": 1}, r"(?s)race.*_ring"),
    ],
)
def test_the_simulator_explains_a_mistake_in_the_protocol(mistake, words):
    with pytest.raises(tileweave.SimulationError, match=words):
        check_gemm(ring_gemm(**mistake))


def test_registers_that_the_block_does_not_have_are_refused_and_not_waited_for():
    with pytest.raises(tileweave.CompileError, match=r"ask for \(40, 240, 240\) registers a thread, and have only 504"):
        tileweave.compile(ring_gemm(registers=(40, 240)))


def pipelined_gemm(hint=lambda: None, wg_wait=0):
    @T.prim_func
    def kernel(
        a: T.Tensor((128, 160), "float16"), b: T.Tensor((160, 64), "float16"), c: T.Tensor((128, 64), "float32")
    ):
        with T.Kernel(1, threads=256):
            a_tile, b_tile = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((128, 64), "float32")
            T.annotate_min_blocks_per_sm(1)
            hint()
            T.clear(acc)
            for k in T.Pipelined(5, num_stages=3):
                T.copy(a[0, k * 32], a_tile)
                T.copy(b[k * 32, 0], b_tile)
                T.gemm(a_tile, b_tile, acc, wg_wait=wg_wait)
                T.wait_wgmma(0)
            T.copy(acc, c)

    return kernel


def test_a_pipelined_loop_keeps_its_producer_when_its_author_waits_for_the_gemm():
    check_gemm(pipelined_gemm(wg_wait=-1))
    assert "__launch_bounds__(384" in tileweave.compile(pipelined_gemm(wg_wait=-1)).get_kernel_source()


@pytest.mark.parametrize(
    ("hint", "counts"),
    [
        (lambda: T.annotate_producer_reg_dealloc(56), ["56", "224"]),
        (lambda: T.annotate_consumer_reg_alloc(200), ["24", "200"]),
        (lambda: T.no_set_max_nreg(), []),
    ],
)
def test_an_added_producer_follows_the_authors_register_hints(hint, counts):
    source = tileweave.compile(pipelined_gemm(hint)).get_kernel_source()
    assert re.findall(r"_registers<(\d+)>", source) == counts


@pytest.mark.parametrize("second", [64, 16])  # The smaller product is not wgmma's, and so is no group.
def test_a_wait_ends_the_older_gemms_only(second):
    @T.prim_func
    def kernel(
        x: T.Tensor((64, 64), "float16"), y: T.Tensor((64, 64), "float32"), z: T.Tensor((second, 64), "float32")
    ):
        with T.Kernel(1):
            tile = T.alloc_shared((64, 64), "float16")
            older, newer = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((second, 64), "float32")
            T.copy(x, tile)
            T.gemm_v1(tile, tile, older, clear_accum=True, wg_wait=-1)
            T.gemm_v1(tile[:second, :], tile, newer, transpose_B=True, clear_accum=True, wg_wait=1)
            T.copy(older, y)
            T.wait_wgmma(0)
            T.clear(tile)
            T.copy(newer, z)

    x, y, z = random(64, 64, dtype=HALF), floats(64, 64), floats(second, 64)
    run(kernel, x, y, z)
    assert_equal(y, x.float() @ x.float())
    assert_equal(z, x[:second].float() @ x.float().T)
    assert ("wgmma_wait<1>" in tileweave.compile(kernel).get_kernel_source()) == (second == 64)


def tma_round_trip():
    @T.prim_func
    def kernel(x: T.Tensor((50, 40), "float32"), y: T.Tensor((50, 40), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 64), "float32")
            landed = T.alloc_barrier(128)
            for i in T.serial(4):
                T.tma_store_wait(0)
                T.tma_copy(x[i * 16, 0], tile, barrier=landed)
                T.barrier_arrive(landed)
                T.barrier_wait(landed, i)
                for row, column in T.Parallel(16, 64):
                    tile[row, column] += 1
                T.tma_copy(tile, y[i * 16, 0])

    return kernel


def test_one_role_can_reuse_a_tile_for_loads_and_stores_that_the_edges_cut():
    x = random(50, 40)
    assert_equal(run(tma_round_trip(), x, floats(50, 40)), x + 1)


def test_a_misaligned_tensor_is_refused_at_launch(device):
    x = torch.zeros(2001, device=device)[1:].view(50, 40)
    with pytest.raises(RuntimeError, match="less aligned"):
        tileweave.compile(tma_round_trip())(x, torch.empty_like(x))


def test_each_leader_starts_a_copy_of_its_own():
    @T.prim_func
    def kernel(x: T.Tensor((4, 32), "float32"), y: T.Tensor((4, 32), "float32")):
        with T.Kernel(1):
            rows = T.alloc_shared((4, 32), "float32")
            T.create_list_of_mbarrier(1, 128)
            warp = T.get_warp_idx()
            T.tma_copy(x[3 - warp, :], rows[warp, :], barrier=T.get_mbarrier(1), leader_scope_threads=32)
            T.mbarrier_arrive(1)
            T.mbarrier_wait_parity(1, 0)
            T.copy(rows, y)

    x = random(4, 32)
    assert_equal(run(kernel, x, floats(4, 32)), x.flip(0))


@pytest.mark.parametrize(("rows", "by_tma"), [(64, True), (16, False)])
def test_an_ordinary_copy_stores_part_of_a_shared_buffer_with_tma_unless_it_is_small(rows, by_tma):
    @T.prim_func
    def kernel(x: T.Tensor((2, rows, 64), "float16"), y: T.Tensor((rows // 2, 64), "float16")):
        with T.Kernel(1):
            ring = T.alloc_shared((2, rows, 64), "float16")
            T.copy(x, ring)
            T.copy(ring[1, rows // 2 :, :], y)

    x = random(2, rows, 64, dtype=HALF)
    assert_equal(run(kernel, x, floats(rows // 2, 64, dtype=HALF)), x[1, rows // 2 :])
    assert ("tma_store_2d" in tileweave.compile(kernel).get_kernel_source()) == by_tma


@pytest.mark.parametrize("arch", ["", " -arch=sm_80"])
def test_groups_of_cp_async_are_waited_for_in_order(target, arch):
    if arch and target == "cuda":
        pytest.skip("only the simulator can be another architecture")

    @T.prim_func
    def kernel(x: T.Tensor((2, 256), "float32"), y: T.Tensor((2, 256), "float32")):
        with T.Kernel(1, threads=64):
            first, second = T.alloc_shared((256,), "float32"), T.alloc_shared((256,), "float32")
            done = T.alloc_barrier(64)
            tx = T.get_thread_binding()
            T.async_copy(x[0, :], first)
            T.ptx_cp_async(T.access_ptr(second[tx * 4], "w"), T.access_ptr(x[1, tx * 4], "r"), 4, tx < 50)
            T.ptx_commit_group()
            T.ptx_wait_group(1)
            for i in T.Parallel(256):
                y[0, i] = first[255 - i]
            T.cp_async_barrier_noinc(done)
            T.barrier_wait(done, 0)
            T.fence_proxy_async()
            for i in T.Parallel(256):
                y[1, i] = second[255 - i]

    x = random(2, 256)
    y = run(kernel, x, floats(2, 256), target=target + arch)
    x[1, 200:] = 0
    assert_equal(y, x.flip(1))


def test_the_compilers_barriers_avoid_the_authors_ids():
    @T.prim_func
    def kernel(out: T.Tensor((2, 128), "int32")):
        with T.Kernel(1, threads=256):
            rows, last = T.alloc_shared((2, 128), "int32"), T.alloc_shared((128,), "int32")
            tx = T.get_thread_binding()
            if tx < 128:
                T.fill(rows[0, :], 1)
                T.named_barrier_arrive(15, 256)
                T.sync_threads(0, 128)
                for i in T.Parallel(128):
                    last[i] = rows[0, 127 - i] + i
            else:
                T.sync_threads(15, 256)
                for i in T.Parallel(128):
                    rows[1, i] = rows[0, i] + i
                for i in T.Parallel(128):
                    out[1, i] = rows[1, 127 - i]
            for i in T.Parallel(128):
                out[0, i] = last[127 - i]

    assert_equal(run(kernel, ints(2, 128)), torch.arange(128, 0, -1).expand(2, 128))


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        (lambda x, s, bar: T.alloc_barrier([1, 0]), "1 to 1048575 arrivals, not 0"),
        (lambda x, s, bar: T.alloc_barrier([]), "at least one"),
        (lambda x, s, bar: T.barrier_arrive(s), "is not a barrier"),
        (lambda x, s, bar: T.barrier_arrive(0), "is not a barrier"),
        (lambda x, s, bar: T.barrier_wait(T.alloc_shared((1,), "uint64"), 0), "is not a barrier"),
        (lambda x, s, bar: T.barrier_arrive(bar[1]), "outside|out of"),
        (lambda x, s, bar: T.mbarrier_arrive_expect_tx(bar, 2**20), "0 to 1048575 bytes"),
        (lambda x, s, bar: T.tma_copy(x[0, 0], s), "needs a barrier"),
        (lambda x, s, bar: T.tma_copy(x[0, 0], s[0:0, :], barrier=bar), "has no elements"),
        (lambda x, s, bar: T.tma_copy(s[:, 0:0], x[0, 0]), "has no elements"),
        (lambda x, s, bar: T.tma_copy(s, x[0, 0], barrier=bar), "takes no barrier"),
        (lambda x, s, bar: T.tma_copy(s, s, barrier=bar), "from global to shared"),
        (lambda x, s, bar: T.tma_copy(x[0, 0], s, barrier=bar, leader_scope_threads=48), "multiple of 32"),
        (lambda x, s, bar: T.tma_copy(x[0, 3], s, barrier=bar), "first column, `3`, is not known to be at a multiple"),
        (lambda x, s, bar: T.tma_copy(x[0, 0], s[:, :4], barrier=bar), "no multiple of 16 bytes"),
        (lambda x, s, bar: T.tma_copy(x[0, 0], s[:, :8], barrier=bar), "must start at multiples of 128 bytes"),
        (lambda x, s, bar: T.tma_copy(x[:32, 0], s[0, :], barrier=bar), "along the last axis of `x`"),
        (lambda x, s, bar: T.tma_copy(x[0, 0], T.alloc_shared((8, 8), "float32"), barrier=bar), "cannot convert"),
        (lambda x, s, bar: T.async_copy(s, x[0, 0]), "from global to shared"),
        (lambda x, s, bar: T.ptx_cp_async(T.access_ptr(s), T.access_ptr(x), 3), "4, 8 or 16 bytes"),
        (lambda x, s, bar: T.ptx_wait_group(-1), "not -1"),
        (lambda x, s, bar: T.wait_wgmma(8), "0 to 7 groups"),
        (lambda x, s, bar: T.set_max_nreg(100, 1), "multiple of 8 from 24 to 256"),
        (lambda x, s, bar: T.wgmma_gemm(s, s, T.alloc_fragment((32, 32), "float32")), "wgmma cannot do this 32 x 32"),
    ],
)
def test_a_bad_operation_is_refused(operation, words):
    with refused(words):

        @T.prim_func
        def kernel(x: T.Tensor((64, 64), "float16")):
            with T.Kernel(1):
                operation(x, T.alloc_shared((32, 32), "float16"), T.alloc_barrier(1))  # here

        tileweave.compile(kernel)


def test_tma_needs_sm_90():
    with pytest.raises(tileweave.CompileError, match="TMA needs sm_90 or later"):
        tileweave.compile(tma_round_trip(), target="sim -arch=sm_80")


def test_a_layout_that_tma_cannot_follow_is_refused():
    with refused("cannot follow the layout that `x` is given"):

        @T.prim_func
        def kernel(x: T.Tensor((32, 32), "float16")):
            with T.Kernel(1):
                T.annotate_layout({x: T.Layout((32, 32), lambda i, j: (j, i))})
                T.tma_copy(x, T.alloc_shared((32, 32), "float16"), barrier=T.alloc_barrier(1))  # here

        tileweave.lower(kernel, target="cuda -arch=sm_90")


def test_an_added_producer_is_not_counted_by_the_authors_mbarriers():
    def count_every_thread():
        everyone = T.alloc_barrier(256)
        T.barrier_arrive(everyone)
        T.barrier_wait(everyone, 0)

    check_gemm(pipelined_gemm(count_every_thread))
    assert "__launch_bounds__(384" in tileweave.compile(pipelined_gemm(count_every_thread)).get_kernel_source()


def test_a_column_that_is_data_is_checked_as_the_kernel_runs():
    @T.prim_func
    def window(X: T.Tensor((256,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            tile, loaded = T.alloc_shared((32,), "int32"), T.alloc_barrier(32)
            T.tma_copy(X[X[0]], tile, barrier=loaded)
            T.mbarrier_arrive(loaded)
            T.mbarrier_wait_parity(loaded, 0)
            T.copy(tile, Y)

    kernel, x = tileweave.compile(window, -1, target="sim"), torch.arange(256, dtype=torch.int32)
    assert kernel(x + 12).tolist() == list(range(24, 56))
    with pytest.raises(RuntimeError, match="TMA must start at a multiple of 4 columns of `X`"):
        kernel(x + 13)


def with_split_group(last):
    @T.prim_func
    def main(Y: T.Tensor((384,), "int32")):
        with T.Kernel(1, threads=384):
            thread = T.get_thread_binding()
            if thread < 32:
                T.dec_max_nreg(40)
            elif thread < 128:
                T.dec_max_nreg(last)
            else:
                T.inc_max_nreg(232)
            Y[thread] = thread

    return tileweave.compile(main, -1, target="sim")


def test_the_warps_of_a_group_may_give_up_registers_in_separate_branches():
    kernel = with_split_group(40)
    assert "setmaxnreg.inc" in kernel.get_kernel_source()
    assert kernel().tolist() == list(range(384))
    with pytest.raises(tileweave.CompileError, match="alike, but only threads 32..127"):
        with_split_group(48)


def test_annotations_give_a_load_its_barrier_and_its_arrival():
    @T.prim_func
    def kernel(a: T.Tensor((4, 64), "float32"), b: T.Tensor((4, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, full = T.alloc_shared((4, 64), "float32"), T.alloc_barrier(1)
            T.tma_copy(a, tile, annotations={"barrier": full, "emit_arrive": 1})
            T.barrier_wait(full, 0)
            T.copy(tile, b)

    a = random(4, 64)
    assert_equal(run(kernel, a, floats(4, 64)), a)


@pytest.mark.parametrize(("operation", "key"), [(T.copy, "cluster_mask"), (T.atomic_add, "memory_order")])
def test_an_annotation_that_would_change_the_meaning_is_not_ignored(operation, key):
    with refused(f'takes no "{key}" among its annotations'):

        @T.prim_func
        def kernel(a: T.Tensor((4, 64), "float32")):
            with T.Kernel(1):
                operation(a, T.alloc_shared((4, 64), "float32"), annotations={key: 3})  # here
