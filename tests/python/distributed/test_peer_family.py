import re

import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from rank_programs import count_on_rank_zero, pass_round_ring, ring_kernel, ring_reference


def numbers(shape, rank, dtype=torch.float32):
    return torch.randint(-60, 60, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def exchange(run, kernel, shape, dtype=torch.float32, ranks=2, arguments=()):
    """Calls `kernel(src, dst)` between barriers, on symmetric tensors, and gives each rank's `dst`."""

    def rank(world):
        src = world.allocator.tensor(shape, dtype).copy_(numbers(shape, world.rank, dtype))
        dst = world.allocator.tensor(shape, dtype)
        beyond = world.allocator.tensor(1024, torch.uint8)
        world.barrier()
        kernel(src, dst, *arguments)
        world.barrier()
        assert not beyond.cpu().any()
        return dst.cpu()

    return run(rank, ranks)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 8])
def test_data_goes_round_a_ring_with_flags_alone(run, ranks):
    assert_close(run(pass_round_ring, ranks), ring_reference(ranks))


@pytest.mark.sim
def test_sixty_four_ranks_are_simulated(run):
    assert_close(run(lambda world: pass_round_ring(world, 1), 64), ring_reference(64, 1))


def test_a_remote_access_follows_the_layout_of_its_tensor(run):
    @T.prim_func
    def kernel(src: T.Tensor((4, 8), "float32"), dst: T.Tensor((4, 8), "float32")):
        with T.Kernel(1, threads=32):
            T.annotate_layout({dst: lambda i, j: (j, i)})
            for i, j in T.Parallel(4, 8):
                T.st(dst[i, j], src[i, j], dst_pe=1 - T.get_rank())

    for rank, dst in enumerate(exchange(run, tileweave.compile(kernel), (4, 8))):
        assert_close(dst.view(8, 4), numbers((4, 8), 1 - rank).T)


@pytest.mark.parametrize("form", ["put_warp", "get_warp", "put_block", "get_block", "push_warp", "pull_warp"])
def test_transfers_copy_only_what_exists(run, form):
    n, chunk = 2531, 1024
    move = getattr(T, form)

    @T.prim_func
    def kernel(src: T.Tensor((n,), "float16"), dst: T.Tensor((n,), "float16")):
        with T.Kernel(T.ceildiv(n, chunk), threads=128) as block:
            share = chunk // 4 if "warp" in form else chunk
            start = block * chunk + T.get_thread_binding() // 32 * share % chunk
            move(T.address_of(src[start]), T.address_of(dst[start]), share, 1 - T.get_rank())

    results = exchange(run, tileweave.compile(kernel), (n,), torch.float16)
    assert_close(results, [numbers((n,), 1 - rank, torch.float16) for rank in range(2)])


def test_a_transfer_takes_any_alignment_and_any_size_at_run_time(run):
    @T.prim_func
    def kernel(src: T.Tensor((9, 2304), "int8"), dst: T.Tensor((9, 2304), "int8"), size: T.int32):
        with T.Kernel(9, threads=32) as row:
            T.put_block(T.address_of(src[row, row]), T.address_of(dst[row, 0]), size, T.get_rank() ^ 1)

    for size in (0, 1, 2211):
        expected = torch.zeros(9, 2304, dtype=torch.int8)
        for row in range(9):
            expected[row, :size] = numbers((9, 2304), 1, torch.int8)[row, row : row + size]
        assert_close(exchange(run, tileweave.compile(kernel), (9, 2304), torch.int8, arguments=[size])[0], expected)


@pytest.mark.parametrize(("load", "store"), [("weak", "weak"), ("volatile", "relaxed"), ("acquire", "release")])
def test_each_thread_loads_from_one_rank_and_stores_to_another(run, load, store):
    @T.prim_func
    def kernel(src: T.Tensor((100,), "float32"), dst: T.Tensor((100,), "float32")):
        with T.Kernel(2, threads=64) as block:
            i = block * 64 + T.get_thread_binding()
            value = T.alloc_var("float32")
            T.ld(src[i], value, scope="sys", sem=load, src_pe=(T.get_rank() + 1) % 3)
            T.st(dst[i], value, scope="sys", sem=store, dst_pe=(T.get_rank() + 2) % 3)

    results = exchange(run, tileweave.compile(kernel), (100,), ranks=3)
    assert_close(results, [numbers((100,), (rank + 2) % 3) for rank in range(3)])


@pytest.mark.parametrize("side", ["src_pe", "dst_pe"])
def test_tile_copies_reach_a_peer_and_stop_at_its_edges(run, side):
    @T.prim_func
    def kernel(src: T.Tensor((70, 72), "float16"), dst: T.Tensor((70, 72), "float16")):
        with T.Kernel(2, threads=128) as x:
            tile = T.alloc_shared((32, 64), "float16")
            for y in T.Pipelined(3, num_stages=2):
                T.copy(src[y * 32, x * 64], tile, src_pe=1 - T.get_rank() if side == "src_pe" else -1)
                T.copy(tile, dst[y * 32, x * 64], dst_pe=1 - T.get_rank() if side == "dst_pe" else None)

    compiled = tileweave.compile(kernel)
    assert "__restrict__" not in compiled.get_kernel_source()
    results = exchange(run, compiled, (70, 72), torch.float16)
    assert_close(results, [numbers((70, 72), 1 - rank, torch.float16) for rank in range(2)])


def test_a_gemm_reads_its_operand_from_a_peer(run):
    @T.prim_func
    def kernel(src: T.Tensor((128, 128), "float16"), dst: T.Tensor((128, 128), "float16")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 128), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=3):
                T.copy(src[0, k * 32], a, src_pe=1 - T.get_rank())
                T.copy(src[k * 32, 0], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(128, 128):
                c[i, j] /= 64
            T.copy(c, dst, dst_pe=1 - T.get_rank())

    results = exchange(run, tileweave.compile(kernel), (128, 128), torch.float16)
    assert_close(results[1], (numbers((128, 128), 1) @ numbers((128, 128), 0) / 64).half())


def test_an_address_held_in_a_variable_reaches_the_peer(run):
    @T.prim_func
    def kernel(src: T.Tensor((64,), "float32"), dst: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=32):
            there = T.get_uintptr_t(T.address_of(dst))
            T.put_warp(T.address_of(src), there, 64, 1 - T.get_rank())

    assert_close(exchange(run, tileweave.compile(kernel), (64,)), [numbers((64,), 1), numbers((64,), 0)])


def test_warps_of_a_block_stream_through_a_ring_on_the_peer(run):
    """One warp sends chunks while another drains them, with a tail and a head for back pressure."""
    n = T.dynamic("n")

    @T.prim_func
    def kernel(
        src: T.Tensor((n, 40), "float32"),
        ring: T.Tensor((2, 40), "float32"),
        ends: T.Tensor((2,), "int32"),
        dst: T.Tensor((n, 40), "float32"),
    ):
        with T.Kernel(1, threads=64):
            thread, peer = T.get_thread_binding(), 1 - T.get_rank()
            for i in T.serial(n):
                if thread < 32:
                    T.wait_ge(ends[0], i - 1)
                    T.put_warp(T.address_of(src[i, 0]), T.address_of(ring[i % 2, 0]), 40, peer)
                    T.sync_warp()
                    if T.warp_any(thread == 0) and thread == 0:
                        T.st(ends[1], i + 1, scope="sys", sem="release", dst_pe=peer)
                else:
                    T.wait_gt(ends[1], i)
                    T.get_warp(T.address_of(ring[i % 2, 0]), T.address_of(dst[i, 0]), 40)
                    T.sync_warp()
                    if thread == 32:
                        T.st(ends[0], i + 1, scope="sys", sem="release", dst_pe=peer)

    def rank(world):
        ring, ends = world.allocator.tensor((2, 40), torch.float32), world.allocator.tensor(2, torch.int32)
        return tileweave.compile(kernel, out_idx=3)(numbers((9, 40), world.rank).to(world.device), ring, ends).cpu()

    assert_close(run(rank), [numbers((9, 40), 1), numbers((9, 40), 0)])


def test_remote_atomics_of_all_ranks_add_up(run):
    assert run(count_on_rank_zero, 4) == [4 * 4 * 64 * 50, 0, 0, 0]


def test_a_tile_is_added_to_a_peer(run):
    @T.prim_func
    def kernel(src: T.Tensor((16, 64), "float32"), dst: T.Tensor((16, 64), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((16, 64), "float32")
            T.copy(src, tile)
            T.atomic_add(dst, tile, dst_pe=1)

    results = exchange(run, tileweave.compile(kernel), (16, 64), ranks=3)
    assert_close(results[1], sum(numbers((16, 64), rank) for rank in range(3)))


@pytest.mark.parametrize("one_block", [False, True])
def test_barrier_blocks_joins_all_blocks_or_the_one_that_calls_it(run, one_block):
    blocks = 1 if one_block else 3

    @T.prim_func
    def kernel(inbox: T.Tensor((3, 32), "int32"), bar: T.Tensor((4,), "int32"), sums: T.Tensor((3, 32), "int32")):
        with T.Kernel(3, threads=32) as block:
            lane = T.get_thread_binding()
            is_chosen = block == 0 if one_block else True
            if is_chosen:
                for step in T.serial(3):
                    T.st(inbox[block, lane], T.get_rank() + step, dst_pe=(T.get_rank() + 1) % 4)
                    T.barrier_blocks(bar)
                    sums[block, lane] += inbox[(block + 1) % blocks, 31 - lane]
                    T.sync_blocks(bar)

    def rank(world):
        inbox, sums = (world.allocator.tensor((3, 32), torch.int32) for _ in range(2))
        bar = world.allocator.tensor(4, torch.int32)
        tileweave.compile(kernel)(inbox, bar, sums)
        world.barrier()
        return sums.cpu()[:blocks].unique().tolist(), bar.tolist()

    assert run(rank, 4) == [([(rank - 1) % 4 * 3 + 3], [0] * 4) for rank in range(4)]


def test_a_grid_barrier_works_whatever_its_word_held_and_needs_no_heap(device):
    @T.prim_func
    def kernel(board: T.Tensor((4,), "int32"), seen: T.Tensor((4,), "int32"), tickets: T.Tensor((1,), "uint32")):
        with T.Kernel(4, threads=32) as block:
            bar = T.alloc_barrier_gpu()
            for step in T.serial(2):
                T.init_barrier_gpu(bar, 4)
                if T.get_thread_binding() == 0:
                    board[block] = T.atom_add(tickets[0], 1) // 4 + block
                T.sync_barrier_gpu(bar)
                seen[block] = board[3 - block]

    board, seen = (torch.zeros(4, dtype=torch.int32, device=device) for _ in range(2))
    tileweave.compile(kernel)(board, seen, torch.zeros(1, dtype=torch.int32, device=device).view(torch.uint32))
    assert seen.tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_waits_compare_in_the_type_of_the_flag(run, dtype):
    value = -(2**40) if dtype == "int64" else -7

    @T.prim_func
    def kernel(flag: T.Tensor((2,), dtype)):
        with T.Kernel(1, threads=1):
            T.fence_sys()
            T.st(flag[0], value, scope="sys", sem="relaxed", dst_pe=1 - T.get_rank())
            T.wait_lt(flag[0], 0, semantics=T.WaitSemantics.VOLATILE)
            T.wait_eq(flag[0], value, 1 - T.get_rank())
            T.wait_ne(flag[0], 0)
            T.wait_le(flag[0], value)
            T.wait_gt(flag[0], value - 1)
            T.ld(flag[0], flag[1], sem="volatile")

    def rank(world):
        flag = world.allocator.tensor(2, getattr(torch, dtype))
        tileweave.compile(kernel)(flag)
        return flag.tolist()

    assert run(rank) == [[value, value]] * 2


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_transfers_and_waits_assemble_and_keep_to_registers(arch, monkeypatch):
    monkeypatch.setenv("TILEWEAVE_DEFAULT_TARGET", f"cuda -arch={arch}")
    assert "0 bytes stack frame, 0 bytes spill stores" in ring_kernel()._compiler_log


def test_a_loop_that_signals_one_peer_finds_it_only_once():
    @T.prim_func
    def kernel(flag: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            for lap in T.serial(100):
                T.wait_ge(flag[0], lap)
                T.st(flag[0], lap + 1, scope="sys", sem="release", dst_pe=1 - T.get_rank())

    before, loop = tileweave.compile(kernel).get_kernel_source().split("for (int lap")
    assert "= (int)rank_table[1]" in before
    assert not re.search(r"[^&]rank_table\[", loop)


def test_kernels_see_the_addresses_that_the_host_does(run):
    @T.prim_func
    def kernel(out: T.Tensor((3,), "int64")):
        with T.Kernel(1, threads=1):
            out[0] = T.get_remote_base_ptr(0)
            out[1] = T.get_remote_base_ptr(1)
            out[2] = T.get_uintptr_t(T.address_of(out[1]))

    def rank(world):
        peers = world.allocator.tensor(3, torch.int64, return_peers=True)
        tileweave.compile(kernel)(peers[world.rank])
        assert peers[world.rank].tolist() == [*(peer.data_ptr() for peer in peers), peers[world.rank][1].data_ptr()]
        assert world.allocator.table.tolist() == [world.rank, 2, *(peer.data_ptr() for peer in peers)]

    run(rank)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, h, tile: T.put_block(x[0], T.address_of(x), 4, 0), "expected an address"),
        (lambda x, h, tile: T.put_block(T.address_of(h), T.address_of(x), 4, 0), "does not convert"),
        (lambda x, h, tile: T.put_block(T.address_of(x), T.address_of(x), -4, 0), "cannot move -4 elements"),
        (lambda x, h, tile: T.st(tile[0], 1, dst_pe=1), "only global memory can be reached"),
        (lambda x, h, tile: T.st(x[0], 1, dst_pe=-2), "there is no rank -2"),
        (lambda x, h, tile: T.st(x[0], 1, sem="acquire"), "sem must be one of"),
        (lambda x, h, tile: T.wait_eq(h[0], 1), "a flag is an integer of 32 or 64 bits, but `h` is float16"),
        (lambda x, h, tile: T.signal_op(T.address_of(x), 1, 9, 0), "takes the address of a uint64"),
        (lambda x, h, tile: T.st(T.alloc_global((4,), "int32")[0], 1, dst_pe=0), "lasts for one call"),
        (lambda x, h, tile: T.cpengine_cpasync(x, x), "copy engines"),
    ],
)
def test_misuse_is_a_compile_error(body, message):
    with pytest.raises(tileweave.CompileError, match=message):

        @T.prim_func
        def kernel(x: T.Tensor((8,), "int32"), h: T.Tensor((8,), "float16")):
            with T.Kernel(1, threads=32):
                body(x, h, T.alloc_shared((8,), "int32"))

        tileweave.compile(kernel)


def test_remote_stores_in_a_parallel_loop_are_vectors_and_a_maximum_reaches_a_peer(run):
    @T.prim_func
    def scatter(src: T.Tensor((8, 64), "float16"), dst: T.Tensor((8, 64), "float16"), most: T.Tensor((1,), "int64")):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(8, 64):
                T.st(dst[7 - i, j], src[i, j], dst_pe=1 - T.get_rank())
            T.atomic_max(most[0], T.get_thread_binding() + T.get_rank(), dst_pe=1 - T.get_rank())

    def rank(world):
        src = torch.arange(512, device=world.device).half().view(8, 64)
        dst, most = world.allocator.tensor((8, 64), torch.float16), world.allocator.tensor(1, torch.int64)
        kernel = tileweave.compile(scatter)
        kernel(src + world.rank, dst, most)
        world.barrier()
        assert "st.global.v4" in kernel._program.artifact.ptx
        assert torch.equal(dst, src.flip(0) + 1 - world.rank)
        return most.item()

    assert run(rank) == [64, 63]
