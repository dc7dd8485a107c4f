"""Each operator's inputs on all ranks, and what one process makes of them with torch."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from tileweave import ops

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
EXACT = {"rtol": 0, "atol": 0}
CLOSE = {
    torch.float16: {"rtol": 2e-3, "atol": 2e-3},
    torch.bfloat16: {"rtol": 1.6e-2, "atol": 1.6e-2},
    torch.float32: {"rtol": 1e-5, "atol": 1e-5},
}


class Case(NamedTuple):
    operator: Callable
    arguments: list  # A tuple for each rank.
    expected: list
    tolerance: dict = EXACT

    def inputs(self, world):
        return [x.to(world.device) if isinstance(x, torch.Tensor) else x for x in self.arguments[world.rank]]

    def call(self, world):
        return self.operator(world, *self.inputs(world))

    def check(self, world, result):
        assert result.device == world.device
        assert result.is_contiguous()
        torch.testing.assert_close(result.cpu(), self.expected[world.rank], **self.tolerance)


def check_all(world, cases):
    """No host barrier comes between the calls, and no result is looked at before the last call."""
    inputs = [case.inputs(world) for case in cases]
    results = [case.operator(world, *given) for case, given in zip(cases, inputs, strict=True)]
    for case, result in zip(cases, results, strict=True):
        case.check(world, result)


_seeds = itertools.count()


def random(ranks, shape, dtype, scale=1.0):
    values = torch.randn(ranks, *shape, generator=torch.Generator().manual_seed(next(_seeds)))
    return list((values * (scale if dtype.is_floating_point else 50)).to(dtype))


def added(terms):
    """In the given order, and rounded once."""
    wide = torch.float32 if terms[0].dtype in FLOATS else terms[0].dtype
    return sum(term.to(wide) for term in terms).to(terms[0].dtype)


def all_gather(ranks, shape=(5, 24), dtype=torch.float16):
    xs = random(ranks, shape, dtype)
    return Case(ops.all_gather, list(zip(xs)), [torch.cat(xs)] * ranks)


def reduce_scatter(ranks, shape=(5, 24), dtype=torch.float16):
    xs = random(ranks, (ranks, *shape), dtype)
    sums = [added([xs[(r + 1 + p) % ranks][r] for p in range(ranks)]) for r in range(ranks)]
    return Case(ops.reduce_scatter, [(x.flatten(0, 1),) for x in xs], sums)


def all_reduce(ranks, shape=(5, 24), dtype=torch.float16):
    xs = random(ranks, shape, dtype)
    return Case(ops.all_reduce, list(zip(xs)), [added(xs)] * ranks)


def all_to_all(ranks, shape=(5, 24), dtype=torch.float16):
    xs = random(ranks, (ranks, *shape), dtype)
    expected = [torch.cat([x[r] for x in xs]) for r in range(ranks)]
    return Case(ops.all_to_all, [(x.flatten(0, 1),) for x in xs], expected)


def uneven_all_to_all(ranks, columns=24, dtype=torch.float16, knows_output=True, scale=1):
    """Some pairs of ranks swap nothing, and the last of several ranks sends nothing."""
    splits = [[(3 * r + 2 * p + 1) % 5 * scale * (r < max(ranks - 1, 1)) for p in range(ranks)] for r in range(ranks)]
    xs = [random(1, (sum(row), columns), dtype)[0] for row in splits]
    expected = [torch.cat([x.split(row)[r] for x, row in zip(xs, splits, strict=True)]) for r in range(ranks)]
    outputs = list(zip(*splits, strict=True)) if knows_output else [None] * ranks
    return Case(ops.all_to_all, list(zip(xs, splits, outputs, strict=True)), expected)


def sequence_to_heads(ranks, shape=(2, 2, 5, 8), dtype=torch.float16, transpose=False):
    batch, heads, length, dim = shape
    xs = random(ranks, (batch, ranks * heads, length, dim), dtype)
    given = [(x.transpose(1, 2).contiguous() if transpose else x, transpose) for x in xs]
    return Case(ops.sequence_to_heads, given, torch.cat(xs, dim=2).tensor_split(ranks, dim=1))


def heads_to_sequence(ranks, shape=(2, 2, 5, 8), dtype=torch.float16, transpose=True):
    batch, heads, length, dim = shape
    xs = random(ranks, (batch, heads, ranks * length, dim), dtype)
    parts = torch.cat(xs, dim=1).split(length, dim=2)
    expected = [part.transpose(1, 2) if transpose else part for part in parts]
    return Case(ops.heads_to_sequence, [(x, transpose) for x in xs], expected)


def all_gather_matmul(ranks, shape=(70, 72, 88), dtype=torch.float16, persistent=False):
    rows, N, K = shape
    a, b = random(ranks, (rows, K), dtype), random(ranks, (K, N), dtype, max(K, 1) ** -0.5)
    expected = [(torch.cat(a).double() @ mine.double()).to(dtype) for mine in b]

    def operator(world, a, b):
        return ops.all_gather_matmul(world, a, b, persistent=persistent)

    return Case(operator, list(zip(a, b, strict=True)), expected, CLOSE[dtype])


def matmul_reduce_scatter(ranks, shape=(70, 72, 88), dtype=torch.float16):
    rows, N, K = shape
    a, b = random(ranks, (ranks * rows, K), dtype), random(ranks, (K, N), dtype, max(ranks * K, 1) ** -0.5)
    whole = (torch.cat(a, dim=1).double() @ torch.cat(b).double()).to(dtype)
    return Case(ops.matmul_reduce_scatter, list(zip(a, b, strict=True)), whole.view(ranks, rows, N), CLOSE[dtype])


def grid_matmul(ranks, shape=(70, 40, 36), dtype=torch.float16, operator=ops.cannon_matmul):
    (M, N, K), side = shape, math.isqrt(ranks)
    a, b = random(side, (side, M, K), dtype), random(side, (side, N, K), dtype, max(side * K, 1) ** -0.5)
    grid = list(itertools.product(range(side), repeat=2))
    if operator is ops.cannon_matmul:
        given = [(a[i][(i + j) % side], b[j][(i + j) % side]) for i, j in grid]
    else:
        given = [(a[i][j], b[j][i]) for i, j in grid]
    expected = [(a[i].double() @ b[j].double().mT).sum(0).to(dtype) for i, j in grid]
    return Case(operator, given, expected, CLOSE[dtype])


def summa_matmul(ranks, shape=(70, 40, 36), dtype=torch.float16):
    return grid_matmul(ranks, shape, dtype, ops.summa_matmul)


def attend(q, k, v, causal):
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q.double(), k) / math.sqrt(q.shape[2])
    if causal:
        seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        weights = scores.masked_fill(~seen, -1e300).softmax(-1) * seen
    else:
        weights = scores.softmax(-1)
    return torch.einsum("hij,jhd->ihd", weights.nan_to_num(), v).to(q.dtype)


def attention(ranks, chunks=((9, 13), (3, 2)), dtype=torch.float16, heads=(4, 2, 32), causal=True, zigzag=True):
    """`chunks` has the queries and the keys in one chunk of each sequence."""
    (q_heads, kv_heads, dim), parts = heads, 2 if zigzag else 1
    count = ranks * parts
    q = [random(1, (count * queries, q_heads, dim), dtype)[0] for queries, _ in chunks]
    k, v = zip(*(random(2, (count * keys, kv_heads, dim), dtype) for _, keys in chunks), strict=True)
    out = [attend(*sequence, causal) for sequence in zip(q, k, v, strict=True)]

    def shard(sequences, r):
        return torch.cat([x.tensor_split(count)[c] for x in sequences for c in (r, count - 1 - r)[:parts]])

    cu_q = torch.tensor([0, *itertools.accumulate(parts * queries for queries, _ in chunks)], dtype=torch.int32)
    cu_k = torch.tensor([0, *itertools.accumulate(count * keys for _, keys in chunks)], dtype=torch.int32)
    given = [(shard(q, r), shard(k, r), shard(v, r), cu_q, cu_k, causal, zigzag) for r in range(ranks)]
    return Case(ops.sequence_parallel_attention, given, [shard(out, r) for r in range(ranks)], CLOSE[dtype])


def choices(tokens, experts, topk=3):
    """Distinct experts for each token, with some -1, and a first token that goes nowhere."""
    generator = torch.Generator().manual_seed(next(_seeds))
    chosen = torch.rand(tokens, experts, generator=generator).argsort(dim=1)[:, :topk]
    chosen = chosen.masked_fill(torch.rand(chosen.shape, generator=generator) < 0.2, -1)
    chosen[:1] = -1
    return chosen


def is_in_rank(topk_idx, experts, ranks):
    return (topk_idx[:, :, None] // (experts // ranks) == torch.arange(ranks)).any(dim=1)


def moe_round_trip(ranks, shape=(9, 24), dtype=torch.float16):
    """Rank r's experts multiply by r + 1."""
    xs, experts = random(ranks, shape, dtype), 3 * ranks
    chosen = [choices(shape[0], experts) for _ in xs]
    masks = [is_in_rank(topk_idx, experts, ranks) for topk_idx in chosen]
    expected = [
        added([x * (p + 1) * mask[:, p, None] for p in range(ranks)]) for x, mask in zip(xs, masks, strict=True)
    ]

    def operator(world, x, topk_idx):
        arrived = ops.moe_dispatch(world, x, topk_idx, num_experts=experts)
        return ops.moe_combine(world, arrived.recv_x * (world.rank + 1), arrived.handle)

    return Case(operator, list(zip(xs, chosen, strict=True)), expected)


COLLECTIVES = [all_gather, reduce_scatter, all_reduce, all_to_all]
ON_ANY_RANKS = [
    *COLLECTIVES,
    uneven_all_to_all,
    sequence_to_heads,
    heads_to_sequence,
    all_gather_matmul,
    matmul_reduce_scatter,
    attention,
    moe_round_trip,
]
ON_A_SQUARE = [grid_matmul, summa_matmul]


def check_every_operator(world):
    """For ranks that are processes, which all draw the same inputs."""
    check_all(world, [make(world.size) for make in ON_ANY_RANKS])


def capture(world, work):
    """`torch.cuda.graph` would wait for the whole GPU, which partitions share."""
    graph = torch.cuda.CUDAGraph()
    world.barrier()
    graph.capture_begin(capture_error_mode="thread_local")
    result = work()
    graph.capture_end()
    world.barrier()
    return graph, result
