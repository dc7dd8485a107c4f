"""Kernels as torch operators, which is how tracers, transforms and tensor subclasses see a call.

The same few operators serve every kernel, so that a saved program needs nothing but `import tileweave`. They differ
in how many results they have, and in how many written tensors they have room for:

    tileweave::launch_1_8(kernel, places, read, integers, floats, written0, ..., written7) -> Tensor

Lists would do for both, but torch cannot functionalize a list of results, nor write to a list within `torch.cond`.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

from .. import _core
from .._base._arrays import is_array
from .._runtime._launcher import Launcher
from .._runtime._signature import torch_dtype
from . import _autograd
from ._graph_names import launcher_in_graph, name_in_graph
from ._operands import Operands
from ._symbolic_layouts import result_layouts

# Operators beyond these are defined when a kernel first needs them.
_USUAL_RESULTS = range(9)
_WRITTEN_STEP = 8

_library = torch.library.Library("tileweave", "FRAGMENT")
_modes = _core.TorchModes(torch)
_operators: dict[tuple[int, int], Any] = {}
_lock = threading.Lock()


def call_through_torch(launcher: Launcher, args: Sequence[Any]) -> list[Any]:
    """The results of a call that torch has been told of."""
    arrays = list(filter(is_array, args))
    tensors = [array for array in arrays if isinstance(array, torch.Tensor)]
    if _modes.intercept_operators() and (tensors or not arrays):
        return _call_operator(launcher, args, in_graph=True)
    special = next(filter(_needs_dispatch, tensors), None)
    if special is None:
        return _autograd.recorded(launcher.signature, args, lambda: launcher.run(args))
    try:
        return _call_operator(launcher, args, in_graph=False)
    except NotImplementedError as error:
        raise TypeError(f"{launcher.signature.name}: a {type(special).__name__} cannot be given to a kernel") from error


def is_watched(tensors: Sequence[Any]) -> bool:
    """Whether autograd, a tracer, a transform or a subclass has to see a call with these tensors."""
    return _modes.intercept_operators() or _autograd.may_be_followed(tensors) or any(map(_needs_dispatch, tensors))


def _needs_dispatch(tensor: Any) -> bool:
    return bool(type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or tensor.is_meta)


def _call_operator(launcher: Launcher, args: Sequence[Any], in_graph: bool) -> list[Any]:
    operands = Operands.of_call(launcher.signature, args)
    kernel = name_in_graph(launcher, with_code=torch.compiler.is_exporting() or torch.jit.is_tracing())
    results = len(launcher.signature.results)

    def launch(operands: Operands) -> list[Any]:
        room = -(-len(operands.written) // _WRITTEN_STEP) * _WRITTEN_STEP
        return _as_list(_operator(results, room)(kernel, *operands.for_operator()))

    looks_idle = not results and not operands.written
    if not in_graph or not (launcher.artifact.has_side_effects or looks_idle):
        return launch(operands)
    # torch keeps and orders operators with effects, but only if they write no tensor. So the launch writes one that
    # passes from one such operator to another.
    link = torch.ops.tileweave.begin_effects.default(str(_device_of(launcher, args)))
    launched = launch(operands._replace(written=[*operands.written, link]))
    torch.ops.tileweave.end_effects.default(link)
    return launched


def _device_of(launcher: Launcher, args: Sequence[Any]) -> Any:
    tensors = [arg for arg in launcher.signature.on_device(args) if isinstance(arg, torch.Tensor)]
    devices = list(dict.fromkeys(tensor.device for tensor in tensors))
    if len(devices) > 1:
        raise RuntimeError(
            f"{launcher.signature.name}: tensors must be on one device, not {devices[0]} and {devices[1]}"
        )
    return devices[0] if devices else torch.device("cpu" if launcher.signature.simulated else "cuda")


def _as_list(returned: Any) -> list[Any]:
    return [returned] if isinstance(returned, torch.Tensor) else list(returned or ())


def _as_returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _run(kernel: str, *operands: Any) -> Any:
    returned = launcher_in_graph(kernel).within_operator(*Operands.of_operator(*operands).for_call())
    return tuple(returned) if isinstance(returned, list) else returned


def _fake(kernel: str, *operands: Any) -> Any:
    launcher, args = launcher_in_graph(kernel), Operands.of_operator(*operands).for_call()
    device = _device_of(launcher, args)
    layouts = zip(launcher.signature.results, result_layouts(launcher.signature, args), strict=True)
    return _as_returned(
        [torch.empty_strided(*layout, dtype=torch_dtype(entry.storage), device=device) for entry, layout in layouts]
    )


def _with_autograd(operator: Any, keys: Any, kernel: str, *flat: Any) -> Any:
    def launch() -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys & torch._C._after_autograd_keyset, kernel, *flat)

    operands = Operands.of_operator(*flat)
    if not _autograd.may_be_followed(operands.read + operands.written):
        torch.autograd.graph.increment_version(operands.written)
        return launch()
    signature = launcher_in_graph(kernel).signature
    return _as_returned(_autograd.recorded(signature, operands.for_call(), lambda: _as_list(launch())))


def _batched(operator: Any, info: Any, all_axes: Sequence[Any], kernel: str, *flat: Any) -> Any:
    """`torch.vmap` launches once for each member of the batch."""
    operands, signature = Operands.of_operator(*flat), launcher_in_graph(kernel).signature
    _, _, read_axes, *others = all_axes
    read = list(zip(operands.read, read_axes, strict=True))
    written = list(zip(operands.written, others[2:], strict=False))
    for entry, arg in zip(signature.inputs, operands.for_call(), strict=True):
        if entry.written and any(arg is tensor and axis is None for tensor, axis in written):
            raise RuntimeError(f"{signature.name}: `{entry.name}` is written, so under vmap it must be batched")

    def launch(index: int) -> list[Any]:
        member = operands._replace(
            read=[tensor if axis is None else tensor.select(axis, index).contiguous() for tensor, axis in read],
            written=[tensor if axis is None else tensor.select(axis, index) for tensor, axis in written],
        )
        return _as_list(operator(kernel, *member.for_operator()))

    results = [torch.stack(parts) for parts in zip(*map(launch, range(info.batch_size)), strict=True)]
    return _as_returned(results), _as_returned([0] * len(results))


def _operator(results: int, written: int) -> Any:
    with _lock:
        if (results, written) not in _operators:
            _operators[results, written] = _define_launch(results, written)
        return _operators[results, written]


def _define_launch(results: int, written: int) -> Any:
    name = f"launch_{results}_{written}"
    parameters = ["str kernel", "str places", "Tensor[] read", "SymInt[] integers", "Scalar[]? floats"]
    parameters += [f"Tensor(a{i}!)? written{i}=None" for i in range(written)]
    operator = _define(name, f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * results)})", _run, _fake)
    _library.impl(name, functools.partial(_with_autograd, operator), "Autograd", with_keyset=True)
    torch.library.register_vmap(operator, functools.partial(_batched, operator), lib=_library)
    return operator


def _define(name: str, schema: str, real: Any, fake: Any, alias_analysis: str = "") -> Any:
    _library.define(name + schema, alias_analysis, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tileweave::{name}", fake, lib=_library)
    return getattr(torch.ops.tileweave, name).default


def _define_effect(name: str, schema: str, implementation: Any) -> None:
    # TorchScript never drops an operator whose aliasing it must be conservative about.
    _register_effectful_op(_define(name, schema, implementation, implementation, "CONSERVATIVE"), _EffectType.ORDERED)


def _define_usual_operators() -> None:
    for results, written in itertools.product(_USUAL_RESULTS, (0, _WRITTEN_STEP)):
        _operator(results, written)
    _define_effect(
        "begin_effects", "(str device) -> Tensor", lambda device: torch.empty(1, dtype=torch.uint8, device=device)
    )
    _define_effect("end_effects", "(Tensor link) -> ()", lambda link: None)
    _define(
        "no_backward",
        "(str kernel, Tensor gradient) -> Tensor",
        _autograd.no_backward,
        lambda kernel, gradient: gradient.new_empty((), dtype=torch.float32),
    )


_define_usual_operators()
