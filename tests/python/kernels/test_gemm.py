"""`T.gemm` in every form, on every path."""

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import PATHS, Gemm, assert_same, compile_on, small_integers, uses

pytestmark = pytest.mark.usefixtures("tiles_as_written")

BOTH_INSTRUCTIONS = ["tuned", "ampere"]


@pytest.mark.parametrize("path", BOTH_INSTRUCTIONS)
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_operands_may_be_transposed(target, device, path, transpose_a, transpose_b):
    kernel = Gemm(transpose_a=transpose_a, transpose_b=transpose_b).check(target, device, path)
    assert uses(kernel, "wgmma" if path == "tuned" else "ldmatrix")


@pytest.mark.parametrize("in_registers", ["a", "b", "ab"])
@pytest.mark.parametrize("transposed", [False, True])
def test_operands_may_be_fragments(target, device, in_registers, transposed):
    kernel = Gemm(in_registers=in_registers, transpose_a=transposed, transpose_b=transposed).check(target, device)
    assert uses(kernel, "wgmma" if in_registers == "a" else "mma.sync")


@pytest.mark.parametrize("path", BOTH_INSTRUCTIONS)
@pytest.mark.parametrize("policy", list(T.GemmWarpPolicy))
def test_policy_never_changes_the_result(target, device, path, policy):
    Gemm(tile=(128, 64, 32), threads=256, policy=policy, in_registers="a").check(target, device, path)


@pytest.mark.parametrize("path", BOTH_INSTRUCTIONS)
@pytest.mark.parametrize(
    ("a", "b", "c"),
    [
        ("float16", "float16", "float16"),
        ("bfloat16", "bfloat16", "float32"),
        ("float32", "float32", "float32"),
        ("tfloat32", "tfloat32", "float32"),
        ("float8_e4m3fn", "float8_e5m2", "float32"),
        ("float8_e4m3fn", "float8_e4m3fn", "float16"),
        ("int8", "int8", "int32"),
        ("uint8", "int8", "int32"),
        ("float64", "float64", "float64"),
    ],
)
def test_every_type_is_multiplied_on_tensor_cores(target, device, path, a, b, c):
    kernel = Gemm(size=(64, 64, 96), a=a, b=b, c=c, transpose_b=True).check(target, device, path)
    assert uses(kernel, "wgmma") or uses(kernel, "mma.sync")


@pytest.mark.parametrize(("a", "c"), [("float32", "float32"), ("int8", "int32"), ("float64", "float64")])
def test_types_that_hardware_cannot_transpose_may_still_be_transposed(target, device, a, c):
    Gemm(size=(64, 64, 64), a=a, c=c, transpose_a=True).check(target, device)


@pytest.mark.parametrize("path", BOTH_INSTRUCTIONS)
def test_four_bit_integers_are_multiplied_on_tensor_cores(target, device, path):
    def packed(values):
        return (values[:, 0::2] & 15 | values[:, 1::2] << 4).to(torch.int8)

    a, b = torch.randint(-8, 8, (2, 64, 256), device=device)
    case = Gemm(size=(64, 64, 256), tile=(64, 64, 128), a="int4", c="int32", transpose_b=True)
    kernel = compile_on(path, target, case.function())
    assert_same(kernel(packed(a), packed(b)), a.double() @ b.double().T)
    assert uses(kernel, "wgmma" if path == "tuned" else "mma.sync")


@pytest.mark.parametrize("groups", [2, 4])
def test_a_tile_of_int4_weights_may_hold_several_groups(target, device, examples, groups):
    example = examples("gemm_int4")
    a, w = small_integers((5, 640), "float16", device), torch.randint(256, (70, 320), device=device).byte()
    w = w.view(torch.int32)
    scales = small_integers((70, 5), "float16", device)
    kernel = example.matmul_int4(5, 70, 640, block_M=16, block_N=64, threads=128, groups=groups)
    assert_same(kernel(a, w, scales), (a.float() @ example.dequantize(w, scales).float().T).half())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("word", "width", "zero"), [("uint32", 4, 0), ("int32", 4, 8), ("int32", 2, 1), ("uint32", 8, 128)]
)
def test_neighbours_that_are_half_a_word_apart_are_unpacked_together(target, device, dtype, word, width, zero):
    count = 32 // width

    def bit_of(column):
        return column % count // 2 * width + column % 2 * 16

    @T.prim_func
    def unpack(W: T.Tensor((128,), word), Y: T.Tensor((128, count), dtype)):
        with T.Kernel(1):
            held = T.alloc_fragment((128,), word)
            T.copy(W, held)
            for i, j in T.Parallel(128, count):
                Y[i, j] = T.cast(T.int32((held[i] >> bit_of(j)) & (2**width - 1)) - zero, dtype)

    words = torch.randint(256, (512,), generator=torch.Generator().manual_seed(0)).byte().view(torch.int32)
    expected = ((words[:, None] >> bit_of(torch.arange(count)).int()) & (2**width - 1)) - zero
    kernel = tileweave.compile(unpack, out_idx=[1], target=target)
    assert_same(kernel(words.view(getattr(torch, word)).to(device)).cpu(), expected)
    assert uses(kernel, "lop3") == (width < 8 or dtype == "float16")


def few_rows(rows, transpose_a, transpose_b, threads, dtype="float16"):
    a_shape, b_shape = (192, rows) if transpose_a else (rows, 192), (128, 192) if transpose_b else (192, 128)

    @T.prim_func
    def product(A: T.Tensor(a_shape, dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((rows, 128), "float32")):
        with T.Kernel(1, threads=threads):
            a = T.alloc_shared((64, rows) if transpose_a else (rows, 64), dtype)
            b = T.alloc_shared((128, 64) if transpose_b else (64, 128), dtype)
            c = T.alloc_fragment((rows, 128), "float32")
            T.fill(c, 1)
            T.fill(c[1:3, 8:], 2)
            for k in T.Pipelined(3, num_stages=3):
                T.copy(A[k * 64, 0] if transpose_a else A[0, k * 64], a)
                T.copy(B[0, k * 64] if transpose_b else B[k * 64, 0], b)
                T.gemm(a, b, c, transpose_a, transpose_b)
            for i, j in T.Parallel(rows, 128):
                c[i, j] += i
            T.copy(c, C)

    return product, a_shape, b_shape


@pytest.mark.parametrize(
    "form",
    [(16, False, True, 128), (8, False, False, 128), (16, True, False, 256), (16, False, True, 128, "float8_e4m3fn")],
)
def test_a_product_of_few_rows_is_transposed_for_wgmma(target, device, form):
    function, *shapes = few_rows(*form)
    a, b = (small_integers(shape, form[4] if form[4:] else "float16", device) for shape in shapes)
    expected = (a.float().T if form[1] else a.float()) @ (b.float().T if form[2] else b.float())
    expected += 1 + torch.arange(form[0], device=device)[:, None]
    expected[1:3, 8:] += 1
    kernel = tileweave.compile(function, out_idx=[2], target=target)
    assert_same(kernel(a, b), expected)
    assert uses(kernel, "wgmma")


@pytest.mark.parametrize(
    ("tile", "threads"), [((16, 8, 16), 32), ((16, 32, 32), 128), ((16, 16, 16), 256), ((48, 40, 48), 96)]
)
def test_small_tiles_and_odd_warp_counts_use_tensor_cores(target, device, tile, threads):
    assert uses(Gemm(size=(48, 80, 96), tile=tile, threads=threads).check(target, device), "mma.sync")


@pytest.mark.parametrize(
    ("tile", "threads"), [((1, 64, 32), 128), ((20, 12, 24), 64), ((7, 5, 3), 32), ((16, 8, 16), 48)]
)
def test_shapes_that_no_instruction_fits_still_work(target, device, tile, threads):
    Gemm(size=(21, 70, 50), tile=tile, threads=threads).check(target, device)


@pytest.mark.parametrize("path", PATHS)
def test_dynamic_sizes_may_be_ragged_odd_or_zero(target, device, path):
    case = Gemm(dynamic=True, stages=3)
    kernel = compile_on(path, target, case.function())
    for size in [(64, 64, 32), (70, 72, 136), (65, 67, 33), (1, 1, 1), (0, 64, 64), (64, 0, 64), (40, 64, 0)]:
        case.run(kernel, device, size)


@pytest.mark.parametrize("size", [(100, 72, 40), (63, 65, 31)])
def test_constant_sizes_need_not_divide_the_tile(target, device, size):
    Gemm(size=size).check(target, device)


@pytest.mark.parametrize("path", ["tuned", "unspecialized"])
@pytest.mark.parametrize("stages", [0, 1, 2, 5])
def test_stage_count_changes_nothing_for_any_trip_count(target, device, path, stages):
    case = Gemm(dynamic=True, stages=stages)
    kernel = compile_on(path, target, case.function())
    for iterations in (0, 1, 2, 4, 5, 11):
        case.run(kernel, device, (64, 64, 32 * iterations))


@pytest.mark.parametrize(("path", "m"), [("tuned", 64), ("ampere", 64), ("tuned", 5)])
def test_clear_accum_may_be_decided_at_run_time(target, device, path, m):
    @T.prim_func
    def restart(A: T.Tensor((m, 128), "float16"), B: T.Tensor((128, 64), "float16"), at: T.int32, C: T.Tensor((m, 64))):
        with T.Kernel(1):
            A_tile = T.alloc_shared((m, 32), "float16")
            B_tile = T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((m, 64), "float32")
            T.fill(acc, 7)
            for k in T.Pipelined(4, num_stages=3):
                T.copy(A[0, k * 32], A_tile)
                T.copy(B[k * 32, 0], B_tile)
                T.gemm(A_tile, B_tile, acc, clear_accum=k == at)
            T.copy(acc, C)

    a, b = small_integers((m, 128), "float16", device), small_integers((128, 64), "float16", device)
    kernel = compile_on(path, target, restart)
    assert_same(kernel(a, b, 2), a[:, 64:].double() @ b[64:].double())
    assert_same(kernel(a, b, -1), a.double() @ b.double() + 7)


@pytest.mark.parametrize("path", BOTH_INSTRUCTIONS)
@pytest.mark.parametrize(("row", "depth", "column"), [(64, 96, 64), (8, 16, 32), (3, 5, 7)])
def test_operands_may_be_windows_of_ring_slots(target, device, path, row, depth, column):
    Ring = T.Tensor((2, 128, 128), "float16")

    @T.prim_func
    def windows(A: Ring, B: Ring, slot: T.int32, C: T.Tensor((64, 32))):
        with T.Kernel(1):
            A_ring = T.alloc_shared(A.shape, "float16")
            B_ring = T.alloc_shared(B.shape, "float16")
            acc = T.alloc_fragment((64, 32), "float32")
            T.copy(A, A_ring)
            T.copy(B, B_ring)
            left = A_ring[slot, row : row + 64, depth : depth + 32]
            T.gemm(left, B_ring[1 - slot, depth : depth + 32, column : column + 32], acc, clear_accum=True)
            T.copy(acc, C)

    a, b = small_integers((2, 2, 128, 128), "float16", device)
    expected = a[1, row:, depth:][:64, :32].double() @ b[0, depth:, column:][:32, :32].double()
    assert_same(compile_on(path, target, windows)(a, b, 1), expected)


def test_result_and_left_operand_may_be_windows_of_fragments(target, device):
    Square = T.Tensor((64, 64), "float16")

    @T.prim_func
    def windows(A: Square, B: Square, C: T.Tensor((64, 128))):
        with T.Kernel(1):
            left = T.alloc_fragment((64, 64), "float16")
            right = T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 128), "float32")
            T.copy(A, left)
            T.copy(B, right)
            T.fill(acc, 1)
            T.gemm(left[:, 32:], right[:32, :], acc[:, 64:])
            T.copy(acc, C)

    a, b = small_integers((2, 64, 64), "float16", device)
    expected = torch.ones(64, 128, device=device)
    expected[:, 64:] += a[:, 32:].float() @ b[:32].float()
    assert_same(tileweave.compile(windows, -1, target=target)(a, b), expected)


@pytest.mark.parametrize("path", BOTH_INSTRUCTIONS)
def test_each_thread_range_runs_a_gemm_of_its_own(target, device, path):
    @T.macro
    def product(A, B, C, part, rows):
        A_tile = T.alloc_shared((rows, 32), "float16")
        B_tile = T.alloc_shared((32, 64), "float16")
        acc = T.alloc_fragment((rows, 64), "float32")
        T.clear(acc)
        for k in T.Pipelined(3, num_stages=2):
            T.copy(A[part * 64, k * 32], A_tile)
            T.copy(B[k * 32, 0], B_tile)
            T.gemm(A_tile, B_tile, acc)
        T.copy(acc, C[part * 64, 0])

    @T.prim_func
    def roles(A: T.Tensor((144, 96), "float16"), B: T.Tensor((96, 64), "float16"), C: T.Tensor((144, 64))):
        with T.Kernel(1, threads=320):
            tx = T.get_thread_binding()
            if tx < 128:
                product(A, B, C, 0, 64)
            elif tx < 256:
                product(A, B, C, 1, 64)
            elif tx >= 288:
                product(A, B, C, 2, 16)

    a, b = small_integers((144, 96), "float16", device), small_integers((96, 64), "float16", device)
    kernel = compile_on(path, target, roles)
    assert_same(kernel(a, b), a.double() @ b.double())
    assert uses(kernel, "wgmma") == (path == "tuned")


@pytest.mark.parametrize(("a_scope", "transpose_b"), [("shared", True), ("local.fragment", False)])
def test_float32_precision_is_kept_on_request(a_scope, transpose_b, target, device):
    def product(precision):
        @T.prim_func
        def main(
            A: T.Tensor((64, 128), "float32"), B: T.Tensor((128, 32), "float32"), C: T.Tensor((64, 32), "float32")
        ):
            with T.Kernel(1):
                a, b = T.alloc_buffer((64, 32), "float32", a_scope), T.alloc_shared((32, 32), "float32")
                c = T.alloc_fragment((64, 32), "float32")
                for k in T.Pipelined(4, num_stages=2):
                    T.copy(A[0, k * 32], a)
                    (T.transpose if transpose_b else T.copy)(B[k * 32 : k * 32 + 32, :], b)
                    T.gemm(a, b, c, transpose_B=transpose_b, clear_accum=k == 0, precision=precision)
                T.copy(c, C)

        return tileweave.compile(main, out_idx=2)(a.to(device), b.to(device)).cpu().double()

    a, b = torch.randn(64, 128), torch.randn(128, 32)
    a[0, 5], a[1, 5], a[2], b[5] = float("inf"), float("nan"), 0, b[5].round() / 8 + 1 / 16
    a[2, 5] = torch.finfo(torch.float32).max
    wanted = a.double() @ b.double()
    torch.testing.assert_close(product("float32"), wanted, rtol=1e-6, atol=2e-5, equal_nan=True)
    assert (product("tf32") - wanted)[3:].abs().max() > 1e-3
