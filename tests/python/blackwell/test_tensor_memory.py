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


@pytest.fixture
def check(target, device):
    """Checks that a program assembles without spills, and is right under several schedules or on the GPU."""

    def check(program, inputs, expected, arch="sm_100"):
        assert " 0 bytes spill stores" in tileweave.compile(program, -1, target=f"cuda -arch={arch}")._compiler_log
        if target == "cuda":
            major, minor = torch.cuda.get_device_capability()
            if major < 10 or (major == 12) != (arch == "sm_120") or (minor == 3 and inputs[0].dtype == torch.int8):
                pytest.skip(f"needs {arch}")
            arch = f"sm_{major}{minor}"
        kernel = tileweave.compile(program, -1, target=f"{target} -arch={arch}")
        for seed in range(3):
            with tileweave.simulation(seed=seed):
                result = kernel(*(tensor.to(device) for tensor in inputs))
            torch.testing.assert_close(result.cpu().double(), expected.double(), rtol=0, atol=0)

    return check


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
    ],
)
def test_gemms(check, size, dtype, transpose_a, transpose_b, threads):
    m, n, k = size
    a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
    result = "int32" if dtype == "int8" else "float32"
    inputs = a.T.contiguous() if transpose_a else a, b.T.contiguous() if transpose_b else b
    program = programs.one_block(T, *size, dtype, result, transpose_a, transpose_b, threads)
    check(program, inputs, a.double() @ b.double())


@pytest.mark.parametrize(("m", "dtype", "threads"), [(128, "float16", 128), (64, "float8_e4m3fn", 256)])
def test_float16_sums(check, m, dtype, threads):
    a, b = integers(m, 64, dtype=dtype), integers(96, 64, dtype=dtype)
    check(programs.one_block(T, m, 96, 64, dtype, "float16", threads=threads), (a, b), a.double() @ b.double().T)


def test_a_pair_of_blocks(check):
    a, b = integers(256, 320), integers(320, 128)
    check(programs.pair(T, 128, 128, 320), (a, b), a.double() @ b.double())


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
