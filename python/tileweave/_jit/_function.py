"""`tileweave.jit`: compiling at the first call, and remembering the kernels."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from .._base import _torch_state
from .._base._argument_text import as_text
from .._base._target import rank_key
from .._build import _recipe
from .._build._headers import Headers
from .._errors import CompileError
from .._torch._tokens import new_token
from ..language._eager import EagerFunction, Slot, live_closure, read_constants
from ..language._program import PrimFunc
from ..language._source_versions import remember_source
from ..language._tracer import NotTracingError, tracing
from ._memo import Attribute, Memo, argument_key, call_key, environment_variable, names_in
from ._shortcut import Known, Shortcut

# What else decides the code that a call gets.
SETTINGS: dict[str, Callable[[], object]] = {
    "postprocessor": Attribute(_recipe, "_postprocessor"),
    **{
        name: environment_variable(name)
        for name in ("TILEWEAVE_DEFAULT_TARGET", "TILELANG_DEFAULT_TARGET", "TILEWEAVE_SIMULATE", "TILELANG_SIMULATE")
    },
}

# A function that mentions one of these is no factory, so it need not be tried as one.
_MARKS_OF_EAGER_STYLE = {"CUDASourceCodeKernel", "ClusterKernel", "Kernel", "const", "launch_thread", "thread_binding"}

# What a shortcut raises for a new call, or for arguments that it cannot read. The long way then explains them.
_UNLIKE_EARLIER_CALLS = (LookupError, AttributeError, TypeError, RuntimeError)


def _dumped(kernel: Any, folder: str | Path | None) -> Any:
    """Returns `kernel`, having written it to `folder` under a name that tells it from the function's other kernels."""
    if folder is not None:
        source, program = kernel.get_kernel_source(), kernel.prim_func
        name = re.sub(r"\W", "_", program.__name__)
        stem = f"{name}_{zlib.crc32(source.encode()):08x}"
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{stem}.cu").write_text(source, encoding="utf-8")
        Path(folder, f"{stem}.txt").write_text(program.script(), encoding="utf-8")
    return kernel


class _Compiled(NamedTuple):
    kernel: Any
    names: list[str]  # Of the arguments that it takes, in the eager style.
    headers: Headers | None


@dataclass
class _Variant:
    """A function with its compile-time arguments, and all else that it reads, fixed."""

    slots: dict[str, list[Slot]] | None = None
    # By the values of the constants and the rank's device.
    kernels: dict[Hashable, _Compiled] = field(default_factory=dict)


@dataclass(slots=True)
class _Request:
    """One call's kernel: where it is remembered, and what it is traced from if it is not there."""

    static: Hashable  # The compile-time arguments.
    variant: _Variant
    key: Hashable
    args: Sequence[Any]
    keywords: Mapping[str, Any]  # In the eager style, all the arguments.
    constants: Mapping[str, int] | None = None  # In the eager style.

    def remembered(self) -> _Compiled | None:
        found = self.variant.kernels.get(self.key)
        return found if found is None or found.headers is None or found.headers.are_unchanged() else None


class KernelFunction(abc.ABC):
    """A decorated function, whose arguments choose a kernel."""

    _token: str

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if _torch_state.dynamo_is_tracing():
            from .._torch._tracing import call_function

            return call_function(self._token, args, keywords)
        if _torch_state.dispatch_modes():
            from .._torch._tracing import resolve_outside_modes

            kernel, inputs = resolve_outside_modes(self, args, keywords)
        else:
            kernel, inputs = self._resolve(args, keywords)
        return kernel if inputs is None else kernel(*inputs)

    def get_kernel_source(self, *args: Any, **keywords: Any) -> str:
        """The CUDA text for these arguments."""
        return str(self.compile(*args, **keywords).get_kernel_source())

    @abc.abstractmethod
    def compile(self, *args: Any, **keywords: Any) -> Any:
        """The kernel for these arguments, without launching it."""

    @abc.abstractmethod
    def _resolve(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Sequence[Any] | None]:
        """The kernel for a call and, in the eager style, what to launch it with."""

    @abc.abstractmethod
    def _watch(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[], bool]:
        """A test of whether these arguments, and all else that the function reads, are still as they are now."""


class JITFunction(KernelFunction):
    """A function decorated with `jit`.

    Calling a factory, which returns a T.prim_func, gives the compiled kernel. Calling an eager function, which is
    itself the kernel, launches it.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], dumps: str | Path | None = None) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._options = options
        self._dumps = dumps
        self._token = new_token(self)
        self._eager: EagerFunction | None = None
        self._shortcuts: dict[Hashable, Shortcut] = {}  # By how a call is spelled.
        inner = inspect.unwrap(function)
        self._is_factory = not isinstance(inner, FunctionType) or "prim_func" in inner.__code__.co_names
        self._closure = None if self._is_factory else live_closure(inner)
        if isinstance(inner, FunctionType):
            remember_source(inner)
        roots = {name: options.get(name) for name in ("pass_configs", "compile_flags")}
        self._variants = Memo(_Variant, function, roots, SETTINGS)
        self._signature = inspect.signature(function)
        self._defaults = {p.name: p.default for p in self._signature.parameters.values() if p.default is not p.empty}

    def _resolve(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Sequence[Any] | None]:
        if shortcut := self._shortcuts.get((len(args), *keywords) if keywords else len(args)):
            values = (*args, *keywords.values(), *shortcut.defaults) if keywords or shortcut.defaults else args
            try:
                kernel, pick, is_current = shortcut.known[shortcut.key(values)]
                if is_current():
                    return kernel, pick(values) if pick else values
            except _UNLIKE_EARLIER_CALLS:
                pass
        request = self._request(args, keywords)
        compiled = request.remembered() or self._compile(request)
        if request.constants is None:
            return compiled.kernel, None
        try:
            inputs = list(map(request.keywords.__getitem__, compiled.names))
        except KeyError as missing:
            raise TypeError(f"{self._name}() is missing the argument {missing}") from None
        self._add_shortcut(args, keywords, request, compiled)
        return compiled.kernel, inputs

    def _add_shortcut(
        self, args: Sequence[Any], keywords: Mapping[str, Any], request: _Request, compiled: _Compiled
    ) -> None:
        assert self._eager is not None and request.variant.slots is not None
        spelling, slots = (len(args), *keywords) if keywords else len(args), request.variant.slots
        if spelling not in self._shortcuts:
            names = [*self._eager.names[: len(args)], *keywords]
            self._shortcuts[spelling] = Shortcut(self._eager, names, self._defaults, slots)
        shortcut = self._shortcuts[spelling]
        holds, headers = self._variants.quick_test(request.static, request.variant), compiled.headers
        if shortcut.slots == slots and holds is not None:
            is_current = holds if headers is None else lambda: holds() and headers.are_unchanged()
            with contextlib.suppress(*_UNLIKE_EARLIER_CALLS):
                key = shortcut.key((*args, *keywords.values(), *shortcut.defaults))
                shortcut.known[key] = Known(compiled.kernel, shortcut.picker(compiled.names), is_current)

    def _watch(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[], bool]:
        holds = self._variants.watch(by_name(list(self._signature.parameters), args, keywords))
        kernels = [each for variant in self._variants.values() for each in variant.kernels.values()]
        headers = [each.headers for each in kernels if each.headers and each.headers.are_unchanged()]
        return lambda: holds() and all(map(Headers.are_unchanged, headers))

    def compile(self, *args: Any, **keywords: Any) -> Any:
        """The kernel for these arguments. Constants, given as keywords, can stand in for tensors."""
        request = self._request(args, keywords)
        return (request.remembered() or self._compile(request)).kernel

    def get_tir(self, *args: Any, **keywords: Any) -> PrimFunc:
        """The traced function for these arguments."""
        request = self._request(args, keywords)
        with self._running(request):
            return self._trace(request)[0]

    def par_compile(
        self,
        configs: Iterable[Sequence[Any] | Mapping[str, Any]],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> list[Any]:
        """Compiles on several threads. Each config holds positional or keyword arguments.

        With `ignore_error`, a config that fails leaves None in the list.
        """
        from ._compile import par_compile

        kernels: list[Any] = []
        pending: list[tuple[int, _Request, PrimFunc, list[str]]] = []
        for position, config in enumerate(configs):
            kernels.append(None)
            try:
                request = self._request((), config) if isinstance(config, Mapping) else self._request(config, {})
                if found := request.remembered():
                    kernels[position] = found.kernel
                else:
                    with self._running(request):
                        pending.append((position, request, *self._trace(request)))
            except Exception:
                if not ignore_error:
                    raise
        functions = [function for _, _, function, _ in pending]
        compiled = par_compile(
            functions, num_workers=num_workers, ignore_error=ignore_error, executor=executor, **self._options
        )
        for (position, request, _, names), kernel in zip(pending, compiled, strict=True):
            if kernel is not None:
                kernels[position] = self._remember(request, kernel, names).kernel
        return kernels

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", "the function")

    def _as_eager(self) -> EagerFunction | None:
        """None for a factory, though before its first call one may pass for an eager function."""
        with contextlib.suppress(CompileError):  # A factory need not be fit for staging.
            if self._closure is not None:
                return self._eager or EagerFunction(self._closure)
        return None

    @functools.cached_property
    def _run_time_names(self) -> set[str]:
        eager = self._as_eager()
        return set() if eager is None else set(eager.names) - set(eager.compile_time)

    def _compiled_in_axes(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> set[tuple[str, int]]:
        """The axes of a call's tensors whose sizes choose its kernel."""
        slots = self._request(args, keywords).variant.slots or {}
        return {(slot.parameter, slot.axis) for places in slots.values() for slot in places if not slot.is_stride}

    def _compile(self, request: _Request) -> _Compiled:
        from ._compile import compile

        with self._running(request):
            function, names = self._trace(request)
            return self._remember(request, compile(function, **self._options), names)

    def _remember(self, request: _Request, kernel: Any, names: list[str]) -> _Compiled:
        """Stores the kernel, unless another thread has stored one meanwhile."""
        compiled = request.remembered() or _Compiled(_dumped(kernel, self._dumps), names, kernel._program.headers)
        request.variant.kernels[request.key] = compiled
        return compiled

    def _running(self, request: _Request) -> contextlib.AbstractContextManager[None]:
        return self._variants.running(request.static, request.variant, self._given(request.args, request.keywords))

    def _given(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """By name, the compile-time arguments of a call, and the variables that only postponed annotations mention."""
        if self._eager is None or self._closure is None:
            return by_name(list(self._signature.parameters), args, keywords)
        mentioned = names_in(self._closure.function).globals
        outer = {name: value for name, value in self._closure.outer.items() if name in mentioned}
        return outer | {name: keywords[name] for name in self._eager.compile_time}

    def _trace(self, request: _Request) -> tuple[PrimFunc, list[str]]:
        if self._eager is None or request.constants is None:
            function = self._run_factory(request.args, request.keywords)
            given = self._given(request.args, request.keywords)
            function._arguments = as_text({**given, **self._defaults, **given})  # The given ones come first.
            return function, []
        function, names = self._eager.trace(request.keywords, request.constants)
        given = {name: value for name, value in request.keywords.items() if name not in names}
        function._arguments = as_text({**request.constants, **given})
        return function, names

    def _request(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> _Request:
        if self._eager is None and not self._is_factory:
            self._decide_style(args, keywords)
        if self._eager is not None:
            return self._eager_request(self._eager, args, keywords)
        static = call_key(args, keywords)
        variant = self._variants.latest(static) or self._variants.find(static, self._given(args, keywords))
        return _Request(static, variant, rank_key(), args, keywords)

    def _run_factory(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> PrimFunc:
        with tracing(None):
            result = self._function(*args, **keywords)
        if not isinstance(result, PrimFunc):
            raise TypeError(
                f"{self._name}() returned {type(result).__name__}, but a function under tileweave.jit must return a "
                "T.prim_func, or open T.Kernel itself"
            )
        return result

    def _decide_style(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        assert self._closure is not None
        if not _MARKS_OF_EAGER_STYLE & set(self._closure.function.__code__.co_names):
            try:
                self._run_factory(args, keywords)
            except NotTracingError:
                pass
            else:
                self._is_factory = True
                return
        if self._options.get("out_idx") is not None:
            raise ValueError(f"{self._name}() returns its outputs, made by T.empty, so it cannot have `out_idx`")
        self._eager = EagerFunction(self._closure)

    def _eager_request(self, eager: EagerFunction, args: Sequence[Any], keywords: Mapping[str, Any]) -> _Request:
        names = eager.names
        if len(args) > len(names):
            raise TypeError(f"{self._name}() takes {len(names)} arguments, but {len(args)} were given")
        arguments = self._defaults | dict(zip(names, args, strict=False))
        given = {}
        for name, value in keywords.items():
            if name not in names:
                given[name] = value
            elif names.index(name) < len(args):
                raise TypeError(f"{self._name}() got multiple values for the argument {name!r}")
            else:
                arguments[name] = value
        try:
            static = *[argument_key(arguments[name]) for name in eager.compile_time], *eager.traits(arguments)
        except KeyError as missing:
            raise TypeError(f"{self._name}() is missing the argument {missing}") from None
        variant = self._variants.latest(static) or self._variants.find(static, self._given((), arguments))
        if variant.slots is None:
            with self._variants.running(static, variant, self._given((), arguments)):
                variant.slots = eager.find_slots(arguments)
        constants = read_constants(variant.slots, arguments)
        constants.update(given)
        unusual = [argument_key(value) for value in given.values() if type(value) is not int] if given else ()
        key = *constants.items(), *unusual, rank_key()
        return _Request(static, variant, key, (), arguments, constants)


def by_name(parameters: Sequence[str], args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments. Those beyond the parameters get numbers."""
    names = parameters if len(args) <= len(parameters) else [*parameters, *map(str, range(len(args)))]
    return dict(zip(names, args, strict=False), **keywords)


def jit(
    func: Callable[..., Any] | None = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: Any = None,
    target_host: Any = None,
    execution_backend: str | None = None,
    verbose: bool | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Sequence[str] | None = None,
    debug_root_path: str | Path | None = None,
    compile_once: bool = False,
    compile_group: object = None,
    compile_root: int = 0,
) -> Any:
    """Compiles a kernel when it is first needed, and again when its compile-time arguments or what it reads change.

    It decorates either a factory that returns a T.prim_func, or an eager function that opens T.Kernel itself. The
    options are those of `tileweave.compile`. Each kernel's CUDA text and traced program are written to the folder
    `debug_root_path`, if there is one.
    """
    options = {
        "out_idx": out_idx,
        "target": target,
        "target_host": target_host,
        "execution_backend": execution_backend,
        "verbose": verbose,
        "pass_configs": pass_configs,
        "compile_flags": compile_flags,
    }

    def decorate(function: Callable[..., Any]) -> Any:
        if isinstance(function, PrimFunc):
            from ._compile import compile

            return _dumped(compile(function, **options), debug_root_path)
        return JITFunction(function, options, debug_root_path)

    return decorate if func is None else decorate(func)
