"""What autograd is told of a call. A kernel has no derivative, so asking for one is an error, never a lost gradient."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from .._runtime._signature import Signature
from ._operands import base_of, is_among

_HELP = "help: call it in a torch.autograd.Function that has one, or under torch.no_grad(), or detach its inputs"


def recorded(signature: Signature, args: Sequence[Any], launch: Callable[[], list[Any]]) -> list[Any]:
    """Runs `launch`, bumps the versions of the tensors that it writes, and puts what it makes into autograd's graph."""
    name = signature.name
    used = [
        (arg, entry.written)
        for entry, arg in zip(signature.inputs, args, strict=True)
        if isinstance(arg, torch.Tensor) and (entry.read or entry.written)
    ]
    written = [arg for arg, is_written in used if is_written]
    sources = _sources(name, [arg for arg, _ in used])
    # A leaf can get no history. Writing one is an optimizer's step, unless a gradient would have to pass through it.
    leaves = [base_of(tensor) for tensor in written if tensor.requires_grad and base_of(tensor).is_leaf]
    if leaves and not all(is_among(base_of(source), leaves) for source in sources):
        raise RuntimeError(
            f"the kernel `{name}` has no backward pass, but writes a leaf from a tensor that requires grad\n{_HELP}"
        )
    with torch.no_grad() if leaves else contextlib.nullcontext():
        results = launch()
    torch.autograd.graph.increment_version(written)
    for tensor in [*written, *results]:
        if isinstance(tensor, torch.Tensor) and not is_among(base_of(tensor), leaves):
            _derive(tensor, name, sources)
    return results


def may_be_followed(tensors: Sequence[Any]) -> bool:
    """Whether autograd may track these tensors. If not, `recorded` would only bump versions."""
    return bool(forward_ad._current_level >= 0 or (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)))


def refuse_tangents(subject: str, tensors: Sequence[Any], help: str = "") -> None:
    """torch would drop them in silence."""
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise RuntimeError(f"{subject} has no forward derivative\n{help}".rstrip())


def _sources(name: str, tensors: Sequence[Any]) -> list[Any]:
    """The tensors that require grad, if autograd is recording."""
    refuse_tangents(f"the kernel `{name}`", tensors, _HELP)
    return [tensor for tensor in tensors if tensor.requires_grad] if _is_recording() else []


def _is_recording() -> bool:
    below_autograd = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutogradFunctionality)
    return bool(torch.is_grad_enabled()) and not below_autograd


def _derive(tensor: Any, name: str, sources: Sequence[Any]) -> None:
    if not sources or not tensor.is_floating_point():
        return
    if torch._C._are_functorch_transforms_active():
        raise RuntimeError(f"the kernel `{name}` has no backward pass\n{_HELP}")
    if tensor._is_view():
        # torch refuses writes to the views from `chunk` or `no_grad`, whose gradients it could not keep right.
        torch._C._autograd._set_creation_meta(tensor, torch._C._autograd.CreationMeta.DEFAULT)
    _NoBackward.apply(tensor, name, *(source for source in sources if source is not tensor))


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Makes a tensor, in place, a function of `sources`."""

    @staticmethod
    def forward(ctx: Any, tensor: Any, name: str, *sources: Any) -> Any:
        ctx.kernel = name
        ctx.inputs = [(each.shape, each.dtype) for each in (tensor, *sources)]
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        # torch.compile traces this beforehand, so it is an operator that raises.
        zero = torch.ops.tileweave.no_backward(ctx.kernel, gradient.detach())
        own, *others = (zero.to(dtype).expand(shape) for shape, dtype in ctx.inputs)
        return own, None, *others


def no_backward(name: str, gradient: Any) -> Any:
    """A zero gradient has a known answer. A compiled graph sends one to each output that the loss does not use."""
    if gradient.float().any():
        raise RuntimeError(f"the kernel `{name}` has no backward pass, but a gradient flows into its output\n{_HELP}")
    return gradient.new_zeros((), dtype=torch.float32)
