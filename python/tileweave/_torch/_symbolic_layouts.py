"""The layouts of a call's results in terms of torch's symbolic sizes, for fake tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._runtime._layouts import Layout, symbols_of
from .._runtime._signature import Parameter, Signature, Size, evaluate


def result_layouts(signature: Signature, args: Sequence[Any]) -> list[Layout]:
    """The launcher checks the arguments when the graph runs. Here only what the layouts need is checked."""
    symbols = _solve(signature, args)
    layouts: list[Layout] = []
    for result in signature.results:
        _choose_free_strides(result, symbols)
        layouts.append(result.layout(symbols))
    return layouts


def _solve(signature: Signature, args: Sequence[Any]) -> dict[int, Any]:
    symbols = {entry.symbol: arg for entry, arg in zip(signature.inputs, args, strict=True) if entry.symbol >= 0}
    dimensions: list[tuple[Size, Any]] = []
    strides: list[tuple[Size, Any]] = []
    for entry, arg in zip(signature.inputs, args, strict=True):
        if entry.kind != "tensor" or (arg is None and not entry.is_required_tensor):
            continue
        if getattr(arg, "ndim", None) != len(entry.shape):
            raise RuntimeError(f"{signature.name}: `{entry.name}` must be a tensor of rank {len(entry.shape)}")
        if not entry.shape:
            continue
        packing = arg.element_size() * entry.packing if entry.packing > 1 else 1
        dimensions += zip(entry.shape, (*arg.shape[:-1], arg.shape[-1] * packing), strict=False)
        strides += zip(entry.strides, (*(s * packing for s in arg.stride()[:-1]), arg.stride(-1)), strict=False)
    while any(_solve_one(size, actual, symbols) for size, actual in dimensions + strides):
        pass
    absent = [size for entry, arg in zip(signature.inputs, args, strict=True) if arg is None for size in entry.shape]
    symbols = dict.fromkeys(symbols_of(absent), 0) | symbols
    return symbols


def _solve_one(size: Size, actual: Any, symbols: dict[int, Any]) -> bool:
    if isinstance(size, int) or len(unknowns := size._symbols - symbols.keys()) != 1:
        return False
    (unknown,) = unknowns
    if not size._is_linear_in(unknown):
        return False
    intercept = size._evaluate({**symbols, unknown: 0})
    slope = size._evaluate({**symbols, unknown: 1}) - intercept
    if slope == 0:
        return False
    symbols[unknown] = (actual - intercept) // slope
    return True


def _choose_free_strides(result: Parameter, symbols: dict[int, Any]) -> None:
    dense = 1
    for extent, stride in zip(reversed(result.shape), reversed(result.strides), strict=True):
        _solve_one(stride, dense, symbols)
        dense = evaluate(extent, symbols) * evaluate(stride, symbols)
