"""What all products take beside their two matrices: batch axes, a bias, an activation, an output type, and scales."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..distributed import World
from ..math import cdiv
from ._activations import ACTIVATIONS, Epilogue
from ._call import FLOATS, Call, dense
from ._compiled import name_of
from ._operator import Saved, tracks_gradient
from ._tiles import FLOAT8S, SCALE_BLOCK, Factor, Form, Scale, gemm_tiling

SCHEMA = "Tensor, Tensor, Tensor?, str?, ScalarType?, Tensor?, Tensor?"  # Of `a`, `b` and the Options.
KEPT = "a", "b", "scale_a", "scale_b"


class Options(NamedTuple):
    bias: Any = None
    activation: str | None = None
    out_dtype: Any = None
    scale_a: Any = None
    scale_b: Any = None


def result_dtype(a: Any, out_dtype: Any) -> Any:
    return out_dtype or (torch.bfloat16 if a.dtype in FLOAT8S else a.dtype)


def call_product(operator: Callable[..., Any], world: World, a: Any, b: Any, options: Options, *more: Any) -> Any:
    """The derivative of an activation needs its argument, so under autograd it is torch that applies it."""
    bias, activation, out_dtype, scale_a, scale_b = options
    scale_a, scale_b = (
        torch.full((), scale, dtype=torch.float32, device=world.device) if isinstance(scale, int | float) else scale
        for scale in (scale_a, scale_b)
    )
    if activation in ACTIVATIONS and tracks_gradient(a, b, bias, scale_a, scale_b):
        return ACTIVATIONS[activation].in_torch(operator(world, a, b, bias, None, out_dtype, scale_a, scale_b, *more))
    return operator(world, a, b, bias, activation, out_dtype, scale_a, scale_b, *more)


def is_transposed(matrix: Any) -> bool:
    return bool(not matrix.is_contiguous() and matrix.T.is_contiguous())


class Operands:
    """A product's checked arguments, as kernels want them.

    Attributes:
        batch: The axes of `a` before K, which `self.a` has as one.
        b: As it is stored: [K, N] or, if `b_factor` is transposed, [N, K].
    """

    def __init__(self, call: Call, a: Any, b: Any, options: Options, takes_rows: bool = False) -> None:
        """With `takes_rows`, `b` and its scales are given as [N, K]."""
        call.check("a", a, "..., M, K", (*FLOATS, *FLOAT8S))
        call.check("b", b, "N, K" if takes_rows else "K, N", FLOAT8S if a.dtype in FLOAT8S else [a.dtype])
        depth, self.N = b.shape[::-1] if takes_rows else b.shape
        call.require(
            a.shape[-1] == depth, f"K is {a.shape[-1]} in `a` {tuple(a.shape)}, but {depth} in `b` {tuple(b.shape)}"
        )
        self._call, self.K, self.batch, self.a = call, depth, a.shape[:-1], dense(a).flatten(0, -2)
        stores_rows = takes_rows or a.dtype in FLOAT8S or is_transposed(b)  # Tensor cores want K inside for fp8.
        self.b = dense(b.T if stores_rows and not takes_rows else b)

        self.out_dtype = result_dtype(a, options.out_dtype)
        call.require(
            self.out_dtype in FLOATS, f"`out_dtype` must be float16, bfloat16 or float32, not {self.out_dtype}"
        )
        known = ", ".join(map(repr, ACTIVATIONS))
        call.require(
            options.activation in ACTIVATIONS, f"`activation` must be one of {known}, not {options.activation!r}"
        )
        self.bias = None if options.bias is None else call.tensor("bias", options.bias, "N", FLOATS)
        if self.bias is not None:
            call.require(len(self.bias) == self.N, f"`bias` has {len(self.bias)} elements for {self.N} columns")
        self.epilogue = Epilogue(None if self.bias is None else name_of(self.bias.dtype), options.activation)

        scale_a, a_scale = self._scales("scale_a", options.scale_a, len(self.a), depth_first=False)
        scale_b, b_scale = self._scales("scale_b", options.scale_b, self.N, depth_first=not takes_rows)
        self.scale_a = None if scale_a is None else dense(scale_a)[None]
        self.scale_b = None if scale_b is None else dense(scale_b.T)
        self.a_factor, self.b_factor = Factor(a.dtype, False, a_scale), Factor(b.dtype, stores_rows, b_scale)

    def form(self, rows: int, shards: int = 1) -> Form:
        tiling = gemm_tiling(rows, self.N, self.a.dtype, self._call.workspace.multiprocessors, shards)
        return Form(self.a_factor, self.b_factor, self.out_dtype, tiling)

    def new_result(self, *rows: int) -> Any:
        return self.a.new_empty(*rows, self.N, dtype=self.out_dtype)

    def empty_product(self, rows: int) -> Any:
        return self.epilogue.in_torch(self.new_result(rows).zero_(), self.bias)

    def _scales(self, name: str, given: Any, lines: int, depth_first: bool) -> tuple[Any, Scale | None]:
        if given is None:
            return None, None
        call = self._call
        call.check(name, given, None, [torch.float32])
        call.require(self.a.dtype in FLOAT8S, f"`{name}` is for fp8 operands, but these are {name_of(self.a.dtype)}")
        scales, blocks = _as_lines(given, depth_first), cdiv(self.K, SCALE_BLOCK)
        groups = {cdiv(lines, SCALE_BLOCK): SCALE_BLOCK, 1: 0, lines: 1}
        call.require(
            scales.shape[0] in groups and scales.shape[1] in (1, blocks),
            f"`{name}` has shape {tuple(given.shape)}, but needs 1 or {blocks} scales along K, and "
            f"{' or '.join(map(str, sorted(groups)))} along the other axis",
        )
        return scales, Scale(groups[scales.shape[0]], scales.shape[1] > 1)


def _as_lines(scales: Any, depth_first: bool) -> Any:
    """With an axis for the rows or columns, and then one for K."""
    if scales.ndim < 2:
        return scales.reshape(-1, 1)
    return scales.flatten(1).T if depth_first else scales.flatten(0, -2)


def gradients(
    saved: Saved, gradient: Any, of_pair: Callable[[Any, Any, Any], tuple[Any, Any]], takes_rows: bool = False
) -> dict[str, Any]:
    """Those of all a product's arguments. `of_pair(gradient, a, b)` gives those of two plain matrices."""
    a, b, gradient = saved.a.flatten(0, -2), saved.b if takes_rows else saved.b.T, gradient.flatten(0, -2)
    dtype = gradient.dtype if a.dtype in FLOAT8S else a.dtype
    a_scaled, b_scaled = _Scaled(a, saved.scale_a, False), _Scaled(b, saved.scale_b, not takes_rows)
    found = {"bias": gradient.sum(0, dtype=torch.float32) if saved.needs("bias") else None}
    if any(map(saved.needs, KEPT)):
        plain_b = b_scaled.value(dtype)
        of_a, of_b = of_pair(gradient.to(dtype), a_scaled.value(dtype), plain_b if takes_rows else plain_b.T)
        of_a, found["scale_a"] = a_scaled.gradients(of_a)
        found["a"] = of_a.reshape(saved.a.shape)
        if of_b is not None:
            of_b, found["scale_b"] = b_scaled.gradients(of_b if takes_rows else of_b.T)
            found["b"] = of_b if takes_rows else of_b.T
    return found


class _Scaled:
    """A matrix whose rows run along K, times its scales."""

    def __init__(self, matrix: Any, scales: Any, depth_first: bool) -> None:
        self._matrix, self._given, self._depth_first = matrix, scales, depth_first
        if scales is not None:
            self._scales = _as_lines(scales, depth_first)
            self._places = [
                torch.arange(extent, device=matrix.device)
                // (1 if count == extent else extent if count == 1 else SCALE_BLOCK)
                for count, extent in zip(self._scales.shape, matrix.shape, strict=True)
            ]

    def _spread(self) -> Any:
        return self._scales[self._places[0]][:, self._places[1]]

    def value(self, dtype: Any) -> Any:
        return (self._matrix if self._given is None else self._matrix.float() * self._spread()).to(dtype)

    def gradients(self, of_value: Any) -> tuple[Any, Any]:
        if self._given is None:
            return of_value, None
        of_scales = of_value.float() * self._matrix.float()
        for axis, count in enumerate(self._scales.shape):
            of_scales = _block_sums(of_scales, axis, count)
        of_scales = of_scales.T if self._depth_first and self._given.ndim >= 2 else of_scales
        return of_value * self._spread(), of_scales.reshape(self._given.shape)


def _block_sums(x: Any, axis: int, count: int) -> Any:
    if count in (1, x.shape[axis]):
        return x.sum(axis, keepdim=True) if count == 1 else x
    padded = torch.nn.functional.pad(x.movedim(axis, 1), (0, count * SCALE_BLOCK - x.shape[axis]))
    return padded.unflatten(1, (count, SCALE_BLOCK)).sum(2).movedim(1, axis)
