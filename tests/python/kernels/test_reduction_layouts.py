"""Reductions are right however the tile falls on the threads."""

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import assert_same, small_integers


@pytest.mark.parametrize(
    ("shape", "dim", "threads"),
    [
        ((1, 1), 1, 32),
        ((3, 7), 1, 128),
        ((5, 100), 1, 96),
        ((5, 100), 0, 96),
        ((1, 1001), 1, 160),
        ((33, 65), 0, 100),
        ((2, 3000), 1, 1024),
        ((6, 10, 12), 1, 224),
        ((130, 3), 1, 17),
    ],
)
def test_every_element_and_the_old_value_count_once(target, device, shape, dim, threads):
    reduced = shape[:dim] + shape[dim + 1 :]

    @T.prim_func
    def fold(X: T.Tensor(shape), Sums: T.Tensor(reduced), Peaks: T.Tensor(reduced)):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_fragment(shape, "float32")
            sums = T.alloc_fragment(reduced, "float32")
            peaks = T.alloc_shared(reduced, "float32")
            T.copy(X, tile)
            T.fill(sums, 5)
            T.reduce_sum(tile, sums, dim=dim, clear=False)
            T.reduce_max(tile, peaks, dim=dim)
            T.copy(sums, Sums)
            T.copy(peaks, Peaks)

    x = -torch.randint(1, 1000, shape, device=device).float()  # Padding that counted as zero would be the maximum.
    sums, peaks = tileweave.compile(fold, [1, 2], target=target)(x)
    assert_same(sums, x.sum(dim) + 5)
    assert_same(peaks, x.amax(dim))


@pytest.mark.parametrize("policy", [T.GemmWarpPolicy.FullRow, T.GemmWarpPolicy.FullCol])
@pytest.mark.parametrize(("m", "threads"), [(128, 256), (16, 384)])
def test_an_accumulator_is_reduced_along_both_axes_and_broadcast_back(target, device, policy, m, threads):
    @T.prim_func
    def centre(A: T.Tensor((m, 16), "float16"), B: T.Tensor((16, 48), "float16"), C: T.Tensor((m, 48))):
        with T.Kernel(1, threads=threads):
            left = T.alloc_shared(A.shape, "float16")
            right = T.alloc_shared(B.shape, "float16")
            acc = T.alloc_fragment((m, 48), "float32")
            rows = T.alloc_fragment((m,), "float32")
            columns = T.alloc_fragment((48,), "float32")
            T.copy(A, left)
            T.copy(B, right)
            T.gemm(left, right, acc, policy=policy, clear_accum=True)
            T.reduce_sum(acc, rows, dim=1)
            T.reduce_sum(acc, columns, dim=0)
            for i, j in T.Parallel(m, 48):
                C[i, j] = acc[i, j] - rows[i] + 2 * columns[j]

    a, b = small_integers((m, 16), "float16", device), small_integers((16, 48), "float16", device)
    c = a.double() @ b.double()
    assert_same(tileweave.compile(centre, -1, target=target)(a, b), c - c.sum(1, True) + 2 * c.sum(0, True))


def reduce_rows(operation, dtype, target):
    @T.prim_func
    def fold(X: T.Tensor((3, 200), dtype), Y: T.Tensor((3,), dtype)):
        with T.Kernel(1, threads=192):
            tile = T.alloc_fragment(X.shape, dtype)
            result = T.alloc_fragment(Y.shape, dtype)
            T.copy(X, tile)
            operation(tile, result, dim=1)
            T.copy(result, Y)

    return tileweave.compile(fold, -1, target=target)


def test_wide_and_unsigned_data_is_reduced_in_its_own_type(target, device):
    x = torch.randint(2**55, (3, 200), device=device)
    assert torch.equal(reduce_rows(T.reduce_sum, "int64", target)(x), x.sum(1))
    x = torch.randint(2**32, (3, 200))
    result = reduce_rows(T.reduce_max, "uint32", target)(x.to(torch.uint32).to(device))
    assert torch.equal(result.cpu().long(), x.amax(1))


def test_a_maximum_skips_nans_wherever_they_lie(target, device):
    x = torch.randn(3, 200, device=device)
    x[0, 0] = x[1, 199] = x[2, 1:] = torch.nan
    assert_same(reduce_rows(T.reduce_max, "float32", target)(x), x.nan_to_num(-torch.inf).amax(1))
