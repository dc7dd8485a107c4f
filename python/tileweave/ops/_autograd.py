"""The operators have no derivatives. Asking for one is an error, never a lost gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch.autograd.forward_ad import unpack_dual

_P = ParamSpec("_P")
_R = TypeVar("_R")


def without_backward(operator: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes the floats that `operator` returns functions of its arguments, for autograd."""

    @functools.wraps(operator)
    def call(*args: _P.args, **keywords: _P.kwargs) -> _R:
        result = operator(*args, **keywords)
        if sources := [value for value in (*args, *keywords.values()) if _is_differentiated(value)]:
            for part in result if isinstance(result, tuple) else [result]:
                if isinstance(part, torch.Tensor) and (part.is_floating_point() or part.is_complex()):
                    _NoBackward.apply(part, operator.__name__, *sources)
        return result

    return call


def _is_differentiated(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.requires_grad or unpack_dual(value).tangent is not None)


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, result: Any, name: str, *sources: Any) -> Any:
        ctx.operator = name
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            f"{ctx.operator} has no derivative, but one is needed\n"
            "help: call it in a torch.autograd.Function that has one, or detach its inputs"
        )

    jvp = backward
