"""Matrix products on a square grid of ranks. In each round, one kernel multiplies a pair of blocks and sends the next.

Each operand has two slots that take turns. The barrier between two rounds says that one is full and the other free.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

import tileweave.language as T

from .._torch._autograd import without_backward
from ..distributed import World
from ..math import cdiv
from ._call import VECTOR_BYTES, Call
from ._compiled import compiled, name_of
from ._signals import Team, sender_count
from ._tensor_parallel import operands
from ._tiles import Product, Tiling, gemm_tiling

_SLOTS = 3  # The two that take turns, and one for the block that the rank started with.
_OWN = 2
_PUT_AT_ONCE = 16384


class _Round(NamedTuple):
    """Multiplies the slot `current`, if any, while the slot `source` goes into the slot `target` of some ranks."""

    current: int | None
    source: int
    target: int
    a_ranks: range
    b_ranks: range


def _cannon(side: int, i: int, j: int) -> Iterator[_Round]:
    """Blocks of A move left, and blocks of B up."""
    left, above = i * side + (j - 1) % side, (i - 1) % side * side + j
    for k in range(side):
        current, moves = _OWN if k == 0 else k % 2, int(k + 1 < side)
        yield _Round(current, current, (k + 1) % 2, range(left, left + moves), range(above, above + moves))


def _summa(side: int, i: int, j: int) -> Iterator[_Round]:
    """The ranks of column k give their rows A for round k, and those of row k give their columns B."""
    row, column, nobody = range(i * side, (i + 1) * side), range(j, side * side, side), range(0)
    for k in range(side + 1):
        yield _Round((k - 1) % 2 if k else None, _OWN, k % 2, row if j == k else nobody, column if i == k else nobody)


@compiled()
def _round_kernel(team: Team, dtype: Any, tiling: Tiling) -> Any:
    M, N, K = T.dynamic("M, N, K")
    name = name_of(dtype)

    @T.macro
    def send(source: Any, target: Any, ranks: Any, operand: int, sender: Any, senders: Any) -> None:
        size = T.int64(source.shape[0]) * K
        flat_source, flat_target = T.reshape(source, (size,)), T.reshape(target, (size,))
        for peer in T.serial(T.int32(ranks[operand, 0]), T.int32(ranks[operand, 1]), T.int32(ranks[operand, 2])):
            for first in T.serial(T.int64(sender) * _PUT_AT_ONCE, size, T.int64(senders) * _PUT_AT_ONCE):
                team.put(flat_source[first], flat_target[first], _PUT_AT_ONCE, peer)

    @T.prim_func
    def multiply_and_send(
        a: T.Tensor((M, K), name),
        b: T.Tensor((N, K), name),
        total: T.Tensor((M, N), "float32"),
        a_source: T.Tensor((M, K), name),
        b_source: T.Tensor((N, K), name),
        a_target: T.Tensor((M, K), name),
        b_target: T.Tensor((N, K), name),
        ranks: T.Tensor((2, 3), "int64"),  # For each operand, a range.
        senders: T.int32,
        tiles: T.int32,
    ) -> None:
        with T.Kernel(senders + tiles, threads=tiling.threads) as block:
            product = Product(tiling, name, transpose_b=True)
            if block < senders:
                send(a_source, a_target, ranks, 0, block, senders)
                send(b_source, b_target, ranks, 1, block, senders)
                if team.stride is not None:
                    T.quiet()
            else:
                row, column = product.locate(block - senders, M, N)
                acc = product.compute(lambda k: a[row, k], lambda k: b[column, k], K)
                for i, j in T.Parallel(*acc.shape):
                    total[row + i, column + j] += acc[i, j]

    return multiply_and_send


def _grid_matmul(world: World, name: str, a: Any, b: Any, schedule: Callable[[int, int, int], Iterator[_Round]]) -> Any:
    with Call(world, name, a=a, b=b) as call:
        side = math.isqrt(world.size)
        call.require(side**2 == world.size, f"the ranks must form a square, such as 4, 9 or 16, but are {world.size}")
        a, b = operands(call, a, b, transposed=True)
        total = a.new_zeros((len(a), len(b)), dtype=torch.float32)
        if total.numel() > 0 and a.shape[1] > 0:
            group = VECTOR_BYTES // a.element_size()
            group_bytes, team = _SLOTS * (len(a) + len(b)) * VECTOR_BYTES, call.workspace.everyone
            piece = group * call.piece(cdiv(a.shape[1], group), group_bytes, f"group of {group} columns", team)
            for a_piece, b_piece in zip(a.split(piece, dim=1), b.split(piece, dim=1), strict=True):
                _run_rounds(call, a_piece, b_piece, total, schedule(side, *divmod(world.rank, side)))
        return total.to(a.dtype)


def _run_rounds(call: Call, a: Any, b: Any, total: Any, rounds: Iterator[_Round]) -> None:
    team, multiprocessors, (M, N), K = call.workspace.everyone, call.workspace.multiprocessors, total.shape, a.shape[1]
    tiling = gemm_tiling(M, N, a.dtype, multiprocessors)
    kernel, tiles = _round_kernel(team, a.dtype, tiling), cdiv(M, tiling.rows) * cdiv(N, tiling.columns)
    group = VECTOR_BYTES // a.element_size()
    shape = _SLOTS, M + N, cdiv(K, group) * group  # Rows are padded with zeros, so that TMA can load them.
    size = math.prod(shape) * a.element_size()
    for number, step in enumerate(rounds):
        arena = call.barrier(size, team)
        slots = arena.view(shape, a.dtype)
        if number == 0:
            slots[_OWN, :M, :K], slots[_OWN, M:, :K], slots[_OWN, :, K:] = a, b, 0
        ends = tuple(end for ranks in (step.a_ranks, step.b_ranks) for end in (ranks.start, ranks.stop, ranks.step))
        current, source, target = (slots[slot].split([M, N]) for slot in (step.current or 0, step.source, step.target))
        workers = 0 if step.current is None else tiles
        senders = sender_count(multiprocessors, cdiv(slots[0].numel(), _PUT_AT_ONCE)) if workers else multiprocessors
        ranks = call.workspace.constant(ends).view(2, 3)
        call.launch(kernel, *current, total, *source, *target, ranks, senders, workers, arena=arena)


@without_backward
def cannon_matmul(world: World, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Block (i, j) of `A @ B.T` on rank i * P + j of P * P, by Cannon's algorithm.

    That rank gives the blocks `a` = A[i, k] and `b` = B[j, k], where k = (i + j) % P.
    """
    return _grid_matmul(world, "cannon_matmul", a, b, _cannon)


@without_backward
def summa_matmul(world: World, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Block (i, j) of `A @ B.T` on rank i * P + j of P * P, by SUMMA.

    That rank gives the blocks `a` = A[i, j] and `b` = B[j, i].
    """
    return _grid_matmul(world, "summa_matmul", a, b, _summa)
