"""Our functions as torch operators, which autograd differentiates and `torch.compile` keeps whole and in order.

A gradient is that of the sum of all ranks' losses.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

from .._base import _torch_state
from .._torch._autograd import refuse_tangents
from .._torch._operators import is_watched
from .._torch._tokens import by_token
from ..distributed import World

_library = torch.library.Library("tileweave", "FRAGMENT")
# A first call allocates, and checks the other ranks from the host, which torch's own graph capture does not expect.
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
_Function = Callable[..., Any]


class Saved:
    """What a backward pass knows: the arguments and their `shapes` by name, `result`, `second_result` and so on.

    Of the tensors, only those that it keeps are there.
    """

    def __init__(self, values: dict[str, Any], needed: set[str]) -> None:
        self._values, self._needed = values, needed

    def __getattr__(self, name: str) -> Any:
        return self._values[name]

    def needs(self, name: str) -> bool:
        return name in self._needed


class Operator:
    """`function(world, ...)`, whose other parameters and results have the types that `schema` gives in torch's words.

    A call that torch need not see goes straight to the function.
    """

    def __init__(self, function: _Function, schema: str) -> None:
        self._function, self._name = function, function.__name__.lstrip("_")
        kinds, results = re.split(r"\s*->\s*", schema)
        names = list(inspect.signature(function).parameters)[1:]
        self._kinds = dict(zip(names, kinds.split(", "), strict=True))
        parameters = ", ".join(f"{kind} {name}" for name, kind in self._kinds.items())
        _library.define(f"{self._name}(str world, {parameters}) -> {results}", tags=_TAGS)
        _library.impl(self._name, self._run, "CompositeExplicitAutograd")
        self._op = getattr(torch.ops.tileweave, self._name).default
        _register_effectful_op(
            self._op, _EffectType.ORDERED
        )  # The other ranks need the call, even if this one does not.
        torch.library.register_autograd(self._op, self._differentiate, setup_context=self._save, lib=_library)
        self._backward: _Function = self._refuse_backward
        self._keeps: Callable[[dict[str, Any]], Sequence[str]] = lambda _: ()

    def __call__(self, world: World, *args: Any) -> Any:
        if _torch_state.dynamo_is_tracing() or self._must_dispatch(world, args):
            return self._op(world._token, *args)
        return self._function(world, *args)

    def fake(self, function: _Function) -> _Function:
        """Decorates what gives empty results of the right shapes."""
        torch.library.register_fake(self._op, lambda token, *args: function(by_token(token), *args), lib=_library)
        return function

    def backward(self, *kept: str, keeps: Callable[[dict[str, Any]], Sequence[str]] | None = None) -> _Function:
        """Decorates `f(world, saved, *gradients)`, which gives the arguments' gradients by name.

        `kept` names the tensors that it needs, or `keeps` chooses them from the call's arguments.
        """

        def decorate(function: _Function) -> _Function:
            self._backward, self._keeps = function, keeps or (lambda _: kept)
            return function

        return decorate

    def _must_dispatch(self, world: Any, args: tuple[Any, ...]) -> bool:
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        if not is_watched(tensors):
            return False
        refuse_tangents(f"`{self._name}`", tensors)
        # It is the function that explains a bad argument, and tells the other ranks.
        return (
            isinstance(world, World) and all(map(_fits, self._kinds.values(), args)) and not any(map(_is_meta, tensors))
        )

    def _run(self, token: str, *args: Any) -> Any:
        returned = self._function(by_token(token), *args)
        # Autograd would forbid writing to a view.
        return tuple(each.detach() for each in returned) if isinstance(returned, tuple) else returned.detach()

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = dict(zip(self._kinds, inputs[1:], strict=True))
        ctx.world = by_token(inputs[0])
        ctx.plain = {name: value for name, value in values.items() if not self._kinds[name].startswith("Tensor")}
        ctx.plain["shapes"] = {name: value.shape for name, value in values.items() if isinstance(value, torch.Tensor)}
        values |= zip(
            ("result", "second_result", "third_result"),
            output if isinstance(output, tuple) else (output,),
            strict=False,
        )
        ctx.kept = self._keeps(values)
        ctx.save_for_backward(*(values[name] for name in ctx.kept))

    def _differentiate(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        needed = {name for name, needs in zip(self._kinds, ctx.needs_input_grad[1:], strict=True) if needs is True}
        saved = Saved(ctx.plain | dict(zip(ctx.kept, ctx.saved_tensors, strict=True)), needed)
        found = self._backward(ctx.world, saved, *gradients)
        return None, *(found.get(name) if name in needed else None for name in self._kinds)

    def _refuse_backward(self, *_: Any) -> Any:
        raise RuntimeError(f"`{self._name}` is a backward pass, and has none of its own")


def _is_meta(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_meta


def _fits(kind: str, value: Any) -> bool:
    types = {"Tensor": torch.Tensor, "str": str, "ScalarType": torch.dtype, "int": int, "float": (int, float)}
    return kind.endswith("?") if value is None else isinstance(value, types.get(kind.rstrip("?"), object))


def operator(schema: str) -> Callable[[_Function], Operator]:
    return lambda function: Operator(function, schema)


def tracks_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(value, torch.Tensor) and value.requires_grad for value in values)
