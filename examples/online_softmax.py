"""The running softmax that the variants of attention share, as macros. attention.py spells the same steps out."""

import math

import tileweave
import tileweave.language as T

FAST_MATH = {tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def exp2_scale(dim):
    """exp2(score * this) is exp(score / sqrt(dim))."""
    return math.log2(math.e) / math.sqrt(dim)


@T.macro
def start(rows, columns):
    """Each row's weighted sum of values, largest score and sum of weights, before any key."""
    acc = T.alloc_fragment((rows, columns), "float32")
    peak = T.alloc_fragment((rows,), "float32")
    total = T.alloc_fragment((rows,), "float32")
    T.clear(acc)
    T.fill(peak, -1e30)  # Finite, so that a tile with every score masked gives weights of 0 and not NaN.
    T.clear(total)
    return acc, peak, total


@T.macro
def update(scores, acc, peak, total, scale, headroom=0):
    """Turns `scores` into weights, and brings the sums to the same footing. The caller adds weights @ V to `acc`.

    The largest weight is 2 ** `headroom`.
    """
    rows = scores.shape[0]
    decay = T.alloc_fragment((rows,), "float32")
    row_sum = T.alloc_fragment((rows,), "float32")

    T.copy(peak, decay)
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(rows):
        decay[i] = T.exp2((decay[i] - peak[i]) * scale)
    for i, j in T.Parallel(*scores.shape):
        scores[i, j] = T.exp2(scores[i, j] * scale - (peak[i] * scale - headroom))
    T.reduce_sum(scores, row_sum, dim=1)
    for i in T.Parallel(rows):
        total[i] = total[i] * decay[i] + row_sum[i]
    for i, j in T.Parallel(*acc.shape):
        acc[i, j] *= decay[i]


@T.macro
def finish(acc, total):
    """Leaves the weighted mean in `acc`, or zeros in a row that saw no key."""
    for i, j in T.Parallel(*acc.shape):
        acc[i, j] *= 1.0 / total[i] if total[i] > 0 else 0
