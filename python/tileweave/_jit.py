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
from typing import Any

from ._errors import CompileError
from ._target import rank_key
from ._traceable import dynamo_is_tracing, enrol, has_dispatch_mode
from .language._eager import EagerFunction, Slot
from .language._editions import remember_source
from .language._program import PrimFunc
from .language._staged import Closure
from .language._tracer import NotTracingError, tracing
from .language._values import Expr

_PLAIN_TYPES = frozenset({int, str, type(None)})


def _key(value: Any) -> Any:
    """Tells apart what Python finds equal but a kernel does not, such as 1, 1.0 and True."""
    kind = type(value)
    if kind in _PLAIN_TYPES:
        return value
    if isinstance(value, tuple | list):
        return kind, *map(_key, value)
    if isinstance(value, dict):
        return kind, *((_key(name), _key(item)) for name, item in value.items())
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, Expr):
        return kind, value.dtype, value
    if hasattr(kind, "__dlpack__"):
        raise TypeError(
            "a tensor cannot be a compile-time argument: annotate its parameter as T.Tensor(shape, dtype), or, for a "
            "factory, call the kernel that it returns"
        )
    if not isinstance(value, Hashable):
        raise TypeError(f"compile-time arguments must be hashable, which a {kind.__name__} is not")
    return kind, value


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


@dataclass
class _Variant:
    """An eager function with its compile-time arguments fixed."""

    slots: dict[str, list[Slot]]
    # By the values of the constants and the rank's device: the kernel, and the names of its arguments.
    kernels: dict[Hashable, tuple[Any, list[str]]] = field(default_factory=dict)

    def constants(self, arguments: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, int]:
        values = {}
        for name, slots in self.slots.items():
            for slot in slots:
                tensor = arguments.get(slot.parameter)
                if tensor is not None:
                    values[name] = int(slot.read(tensor))
                    break
                if slot.parameter in arguments:
                    values[name] = 0  # Only tensors that were left out have it, so far.
        values.update(given)
        return values


@dataclass
class _Request:
    """One call's kernel: where it is remembered, and how to trace it if it is not there."""

    memo: dict[Hashable, tuple[Any, list[str]]]
    key: Hashable
    trace: Callable[[], tuple[PrimFunc, list[str]]]
    arguments: Mapping[str, Any] | None = None  # For the launch, in the eager style.


class KernelFunction(abc.ABC):
    """A decorated function, whose arguments choose a kernel."""

    _token: str

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if dynamo_is_tracing():
            from ._torch_jit import call_function

            return call_function(self._token, args, keywords)
        if has_dispatch_mode():
            from ._torch_jit import resolve_outside_modes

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
    def _resolve(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, list[Any] | None]:
        """The kernel for a call and, in the eager style, what to launch it with."""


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
        self._token = enrol(self)
        self._kernels: dict[Hashable, tuple[Any, list[str]]] = {}
        self._variants: dict[Hashable, _Variant] = {}
        self._eager: EagerFunction | None = None
        inner = inspect.unwrap(function)
        self._is_factory = not isinstance(inner, FunctionType) or "prim_func" in inner.__code__.co_names
        self._closure = None if self._is_factory else Closure(inner)
        if isinstance(inner, FunctionType):
            remember_source(inner)
        self._signature = inspect.signature(function)
        self._defaults = {p.name: p.default for p in self._signature.parameters.values() if p.default is not p.empty}

    def _resolve(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, list[Any] | None]:
        request = self._request(args, keywords)
        kernel, names = request.memo.get(request.key) or self._compile(request)
        if request.arguments is None:
            return kernel, None
        try:
            return kernel, [request.arguments[name] for name in names]
        except KeyError as missing:
            raise TypeError(f"{self._name}() is missing the argument {missing}") from None

    def compile(self, *args: Any, **keywords: Any) -> Any:
        """The kernel for these arguments. Constants, given as keywords, can stand in for tensors."""
        request = self._request(args, keywords)
        return (request.memo.get(request.key) or self._compile(request))[0]

    def get_tir(self, *args: Any, **keywords: Any) -> PrimFunc:
        """The traced function for these arguments."""
        return self._request(args, keywords).trace()[0]

    def par_compile(
        self,
        configs: Iterable[Sequence[Any] | Mapping[str, Any]],
        num_workers: int | None = None,
        ignore_error: bool = False,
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
                if request.key in request.memo:
                    kernels[position] = request.memo[request.key][0]
                else:
                    pending.append((position, request, *request.trace()))
            except Exception:
                if not ignore_error:
                    raise
        functions = [function for _, _, function, _ in pending]
        compiled = par_compile(functions, num_workers=num_workers, ignore_error=ignore_error, **self._options)
        for (position, request, _, names), kernel in zip(pending, compiled, strict=True):
            if kernel is not None:
                kernels[position] = request.memo.setdefault(request.key, (_dumped(kernel, self._dumps), names))[0]
        return kernels

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", "the function")

    @functools.cached_property
    def _run_time_names(self) -> set[str]:
        with contextlib.suppress(CompileError):  # A factory need not be fit for staging.
            if self._closure is not None:
                eager = self._eager or EagerFunction(self._closure)
                return set(eager.names) - set(eager.compile_time)
        return set()

    def _compile(self, request: _Request) -> tuple[Any, list[str]]:
        from ._compile import compile

        function, names = request.trace()
        kernel = _dumped(compile(function, **self._options), self._dumps)
        return request.memo.setdefault(request.key, (kernel, names))

    def _request(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> _Request:
        if self._eager is None and not self._is_factory:
            self._decide_style(args, keywords)
        if self._eager is not None:
            return self._eager_request(self._eager, args, keywords)
        key = (*map(_key, args), *((name, _key(keywords[name])) for name in sorted(keywords)), len(args), rank_key())
        return _Request(self._kernels, key, lambda: (self._run_factory(args, keywords), []))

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
        if not {"Kernel", "const"} & set(self._closure.function.__code__.co_names):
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
            static = tuple(map(_key, eager.static_part(arguments)))
        except KeyError as missing:
            raise TypeError(f"{self._name}() is missing the argument {missing}") from None
        variant = self._variants.get(static) or self._variants.setdefault(static, _Variant(eager.find_slots(arguments)))
        constants = variant.constants(arguments, given)
        key = *constants.items(), rank_key()
        return _Request(variant.kernels, key, lambda: eager.trace(arguments, constants), arguments)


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
) -> Any:
    """Compiles a kernel when it is first needed, once for each set of compile-time arguments.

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
