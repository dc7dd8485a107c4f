"""The matrix products of tensor parallelism. The backward pass of a gather is a scatter, and the other way round."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..distributed import World
from ..math import cdiv
from ._activations import Epilogue
from ._call import Call, dense
from ._collectives import all_reduce, gather, reduce_scatter
from ._operands import KEPT, SCHEMA, Operands, Options, call_product, gradients, is_transposed, result_dtype
from ._operator import Saved, operator
from ._product_kernels import (
    add_slots_kernel,
    contract_shards_kernel,
    gather_matmul_kernel,
    matmul_kernel,
    scatter_matmul_kernel,
    slots_shape,
)
from ._reduction import is_one_hop, sum_everywhere
from ._senders import Deal
from ._signals import NODE
from ._summation import Summation
from ._tiles import Factor, Form, gemm_tiling

# Is shown all ranks' shards of one piece of the rows, while they are in the workspace.
_Watcher = Callable[[slice, Any], None]
_Scales = torch.Tensor | float | None
_WAVES_WORTH_A_LAUNCH = 2


def all_gather_matmul(
    world: World,
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    persistent: bool = False,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    scale_a: _Scales = None,
    scale_b: _Scales = None,
) -> torch.Tensor:
    """`activation(all_gather(world, a) @ b + bias)`, for `a` [M / R, ..., K] and `b` [K, N].

    A tile starts as soon as its shard is here. With `persistent`, a block for each multiprocessor loops over the tiles.
    """
    options = Options(bias, activation, out_dtype, scale_a, scale_b)
    return call_product(_all_gather_matmul, world, a, b, options, bool(persistent))


def matmul_reduce_scatter(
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
    """`activation(reduce_scatter(world, a @ b) + bias)`, for `a` [M, ..., K] and `b` [K, N].

    Each finished tile goes straight to its rank.
    """
    return call_product(_matmul_reduce_scatter, world, a, b, Options(bias, activation, out_dtype, scale_a, scale_b))


def matmul_all_reduce(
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
    """`activation(all_reduce(world, a @ b) + bias)`, for `a` [M, ..., K] and `b` [K, N], with any number of rows."""
    return call_product(_matmul_all_reduce, world, a, b, Options(bias, activation, out_dtype, scale_a, scale_b))


@operator(f"{SCHEMA}, bool -> Tensor")
def _all_gather_matmul(
    world: World,
    a: Any,
    b: Any,
    bias: Any,
    activation: Any,
    out_dtype: Any,
    scale_a: Any,
    scale_b: Any,
    persistent: bool,
) -> Any:
    with Call(world, "all_gather_matmul", a=a, b=b, scale_a=scale_a) as call:
        operands = Operands(call, a, b, Options(bias, activation, out_dtype, scale_a, scale_b))
        return _gathered(call, operands, persistent).view(world.size * len(a), *a.shape[1:-1], operands.N)


@operator(f"{SCHEMA} -> Tensor")
def _matmul_reduce_scatter(
    world: World, a: Any, b: Any, bias: Any, activation: Any, out_dtype: Any, scale_a: Any, scale_b: Any
) -> Any:
    with Call(world, "matmul_reduce_scatter", a=a, b=b, out_dtype=out_dtype) as call:
        operands = Operands(call, a, b, Options(bias, activation, out_dtype, scale_a, scale_b))
        shape = call.share(len(a), "rows of `a`"), *a.shape[1:-1], operands.N
        return _scattered(call, operands, len(operands.a) // world.size, operands.epilogue).view(shape)


@operator(f"{SCHEMA} -> Tensor")
def _matmul_all_reduce(
    world: World, a: Any, b: Any, bias: Any, activation: Any, out_dtype: Any, scale_a: Any, scale_b: Any
) -> Any:
    with Call(world, "matmul_all_reduce", a=a, b=b, out_dtype=out_dtype) as call:
        operands = Operands(call, a, b, Options(bias, activation, out_dtype, scale_a, scale_b))
        return _reduced(call, operands).view(*operands.batch, operands.N)


def _fake(rows: Callable[[int, Any], Any]) -> Callable[..., Any]:
    def fake(world: World, a: Any, b: Any, bias: Any, activation: Any, out_dtype: Any, *_: Any) -> Any:
        return a.new_empty(rows(world.size, a.shape[0]), *a.shape[1:-1], b.shape[1], dtype=result_dtype(a, out_dtype))

    return fake


_all_gather_matmul.fake(_fake(lambda ranks, rows: ranks * rows))
_matmul_reduce_scatter.fake(_fake(lambda ranks, rows: rows // ranks))
_matmul_all_reduce.fake(_fake(lambda ranks, rows: rows))


def _gathered(call: Call, operands: Operands, persistent: bool, watch: _Watcher | None = None) -> Any:
    a, ranks, workspace, rows = operands.a, call.world.size, call.workspace, len(operands.a)
    if min(rows, operands.N, operands.K) == 0:
        return operands.empty_product(ranks * rows)
    team, form, c = workspace.everyone, operands.form(rows, ranks), operands.new_result(ranks, rows)
    kernel = gather_matmul_kernel(team, form, operands.epilogue, watch is not None)
    scale_a = None if operands.scale_a is None else gather(call, operands.scale_a[0])
    piece = call.piece(rows, ranks * a[0].nbytes, "row of each shard", team, form.tiling.rows)
    for top in range(0, rows, piece):
        own = dense(a[top : top + piece])
        tiles, sent_bytes = ranks * form.tiling.tiles_in(len(own), operands.N), (ranks - (watch is None)) * own.nbytes
        deal = Deal.of(form, workspace.multiprocessors, tiles, operands.K, sent_bytes, persistent)
        arena, shards = call.reserve(((ranks, *own.shape), a.dtype), team=team)
        arguments = shards, own, operands.b, scale_a, operands.scale_b, operands.bias, c, top
        call.launch(kernel, workspace.state, arena.flags, *arguments, *deal, arena=arena)
        if watch is not None:
            watch(slice(top, top + piece), shards)
    return c.flatten(0, 1)


def _scattered(
    call: Call, operands: Operands, rows: int, epilogue: Epilogue, gathered: Any = None, watch: _Watcher | None = None
) -> Any:
    """This rank's `rows` rows of the sum.

    On the way, `watch` is shown all ranks' `gathered`, which is shaped like them.
    """
    world, workspace, team, bias = call.world, call.workspace, call.workspace.everyone, operands.bias
    if min(rows, operands.N, operands.K) == 0:
        return epilogue.in_torch(operands.new_result(rows).zero_(), bias)
    form, c = operands.form(rows, world.size), operands.new_result(rows)
    scatter, panels = scatter_matmul_kernel(team, form, watch is not None), cdiv(operands.N, form.tiling.columns)
    factors, copies = (
        (operands.a, operands.b, operands.scale_a, operands.scale_b),
        1 + (team != NODE) + (watch is not None),
    )
    row_bytes = copies * world.size * panels * form.tiling.columns * c.element_size()
    piece = call.piece(rows, row_bytes, "row of each shard", team, form.tiling.rows)
    for top in range(0, rows, piece):
        c_piece, own = c[top : top + piece], None if gathered is None else dense(gathered[top : top + piece])
        tiles = form.tiling.tiles_in(*c_piece.shape)
        # Multiplying its own rows last, a rank can add the others' tiles as it goes.
        adds_as_it_goes = tiles >= _WAVES_WORTH_A_LAUNCH * workspace.multiprocessors
        owners, sent_bytes = world.size - adds_as_it_goes, 0 if own is None else world.size * own.nbytes
        deal = Deal.of(form, workspace.multiprocessors, owners * tiles, operands.K, sent_bytes, adds_as_it_goes)

        slot, none = (slots_shape(form, world.size, len(c_piece), panels), c.dtype), ((0,), c.dtype)
        parts = slot, none if team == NODE else slot, none if own is None else ((world.size, *own.shape), c.dtype)
        arena, slots, outbox, shards = call.reserve(*parts, team=team)
        buffers = slots, None if team == NODE else outbox, None if own is None else shards, own
        call.launch(scatter, workspace.state, *buffers, *factors, rows, top, owners, *deal, arena=arena)
        call.barrier()  # Now every slot is full.
        if adds_as_it_goes:
            call.launch(
                matmul_kernel(form, epilogue, True), *factors, bias, slots, c_piece, world.rank * rows + top, world.rank
            )
        else:
            call.launch(add_slots_kernel(form, epilogue), slots, bias, c_piece, world.rank)
        if watch is not None:
            watch(slice(top, top + piece), shards)
    return c


def _reduced(call: Call, operands: Operands) -> Any:
    rows, dtype = len(operands.a), operands.out_dtype
    if min(rows, operands.N, operands.K) == 0:
        return operands.empty_product(rows)
    nbytes, form = rows * operands.N * dtype.itemsize, operands.form(rows)
    if is_one_hop(call, dtype, nbytes, nbytes) or rows < call.world.size * form.tiling.rows:
        partial, factors = operands.new_result(rows), (operands.a, operands.b, operands.scale_a, operands.scale_b)
        call.launch(matmul_kernel(form, Epilogue(), False), *factors, None, None, partial, 0, 0)
        return sum_everywhere(call, Summation(dtype, epilogue=operands.epilogue), partial, operands.bias)
    whole = gather(call, _scattered(call, operands, cdiv(rows, call.world.size), Epilogue())).flatten(0, 1)[:rows]
    return operands.epilogue.in_torch(whole, operands.bias)


class _WeightGradient:
    """Builds up `a.T @ gradient` from pieces of their shards, laid out like the weight `b`."""

    def __init__(self, call: Call, b: Any, rows: int) -> None:
        self._call, self._b, self._rows, self._total = call, b, rows, None

    def add(self, a: Any, gradient: Any) -> None:
        p, q = (gradient, a) if is_transposed(self._b) else (a, gradient)
        dtype = a.dtype if a.shape[1] == self._rows else torch.float32
        tiling = gemm_tiling(p.shape[2], q.shape[2], a.dtype, self._call.workspace.multiprocessors)
        part = a.new_empty(p.shape[2], q.shape[2], dtype=dtype)
        self._call.launch(
            contract_shards_kernel(Form(Factor(a.dtype, True), Factor(a.dtype), dtype, tiling)), p, q, part
        )
        self._total = part if self._total is None else self._total.add_(part)

    def result(self) -> Any:
        if self._total is None:
            return _like_weight(self._b).zero_()
        return (self._total.T if is_transposed(self._b) else self._total).to(self._b.dtype)


def _like_weight(b: Any) -> Any:
    return b.new_empty(b.shape[::-1]).T if is_transposed(b) else b.new_empty(b.shape)


@operator("Tensor, Tensor, Tensor -> (Tensor, Tensor)")
def _all_gather_matmul_backward(world: World, gradient: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The kernel that scatters the gradient of `a` also gathers `a` again, for the gradient of `b`."""
    with Call(world, "all_gather_matmul_backward", a=a, b=b) as call:
        operands, of_b = Operands(call, gradient, b.T, Options()), _WeightGradient(call, b, len(a))
        by_shard = operands.a.view(world.size, len(a), b.shape[1])
        of_a = _scattered(
            call, operands, len(a), Epilogue(), a, lambda rows, shards: of_b.add(shards, by_shard[:, rows])
        )
        return of_a, of_b.result()


@operator("Tensor, Tensor, Tensor -> (Tensor, Tensor)")
def _matmul_reduce_scatter_backward(world: World, gradient: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """One gather of `gradient` serves both products."""
    with Call(world, "matmul_reduce_scatter_backward", a=a, b=b) as call:
        operands, of_b = Operands(call, gradient, b.T, Options()), _WeightGradient(call, b, len(gradient))
        by_shard = dense(a).view(world.size, len(gradient), len(b))
        return _gathered(call, operands, True, lambda rows, shards: of_b.add(by_shard[:, rows], shards)), of_b.result()


for _backward in (_all_gather_matmul_backward, _matmul_reduce_scatter_backward):
    _backward.fake(lambda world, gradient, a, b: (a.new_empty(a.shape), _like_weight(b)))


def _trains_b(saved: Saved) -> bool:
    return saved.needs("b") or saved.needs("scale_b")


@_all_gather_matmul.backward(*KEPT)
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    def of_pair(gradient: Any, a: Any, b: Any) -> Any:
        if _trains_b(saved):
            return _all_gather_matmul_backward(world, gradient, a, b)
        return matmul_reduce_scatter(world, gradient, b.T), None

    return gradients(saved, gradient, of_pair)


def _of_scattered_pair(world: World, saved: Saved, gradient: Any, a: Any, b: Any) -> Any:
    if _trains_b(saved):
        return _matmul_reduce_scatter_backward(world, gradient, a, b)
    return all_gather_matmul(world, gradient, b.T), None


@_matmul_reduce_scatter.backward(*KEPT)
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    return gradients(saved, gradient, lambda *pair: _of_scattered_pair(world, saved, *pair))


@_matmul_all_reduce.backward(*KEPT)
def _(world: World, saved: Saved, gradient: Any) -> dict[str, Any]:
    def of_pair(gradient: Any, a: Any, b: Any) -> Any:
        if a.shape[0] % world.size == 0:
            return _of_scattered_pair(world, saved, reduce_scatter(world, gradient), a, b)
        total = all_reduce(world, gradient)
        return total @ b.T, a.T @ total

    return gradients(saved, gradient, of_pair)
