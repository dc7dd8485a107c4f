"""The arithmetic that the operators share, as macros: a tile of a matrix product, and a tile of attention."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tileweave.language as T

from ..math import cdiv

_PANEL = 16  # Rows of tiles that share their columns' operands in L2.
_TF32_BITS = ~0x1FFF
_LOWEST = torch.finfo(torch.float32).min
_HUGE = 2.0**27  # From here on, two float32 values are at least 8 apart.

Corner = Callable[[Any], Any]  # Gives the first element of the tile that lies this far along an axis.


@T.macro
def multiply(a: Any, b: Any, acc: Any, **options: Any) -> None:
    """T.gemm, at the operands' full precision. Tensor cores see only 11 bits of a float32, so it takes three passes.

    They also truncate their sums, which over a long product would add up. So each tile's sum starts from zero.
    """
    if a.dtype == "float32":
        (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
        part = T.alloc_fragment(acc.shape, "float32")
        T.gemm(a_low, b_high, part, clear_accum=True, **options)
        T.gemm(a_high, b_low, part, **options)
        # An infinite operand makes nonsense of these corrections. The last pass alone gives its answer.
        for i, j in T.Parallel(*acc.shape):
            part[i, j] = part[i, j] if T.isfinite(part[i, j]) else 0
        T.gemm(a_high, b_high, part, **options)
        for i, j in T.Parallel(*acc.shape):
            acc[i, j] += part[i, j]
    else:
        T.gemm(a, b, acc, **options)


@T.macro
def _split(x: Any) -> tuple[Any, Any]:
    high, low = T.alloc_buffer(x.shape, x.dtype, x.scope()), T.alloc_buffer(x.shape, x.dtype, x.scope())
    for i, j in T.Parallel(*x.shape):
        leading = T.reinterpret(T.reinterpret(x[i, j], "int32") & _TF32_BITS, "float32")
        high[i, j], low[i, j] = leading, x[i, j] - leading
    return high, low


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int
    threads: int


def gemm_tiling(rows: int, columns: int, dtype: Any, multiprocessors: int, shards: int = 1) -> Tiling:
    """Large tiles, unless they would be half empty or leave most multiprocessors idle."""
    if dtype == torch.float32:
        large, small = Tiling(128, 128, 32, 3, 256), Tiling(64, 64, 32, 2, 128)
    else:
        large, small = Tiling(128, 256, 64, 3, 256), Tiling(64, 64, 64, 4, 128)
    tiles = shards * cdiv(rows, large.rows) * cdiv(columns, large.columns)
    return large if rows > large.rows // 2 and columns > large.columns // 2 and 2 * tiles > multiprocessors else small


class Product:
    """A block's buffers for one tile of a matrix product, which builds up in `acc`."""

    def __init__(self, tiling: Tiling, dtype: str, transpose_b: bool = False) -> None:
        self.tiling, self.transpose_b = tiling, transpose_b
        b_shape = (tiling.columns, tiling.depth) if transpose_b else (tiling.depth, tiling.columns)
        self.a, self.b = T.alloc_shared((tiling.rows, tiling.depth), dtype), T.alloc_shared(b_shape, dtype)
        self.acc = T.alloc_fragment((tiling.rows, tiling.columns), "float32")

    @T.macro
    def locate(self, tile: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
        """The corner of a tile, when tiles are numbered down a panel of rows and then across it."""
        down, across = T.uint32(T.ceildiv(rows, self.tiling.rows)), T.uint32(T.ceildiv(columns, self.tiling.columns))
        top = T.uint32(tile) // (_PANEL * across) * _PANEL  # Unsigned numbers divide faster.
        within, height = T.uint32(tile) - top * across, T.min(down - top, _PANEL)
        i, j = T.int32(top + within % height), T.int32(within // height)
        T.assume(i >= 0 and j >= 0)
        return i * self.tiling.rows, j * self.tiling.columns

    @T.macro
    def compute(self, a_at: Corner, b_at: Corner, depth: Any) -> Any:
        T.clear(self.acc)
        for k in T.Pipelined(T.ceildiv(depth, self.tiling.depth), num_stages=self.tiling.stages):
            T.copy(a_at(k * self.tiling.depth), self.a)
            T.copy(b_at(k * self.tiling.depth), self.b)
            multiply(self.a, self.b, self.acc, transpose_B=self.transpose_b)
        return self.acc


def attention_tiling(queries: int, dim: int, dtype: Any) -> Tiling:
    """Rows are queries, columns are keys, and the depth is the heads' dimension, padded."""
    depth = max(1 << (dim - 1).bit_length(), 32)
    if dtype == torch.float32:
        return Tiling(64 if depth <= 64 else 16, 32 if depth <= 128 else 16, depth, 1, 128)
    if queries < 256:
        return Tiling(64, 64, depth, 2, 128)
    return Tiling(128, 128 if depth <= 128 else 64, depth, 2, 256)


@T.macro
def attend(tiling: Tiling, q: Any, k_at: Corner, v_at: Corner, keys: Any, last: Corner, scale: Any) -> Any:
    """softmax(scale * q @ k.T) @ v, as a fragment. Row i sees the keys up to `last(i)`, or none and gives zeros."""
    rows, columns, depth = tiling[:3]
    k, v = T.alloc_shared((columns, depth), q.dtype), T.alloc_shared((columns, depth), q.dtype)
    scores, weights = T.alloc_fragment((rows, columns), "float32"), T.alloc_fragment((rows, columns), q.dtype)
    acc = T.alloc_fragment((rows, depth), "float32")
    peak, total = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
    offset = T.alloc_fragment((rows,), "float32")

    T.clear(acc)
    T.fill(peak, _LOWEST)  # Finite, so that a tile with every score masked gives weights of 0 and not NaN.
    T.fill(offset, _LOWEST)
    T.clear(total)
    for step in T.Pipelined(T.ceildiv(keys, columns), num_stages=tiling.stages):
        T.copy(k_at(step * columns), k)
        for i, j in T.Parallel(rows, columns):
            scores[i, j] = T.if_then_else(step * columns + j <= last(i), 0, -T.infinity("float32"))
        multiply(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
        _update_softmax(scores, acc, peak, offset, total, scale * math.log2(math.e))
        T.copy(scores, weights)
        T.copy(v_at(step * columns), v)
        multiply(weights, v, acc, policy=T.GemmWarpPolicy.FullRow)
    for i, j in T.Parallel(rows, depth):
        acc[i, j] *= 1.0 / total[i] if total[i] > 0 else 0
    return acc


@T.macro
def _update_softmax(scores: Any, acc: Any, peak: Any, offset: Any, total: Any, scale: Any) -> None:
    """Turns `scores` into weights, and brings the sums so far to the same footing.

    Subtracting the peak before scaling would cost 6%, so a weight takes one fused multiply-add with the scaled peak,
    `offset`. Its rounding cancels in the end, but could overflow a weight if the peak is huge. Only the peak itself has
    any weight then, and a power of two, whose products are exact, serves as the scale.
    """
    decay, row_sum = T.alloc_fragment(peak.shape, "float32"), T.alloc_fragment(peak.shape, "float32")
    rate = T.alloc_fragment(peak.shape, "float32")
    exact_scale = T.exp2(T.ceil(T.log2(T.float32(scale))))
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(*peak.shape):
        rate[i] = scale if T.abs(peak[i] * scale) < _HUGE else exact_scale
        scaled = T.max(peak[i] * rate[i], _LOWEST)
        decay[i] = T.exp2(offset[i] - scaled)
        offset[i] = scaled
    for i, j in T.Parallel(*scores.shape):
        scores[i, j] = T.exp2(T.ieee_fmaf(scores[i, j], rate[i], -offset[i]))
    T.reduce_sum(scores, row_sum, dim=1)
    for i in T.Parallel(*peak.shape):
        total[i] = total[i] * decay[i] + row_sum[i]
    for i, j in T.Parallel(*acc.shape):
        acc[i, j] *= decay[i]
