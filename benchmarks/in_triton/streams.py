"""The memory-bound kernels. All but `add` take whole tiles only, and so need no masks."""

import torch
import triton
import triton.language as tl

from .launch import Launch


def _tiles(size, tile):
    if size % tile:
        raise ValueError(f"{size} is not a multiple of the tile, {tile}")
    return size // tile


@triton.jit
def _rows(ROWS: tl.constexpr, N: tl.constexpr):
    """The offsets of this block's rows."""
    return (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * N + tl.arange(0, N)[None, :]


def _by_rows(kernel, x, *others, rows, warps):
    y = x.new_empty(x.shape)
    return Launch(kernel, (_tiles(len(x), rows),), (x, *others, y, rows, x.shape[1]), y, warps)


@triton.jit
def _add(A, B, C, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(C + at, tl.load(A + at, at < n) + tl.load(B + at, at < n), at < n)


def add(a, b, *, block, warps):
    c = a.new_empty(a.shape)
    return Launch(_add, (triton.cdiv(len(a), block),), (a, b, c, len(a), block), c, warps)


@triton.jit
def _softmax(X, Y, ROWS: tl.constexpr, N: tl.constexpr):
    at = _rows(ROWS, N)
    x = tl.load(X + at).to(tl.float32)
    weights = tl.exp(x - tl.max(x, 1, keep_dims=True))
    tl.store(Y + at, weights * (1 / tl.sum(weights, 1, keep_dims=True)))


def softmax(x, **config):
    return _by_rows(_softmax, x, **config)


@triton.jit
def _rms_norm(X, W, Y, ROWS: tl.constexpr, N: tl.constexpr):
    at = _rows(ROWS, N)
    x = tl.load(X + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / N + 1e-6)
    tl.store(Y + at, x * scale * tl.load(W + tl.arange(0, N)[None, :]))


def rms_norm(x, w, **config):
    return _by_rows(_rms_norm, x, w, **config)


@triton.jit
def _layer_norm(X, W, B, Y, ROWS: tl.constexpr, N: tl.constexpr):
    at, columns = _rows(ROWS, N), tl.arange(0, N)[None, :]
    x = tl.load(X + at).to(tl.float32)
    x -= tl.sum(x, 1, keep_dims=True) / N
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / N + 1e-5)
    tl.store(Y + at, x * scale * tl.load(W + columns) + tl.load(B + columns))


def layer_norm(x, w, b, **config):
    return _by_rows(_layer_norm, x, w, b, **config)


@triton.jit
def _fp8_cast(X, Y, Scales, GROUPS: tl.constexpr):
    at = _rows(GROUPS, 128)
    x = tl.load(X + at).to(tl.float32)
    scales = tl.maximum(tl.max(tl.abs(x), 1), 1e-4) / 448
    tl.store(Y + at, (x * (1 / scales)[:, None]).to(tl.float8e4nv))
    tl.store(Scales + tl.program_id(0) * GROUPS + tl.arange(0, GROUPS), scales)


def fp8_cast(x, *, groups, warps):
    y = x.new_empty(x.shape, dtype=torch.float8_e4m3fn)
    scales = x.new_empty((len(x), _tiles(x.shape[1], 128)), dtype=torch.float32)
    return Launch(_fp8_cast, (_tiles(scales.numel(), groups),), (x, y, scales, groups), (y, scales), warps)


@triton.jit
def _gemv(A, X, Y, STEPS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    products = tl.zeros((ROWS, BLOCK), tl.float32)
    for step in range(STEPS):
        columns = step * BLOCK + tl.arange(0, BLOCK)[None, :]
        a = tl.load(A + rows[:, None] * (STEPS * BLOCK) + columns)
        products += a.to(tl.float32) * tl.load(X + columns).to(tl.float32)
    tl.store(Y + rows, tl.sum(products, 1))


def gemv(a, x, *, rows, block, warps):
    y = a.new_empty(len(a))
    return Launch(_gemv, (_tiles(len(a), rows),), (a, x, y, _tiles(len(x), block), rows, block), y, warps)
