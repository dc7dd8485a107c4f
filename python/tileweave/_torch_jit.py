"""Calls of jit functions from code that `torch.compile` traces. The kernel is compiled while torch traces."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from . import _torch_guards
from ._torch_operator import call_kernel
from ._traceable import enrolled
from .language._dtypes import DType

_GRAPH_TYPES = (torch.Tensor, torch.dtype, bool, int, float, type(None))
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

# Graphs refer to these for as long as the process lives.
_kept: list[Any] = []


def call_function(token: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What torch traces in place of a call of the jit function with this token."""
    values = [*args, *keywords.values()]
    if not any(isinstance(value, torch.Tensor) for value in values):
        places = tuple(_place_of(value) for value in values)
        result = functools.partial(call_kernel, _factory_kernel(token, tuple(keywords), places))
        return _guarded(result, token, tuple(keywords), places)
    places = tuple(-1 if isinstance(value, _GRAPH_TYPES) else _place_of(value) for value in values)
    in_graph = [value if place < 0 else None for value, place in zip(values, places, strict=True)]
    return _guarded(_launch_eager(token, tuple(keywords), places, *in_graph), token, tuple(keywords), places)


def _guarded(result: Any, token: str, names: tuple[str, ...], places: tuple[int, ...]) -> Any:
    """Gives `result`, and has torch trace again once the jit function would give another kernel."""
    if not getattr(_torch_guards, _new_guard(token, names, places)):
        raise RuntimeError("what a jit function reads has changed while torch traced it")
    return result


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _new_guard(token: str, names: tuple[str, ...], places: tuple[int, ...]) -> str:
    values = [None if place < 0 else _kept[place] for place in places]
    return _torch_guards.add(enrolled(token)._watch(*_split(names, values)))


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
def _factory_kernel(token: str, names: tuple[str, ...], places: tuple[int, ...]) -> str:
    args, keywords = _split(names, [_kept[place] for place in places])
    return str(enrolled(token).compile(*args, **keywords)._caller.token)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _launch_eager(token: str, names: tuple[str, ...], places: tuple[int, ...], *in_graph: Any) -> Any:
    """Runs as plain Python on torch's fake tensors. Reading a size as a constant makes torch guard it."""
    function = enrolled(token)
    values = [value if place < 0 else _kept[place] for value, place in zip(in_graph, places, strict=True)]
    positional = list(function._signature.parameters)[: len(values) - len(names)]
    for index, name in enumerate((*positional, *names)):
        if name not in function._run_time_names and type(values[index]) in _SYMBOLIC:
            values[index] = _SYMBOLIC[type(values[index])](values[index])
    kernel, inputs = function._resolve(*_split(names, values))
    return call_kernel(kernel._caller.token, *inputs)
