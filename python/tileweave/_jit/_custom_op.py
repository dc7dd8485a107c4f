"""`tileweave.custom_op`: a user's kernel as a torch operator of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ..language._dtypes import DType
from ._function import JITFunction
from ._kernel import Kernel

_EMPTY = inspect.Parameter.empty


def custom_op(
    name: str,
    function: Callable[..., Any],
    *,
    backward: Callable[..., Any] | None = None,
    fake: Callable[..., Any] | None = None,
    mutates: Iterable[str] = (),
) -> Any:
    """Registers `function` as the torch operator "namespace::name", and returns that.

    Args:
        function: A compiled kernel, an eager jit function, or a function with type annotations that calls kernels.
        backward: `backward(inputs, result, *gradients)` gives the gradient of each input, or None.
        fake: Gives empty results of the right shapes. By default the kernels' signatures do.
        mutates: The names of the arguments that it writes. A compiled kernel knows them.
    """
    signature, written = _signature_of(function), set(mutates)
    if isinstance(function, Kernel):
        written |= {entry.name for entry in function._signature.inputs if entry.written}

    def call(*args: Any, **keywords: Any) -> Any:
        returned = function(*args, **keywords)
        return tuple(returned) if isinstance(returned, list) else returned

    def checked_call(*args: Any, **keywords: Any) -> Any:
        given = signature.bind(*args, **keywords).arguments
        unwritten = {key: value for key, value in given.items() if key not in written and _has_version(value)}
        versions = [tensor._version for tensor in unwritten.values()]
        returned = call(*args, **keywords)
        for (key, tensor), version in zip(unwritten.items(), versions, strict=True):
            if tensor._version != version:
                raise RuntimeError(f"{name} has written `{key}`, which must then be named in `mutates`")
        return returned

    checked_call.__signature__ = signature  # type: ignore[attr-defined]
    operator = torch.library.custom_op(name, checked_call, mutates_args=sorted(written))
    operator.register_fake(fake or call)
    if backward is not None:
        operator.register_autograd(_differentiating(backward), setup_context=_save)
    return operator


def _has_version(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_inference()


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.has_one_result = isinstance(output, torch.Tensor)
    ctx.plain = [_EMPTY if isinstance(value, torch.Tensor) else value for value in inputs]
    ctx.save_for_backward(
        *(value for value in inputs if isinstance(value, torch.Tensor)), *([output] if ctx.has_one_result else output)
    )


def _differentiating(backward: Callable[..., Any]) -> Callable[..., Any]:
    def differentiate(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        tensors = iter(ctx.saved_tensors)
        inputs = tuple(next(tensors) if value is _EMPTY else value for value in ctx.plain)
        # Autograd gives expanded views, which a kernel does not take.
        found = backward(
            inputs, next(tensors) if ctx.has_one_result else tuple(tensors), *(each.contiguous() for each in gradients)
        )
        found = tuple(found) if isinstance(found, tuple | list) else (found,)
        return found + (None,) * (len(inputs) - len(found))

    return differentiate


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """With the annotations from which torch infers a schema."""
    if isinstance(function, Kernel):
        inputs, results = function._signature.inputs, len(function._signature.results)
        types = {
            entry.name: _scalar_type(entry.dtype)
            if entry.kind == "scalar"
            else _tensor_type(not entry.is_required_tensor)
            for entry in inputs
        }
        parameters = [
            inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=types[key]) for key in types
        ]
        return inspect.Signature(parameters, return_annotation=_result_type(results))
    if not isinstance(function, JITFunction):
        return inspect.signature(function, eval_str=True)
    eager = function._as_eager()
    if eager is None:
        raise TypeError(f"{function._name}() makes kernels; give custom_op one of those, or a function that calls one")
    parameters = []
    for parameter in function._signature.parameters.values():
        if parameter.name in eager.compile_time:
            annotation = _compile_time_type(parameter)
        else:
            dtype = eager.scalar_type(parameter.name)
            annotation = _tensor_type(parameter.default is None) if dtype is None else _scalar_type(dtype)
        parameters.append(parameter.replace(annotation=annotation))
    return inspect.Signature(parameters, return_annotation=_result_type(eager.result_count()))


def _compile_time_type(parameter: inspect.Parameter) -> type:
    for kind in (int, float, bool, str, torch.dtype):
        if parameter.annotation in (kind, kind.__name__) or (
            parameter.annotation is _EMPTY and type(parameter.default) is kind
        ):
            return kind
    raise TypeError(f"an operator needs `{parameter.name}` annotated as int, float, bool, str or torch.dtype")


def _tensor_type(is_optional: bool) -> Any:
    return torch.Tensor | None if is_optional else torch.Tensor


def _scalar_type(dtype: str) -> type:
    return bool if dtype == "bool" else float if "float" in DType(dtype) else int


def _result_type(count: int) -> Any:
    return None if count == 0 else torch.Tensor if count == 1 else tuple[(torch.Tensor,) * count]  # type: ignore[misc]
