"""Each operator beside a differentiable model of all its ranks in one process."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

import operator_cases
from operator_cases import choices, random
from tileweave import ops

F32 = torch.float32
TOLERANCE = {F32: 2e-5, torch.float16: 6e-3, torch.bfloat16: 4e-2}


class Case(NamedTuple):
    operator: Callable  # Of the world and one rank's inputs.
    model: Callable  # Of a list of all ranks' values for each input. It gives their results.
    inputs: list  # Those lists.
    tolerance: float = TOLERANCE[F32]

    def expected(self):
        """For each rank: its result, a gradient for that, and those of its inputs."""
        inputs = [[x.double().requires_grad_() if x.is_floating_point() else x for x in xs] for xs in self.inputs]
        results = list(self.model(*inputs))
        gradients = [random(1, result.shape, torch.bfloat16)[0].double() for result in results]
        torch.autograd.backward(results, gradients)
        return [(result.detach(), gradients[r], [xs[r].grad for xs in inputs]) for r, result in enumerate(results)]

    def own_inputs(self, world):
        return [
            xs[world.rank].to(world.device, copy=True).requires_grad_(xs[0].is_floating_point()) for xs in self.inputs
        ]

    def check(self, world, expected, operator=None):
        wanted, gradient, wanted_gradients = expected[world.rank]
        inputs = self.own_inputs(world)
        result = (operator or self.operator)(world, *inputs)
        result.backward(gradient.to(result))
        self.assert_close(result, wanted)
        for x, wanted in zip(inputs, wanted_gradients, strict=True):
            if wanted is not None:
                self.assert_close(x.grad, wanted, 0.13 if x.dtype.itemsize == 1 else None)

    def assert_close(self, actual, wanted, tolerance=None):
        scale = wanted.abs().max().item() if wanted.numel() else 0
        torch.testing.assert_close(actual.cpu().double(), wanted, rtol=0, atol=(tolerance or self.tolerance) * scale)


def all_gather(ranks):
    return Case(ops.all_gather, lambda xs: [torch.cat(xs) for _ in xs], [random(ranks, (3, 8), F32)])


def _reduced(xs, op):
    return {"sum": torch.sum, "max": torch.amax, "min": torch.amin}[op](torch.stack(xs), 0)


def all_reduce(ranks, op="sum"):
    xs = [x.round() for x in random(ranks, (3, 8), F32)]  # With ties.
    return Case(lambda world, x: ops.all_reduce(world, x, op), lambda xs: [_reduced(xs, op) for _ in xs], [xs])


def reduce_scatter(ranks, op="sum"):
    xs = [x.round() for x in random(ranks, (3 * ranks, 8), F32)]
    return Case(lambda world, x: ops.reduce_scatter(world, x, op), lambda xs: _reduced(xs, op).chunk(ranks), [xs])


def all_to_all(ranks):
    def model(xs):
        return [torch.cat([x.chunk(ranks)[r] for x in xs]) for r in range(ranks)]

    return Case(ops.all_to_all, model, [random(ranks, (2 * ranks, 8), F32)])


def uneven_all_to_all(ranks):
    splits = [[(r + 2 * p) % 3 for p in range(ranks)] for r in range(ranks)]

    def model(xs):
        return [torch.cat([x.split(row)[r] for x, row in zip(xs, splits, strict=True)]) for r in range(ranks)]

    xs = [random(1, (sum(row), 8), F32)[0] for row in splits]
    return Case(lambda world, x: ops.all_to_all(world, x, splits[world.rank]), model, [xs])


def sequence_to_heads(ranks):
    def model(xs):
        return torch.cat(xs, 1).transpose(1, 2).chunk(ranks, 1)

    return Case(lambda world, x: ops.sequence_to_heads(world, x, True), model, [random(ranks, (2, 3, ranks, 8), F32)])


def heads_to_sequence(ranks):
    def model(xs):
        return torch.cat(xs, 1).transpose(1, 2).chunk(ranks, 1)

    return Case(ops.heads_to_sequence, model, [random(ranks, (2, 3, ranks, 8), F32)])


def all_reduce_rms_norm(ranks, shape=(3, 2, 40), dtype=F32):
    def operator(world, *inputs):
        return torch.stack(ops.all_reduce_rms_norm(world, *inputs, eps=0.01))

    def model(xs, residuals, weights):
        streams = [sum(xs) + residual for residual in residuals]
        return [
            torch.stack([functional.rms_norm(h, shape[-1:], w, 0.01), h]) for h, w in zip(streams, weights, strict=True)
        ]

    inputs = [random(ranks, shape, dtype), random(ranks, shape, dtype), random(ranks, shape[-1:], dtype)]
    return Case(operator, model, inputs, TOLERANCE[dtype])


def _spread(scales, shape):
    for axis, extent in enumerate(shape):
        if scales.shape[axis] not in (1, extent):
            scales = scales.repeat_interleave(128, axis).narrow(axis, 0, extent)
    return scales


def _grid_product(operator, a, b):
    side = math.isqrt(len(a))
    grid = list(itertools.product(range(side), repeat=2))
    is_cannon = operator is ops.cannon_matmul
    A = {(i, (i + j) % side if is_cannon else j): x for (i, j), x in zip(grid, a, strict=True)}
    B = {(j, (i + j) % side if is_cannon else i): x for (i, j), x in zip(grid, b, strict=True)}
    return [sum(A[i, k] @ B[j, k] for k in range(side)) for i, j in grid]


PRODUCTS = {
    ops.all_gather_matmul: lambda a, b: [torch.cat(a) @ own for own in b],
    ops.matmul_reduce_scatter: lambda a, b: sum(map(torch.matmul, a, b)).chunk(len(a)),
    ops.matmul_all_reduce: lambda a, b: [sum(map(torch.matmul, a, b)) for _ in a],
    ops.cannon_matmul: lambda a, b: _grid_product(ops.cannon_matmul, a, b),
    ops.summa_matmul: lambda a, b: _grid_product(ops.summa_matmul, a, b),
}
ON_A_GRID = ops.cannon_matmul, ops.summa_matmul
ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


def product(ranks, function, rows=(8, 3), N=40, K=24, dtype=F32, scales=None, transposed=False, **options):
    """`scales` has the shapes of those for [M, K] and for [K, N]. A `transposed` b is a view of [N, K]."""
    takes_rows = function in ON_A_GRID
    stores_rows = transposed or takes_rows
    inputs = [
        random(ranks, (*rows, K), dtype),
        random(ranks, (N, K) if stores_rows else (K, N), dtype),
        random(ranks, (N,), F32),
    ]
    inputs += [[x.abs() * 0.1 + 0.1 for x in random(ranks, shape, F32)] for shape in scales or ()]

    def operator(world, a, b, bias, scale_a=None, scale_b=None):
        b, scale_b = b.T if transposed and not takes_rows else b, scale_b.T if scales and takes_rows else scale_b
        return function(world, a, b, bias=bias, scale_a=scale_a, scale_b=scale_b, **options)

    def model(a, b, bias, scale_a=None, scale_b=None):
        b = [x.T if stores_rows else x for x in b]
        if scales:
            a = [
                (x.flatten(0, -2) * _spread(s, (math.prod(rows), K))).view(x.shape)
                for x, s in zip(a, scale_a, strict=True)
            ]
            b = [x * _spread(s, x.shape) for x, s in zip(b, scale_b, strict=True)]
        return [
            ACTIVATIONS[options.get("activation")](c + own)
            for c, own in zip(PRODUCTS[function](a, b), bias, strict=True)
        ]

    return Case(operator, model, inputs, max(TOLERANCE.get(dtype, 4e-2), TOLERANCE.get(options.get("out_dtype"), 0)))


def attention(ranks, chunks=((9, 13), (3, 2)), dtype=F32, heads=(4, 2, 32), causal=True, zigzag=True):
    plain, parts = operator_cases.attention(ranks, chunks, dtype, heads, causal, zigzag), 1 + zigzag
    q, k, v, cu_q, cu_k, _, _ = zip(*plain.arguments, strict=True)
    places = [
        (r, p)
        for _, r, p in sorted((c, r, p) for r in range(ranks) for p, c in enumerate((r, 2 * ranks - 1 - r)[:parts]))
    ]

    def sequences(shards, lengths):
        split = [x.split([n for n in lengths for _ in range(parts)]) for x in shards]
        return [torch.cat([split[r][s * parts + p] for r, p in places]) for s in range(len(lengths))]

    def model(q, k, v):
        queries, keys = zip(*chunks, strict=True)
        whole = zip(sequences(q, queries), sequences(k, keys), sequences(v, keys), strict=True)
        outs = [operator_cases.attend(*sequence, causal).tensor_split(len(places)) for sequence in whole]
        return [torch.cat([out[places.index((r, p))] for out in outs for p in range(parts)]) for r in range(ranks)]

    offsets = cu_q[0].tolist(), cu_k[0].tolist()
    return Case(
        lambda world, *qkv: ops.sequence_parallel_attention(world, *qkv, *offsets, causal, zigzag),
        model,
        [q, k, v],
        TOLERANCE[dtype],
    )


def _moe(ranks, operator, columns, dtype):
    """Expert e multiplies by e + 1, and rank r has r + 5 tokens."""

    def model(xs, chosen, weights):
        return [x * ((idx + 1) * w).sum(1, keepdim=True) for x, idx, w in zip(xs, chosen, weights, strict=True)]

    xs, weights = (
        [random(1, (r + 5, width), kind)[0] for r in range(ranks)] for width, kind in ((columns, dtype), (3, F32))
    )
    return Case(operator, model, [xs, [choices(len(x), 3 * ranks) for x in xs], weights], TOLERANCE[dtype])


def moe(ranks):
    def operator(world, x, topk_idx, weights):
        arrived = ops.moe_dispatch(world, x, topk_idx, weights, 3 * ranks)
        factors = ((arrived.recv_topk_idx + 3 * world.rank + 1) * arrived.recv_topk_weights).sum(1, keepdim=True)
        return ops.moe_combine(world, arrived.recv_x * factors, arrived.handle)

    return _moe(ranks, operator, 24, F32)


def low_latency(ranks, columns=24, dtype=F32):
    def operator(world, x, topk_idx, weights):
        arrived = ops.low_latency_dispatch(world, x, topk_idx, 3 * ranks, ranks + 6)
        factors = torch.arange(1, 4, device=x.device)[:, None, None] + 3 * world.rank
        return ops.low_latency_combine(world, arrived.recv_x * factors, arrived.handle, weights)

    return _moe(ranks, operator, columns, dtype)


def every_operator(ranks):
    makers = [
        all_gather,
        all_reduce,
        reduce_scatter,
        all_to_all,
        uneven_all_to_all,
        sequence_to_heads,
        heads_to_sequence,
    ]
    found = {make.__name__: make(ranks) for make in (*makers, all_reduce_rms_norm, attention, moe, low_latency)}
    return found | {
        function.__name__: product(ranks, function)
        for function in PRODUCTS
        if ranks in (1, 4) or function not in ON_A_GRID
    }
