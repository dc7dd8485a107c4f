"""Tuning as a decorator."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from .._jit import JITFunction, KernelFunction, _key
from .._kernel import JITKernel
from .._supply import TensorSupplyType
from .._target import rank_key, resolve_target
from .._traceable import enrol
from ._measure import Method
from ._search import PASS_CONFIGS, AutotuneResult, Config, Search, arguments_of, checked_configs, name_of
from ._tuner import options_for

Configs = Sequence[Config] | Callable[..., Sequence[Config]]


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
        do_not_specialize: Parameters whose change does not call for tuning again.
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


class AutotunedFunction(KernelFunction):
    """A function decorated with `autotune`. It is called like the jit function beneath."""

    def __init__(self, function: JITFunction, configs: Configs, method: Method, ignored: frozenset[str]) -> None:
        if not isinstance(function, JITFunction):
            raise TypeError(f"autotune goes above tileweave.jit, but {name_of(function)} is not decorated with that")
        functools.update_wrapper(self, function, updated=())
        self._jit = function
        self._token = enrol(self)
        self._signature = inspect.signature(function)
        if unknown := sorted(ignored - self._signature.parameters.keys()):
            raise ValueError(f"do_not_specialize has {unknown[0]!r}, which is not a parameter of {name_of(function)}")
        self._configs = configs
        self._method = method
        self._ignored = ignored
        self._variants: dict[str, JITFunction] = {}
        self._choices: dict[Hashable, AutotuneResult | None] = {}
        self._lock = threading.RLock()

    def _resolve(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, list[Any] | None]:
        result = self._choose(args, keywords)
        if result is None:
            return self._jit._resolve(args, keywords)
        kernel, inputs = self._jit_for(result.config)._resolve(args, {**keywords, **arguments_of(result.config)})
        return result._label(kernel), inputs

    def compile(self, *args: Any, **keywords: Any) -> Any:
        """The fastest kernel for these arguments, without launching it."""
        result = self._choose(args, keywords)
        if result is None:
            return self._jit.compile(*args, **keywords)
        return result._label(self._build(args, keywords, result.config))

    def get_tir(self, *args: Any, **keywords: Any) -> Any:
        return self.compile(*args, **keywords).prim_func

    def par_compile(self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False) -> Any:
        """The jit function's, which does not tune."""
        return self._jit.par_compile(configs, num_workers, ignore_error)

    def _jit_for(self, config: Config) -> JITFunction:
        if not config.get(PASS_CONFIGS):
            return self._jit
        key = repr(config[PASS_CONFIGS])
        if key not in self._variants:
            options = options_for(self._jit._options, config)
            self._variants.setdefault(key, JITFunction(self._jit._function, options, self._jit._dumps))
        return self._variants[key]

    def _build(self, args: Sequence[Any], keywords: Mapping[str, Any], config: Config) -> JITKernel:
        kernel: JITKernel = self._jit_for(config).compile(*args, **keywords, **arguments_of(config))
        return kernel

    def _choose(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> AutotuneResult | None:
        """None if the caller has chosen."""
        names = [*self._signature.parameters, *map(str, range(len(args)))]
        passed = {**dict(zip(names, args, strict=False)), **keywords}
        key = tuple((name, self._essence(name, passed[name])) for name in sorted(passed)), rank_key()
        if key not in self._choices:
            with self._lock:
                if key not in self._choices:
                    self._choices[key] = self._tune(args, keywords, passed, key)
        return self._choices[key]

    def _essence(self, name: str, value: Any) -> Hashable:
        """What of an argument bears on the choice."""
        if name in self._ignored:
            return None
        if hasattr(value, "__dlpack__"):
            return tuple(map(int, value.shape)), str(value.dtype)
        return None if name in self._run_time_names else _key(value)

    @property
    def _run_time_names(self) -> set[str]:
        return self._jit._run_time_names

    def _tune(
        self, args: Sequence[Any], keywords: Mapping[str, Any], passed: Mapping[str, Any], key: Hashable
    ) -> AutotuneResult | None:
        configs = checked_configs(
            self._jit, self._configs(*args, **keywords) if callable(self._configs) else self._configs
        )
        if any(name in passed for config in configs for name in arguments_of(config)):
            return None
        if any(type(value).__name__ == "FakeTensor" for value in passed.values()):
            raise RuntimeError(f"{name_of(self._jit)} cannot be tuned while torch traces; call it once beforehand")
        arguments = {**self._jit._defaults, **passed}

        def call_inputs(kernel: JITKernel) -> list[Any] | None:
            names = [entry.name for entry in kernel._signature.inputs]
            is_launch = not self._jit._is_factory and all(name in arguments for name in names)
            return [arguments[name] for name in names] if is_launch else None

        return Search(
            self._jit._function,
            configs,
            functools.partial(self._build, args, keywords),
            self._method,
            resolve_target(self._jit._options.get("target")),
            identity=(key, self._jit._options),
            same_code=not self._ignored,
            call_inputs=call_inputs,
        ).run()
