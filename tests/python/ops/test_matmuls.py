"""Shards here are no whole number of tiles, so a tile that ran over into the next shard would show."""

import pytest

import operator_cases as cases
from operator_cases import FLOATS

RANKS = [1, 2, 3, 4, 8]
TENSOR_PARALLEL = [cases.all_gather_matmul, cases.matmul_reduce_scatter]


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("persistent", [False, True])
def test_all_gather_matmul_matches_torch(check, ranks, persistent):
    check(*(cases.all_gather_matmul(ranks, (70, 40, 72), dtype, persistent) for dtype in FLOATS))


@pytest.mark.parametrize("ranks", RANKS)
def test_matmul_reduce_scatter_matches_torch(check, ranks):
    check(*(cases.matmul_reduce_scatter(ranks, (70, 40, 72), dtype) for dtype in FLOATS))


@pytest.mark.parametrize("dtype", FLOATS)
def test_large_tiles_on_a_grid_that_overfills_the_gpu(check, dtype, target):
    shape = (200, 270, 264) if target == "sim" else (2100, 2600, 1096)
    gathers = [cases.all_gather_matmul(2, shape, dtype, persistent) for persistent in (False, True)]
    check(*gathers, cases.matmul_reduce_scatter(2, shape, dtype), heap_bytes=1 << 28)


@pytest.mark.parametrize("make", [*TENSOR_PARALLEL, *cases.ON_A_SQUARE])
def test_sizes_may_be_odd_or_zero(check, make):
    check(*(make(4, shape) for shape in [(1, 1, 1), (13, 7, 35), (0, 8, 8), (8, 0, 8), (8, 8, 0)]))


@pytest.mark.parametrize("ranks", [1, 4, 9, 16])
@pytest.mark.parametrize("make", cases.ON_A_SQUARE)
def test_a_product_on_a_grid_of_ranks_matches_torch(check, make, ranks, target):
    if target == "cuda" and ranks > 9:
        pytest.skip("a GPU has too few multiprocessors for 16 partitions")
    check(*(make(ranks, dtype=dtype) for dtype in FLOATS))


@pytest.mark.parametrize("make", cases.ON_A_SQUARE)
def test_a_product_on_a_grid_takes_large_tiles(check, make, target):
    check(make(4, (140, 270, 130) if target == "sim" else (1400, 2700, 1300)), heap_bytes=1 << 26)
