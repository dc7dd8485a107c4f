"""Kernels that are written for tensor memory and cluster launch control."""

import pytest
import torch

import blackwell_programs as programs
import tileweave
import tileweave.language as T
from blackwell_programs import integers
from generated.test_round_trip import check_round_trips
from kernel_runner import refused

pytestmark = pytest.mark.filterwarnings("error:possible race")


@pytest.mark.parametrize(
    ("size", "dtype", "transpose_a", "transpose_b", "threads"),
    [
        ((128, 128, 64), "float16", False, True, 128),
        ((64, 72, 128), "bfloat16", False, True, 128),
        ((256, 64, 32), "float16", True, False, 256),
        ((192, 32, 32), "float16", True, False, 256),
        ((128, 384, 16), "float16", False, False, 384),
        ((128, 32, 32), "float32", False, True, 128),
        ((128, 64, 64), "float8_e5m2", True, False, 128),
        ((128, 48, 64), "int8", False, True, 128),
        ((32, 128, 32), "float16", False, True, 128),
        ((32, 64, 32), "float8_e4m3fn", True, False, 256),
        ((96, 256, 16), "bfloat16", True, False, 256),
    ],
)
def test_gemms(check, size, dtype, transpose_a, transpose_b, threads):
    m, n, k = size
    a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
    result = "int32" if dtype == "int8" else "float32"
    inputs = a.T.contiguous() if transpose_a else a, b.T.contiguous() if transpose_b else b
    program = programs.one_block(T, *size, dtype, result, transpose_a, transpose_b, threads)
    check(program, inputs, a.double() @ b.double())


@pytest.mark.parametrize(
    ("m", "dtype", "threads"), [(128, "float16", 128), (64, "float8_e4m3fn", 256), (32, "float16", 128)]
)
def test_float16_sums(check, m, dtype, threads):
    a, b = integers(m, 64, dtype=dtype), integers(192, 64, dtype=dtype)
    check(programs.one_block(T, m, 192, 64, dtype, "float16", threads=threads), (a, b), a.double() @ b.double().T)


@pytest.mark.parametrize("m", [64, 128])
def test_a_pair_of_blocks(check, m):
    a, b = integers(2 * m, 320), integers(320, 128)
    check(programs.pair(T, m, 128, 320), (a, b), a.double() @ b.double())


def test_a_pair_along_the_second_axis_with_fences_of_its_own(check):
    @T.prim_func
    def main(A: T.Tensor((512, 32), "float16"), C: T.Tensor((512, 32), "float32")):
        with T.Kernel(2, 2, threads=128, cluster_dims=(1, 2, 1)) as (bx, by):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((16, 32), "float16")
            total, done = T.alloc_tmem((128, 32), "float32"), T.alloc_barrier(1)
            T.copy(A[bx * 256 + by * 128, 0], a)
            T.copy(A[by * 16, 0], b)
            T.tcgen05_before_thread_sync()
            T.cluster_sync()
            T.tcgen05_after_thread_sync()
            T.tcgen05_mma(a, b, total, transpose_B=True, clear_accum=True, mbar=done, use_2cta=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(total, C[bx * 256 + by * 128, 0])

    a = integers(512, 32)
    check(main, (a,), a.double() @ a[:32].double().T)


@pytest.mark.parametrize(("n", "granularity"), [(128, 128), (256, 64)])
def test_block_scales(check, n, granularity):
    check(programs.scaled(T, n, granularity), *programs.scaled_case(n, granularity))


@pytest.mark.parametrize("m", [64, 128])
def test_plain_gemms_wait_in_nested_loops_and_take_an_operand_that_lies_over_their_last_result(check, m):
    @T.prim_func
    def chain(A: T.Tensor((m, 192), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((2, m, 64), "float16")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((m, 64), "float16"), T.alloc_shared((64, 64), "float16")
            first, second = T.alloc_tmem((m, 64), "float32"), T.alloc_tmem((2, m, 64), "float32")
            halves = T.view(first, (m, 128), "float16")
            unused = T.alloc_barrier(1)
            T.copy(B, b)
            for i in T.serial(2):
                for k in T.Pipelined(3, num_stages=2):
                    T.copy(A[0, k * 64], a)
                    T.gemm(a, b, first, clear_accum=k == 0, mbar=unused)
                T.copy(first, halves[:, 32:96])
                T.gemm(halves[:, 32:96], b, second[i, :, :], clear_accum=True)
                T.copy(second[i, :, :], C[i, :, :])

    a, b = integers(m, 192), integers(64, 64)
    check(chain, (a, b), (a.double().view(m, 3, 64).sum(1) @ b.double() @ b.double()).half().expand(2, m, 64))


def test_a_copy_takes_several_matrices_or_one_column(check):
    @T.prim_func
    def main(X: T.Tensor((3, 128, 16), "float32"), Y: T.Tensor((2, 128, 8), "float32")):
        with T.Kernel(1, threads=128):
            cells, held = T.alloc_tmem((3, 128, 16), "float32"), T.alloc_fragment((2, 128, 8), "float32")
            T.copy(X, cells)
            T.copy(cells[0, :, 3], cells[2, :, 9])
            T.copy(cells[1:3, :, 8:16], held)
            T.copy(held, Y)

    x = torch.randn(3, 128, 16)
    expected = x[1:, :, 8:].clone()
    expected[1, :, 1] = x[0, :, 3]
    check(main, (x,), expected)


def test_slices_of_a_tile_of_32_rows(check):
    @T.prim_func
    def add(A: T.Tensor((64, 16), "float16"), X: T.Tensor((32, 192), "float32"), C: T.Tensor((32, 128), "float32")):
        with T.Kernel(1, threads=128):
            a, total = T.alloc_shared((64, 16), "float16"), T.alloc_tmem((2, 32, 192), "float32")
            T.copy(A, a)
            T.copy(X, total[1, :, :])
            T.gemm(a[32:64, :], a, total[1, :, 128:192], transpose_B=True)
            T.copy(total[1, :, 64:192], C)

    a, x = integers(64, 16), integers(32, 192, dtype="float32")
    check(add, (a, x), torch.cat([x[:, 64:128], x[:, 128:] + a[32:].float() @ a.float().T], 1))


@pytest.mark.parametrize("blocks", [1, 2])
def test_an_epilogue_that_would_not_fit_takes_the_memory_of_the_operands(check, blocks):
    @T.prim_func
    def main(A: T.Tensor((256, 64), "float16"), C: T.Tensor((128 * blocks, 64), "float32")):
        with T.Kernel(blocks, threads=128, cluster_dims=blocks) as block:
            a, b = T.alloc_shared((13, 128, 64), "float16"), T.alloc_shared((64 // blocks, 64), "float16")
            total, staged = T.alloc_tmem((128, 64), "float32"), T.alloc_shared((128, 64), "float32")
            done = T.alloc_barrier(1)
            T.copy(A[block * 128, 0], a[0, :, :])
            T.copy(A[block * 32, 0], b)
            T.cluster_sync()
            if T.get_thread_binding() < 32:
                options = {"transpose_B": True, "clear_accum": True, "use_2cta": blocks == 2}
                T.tcgen05_gemm(a[0, :, :], b, total, mbar=done, **options)
                T.mbarrier_wait_parity(done, 0)
            T.sync_threads()
            T.copy(total, staged)
            T.tma_copy(staged, C[block * 128, 0])

    a = integers(256, 64)
    check(main, (a,), a[: 128 * blocks].double() @ a[:64].double().T)


def test_the_columns_are_freed_where_the_last_tile_is_given_up(check):
    @T.prim_func
    def relay(X: T.Tensor((128, 32), "float32"), Y: T.Tensor((128, 32), "float32")):
        with T.Kernel(1, threads=128):
            first, second = T.alloc_tmem((128, 32), "float32"), T.alloc_tmem((128, 32), "float32")
            held = T.alloc_shared((128, 32), "float32")
            T.copy(X, first)
            T.copy(first, second)
            T.deallocate_tmem(first)
            T.copy(second, held)
            T.deallocate_tmem(second)
            thread = T.get_thread_binding()
            if thread >= 32:
                T.thread_return()
            for i in T.serial(128):
                Y[i, thread] = held[i, thread]

    x = integers(128, 32, dtype="float32")
    check(relay, (x,), x)


def test_a_tile_that_one_warp_gives_up_lasts_until_the_end(check):
    @T.prim_func
    def relay(X: T.Tensor((128, 32), "float32"), Y: T.Tensor((128, 32), "float32")):
        with T.Kernel(1, threads=128):
            cells = T.alloc_tmem((128, 32), "float32")
            T.copy(X, cells)
            T.copy(cells, Y)
            if T.get_thread_binding() < 32:
                T.deallocate_tmem(cells)

    x = integers(128, 32, dtype="float32")
    check(relay, (x,), x)


@pytest.mark.parametrize("arch", ["sm_100", "sm_120"])
def test_blocks_take_over_those_that_have_not_started(check, arch):
    @T.prim_func
    def double(X: T.Tensor((9, 20, 512), "int32"), Y: T.Tensor((9, 20, 512), "int32")):
        with T.Kernel(9, 20, threads=512) as (bx, by):
            answer, answered = T.alloc_shared((4,), "uint32"), T.alloc_barrier(1)
            x, y, phase = T.alloc_var("int32", bx), T.alloc_var("int32", by), T.alloc_var("int32", 0)
            thread = T.get_thread_binding()
            while True:
                Y[x, y, thread] = 2 * X[x, y, thread]
                T.sync_threads()
                if thread == 0:
                    T.mbarrier_arrive_expect_tx(answered, 16)
                    T.clc_try_cancel(answer, answered)
                T.mbarrier_wait_parity(answered, phase)
                if T.clc_is_canceled(answer) == 0:
                    break
                x, y, phase = T.clc_get_first_ctaid_x(answer), T.clc_get_first_ctaid_y(answer), 1 - phase

    x = torch.randint(1000, (9, 20, 512), dtype=torch.int32)
    check(double, (x,), 2 * x, arch)


def test_a_cluster_takes_over_another_with_one_request(check):
    @T.prim_func
    def double(X: T.Tensor((40, 512), "int32"), Y: T.Tensor((40, 512), "int32")):
        with T.Kernel(40, threads=512, cluster_dims=2) as block:
            answer, answered = T.alloc_shared((4,), "uint32"), T.alloc_cluster_barrier(1)
            x, phase = T.alloc_var("int32", block), T.alloc_var("int32", 0)
            thread, rank = T.get_thread_binding(), T.block_rank_in_cluster()
            while True:
                Y[x, thread] = 2 * X[x, thread]
                if thread == 0:
                    T.mbarrier_arrive_expect_tx(answered, 16)
                T.cluster_sync()
                if rank == 0 and thread == 0:
                    T.clc_try_cancel_multicast(answer, answered)
                T.mbarrier_wait_parity(answered, phase)
                if T.clc_is_canceled(answer) == 0:
                    break
                x, phase = T.clc_get_first_ctaid_x(answer) + rank, 1 - phase
                T.sync_threads()

    x = torch.randint(1000, (40, 512), dtype=torch.int32)
    check(double, (x,), 2 * x)


@pytest.mark.sim
@pytest.mark.parametrize("reader", [0, 32], ids=["the asking warp", "another warp"])
def test_asking_again_after_a_refusal_is_reported(reader):
    @T.prim_func
    def insist(Granted: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=64):  # There is no other block to take over.
            answer, answered = T.alloc_shared((4,), "uint32"), T.alloc_barrier(1)
            for turn in T.serial(2):
                if T.get_thread_binding() == 0:
                    T.mbarrier_arrive_expect_tx(answered, 16)
                    T.clc_try_cancel(answer, answered)
                T.mbarrier_wait_parity(answered, turn)
                if T.get_thread_binding() == reader:
                    Granted[turn] = T.clc_is_canceled(answer)
                T.sync_threads()

    with pytest.raises(tileweave.SimulationError, match=r"(?s)block has already seen one fail.*T\.clc_try_cancel"):
        tileweave.compile(insist, -1, target="sim -arch=sm_100")()


def test_rows_are_gathered_and_scattered(check):
    @T.prim_func
    def permute(X: T.Tensor((20, 96), "float16"), Rows: T.Tensor((8,), "int64"), Y: T.Tensor((8, 64), "float16")):
        with T.Kernel(2, threads=64) as block:
            rows, loaded = T.alloc_shared((4, 64), "float16"), T.alloc_barrier(1)
            if T.get_thread_binding() == 0:
                T.mbarrier_arrive_expect_tx(loaded, T.tma_gather4_bytes(64, "float16"))
                T.tma_gather4(X, rows, 32, [Rows[block * 4 + i] for i in range(4)], barrier=loaded)
            T.mbarrier_wait_parity(loaded, 0)
            for i, j in T.Parallel(4, 64):
                rows[i, j] += 1
            if T.get_thread_binding() == 0:
                T.tma_scatter4(rows, Y, 0, [block + 2 * i for i in range(4)])
                T.tma_store_arrive()
                T.tma_store_wait(0)

    x, rows = integers(20, 96), torch.randperm(20)[:8]
    check(permute, (x, rows), x[rows.view(2, 4).T.flatten(), 32:] + 1)
    with pytest.raises(tileweave.CompileError, match="sm_120a cannot scatter rows"):
        tileweave.compile(permute, target="sim -arch=sm_120")


def test_the_text_form_loses_nothing():
    for program in (programs.pair(T, 128, 128, 128), programs.scaled(T, 128, 32)):
        check_round_trips(program, target="sim -arch=sm_100")


def compile_body(body, arch="sm_100", threads=128):
    staged = T.macro(body)

    @T.prim_func
    def kernel(X: T.Tensor((128, 64), "float32")):
        with T.Kernel(2, threads=threads):
            staged(X, T.alloc_tmem((128, 64), "float32"), T.alloc_shared((128, 64), "float16"))

    tileweave.compile(kernel, target=f"sim -arch={arch}")


def test_too_much_tensor_memory():
    def body(x, cells, tile):
        T.alloc_tmem((2, 128, 256), "float32")  # here

    with refused("needs 512 columns of tensor memory, and only 448 of 512 are left"):
        compile_body(body)


def test_a_slice_that_cuts_a_tile():
    def body(x, cells, tile):
        T.copy(cells[32:96, :], x[0:64, :])  # here

    with refused("must start and end at multiples of 128 rows"):
        compile_body(body)


def test_a_slice_outside_the_tile():
    def body(x, cells, tile):
        for i in T.serial(2):
            T.copy(cells[:, 48 + i : 80 + i], x[:, 0:32])  # here

    with refused("reaches outside"):
        compile_body(body)


def test_a_slice_that_cuts_the_instruction_of_32_rows():
    def body(x, cells, tile):
        short = T.alloc_tmem((32, 64), "float32")
        T.copy(short[:, 0:32], x[0:32, 0:32])  # here

    with refused("must start and end at multiples of 64 columns"):
        compile_body(body)


def test_an_operand_of_32_rows_in_tensor_memory():
    def body(x, cells, tile):
        a, total = T.alloc_tmem((32, 128), "float16"), T.alloc_tmem((32, 64), "float32")
        T.gemm(a, tile, total)  # here

    with refused("A can be in tensor memory only with a multiple of 64 rows"):
        compile_body(body)


def test_a_tile_that_has_been_given_up():
    def body(x, cells, tile):
        T.deallocate_tmem(cells)
        for _ in T.serial(2):
            T.copy(cells, x)  # here

    with refused("has been deallocated"):
        compile_body(body)


def test_giving_up_a_shared_tile():
    def body(x, cells, tile):
        T.deallocate_tmem(tile)  # here

    with refused("is not in tensor memory"):
        compile_body(body)


def test_an_element_access():
    def body(x, cells, tile):
        T.clear(cells)  # here

    with refused("only T.copy and gemms"):
        compile_body(body)


def test_a_copy_by_part_of_a_warpgroup():
    def body(x, cells, tile):
        T.copy(x, cells)  # here

    with refused("needs whole warpgroups"):
        compile_body(body, threads=64)


def test_a_pair_without_a_cluster():
    def body(x, cells, tile):
        T.tcgen05_gemm(tile, tile[0:32, :], cells, transpose_B=True, mbar=None, use_2cta=True)  # here

    with refused("a pair of blocks needs a kernel with a cluster"):
        compile_body(body)


@pytest.mark.parametrize(
    ("arch", "words"), [("sm_120", "has no tensor memory"), ("sm_90", "has no tensor memory"), ("sm_103", "integers")]
)
def test_an_instruction_that_the_target_lacks(arch, words):
    with pytest.raises(tileweave.CompileError, match=words):
        tileweave.compile(programs.one_block(T, 128, 32, 32, "int8", "int32"), target=f"sim -arch={arch}")


def test_a_missing_wait_is_explained_at_its_lines():
    @T.prim_func
    def hasty(A: T.Tensor((128, 64), "float16"), C: T.Tensor((128, 128), "float32")):
        with T.Kernel(1, threads=128):
            a, total = T.alloc_shared((128, 64), "float16"), T.alloc_tmem((128, 128), "float32")
            T.copy(A, a)
            T.tcgen05_gemm(a, a, total, transpose_B=True, clear_accum=True, mbar=None)
            T.copy(total, C)

    with pytest.raises(tileweave.SimulationError, match=r"(?s)race on tensor memory.*wait for") as caught:
        tileweave.compile(hasty, -1, target="sim -arch=sm_100")(integers(128, 64))
    assert "T.tcgen05_gemm(" in str(caught.value) and "T.copy(total, C)" in str(caught.value)
