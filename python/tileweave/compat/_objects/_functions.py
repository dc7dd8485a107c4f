"""Functions decorated with `jit` and `autotune`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..._jit._function import JITFunction
from ...autotuner._decorator import AutotunedFunction
from ...autotuner._measure import Method
from ...language import PrimFunc
from ._extension import added_to_base


@dataclass(frozen=True)
class Traceable:
    """The function beneath `jit`. Calling it traces, and does not compile."""

    orig_func: Callable[..., Any]
    signature: inspect.Signature
    get_tir: Callable[..., PrimFunc]

    def __call__(self, *args: Any, **keywords: Any) -> PrimFunc:
        return self.get_tir(*args, **keywords)


def _option(name: str) -> property:
    return property(lambda self: self._options[name], doc=f"The `{name}` that was given to `jit`.")


@added_to_base
class _JitMembers(JITFunction):
    out_idx = _option("out_idx")
    target = _option("target")
    target_host = _option("target_host")
    execution_backend = _option("execution_backend")
    verbose = _option("verbose")
    pass_configs = _option("pass_configs")
    compile_flags = _option("compile_flags")

    @property
    def debug_root_path(self) -> str | Path | None:
        """The folder to which kernels are written."""
        return self._dumps

    @property
    def signature(self) -> inspect.Signature:
        """That of the decorated function."""
        return self._signature

    @property
    def func(self) -> Traceable:
        """The decorated function."""
        return Traceable(self._function, self._signature, self.get_tir)

    @property
    def func_source(self) -> str:
        """The text of the decorated function."""
        return inspect.getsource(self._function)

    @property
    def mode(self) -> str:
        """Its style: "lazy" for a factory, "eager", or "auto" until a call has shown which."""
        return "lazy" if self._is_factory else "auto" if self._eager is None else "eager"

    def initialize_jit_mode(self, *args: Any, **keywords: Any) -> str:
        """The `mode` that a call with these arguments shows."""
        if self.mode == "auto":
            self._decide_style(args, keywords)
        return self.mode

    def is_lazy_mode(self) -> bool:
        """Whether it is known to be a factory."""
        return self._is_factory


@added_to_base
class _AutotuneMembers(AutotunedFunction):
    @property
    def jit_impl(self) -> JITFunction:
        """The jit function beneath."""
        return self._jit

    @property
    def configs(self) -> Any:
        """The candidates, or the function that makes them."""
        return self._configs

    @property
    def do_not_specialize(self) -> tuple[str, ...]:
        """The parameters whose change does not call for tuning again."""
        return tuple(name for name in self._parameters if name in self._ignored)


def _method_option(name: str) -> property:
    return property(lambda self: getattr(self._method, name), doc=f"The `{name}` that was given to `autotune`.")


for _field in fields(Method):
    setattr(AutotunedFunction, _field.name, _method_option(_field.name))

# Annotations give TileLang's classes type arguments.
for _kind in (JITFunction, AutotunedFunction):
    setattr(_kind, "__class_getitem__", classmethod(lambda cls, arguments: cls))  # noqa: B010
