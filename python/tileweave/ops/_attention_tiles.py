"""A tile of attention, as macros."""

import math
from collections.abc import Callable
from typing import Any

import torch

import tileweave.language as T

from ..utils.device import get_shared_memory_bytes
from ._tiles import Corner, Tiling, multiply

_LOWEST = torch.finfo(torch.float32).min
_HUGE = 2.0**27  # From here on, two float32 values are at least 8 apart.
_SPARE_BYTES = 2048  # Of shared memory, for barriers and reductions.


def shared_bytes() -> int:
    """What the rank's target has for a block's tiles."""
    return get_shared_memory_bytes() - _SPARE_BYTES


def padded_dim(dim: int) -> int:
    return max(1 << (dim - 1).bit_length(), 32)


def attention_tiling(queries: int, dim: int, dtype: Any) -> Tiling:
    """Rows are queries, columns are keys, and the depth is the heads' dimension, padded."""
    depth = padded_dim(dim)
    if dtype == torch.float32:  # Each tile also has a high and a low part.
        choices = [Tiling(rows, columns, depth, 1, 128) for rows, columns in ((64, 32), (16, 32), (16, 16), (16, 8))]
        choices = choices[0 if depth <= 64 else 1 if depth <= 128 else 2 :]
        return _first_that_fits(choices, lambda tiling: 3 * (tiling.rows + 2 * tiling.columns) * depth * 4)
    large = [Tiling(128, columns, depth, 2, 256) for columns in (128, 64) if columns * depth <= 128 * 128]
    choices = [*(large if queries >= 256 else []), Tiling(64, 64, depth, 2, 128), Tiling(64, 32, depth, 2, 128)]
    return _first_that_fits(choices, lambda tiling: (tiling.rows + 2 * tiling.stages * tiling.columns) * depth * 2)


def backward_tiling(queries: int, dim: int, dtype: Any) -> Tiling:
    """A block keeps two tiles of rows, queries or keys, and streams two tiles of columns of the other kind."""
    depth = padded_dim(dim)
    if dtype == torch.float32:
        choices = [Tiling(rows, columns, depth, 1, 128) for rows, columns in ((16, 16), (16, 8), (8, 4))]
        return _first_that_fits(choices, lambda tiling: (6 * tiling.rows + 8 * tiling.columns) * depth * 4)
    large = [Tiling(128, 64, depth, 2, 256)] if queries >= 256 and depth <= 128 else []
    choices = [*large, Tiling(64, 32, depth, 2, 128), Tiling(32, 16, depth, 2, 128)]
    return _first_that_fits(choices, lambda tiling: 2 * (tiling.rows + tiling.stages * tiling.columns) * depth * 2)


def _first_that_fits(choices: list[Tiling], bytes_of: Callable[[Tiling], int]) -> Tiling:
    return next((tiling for tiling in choices if bytes_of(tiling) <= shared_bytes()), choices[-1])


@T.macro
def attend(tiling: Tiling, q: Any, k_at: Corner, v_at: Corner, keys: Any, last: Corner, scale: Any) -> Any:
    """softmax(scale * q @ k.T) @ v, as a fragment. Row i sees the keys up to `last(i)`, or none and gives zeros.

    Also gives the binary logarithm of each row's total weight, or infinity for a row without any.
    """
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
    for i in T.Parallel(rows):
        offset[i] = offset[i] + T.log2(total[i]) if total[i] > 0 else T.infinity("float32")
    return acc, offset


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


@T.macro
def score_gradients(a: Any, b: Any, c: Any, d: Any, facts: Callable[[Any, Any], Any], scale: Any) -> tuple[Any, Any]:
    """The weights of the scores `a @ b.T`, and the gradients of the scaled scores if `c @ d.T` is that of the weights.

    `facts(i, j)` says whether a score counts, and gives the logarithm of its query's total weight, and that query's
    delta.
    """
    shape = a.shape[0], b.shape[0]
    weights, gradients = T.alloc_fragment(shape, "float32"), T.alloc_fragment(shape, "float32")
    T.clear(weights)
    multiply(a, b, weights, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
    T.clear(gradients)
    multiply(c, d, gradients, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
    for i, j in T.Parallel(*shape):
        counts, log_total, _ = facts(i, j)
        exponent = weights[i, j] * (scale * math.log2(math.e)) - log_total
        weights[i, j] = T.exp2(0 if exponent > 0 else exponent) if counts else 0  # Huge scores round badly.
    for i, j in T.Parallel(*shape):
        gradients[i, j] = weights[i, j] * (gradients[i, j] - facts(i, j)[2])
    return weights, gradients
