"""`check_nans` and `strict_bounds`."""

import math
from pathlib import Path

import pytest
import torch

import tileweave
import tileweave.language as T

pytestmark = pytest.mark.sim


def report(kernel, *arguments, **settings):
    kernel(*arguments)
    with tileweave.simulation(**settings), pytest.raises(tileweave.SimulationError) as caught:
        kernel(*arguments)
    return str(caught.value)


def softmax(dtype):
    @T.prim_func
    def kernel(X: T.Tensor((4, 64), dtype), Y: T.Tensor((4, 64), dtype)):
        with T.Kernel(1, threads=32):
            x, peak = T.alloc_fragment((4, 64), dtype), T.alloc_fragment((4,), dtype)
            T.copy(X, x)
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(4, 64):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.copy(x, Y)

    return tileweave.compile(kernel, out_idx=-1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_line_that_makes_a_nan_is_reported_with_its_operands(dtype):
    x = torch.randn(4, 64).to(getattr(torch, dtype))
    x[2] = -math.inf
    text = report(softmax(dtype), x, check_nans=True)
    assert text.startswith("NaN made by -inf - -inf, computed from `x`, `peak`")
    assert "x[i, j] = T.exp(x[i, j] - peak[i])" in text


def test_a_nan_that_is_passed_on_or_discarded_is_not_reported_and_a_functions_is():
    @T.prim_func
    def roots(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32"), least: T.float32):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                Y[i] = T.if_then_else(X[i] < least, 0, T.sqrt(X[i])) + T.max(X[i] / X[i], 1)

    kernel, x = tileweave.compile(roots, out_idx=1), torch.tensor([-2.5, 0, math.nan, 4] * 16)
    with tileweave.simulation(check_nans=True):
        torch.testing.assert_close(kernel(x, 0.0), torch.tensor([1, 1, math.nan, 3] * 16), equal_nan=True)
    assert "sqrt(-2.5), computed from `X`" in report(kernel, x, -3.0, check_nans=True)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_gemm_that_makes_a_nan_is_reported(arch):
    @T.prim_func
    def square(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, C)

    a = torch.ones(64, 64).half()
    a[3, 5], a[5, 7] = math.inf, 0
    text = report(tileweave.compile(square, -1, target=f"sim -arch={arch}"), a, check_nans=True)
    assert text.startswith("NaN made by 5 + inf * 0, in a gemm")
    assert "T.gemm(a, a, c" in text


def paged(through_shared):
    @T.prim_func
    def gather(
        Cache: T.Tensor((8, 16, 64), "float16"), Table: T.Tensor((4,), "int32"), Y: T.Tensor((64, 64), "float16")
    ):
        with T.Kernel(1, threads=128):
            tile, pages = T.alloc_shared((16, 64), "float16"), T.alloc_shared((4,), "int32")
            T.copy(Table, pages)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(Cache[(pages if through_shared else Table)[k], :, :], tile)
                T.copy(tile, Y[k * 16, 0])

    return tileweave.compile(gather, out_idx=-1)


@pytest.mark.parametrize(("through_shared", "page"), [(False, 8), (True, -1)])
def test_a_bad_page_number_is_reported(through_shared, page):
    table = torch.tensor([7, 0, page, 3], dtype=torch.int32)
    text = report(paged(through_shared), torch.randn(8, 16, 64).half(), table, strict_bounds=True)
    assert text.startswith(
        f"out of bounds: index {page}, which comes from memory, on axis 0 of `Cache`, whose size is 8"
    )
    assert "T.copy(Cache[" in text


def test_the_page_just_past_the_end_of_a_flat_cache_is_reported():
    @T.prim_func
    def gather(Cache: T.Tensor((128,), "float32"), Table: T.Tensor((1,), "int32"), Y: T.Tensor((16,), "float32")):
        with T.Kernel(1, threads=32):
            first = Table[0] * 16
            for i in T.Parallel(16):
                Y[i] = Cache[first + i]

    kernel, table = tileweave.compile(gather, out_idx=-1), torch.tensor([8], dtype=torch.int32)
    assert "on axis 0 of `Cache`, whose size is 128" in report(kernel, torch.randn(128), table, strict_bounds=True)


def test_a_ragged_tile_at_a_loaded_offset_is_not_reported_but_a_bad_offset_is():
    @T.prim_func
    def move(X: T.Tensor((100,), "float32"), Starts: T.Tensor((2,), "int32"), Y: T.Tensor((100,), "float32")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment((64,), "float32")
            T.copy(X[Starts[0]], tile)
            for i in T.Parallel(64):
                row = Starts[1] + i
                Y[row] = tile[i]

    kernel, x, y = tileweave.compile(move), torch.randn(100), torch.zeros(100)
    with tileweave.simulation(strict_bounds=True):
        kernel(x, torch.tensor([100, 100], dtype=torch.int32), y)
        kernel(x, torch.tensor([90, 95], dtype=torch.int32), y)
    assert torch.equal(y[95:], x[90:95])
    assert "Y[row] = tile[i]" in report(kernel, x, torch.tensor([0, 101], dtype=torch.int32), y, strict_bounds=True)


def test_attention_is_clean_under_both_checks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    from attention_paged import paged_prefill

    q, (k, v) = torch.randn(1, 100, 1, 64).half(), torch.randn(2, 7, 16, 1, 64).half()
    kernel, table = paged_prefill(1, 100, 1, 1, 64, 16, 64, 64, 2, 128), torch.randperm(7).int()[None]
    expected = kernel(q, k, v, table)
    with tileweave.simulation(check_nans=True, strict_bounds=True):
        torch.testing.assert_close(kernel(q, k, v, table), expected)
