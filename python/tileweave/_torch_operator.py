"""Kernels as torch operators, which is how `torch.compile` gets past a call without breaking its graph."""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Sequence
from typing import Any

import torch

from . import _arrays
from ._caller import Caller
from ._signature import Parameter, Signature, Size, evaluate
from ._traceable import enrolled

_names: dict[str, str] = {}
_lock = threading.Lock()


def call_kernel(token: str, *args: Any) -> Any:
    """What torch traces in place of a call of the kernel whose caller has this token."""
    operator = getattr(torch.ops.tileweave, _registered(token))
    with torch.no_grad():  # As in a plain call, autograd does not see a kernel.
        returned = operator(*args)
    return list(returned) if isinstance(returned, tuple) else returned


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _registered(token: str) -> str:
    with _lock:
        if token not in _names:
            _names[token] = _register(enrolled(token))
        return _names[token]


def _register(caller: Caller) -> str:
    signature = caller.signature
    # torch caches compiled graphs across processes by the operators' names, so a name must pin down the signature.
    digest = hashlib.sha256(signature.text.encode()).hexdigest()[:16]
    name = f"{re.sub(r'[^0-9A-Za-z]', '_', signature.name)}_{digest}_{caller.token}"
    parameters = ", ".join(f"{_schema_type(entry, i)} arg{i}" for i, entry in enumerate(signature.inputs))
    returns = "Tensor" if len(signature.results) == 1 else f"({', '.join(['Tensor'] * len(signature.results))})"

    def launch(*args: Any) -> Any:
        return _as_tuple(caller.quickest(*args))

    operator = torch.library.custom_op(
        f"tileweave::{name}",
        launch,
        mutates_args=[f"arg{i}" for i, entry in enumerate(signature.inputs) if _is_mutated(entry)],
        schema=f"({parameters}) -> {returns}",
    )
    operator.register_fake(lambda *args: _as_tuple(_fake_results(signature, args)))
    return name


def _as_tuple(returned: Any) -> Any:
    return tuple(returned) if isinstance(returned, list) else returned


def _is_mutated(entry: Parameter) -> bool:
    return entry.written or entry.kind == "pointer"


def _schema_type(entry: Parameter, position: int) -> str:
    if entry.kind == "scalar":
        return "Scalar" if "float" in entry.dtype or entry.dtype == "bool" else "SymInt"
    tensor = f"Tensor(a{position}!)" if _is_mutated(entry) else "Tensor"
    return tensor if entry.is_required_tensor else f"{tensor}?"


def _fake_results(signature: Signature, args: Sequence[Any]) -> Any:
    symbols = _solve(signature, args)
    default_device = "cpu" if signature.simulated else "cuda"
    device = next((arg.device for arg in args if isinstance(arg, torch.Tensor)), default_device)
    results = []
    for result in signature.results:
        _choose_free_strides(result, symbols)
        shape, strides = result.layout(symbols)
        results.append(torch.empty_strided(shape, strides, dtype=_arrays.torch_dtype(result.storage), device=device))
    return results[0] if len(results) == 1 else results or None


def _solve(signature: Signature, args: Sequence[Any]) -> dict[int, Any]:
    """The symbols, in terms of torch's symbolic sizes. The launcher checks the arguments when the graph runs."""
    symbols = {entry.symbol: arg for entry, arg in zip(signature.inputs, args, strict=True) if entry.symbol >= 0}
    dimensions: list[tuple[Size, Any]] = []
    strides: list[tuple[Size, Any]] = []
    for entry, arg in zip(signature.inputs, args, strict=True):
        if entry.kind != "tensor" or arg is None or not arg.ndim:
            continue
        packing = arg.element_size() * entry.packing if entry.packing > 1 else 1
        dimensions += zip(entry.shape, (*arg.shape[:-1], arg.shape[-1] * packing), strict=False)
        strides += zip(entry.strides, (*(s * packing for s in arg.stride()[:-1]), arg.stride(-1)), strict=False)
    while any(_solve_one(size, actual, symbols) for size, actual in dimensions + strides):
        pass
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
