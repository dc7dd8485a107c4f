"""Attention, forward. Only the tiles on the diagonal are masked, and the longest rows of tiles start first."""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from .launch import Launch


@triton.jit
def _attend(state, q, K, V, base, begin, end, queries, SCALE: tl.constexpr, BN: tl.constexpr, MASKED: tl.constexpr):
    acc, peak, total = state
    for key in range(begin, end, BN):
        scores = tl.dot(q, K.load([base + key, 0]).T)
        if MASKED:
            scores = tl.where(key + tl.arange(0, BN)[None, :] <= queries[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * SCALE)
        weights = tl.exp2(scores * SCALE - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        acc = tl.dot(weights.to(q.dtype), V.load([base + key, 0]), acc * decay[:, None])
        total = total * decay + tl.sum(weights, 1)
        peak = new_peak
    return acc, peak, total


@triton.jit
def _attention(Q, K, V, Out, length, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    first = length - (tl.program_id(0) + 1) * BM
    base = tl.program_id(1) * length
    queries = first + tl.arange(0, BM)
    q = Q.load([base + first, 0])
    state = tl.zeros(q.shape, tl.float32), tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    state = _attend(state, q, K, V, base, 0, first if CAUSAL else length, queries, SCALE, BN, False)
    if CAUSAL:
        state = _attend(state, q, K, V, base, first, first + BM, queries, SCALE, BN, True)
    acc, _, total = state
    Out.store([base + first, 0], (acc * (1 / total)[:, None]).to(q.dtype))


def attention(q, k, v, *, causal, block_m, block_n, stages, warps):
    batch, heads, length, dim = q.shape
    if length % block_m or block_m % block_n:
        raise ValueError("block_n must divide block_m, and that the length")
    out = torch.empty_like(q)
    tiles = (q, block_m), (k, block_n), (v, block_n), (out, block_m)
    tensors = [TensorDescriptor.from_tensor(x.view(-1, dim), [rows, dim]) for x, rows in tiles]
    arguments = (*tensors, length, math.log2(math.e) / math.sqrt(dim), causal, block_m, block_n)
    return Launch(_attention, (length // block_m, batch * heads), arguments, out, warps, stages)
