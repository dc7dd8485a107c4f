"""Calls of jit functions from code that `torch.compile` traces. The kernel is compiled while torch traces."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._torch_operator import call_kernel
from ._traceable import enrolled

_GRAPH_TYPES = (torch.Tensor, torch.dtype, bool, int, float, type(None))
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

# Graphs refer to these for as long as the process lives.
_kept: list[Any] = []


def call_function(serial: int, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What torch traces in place of a call of the jit function with this serial number."""
    values = [*args, *keywords.values()]
    if not any(isinstance(value, torch.Tensor) for value in values):
        fixed = [operator.index(value) if type(value) is int else value for value in values]
        return functools.partial(call_kernel, _factory_kernel(serial, tuple(keywords), *fixed))
    places = tuple(-1 if isinstance(value, _GRAPH_TYPES) else _keep(value) for value in values)
    in_graph = [value if place < 0 else None for value, place in zip(values, places, strict=True)]
    return _launch_eager(serial, tuple(keywords), places, *in_graph)


def _split(names: Sequence[str], values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    positional = len(values) - len(names)
    return values[:positional], dict(zip(names, values[positional:], strict=True))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(value: Any) -> int:
    _kept.append(value)
    return len(_kept) - 1


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _factory_kernel(serial: int, names: tuple[str, ...], *values: Any) -> int:
    args, keywords = _split(names, values)
    return int(enrolled(serial).compile(*args, **keywords)._caller.serial)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _launch_eager(serial: int, names: tuple[str, ...], places: tuple[int, ...], *in_graph: Any) -> Any:
    """Runs as plain Python on torch's fake tensors. Reading a size as a constant makes torch guard it."""
    function = enrolled(serial)
    values = [value if place < 0 else _kept[place] for value, place in zip(in_graph, places, strict=True)]
    positional = list(function._signature.parameters)[: len(values) - len(names)]
    for index, name in enumerate((*positional, *names)):
        if name not in function._run_time_names and type(values[index]) in _SYMBOLIC:
            values[index] = _SYMBOLIC[type(values[index])](values[index])
    return function._call(*_split(names, values))
