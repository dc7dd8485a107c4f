"""Programs that tempt a compiler into a wrong answer or a hang. Each must mean what it means in source order."""

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import assert_same, compile_on, small_integers

pytestmark = pytest.mark.usefixtures("tiles_as_written")

PIPELINES = ["tuned", "unspecialized"]


def counting(*shape, device):
    return torch.arange(torch.Size(shape).numel(), device=device).float().reshape(shape)


@pytest.mark.parametrize("threads", [32, 96, 200])
def test_one_fragment_is_read_by_row_by_group_and_transposed(target, device, threads):
    @T.prim_func
    def mix(X: T.Tensor((30, 30)), Y: T.Tensor((30, 30))):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_fragment((30, 30), "float32")
            sums = T.alloc_fragment((30,), "float32")
            mixed = T.alloc_fragment((30, 30), "float32")
            T.copy(X, tile)
            T.reduce_sum(tile, sums, dim=1)
            for i, j in T.Parallel(30, 30):
                mixed[i, j] = tile[j, i] + sums[i]
            for i, j in T.Parallel(30, 30):
                Y[i, j] = mixed[i, j] + tile[i, j] - sums[j // 6]

    x = counting(30, 30, device=device)
    sums = x.sum(1)
    assert_same(tileweave.compile(mix, -1, target=target)(x), x.T + sums[:, None] + x - sums[:5].repeat_interleave(6))


def test_a_replicated_value_updates_memory_once_and_every_holder_sees_the_old_value(target, device):
    @T.prim_func
    def tally(X: T.Tensor((4, 256)), Plain: T.Tensor((4,)), Atomic: T.Tensor((4,)), Y: T.Tensor((4, 256))):
        with T.Kernel(1, threads=256):
            tile = T.alloc_fragment((4, 256), "float32")
            sums = T.alloc_fragment((4,), "float32")
            old = T.alloc_fragment((4,), "float32")
            T.copy(X, tile)
            T.reduce_sum(tile, sums, dim=1)
            for i in T.Parallel(4):
                Plain[i] += sums[i]
                old[i] = T.atomic_add(Atomic[i], sums[i], return_prev=True)
            for i, j in T.Parallel(4, 256):
                Y[i, j] = tile[i, j] + old[i]

    x, start = counting(4, 256, device=device), counting(4, device=device) + 1
    plain, atomic = start.clone(), start.clone()
    assert_same(tileweave.compile(tally, -1, target=target)(x, plain, atomic), x + start[:, None])
    assert_same(plain, start + x.sum(1))
    assert_same(atomic, start + x.sum(1))


def test_shared_data_crosses_warps_over_a_back_edge_through_atomics_and_in_reused_storage(target, device):
    @T.prim_func
    def stir(X: T.Tensor((2048,), "int32"), Y: T.Tensor((2048,), "int32")):
        with T.Kernel(1, threads=256):
            values = T.alloc_shared((2048,), "int32")
            bins = T.alloc_shared((8,), "int32")
            later = T.alloc_shared((2048,), "int32")
            held = T.alloc_fragment((2048,), "int32")
            T.copy(X, values)
            for _ in T.serial(3):
                T.clear(bins)
                for i in T.Parallel(2048):
                    T.atomic_add(bins[values[i] % 8], 1)
                for i in T.Parallel(2048):
                    held[i] = values[2047 - i] + bins[i % 8]
                T.copy(held, values)
            for i in T.Parallel(2048):
                later[(i + 300) % 2048] = held[i]
            T.copy(later, Y)

    expected = x = torch.randint(1000, (2048,), dtype=torch.int32, device=device)
    for _ in range(3):
        expected = expected.flip(0) + torch.bincount(expected % 8, minlength=8).repeat(256)
    assert_same(tileweave.compile(stir, -1, target=target)(x), expected.roll(300))


def test_shared_data_crosses_warps_under_a_branch_on_data(target, device):
    @T.prim_func
    def exchange(X: T.Tensor((128,)), Y: T.Tensor((128,))):
        with T.Kernel(1):
            tx = T.get_thread_binding()
            values = T.alloc_shared((128,), "float32")
            values[tx] = 0
            Y[tx] = -1
            if X[tx] > 0:
                values[tx] = X[tx]
                Y[tx] = values[127 - tx]

    x = small_integers((128,), "float32", device)
    assert_same(tileweave.compile(exchange, -1, target=target)(x), torch.where(x > 0, x.relu().flip(0), -1))


@pytest.mark.parametrize("path", PIPELINES)
def test_a_pipelined_tile_may_be_read_before_its_refill_and_after_the_loop(target, device, path):
    n = T.dynamic("n")

    @T.prim_func
    def lagging(X: T.Tensor((n, 512)), Y: T.Tensor((512,))):
        with T.Kernel(1):
            early = T.alloc_shared((512,), "float32")
            kept = T.alloc_shared((512,), "float32")
            acc = T.alloc_fragment((512,), "float32")
            T.clear(acc)
            T.fill(early, 1)
            T.fill(kept, 2)
            for k in T.Pipelined(n, num_stages=3):
                for i in T.Parallel(512):
                    acc[i] += early[511 - i] * (k + 1)
                T.copy(X[k, :], early)
                T.copy(X[k, :], kept)
                for i in T.Parallel(512):
                    acc[i] += kept[i]
            for i in T.Parallel(512):
                Y[i] = acc[i] + 100 * kept[511 - i]

    kernel = compile_on(path, target, lagging)
    for iterations in (0, 1, 2, 7):
        x = small_integers((iterations, 512), "float32", device)
        expected = x.sum(0) + 100 * (x[-1].flip(0) if iterations else 2)
        for k in range(iterations):
            expected += (x[k - 1].flip(0) if k else 1) * (k + 1)
        assert_same(kernel(x), expected)


@pytest.mark.parametrize("path", PIPELINES)
def test_a_pipelined_load_sees_what_the_iteration_before_stored(target, device, path):
    @T.prim_func
    def chain(X: T.Tensor((6, 512))):
        with T.Kernel(1):
            row = T.alloc_shared((512,), "float32")
            for k in T.Pipelined(5, num_stages=3):
                T.copy(X[k, :], row)
                for i in T.Parallel(512):
                    T.atomic_add(X[k + 1, i], row[511 - i])

    x = small_integers((6, 512), "float32", device)
    expected = x.clone()
    for k in range(5):
        expected[k + 1] += expected[k].flip(0)
    compile_on(path, target, chain, None)(x)
    assert_same(x, expected)


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
@pytest.mark.parametrize(("pitch", "offset"), [(64, 0), (64, 1), (61, 0)])
def test_tails_read_as_zero_and_nothing_outside_a_view_changes(target, device, scope, pitch, offset):
    View = T.StridedTensor((20, 44), (T.dynamic("pitch"), 1), "float16")

    @T.prim_func
    def shift(X: View, Y: View):
        with T.Kernel(2, 2) as (bx, by):
            tile = T.alloc_buffer((16, 32), "float16", scope=scope)
            T.copy(X[by * 16 + 3, bx * 32 + 8], tile)
            T.copy(tile, Y[by * 16, bx * 32])

    def view(storage):
        return storage.as_strided((20, 44), (pitch, 1), offset)

    x, y = (row.clone() for row in counting(2, 2048, device=device).remainder(2001).half() + 1)
    expected = y.clone()
    view(expected)[:] = torch.nn.functional.pad(view(x)[3:, 8:], (0, 8, 0, 3))
    tileweave.compile(shift, target=target)(view(x), view(y))
    assert_same(y, expected)


def test_an_offset_may_exceed_32_bits_though_no_size_or_stride_does(target, device):
    rows, pitch = T.dynamic("rows, pitch")

    @T.prim_func
    def first_columns(X: T.StridedTensor((rows, 16), (pitch, 1), "uint8"), Y: T.Tensor((rows, 16), "uint8")):
        with T.Kernel(rows, threads=32) as row:
            T.copy(X[row, :], Y[row, :])

    x = torch.empty(2**31 + 64, dtype=torch.uint8, device=device).as_strided(
        (3, 16), (2**30 + 16, 1)
    )  # Stays untouched.
    x[:] = counting(3, 16, device=device)
    assert_same(tileweave.compile(first_columns, -1, target=target)(x), x)


def test_a_named_value_is_evaluated_once_where_it_is_written(target, device):
    @T.prim_func
    def scalars(X: T.Tensor((2,), "int32"), Y: T.Tensor((6,), "int32")):
        with T.Kernel(1, threads=1):
            ticket = T.atomic_add(X[0], 1, return_prev=True)
            Y[0] = ticket + ticket
            before = X[1]
            X[1] = 100
            Y[1] = before // 4
            Y[2] = before % 4
            flag = T.alloc_var("int32", init=1)
            if flag == 1:
                flag = 0
                Y[3] = 1
            if flag == 1:
                Y[3] = 2
            total = T.alloc_var("int32")
            for i in T.serial(10, before, -6):
                total += i
            Y[4] = total
            Y[5] = X[0]

    x = torch.tensor([5, -7], dtype=torch.int32, device=device)
    assert tileweave.compile(scalars, -1, target=target)(x).tolist() == [10, -2, 1, 1, sum(range(10, -7, -6)), 6]


@pytest.mark.parametrize("vectorize", [True, False])
@pytest.mark.parametrize(
    ("source", "result"), [("int8", "bfloat16"), ("int16", "bfloat16"), ("bfloat16", "float16"), ("int16", "int8")]
)
def test_packed_and_scalar_casts_give_the_same_bits_for_every_input(target, device, source, result, vectorize):
    @T.prim_func
    def convert(X: T.Tensor((65536,), source), Y: T.Tensor((65536,), result)):
        with T.Kernel(32) as bx:
            T.copy(X[bx * 2048 : (bx + 1) * 2048], Y[bx * 2048 : (bx + 1) * 2048])

    bits = torch.arange(65536, device=device).to(torch.int8 if source == "int8" else torch.int16)
    x = bits.view(getattr(torch, source))
    kernel = tileweave.compile(convert, -1, target=target, pass_configs={"tirx.disable_vectorize": not vectorize})
    torch.testing.assert_close(kernel(x), x.to(getattr(torch, result)), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("threads", [128, 512])
def test_a_producer_serves_skipped_iterations_outer_loops_block_barriers_and_unaligned_loads(target, device, threads):
    @T.prim_func
    def irregular(
        A: T.Tensor((3, 64, 256), "float16"),
        B: T.Tensor((256, 67), "float16"),
        Wanted: T.Tensor((3, 8), "int32"),
        Iterations: T.Tensor((3,), "int32"),
        C: T.Tensor((3, 64, 64)),
    ):
        with T.Kernel(1, threads=threads):
            A_tile = T.alloc_shared((64, 32), "float16")
            B_tile = T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            for job in T.serial(3):
                T.clear(acc)
                for k in T.Pipelined(Iterations[job], num_stages=3):
                    if Wanted[job, k] != 0:
                        T.copy(A[job, 0, k * 32], A_tile)
                        T.copy(B[k * 32, 3], B_tile)
                        T.sync_threads()
                        T.gemm(A_tile, B_tile, acc)
                T.copy(acc, C[job, 0, 0])

    a, b = small_integers((3, 64, 256), "float16", device), small_integers((256, 67), "float16", device)
    wanted = torch.tensor([[1] * 8, [1] * 8, [0, 1, 1, 0, 1, 1, 1, 0]], dtype=torch.int32, device=device)
    iterations = torch.tensor([1, 0, 8], dtype=torch.int32, device=device)
    used = (wanted * (torch.arange(8, device=device) < iterations[:, None])).repeat_interleave(32, dim=1)
    kernel = compile_on("tuned", target, irregular)
    assert_same(kernel(a, b, wanted, iterations), (a * used[:, None]).double() @ b[:, 3:].double())
    assert "mbarrier_wait" in kernel.get_kernel_source()


def test_a_loop_that_one_thread_range_counts_gets_its_barriers(target, device):
    @T.prim_func
    def rotate(X: T.Tensor((64,)), Y: T.Tensor((64,))):
        with T.Kernel(1, threads=128):
            tx = T.get_thread_binding()
            ring = T.alloc_shared((64,), "float32")
            turns = T.alloc_var("int32")
            if tx < 64:
                T.copy(X, ring)
                while turns < 5:
                    neighbour = ring[(tx + 33) % 64]
                    ring[tx] = neighbour
                    turns += 1
                T.copy(ring, Y)

    x = counting(64, device=device)
    assert torch.equal(tileweave.compile(rotate, out_idx=-1, target=target)(x), x.roll(-5 * 33))


def test_a_cleared_accumulator_may_also_be_an_operand(target, device):
    @T.prim_func
    def kernel(B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            b, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float16")
            T.copy(B, b)
            T.copy(B, c)
            T.clear(c)
            T.gemm(c, b, c)
            T.copy(c, C)

    ones = torch.ones(64, 64, dtype=torch.float16, device=device)
    assert not tileweave.compile(kernel, out_idx=1, target=target)(ones).any()
