"""Tuning as a decorator."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._base._target import rank_key, resolve_target
from .._jit._function import SETTINGS, JITFunction, KernelFunction, by_name
from .._jit._kernel import JITKernel
from .._jit._memo import Memo, argument_key
from .._runtime._profiling._supply import TensorSupplyType, generate_like
from .._torch._tokens import new_token
from ._measure import Method
from ._search import PASS_CONFIGS, AutotuneResult, Config, Search, arguments_of, checked_configs, name_of
from ._tuner import options_for

Configs = Sequence[Config] | Callable[..., Sequence[Config]]

_MOST_SHAPES = 4096


def autotune(
    *,
    configs: Configs,
    warmup: float = 25,
    rep: float = 100,
    timeout: float = 100,
    supply_type: TensorSupplyType = TensorSupplyType.Auto,
    ref_prog: Callable[..., Any] | None = None,
    supply_prog: Callable[..., Any] | None = None,
    rtol: float = 1e-2,
    atol: float = 1e-2,
    max_mismatched_ratio: float = 0.01,
    skip_check: bool = False,
    manual_check_prog: Callable[..., Any] | None = None,
    cache_input_tensors: bool = False,
    do_not_specialize: str | Iterable[str] | None = None,
    early_stop: bool = False,
    early_stop_factor: float = 2.0,
) -> Callable[[JITFunction], AutotunedFunction]:
    """Goes above `tileweave.jit`. A call that passes no tunable argument gets the fastest of `configs`.

    One choice serves all sizes of an axis that is declared with T.dynamic.

    Args:
        configs: Dicts of keyword arguments, or a function of the call's arguments that returns them. The key
            "pass_configs" holds one candidate's own.
        warmup, rep: Time budgets for each candidate, in milliseconds.
        timeout: Seconds after which a candidate is dropped.
        ref_prog: Candidates whose outputs differ from this function's, by `rtol`, `atol` and `max_mismatched_ratio` or
            as `manual_check_prog(outputs, reference_outputs)` judges, are dropped. `skip_check` turns that off.
        supply_prog: Makes the inputs from the list of their `KernelParam`s. `set_autotune_inputs` overrides it. Without
            either, an eager call's own arguments serve, or else tensors of `supply_type`.
        cache_input_tensors: Makes the inputs once for all candidates that take the same.
        do_not_specialize: Parameters whose change does not call for tuning again. A tunable one among them is tuned
            even if the call passes it.
        early_stop: Measures only briefly what is `early_stop_factor` times slower than the best so far.
    """
    method = Method(
        warmup=warmup,
        rep=rep,
        timeout=timeout,
        supply_type=supply_type,
        ref_prog=ref_prog,
        supply_prog=supply_prog,
        rtol=rtol,
        atol=atol,
        max_mismatched_ratio=max_mismatched_ratio,
        skip_check=skip_check,
        manual_check_prog=manual_check_prog,
        cache_input_tensors=cache_input_tensors,
        early_stop=early_stop,
        early_stop_factor=early_stop_factor,
    )
    ignored = [do_not_specialize] if isinstance(do_not_specialize, str) else do_not_specialize or ()
    return lambda function: AutotunedFunction(function, configs, method, frozenset(ignored))


@dataclass
class _Choices:
    """For one set of compile-time arguments, and one state of what the function and its reference read.

    None stands for a call that passes a tunable argument.
    """

    by_problem: dict[Hashable, AutotuneResult] = field(default_factory=dict)
    by_shapes: dict[Hashable, AutotuneResult | None] = field(default_factory=dict)  # The same, but quicker to find.


class AutotunedFunction(KernelFunction):
    """A function decorated with `autotune`. It is called like the jit function beneath."""

    def __init__(self, function: JITFunction, configs: Configs, method: Method, ignored: frozenset[str]) -> None:
        if not isinstance(function, JITFunction):
            raise TypeError(f"autotune goes above tileweave.jit, but {name_of(function)} is not decorated with that")
        functools.update_wrapper(self, function, updated=())
        self._jit = function
        self._token = new_token(self)
        self._signature = inspect.signature(function)
        self._parameters = tuple(self._signature.parameters)
        self._positional = [p.name for p in self._signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        if unknown := sorted(ignored - self._signature.parameters.keys()):
            raise ValueError(f"do_not_specialize has {unknown[0]!r}, which is not a parameter of {name_of(function)}")
        self._configs = configs
        self._method = method
        self._ignored = ignored
        self._variants: dict[str, JITFunction] = {}
        roots = {**method.checks, "configs": configs if callable(configs) else None}
        self._choices = Memo(_Choices, function._function, roots, SETTINGS, ignores_writes=True)
        self._lock = threading.RLock()

    def _resolve(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Sequence[Any] | None]:
        result = self._choose(args, keywords)
        if result is None:
            return self._jit._resolve(args, keywords)
        kernel, inputs = self._jit_for(result.config)._resolve(*self._with(result.config, args, keywords))
        return result._label(kernel), inputs

    def _watch(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[], bool]:
        tests = [function._watch(args, keywords) for function in (self._jit, *self._variants.values())]
        tests.append(self._choices.watch({}))
        return lambda: all(test() for test in tests)

    def compile(self, *args: Any, **keywords: Any) -> Any:
        """The fastest kernel for these arguments, without launching it."""
        result = self._choose(args, keywords)
        if result is None:
            return self._jit.compile(*args, **keywords)
        return result._label(self._build(args, keywords, result.config))

    def get_tir(self, *args: Any, **keywords: Any) -> Any:
        return self.compile(*args, **keywords).prim_func

    def par_compile(
        self,
        configs: Iterable[Any],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> Any:
        """The jit function's, which does not tune."""
        return self._jit.par_compile(configs, num_workers, ignore_error, executor)

    def _jit_for(self, config: Config) -> JITFunction:
        if not config.get(PASS_CONFIGS):
            return self._jit
        key = repr(config[PASS_CONFIGS])
        if key not in self._variants:
            options = options_for(self._jit._options, config)
            self._variants.setdefault(key, JITFunction(self._jit._function, options, self._jit._dumps))
        return self._variants[key]

    def _build(self, args: Sequence[Any], keywords: Mapping[str, Any], config: Config) -> JITKernel:
        args, keywords = self._with(config, args, keywords)
        kernel: JITKernel = self._jit_for(config).compile(*args, **keywords)
        return kernel

    def _with(
        self, config: Config, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """The call's arguments, with the candidate's added to them or in their place."""
        chosen = arguments_of(config)
        if self._ignored:
            args = [*map(chosen.pop, self._positional, args), *args[len(self._positional) :]]
        return args, {**keywords, **chosen}

    def _choose(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> AutotuneResult | None:
        """None if the caller has chosen."""
        passed = by_name(self._parameters, args, keywords)
        key = *[(name, self._key_of(name, passed[name], None)) for name in sorted(passed)], rank_key()
        choices = self._choices.latest(key) or self._choices.find(key, self._specializing(passed))
        shapes = tuple([(name, value.shape) for name, value in passed.items() if hasattr(value, "__dlpack__")])
        try:
            return choices.by_shapes[shapes]
        except (KeyError, TypeError):  # Symbolic sizes have no hash.
            pass
        with self._lock:
            result = self._choose_for_new_shapes(key, choices, args, keywords, passed)
            if len(choices.by_shapes) == _MOST_SHAPES:
                choices.by_shapes.clear()
            with contextlib.suppress(TypeError):
                choices.by_shapes[shapes] = result
        return result

    def _specializing(self, passed: Mapping[str, Any]) -> dict[str, Any]:
        omitted = self._ignored | self._run_time_names
        return {name: value for name, value in passed.items() if name not in omitted}

    def _key_of(self, name: str, value: Any, axes: Container[tuple[str, int]] | None) -> Hashable:
        """The part of an argument that affects the choice: for a tensor, its type and the sizes of these `axes`."""
        if name in self._ignored:
            return None
        if not hasattr(value, "__dlpack__"):
            return None if name in self._run_time_names else argument_key(value)
        if axes is None:
            return value.dtype  # type: ignore[no-any-return]
        sizes = tuple(int(size) if (name, axis) in axes else None for axis, size in enumerate(value.shape))
        return sizes, str(value.dtype)

    @property
    def _run_time_names(self) -> set[str]:
        return self._jit._run_time_names

    def _choose_for_new_shapes(
        self,
        key: Hashable,
        choices: _Choices,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        passed: Mapping[str, Any],
    ) -> AutotuneResult | None:
        configs = checked_configs(
            self._jit, self._configs(*args, **keywords) if callable(self._configs) else self._configs
        )
        if any(name in passed and name not in self._ignored for config in configs for name in arguments_of(config)):
            return None
        empty = {axis for axis, size in _sizes(passed).items() if size == 0}  # Every candidate is right for those.
        identity = self._identity(passed, self._compiled_in_axes(args, keywords, configs) | empty)
        problem = identity[0], repr(configs)
        if problem not in choices.by_problem:
            with self._choices.running(key, choices, self._specializing(passed)):
                choices.by_problem[problem] = self._tune(args, keywords, passed, configs, identity)
        return choices.by_problem[problem]

    def _compiled_in_axes(
        self, args: Sequence[Any], keywords: Mapping[str, Any], configs: Sequence[Config]
    ) -> set[tuple[str, int]]:
        if self._run_time_names:
            for config in configs:
                with contextlib.suppress(Exception):  # The search reports it.
                    return self._jit._compiled_in_axes(*self._with(config, args, keywords))
        return set()

    def _identity(self, passed: Mapping[str, Any], axes: Container[tuple[str, int]]) -> tuple[Hashable, object]:
        arguments = tuple((name, self._key_of(name, passed[name], axes)) for name in sorted(passed))
        return (arguments, rank_key()), self._jit._options

    def _tune(
        self,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        passed: Mapping[str, Any],
        configs: list[Config],
        identity: object,
    ) -> AutotuneResult:
        arguments = {**self._jit._defaults, **passed}
        is_traced = any(type(value).__name__ in ("FakeTensor", "FunctionalTensor") for value in passed.values())

        def call_inputs(kernel: JITKernel) -> Sequence[Any] | None:
            names = [entry.name for entry in kernel._signature.inputs]
            if self._jit._is_factory or not all(name in arguments for name in names):
                return None
            if is_traced and kernel._caller.follows_addresses:
                raise RuntimeError("addresses cannot be made up while torch traces; call the function once beforehand")
            inputs = [arguments[name] for name in names]
            return [generate_like(value, self._method.supply_type) for value in inputs] if is_traced else inputs

        search = Search(
            self._jit._function,
            configs,
            functools.partial(self._build, args, keywords),
            self._method,
            resolve_target(self._jit._options.get("target")),
            identity,
            narrower_identity=None if is_traced else self._identity(passed, _sizes(passed)),
            same_code=not self._ignored,
            call_inputs=call_inputs,
        )
        if not is_traced:
            return search.run()
        from torch.utils._python_dispatch import _disable_current_modes

        with _disable_current_modes():
            return search.run()


def _sizes(passed: Mapping[str, Any]) -> dict[tuple[str, int], Any]:
    """By the name of a tensor argument and an axis."""
    tensors = {name: value for name, value in passed.items() if hasattr(value, "__dlpack__")}
    return {(name, axis): size for name, tensor in tensors.items() for axis, size in enumerate(tensor.shape)}
