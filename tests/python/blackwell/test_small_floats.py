"""Floats of 4 and 6 bits: TMA copies them, packed or not, and gemms in tensor memory multiply them."""

import pytest
import torch

import tileweave
import tileweave.language as T
from blackwell_programs import integers, small_floats
from evaluator import evaluate, packed
from generated.test_round_trip import check_round_trips
from kernel_runner import assert_equal, refused, run

pytestmark = pytest.mark.filterwarnings("error:possible race")

FP4 = "float4_e2m1fn"


def operand(rows, columns, dtype):
    if dtype.startswith("float8"):
        values = integers(rows, columns, dtype=dtype)
        return values, values.double()
    return small_floats(rows, columns, dtype)


def in_shared(dtype):
    return T.float4_e2m1_unpacked if dtype == FP4 else dtype


def product(m, a_type, b_type, transpose_b):
    """Of `m` x 256 by 256 x 128, with plain copies."""
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        A: T.Tensor((rows, 256), a_type),
        B: T.Tensor((128, 256) if transpose_b else (256, 128), b_type),
        C: T.Tensor((m, 128), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((m, 128), in_shared(a_type)), T.alloc_shared((128, 128), in_shared(b_type))
            total = T.alloc_tmem((m, 128), "float32")
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 128], a)
                T.copy(B[0, k * 128] if transpose_b else B[k * 128, 0], b)
                T.gemm(a, b, total, transpose_B=transpose_b, clear_accum=k == 0)
            T.copy(total, C)

    return main


@pytest.mark.parametrize(
    ("m", "a_type", "b_type", "transpose_b"),
    [(128, FP4, "float8_e5m2", True), (64, "float6_e2m3fn", FP4, False), (32, FP4, "float6_e3m2fn", True)],
)
def test_any_two_are_multiplied_and_missing_rows_are_zeros(check, m, a_type, b_type, transpose_b):
    (a, left), (b, right) = operand(m - 3, 256, a_type), operand(*((128, 256) if transpose_b else (256, 128)), b_type)
    expected = torch.nn.functional.pad(left @ (right.T if transpose_b else right), (0, 0, 0, 3))
    check(product(m, a_type, b_type, transpose_b), (a, b), expected)


def test_the_evaluator_and_the_text_form_know_them():
    program = product(32, "float6_e2m3fn", FP4, True)
    check_round_trips(program, target="sim -arch=sm_100")
    (a, left), (b, right) = small_floats(32, 256, "float6_e2m3fn"), small_floats(128, 256, FP4)
    result = torch.empty(32, 128)
    evaluate(program, packed(a, 6), packed(b, 4), result)
    assert_equal(result, left @ right.T)


def test_a_barrier_counts_the_packed_bytes(check):
    @T.prim_func
    def square(A: T.Tensor((64, 256), FP4), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, total = T.alloc_shared((64, 256), T.float4_e2m1_unpacked), T.alloc_tmem((64, 64), "float32")
            loaded = T.alloc_barrier(128)
            T.tma_copy(A, a, barrier=loaded)
            T.mbarrier_arrive(loaded)
            T.mbarrier_wait_parity(loaded, 0)
            T.gemm(a, a, total, transpose_B=True, clear_accum=True)
            T.copy(total, C)

    a, values = small_floats(64, 256, FP4)
    check(square, (a,), values @ values.T)


def test_tma_copies_packed_tiles_both_ways():
    @T.prim_func
    def shift(X: T.Tensor((20, 576), FP4), Y: T.Tensor((20, 576), FP4)):
        with T.Kernel(1, threads=32):
            tile, loaded = T.alloc_shared((16, 128), FP4), T.alloc_barrier(32)
            T.tma_copy(X[8, 480], tile, barrier=loaded)
            T.mbarrier_arrive(loaded)
            T.mbarrier_wait_parity(loaded, 0)
            T.tma_copy(tile, Y[2, 64])
            T.tma_store_wait(0)

    x, expected = torch.randint(256, (20, 288), dtype=torch.uint8), torch.zeros(20, 288, dtype=torch.uint8)
    expected[2:14, 32:80] = x[8:, 240:]
    assert_equal(run(shift, x, torch.zeros_like(x)), expected)


def compile_body(body, arch="sm_100"):
    staged = T.macro(body)

    @T.prim_func
    def kernel(X: T.Tensor((128, 256), FP4)):
        with T.Kernel(1, threads=128):
            staged(X, T.alloc_shared((128, 128), T.float4_e2m1_unpacked))

    tileweave.compile(kernel, target=f"sim -arch={arch}")


def test_an_unpacked_tile_has_no_elements():
    def reads(x, tile):
        x[0, 0] = tile[0, 0]  # here

    def clears(x, tile):
        T.clear(tile)  # here

    for body in (reads, clears):
        with refused("cannot read, write or compute a single float4_e2m1fn"):
            compile_body(body)


def test_an_unpacked_tile_is_not_copied_out():
    def copies(x, tile):
        T.copy(tile, x[0, 0])  # here

    def stores(x, tile):
        T.tma_copy(tile, x[0, 0])  # here

    for body in (copies, stores):
        with refused("cannot (copy|store) the (float4_e2m1_)?unpacked"):
            compile_body(body)


def test_only_shared_tiles_are_unpacked():
    def body(x, tile):
        T.alloc_fragment((128, 128), T.float4_e2m1_unpacked)  # here

    with refused("only for shared tiles"):
        compile_body(body)


@pytest.mark.parametrize(("arch", "words"), [("sm_100", "unpacks 128 elements at a time"), ("sm_90", "cannot unpack")])
def test_a_load_that_tma_cannot_do(arch, words):
    def body(x, tile):
        T.copy(x[0, 64], tile)  # here

    with refused(words):
        compile_body(body, arch)


def test_unpacked_tiles_into_a_fragment():
    def body(x, tile):
        T.gemm(tile, tile, T.alloc_fragment((128, 128), "float32"), transpose_B=True)  # here

    with refused("only be multiplied into tensor memory"):
        compile_body(body)


def test_packed_tiles_into_tensor_memory():
    def body(x, tile):
        dense = T.alloc_shared((128, 128), FP4)
        T.gemm(dense, dense, T.alloc_tmem((128, 128), "float32"), transpose_B=True)  # here

    with refused("allocate the tiles as T.float4_e2m1_unpacked"):
        compile_body(body)
