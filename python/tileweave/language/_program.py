"""Traced functions and macros."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

from .. import _core
from .._base._argument_text import closure_as_text
from .._errors import CompileError
from ._frame import Frame
from ._parameters import declare_parameter
from ._staged import Closure, StagedFunction
from ._tracer import Tracer, active_tracer, error, trace, tracer

__all__ = ["PrimFunc", "inline", "macro", "meta_class", "meta_var"]

MAX_MACRO_DEPTH = 100


class PrimFunc:
    """A traced function: its parameters, and the kernels that it launches. `tileweave.compile` takes one."""

    def __init__(self, traced: Tracer, outputs: list[int] | None = None) -> None:
        self._function: _core.Function = traced.builder.finish()
        self._outputs = outputs
        self._host_mapped = _host_mapped_positions(traced, self._function)
        self._attributes = traced.attributes  # Notes for whoever reads the function. The compiler does not.
        self._follows_addresses = traced.follows_addresses
        self._pass_configs = traced.pass_configs
        self._compile_flags = traced.compile_flags
        self._arguments: dict[str, str] = {}  # What it was made with, as text. Reports tell kernels apart by them.
        self._refusal: CompileError | None = None  # Why it cannot be compiled, although it can be traced.
        self.__name__ = self._function.name

    def script(self) -> str:
        """The function's IR, as text."""
        return str(self._function)

    def show(self) -> None:
        """Prints `script()`."""
        print(self.script())

    def __str__(self) -> str:
        return self.script()

    def __repr__(self) -> str:
        return f"<PrimFunc {self.__name__}>"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError(f"`{self.__name__}` must be compiled before it is called: use tileweave.compile")


def _host_mapped_positions(traced: Tracer, function: _core.Function) -> frozenset[int]:
    annotated = traced.host_mapped
    parameters = enumerate(_core.parameters_of(function) if annotated else ())
    positions = {each.serial: position for position, each in parameters if isinstance(each, _core.Buffer)}
    for tensor, location in annotated:
        if tensor.serial not in positions:
            traced.builder.set_location(location)
            raise error(f"only a tensor parameter can be host-mapped, which `{tensor.name}` is not")
    return frozenset(positions[tensor.serial] for tensor, _ in annotated)


def parameter_names(function: Any) -> list[str]:
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise error(f"the kernel `{function.__name__}` cannot take *args or **kwargs")
    return list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def run(staged: StagedFunction, frame: Frame, arguments: Mapping[str, Any]) -> Any:
    """Runs the body. `arguments` are in the order of the signature."""
    items = list(arguments.items())
    positional = staged.function.__code__.co_argcount
    return frame.run(*(value for _, value in items[:positional]), **dict(items[positional:]))


def trace_annotated(staged: StagedFunction) -> PrimFunc:
    """Traces a function whose signature has the types of all its parameters."""

    def body(current: Tracer, as_one_thread: bool = False) -> PrimFunc:
        arguments: dict[str, Any] = {}
        for name in parameter_names(staged.function):
            current.builder.set_location(staged.parameter_location(name))
            arguments[name] = declare_parameter(current.builder, name, staged.annotation(name, arguments))
        if as_one_thread:
            current.builder.begin_kernel([], [1])
        if run(staged, Frame(current, staged), arguments) is not None:
            raise error("a T.prim_func returns nothing", "write results to a parameter, and name it in `out_idx`")
        if as_one_thread:
            current.builder.end_to(0)
        function = PrimFunc(current)
        function._arguments = closure_as_text(staged.function)
        return function

    try:
        return trace(staged.function.__name__, staged.location(), body)
    except CompileError as refusal:
        if "Kernel" in staged.function.__code__.co_names:
            raise
        # A module may define a function for a CPU beside its kernels, and must still import.
        with suppress(CompileError):
            function = trace(staged.function.__name__, staged.location(), lambda current: body(current, True))
            function._refusal = refusal
            return function
        raise


class Macro:
    """A function that is staged like a kernel's body, and inlined wherever it is called."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._staged = StagedFunction(Closure(function))
        functools.update_wrapper(self, function)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        current = tracer()
        if len(current.namespaces) > MAX_MACRO_DEPTH:
            raise error(f"macros call each other more than {MAX_MACRO_DEPTH} deep", "end a recursion on a Python value")
        caller = current.builder.location()
        result = Frame(current, self._staged, caller).run(*args, **keywords)
        current.builder.set_location(caller)
        return result


def macro(function: Callable[..., Any] | None = None) -> Any:
    """Makes `function` a macro. Scalars are passed by value, unless the parameter is annotated T.Ref."""
    return macro if function is None else Macro(function)


class _Inlined(Macro):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return (super().__call__ if active_tracer() else self._staged.function)(*args, **keywords)


def inline(function: Callable[..., Any]) -> Any:
    """A macro that is also a plain function outside a kernel."""
    return _Inlined(function)


def meta_class(cls: type) -> type:
    """Applies T.inline to the methods of a class whose objects keep a kernel's variables."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, FunctionType) and not name.startswith("__"):
            setattr(cls, name, inline(member))
    return cls


def meta_var(value: Any) -> Any:
    """`value`. Any Python object can have a name in a kernel, so none needs marking."""
    return value
