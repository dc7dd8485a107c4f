"""Matrix products on a square grid of ranks. In each round, one kernel multiplies a pair of blocks and sends the next.

Each operand has two slots that take turns. The barrier between two rounds says that one is full and the other free.
"""

import functools
import math
from typing import Any, NamedTuple

import torch

import tileweave.language as T

from ..distributed import World
from ..math import cdiv
from ._activations import Epilogue
from ._call import Call, dense
from ._collectives import gather
from ._compiled import compiled
from ._operands import KEPT, SCHEMA, Operands, Options, call_product, gradients, result_dtype
from ._operator import Saved, operator
from ._senders import Deal, flat, send_share
from ._signals import AGREED, NODE, State, Team
from ._tiles import SCALE_BLOCK, Factor, Form, Product, gemm_tiling, scale_types

# For each rank and round, the ranks that hold the two blocks which it multiplies.
_Plan = tuple[tuple[tuple[int, int], ...], ...]
_Scales = torch.Tensor | float | None


@functools.cache
def _plan(algorithm: str, side: int) -> _Plan:
    """Cannon's rounds start with a rank's own blocks, and each rank sends one of each. SUMMA's broadcast them."""

    def holders(i: int, j: int, turn: int) -> tuple[int, int]:
        if algorithm == "cannon":
            return i * side + (j + turn) % side, (i + turn) % side * side + j
        return i * side + turn, turn * side + j

    return tuple(tuple(holders(*divmod(rank, side), turn) for turn in range(side)) for rank in range(side * side))


@functools.cache
def _gradient_plan(algorithm: str, side: int, operand: int) -> _Plan:
    """A block's gradient has a term for each use of it: the user's gradient, times the other block of the pair."""
    plan = _plan(algorithm, side)
    uses = [(rank, plan[rank][turn]) for turn in range(side) for rank in range(len(plan))]
    return tuple(
        tuple((user, pair[1 - operand]) for user, pair in uses if pair[operand] == holder)
        for holder in range(len(plan))
    )


@compiled()
def _round_kernel(team: Team, form: Form, epilogue: Epilogue, is_first: bool, is_last: bool) -> Any:
    M, N, K = T.dynamic("M, N, K")
    A, B, (ScaleA, ScaleB) = form.a.type(M, K), form.b.type(K, N), scale_types()

    @T.macro
    def send(own: Any, outbox: Any, target: Any, receivers: Any, operand: int, sender: Any, senders: Any) -> None:
        count, places, copy = T.int32(receivers[operand, 0]), flat(target), flat(outbox)
        own_place = None if team.stride is None else lambda first: copy[0, first]
        if count > 0:
            send_share(
                team,
                flat(own),
                lambda first: places[0, first],
                own_place,
                count,
                lambda n: T.int32(receivers[operand, n + 1]),
                sender,
                senders,
            )

    @T.prim_func
    def multiply_and_send(
        state: State,
        a: A,
        b: B,
        scale_a: ScaleA,
        scale_b: ScaleB,
        bias: epilogue.bias_type(N),
        total: T.Tensor((T.dynamic("all_tiles"), *form.tiling[:2]), "float32"),
        c: form.out_type(M, N),
        a_own: A,
        b_own: B,
        a_outbox: A,
        b_outbox: B,
        a_target: A,
        b_target: B,
        receivers: T.Tensor((2, T.dynamic("most_receivers")), "int64"),  # For each operand, how many, and then who.
        tiles: T.int32,
        blocks: T.int32,
        senders: T.int32,
        lag: T.int32,
    ) -> None:
        with T.Kernel(blocks, threads=form.tiling.threads) as block:
            product, deal = Product(form, scale_a, scale_b), Deal(blocks, senders, lag)
            if not is_last and block < senders and state[AGREED] != 0:
                send(a_own, a_outbox, a_target, receivers, 0, block, senders)
                send(b_own, b_outbox, b_target, receivers, 1, block, senders)
            for turn in T.serial(deal.first_turn(block), deal.turns_before(block, tiles)):
                tile = deal.tile(block, turn)
                T.assume(tile >= 0 and tile < total.shape[0])
                row, column = product.locate(tile, M, N)
                acc = product.of(a, b, row, column, plus=None if is_first else lambda i, j: total[tile, i, j])
                if is_last:
                    epilogue.apply(acc, bias, column)
                T.copy(acc, c[row, column] if is_last else total[tile, 0, 0])

    return multiply_and_send


class _Blocks(NamedTuple):
    """A rank's two blocks as they are stored, and all ranks' scales."""

    form: Form
    a: Any
    b: Any
    scale_a: Any = None
    scale_b: Any = None

    def along_depth(self, first: int, count: int) -> "_Blocks":
        form, depths = self.form, slice(first, first + count)
        steps = slice(first // SCALE_BLOCK, cdiv(first + count, SCALE_BLOCK))
        a, b = dense(self.a[form.a.stored(slice(None), depths)]), dense(self.b[form.b.stored(depths, slice(None))])
        scale_a = self.scale_a[:, :, steps] if form.a.scale and form.a.scale.by_depth else self.scale_a
        scale_b = self.scale_b[:, steps] if form.b.scale and form.b.scale.by_depth else self.scale_b
        return _Blocks(form, a, b, scale_a, scale_b)


def _multiply(call: Call, plan: _Plan, blocks: _Blocks, epilogue: Epilogue, bias: Any) -> Any:
    form, team = blocks.form, call.workspace.everyone
    (M, K), N = form.a.stored(*blocks.a.shape), form.b.stored(*blocks.b.shape)[1]
    c = blocks.a.new_empty(M, N, dtype=form.out_dtype)
    if min(M, N, K) == 0:
        return epilogue.in_torch(c.zero_(), bias)
    group = SCALE_BLOCK if form.a.scale or form.b.scale else 16
    group_bytes = (2 if team == NODE else 3) * (M + N) * group * blocks.a.element_size()
    piece = group * call.piece(cdiv(K, group), group_bytes, f"group of {group} columns", team)
    sums = _Sums(c.new_empty(form.tiling.tiles_in(M, N), *form.tiling[:2], dtype=torch.float32), c, epilogue, bias)
    for first in range(0, K, piece):
        _run_rounds(call, plan, blocks.along_depth(first, piece), sums, starts=first == 0, ends=first + piece >= K)
    return c


class _Sums(NamedTuple):
    total: Any  # Of the rounds so far, tile by tile.
    c: Any
    epilogue: Epilogue
    bias: Any


def _run_rounds(call: Call, plan: _Plan, blocks: _Blocks, sums: _Sums, starts: bool, ends: bool) -> None:
    workspace, team, me, form, rounds = (
        call.workspace,
        call.workspace.everyone,
        call.world.rank,
        blocks.form,
        len(plan[0]),
    )
    own, depth = (blocks.a, blocks.b), form.a.stored(*blocks.a.shape)[1]
    parts = [(tuple(block.shape), block.dtype) for block in own] * (2 if team == NODE else 3)
    starts_at_home = all(pairs[0] == (rank, rank) for rank, pairs in enumerate(plan))
    for turn in range(0 if starts_at_home else -1, rounds):
        arena, *slots = call.reserve(*parts, team=team)
        holders = plan[me][turn] if turn >= 0 else (me, me)
        pair = [own[side] if holders[side] == me else slots[turn % 2 * 2 + side] for side in (0, 1)]
        scale_a = None if blocks.scale_a is None else dense(blocks.scale_a[holders[0]][None])
        scale_b = None if blocks.scale_b is None else dense(blocks.scale_b[holders[1]])

        receivers = [
            [
                rank
                for rank, pairs in enumerate(plan)
                if rank != me and turn + 1 < rounds and pairs[turn + 1][side] == me
            ]
            for side in (0, 1)
        ]
        table = tuple(word for ranks in receivers for word in (len(ranks), *ranks, *[0] * (len(plan) - len(ranks))))
        sent_bytes = sum(len(ranks) * block.nbytes for ranks, block in zip(receivers, own, strict=True))
        tiles = form.tiling.tiles_in(*sums.c.shape) if turn >= 0 else 0
        deal = Deal.of(form, workspace.multiprocessors, tiles, depth, sent_bytes, tiles > workspace.multiprocessors)

        is_last = ends and turn + 1 == rounds
        kernel = _round_kernel(team, form, sums.epilogue if is_last else Epilogue(), starts and turn <= 0, is_last)
        results = sums.bias if is_last else None, sums.total, sums.c
        sent = (
            *own,
            *(slots[4:] or (None, None)),
            *slots[(turn + 1) % 2 * 2 :][:2],
            workspace.constant(table).view(2, -1),
        )
        call.launch(kernel, workspace.state, *pair, scale_a, scale_b, *results, *sent, tiles, *deal, arena=arena)


def _side(call: Call) -> int:
    ranks = call.world.size
    call.require(math.isqrt(ranks) ** 2 == ranks, f"the ranks must form a square, such as 4, 9 or 16, but are {ranks}")
    return math.isqrt(ranks)


@operator(f"{SCHEMA}, str -> Tensor")
def _grid_matmul(
    world: World, a: Any, b: Any, bias: Any, activation: Any, out_dtype: Any, scale_a: Any, scale_b: Any, algorithm: str
) -> Any:
    with Call(world, f"{algorithm}_matmul", a=a, b=b, scale_a=scale_a, scale_b=scale_b) as call:
        plan = _plan(algorithm, _side(call))
        operands = Operands(call, a, b, Options(bias, activation, out_dtype, scale_a, scale_b), takes_rows=True)
        scale_a = None if scale_a is None else gather(call, operands.scale_a[0])
        scale_b = None if scale_b is None else gather(call, operands.scale_b)
        blocks = _Blocks(operands.form(len(operands.a)), operands.a, operands.b, scale_a, scale_b)
        return _multiply(call, plan, blocks, operands.epilogue, operands.bias).view(*operands.batch, operands.N)


@_grid_matmul.fake
def _(world: World, a: Any, b: Any, bias: Any, activation: Any, out_dtype: Any, *_: Any) -> Any:
    return a.new_empty(*a.shape[:-1], b.shape[0], dtype=result_dtype(a, out_dtype))


@operator("Tensor, Tensor, str, int -> Tensor")
def _grid_matmul_backward(world: World, gradient: Any, other: Any, algorithm: str, operand: int) -> Any:
    """The gradient of block 0, from `gradient @ b`, or of block 1, from `gradient.T @ a`."""
    with Call(world, f"{algorithm}_matmul_backward", gradient=gradient, other=other, operand=operand) as call:
        dtype, multiprocessors = gradient.dtype, call.workspace.multiprocessors
        tiling = gemm_tiling(gradient.shape[operand], other.shape[1], dtype, multiprocessors)
        blocks = _Blocks(Form(Factor(dtype, operand == 1), Factor(dtype), dtype, tiling), dense(gradient), dense(other))
        return _multiply(call, _gradient_plan(algorithm, _side(call), operand), blocks, Epilogue(), None)


@_grid_matmul_backward.fake
def _(world: World, gradient: Any, other: Any, algorithm: str, operand: int) -> Any:
    return gradient.new_empty(gradient.shape[operand], other.shape[1])


@_grid_matmul.backward(*KEPT)
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    def of_pair(gradient: Any, a: Any, b: Any) -> tuple[Any, Any]:
        of_a = _grid_matmul_backward(world, gradient, b, saved.algorithm, 0)
        return of_a, _grid_matmul_backward(world, gradient, a, saved.algorithm, 1)

    return gradients(saved, gradient, of_pair, takes_rows=True)


def cannon_matmul(
    world: World,
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    scale_a: _Scales = None,
    scale_b: _Scales = None,
) -> torch.Tensor:
    """Block (i, j) of `activation(A @ B.T + bias)` on rank i * P + j of P * P, in Cannon's order.

    That rank gives the blocks `a` = A[i, k] and `b` = B[j, k], where k = (i + j) % P.
    """
    return call_product(_grid_matmul, world, a, b, Options(bias, activation, out_dtype, scale_a, scale_b), "cannon")


def summa_matmul(
    world: World,
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    scale_a: _Scales = None,
    scale_b: _Scales = None,
) -> torch.Tensor:
    """Block (i, j) of `activation(A @ B.T + bias)` on rank i * P + j of P * P, by SUMMA.

    That rank gives the blocks `a` = A[i, j] and `b` = B[j, i].
    """
    return call_product(_grid_matmul, world, a, b, Options(bias, activation, out_dtype, scale_a, scale_b), "summa")
