"""Tuning as an object."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _core
from .._base._target import resolve_target
from .._jit._compile import compile
from .._jit._function import JITFunction
from .._jit._kernel import JITKernel
from ._measure import Method
from ._report import Listener, TrialCallback
from ._search import PASS_CONFIGS, AutotuneResult, Config, Search, arguments_of, checked_configs

# These schedule another tuner's work, and do not bear on the result.
_SCHEDULING = (
    "use_pipeline",
    "enable_grouped_compile",
    "group_compile_size",
    "benchmark_devices",
    "benchmark_multi_gpu",
)


def options_for(options: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """`options` for `compile`, with the candidate's own pass configs on top."""
    return {**options, PASS_CONFIGS: {**(options.get(PASS_CONFIGS) or {}), **(config.get(PASS_CONFIGS) or {})}}


class AutoTuner:
    """Tunes a function that takes a config's keywords and returns a `PrimFunc`. The setters return the tuner."""

    def __init__(self, fn: Callable[..., Any], configs: Sequence[Config] | Callable[[], Sequence[Config]]) -> None:
        self._trace = fn.get_tir if isinstance(fn, JITFunction) else fn
        self._function = fn
        self._configs = checked_configs(fn, configs() if callable(configs) else configs)
        self._options: dict[str, Any] = dict(fn._options) if isinstance(fn, JITFunction) else {}
        self._method = Method(timeout=180)

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Sequence[Config]) -> AutoTuner:
        """A tuner that calls `kernel(**config)` for each of `configs`, to get the candidates."""
        return cls(kernel, configs)

    def set_compile_args(
        self,
        out_idx: int | Sequence[int] | None = None,
        target: object = None,
        execution_backend: str | None = None,
        target_host: object = None,
        verbose: bool | None = None,
        pass_configs: Mapping[Any, Any] | None = None,
        compile_flags: str | Sequence[str] | None = None,
    ) -> AutoTuner:
        """Sets options of `tileweave.compile`."""
        given = {
            "out_idx": out_idx,
            "target": target,
            "execution_backend": execution_backend,
            "verbose": verbose,
            PASS_CONFIGS: pass_configs,
            "compile_flags": compile_flags,
        }
        self._options.update((name, value) for name, value in given.items() if value is not None)
        return self

    def set_profile_args(self, **options: Any) -> AutoTuner:
        """Sets the options for measuring and checking that `autotune` has, and `backend` as for `do_bench`."""
        self._method = dataclasses.replace(self._method, **options)
        return self

    def run(
        self,
        warmup: float | None = None,
        rep: float | None = None,
        timeout: float | None = None,
        *,
        on_trial: TrialCallback | None = None,
        **options: Any,
    ) -> AutotuneResult:
        """Tunes, or recalls the stored result. The arguments override those of `set_profile_args`.

        `on_trial` gets a dict for each candidate, with its "index", "config", "latency_ms", "error", "validation" and
        "status": "ok", "compile_error", "benchmark_error" or "timeout". A stored result gives one, of "cache_hit".
        """
        given = {"warmup": warmup, "rep": rep, "timeout": timeout, **options}
        overrides = {name: value for name, value in given.items() if value is not None and name not in _SCHEDULING}
        method = dataclasses.replace(self._method, **overrides)
        if on_trial is not None and method.early_stop:
            raise ValueError("on_trial cannot be combined with early_stop, whose times are only estimates")
        target = resolve_target(self._options.get("target"))
        # The problem's sizes are in the function's closure, out of sight; what it traces to stands for them.
        identity = (self._options, self._first_trace())
        return Search(
            self._function, self._configs, self._build, method, target, identity, listener=Listener(on_trial)
        ).run()

    __call__ = run

    def _first_trace(self) -> str | None:
        for config in self._configs:
            try:
                return _core.stable_text(self._trace(**arguments_of(config))._function)
            except Exception:  # The search reports it.
                continue
        return None

    def _build(self, config: Config) -> JITKernel:
        return compile(self._trace(**arguments_of(config)), **options_for(self._options, config))
