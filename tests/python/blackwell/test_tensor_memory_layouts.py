"""T.annotate_layout gives each element of a tile its lane and column of tensor memory."""

import pytest
import torch

import tileweave
import tileweave.language as T
from blackwell_programs import integers
from gemm_cases import uses
from generated.test_round_trip import check_round_trips
from kernel_runner import refused

pytestmark = pytest.mark.filterwarnings("error:possible race")


def half_lanes(row):
    return row // 16 * 32 + row % 16


def relay(shape, layout, dtype, threads=128, *, part, view=None):
    """Stores all of X, and loads `part` of it. A slice or a view would show a mistake that both copies share."""
    seen = torch.empty(shape, dtype=getattr(torch, dtype))
    seen_shape, seen_type = view or (shape, dtype)
    result = seen.view(getattr(torch, seen_type)).view(seen_shape)[part].shape

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(result, seen_type)):
        with T.Kernel(1, threads=threads):
            cells, after = T.alloc_tmem(shape, dtype), T.alloc_tmem((128, 8), "float32")
            zeros = T.alloc_fragment((128, 8), "float32")
            T.annotate_layout({cells: layout})
            T.copy(X, cells)
            T.clear(zeros)
            T.copy(zeros, after)
            T.copy(T.view(cells, seen_shape, seen_type)[part], Y)

    return main


ALL = slice(None)


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "threads", "part"),
    [
        ((24, 128), lambda i, j: (j, i), "float32", 256, (slice(5, 11), ALL)),
        ((4, 6, 32), lambda i, j, k: (k + 32 * i, j), "float32", 128, (ALL, 4, ALL)),
        ((3, 8, 5, 16), lambda a, i, j, k: (i + 8 * k, 3 * j + a), "int32", 128, (slice(1, 3), ALL, slice(2, 5), ALL)),
        ((128, 3, 8), lambda i, a, j: (i, 8 * a + j), "float32", 256, (ALL, ALL, slice(2, 6))),
        ((256, 8), lambda i, j: (i // 2, i % 2 * 20 + j), "float32", 256, (ALL, slice(3, 4))),
        ((512, 4), lambda i, j: (i % 128, i // 128 * 4 + j), "float32", 256, (slice(128, 512 - 128), ALL)),
        ((128, 16), lambda i, j: (i, j % 4 * 4 + j // 4), "float32", 128, (ALL, slice(5, 7))),
        ((128, 96), lambda i, j: (i, j % 3 * 32 + j // 3), "int8", 128, (ALL, slice(48, 96))),
        ((32, 4, 16), lambda i, a, j: (i + 32 * a, j), "float32", 128, (ALL, ALL, slice(0, 8))),
        ((2, 64, 16), lambda a, i, j: (half_lanes(i) + 16 * a, j), "float32", 256, (1, ALL, slice(4, 12))),
        ((128, 24), lambda i, j: (i, 2 * j), "bfloat16", 128, (ALL, slice(3, 9))),
        ((16, 64), lambda i, j: (half_lanes(j), i), "float16", 128, (slice(4, 12), ALL)),
        ((3, 128, 8), lambda a, i, j: (i, j // 4 * 12 + a * 4 + j % 4), "int8", 128, (2, ALL, ALL)),
        ((3, 6, 128), T.Layout((6, 128), lambda i, j: (j, i)), "float16", 128, (slice(1, 3), slice(2, 4), ALL)),
        ((3, 6, 128), lambda a, i, j: (a, j, i), "float16", 128, (2, ALL, ALL)),
    ],
)
def test_a_slice_finds_the_elements_of_a_whole_copy(check, shape, layout, dtype, threads, part):
    x = torch.randint(-100, 100, shape).to(getattr(torch, dtype))
    check(relay(shape, layout, dtype, threads, part=part), (x,), x[part])


@pytest.mark.parametrize(
    ("view", "part"),
    [(((4, 32, 16), "int16"), (ALL, ALL, slice(2, 8))), (((32, 4, 2, 4), "int32"), (ALL, ALL, 1, ALL))],
)
def test_a_view_has_the_same_bytes_in_row_major_order(check, view, part):
    x = torch.randint(1 << 30, (128, 8), dtype=torch.int32)
    program = relay((128, 8), lambda i, j: (i % 4 * 32 + i // 4, j), "int32", part=part, view=view)
    check(program, (x,), x.view(getattr(torch, view[1])).view(view[0])[part])


def test_a_fragment_takes_the_layout_and_a_slice_may_start_at_run_time(check):
    @T.prim_func
    def main(X: T.Tensor((16, 6, 8), "float32"), Y: T.Tensor((3, 16, 2, 8), "float32")):
        with T.Kernel(1, threads=128):
            cells, held = T.alloc_tmem((16, 6, 8), "float32"), T.alloc_fragment((16, 2, 8), "float32")
            T.copy(X, cells)
            for step in T.serial(3):
                T.copy(cells[:, 2 * step : 2 * step + 2, :], held)
                T.copy(held, Y[step, :, :, :])
            T.annotate_layout({cells: lambda i, j, k: (i + 16 * k, j % 2 + j // 2 * 8)})

    x = torch.randn(16, 6, 8)
    check(main, (x,), x.view(16, 3, 2, 8).transpose(0, 1))
    check_round_trips(main, target="sim -arch=sm_100")
    assert not uses(tileweave.compile(main, -1, target="sim -arch=sm_100"), "st.shared")


def product(m, n, layout, dtype="float32", a_layout=None):
    """Two products side by side. The second is added to the first, which has come by a copy."""

    @T.prim_func
    def main(A: T.Tensor((m, 32), "float16"), B: T.Tensor((n, 32), "float16"), C: T.Tensor((m, n), dtype)):
        with T.Kernel(1, threads=128):
            a = (T.alloc_tmem if a_layout else T.alloc_shared)((m, 32), "float16")
            b, totals = T.alloc_shared((n, 32), "float16"), T.alloc_tmem((m, 2, n), dtype)
            T.annotate_layout({totals: layout, **({a: a_layout} if a_layout else {})})
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, totals[:, 0, :], transpose_B=True, clear_accum=True)
            T.copy(totals[:, 0, :], totals[:, 1, :])
            T.gemm(a, b, totals[:, 1, :], transpose_B=True)
            T.copy(totals[:, 1, :], C)

    return main


@pytest.mark.parametrize(
    ("m", "n", "layout", "options"),
    [
        (128, 32, lambda i, a, j: (i, 32 * a + j), {"a_layout": lambda i, j: (i, j)}),
        (256, 16, lambda i, a, j: (i % 128, i // 128 * 32 + 16 * a + j), {}),
        (256, 16, lambda i, a, j: (i % 128, i // 128 * 16 + 32 * a + j), {}),
        (128, 16, lambda i, a, j: (i, 32 * a + 2 * j), {"dtype": "float16"}),
        (64, 16, lambda i, a, j: (half_lanes(i) + 16 * a, j), {}),
        (64, 16, lambda i, a, j: (half_lanes(i), 16 * a + j), {"a_layout": lambda i, j: (half_lanes(i), j)}),
        (64, 128, lambda i, a, j: (i + j // 64 * 64, 64 * a + j % 64), {}),
        (64, 128, lambda i, a, j: (i + j // 32 % 2 * 64, 64 * a + j // 64 * 32 + j % 32), {}),
        (32, 256, lambda i, a, j: (i + j // 64 * 32, 64 * a + j % 64), {}),
    ],
)
def test_a_gemm_takes_any_layout_that_an_instruction_has(check, m, n, layout, options):
    a, b = integers(m, 32), integers(n, 32)
    check(product(m, n, layout, **options), (a, b), 2 * a.double() @ b.double().T)


@pytest.mark.parametrize(
    ("m", "n", "layout", "options", "words"),
    [
        (128, 128, lambda i, a, j: (j, 128 * a + i), {}, "put row m in lane m"),
        (128, 16, lambda i, a, j: (i, 2 * j + a), {}, "with its elements in order"),
        (128, 16, lambda i, a, j: (i, 16 * a + j), {"dtype": "float16"}, "each sum takes a 32-bit cell"),
        (128, 16, lambda i, a, j: (i, 16 * a + j), {"a_layout": lambda i, j: (i, 2 * j)}, "with no gaps"),
        (64, 32, lambda i, a, j: (i + j // 16 * 64, 16 * a + j % 16), {}, "over the lanes, not 32"),
        (
            64,
            16,
            lambda i, a, j: (half_lanes(i) + 16 * a, j),
            {"a_layout": lambda i, j: (half_lanes(i), j)},
            "same lanes",
        ),
    ],
)
def test_a_gemm_refuses_other_layouts(m, n, layout, options, words):
    with pytest.raises(tileweave.CompileError, match=rf"(?s)T\.gemm.*{words}|{words}.*T\.gemm"):
        tileweave.compile(product(m, n, layout, **options), target="sim -arch=sm_100")


def test_a_pair_of_64_rows_needs_its_own_layout(check):
    def pair(layout):
        @T.prim_func
        def main(A: T.Tensor((128, 32), "float16"), C: T.Tensor((128, 32), "float32")):
            with T.Kernel(2, threads=128, cluster_dims=2) as block:
                a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((16, 32), "float16")
                total, done = T.alloc_tmem((64, 32), "float32"), T.alloc_barrier(1)
                T.annotate_layout({total: layout})
                T.copy(A[block * 64, 0], a)
                T.copy(A[block * 16, 0], b)
                T.cluster_sync()
                T.tcgen05_gemm(a, b, total, transpose_B=True, clear_accum=True, mbar=done, use_2cta=True)
                T.mbarrier_wait_parity(done, 0)
                T.copy(total, C[block * 64, 0])

        return main

    a = integers(128, 32)
    check(pair(lambda i, j: (i + j // 16 * 64, j % 16)), (a,), a.double() @ a[:32].double().T)
    with pytest.raises(tileweave.CompileError, match="second half of its 32 columns in lanes 64 to 127"):
        tileweave.compile(pair(lambda i, j: (half_lanes(i), j)), target="sim -arch=sm_100")


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        (lambda i, j: i * 16 + j, "must give a lane and a column"),
        (lambda i, j: (i + j, j), "gives the lane 142"),
        (lambda i, j: (i, j - 1), "gives the column -1"),
        (lambda i, j: (i, 40 * j), "gives the column 600"),
        (lambda i, j: (i, j // 2), "two elements in lane 0, column 0"),
        (lambda i, j: (i, j ^ (i % 8)), "not regular enough"),
        (lambda i, j: (i, 15 - j), "not regular enough"),
        (T.Layout((128, 24), lambda i, j: (i, j)), "the layout is for shape"),
        (T.Fragment((128, 16), lambda i, j: (i, j)), "takes a T.Layout"),
    ],
)
def test_a_layout_that_tensor_memory_cannot_have(layout, words):
    with refused(words):

        @T.prim_func
        def main():
            with T.Kernel(1, threads=128):
                cells = T.alloc_tmem((128, 16), "float32")
                T.annotate_layout({cells: layout})  # here


@pytest.mark.parametrize(
    ("layout", "view", "part", "words"),
    [
        (lambda i, j: (i, j), None, (slice(0, 64), ALL), "must take all 128 lanes"),
        (lambda i, j: (i, j), ((4, 32, 24), "float16"), (ALL, slice(8, 24), ALL), "the same half of each 32"),
        (lambda i, j: (i, j), None, (ALL, slice(1, 9)), "whole 32-bit cells"),
        (lambda i, j: (i, j // 8 * 16 + j % 8), None, (ALL, slice(6, 10)), "may cut a group"),
        (lambda i, j: (i, j), ((96, 32), "float16"), (ALL, ALL), "does not step evenly along axis 1"),
        (lambda i, j: (i, 2 * j), ((128, 12), "float32"), (ALL, ALL), "cannot reinterpret"),
    ],
)
def test_a_copy_that_the_layout_rules_out(layout, view, part, words):
    with pytest.raises(tileweave.CompileError, match=rf"(?s){words}.*T\.copy\(T\.view.*T\.annotate_layout"):
        tileweave.compile(relay((128, 24), layout, "float16", part=part, view=view), target="sim -arch=sm_100")
