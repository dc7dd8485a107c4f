"""Masks around a gemm, which the tiles that lie wholly within them skip."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, run

pytestmark = pytest.mark.usefixtures("tiles_as_written")

ROWS, KEYS, TILE, HIDDEN = 128, 384, 64, -4096.0

MASKS = {
    "causal": lambda row, key, n: key <= row + 100,
    "window": lambda row, key, n: (key <= row + 200) & (row - 20 < key),
    "ragged": lambda row, key, n: (key < n) & (row < n - 180),
    "either": lambda row, key, n: (key < 70) | (key >= row + 128),
    "negated": lambda row, key, n: ~((key >= n) | (key < row)),
}


def masked_products(visible, form):
    @T.prim_func
    def kernel(
        Q: T.Tensor((ROWS, 32), "float16"),
        K: T.Tensor((KEYS, 32), "float16"),
        Length: T.Tensor((1,), "int32"),
        Out: T.Tensor((ROWS, KEYS), "float32"),
    ):
        with T.Kernel(ROWS // TILE, threads=128) as bx:
            q, keys = T.alloc_shared((TILE, 32), "float16"), T.alloc_shared((TILE, 32), "float16")
            scores = T.alloc_fragment((TILE, TILE), "float32")
            n = Length[0]
            T.copy(Q[bx * TILE, 0], q)
            for k in T.Pipelined(KEYS // TILE, num_stages=2):
                T.copy(K[k * TILE, 0], keys)
                if form == "before":
                    for i, j in T.Parallel(TILE, TILE):
                        scores[i, j] = 0 if visible(bx * TILE + i, k * TILE + j, n) else HIDDEN
                T.gemm(q, keys, scores, transpose_B=True, clear_accum=form != "before")
                if form == "after":
                    for i, j in T.Parallel(TILE, TILE):
                        shows = visible(bx * TILE + i, k * TILE + j, n)
                        scores[i, j] = scores[i, j] if shows else HIDDEN
                if form == "branch":
                    for i, j in T.Parallel(TILE, TILE):
                        if not visible(bx * TILE + i, k * TILE + j, n):
                            scores[i, j] = HIDDEN
                T.copy(scores, Out[bx * TILE, k * TILE])

    return kernel


@pytest.mark.parametrize("form", ["before", "after", "branch"])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("arch", [None, *(pytest.param(arch, marks=pytest.mark.sim) for arch in ("sm_80", "sm_100"))])
def test_a_mask_hides_the_same_elements_as_ever(arch, mask, form):
    kernel = masked_products(MASKS[mask], form)
    target = arch and f"sim -arch={arch}"
    assert "the mask is skipped" in str(tileweave.compile(kernel, target=target).explain())
    q, k = random(ROWS, 32), random(KEYS, 32, seed=1)
    shows = MASKS[mask](torch.arange(ROWS)[:, None], torch.arange(KEYS), 300)
    expected = torch.where(shows, q @ k.T, q @ k.T + HIDDEN if form == "before" else HIDDEN)
    assert_equal(run(kernel, q.half(), k.half(), ints(1, value=300), floats(ROWS, KEYS), target=target), expected)
