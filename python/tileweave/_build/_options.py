"""The options of one compile, checked and in one form."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import _core
from ._pass_configs import interpret, split_flags
from .._base._settings import setting, switched_on
from .._base._target import Target, resolve_target

if TYPE_CHECKING:
    from ._nvshmem import Installation
    from ..language import PrimFunc

# Every name leads to the same runtime.
_BACKENDS = ("auto", "tvm_ffi", "nvrtc", "cython", "ctypes", "dlpack")
_LINE_INFO = ("-lineinfo", "--generate-line-info")
_OTHER_BACKENDS = {"cutedsl": "the CuTe DSL", "pto": "Ascend NPUs", "torch": "Metal"}


@dataclass(frozen=True)
class Options:
    """Everything but the function that decides what the compiler makes. Its `repr` goes into cache keys."""

    target: Target
    outputs: tuple[int, ...]
    switches: tuple[tuple[str, int], ...]
    flags: tuple[str, ...]
    host_mapped: tuple[int, ...] = ()
    general_variant: bool = False
    may_alias: tuple[int, ...] = ()  # The parameters that may overlap any other.
    multicast: tuple[int, ...] = ()  # Those that get multicast tensors, although no multimem call uses them.
    shmem_library: bool = False
    nvshmem: Installation | None = None  # What supplies that library on a GPU.
    line_info: bool = False  # The code names the user's files, for NVIDIA's tools.
    timeline: tuple[int, int, int] | None = None  # The blocks to record, the words for each, and a tag.
    check_nans: bool = False
    strict_bounds: bool = False

    def to_core(self) -> _core.CompileOptions:
        options = _core.CompileOptions()
        options.arch = self.target.arch
        options.assemble = not self.target.simulated
        options.outputs = list(self.outputs)
        options.host_mapped = set(self.host_mapped)
        options.flags = list(self.flags)
        options.general_variant = self.general_variant
        options.may_alias = set(self.may_alias)
        options.multicast = set(self.multicast)
        for name, value in self.switches:
            setattr(options if name == "multimem_instructions" else options.switches, name, value)
        options.shmem_library = self.shmem_library
        options.line_info = self.line_info
        options.check_nans = self.check_nans
        options.strict_bounds = self.strict_bounds
        if self.timeline is not None:
            options.record_timeline(*self.timeline)
        options.verify_passes = switched_on("VERIFY_PASSES")
        if self.nvshmem is not None:
            self.nvshmem.add_to(options)
        return options


def resolve_options(
    func: PrimFunc,
    out_idx: int | Sequence[int] | None,
    target: object,
    pass_configs: Mapping[Any, Any] | None,
    compile_flags: str | Iterable[str] | None,
) -> Options:
    """Joins the caller's options with those annotated in `func`; the caller's win."""
    if not hasattr(func, "_function"):
        raise TypeError(f"expected a PrimFunc, as @T.prim_func makes, but got {type(func).__name__}")
    if func._refusal is not None:
        raise func._refusal
    switches, flags = interpret({**(func._pass_configs or {}), **(pass_configs or {})})
    may_alias = () if switches.pop("noalias", True) else tuple(range(len(_core.parameter_kinds(func._function))))
    flags = [*split_flags(func._compile_flags), *flags, *split_flags(compile_flags)]
    resolved = resolve_target(target)
    wants_lines = switched_on("LINEINFO") or any(word in _LINE_INFO for flag in flags for word in flag.split())
    return Options(
        target=resolved,
        outputs=_outputs(func, out_idx),
        switches=tuple(sorted(switches.items())),
        flags=tuple(flags),
        line_info=wants_lines and not resolved.simulated,
        host_mapped=tuple(sorted(func._host_mapped)),
        may_alias=may_alias,
    )


def resolve_backend(name: str | None) -> str:
    name = name or setting("EXECUTION_BACKEND") or "auto"
    if name in _OTHER_BACKENDS:
        raise ValueError(
            f"the execution backend {name!r} is for {_OTHER_BACKENDS[name]}, which tileweave does not target"
        )
    if name not in _BACKENDS:
        raise ValueError(f"unknown execution backend {name!r}; the valid ones are {', '.join(map(repr, _BACKENDS))}")
    return "tvm_ffi" if name == "auto" else name


def _outputs(func: PrimFunc, out_idx: int | Sequence[int] | None) -> tuple[int, ...]:
    if out_idx is None:
        return tuple(func._outputs or ())
    if func._outputs:
        raise ValueError("out_idx cannot be given for a function that returns the tensors it made with T.empty")
    parameters = _core.parameter_kinds(func._function)
    outputs: list[int] = []
    for given in out_idx if isinstance(out_idx, Iterable) else [out_idx]:
        if not -len(parameters) <= operator.index(given) < len(parameters):
            raise ValueError(f"out_idx has {given}, but the function has {len(parameters)} parameters")
        index = operator.index(given) % len(parameters)
        name, is_tensor = parameters[index]
        if not is_tensor:
            raise ValueError(f"out_idx has {given}, but `{name}` is not a tensor")
        if index in outputs:
            raise ValueError(f"out_idx names `{name}` twice")
        outputs.append(index)
    return tuple(outputs)
