"""Calls of kernels and jit functions from code that torch traces. The kernel is compiled while torch traces.

Dynamo reads Python, and puts the `allow_in_graph` functions into its graph unread. They then run on fake tensors,
where a call becomes an operator.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.fx.node import has_side_effect
from torch.utils._python_dispatch import _disable_current_modes

from ..language._dtypes import DType
from . import _guards
from ._tokens import by_token

_GRAPH_TYPES = (torch.Tensor, torch.dtype, bool, int, float, type(None))
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

# Graphs refer to these for as long as the process lives.
_kept: list[Any] = []


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
@has_side_effect  # type: ignore[untyped-decorator]
def call_kernel(token: str, *args: Any) -> Any:
    """What torch traces in place of a call of the kernel whose caller has this token."""
    return by_token(token).fast_call(*args)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_outside_graph(kernel: Any, args: Sequence[Any], stream: Any) -> Any:
    return kernel(*args, stream=stream)


def resolve_outside_modes(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Any]:
    """`function._resolve`, hidden from torch's tracers. Reading a size as a constant makes torch guard it."""

    def fixed(name: str | None, value: Any) -> Any:
        is_constant = type(value) in _SYMBOLIC and name not in function._run_time_names
        return _SYMBOLIC[type(value)](value) if is_constant else value

    names = itertools.chain(function._signature.parameters, itertools.repeat(None))
    args, keywords = list(map(fixed, names, args)), {name: fixed(name, value) for name, value in keywords.items()}
    with _disable_current_modes():
        kernel, inputs = function._resolve(args, keywords)
    return kernel, inputs


def call_function(token: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What torch traces in place of a call of the jit function with this token."""
    values = [*args, *keywords.values()]
    if not any(isinstance(value, torch.Tensor) for value in values) and not _takes_run_time_arguments(token):
        places = tuple(_place_of(value) for value in values)
        if kernel := _factory_kernel(token, tuple(keywords), places):
            return _guarded(functools.partial(call_kernel, kernel), token, tuple(keywords), places)
    places = tuple(-1 if isinstance(value, _GRAPH_TYPES) else _place_of(value) for value in values)
    in_graph = [value if place < 0 else None for value, place in zip(values, places, strict=True)]
    return _guarded(_launch_eager(token, tuple(keywords), places, *in_graph), token, tuple(keywords), places)


def _guarded(result: Any, token: str, names: tuple[str, ...], places: tuple[int, ...]) -> Any:
    """Gives `result`, and has torch trace again once the jit function would give another kernel."""
    if not getattr(_guards, _new_guard(token, names, places)):
        raise RuntimeError("what a jit function reads has changed while torch traced it")
    return result


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _new_guard(token: str, names: tuple[str, ...], places: tuple[int, ...]) -> str:
    values = [None if place < 0 else _kept[place] for place in places]
    return _guards.add(by_token(token)._watch(*_split(names, values)))


def _split(names: Sequence[str], values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    positional = len(values) - len(names)
    return values[:positional], dict(zip(names, values[positional:], strict=True))


def _place_of(value: Any) -> int:
    """Where a compile-time argument is kept, once torch has fixed its value."""
    if isinstance(value, DType):
        return int(_keep(value._plain_name, True))
    if type(value) in (int, float):
        value = guard_scalar(value)
    return int(_keep(value, False))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(value: Any, is_dtype: bool) -> int:
    _kept.append(DType(value) if is_dtype else value)
    return len(_kept) - 1


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _takes_run_time_arguments(token: str) -> bool:
    return bool(by_token(token)._run_time_names)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _factory_kernel(token: str, names: tuple[str, ...], places: tuple[int, ...]) -> str:
    """The token of the kernel's caller. Empty if the function turns out to be an eager one."""
    kernel, inputs = by_token(token)._resolve(*_split(names, [_kept[place] for place in places]))
    _kept.append(kernel)
    return str(kernel._caller.token) if inputs is None else ""


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
@has_side_effect  # type: ignore[untyped-decorator]
def _launch_eager(token: str, names: tuple[str, ...], places: tuple[int, ...], *in_graph: Any) -> Any:
    values = [value if place < 0 else _kept[place] for value, place in zip(in_graph, places, strict=True)]
    args, keywords = _split(names, values)
    return by_token(token)(*args, **keywords)
