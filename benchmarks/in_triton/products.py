"""Matrix products, with every tile moved by TMA."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from .launch import Launch

PANEL = tl.constexpr(16)
GROUP = tl.constexpr(128)


@triton.jit
def _corner(tile, m, n, BM: tl.constexpr, BN: tl.constexpr):
    """Tiles go down panels of rows, so that those in flight share their operands in L2."""
    per_panel = PANEL * tl.cdiv(n, BN)
    top, within = tile // per_panel * PANEL, tile % per_panel
    height = tl.minimum(tl.cdiv(m, BM) - top, PANEL)
    return (top + within % height) * BM, within // height * BN


@triton.jit
def _multiply(A, B, row, column, k, TRANSPOSED: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        a = A.load([row, step * BK])
        b = B.load([column, step * BK]).T if TRANSPOSED else B.load([step * BK, column])
        acc = tl.dot(a, b, acc)
    return acc


@triton.jit
def _store(C, row, column, acc, BM: tl.constexpr, BN: tl.constexpr):
    """In two halves, which leaves shared memory for one more stage."""
    left, right = acc.to(C.dtype).reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
    C.store([row, column], left)
    C.store([row, column + BN // 2], right)


@triton.jit
def _gemm(
    A, B, C, m, n, k, TRANSPOSED: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STEP: tl.constexpr
):
    if STEP == 0:
        row, column = _corner(tl.program_id(0), m, n, BM, BN)
        _store(C, row, column, _multiply(A, B, row, column, k, TRANSPOSED, BM, BN, BK), BM, BN)
    else:
        # The stores count tiles for themselves: a value shared with the loads would keep those from running ahead.
        stored = tl.program_id(0)
        for tile in tl.range(tl.program_id(0), tl.cdiv(m, BM) * tl.cdiv(n, BN), STEP, flatten=True):
            row, column = _corner(tile, m, n, BM, BN)
            acc = _multiply(A, B, row, column, k, TRANSPOSED, BM, BN, BK)
            row, column = _corner(stored, m, n, BM, BN)
            _store(C, row, column, acc, BM, BN)
            stored += STEP


def gemm(a, b, *, block_m, block_n, block_k, stages, warps, persistent, b_is_transposed=False, processors=132):
    (m, k), n = a.shape, b.shape[0 if b_is_transposed else 1]
    c = a.new_empty((m, n), dtype=torch.bfloat16 if a.itemsize == 1 else a.dtype)
    b_tile = [block_n, block_k] if b_is_transposed else [block_k, block_n]
    tensors = map(TensorDescriptor.from_tensor, (a, b, c), ([block_m, block_k], b_tile, [block_m, block_n // 2]))
    tiles = triton.cdiv(m, block_m) * triton.cdiv(n, block_n)
    step = min(tiles, processors) if persistent else 0
    arguments = (*tensors, m, n, k, b_is_transposed, block_m, block_n, block_k, step)
    return Launch(_gemm, (step or tiles,), arguments, c, warps, stages)


@triton.jit
def _block_scaled(A, B, C, a_scales, b_scales, m, n, GROUPS: tl.constexpr, BM: tl.constexpr, STAGES: tl.constexpr):
    row, column = _corner(tl.program_id(0), m, n, BM, GROUP)
    a_scales += tl.minimum(row + tl.arange(0, BM), m - 1) * GROUPS
    b_scales += column // GROUP * GROUPS
    acc = tl.zeros((BM, GROUP), tl.float32)
    for group in tl.range(GROUPS, num_stages=STAGES):
        scales = tl.load(a_scales + group) * tl.load(b_scales + group)
        acc += tl.dot(A.load([row, group * GROUP]), B.load([column, group * GROUP]).T) * scales[:, None]
    C.store([row, column], acc.to(C.dtype))


def block_scaled(a, b, a_scales, b_scales, *, block_m, stages, warps):
    m, n, group = len(a), len(b), GROUP.value
    c = a.new_empty((m, n), dtype=torch.bfloat16)
    tensors = map(TensorDescriptor.from_tensor, (a, b, c), ([block_m, group], [group, group], [block_m, group]))
    arguments = (*tensors, a_scales, b_scales, m, n, a_scales.shape[1], block_m, stages)
    return Launch(_block_scaled, (triton.cdiv(m, block_m) * triton.cdiv(n, group),), arguments, c, warps, stages)
